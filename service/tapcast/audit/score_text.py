"""Text summaries of scores, for the terminal and for reports."""

from collections.abc import Mapping

from tapcast.sensor.scoring.assessment import Comparison
from tapcast.sensor.scoring.baselines import GERUND_PHRASES
from tapcast.sensor.scoring.significance import CONFIDENCE
from tapcast.web.percent import format_percent

_MAX_LISTED_INPUTS = 3
EXCLUSION_DESCRIPTIONS = {
    "out_of_range": "outside the valid range",
    "stopped": "sampled while the plant was stopped",
    "unconfirmed": "far from all others, and not confirmed by later ones",
}


def format_score_summary(
    subject: str, rmse: float | None, comparison: Comparison, caveat: str = ""
) -> str:
    """Summarise `rmse` and `comparison` for `subject`, a target with an optional horizon."""
    if rmse is None:
        return f"{subject} could not be scored: too few lab results have readings."
    comparison_text = _format_comparison(comparison)
    return f"{subject} was predicted with an RMSE of {rmse:.4g}{comparison_text}. {caveat}".strip()


def _format_comparison(comparison: Comparison) -> str:
    if comparison.baseline is None:
        return ""
    method = GERUND_PHRASES[comparison.baseline.name]
    baseline = f"{method} ({comparison.baseline.rmse:.4g})"
    if not comparison.baseline.rmse:
        return f"; {method} made no error"
    if (gain := comparison.gain) is None:
        return f", on too few results to compare with {baseline}"
    lower, upper = format_percent(gain.lower, 0), format_percent(gain.upper, 0)
    interval = f"{CONFIDENCE:.0%} interval {lower} to {upper}"
    gain_text = format_percent(gain.value, 0)
    if comparison.verdict == "level":
        return f": level, no better than {baseline} beyond chance (gain {gain_text}, {interval})"
    if comparison.verdict == "better":
        return f": better, {gain_text} below {baseline}; {interval}"
    return f": worse, {format_percent(-gain.value, 0)} ABOVE {baseline} (gain's {interval})"


def format_reason_counts(
    reasons: Mapping[str, int], inputs: Mapping[str, Mapping[str, int]]
) -> str:
    """Format each reason code with its count and its most frequent inputs."""

    def format_inputs(code: str) -> str:
        counts = [f"{name} {count:,}" for name, count in inputs.get(code, {}).items()]
        more = len(counts) - _MAX_LISTED_INPUTS
        listed = counts[:_MAX_LISTED_INPUTS] + ([f"{more} more"] if more > 0 else [])
        return f" ({', '.join(listed)})" if listed else ""

    return ", ".join(f"{code} {count:,}{format_inputs(code)}" for code, count in reasons.items())
