"""Status checks of the model, its estimate and the calibrated interval."""

import math

import numpy as np

from tapcast.schema.reasons import build_reason
from tapcast.sensor.checks.snapshot import Detection, Snapshot

_MAX_WIDTH_RATIO = 4  # times the median interval width
_MIN_SCORE_COUNT = 20  # to calibrate the intervals of a model that awaits tuning


def check_finite_estimate(snapshot: Snapshot) -> list[Detection]:
    """Detect a failed solve, or an estimate whose value or variance is unusable."""
    estimate = snapshot.estimate
    if estimate and math.isfinite(estimate.value) and 0 < estimate.variance < math.inf:
        return []
    return [Detection(build_reason("no_answer", target=snapshot.target))]


def check_unconfirmed_model(snapshot: Snapshot) -> list[Detection]:
    """Detect a model that an upgrade has refitted, and that no admin has confirmed."""
    if not snapshot.is_upgraded:
        return []
    return [Detection(build_reason("unconfirmed_model", target=snapshot.target))]


def check_untuned_model(snapshot: Snapshot) -> list[Detection]:
    """Detect a model that awaits tuning and has too few scores to calibrate its intervals."""
    fit, scorer = snapshot.fit, snapshot.scorer
    if scorer.score_count >= _MIN_SCORE_COUNT or snapshot.interval is None or not fit.search_due:
        return []
    if any(detection.reason.code == "warming_up" for detection in snapshot.detections):
        return []
    # Parameters that were tuned on a few results do not count after a bulk write.
    if fit.is_tuned and len(scorer.get_unscored_keys()) < _MIN_SCORE_COUNT:
        return []
    return [Detection(build_reason("untuned_model", target=snapshot.target))]


def check_residual_warnings(snapshot: Snapshot) -> list[Detection]:
    """Report the reasons that the residual checks stored at the last score update."""
    return [Detection(reason) for reason in snapshot.scorer.warnings.reasons]


def check_flat_target(snapshot: Snapshot) -> list[Detection]:
    """Detect a target that has changed too rarely to train on."""
    if not snapshot.scorer.target_range.is_flat:
        return []
    return [Detection(build_reason("flat_target", target=snapshot.target))]


def check_plausibility(snapshot: Snapshot) -> list[Detection]:
    """Detect a raw value that is far outside the target's possible range."""
    value, interval = snapshot.raw_value, snapshot.interval
    if value is None or interval is None or interval.is_plausible:
        return []
    low, high = snapshot.scorer.target_range.valid
    variant = "negative" if low <= value <= high else None
    return [
        Detection(build_reason("implausible_value", variant, target=snapshot.target, value=value))
    ]


def check_interval_width(snapshot: Snapshot) -> list[Detection]:
    """If no earlier check fired, detect an interval that far exceeds the median width and spans
    the results' own 90% range.
    """
    interval, median_width = snapshot.interval, snapshot.scorer.warnings.median_width
    if snapshot.detections or interval is None or not median_width:
        return []
    width = interval.upper - interval.lower
    if width <= _MAX_WIDTH_RATIO * median_width:
        return []
    if width < np.ptp(np.quantile(snapshot.window.samples.y, [0.05, 0.95])):
        return []
    reason = build_reason("wide_interval", target=snapshot.target, ratio=width / median_width)
    return [Detection(reason)]
