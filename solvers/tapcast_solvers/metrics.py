"""Prediction metrics against lab results. An undefined metric is None, never NaN."""

from dataclasses import dataclass

import numpy as np
from scipy.special import fdtri, stdtrit

from tapcast_solvers.samples import Bools, Floats

COVERAGE = 0.9


@dataclass(frozen=True)
class Scores:
    count: int
    rmse: float | None
    mae: float | None
    bias: float | None  # mean of predicted minus actual
    relative_error: float | None  # mean |error / actual|, over actuals that are not 0
    hit_rate: float | None  # fraction within the tolerance, inclusive
    # fraction of changes from the last result predicted with the right sign
    direction: float | None
    skill: float | None  # 1 - MSE / MSE of repeating the last result


@dataclass(frozen=True)
class IntervalScores:
    count: int
    coverage: float | None
    width: float | None
    # Winkler score: the width plus a penalty for each miss; lower is better
    score: float | None


@dataclass(frozen=True)
class Audit:
    """The statistics of an emissions monitor's relative accuracy audit. It certifies nothing."""

    count: int
    mean_reference: float
    mean_difference: float  # d = reference less predicted
    deviation: float  # of d
    confidence: float  # t(0.975) deviation / √count
    relative_accuracy: float | None  # (|mean d| + confidence) / mean reference
    reads_low: bool  # the bias test: mean d is above the confidence coefficient
    f_ratio: float | None  # variance of predictions over that of the reference
    f_critical: float  # at 95%
    correlation: float | None


def compute_rmse(actual: Floats, predicted: Floats) -> float:
    return float(np.sqrt(np.mean(np.square(predicted - actual))))


def compute_correlation(actual: Floats, predicted: Floats) -> float | None:
    if len(actual) < 2 or np.ptp(actual) == 0 or np.ptp(predicted) == 0:
        return None
    return float(np.corrcoef(actual, predicted)[0, 1])


def score_predictions(
    actual: Floats, predicted: Floats, last: Floats, tolerance: float | None = None
) -> Scores:
    """Compute metrics over the rows where `predicted` is not NaN.

    `last` is the latest result available at each row, and may be NaN. Pass it as `predicted` to
    score the baseline.
    """
    present = ~np.isnan(predicted)
    actual, predicted, last = actual[present], predicted[present], last[present]
    errors = predicted - actual
    abs_errors = np.abs(errors)
    compared = ~np.isnan(last)
    changed = compared & (actual != last)
    baseline = _compute_mean(np.square(actual - last)[compared])
    # 0.5 - 0.4 is not quite 0.1 in binary, and results are decimals.
    slack = 1e-12 * np.abs(actual)
    return Scores(
        count=len(errors),
        rmse=compute_rmse(actual, predicted) if len(errors) else None,
        mae=_compute_mean(abs_errors),
        bias=_compute_mean(errors),
        relative_error=_compute_mean(abs_errors[actual != 0] / np.abs(actual[actual != 0])),
        hit_rate=None
        if tolerance is None
        else _compute_mean(abs_errors - slack <= tolerance * (1 + 1e-12)),
        direction=_compute_mean((np.sign(predicted - last) == np.sign(actual - last))[changed]),
        skill=1 - float(np.square(errors[compared]).mean()) / baseline if baseline else None,
    )


def score_intervals(actual: Floats, lower: Floats, upper: Floats) -> IntervalScores:
    """Compute interval metrics at nominal `COVERAGE`, over the rows that have an interval."""
    present = ~np.isnan(upper - lower)
    widths = (upper - lower)[present]
    misses = np.maximum(np.maximum(lower - actual, actual - upper), 0)[present]
    return IntervalScores(
        count=len(widths),
        coverage=_compute_mean(misses == 0),
        width=_compute_mean(widths),
        score=_compute_mean(widths + 2 / (1 - COVERAGE) * misses),
    )


def compute_audit(reference: Floats, predicted: Floats) -> Audit | None:
    """Compute the audit over the rows where `predicted` is not NaN. Return None if there are under
    two.
    """
    present = ~np.isnan(predicted)
    reference, predicted = reference[present], predicted[present]
    count = len(reference)
    if count < 2:
        return None
    differences = reference - predicted
    mean_reference, difference = float(reference.mean()), float(differences.mean())
    deviation = float(differences.std(ddof=1))
    confidence = float(stdtrit(count - 1, 0.975)) * deviation / count**0.5
    return Audit(
        count=count,
        mean_reference=mean_reference,
        mean_difference=difference,
        deviation=deviation,
        confidence=confidence,
        relative_accuracy=(abs(difference) + confidence) / mean_reference
        if mean_reference > 0
        else None,
        reads_low=difference > confidence,
        f_ratio=float(predicted.var() / reference.var()) if np.ptp(reference) else None,
        f_critical=float(fdtri(count - 1, count - 1, 0.95)),
        correlation=compute_correlation(reference, predicted),
    )


def _compute_mean(values: Floats | Bools) -> float | None:
    return float(values.mean()) if len(values) else None
