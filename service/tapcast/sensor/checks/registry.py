"""The list of status checks, and the functions that run them.

To add a reason, add its row to `schema/reasons.py`, translate its label in `locales/zh.json`, and
list its check in `CHECKS`.
"""

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from tapcast.schema.reasons import Reason
from tapcast.sensor.checks import (
    availability_checks,
    declared_effects,
    fault_impact,
    forecast_checks,
    input_checks,
    residual_checks,
    result_checks,
)
from tapcast.sensor.checks.check_names import Check
from tapcast.sensor.checks.residual_checks import ResidualWarnings
from tapcast.sensor.checks.snapshot import Detection, ResidualSnapshot, Snapshot

type Stage = Literal[
    # These two find input faults, which `check_fault_impact` reports if they are significant.
    "availability",
    "input_values",  # only while the plant runs and the predictor has parameters
    "data",  # before the model runs; must not read scores, as a backtest may precompute it
    "estimate",  # after the model has run; must not read scores either
    "forecast",  # after the interval is calibrated, or the value is withheld
    "server_time",  # when a stored prediction is read, with the server's time as the cut-off
    "residuals",  # when the scores change; takes a `ResidualSnapshot`
]
type CheckFunction[SnapshotT] = Callable[[SnapshotT], list[Detection]]


class RegisteredCheck(NamedTuple):
    stage: Stage
    function: CheckFunction[Any]
    enabled_by: Check | None = None  # runs only in modes that select this; by default in all


# Within a stage, this is the order of a prediction's reasons.
CHECKS = (
    RegisteredCheck("availability", availability_checks.check_unavailable_inputs),
    RegisteredCheck("input_values", input_checks.check_stuck_inputs),
    RegisteredCheck("input_values", input_checks.check_conflicting_sources),
    RegisteredCheck("input_values", input_checks.check_formula_operands),
    RegisteredCheck("input_values", input_checks.check_input_distribution),
    RegisteredCheck("input_values", input_checks.check_spikes),
    RegisteredCheck("input_values", input_checks.check_new_labels),
    RegisteredCheck("data", fault_impact.check_fault_impact),
    RegisteredCheck("data", availability_checks.check_plant_state),
    RegisteredCheck("data", availability_checks.check_no_usable_inputs),
    RegisteredCheck("data", input_checks.check_hung_inputs),
    RegisteredCheck("data", result_checks.check_auxiliary_results),
    RegisteredCheck("data", result_checks.check_sample_count),
    RegisteredCheck("data", result_checks.check_warm_up, Check.WARM_UP),
    RegisteredCheck("data", result_checks.check_latest_results, Check.LATEST_RESULTS),
    RegisteredCheck("estimate", forecast_checks.check_finite_estimate),
    RegisteredCheck("forecast", forecast_checks.check_unconfirmed_model, Check.UNCONFIRMED_MODEL),
    RegisteredCheck("forecast", forecast_checks.check_untuned_model),
    RegisteredCheck("forecast", forecast_checks.check_residual_warnings),
    RegisteredCheck("forecast", forecast_checks.check_flat_target),
    RegisteredCheck("forecast", forecast_checks.check_plausibility),
    RegisteredCheck("forecast", forecast_checks.check_interval_width),
    RegisteredCheck("forecast", declared_effects.check_declared_effects),
    RegisteredCheck("server_time", availability_checks.check_stale_inputs, Check.STALENESS),
    RegisteredCheck("residuals", residual_checks.check_interval_misses),
    RegisteredCheck("residuals", residual_checks.check_skill),
    RegisteredCheck("residuals", residual_checks.check_bias),
)


@functools.cache
def _select_checks(stage: Stage, enabled: frozenset[Check]) -> list[CheckFunction[Any]]:
    return [
        check.function
        for check in CHECKS
        if check.stage == stage and (check.enabled_by is None or check.enabled_by in enabled)
    ]


def run_checks(stage: Stage, snapshot: Snapshot) -> list[Reason]:
    """Add the detections of `stage` to `snapshot`, and return the reasons of all stages so far."""
    for check in _select_checks(stage, snapshot.fit.checks):
        snapshot.detections += check(snapshot)
    return [detection.reason for detection in snapshot.detections]


def run_data_checks(snapshot: Snapshot) -> list[Reason]:
    """Run the stages that precede the model, and return their reasons."""
    _add_input_faults(snapshot, check_values=snapshot.can_predict)
    return run_checks("data", snapshot)


def list_input_faults(snapshot: Snapshot) -> list[Reason]:
    """Return the current faults of all inputs, regardless of the model's sensitivity to them."""
    _add_input_faults(snapshot, check_values=bool(snapshot.profile) and not snapshot.is_stopped)
    return [fault.reason for fault in snapshot.input_faults]


def _add_input_faults(snapshot: Snapshot, *, check_values: bool) -> None:
    checks = _select_checks("availability", snapshot.fit.checks)
    if check_values:
        checks = checks + _select_checks("input_values", snapshot.fit.checks)
    for check in checks:
        snapshot.input_faults += check(snapshot)


def run_residual_checks(snapshot: ResidualSnapshot, enabled: frozenset[Check]) -> ResidualWarnings:
    reasons = tuple(
        detection.reason
        for check in _select_checks("residuals", enabled)
        for detection in check(snapshot)
    )
    return ResidualWarnings(reasons, snapshot.median_width, snapshot.comparison.verdict)
