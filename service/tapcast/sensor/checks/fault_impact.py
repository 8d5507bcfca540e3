"""Assesses input faults by the model's sensitivity to the affected inputs.

Each fault is converted to a variance of the target, and lowers the status only if that variance
exceeds a threshold. A fault in an input that the model ignores has no effect.
"""

import numpy as np

from tapcast.schema.reasons import build_reason
from tapcast.sensor.checks.input_sensitivity import InputSensitivity
from tapcast.sensor.checks.snapshot import Detection, Snapshot
from tapcast_solvers.samples import Floats

_MIN_REPORTED_FRACTION = 0.25  # of the largest input's variance, for an input to get a reason


def check_fault_impact(snapshot: Snapshot) -> list[Detection]:
    """Report the significant input faults, or all of them if there can be no prediction."""
    faults, readings = snapshot.input_faults, snapshot.readings
    if not snapshot.can_predict:
        return [*faults]
    if snapshot.all_inputs_flatlined:  # a new label is not reported while all inputs are flatlined
        return [
            fault
            for fault in faults
            if fault.deviation is None or not readings.is_category[_get_column(snapshot, fault)]
        ]
    return assess_faults(snapshot, faults, include_past=True)


def assess_faults(
    snapshot: Snapshot, faults: list[Detection], *, include_past: bool
) -> list[Detection]:
    """Return the significant `faults` and, with `include_past`, faults in the look-back window.

    If the sensitivity is unknown, every fault in one of the model's inputs is significant.
    """
    past = snapshot.past_faults if include_past else None
    faults = [fault for fault in faults if snapshot.fit.used_inputs[_get_column(snapshot, fault)]]
    if not (faults or past):
        return []
    if (sensitivity := snapshot.fit.get_sensitivity()) is None:
        return faults
    missing = [fault for fault in faults if fault.deviation is None]
    gap_variances = snapshot.gap_variances if past else None
    detections = _assess_missing_data(snapshot, sensitivity, missing, gap_variances)
    threshold, anomalous_columns = sensitivity.variance_threshold, []
    for fault in faults:
        if (deviation := fault.deviation) is not None:
            anomalous_columns.append(column := _get_column(snapshot, fault))
            variance = sensitivity.explained_variance[column]
            if deviation == np.inf or variance * deviation**2 > threshold:
                detections.append(fault)
    if past:
        shifted = sensitivity.compute_shift_variance(past.excess) > threshold
        shifted[anomalous_columns] = False
        names = snapshot.readings.inputs
        detections += [
            Detection(build_reason("unfamiliar_inputs", "past_excursion", input=names[column]))
            for column in np.flatnonzero(shifted)
        ]
    return detections


def _assess_missing_data(
    snapshot: Snapshot,
    sensitivity: InputSensitivity,
    missing: list[Detection],
    gap_variances: tuple[float, Floats] | None,
) -> list[Detection]:
    """Return the significant `missing` inputs and gaps, and `unmeasured_inputs` if they
    dominate.
    """
    names = snapshot.readings.inputs
    is_missing = np.zeros(len(names), np.bool_)
    is_missing[[_get_column(snapshot, fault) for fault in missing]] = True
    missing_variance = sensitivity.compute_missing_variance(is_missing) if missing else 0.0
    gap_variance, by_input = gap_variances or (0.0, np.zeros(len(names)))
    total_variance, detections = missing_variance + gap_variance, []
    if total_variance > sensitivity.variance_threshold:
        if missing_variance + by_input[is_missing].sum() > _MIN_REPORTED_FRACTION * total_variance:
            detections += missing
        min_variance = _MIN_REPORTED_FRACTION * max(by_input.max(), missing_variance)
        gap_columns = np.flatnonzero(~is_missing & (by_input >= min_variance)).tolist()
        if not (detections or gap_columns):
            detections, gap_columns = [*missing], [int(by_input.argmax())]
        detections += [
            Detection(build_reason("recent_gap", input=names[column])) for column in gap_columns
        ]
    bad_threshold = max(sensitivity.bad_variance_threshold, sensitivity.variance_threshold)
    if max(missing_variance, gap_variance) > bad_threshold:
        detections.append(Detection(build_reason("unmeasured_inputs")))
    return detections


def _get_column(snapshot: Snapshot, fault: Detection) -> int:
    return snapshot.readings.column_by_name[fault.reason.input or ""]
