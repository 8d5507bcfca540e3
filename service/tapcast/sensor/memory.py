"""Estimates the memory that a spec will need, before the sensor has any data."""

from tapcast.schema.parameters import SamplingPlan
from tapcast.schema.spec import Spec
from tapcast.sensor.modes import select_mode
from tapcast.sensor.timeseries.readings import Readings
from tapcast_solvers.linalg.saddle import estimate_system_bytes

_FLOAT_BYTES = 8


def estimate_predictor_bytes(spec: Spec) -> int:
    """Return the bytes of one predictor whose window is full."""
    input_count, sample_count = len(spec.inputs), spec.window
    plan = SamplingPlan(tuple(spec.inputs), step=1, lab_delay=0, max_ages={})
    layout = select_mode(spec).alignment(Readings(), spec.horizon).build_layout(spec.model, plan)
    # Features are held raw and scaled. The status checks hold two values for each sample and
    # input, and the inputs' precision matrix.
    value_count = 2 * sample_count * (len(layout.inputs) + input_count) + input_count**2
    return estimate_system_bytes(sample_count) + _FLOAT_BYTES * value_count
