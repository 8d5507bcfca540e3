// The form that enters or corrects a lab result, or adds a reference sample.

import { getServerTime } from "../api.js";
import { showDialog } from "../dialog.js";
import { createActionHandler, createHtml, getElement, setChildren } from "../dom.js";
import { createGuardedHandler, UserError } from "../errors.js";
import {
  getFields,
  getMeasuredInputs,
  readFieldValues,
  readInstants,
  renderFields,
} from "../fields.js";
import { saveEntry } from "../lab-entry.js";
import { confirmAndWithdraw, formatResult, renderResultButtons } from "../lab-results.js";
import { t } from "../language.js";
import { isRowTime, toIsoString, toLocalTime } from "../times.js";

export function createLabForm() {
  const [form, time, id, by, statusNode] = ["form", "time", "id", "by", "outcome"].map((suffix) =>
    getElement(`lab-${suffix}`),
  );
  const [values, inputs] = ["lab-values", "lab-inputs"].map(getElement);
  let sensor, corrects, initialTimeText;

  function setTime(timestamp) {
    time.value = timestamp && !isRowTime(timestamp) ? toLocalTime(timestamp).slice(0, 19) : "";
  }

  function resetForm(result) {
    corrects = result;
    for (const field of [id, ...getFields(values), ...getFields(inputs)]) field.value = "";
    setTime(result?.time);
    initialTimeText = time.value;
    setChildren(statusNode);
    renderTitle();
  }

  function renderTitle() {
    const entryTitle = sensor.spec.ordered ? t("Enter a lab result") : t("Add a standard");
    setChildren(getElement("lab-title"), corrects ? t("Correct a lab result") : entryTitle);
    inputs.hidden = sensor.spec.ordered || Boolean(corrects);
  }

  async function readSampleTime() {
    // Keep the exact time of the corrected result, since the field rounds it to seconds.
    if (corrects && time.value === initialTimeText) return corrects.time;
    if (!sensor.spec.ordered) return id.value.trim() ? null : toIsoString(getServerTime());
    const [first, second] = readInstants(time).map(toIsoString);
    if (!second) return first;
    const choices = { [first]: t("Before the clocks went back"), [second]: t("After") };
    const response = await showDialog(t("The clock showed this time twice"), [], choices);
    if (!response) throw new UserError(t("Nothing was saved."));
    return response.choice;
  }

  async function readEntry() {
    const { spec } = sensor;
    const targetValues = readFieldValues(values, spec.targets, { censored: true });
    const inputValues = inputs.hidden
      ? undefined
      : readFieldValues(inputs, spec.inputs, { all: true });
    // A Chinese keyboard may give full-width digits, which no reading's id would match.
    const sampleId = id.value === corrects?.id ? id.value : id.value.normalize("NFKC").trim();
    const item = { time: await readSampleTime(), id: sampleId || null, values: targetValues };
    if (!item.time && !item.id)
      throw new UserError(t("Give the time of the sample, or its number."));
    if (!Object.keys(targetValues).length) throw new UserError(t("Give a value."));
    if (corrects && !(corrects.target in targetValues))
      throw new UserError(t("Give a value for {name}.", { name: corrects.target }));
    return { item, inputs: inputValues, corrects, by: by.value.trim() || null };
  }

  function renderConfirmation({ title, stored, waiting }) {
    const renderResult = (result) =>
      createHtml(
        "p",
        { class: "echo" },
        `${formatResult(result, sensor.spec)} `,
        createHtml("span", { class: "whole" }, renderResultButtons(result)),
      );
    setChildren(
      statusNode,
      createHtml("strong", {}, title),
      stored.map(renderResult),
      waiting &&
        createHtml(
          "strong",
          { class: "uncertain" },
          t("No readings match it yet. Check its date and number."),
        ),
    );
  }

  function startCorrection(result) {
    resetForm(result);
    id.value = result.id ?? "";
    const field = getFields(values).find((input) => input.dataset.name === result.target);
    field.value = result.value;
    form.scrollIntoView({ block: "center" });
    field.select();
    field.focus();
  }

  async function withdrawAndReport(result) {
    const message = await confirmAndWithdraw(result, sensor.spec);
    if (message) setChildren(statusNode, message);
  }

  getElement("lab-now").onclick = () => setTime(getServerTime());
  getElement("lab-cancel").onclick = () => resetForm(undefined);
  statusNode.onclick = createGuardedHandler(
    statusNode,
    createActionHandler({ correct: startCorrection, withdraw: withdrawAndReport }),
  );
  form.onsubmit = createGuardedHandler(statusNode, async () => {
    setChildren(statusNode);
    const saved = await saveEntry(sensor, await readEntry());
    if (!saved) throw new UserError(t("Nothing was saved."));
    resetForm(undefined);
    renderConfirmation(saved);
  });

  return {
    startCorrection,
    update(state) {
      ({ sensor } = state);
      renderFields(values, sensor.spec.targets);
      renderFields(inputs, sensor.spec.ordered ? {} : getMeasuredInputs(sensor.spec));
      renderTitle();
    },
  };
}
