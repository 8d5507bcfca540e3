"""Status checks for unavailable inputs, and for a stopped or restarting plant."""

import numpy as np

from tapcast.schema.batch import BAD
from tapcast.schema.reasons import Reason, build_reason
from tapcast.schema.times import format_approximate_duration
from tapcast.sensor.checks.check_names import Check
from tapcast.sensor.checks.fault_impact import assess_faults
from tapcast.sensor.checks.snapshot import Detection, Snapshot
from tapcast.sensor.timeseries.rows import UNCHANGED

_RESTART_STEPS = 4  # lab intervals after a stop in which the plant is restarting


def check_unavailable_inputs(snapshot: Snapshot) -> list[Detection]:
    """Detect inputs that are missing, stale, bad, invalid or excluded."""
    inputs = snapshot.inputs
    if inputs.all_fresh:
        return []
    reasons = [
        _explain_unusable_value(snapshot, name, value)
        for name, value in inputs.overrides.items()
        if not inputs.fresh[snapshot.readings.column_by_name[name]]
    ]
    columns = np.flatnonzero(~inputs.fresh & ~inputs.overridden).tolist()
    reasons += [_explain_unavailable_input(snapshot, column) for column in columns]
    return [Detection(reason) for reason in reasons]


def check_no_usable_inputs(snapshot: Snapshot) -> list[Detection]:
    """Detect a running plant on which none of the model's inputs is fresh."""
    if snapshot.can_predict or snapshot.is_stopped or snapshot.fit.state.parameters is None:
        return []
    return [Detection(build_reason("no_inputs"))]


def check_stale_inputs(snapshot: Snapshot) -> list[Detection]:
    """Detect inputs that have become stale between the latest reading and the cut-off."""
    if not (faults := check_unavailable_inputs(snapshot)):
        return []
    if not snapshot.usable_inputs.any():
        return [*faults, Detection(build_reason("no_inputs"))]
    if not any(fault.reason.code == "stale_input" for fault in faults):
        return []
    return assess_faults(snapshot, faults, include_past=False)


def check_plant_state(snapshot: Snapshot) -> list[Detection]:
    """Detect a stop or a recent restart, by the spec's `running_when` rule."""
    if (rule := snapshot.spec.running_when) is None:
        return []
    readings, inputs = snapshot.readings, snapshot.inputs
    is_overridden = inputs.overrides.get(rule.input, BAD) != BAD
    detections = []
    if not (is_overridden or inputs.fresh[readings.column_by_name[rule.input]]):
        # The plant may have stopped, so this fault counts even if the model ignores the input.
        detections = [fault for fault in snapshot.input_faults if fault.reason.input == rule.input]
    if snapshot.is_stopped:
        return [*detections, Detection(build_reason("stopped", input=rule.input))]
    stopped_row = int(readings.get_forward_filled().last_stopped_index[snapshot.query.row])
    if is_overridden or stopped_row < 0:
        return detections
    running_for = snapshot.query.cutoff - int(readings.rows.times[stopped_row + 1])
    step = snapshot.fit.plan.step if snapshot.fit.state.parameters else 0
    if running_for < _RESTART_STEPS * step:
        duration = format_approximate_duration(running_for)
        detections.append(Detection(build_reason("restarting", duration=duration)))
    return detections


def _explain_unavailable_input(snapshot: Snapshot, column: int) -> Reason:
    """Return the reason why input `column` has no usable value at the query's row."""
    readings, row = snapshot.readings, snapshot.query.row
    name, filled = readings.inputs[column], readings.get_forward_filled()
    for formula in readings.formulas:
        if formula.column == column:
            value = float(formula.evaluate(filled.value[row], filled.good[row]))
            # If it was good when last computed, an operand has since become stale.
            return _explain_unusable_value(
                snapshot, name, BAD if filled.good[row, column] else value
            )
    last_report_index = int(filled.last_report_index[row, column])
    if not filled.good[row, column]:
        cells = readings.rows.values[: last_report_index + 1, column]
        if len(reports := cells[cells > UNCHANGED]):
            return _explain_unusable_value(snapshot, name, float(reports[-1]))
    elif Check.STALENESS in snapshot.fit.checks:
        age = snapshot.query.cutoff - int(readings.rows.times[last_report_index])
        return build_reason("stale_input", input=name, duration=format_approximate_duration(age))
    return build_reason("missing_input", input=name)


def _explain_unusable_value(snapshot: Snapshot, name: str, value: float) -> Reason:
    input_spec = snapshot.spec.inputs[name]
    if value == BAD:
        variant = "formula" if input_spec.formula else None
        return build_reason("bad_input", variant, input=name, formula=input_spec.formula)
    low, high = input_spec.valid_range
    if low <= value <= high:
        return build_reason("excluded_input", input=name)
    return build_reason("invalid_input", input=name, value=value)
