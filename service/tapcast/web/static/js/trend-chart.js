// Draws a trend: predictions as issued, the forecast, lab results, limits and exclusions.

import { t } from "./language.js";
import {
  createBandTrace,
  createLimitLines,
  createLineTrace,
  createMarkerTrace,
  drawPlot,
  getColour,
  TIME_AXIS,
} from "./plot.js";
import { getTargetDecimals, isUsable } from "./readout.js";
import { MS_PER_ROW, toInstant, toLocalTime } from "./times.js";

const MAX_RECORD_GAP_MS = 150_000; // a shorter gap in the audit record is not an outage

const TIME_SCALE = {
  axis: TIME_AXIS,
  toX: toLocalTime,
  // Plotly omits trailing time components that are zero.
  fromX: (x) => toInstant((x + "0000-01-01 00:00:00".slice(x.length)).replace(" ", "T")),
};
const ROW_SCALE = {
  axis: { type: "linear" },
  toX: (time) => new Date(time) / MS_PER_ROW,
  fromX: (x) => x * MS_PER_ROW,
};

export const getScale = (period) => (period.byRow ? ROW_SCALE : TIME_SCALE);
const getColumn = (items, key) => items.map((item) => item[key] ?? null);
const createPeriodFilter =
  ({ start, end }) =>
  ({ time }) =>
    new Date(time) >= start && new Date(time) <= end;

export function drawTrend(node, sensor, target, period, trend) {
  const { axis, toX } = getScale(period);
  const getXValues = (items) => items.map((item) => toX(item.time));
  const createMarkers = (name, items, style) =>
    items.length > 0 &&
    createMarkerTrace(name, getXValues(items), getColumn(items, "value"), style);
  const createBand = (name, items) =>
    createBandTrace(name, getXValues(items), getColumn(items, "lower"), getColumn(items, "upper"));
  const { limit_low, limit_high } = sensor.spec.targets[target];

  const predictions = withLatestPrediction(trend, sensor.prediction, target).filter(
    createPeriodFilter(period),
  );
  // A point with no value makes a gap in the line and the band.
  const pointsWithGaps = predictions.flatMap((point, index) =>
    index && !point.joined ? [{ time: point.time }, point] : point,
  );
  const isolatedPoints = predictions.filter(
    (point, index) => !(index && point.joined) && !predictions[index + 1]?.joined,
  );
  const forecast = getForecastPoints(sensor, target).filter(createPeriodFilter(period));
  const results = trend.results.filter(createPeriodFilter(period));
  const normalResults = results.filter((result) => !result.suspect);
  const suspectResults = clampOutliers(
    results.filter((result) => result.suspect),
    [
      ...getColumn(predictions, "lower"),
      ...getColumn(predictions, "upper"),
      ...getColumn(normalResults, "value"),
    ],
  );

  const traces = [
    createBand(t("90% interval"), pointsWithGaps),
    createLineTrace(
      t("Prediction"),
      getXValues(pointsWithGaps),
      getColumn(pointsWithGaps, "value"),
    ),
    isolatedPoints.length > 0 && {
      ...createMarkers(t("Prediction"), isolatedPoints, { size: 4 }),
      ...createErrorBars(isolatedPoints),
      showlegend: false,
    },
    forecast.length > 0 && [
      { ...createBand("", forecast), opacity: 0.55, showlegend: false },
      {
        ...createLineTrace(t("Forecast"), getXValues(forecast), getColumn(forecast, "value"), {
          dash: "dot",
        }),
        mode: "lines+markers",
        marker: createMarkers("", forecast, { symbol: "diamond", size: 7 }).marker,
      },
    ],
    createMarkers(t("Lab result"), normalResults, {
      symbol: "circle-open",
      size: normalResults.length > 200 ? 4 : 7,
    }),
    createMarkers(
      t("Uncertain"),
      predictions.filter((point) => point.status === "uncertain"),
      { colourName: "warning-mark", symbol: "triangle-up", size: 7 },
    ),
    suspectResults.length > 0 && {
      ...createMarkers(t("Suspect result"), suspectResults, {
        colourName: "alarm",
        symbol: "x",
        size: 8,
      }),
      mode: "markers+text",
      text: getColumn(suspectResults, "label"),
      textposition: "middle left",
      customdata: getColumn(suspectResults, "actual"),
      hovertemplate: "%{x}, %{customdata}",
    },
  ];
  // Shorten the x-axis if the history covers only part of the period.
  const firstTime = Math.min(
    ...[predictions[0], results[0]].filter(Boolean).map((item) => +new Date(item.time)),
  );
  const hasShortHistory =
    period.isLive &&
    firstTime < period.currentTime &&
    firstTime - period.start > period.duration / 4;
  const start = hasShortHistory
    ? Math.min(firstTime, period.currentTime - period.duration / 10)
    : period.start;
  return drawPlot(
    node,
    traces.flat().filter(Boolean),
    {
      xaxis: { ...axis, range: [toX(start), toX(period.end)] },
      yaxis: { hoverformat: `.${getTargetDecimals(sensor, target)}f`, fixedrange: true },
      shapes: [
        ...createLimitLines([limit_low, limit_high], [t("Low limit"), t("High limit")]),
        ...createExclusionShapes(sensor.exclusions, start, period.end, toX),
        ...(forecast.length ? [createVerticalLine(toX(sensor.prediction.time))] : []),
      ],
      showlegend: true,
    },
    { doubleClick: false },
  );
}

