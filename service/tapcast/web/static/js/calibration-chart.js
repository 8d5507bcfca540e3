// The chart of a calibration (unordered) sensor: predicted against reference values.

import { fetchJson } from "./api.js";
import { setChildren } from "./dom.js";
import { t } from "./language.js";
import { createLineTrace, createMarkerTrace, drawPlot } from "./plot.js";
import { sensorPath } from "./sensor-page.js";
import { createErrorBars } from "./trend-chart.js";

const MAX_SAMPLES = 2000;

export async function drawCalibrationChart(node, noteNode, sensor, target) {
  const query = { target, order: "desc", limit: MAX_SAMPLES };
  const { items } = await fetchJson(`${sensorPath}/lab-results`, { query });
  const samples = items.filter((item) => !item.withdrawn && !item.out_of_range);
  const scored = samples.filter((item) => item.predicted);
  const referenceValues = scored.map((item) => item.value);
  const predictions = scored.map((item) => item.predicted);
  const valueRange = referenceValues.length
    ? [Math.min(...referenceValues), Math.max(...referenceValues)]
    : [];
  const traces = [
    {
      ...createMarkerTrace(
        t("Prediction"),
        referenceValues,
        predictions.map((item) => item.value),
        { size: 8 },
      ),
      ...createErrorBars(predictions),
    },
    createLineTrace(t("No error"), valueRange, valueRange, { colourName: "faint", dash: "dot" }),
  ];
  drawPlot(node, traces, {
    xaxis: { title: { text: t("Known value") } },
    yaxis: { title: { text: t("Prediction") } },
    uirevision: target,
  });
  const { unit } = sensor.spec.targets[target];
  const counts = { scored: scored.length, all: samples.length };
  const notes = [
    unit && t("In {unit}", { unit }),
    t("{scored} of {all} standards, each as predicted without its own value.", counts),
  ];
  setChildren(noteNode, notes.filter(Boolean).join(" · "));
}
