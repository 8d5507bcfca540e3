// The what-if form: predicts with overridden input values, and stores nothing.

import { fetchJson } from "../api.js";
import { createBackgroundRunner } from "../background-runner.js";
import { createHtml, getElement, renderTable, setChildren } from "../dom.js";
import { createGuardedHandler, UserError } from "../errors.js";
import { getFields, getMeasuredInputs, readFieldValues, renderFields } from "../fields.js";
import { formatFixed, formatNameWithUnit, formatSigned } from "../format.js";
import { t } from "../language.js";
import { getTargetDecimals, isUsable, renderReasons, renderValue } from "../readout.js";
import { refreshNow, sensorPath } from "../sensor-page.js";
import { formatInputValue } from "./inputs.js";
import { showIfNewer } from "./current-prediction.js";

/** Returns the measured inputs with a declared effect, or all of them if `spec` is unordered. */
function getAdjustableInputs(spec) {
  const inputs = Object.entries(getMeasuredInputs(spec));
  return Object.fromEntries(inputs.filter(([, input]) => input.effect || !spec.ordered));
}

export function createWhatIfPanel() {
  const [form, values, statusNode] = ["what-if", "what-if-values", "what-if-outcome"].map(
    getElement,
  );
  const runJob = createBackgroundRunner(statusNode);
  let spec, query;
  let submitCount = 0;

  function clearQuery() {
    query = undefined;
    setChildren(statusNode);
  }
  form.onreset = form.oninput = clearQuery;
  form.onsubmit = createGuardedHandler(statusNode, () => {
    const overrides = readFieldValues(values, spec.inputs, { all: !spec.ordered });
    if (!Object.keys(overrides).length) throw new UserError(t("Give a value."));
    query = { values: overrides };
    submitCount += 1;
    refreshNow();
  });

  async function runQuery(sensor, submittedQuery) {
    // Send both in one request, so that they use the same reading.
    const body = spec.ordered ? [submittedQuery, { values: {} }] : [submittedQuery];
    const [changed, current] = await fetchJson(`${sensorPath}/predict`, { method: "POST", body });
    showIfNewer(current);
    if (query === submittedQuery)
      setChildren(statusNode, renderComparison(sensor, changed, current), renderReasons(changed));
  }

  return ({ sensor, dataKey }) => {
    ({ spec } = sensor);
    const adjustableInputs = getAdjustableInputs(spec);
    const isDisabled = spec.ordered && sensor.prediction.status === "bad";
    // For an unordered sensor this form is the main function, so it goes beside the readout.
    const container = spec.ordered ? getElement("details") : getElement("now").parentElement;
    if (form.parentElement !== container) container.append(form);
    form.hidden = !Object.keys(adjustableInputs).length;
    form.querySelector("fieldset").disabled = isDisabled;
    getElement("what-if-barred").hidden = !isDisabled;
    if (isDisabled) clearQuery();
    renderFields(values, adjustableInputs);
    for (const field of getFields(values)) {
      field.placeholder = spec.ordered
        ? formatInputValue(sensor.health.inputs[field.dataset.name])
        : "";
    }
    // Repeat the query for each new prediction, so that its result is never stale.
    const submittedQuery = query;
    if (submittedQuery)
      runJob(submitCount + JSON.stringify(sensor.prediction), dataKey, () =>
        runQuery(sensor, submittedQuery),
      );
  };
}

function renderComparison(sensor, changed, current) {
  const rows = Object.entries(changed.targets).map(([name, forecast]) => ({
    name: formatNameWithUnit(name, sensor.spec.targets[name].unit),
    forecast,
    before: current?.targets[name],
    decimals: getTargetDecimals(sensor, name),
  }));
  const formatChange = ({ forecast, before, decimals }) =>
    isUsable(forecast) && isUsable(before)
      ? formatSigned(
          formatFixed(forecast.value, decimals) - formatFixed(before.value, decimals),
          decimals,
        )
      : "–";
  const formatInterval = ({ forecast, decimals }) =>
    isUsable(forecast)
      ? `${formatFixed(forecast.lower, decimals)} … ${formatFixed(forecast.upper, decimals)}`
      : "–";
  const columns = [
    { title: "", className: "name", cell: (row) => row.name },
    current && {
      title: t("As it is"),
      className: "number",
      cell: (row) => formatFixed(row.before.value, row.decimals),
    },
    {
      title: current ? t("What if") : t("Prediction"),
      className: "number",
      cell: (row) => renderValue(row.forecast, row.decimals),
    },
    current && { title: t("Change"), className: "number", cell: formatChange },
    { title: t("90% interval"), className: "number", cell: formatInterval },
  ];
  return renderTable(columns.filter(Boolean), rows);
}
