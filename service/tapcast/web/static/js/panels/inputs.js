// The table of inputs and their health, with faulty inputs first.

import { REASON_LABELS } from "../code-labels.js";
import { createHtml, getElement, renderTable, setChildren } from "../dom.js";
import { formatSignificant } from "../format.js";
import { t } from "../language.js";
import { formatAge } from "../times.js";

export function renderInputs({ sensor }) {
  const inputs = Object.entries(sensor.health.inputs).map(([name, health]) => ({
    name,
    ...sensor.spec.inputs[name],
    ...health,
    affectsStatus: sensor.prediction.reasons.some((reason) => reason.input === name),
  }));
  const getSeverityRank = (input) => input.affectsStatus + Math.sign(input.problems.length);
  inputs.sort((a, b) => getSeverityRank(b) - getSeverityRank(a));
  const renderName = ({ name, formula }) => [
    name,
    formula && createHtml("p", { class: "note" }, `= ${formula}`),
  ];
  const renderValue = (input) => [
    formatInputValue(input),
    createHtml("span", { class: "note" }, ` ${input.unit ?? ""}`),
  ];
  const renderAge = ({ time }) =>
    sensor.spec.ordered && time && createHtml("span", { class: "note whole" }, formatAge(time));
  const renderState = (input) => [
    createHtml("span", { class: "live" }, renderHealth(input), " ", renderAge(input)),
    createHtml("span", { class: "when-lost" }, t("Unknown")),
  ];
  const columns = [
    { title: t("Input"), className: "name", cell: renderName },
    { title: t("Last good value"), className: "number", cell: renderValue },
    { title: t("Health"), className: "health", cell: renderState },
  ];
  setChildren(getElement("inputs"), renderTable(columns, inputs));
}

export const formatInputValue = ({ value }) =>
  typeof value === "string" ? value : formatSignificant(value);

/** Renders an input's problems, in colour only if they affect the prediction's status. */
function renderHealth({ problems, in_model, affectsStatus }) {
  if (!problems.length) {
    return createHtml("span", { class: "muted" }, in_model ? t("Good") : t("Not yet used"));
  }
  const labels = [...new Set(problems.map((code) => REASON_LABELS[code] ?? code))].join(", ");
  if (affectsStatus) return createHtml("strong", { class: "uncertain" }, labels);
  return createHtml(
    "strong",
    {},
    t("{problem}; the prediction does not depend on it", { problem: labels }),
  );
}
