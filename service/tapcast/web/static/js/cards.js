// Renders a sensor on the overview, as a card with all readouts or as a compact tile.

import { getAlarmMessage } from "./alarms.js";
import { buildUrl, getPagePath } from "./api.js";
import { formatStatus } from "./code-labels.js";
import { createHtml } from "./dom.js";
import { renderServerMessage } from "./errors.js";
import { t } from "./language.js";
import {
  findBreaches,
  formatReasons,
  getFirstHorizon,
  getSensorSeverity,
  getTargetDecimals,
  isLatestReferenceSample,
  renderReadingAge,
  renderReadouts,
  renderReasons,
  renderStatusBadge,
  renderValue,
} from "./readout.js";
import { renderSparkline } from "./sparkline.js";
import { formatHorizon } from "./times.js";

const renderSensorLink = (sensor, className, ...children) =>
  createHtml(
    "a",
    {
      class: `panel ${className}`,
      href: buildUrl(getPagePath(sensor.name)),
      "data-status": getSensorSeverity(sensor),
    },
    children,
  );

const formatUnavailableState = ({ damage }) => (damage ? t("Damaged sensor") : t("Loading…"));
const renderHorizon = (sensor) =>
  getFirstHorizon(sensor) !== "0s" && createHtml("p", {}, formatHorizon(getFirstHorizon(sensor)));

export function renderCard(sensor, results) {
  const { name, prediction, damage } = sensor;
  if (!prediction) {
    return renderSensorLink(
      sensor,
      "card",
      createHtml("h2", {}, name),
      createHtml("p", {}, formatUnavailableState(sensor)),
      damage && renderServerMessage(damage),
    );
  }
  const renderTrend = (target) =>
    renderSparkline(
      results.filter((result) => result.target === target),
      { ...prediction.targets[target], time: prediction.for_time },
    );
  const hasPrediction = !isLatestReferenceSample(sensor);
  return renderSensorLink(
    sensor,
    Object.keys(sensor.spec.targets).length > 1 ? "card double" : "card",
    createHtml(
      "div",
      { class: "heading" },
      createHtml("h2", {}, name),
      hasPrediction && renderStatusBadge(prediction.status),
    ),
    hasPrediction && renderReasons(prediction),
    renderHorizon(sensor),
    renderReadouts(sensor, renderTrend),
    renderReadingAge(sensor),
  );
}

export function renderTile(sensor) {
  const { name, prediction, spec } = sensor;
  const renderTargetValue = (target) =>
    createHtml(
      "p",
      { class: "figure-line" },
      createHtml("span", { class: "muted name" }, target),
      renderValue(prediction.targets[target], getTargetDecimals(sensor, target)),
      createHtml("span", { class: "muted" }, spec.targets[target].unit),
    );
  const hasPrediction = prediction && !isLatestReferenceSample(sensor);
  const summary = formatSensorState(sensor);
  return renderSensorLink(
    sensor,
    "tile",
    createHtml("h2", {}, name),
    hasPrediction && [renderHorizon(sensor), Object.keys(spec.targets).map(renderTargetValue)],
    createHtml("p", { class: `state live ${getSensorSeverity(sensor)}`, title: summary }, summary),
  );
}

function formatSensorState(sensor) {
  const { prediction } = sensor;
  if (!prediction) return formatUnavailableState(sensor);
  if (isLatestReferenceSample(sensor)) return t("Calibration");
  const [reason] = formatReasons(prediction.reasons);
  const status = reason
    ? t("{what}: {names}", { what: formatStatus(prediction.status), names: reason })
    : "";
  const breaches = findBreaches(sensor).map((breach) => breach.text);
  const warnings = prediction.status === "bad" ? [status, ...breaches] : [...breaches, status];
  const summary = warnings.filter(Boolean).join(" · ");
  if (!sensor.alarms.length) return summary || formatStatus("good");
  return `${t("Alarm")} · ${summary || getAlarmMessage(sensor.alarms[0])}`;
}
