"""Status checks on recent residuals: interval misses, skill and bias. One bad result
triggers none.
"""

from dataclasses import dataclass

import numpy as np

from tapcast.schema.prediction import Verdict
from tapcast.schema.prediction_result import StoredReason
from tapcast.schema.reasons import build_reason
from tapcast.sensor.checks.snapshot import (
    RECENT_RESULT_COUNT,
    Detection,
    ResidualSnapshot,
    compute_upper_median,
)
from tapcast.sensor.scoring.baselines import GERUND_PHRASES
from tapcast.sensor.scoring.score_history import Score

_MIN_RESULTS_FOR_SKILL = 50
_BIAS_THRESHOLD = 0.45  # as a fraction of the median interval width

# Misses accumulate as in a CUSUM chart. Each adds its distance from the value, in half-widths.
_MAX_MISS_INCREMENT = 3.0
_HIT_INCREMENT = -1.5  # for a result inside its interval
_CUSUM_THRESHOLD = 6.0  # two large misses, or about five small ones
_MAX_CUSUM = 8.0  # so that two hits clear the warning


@dataclass(frozen=True)
class ResidualWarnings:
    """The outcome of the residual checks, applied to the next prediction."""

    reasons: tuple[StoredReason, ...] = ()
    median_width: float | None = None  # of the intervals
    verdict: Verdict = "level"


def check_interval_misses(snapshot: ResidualSnapshot) -> list[Detection]:
    """Detect a run of results outside their intervals, by a CUSUM of the misses."""
    total = 0.0
    for score in snapshot.recent:
        if not score.issued.lower <= score.actual <= score.issued.upper:
            total = min(total + _compute_miss_increment(score), _MAX_CUSUM)
        elif total:
            total = max(total + _HIT_INCREMENT, 0)
    if total < _CUSUM_THRESHOLD:
        return []
    return [Detection(build_reason("missed_results", target=snapshot.target))]


def _compute_miss_increment(score: Score) -> float:
    issued = score.issued
    beyond = max(issued.lower - score.actual, score.actual - issued.upper)
    half_width = (issued.upper - issued.lower) / 2
    return min(1 + beyond / half_width, _MAX_MISS_INCREMENT) if half_width else _MAX_MISS_INCREMENT


def check_skill(snapshot: ResidualSnapshot) -> list[Detection]:
    """Detect predictions that are significantly worse than the best simple baseline."""
    comparison = snapshot.comparison
    if len(snapshot.pairs) < _MIN_RESULTS_FOR_SKILL:
        return []
    if comparison.verdict != "worse" or not comparison.baseline:
        return []
    baseline = GERUND_PHRASES[comparison.baseline.name]
    return [Detection(build_reason("low_skill", target=snapshot.target, baseline=baseline))]


def check_bias(snapshot: ResidualSnapshot) -> list[Detection]:
    """Detect recent errors with a large median, of which all but one have the same sign."""
    if (width := snapshot.median_width) is None:
        return []
    pairs = snapshot.pairs[-RECENT_RESULT_COUNT:]
    errors = pairs.predicted - pairs.actual
    offset = compute_upper_median(errors)
    if abs(offset) <= _BIAS_THRESHOLD * width or np.count_nonzero(errors * offset <= 0) > 1:
        return []
    side = "high" if offset > 0 else "low"
    return [Detection(build_reason("bias", target=snapshot.target, side=side, offset=abs(offset)))]
