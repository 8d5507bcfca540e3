// Renders a sensor's current state, for the overview and the operator page.

import { getAlarmSeverity } from "./alarms.js";
import { formatStatus, REASON_LABELS } from "./code-labels.js";
import { createHtml } from "./dom.js";
import { chooseDecimals, formatFixed, formatPadded, formatPercent } from "./format.js";
import { renderGauge } from "./gauge.js";
import { isChinese, t } from "./language.js";
import { formatAge, formatHorizon, formatShortTime } from "./times.js";
import { formatSkillVerdict } from "./verdict.js";

const MIN_WARNING_PROBABILITY = 0.25;
const MAX_LISTED_NAMES = 3;
export const SEVERITY_ORDER = ["bad", "uncertain", "good"];

export const getWorstSeverity = (levels) =>
  SEVERITY_ORDER.find((level) => levels.includes(level)) ?? "good";
export const isUsable = (forecast) => forecast.value != null && forecast.status !== "bad";
export const getFirstHorizon = ({ spec }) => [spec.horizon].flat()[0];

/** Returns true if an unordered sensor's latest row has a reference value. */
export const isLatestReferenceSample = ({ spec, health, prediction }) =>
  !spec.ordered &&
  prediction.time != null &&
  Object.values(health.targets).some(
    (targetHealth) => targetHealth.last_result_time === prediction.time,
  );

/** Returns the decimals for `target`, from its RMSE, which is more stable than the interval. */
export function getTargetDecimals(sensor, target) {
  const { value, lower, upper } = sensor.prediction.targets[target];
  const error = 2 * sensor.skill[target].rmse || (upper - lower) / 2;
  return chooseDecimals(Math.max(error, Math.abs(value) / 1e5));
}

/** Returns the worst severity of the sensor's status, limit breaches and alarms. */
export function getSensorSeverity(sensor) {
  if (!sensor.prediction) return sensor.damage ? "bad" : "uncertain";
  if (isLatestReferenceSample(sensor)) return "good";
  const breaches = findBreaches(sensor).map((breach) => breach.level);
  return getWorstSeverity([
    sensor.prediction.status,
    ...breaches,
    ...sensor.alarms.map(getAlarmSeverity),
  ]);
}

export const findBreaches = ({ spec, prediction }) =>
  Object.entries(spec.targets)
    .map(([target, limits]) => findBreach(prediction.targets[target], limits))
    .filter(Boolean);

function findBreach(forecast, { limit_low, limit_high }) {
  const { value, probability_above, probability_below } = forecast;
  if (!isUsable(forecast)) return null;
  if (value > limit_high) return { level: "bad", text: t("Above the high limit") };
  if (value < limit_low) return { level: "bad", text: t("Below the low limit") };
  const chance = formatPercent(Math.max(probability_above, probability_below));
  if (probability_above >= MIN_WARNING_PROBABILITY) {
    return { level: "uncertain", text: t("{chance} chance above the high limit", { chance }) };
  }
  if (probability_below >= MIN_WARNING_PROBABILITY) {
    return { level: "uncertain", text: t("{chance} chance below the low limit", { chance }) };
  }
  return null;
}

export const renderStatusBadge = (status) =>
  createHtml("span", { class: `status live ${status}` }, formatStatus(status));

export function renderReadingAge(sensor) {
  const { prediction, spec } = sensor;
  const parts = [
    prediction.time &&
      !isLatestReferenceSample(sensor) &&
      t("Last reading {ago}", { ago: formatAge(prediction.time) }),
    prediction.for_time !== prediction.time &&
      t("for {time}", { time: formatShortTime(prediction.for_time) }),
    spec.frozen && t("Frozen: learns nothing new"),
  ];
  return createHtml("p", { class: "age live muted" }, parts.filter(Boolean).join(" · "));
}

/** Returns one line per reason code, so that many faulty inputs take one line. */
export function formatReasons(reasons) {
  return [...new Set(reasons.map((reason) => reason.code))].map((code) => {
    const matching = reasons.filter((reason) => reason.code === code);
    const { message } = matching[0];
    if (!REASON_LABELS[code] || (matching.length === 1 && !isChinese)) return message;
    const names = [...new Set(matching.map((reason) => reason.input ?? reason.target))].filter(
      Boolean,
    );
    const overflowSuffix =
      names.length > MAX_LISTED_NAMES ? ` +${names.length - MAX_LISTED_NAMES}` : "";
    const nameList = names.slice(0, MAX_LISTED_NAMES).join(", ") + overflowSuffix;
    return nameList
      ? t("{what}: {names}", { what: REASON_LABELS[code], names: nameList })
      : REASON_LABELS[code];
  });
}