/** Appends the current prediction, since the audit record has only about one per minute. */
function withLatestPrediction({ predictions, stands_until }, { for_time, targets }, target) {
  const time = new Date(for_time);
  if (!isUsable(targets[target]) || time <= new Date(predictions.at(-1)?.time)) return predictions;
  const joined = time - new Date(stands_until) <= MAX_RECORD_GAP_MS;
  return [...predictions, { ...targets[target], time: for_time, joined }];
}

function getForecastPoints({ prediction }, target) {
  const usable = (prediction.targets[target].forecast ?? []).filter(isUsable);
  const points = usable.map((forecast) => ({ ...forecast, time: forecast.for_time }));
  return points.sort((a, b) => new Date(a.time) - new Date(b.time));
}

/** Clamps `results` near the range of `scaleValues`, labelling clamped points with their value. */
function clampOutliers(results, scaleValues) {
  const [low, high] = scaleValues.length
    ? [Math.min(...scaleValues), Math.max(...scaleValues)]
    : [-Infinity, Infinity];
  const margin = (high - low) / 2;
  return results.map(({ time, value: actual }) => {
    const value = Math.min(Math.max(actual, low - margin), high + margin);
    return { time, value, actual, label: value === actual ? "" : `${actual} ` };
  });
}

export function createErrorBars(points) {
  const array = points.map((point) => point.upper - point.value);
  const arrayminus = points.map((point) => point.value - point.lower);
  return { error_y: { array, arrayminus, color: getColour("band"), thickness: 3, width: 0 } };
}

const FULL_HEIGHT = { yref: "paper", y0: 0, y1: 1 };

const createVerticalLine = (x) => ({
  type: "line",
  ...FULL_HEIGHT,
  x0: x,
  x1: x,
  line: { color: getColour("faint"), width: 1 },
});

function createExclusionShapes(exclusions, start, end, toX) {
  return exclusions.flatMap(({ input, from, to }) => {
    const [first, last] = [Math.max(Date.parse(from), start), Math.min(Date.parse(to) || end, end)];
    if (first >= last) return [];
    // Plotly parses markup in labels, so escape the input name.
    const name = input?.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
    const text = name ? t("{what}: {names}", { what: t("Excluded"), names: name }) : t("Excluded");
    return {
      type: "rect",
      ...FULL_HEIGHT,
      x0: toX(first),
      x1: toX(last),
      fillcolor: getColour("faint"),
      opacity: 0.25,
      line: { width: 0 },
      layer: "below",
      label: { text, textposition: "top left", font: { color: getColour("ink") } },
    };
  });
}
