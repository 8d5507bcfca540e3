// Formats a model's comparison with the best simple baseline.

import { formatPercent } from "./format.js";
import { t } from "./language.js";

const BASELINE_LABELS = {
  last: t("repeating the last result"),
  smoothed: t("smoothing the last results"),
  mean: t("taking the results' mean"),
};

export function formatVerdict(verdict, other) {
  return {
    better: t("Better than {other}", { other }),
    level: t("No significant difference from {other}", { other }),
    worse: t("WORSE than {other}", { other }),
  }[verdict];
}

export const formatSkillVerdict = ({ gain, verdict, baseline }) =>
  gain
    ? formatVerdict(verdict, BASELINE_LABELS[baseline.name])
    : t("Too few results for a verdict");

// With few results the lower bound can be thousands of percent, so clamp it.
const formatFraction = (value) => (value < -1 ? "< −100%" : formatPercent(value).replace("-", "−"));

/** Formats the relative RMSE reduction, with its confidence interval. */
export const formatGain = (gain) =>
  gain
    ? `${formatFraction(gain.value)} (${formatFraction(gain.lower)} … ${formatFraction(gain.upper)})`
    : "–";
