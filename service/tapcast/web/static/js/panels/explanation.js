// Each input's contribution to the prediction, and the training samples with most weight.

import { fetchJson } from "../api.js";
import { createBackgroundRunner } from "../background-runner.js";
import { createSvg, getElement, renderTable, setChildren } from "../dom.js";
import { getMeasuredInputs } from "../fields.js";
import { chooseDecimals, formatFixed, formatQuantity, formatSigned } from "../format.js";
import { t } from "../language.js";
import { getTargetDecimals, isLatestReferenceSample, isUsable } from "../readout.js";
import { sensorPath } from "../sensor-page.js";
import { formatShortTime } from "../times.js";
import { showIfNewer } from "./current-prediction.js";

const MAX_ROWS = 7;
const EMPTY_EXPLANATION = { contributions: {}, samples: [] };

export function createExplanationPanel() {
  const runJob = createBackgroundRunner(getElement("drivers"));
  return ({ sensor, target, viewKey, dataKey }) => {
    const forecast = sensor.prediction.targets[target];
    const canExplain = isUsable(forecast) && !isLatestReferenceSample(sensor);
    runJob(
      `${viewKey} ${canExplain}`,
      `${dataKey} ${sensor.prediction.time} ${forecast.value}`,
      async () => {
        const response =
          canExplain &&
          (await fetchJson(`${sensorPath}/predict`, { method: "POST", body: buildQuery(sensor) }));
        showIfNewer(response);
        const explained = response.targets?.[target];
        const decimals = getTargetDecimals(sensor, target);
        renderExplanation(explained?.explanation ?? EMPTY_EXPLANATION, decimals);
        // The readout may update before this panel does, so state which value is explained.
        const placeholders = explained && {
          value: formatQuantity(
            target,
            formatFixed(explained.value, decimals),
            sensor.spec.targets[target].unit,
          ),
          time: formatShortTime(response.time),
        };
        setChildren(
          getElement("explained"),
          placeholders && t("Explains {value}, of {time}.", placeholders),
        );
      },
    );
  };
}

/** Builds the explain query. An unordered sensor needs every input's value in it. */
function buildQuery({ spec, health }) {
  const latestValues = Object.keys(getMeasuredInputs(spec)).map((name) => [
    name,
    health.inputs[name].value,
  ]);
  return { values: spec.ordered ? {} : Object.fromEntries(latestValues), explain: true };
}

function renderExplanation({ contributions, samples }, decimals) {
  const emptyMessage = t("There is no prediction to explain.");
  const sortedContributions = Object.entries(contributions).sort(
    ([, a], [, b]) => Math.abs(b) - Math.abs(a),
  );
  const largest = Math.abs(sortedContributions[0]?.[1]) || 1;
  const contributionColumns = [
    { title: t("Input"), className: "name", cell: ([name]) => name },
    {
      title: t("Lowers | raises"),
      className: "middle",
      cell: ([, effect]) => renderBar(effect / largest),
    },
    {
      title: t("Effect"),
      className: "number",
      cell: ([, effect]) => formatSigned(effect, chooseDecimals(largest)),
    },
  ];
  const sampleColumns = [
    { title: t("Sampled"), cell: (sample) => formatShortTime(sample.time) },
    { title: t("Number"), cell: (sample) => sample.id },
    {
      title: t("Lab result"),
      className: "number",
      cell: (sample) => formatFixed(sample.value, decimals),
    },
    { title: t("Weight"), className: "number", cell: (sample) => formatFixed(sample.weight, 2) },
  ];
  const similar = samples.filter((sample) => sample.weight > 0);
  setChildren(
    getElement("drivers"),
    renderTable(contributionColumns, sortedContributions.slice(0, MAX_ROWS), emptyMessage),
  );
  setChildren(
    getElement("similar"),
    renderTable(sampleColumns, similar.slice(0, MAX_ROWS), emptyMessage),
  );
}

/** Renders a bar from the centre line, for `fraction` in [-1, 1]. */
function renderBar(fraction) {
  const x = `${50 + 50 * Math.min(fraction, 0)}%`;
  return createSvg(
    "svg",
    { class: "bar", "aria-hidden": "true" },
    createSvg("rect", { x, width: `${50 * Math.abs(fraction)}%`, y: "12%", height: "76%" }),
    createSvg("line", { x1: "50%", x2: "50%", y1: 0, y2: "100%" }),
  );
}
