// The table of recent shifts, with their means and availability.

import { fetchJson, getServerTime } from "../api.js";
import { createBackgroundRunner, getTimeBucket } from "../background-runner.js";
import { REASON_LABELS } from "../code-labels.js";
import { createHtml, getElement, renderTable, setChildren } from "../dom.js";
import { formatFixed, formatPercent } from "../format.js";
import { t } from "../language.js";
import { getTargetDecimals } from "../readout.js";
import { refreshNow, sensorPath } from "../sensor-page.js";
import { DAY, formatTimestamp, isRowTime, toInstant, toIsoString, toLocalDate } from "../times.js";

const DAY_COUNT = 7;
const REFRESH_SECONDS = 60;
const MAX_RESPONSE_AGE_MS = 3000; // the current shift continues after the server aggregates it
const SHIFT_REASON_LABELS = { ...REASON_LABELS, replayed: t("Loaded history") };
const form = getElement("shift-plan");

let hasTimeZone; // whether the sensor's spec sets `timezone`

const readShiftPlan = () => ({
  average: form.elements.average.value,
  origin: form.elements.origin.value || "00:00",
});

/** Builds the averaging query. With no sensor time zone, the origin is converted to UTC. */
export function buildShiftQuery() {
  const { average, origin } = readShiftPlan();
  return {
    average,
    origin: hasTimeZone
      ? origin
      : toIsoString(toInstant(`${toLocalDate(getServerTime())}T${origin}`)).slice(11, 16),
  };
}

export function createShiftsPanel() {
  const runJob = createBackgroundRunner(getElement("shifts"));
  // A plant's shifts are the same for all of its sensors.
  for (const [key, value] of Object.entries(JSON.parse(localStorage.getItem("shifts")) ?? {})) {
    form.elements[key].value = value;
  }
  form.onsubmit = (event) => event.preventDefault();
  form.onchange = () => {
    localStorage.setItem("shifts", JSON.stringify(readShiftPlan()));
    refreshNow();
  };
  return ({ sensor, target, viewKey, dataKey }) => {
    hasTimeZone = Boolean(sensor.spec.timezone);
    const latestTime = Date.parse(sensor.prediction.time) || getServerTime();
    getElement("shifts").parentElement.hidden = !sensor.spec.ordered || isRowTime(latestTime);
    runJob(
      viewKey + JSON.stringify(buildShiftQuery()),
      `${dataKey} ${getTimeBucket(REFRESH_SECONDS)}`,
      async () => {
        const query = {
          ...buildShiftQuery(),
          from: toIsoString(latestTime - DAY_COUNT * DAY),
          to: toIsoString(latestTime + 1),
        };
        const { items } = await fetchJson(`${sensorPath}/history`, { query });
        renderShifts(
          items.reverse().map((item) => ({ ...item, ...item.targets[target] })),
          sensor,
          target,
        );
      },
    );
  };
}

function renderShifts(shifts, sensor, target) {
  const decimals = getTargetDecimals(sensor, target);
  const { limit_low, limit_high } = sensor.spec.targets[target];
  const renderMean = (value) => {
    const exceedsLimit = value != null && (value < limit_low || value > limit_high);
    return createHtml(
      exceedsLimit ? "strong" : "span",
      { class: exceedsLimit && "bad" },
      formatFixed(value, decimals),
    );
  };
  const renderShiftTimes = ({ time, until, reasons }) => [
    `${formatTimestamp(time).slice(5, 16)} – ${formatTimestamp(until).slice(11, 16)}`,
    new Date(until) > getServerTime() && createHtml("span", { class: "note" }, ` ${t("so far")}`),
    createHtml(
      "p",
      { class: "note" },
      reasons
        .map((code) => SHIFT_REASON_LABELS[code])
        .filter(Boolean)
        .join(" · "),
    ),
  ];
  // The API's fractions cover the whole shift, so rescale the current one to its elapsed time.
  const createFractionCell = (key) => (shift) => {
    const duration = new Date(shift.until) - new Date(shift.time);
    const elapsed = Math.min(duration, getServerTime() - new Date(shift.time));
    const covered = shift[key] * duration;
    const isFullyCovered =
      elapsed < duration && covered > 0 && elapsed - covered < MAX_RESPONSE_AGE_MS;
    return formatPercent(isFullyCovered ? 1 : covered / elapsed);
  };
  const columns = [
    { title: t("Shift"), cell: renderShiftTimes },
    { title: t("Mean prediction"), className: "number", cell: (shift) => renderMean(shift.value) },
    { title: t("Lab mean"), className: "number", cell: (shift) => renderMean(shift.lab_mean) },
    { title: t("Lab results"), className: "number spare", cell: (shift) => shift.lab_results },
    { title: t("Time with a value"), className: "number", cell: createFractionCell("valid_share") },
    { title: t("Time good"), className: "number", cell: createFractionCell("good_share") },
  ];
  setChildren(
    getElement("shifts"),
    renderTable(columns, shifts, t("Nothing was recorded in this period.")),
  );
}
