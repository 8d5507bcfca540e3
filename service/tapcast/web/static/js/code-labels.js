// Translated labels for the API's status, reason and rejection codes.

import { ENGLISH_REASON_LABELS } from "./catalogue.js";
import { t } from "./language.js";

export const formatStatus = (status) =>
  ({ good: t("Good prediction"), uncertain: t("Uncertain"), bad: t("Do not use") })[status];

export const REASON_LABELS = Object.fromEntries(
  Object.entries(ENGLISH_REASON_LABELS).map(([code, label]) => [code, t(label)]),
);

export const REJECTION_LABELS = {
  bad_item: t("Malformed item"),
  bad_time: t("Unreadable time"),
  bad_id: t("Unusable id"),
  bad_value: t("Unusable value"),
  unknown_name: t("Unknown name"),
  future: t("Time in the future"),
  too_old: t("Too old"),
  clock_jump: t("Clock jumped back"),
  too_many: t("Too many"),
  broken_sensor: t("Damaged sensor"),
};
