// The paginated table of lab results, with filters, correction and withdrawal.

import { fetchJson, getServerTime } from "../api.js";
import { createBackgroundRunner, getTimeBucket } from "../background-runner.js";
import { createActionHandler, createHtml, getElement, renderTable, setChildren } from "../dom.js";
import { createGuardedHandler } from "../errors.js";
import { formatFixed, formatPadded } from "../format.js";
import { confirmAndWithdraw, isSameSample, renderResultButtons } from "../lab-results.js";
import { t } from "../language.js";
import { getTargetDecimals } from "../readout.js";
import { refreshNow, sensorPath } from "../sensor-page.js";
import { DAY, formatShortTime, getDayEnd, getDayStart, toIsoString } from "../times.js";

const PAGE_SIZE = 50; // results
const REFRESH_SECONDS = 15; // a correction by another client may not change `dataKey`

export function createResultsPanel(startCorrection) {
  const [list, filterForm, statusNode] = ["results", "find-results", "results-outcome"].map(
    getElement,
  );
  const runJob = createBackgroundRunner(list);
  let spec, nextCursor;
  let cursors = []; // one per page after the first, up to the current one

  function setCursors(newCursors) {
    cursors = newCursors;
    list.scrollTop = 0;
    refreshNow();
  }

  async function withdrawAndReport(result) {
    setChildren(statusNode, await confirmAndWithdraw(result, spec));
  }

  list.onclick = createGuardedHandler(
    statusNode,
    createActionHandler({ correct: startCorrection, withdraw: withdrawAndReport }),
  );
  filterForm.onsubmit = (event) => event.preventDefault();
  filterForm.oninput = () => setCursors([]);
  getElement("results-next").onclick = () => nextCursor && setCursors([...cursors, nextCursor]);
  getElement("results-back").onclick = () => setCursors(cursors.slice(0, -1));

  return ({ sensor, viewKey, dataKey }) => {
    ({ spec } = sensor);
    const { number, day, which } = filterForm.elements;
    const filter = {
      id: number.value.normalize("NFKC").trim(),
      day: day.value,
      which: which.value,
    };
    const cursor = cursors.at(-1);
    runJob(
      JSON.stringify([viewKey, filter, cursor]),
      `${dataKey} ${getTimeBucket(REFRESH_SECONDS)}`,
      async () => {
        const page = filter.which === "waiting" ? { items: [] } : await fetchPage(filter, cursor);
        nextCursor = page.next;
        renderResults(sensor, mergeWaitingResults(page.items, sensor.waiting, filter, cursor));
        getElement("results-next").hidden = !nextCursor;
        getElement("results-back").hidden = !cursor;
      },
    );
  };
}

async function fetchPage({ id, day, which }, cursor) {
  const query = {
    limit: PAGE_SIZE,
    order: which === "oldest" ? "asc" : "desc",
    id: id || null,
    ...(day > "1971" && { from: toIsoString(getDayStart(day)), to: toIsoString(getDayEnd(day)) }),
    received_from: which === "entered" ? toIsoString(getServerTime() - DAY) : null,
  };
  let page = { items: [], next: cursor };
  do
    page = await fetchJson(`${sensorPath}/lab-results`, { query: { ...query, cursor: page.next } });
  while (!page.items.length && page.next);
  return page;
}

/** Marks waiting `items`, and prepends waiting results that have no time or audit record. */
function mergeWaitingResults(items, waiting, { id, day, which }, cursor) {
  const waitingResults = [...waiting].reverse().flatMap(({ values, etags, ...sample }) =>
    Object.entries(values).map(([target, value]) => ({
      ...sample,
      target,
      value,
      etag: etags[target],
      waiting: true,
    })),
  );
  const matchesFilter = (result) =>
    (!id || result.id === id) && (which === "waiting" || !(result.time || day || cursor));
  const markWaiting = (item) => ({
    ...item,
    value: item.qualifier ? `${item.qualifier}${item.reporting_limit}` : item.value,
    waiting: waitingResults.some((result) => isSameSample(result, item)),
  });
  return [...waitingResults.filter(matchesFilter), ...items.map(markWaiting)];
}

function renderResults(sensor, results) {
  const { targets, ordered } = sensor.spec;
  const getDecimals = ({ target }) => getTargetDecimals(sensor, target);
  const columns = [
    {
      title: ordered ? t("Sampled") : t("Standard"),
      cell: (result) => (result.time ? formatShortTime(result.time) : "–"),
    },
    results.some((result) => result.id) && {
      title: t("Number"),
      className: "name",
      cell: (result) => result.id,
    },
    Object.keys(targets).length > 1 && {
      title: "",
      className: "name",
      cell: (result) => result.target,
    },
    {
      title: t("Lab result"),
      className: "figure",
      cell: (result) => renderLabValue(result, getDecimals(result)),
    },
    {
      title: t("Prediction"),
      className: "number spare",
      cell: (result) => formatFixed(result.predicted?.value, getDecimals(result)),
    },
    { title: "", className: "actions", cell: renderResultButtons },
  ];
  const currentTargetResults = results.filter((result) => result.target in targets);
  setChildren(
    getElement("results"),
    renderTable(columns.filter(Boolean), currentTargetResults, t("No lab result was found.")),
  );
}

function renderLabValue(
  { value, withdrawn, out_of_range, ambiguous, waiting, gross, suspect },
  decimals,
) {
  const text = typeof value === "string" ? value : formatPadded(value, decimals);
  const renderFlagged = (level, label) =>
    createHtml("strong", { class: level }, `${label} ${text}`);
  if (withdrawn)
    return createHtml("span", { class: "muted" }, `${t("Withdrawn")} `, createHtml("s", {}, text));
  if (out_of_range) return renderFlagged("bad", t("Invalid"));
  if (ambiguous) return renderFlagged("uncertain", t("Number used before"));
  if (waiting) return renderFlagged("uncertain", t("Waiting for readings"));
  if (gross) return renderFlagged("uncertain", t("Outlier, not learnt"));
  return suspect ? renderFlagged("uncertain", t("Suspect")) : text;
}
