"""Computes one predictor's forecast for a query: value, interval and status reasons."""

import math
from dataclasses import dataclass, replace

import numpy as np

from tapcast.schema.prediction import Explanation, derive_status
from tapcast.schema.prediction_result import Forecast
from tapcast.schema.reasons import NO_VALUE_CODES, Reason
from tapcast.sensor.checks.registry import run_checks, run_data_checks
from tapcast.sensor.checks.sample_times import compute_polling_variance
from tapcast.sensor.checks.snapshot import Detection, Snapshot
from tapcast.sensor.predictor import explanation
from tapcast.sensor.predictor.features import SharedMeans
from tapcast_solvers.contract import Estimate
from tapcast_solvers.samples import Floats


@dataclass(frozen=True)
class ResolvedQuery:
    """A query with its reading row located and its overrides validated."""

    row: int
    cutoff: int
    overrides: dict[str, float] | None  # what-if values; BAD for null
    explain: bool
    means: SharedMeans
    min_max_age: int = 0  # raises the estimated maximum ages


@dataclass(frozen=True)
class RawForecast:
    """The model output and input checks, before calibration. It does not depend on past scores."""

    reasons: list[Reason]
    value: float | None = None
    variance: float = 0.0  # the model's predictive variance
    extra_variance: float = 0.0  # added for missing or unmeasured data
    explanation: Explanation | None = None


def compute_raw_forecast(snapshot: Snapshot) -> RawForecast:
    """Check the data, run the model unless a reason withholds the value, and check its estimate."""
    reasons = run_data_checks(snapshot)
    if _is_value_withheld(reasons):
        return RawForecast(reasons)
    training, fit, query, inputs = snapshot.training, snapshot.fit, snapshot.query, snapshot.inputs
    x = training.compute_features(fit.plan, inputs.aligned, inputs.values, query.means)[0]
    t = (query.cutoff + training.spec.horizon) / fit.plan.step
    try:
        estimate, missing_variance = _estimate_with_missing_inputs(snapshot, x, t)
    except np.linalg.LinAlgError:
        estimate, missing_variance = None, 0.0
    snapshot.estimate = estimate
    reasons = run_checks("estimate", snapshot)
    if estimate is None or _is_value_withheld(reasons):
        return RawForecast(reasons)
    extra_variance = snapshot.gap_variances[0] if snapshot.gap_variances else 0.0
    for stale in snapshot.stale_results:
        # A model may already have raised its own variance for NaN features.
        extra_variance += max(stale.variance - (0 if stale.is_used else estimate.variance), 0)
    extra_variance += missing_variance + compute_polling_variance(
        training.history, training.target, training.usable, fit.plan
    )
    explained = None
    if query.explain:
        explained = Explanation(
            explanation.compute_contributions(training, fit, snapshot.window, x, t),
            explanation.find_influential_samples(snapshot.window, estimate),
        )
    return RawForecast(reasons, float(estimate.value), estimate.variance, extra_variance, explained)


def _estimate_with_missing_inputs(
    snapshot: Snapshot, x: Floats, t: float
) -> tuple[Estimate, float]:
    """Return the model's estimate, and the variance to add for missing inputs.

    The model overstates that variance, so only the part that other inputs cannot recover is used.
    """
    fit, inputs = snapshot.fit, snapshot.inputs
    model = fit.get_model(snapshot.window)
    estimate = model.predict_cached(x, t)
    if inputs.all_fresh or not (missing := ~inputs.fresh & fit.used_inputs).any():
        return estimate, 0.0
    if (sensitivity := fit.get_sensitivity()) is None:
        return estimate, 0.0
    variance = model.predict(sensitivity.impute_missing(x), t).variance
    return replace(estimate, variance=variance), sensitivity.compute_missing_variance(missing)


def calibrate_forecast(snapshot: Snapshot, raw: RawForecast) -> Forecast:
    """Add the calibrated interval, limit probabilities and score-based reasons to `raw`."""
    target, horizon, scorer = snapshot.target, snapshot.spec.horizon, snapshot.scorer
    # `raw` may have been computed from another snapshot, in another process.
    snapshot.detections = [Detection(reason) for reason in raw.reasons]
    if raw.value is None:
        return Forecast(target, horizon, "bad", run_checks("forecast", snapshot))
    # Calibrate on the model's own standard deviation, so input faults cannot narrow later
    # intervals.
    predictive_std = max(math.sqrt(raw.variance), scorer.get_min_std())
    widened_std = math.sqrt(predictive_std**2 + raw.extra_variance)
    snapshot.raw_value, snapshot.predictive_std = raw.value, predictive_std
    snapshot.interval = interval = scorer.compute_interval(raw.value, widened_std)
    reasons = run_checks("forecast", snapshot)
    if _is_value_withheld(reasons):
        return Forecast(target, horizon, "bad", reasons)
    return Forecast(
        target,
        horizon,
        derive_status(reasons, target),
        reasons,
        interval.value,
        interval.lower,
        interval.upper,
        predictive_std,
        *scorer.compute_limit_probabilities(raw.value, widened_std),
        scorer.warnings.verdict,
    )


def _is_value_withheld(reasons: list[Reason]) -> bool:
    return bool(reasons) and any(reason.code in NO_VALUE_CODES for reason in reasons)
