"""The status of a model between a bulk write and the end of its tuning run."""

import pytest

from tapcast.sensor.sensor import Sensor
from tests.support.sensor_harness import START, SensorHarness, generate_plant_data, get_reasons

READINGS, RESULTS = generate_plant_data(60)
AUTO = {"kind": "auto"}
UNTUNED = {("untuned_model", None)}


@pytest.mark.parametrize("streamed_count", [0, 17])
def test_loaded_model_is_uncertain_until_it_is_tuned(streamed_count):
    harness = SensorHarness(model=AUTO)
    harness.stream(READINGS[:streamed_count], RESULTS[:streamed_count])
    harness.write(READINGS)
    harness.write_lab_results(RESULTS)
    prediction = harness.sensor.get_latest_prediction(START)
    assert (prediction.status, get_reasons(prediction)) == ("uncertain", UNTUNED)
    for sensor in (harness.replay_log(), Sensor.restore(harness.sensor.to_snapshot())):
        assert get_reasons(sensor.refresh_prediction(START)) == UNTUNED
    harness.tune()
    assert harness.sensor.get_latest_prediction(START).status == "good"


@pytest.mark.parametrize("spec", [{"frozen": True}, {"horizon": "1h"}])
def test_spec_change_does_not_clear_the_reason(spec):
    harness = SensorHarness(model=AUTO)
    harness.write(READINGS + RESULTS)
    harness.update_spec(**spec)
    assert get_reasons(harness.predict()) >= UNTUNED
    harness.tune()
    assert not get_reasons(harness.predict()) & UNTUNED


def test_untuned_model_with_live_scores_is_good():
    harness = SensorHarness(model=AUTO)
    for reading, result in zip(READINGS[:40], RESULTS, strict=False):
        harness.write(reading)
        harness.write_lab_results(result)
    assert harness.sensor.tuning_due
    assert not get_reasons(harness.predict()) & UNTUNED
