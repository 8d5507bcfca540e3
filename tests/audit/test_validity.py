"""Where the history no longer has a result's data, its stored cause decides whether it counts."""

import pytest

from tapcast.audit.validity import ResultValidity
from tapcast.schema.times import HOUR
from tests.support.sensor_harness import START, SensorHarness, generate_plant_data


@pytest.mark.parametrize(
    ("stored_fields", "is_scored_if_downsampled", "is_scored_if_dropped"),
    [
        ({"scored": True}, True, True),
        ({"scored": False, "cause": "other"}, True, True),
        ({"scored": False, "cause": "gross"}, True, False),
        ({"scored": False, "cause": "stopped"}, False, False),
        ({"scored": False}, False, False),
    ],
)
def test_stored_cause_is_the_fallback(
    stored_fields, is_scored_if_downsampled, is_scored_if_dropped
):
    harness = SensorHarness(running_when={"input": "a", "above": 0}).load(*generate_plant_data(10))
    history, time = harness.sensor.history, START + 3 * HOUR

    def is_scored():
        score = {"id": None, "target": "y", **stored_fields}
        return ResultValidity.from_history(history).update_score(time, score)["scored"]

    assert is_scored()
    history.readings.downsampled_until = time
    assert is_scored() is is_scored_if_downsampled
    history.results.dropped_until["y"] = time
    assert is_scored() is is_scored_if_dropped
