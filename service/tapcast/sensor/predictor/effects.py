"""Finds the inputs whose modelled effect contradicts their declared one over the whole window."""

import numpy as np

from tapcast.sensor.checks.declared_effects import ROUNDING_TOLERANCE, get_effect_signs
from tapcast.sensor.predictor.fit import Fit
from tapcast.sensor.predictor.training_set import TrainingSet
from tapcast_solvers.samples import select_evenly_spaced

_PROBE_COUNT = 40  # samples spaced evenly through the window


def find_inputs_against_effect(training: TrainingSet, fit: Fit) -> list[str]:
    """Return the inputs whose median response over the window contradicts their declared effect."""
    signs, readings = get_effect_signs(training.spec, training.target), training.history.readings
    if not (signs and fit.sample_count):
        return []
    window = fit.get_window()
    model = fit.get_model(window)
    aligned = training.alignment.join(window.times, window.ids, fit.max_ages)
    current = readings.get_forward_filled().value[aligned.rows]

    def compute_response(row: int, column: int) -> float:
        raised = current[row].copy()
        raised[column] += current[:, column].std()
        readings.formulas.recompute_row(raised)
        after, before = (
            model.predict(
                training.compute_features(fit.plan, aligned[row : row + 1], values)[0],
                float(window.samples.t[row]),
            )
            for values in (raised, current[row])
        )
        return float((after.value - before.value) / np.sqrt(before.variance))

    rows = select_evenly_spaced(len(window), _PROBE_COUNT).tolist()
    return [
        name
        for name, sign in signs.items()
        if sign * np.median([compute_response(row, readings.column_by_name[name]) for row in rows])
        < -ROUNDING_TOLERANCE
    ]
