"""Status checks of the inputs' current values, against their profile over the training window."""

import numpy as np

from tapcast.schema.reasons import build_reason
from tapcast.schema.times import format_approximate_duration
from tapcast.sensor.checks.input_profile import InputProfile
from tapcast.sensor.checks.snapshot import Detection, Snapshot


def check_stuck_inputs(snapshot: Snapshot) -> list[Detection]:
    """Detect inputs that have not changed for longer than their flatline threshold."""
    if (flatlines := snapshot.flatlines) is None:
        return []
    return [
        Detection(
            build_reason(
                "stuck_input",
                input=snapshot.readings.inputs[column],
                value=snapshot.inputs.values[column],
                duration=format_approximate_duration(flatlines.durations[column]),
            )
        )
        for column in flatlines.stuck.nonzero()[0].tolist()
    ]


def check_hung_inputs(snapshot: Snapshot) -> list[Detection]:
    """Detect a flatline of all inputs together."""
    return [Detection(build_reason("hung_inputs"))] if snapshot.all_inputs_flatlined else []


def check_conflicting_sources(snapshot: Snapshot) -> list[Detection]:
    """Detect inputs for which two gateways report different values."""
    if not snapshot.profile:
        return []
    readings = snapshot.readings
    return [
        Detection(build_reason("conflicting_sources", input=name))
        for name in readings.find_conflicting_inputs(snapshot.query.cutoff)
        if snapshot.inputs.live[readings.column_by_name[name]]
    ]


def check_formula_operands(snapshot: Snapshot) -> list[Detection]:
    """Detect fresh formula inputs with an operand that an earlier check found faulty."""
    if not (snapshot.profile and snapshot.input_faults):
        return []
    code_by_input = {fault.reason.input: fault.reason.code for fault in snapshot.input_faults}
    detections = []
    for formula in snapshot.readings.formulas:
        operand = next((name for name in formula.formula.operands if name in code_by_input), None)
        if operand and snapshot.inputs.fresh[formula.column] and formula.name not in code_by_input:
            code = code_by_input[formula.name] = code_by_input[operand]
            reason = build_reason(code, "operand", input=formula.name, operand=operand)
            detections.append(Detection(reason))
    return detections


def check_input_distribution(snapshot: Snapshot) -> list[Detection]:
    """Detect inputs outside the training range or, if none is, a large Mahalanobis distance."""
    if (profile := snapshot.profile) is None:
        return []
    inputs, values = snapshot.inputs, snapshot.inputs.values
    gross = snapshot.training.get_gross_detector(snapshot.fit.plan).mask_gross(values)
    outside = inputs.fresh & (profile.mask_out_of_range(values) | gross)
    if not np.count_nonzero(outside):
        return _detect_large_distance(snapshot, profile)
    low, high = profile.compute_ranges(snapshot.recent_inputs)
    # A negative concentration is never accepted as a new level, however long it lasts.
    outside &= (values < low) | (values > high) | (gross & (values < 0))
    # Past instrument failures inflate the scale, so a gross value gets an infinite deviation.
    differences = np.where(gross, np.inf, values - profile.centre)
    names = snapshot.readings.inputs
    return [
        Detection(
            build_reason("out_of_range_input", input=names[column], value=values[column]),
            profile.compute_deviation(column, differences[column]),
        )
        for column in outside.nonzero()[0].tolist()
    ]


def _detect_large_distance(snapshot: Snapshot, profile: InputProfile) -> list[Detection]:
    """Return a detection for the input with the largest term of an excessive distance."""
    inputs, values = snapshot.inputs, snapshot.inputs.values
    if not inputs.all_fresh:
        if (~inputs.fresh & snapshot.fit.used_inputs).any():
            return []
        values = np.where(inputs.fresh, values, profile.centre)
    terms = profile.compute_distance_terms(values)
    distance = float(terms.sum())
    if not distance > profile.max_distance or profile.is_recent_distance(
        distance, snapshot.recent_inputs
    ):
        return []
    column = int(terms.argmax())
    reason = build_reason("unfamiliar_inputs", input=snapshot.readings.inputs[column])
    difference = terms[column] ** 0.5 * profile.scale[column]
    return [Detection(reason, profile.compute_deviation(column, difference))]


def check_spikes(snapshot: Snapshot) -> list[Detection]:
    """Detect inputs whose change since their previous report exceeds their spike threshold."""
    if (profile := snapshot.profile) is None:
        return []
    filled, names = snapshot.readings.get_forward_filled(), snapshot.readings.inputs
    row, live = snapshot.query.row, snapshot.inputs.live
    earlier_rows = np.where(live, np.maximum(filled.last_report_index[row] - 1, 0), row)
    jumps = np.abs(filled.value[row] - filled.value[earlier_rows, np.arange(len(names))])
    return [
        Detection(
            build_reason("spiking_input", input=names[column], jump=jumps[column]),
            profile.compute_deviation(column, jumps[column]),
        )
        for column in (live & (jumps > profile.spike_threshold)).nonzero()[0].tolist()
    ]


def check_new_labels(snapshot: Snapshot) -> list[Detection]:
    """Detect categorical inputs with a label that the model was not trained on."""
    plan, readings, inputs = snapshot.fit.plan, snapshot.readings, snapshot.inputs
    detections = []
    for name in plan.labels:
        column = readings.column_by_name[name]
        code = float(inputs.values[column])
        if inputs.fresh[column] and not snapshot.training.is_label_trained(plan, name, code):
            label = readings.labels.decode(name, code)
            text = repr(label) if isinstance(label, str) else f"{label:.15g}"
            reason = build_reason("unfamiliar_inputs", "new_label", input=name, label=text)
            detections.append(Detection(reason, np.inf))
    return detections
