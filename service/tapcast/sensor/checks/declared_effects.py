"""Checks a what-if against the effect directions declared in the spec.

Operators add coal when the furnace is cold, so the history associates more coal with less silicon.
A model confounded in this way still predicts well, but its what-if results are wrong.
"""

from dataclasses import replace

import numpy as np

from tapcast.schema.batch import BAD
from tapcast.schema.reasons import build_reason
from tapcast.schema.spec import Spec
from tapcast.sensor.checks.snapshot import Detection, Snapshot

ROUNDING_TOLERANCE = 1e-5  # in predictive standard deviations; a smaller change is ignored


def check_declared_effects(snapshot: Snapshot) -> list[Detection]:
    """Detect overrides whose modelled effect contradicts their declared effect.

    An input's modelled effect is the forecast minus the forecast with that input unchanged.
    """
    query, interval, predict_value = snapshot.query, snapshot.interval, snapshot.predict_value
    if not (query.overrides and interval and predict_value):
        return []
    readings, target, detections = snapshot.readings, snapshot.target, []
    tolerance = ROUNDING_TOLERANCE * snapshot.predictive_std
    for name, sign in get_effect_signs(snapshot.spec, target).items():
        column = readings.column_by_name[name]
        current = float(readings.get_forward_filled().value[query.row, column])
        if query.overrides.get(name, current) in (current, BAD):
            continue
        overrides = query.overrides | {name: current}
        base_value = predict_value(replace(query, overrides=overrides, explain=False))
        expected_sign = sign * np.sign(query.overrides[name] - current)
        if base_value is not None and expected_sign * (interval.value - base_value) < -tolerance:
            declared, modelled = ("raises", "lowers")[::sign]
            reason = build_reason(
                "against_effect", input=name, target=target, declared=declared, modelled=modelled
            )
            detections.append(Detection(reason))
    return detections


def get_effect_signs(spec: Spec, target: str) -> dict[str, int]:
    """Return 1 (up) or -1 (down) for each input that declares an effect on `target`."""
    return {
        name: 1 if input_spec.effect[target] == "up" else -1
        for name, input_spec in spec.inputs.items()
        if input_spec.effect and target in input_spec.effect
    }
