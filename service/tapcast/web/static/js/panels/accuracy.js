// Accuracy against lab results, compared with the best simple baseline.

import { fetchJson } from "../api.js";
import { createBackgroundRunner } from "../background-runner.js";
import { createHtml, getElement, renderTable, setChildren } from "../dom.js";
import { chooseDecimals, formatFixed, formatPercent } from "../format.js";
import { t } from "../language.js";
import { createHorizontalLine, createLineTrace, drawPlot } from "../plot.js";
import { getFirstHorizon } from "../readout.js";
import { sensorPath } from "../sensor-page.js";
import { formatHorizon, isRowTime } from "../times.js";
import { getScale } from "../trend-chart.js";
import { formatGain, formatSkillVerdict } from "../verdict.js";

const RESULT_LIMIT = 200; // results
const RMSE_WINDOW = 20; // results per chart point

export function createAccuracyPanel() {
  const runJob = createBackgroundRunner(getElement("accuracy-note"));
  return ({ sensor, target, viewKey, dataKey }) => {
    renderScores(sensor, target);
    runJob(viewKey, dataKey, async () => {
      const query = { target, order: "desc", limit: RESULT_LIMIT };
      drawErrorChart(
        sensor,
        target,
        (await fetchJson(`${sensorPath}/lab-results`, { query })).items.reverse(),
      );
    });
  };
}

function renderScores(sensor, target) {
  const { ordered, targets } = sensor.spec;
  const { tolerance } = targets[target];
  const horizons = sensor.horizons ?? [{ horizon: getFirstHorizon(sensor), skill: sensor.skill }];
  const rows = horizons.map(({ horizon, skill }) => ({ horizon, ...skill[target] }));
  const decimals = chooseDecimals(sensor.skill[target].rmse);
  const renderVerdict = (row) => [
    ordered && createHtml("p", { class: "note" }, formatHorizon(row.horizon)),
    createHtml("span", { class: row.verdict === "worse" && "uncertain" }, formatSkillVerdict(row)),
  ];
  const columns = [
    { title: t("Verdict"), className: "name", cell: renderVerdict },
    {
      title: t("Error (RMSE)"),
      className: "number",
      cell: (row) => formatFixed(row.rmse, decimals),
    },
    {
      title: t("Best baseline"),
      className: "number",
      cell: (row) => formatFixed(row.baseline?.rmse, decimals),
    },
    { title: t("Gain"), className: "number spare", cell: (row) => formatGain(row.gain) },
    tolerance && {
      title: t("Within ±{tolerance}", { tolerance }),
      className: "number spare",
      cell: (row) => formatPercent(row.hit_rate),
    },
    {
      title: t("Inside the 90% interval"),
      className: "number spare",
      cell: (row) => formatPercent(row.coverage),
    },
  ];
  setChildren(getElement("scores"), renderTable(columns.filter(Boolean), rows));
}

function drawErrorChart(sensor, target, results) {
  const skill = sensor.skill[target];
  const scored = results.filter((result) => result.scored);
  const { axis, toX } = getScale({ byRow: isRowTime(scored.at(-1)?.time) });
  const times = scored.slice(RMSE_WINDOW - 1).map((result) => toX(result.time));
  const errors = scored.map((result) => result.predicted.value - result.value);
  const rollingRmse = times.map(
    (_, start) => Math.hypot(...errors.slice(start, start + RMSE_WINDOW)) / Math.sqrt(RMSE_WINDOW),
  );
  const hasChart = sensor.spec.ordered && times.length > 2;
  const counts = { scored: skill.scored, replayed: skill.scored - skill.live };
  const notes = [
    t("Over the last {scored} results, {replayed} of them replayed history.", counts),
    skill.left_out > 0 && t("{n} more were excluded as invalid.", { n: skill.left_out }),
    hasChart && t("Each point is the RMSE of {span}.", { span: RMSE_WINDOW }),
  ];
  setChildren(getElement("accuracy-note"), notes.filter(Boolean).join(" "));
  getElement("accuracy").hidden = !hasChart;
  if (!hasChart) return;
  drawPlot(getElement("accuracy"), [createLineTrace(t("Prediction"), times, rollingRmse)], {
    xaxis: axis,
    yaxis: { rangemode: "tozero", hoverformat: `.${chooseDecimals(skill.rmse)}f` },
    shapes: skill.baseline
      ? [createHorizontalLine(t("Best baseline"), skill.baseline.rmse, "top")]
      : [],
    uirevision: target,
  });
}