export function renderReasons({ reasons, status }) {
  const lines = formatReasons(reasons);
  const items = lines.map((text) => createHtml("li", { class: status }, text));
  return createHtml("ul", { class: "reasons", hidden: !lines.length }, items);
}

/** Renders the value, struck through if its status is bad. */
export function renderValue(forecast, decimals) {
  const className = isUsable(forecast) || forecast.value == null ? "value" : "value unusable";
  return createHtml("span", { class: className }, formatFixed(forecast.value, decimals));
}

/** Renders each target's readout. The optional `renderChart(target)` adds a chart. */
export function renderReadouts(sensor, renderChart) {
  const renderTarget = (target) =>
    createHtml(
      "div",
      { class: "readout" },
      createHtml("h3", {}, target),
      isLatestReferenceSample(sensor)
        ? renderCalibrationSummary(sensor, target)
        : renderReadout(sensor, target, renderChart?.(target)),
    );
  return createHtml(
    "div",
    { class: "readouts" },
    Object.keys(sensor.spec.targets).map(renderTarget),
  );
}

function renderCalibrationSummary(sensor, target) {
  const { rmse } = sensor.skill[target];
  const error = `${formatFixed(rmse, chooseDecimals(rmse))} ${sensor.spec.targets[target].unit ?? ""}`;
  return [
    createHtml(
      "p",
      { class: "interval" },
      t("{n} standards", { n: sensor.health.targets[target].window }),
    ),
    rmse != null &&
      createHtml("p", {}, t("{what}: {names}", { what: t("Error (RMSE)"), names: error })),
  ];
}

function renderReadout(sensor, target, chart) {
  const forecast = sensor.prediction.targets[target];
  const spec = sensor.spec.targets[target];
  const decimals = getTargetDecimals(sensor, target);
  const [lower, upper] = [forecast.lower, forecast.upper].map((n) => formatFixed(n, decimals));
  const { last_result, last_result_time } = sensor.health.targets[target];
  const breach = findBreach(forecast, spec);
  const lastResult = last_result != null && {
    value: formatPadded(last_result, decimals),
    ago: formatAge(last_result_time),
  };
  return [
    createHtml(
      "p",
      {},
      renderValue(forecast, decimals),
      createHtml("span", { class: "unit" }, spec.unit),
    ),
    isUsable(forecast) &&
      createHtml(
        "p",
        { class: "interval live" },
        t("90% between {lower} and {upper}", { lower, upper }),
      ),
    breach && createHtml("p", { class: `limit live ${breach.level}` }, breach.text),
    isUsable(forecast) && renderGauge(forecast, spec),
    forecast.forecast && renderForecasts(sensor, target),
    chart,
    sensor.spec.ordered && [
      lastResult &&
        createHtml("p", { class: "live" }, t("Lab: {value}, sampled {ago}", lastResult)),
      createHtml("p", { class: "muted" }, formatSkillVerdict(sensor.skill[target])),
    ],
  ];
}

/** Renders the horizons after the first, each with its most severe remark. */
function renderForecasts(sensor, target) {
  const decimals = getTargetDecimals(sensor, target);
  const first = sensor.prediction.targets[target];
  const renderRow = (forecast) => {
    const skill = sensor.horizons.find((entry) => entry.horizon === forecast.horizon).skill[target];
    const hasOwnWarning = forecast.status !== "good" && forecast.status !== first.status;
    const remark =
      findBreach(forecast, sensor.spec.targets[target]) ||
      (hasOwnWarning && { level: forecast.status, text: formatStatus(forecast.status) }) ||
      (skill.gain &&
        skill.verdict !== "better" && { level: "muted", text: t("No better than the baseline") });
    const interval =
      isUsable(forecast) &&
      `${formatFixed(forecast.lower, decimals)} … ${formatFixed(forecast.upper, decimals)}`;
    return createHtml(
      "li",
      { title: formatReasons(forecast.reasons).join("\n") },
      createHtml("span", {}, formatHorizon(forecast.horizon)),
      renderValue(forecast, decimals),
      createHtml("span", { class: "muted live" }, interval),
      remark && createHtml("span", { class: `remark live ${remark.level}` }, remark.text),
    );
  };
  return createHtml("ul", { class: "forecast" }, first.forecast.slice(1).map(renderRow));
}
