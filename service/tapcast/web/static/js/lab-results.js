// Formats, stores and withdraws lab results. A result is {id, time, target, value, etag},
// where the value of a censored result is text such as "<0.1".

import { REJECTION_LABELS } from "./code-labels.js";
import { createActionButton } from "./dom.js";
import { UserError } from "./errors.js";
import { formatQuantity } from "./format.js";
import { isChinese, t } from "./language.js";
import { notifyEdited, sensorName, sensorPath } from "./sensor-page.js";
import { formatTimestamp, isRowTime, timeZone } from "./times.js";
import { promptForAuthor, sendWrite } from "./write-requests.js";

export const isSameSample = (a, b) =>
  (a.id ?? "") === (b.id ?? "") && +new Date(a.time ?? 0) === +new Date(b.time ?? 0);

/** Returns, for example, "si 0.53 %, number 31919, sampled 2026-03-01 16:00:00 (UTC)". */
export function formatResult({ id, time, target, value }, spec) {
  const formatSampleTime = () =>
    t("sampled {time} ({zone})", { time: formatTimestamp(time), zone: timeZone });
  const parts = [
    formatQuantity(target, value, spec.targets[target]?.unit),
    id && t("number {id}", { id }),
    time && (isRowTime(time) ? formatTimestamp(time) : formatSampleTime()),
  ];
  return parts.filter(Boolean).join(isChinese ? "，" : ", ");
}

export function renderResultButtons({ id, time, target, value, etag, withdrawn }) {
  const result = { id, time, target, value, etag };
  return [
    createActionButton("correct", withdrawn ? t("Restore") : t("Correct"), result),
    !withdrawn && createActionButton("withdraw", t("Withdraw"), result),
  ];
}

// Manual entry is never a resend, so it may restore a withdrawn value or use an expired id.
const withForce = (item) => ({ force: true, ...item });

export async function checkItem(item) {
  const check = await sendWrite(`${sensorPath}/lab-results/check`, { body: withForce(item) });
  // Format the number in a censored value as the form does, so that equal values compare equal.
  const normalizeValue = (value) =>
    typeof value === "string" ? `${value[0]}${Number(value.slice(1))}` : value;
  const stored = check.stored.map((result) => ({ ...result, value: normalizeValue(result.value) }));
  return { ...check, stored };
}

/** Stores `item`, or throws UserError. `kind` is "lab-results", or "readings" if it has inputs. */
export async function storeItem(kind, item, query) {
  const writeResult = await sendWrite(`${sensorPath}/${kind}`, { body: withForce(item), query });
  notifyEdited();
  const [rejection] = writeResult.rejected;
  if (!rejection) return writeResult;
  const label = REJECTION_LABELS[rejection.code];
  throw new UserError(
    t("Not saved: {cause}", { cause: isChinese && label ? label : rejection.reason }),
  );
}

/** Withdraws only the result that matches all of `id`, `time` and `target`, if unchanged. */
export async function withdrawResult({ id, time, target, etag }, author) {
  // The id goes in the query: a browser resolves a ".." path segment, even if escaped.
  const query = { target, id: id ?? "", if_match: etag, ...author };
  await sendWrite(`${sensorPath}/lab-results/${encodeURIComponent(time ?? "")}`, {
    method: "DELETE",
    query,
  });
  notifyEdited();
}

/** Withdraws `result` after confirmation. Returns a message, or undefined if cancelled. */
export async function confirmAndWithdraw(result, spec) {
  const description = formatResult(result, spec);
  const title = t("Withdraw this result from {name}?", { name: sensorName });
  const author = await promptForAuthor(title, [description], t("Withdraw"), {
    nameRequired: false,
  });
  if (!author) return undefined;
  await withdrawResult(result, author);
  return t("Withdrawn from {name}: {result}", { name: sensorName, result: description });
}
