"""A sensor with several horizons predicts the same as one sensor per horizon."""

from dataclasses import replace

import pytest

from tapcast.errors import BadInputError
from tapcast.schema.prediction import Query
from tapcast.schema.prediction_result import Forecast, PredictionResult
from tapcast.schema.reasons import Reason
from tapcast.schema.spec import parse_spec
from tapcast.schema.times import HOUR
from tapcast.sensor.sensor import Sensor
from tests.support.sensor_harness import NOW, SensorHarness, format_hour, generate_plant_data

SPANS = ["0s", "1h", "4h"]


def stream_history(horizon, readings, results):
    harness = SensorHarness(horizon=horizon, window=60, model={"kind": "local"})
    harness.load(readings[:70], results[:70])
    return harness, harness.stream(readings[70:], results[70:])


@pytest.mark.slow
def test_each_horizon_equals_a_sensor_for_it_alone():
    together, prediction = stream_history(SPANS, *generate_plant_data(100))
    for index, horizon_duration in enumerate(SPANS):
        alone, expected = stream_history(horizon_duration, *generate_plant_data(100))
        for multi_prediction, single_prediction in zip(prediction, expected, strict=True):
            entry, single_target = (
                multi_prediction.targets["y"].forecast[index],
                single_prediction.targets["y"],
            )
            assert (entry.horizon, entry.for_time) == (horizon_duration, single_prediction.for_time)
            assert (entry.status, entry.reasons) == (
                single_target.status,
                single_prediction.reasons,
            )
            assert (entry.value, entry.lower, entry.upper) == pytest.approx(
                (single_target.value, single_target.lower, single_target.upper)
            )
        skill = together.summary.horizons[index].skill["y"]
        assert skill.rmse == pytest.approx(alone.summary.skill["y"].rmse)
        assert skill.live == alone.summary.skill["y"].live > 20
    for other in (together.replay_log(), Sensor.restore(together.sensor.to_snapshot())):
        assert other.describe(NOW) == together.summary
        assert other.predict(Query()).targets["y"].forecast[2].for_time == format_hour(103)


def test_adding_a_horizon_leaves_the_first_as_it_was():
    harness, _ = stream_history("0s", *generate_plant_data(80))
    before, skill = harness.predict().targets["y"], harness.summary.skill
    harness.update_spec(horizon=SPANS)
    harness.tune()
    after = harness.predict().targets["y"]
    assert (after.value, after.lower) == pytest.approx((before.value, before.lower))
    assert harness.summary.skill == skill
    assert harness.summary.horizons[2].skill["y"].scored > 40


def test_each_forecast_has_its_own_status():
    stale = Reason("stale_input", "a is old", "a")
    good = Forecast("y", 0, "good", [], 1.0, 0.0, 2.0)
    forecasts = [
        good,
        Forecast("y", HOUR, "bad", [Reason("no_inputs", "none")]),
        replace(good, target="z", status="uncertain", reasons=[stale]),
        replace(good, target="z", horizon=HOUR),
    ]
    prediction = PredictionResult(0, "", "v", forecasts).to_prediction("s")
    assert (prediction.status, prediction.reasons) == ("uncertain", [replace(stale, target="z")])
    assert prediction.targets["y"].status == "good"
    assert [item.status for item in prediction.targets["y"].forecast] == ["good", "bad"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"horizon": []}, "horizon: expected from 1 to 12"),
        ({"horizon": [f"{n}h" for n in range(13)]}, "from 1 to 12"),
        ({"horizon": ["1h", "60min"]}, "horizon: 1h is listed twice"),
        ({"horizon": ["0s", "1h"], "ordered": False}, "must have no horizon"),
        ({"horizon": ["0s", "1h"], "targets": ["y", "y_1h"]}, "also the name of a horizon"),
        ({"horizons": ["1h"]}, "horizons: unknown key"),
    ],
)
def test_invalid_horizons_are_rejected(change, message):
    with pytest.raises(BadInputError, match=message):
        parse_spec({"inputs": ["a"], "targets": ["y"]} | change)
