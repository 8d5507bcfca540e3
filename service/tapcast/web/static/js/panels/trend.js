// The trend chart and its controls. Every point is a prediction as issued, at any zoom.

import { fetchJson } from "../api.js";
import { createBackgroundRunner, getTimeBucket } from "../background-runner.js";
import { drawCalibrationChart } from "../calibration-chart.js";
import { createHtml, getElement, setChildren } from "../dom.js";
import { t } from "../language.js";
import { refreshNow, sensorPath } from "../sensor-page.js";
import { formatShortTime, getDayEnd, toIsoString } from "../times.js";
import { drawTrend, getScale } from "../trend-chart.js";
import { TrendPeriod } from "../trend-period.js";

const MAX_POINTS = 1500;
const REFRESH_SECONDS = 15; // a correction by another client may not change `dataKey`

export const period = new TrendPeriod();

export function createTrendPanel() {
  const [node, noteNode] = ["trend", "trend-note"].map(getElement);
  const runJob = createBackgroundRunner(noteNode);
  let state, trend, drawnKey;
  initControls();
  // The chart's height depends on the adjacent readouts.
  new ResizeObserver(() => node.data && node.offsetParent && Plotly.Plots.resize(node)).observe(
    node,
  );

  function drawIfChanged() {
    const { sensor, target } = state;
    if (trend?.requestKey !== `${target} ${period.key}`) return;
    const isDark = matchMedia("(prefers-color-scheme: dark)").matches;
    const renderKey = JSON.stringify([
      trend,
      period.end,
      sensor.prediction,
      sensor.spec,
      sensor.exclusions,
      isDark,
    ]);
    if (renderKey === drawnKey) return;
    const isFirstDraw = !drawnKey;
    drawnKey = renderKey;
    drawTrend(node, sensor, target, period, trend);
    if (isFirstDraw) listenForZoom(node);
  }

  async function loadTrend(requestKey, target) {
    const query = {
      target,
      from: toIsoString(period.start),
      to: toIsoString(period.end),
      limit: MAX_POINTS,
    };
    trend = { ...(await fetchJson(`${sensorPath}/trend`, { query })), requestKey };
    drawIfChanged();
    if (requestKey === `${state.target} ${period.key}`)
      setChildren(noteNode, formatNote(state, trend));
  }

  return (newState) => {
    state = newState;
    const { sensor, target, viewKey, dataKey } = state;
    const refreshKey = `${dataKey} ${getTimeBucket(REFRESH_SECONDS)}`;
    if (!sensor.spec.ordered)
      return runJob(viewKey, refreshKey, () =>
        drawCalibrationChart(node, noteNode, sensor, target),
      );
    period.update(sensor, target);
    const renderDurationButton = ([duration, text]) =>
      createHtml(
        "button",
        { value: duration, "aria-pressed": String(duration === period.duration) },
        text,
      );
    setChildren(getElement("ranges"), period.durations.map(renderDurationButton));
    getElement("trend-live").hidden = getElement("trend-later").disabled = period.isLive;
    getElement("trend-day").hidden = period.byRow;
    drawIfChanged();
    const predictionKey = period.isLive && `${sensor.prediction.time} ${sensor.prediction.status}`;
    runJob(`${viewKey} ${period.key}`, `${refreshKey} ${predictionKey}`, () =>
      loadTrend(`${target} ${period.key}`, target),
    );
  };
}

const withRefresh = (handler) => (event) => {
  handler(event);
  refreshNow();
};

function initControls() {
  getElement("ranges").onclick = withRefresh(
    ({ target }) => target.value && period.setDuration(Number(target.value)),
  );
  getElement("trend-earlier").onclick = withRefresh(() => period.move(-1));
  getElement("trend-later").onclick = withRefresh(() => period.move(1));
  getElement("trend-day").onchange = withRefresh(
    ({ target }) => target.value > "1971" && period.setEnd(getDayEnd(target.value)),
  );
  getElement("trend-live").onclick = withRefresh(() => {
    getElement("trend-day").value = "";
    period.setEnd(undefined);
  });
}

function listenForZoom(node) {
  node.on(
    "plotly_doubleclick",
    withRefresh(() => period.setZoom(undefined)),
  );
  node.on("plotly_relayout", (change) => {
    if (!Object.keys(change).some((key) => key.startsWith("xaxis.range"))) return;
    const [start, end] = node.layout.xaxis.range.map(getScale(period).fromX);
    period.setZoom({ start, end });
    refreshNow();
  });
}

function formatNote({ sensor, target }, { predictions, results, thinned }) {
  const { unit } = sensor.spec.targets[target];
  const notes = [
    !period.isLive &&
      t("Not live: {start} to {end}", {
        start: formatShortTime(period.start),
        end: formatShortTime(period.end),
      }),
    period.isLive &&
      period.isStale &&
      !period.byRow &&
      t("Old data, ending {time}", { time: formatShortTime(period.currentTime) }),
    unit && t("In {unit}", { unit }),
    thinned && t("Only the highs and lows are drawn. Drag to zoom in."),
    !predictions.length && !results.length && t("Nothing was recorded in this period."),
  ];
  return notes.filter(Boolean).join(" · ");
}
