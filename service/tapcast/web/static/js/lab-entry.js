// Saves a manually entered lab result, after confirming outliers and conflicts.

import { showDialog } from "./dialog.js";
import { formatFixed, formatQuantity } from "./format.js";
import { checkItem, formatResult, isSameSample, storeItem, withdrawResult } from "./lab-results.js";
import { t } from "./language.js";
import { getTargetDecimals } from "./readout.js";
import { sensorName } from "./sensor-page.js";

/**
 * Saves the entry. `inputs` are a reference sample's input values, and `corrects` is the stored
 * result to replace. Returns {title, stored, waiting}, or undefined if cancelled.
 */
export async function saveEntry(sensor, { item, inputs, corrects, by }) {
  const check = await checkItem(item);
  const isCorrected = (result) =>
    corrects?.target === result.target && isSameSample(corrects, result);
  // An in-place correction cannot conflict with other samples.
  const inPlace = corrects && isSameSample(corrects, item);
  const conflicts = check.stored.filter(
    (result) =>
      result.target in item.values &&
      !isCorrected(result) &&
      (!inPlace || isSameSample(result, item)),
  );
  const duplicates = conflicts.filter((result) => result.value === item.values[result.target]);
  if (
    !corrects &&
    !inputs &&
    Object.keys(item.values).every((target) =>
      duplicates.some((result) => result.target === target),
    )
  ) {
    return { title: t("Already saved in {name}:", { name: sensorName }), stored: duplicates };
  }
  // A reference sample has its own inputs, so the latest prediction does not apply to it.
  if (!inputs && !(await confirmOutliers(sensor, item, check.far))) return undefined;

  const resolution = conflicts.length
    ? await resolveConflict(sensor, item, check.time, conflicts)
    : { item, replaced: [] };
  if (!resolution) return undefined;
  const superseded = [...resolution.replaced, corrects].filter(Boolean);
  // With `force`, the correction of a waiting result would join an old sample with the same id.
  if (check.time && superseded.some((old) => !old.time && isSameSample(old, resolution.item))) {
    resolution.item = { ...resolution.item, force: false };
  }
  const values = { ...inputs, ...item.values };
  const etags = superseded.length ? superseded.map((old) => old.etag) : [sensor.etag];
  const writeResult = await storeItem(
    inputs ? "readings" : "lab-results",
    { ...resolution.item, values },
    { by, if_match: etags.join(",") },
  );
  // Withdraw after storing, so that a failure between the two loses no result.
  for (const old of superseded) {
    if (!isSameSample(old, resolution.item)) await withdrawResult(old, { by });
  }
  return {
    title: superseded.length
      ? t("Corrected in {name}:", { name: sensorName })
      : t("Saved in {name}:", { name: sensorName }),
    stored: await fetchStoredResults(resolution.item),
    waiting: writeResult.waiting > 0,
  };
}

async function confirmOutliers(sensor, item, outliers) {
  const lines = Object.entries(outliers).map(([target, forecast]) => {
    const [value, lower, upper] = [forecast.value, forecast.lower, forecast.upper].map((number) =>
      formatFixed(number, getTargetDecimals(sensor, target)),
    );
    const entered = formatQuantity(target, item.values[target], sensor.spec.targets[target].unit);
    return t(
      "You typed {typed}. The prediction is {value}, with 90% between {lower} and {upper}.",
      { typed: entered, value, lower, upper },
    );
  });
  if (!lines.length) return true;
  return Boolean(
    await showDialog(t("This is far from the prediction"), lines, { save: t("Save it anyway") }),
  );
}

/** Asks whether to replace or add. Returns {item, replaced}, or undefined if cancelled. */
async function resolveConflict(sensor, item, time, conflicts) {
  const getTimeDistance = (result) => Math.abs(new Date(result.time ?? time) - new Date(time));
  const nearest = conflicts.reduce((a, b) => (getTimeDistance(b) < getTimeDistance(a) ? b : a));
  const replaced = conflicts.filter((result) => isSameSample(result, nearest));
  const entered = Object.entries(item.values).map(([target, value]) =>
    formatQuantity(target, value, sensor.spec.targets[target].unit),
  );
  const response = await showDialog(
    t("This sample already has a result"),
    [
      ...replaced.map((result) =>
        t("Stored: {result}", { result: formatResult(result, sensor.spec) }),
      ),
      t("Typed: {values}", { values: entered.join(", ") }),
    ],
    { replace: t("Replace it"), ...(time && { add: t("Add as another sample") }) },
  );
  if (!response) return undefined;
  if (response.choice === "add")
    return { item: await createDistinctSample(item, time), replaced: [] };
  const { id, time: sampleTime } = item.id && item.time ? item : nearest;
  return { item: { ...item, id, time: sampleTime }, replaced };
}

/** Returns `entered` with an unused (time, id), adding a suffix if needed: "31919 (2)". */
async function createDistinctSample(entered, time) {
  // An expired id denotes a new sample, which waits for its reading.
  const unforced = { ...entered, force: false };
  if (!(await checkItem(unforced)).time) return unforced;
  const item = { ...entered, time };
  for (let copyNumber = 1; ; copyNumber++) {
    const candidate =
      copyNumber > 1 ? { ...item, id: `${item.id ?? ""} (${copyNumber})`.trim() } : item;
    const { stored } = await checkItem(candidate);
    if (!stored.some((result) => isSameSample(result, candidate) && result.target in item.values))
      return candidate;
  }
}

/** Returns the results that the server has stored for `item`, for the confirmation message. */
async function fetchStoredResults(item) {
  const { time, stored } = await checkItem(item);
  const isSavedSample = (result) =>
    isSameSample(result, { id: item.id, time: result.time && time });
  return stored.filter(
    (result) => isSavedSample(result) && result.value === item.values[result.target],
  );
}
