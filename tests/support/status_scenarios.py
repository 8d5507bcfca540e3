"""Short sensor histories that, together, trigger every status reason."""

from unittest import mock

import numpy as np

from tapcast.schema.events import Exclusion, ExclusionAdded
from tapcast.schema.times import HOUR
from tapcast.sensor.predictor.fit import Fit
from tests.support.sensor_harness import (
    NOW,
    START,
    SensorHarness,
    format_hour,
    generate_plant_data,
)
from tests.support.taphole_data import TARGETS, create_trained_harness, make_reading

READINGS, RESULTS = generate_plant_data(260)
LOADED_COUNT = 120


def load_sensor(readings=READINGS, results=RESULTS, **spec):
    return SensorHarness(**spec).load(readings[:LOADED_COUNT], results[:LOADED_COUNT])


def override(item, **values):
    return item | {"values": item["values"] | values}


def run_start_up():
    harness = SensorHarness()
    yield harness.predict()
    yield harness.write({"time": format_hour(-1), "values": {"a": 100}}).prediction
    yield from harness.stream(READINGS[:8], RESULTS[:8])


def run_bulk_load():
    harness = SensorHarness(model={"kind": "auto"})
    harness.write(READINGS[:30])
    yield harness.write_lab_results(RESULTS[:30]).prediction


def run_unavailable_inputs():
    harness = load_sensor(inputs={"a": {"valid_max": 200}, "b": {}, "c": {}})
    yield harness.predict(values={"a": 300})
    yield harness.predict(values={"a": None, "b": None, "c": None})
    yield harness.predict(now=START + 300 * HOUR)
    harness.apply(ExclusionAdded(Exclusion("e", "a", START + 120 * HOUR, None), NOW))
    yield harness.write(READINGS[120]).prediction


def run_anomalous_inputs():
    harness = load_sensor()
    yield harness.write(override(READINGS[120], a=115)).prediction
    yield harness.write(READINGS[121]).prediction


def run_gap():
    # The target depends on the previous reading, so the model needs its lagged features.
    results = [result | {"time": format_hour(index + 1)} for index, result in enumerate(RESULTS)]
    harness = load_sensor(results=results)
    harness.write([override(reading, a=None) for reading in READINGS[120:126]])
    yield harness.write(READINGS[126]).prediction


def run_flatlines():
    inputs = {"a": {}, "b": {}, "c": {}, "ratio": {"formula": "a / b"}}
    harness = load_sensor(inputs=inputs)
    for reading in READINGS[120:130]:
        yield harness.write(override(reading, a=100)).prediction
    for hour in range(130, 134):
        yield harness.write(override(READINGS[129], a=100) | {"time": format_hour(hour)}).prediction


def run_conflicting_sources():
    harness = load_sensor()
    for hour in range(120, 126):
        harness.write(READINGS[119] | {"time": format_hour(hour)}, source="east")
        values = {"a": 103 + hour / 100}
        yield harness.write(
            {"time": format_hour(hour + 0.01), "values": values}, source="west"
        ).prediction


def run_new_label():
    readings = [override(item, grade="AB"[index % 2]) for index, item in enumerate(READINGS)]
    harness = load_sensor(readings, inputs={"a": {}, "b": {}, "c": {}, "grade": {"category": True}})
    yield harness.write(override(readings[120], grade="C")).prediction


def run_stop_and_restart():
    harness = load_sensor(running_when={"input": "c", "above": 10})
    yield harness.write(override(READINGS[120], c=0)).prediction
    yield harness.write(READINGS[121]).prediction


def run_faulty_results():
    harness = load_sensor()
    harness.stream(READINGS[120:121], [override(RESULTS[120], y=1000)])
    yield harness.write(READINGS[121]).prediction
    yield harness.write(READINGS[122:150]).prediction
    harness.write_lab_results(RESULTS[152:155])
    yield harness.predict()


def run_shifted_results():
    harness = load_sensor(model={"kind": "global", "penalty": 0.05, "sigma2": 20, "lags": 0})
    shifted = [override(item, y=item["values"]["y"] + 6) for item in RESULTS[120:180]]
    yield from harness.stream(READINGS[120:180], shifted)


def run_skipped_auxiliary_result():
    yield create_trained_harness(targets=TARGETS).write(make_reading(80)).prediction


def run_flat_target():
    yield load_sensor(results=[override(item, y=10) for item in RESULTS]).predict()


def run_what_ifs():
    harness = load_sensor(inputs={"a": {}, "b": {"effect": {"y": "down"}}, "c": {}})
    yield harness.predict(values={"b": READINGS[119]["values"]["b"] + 0.5})
    yield load_sensor(targets={"y": {"valid_max": 10}}).predict(values={"a": 102})


def run_model_faults():
    harness = load_sensor()
    with mock.patch.object(Fit, "get_model", side_effect=np.linalg.LinAlgError):
        yield harness.predict()
    state = harness.sensor.predictors["y"].save().scoring
    state.warnings = type(state.warnings)(median_width=1e-3)
    with mock.patch.object(state.intervals, "compute_interval", return_value=(0.0, 20.0)):
        yield harness.predict()
    harness.update_spec(frozen=True)
    harness.sensor.predictors["y"].reset(upgraded=True)
    yield harness.predict()


SCENARIOS = [function for name, function in [*globals().items()] if name.startswith("run_")]
