"""What-if queries and declared input effects."""

import pytest

from tapcast.errors import BadInputError
from tests.support.sensor_harness import SensorHarness, generate_plant_data, get_reasons


def create_sensor_with_effects(a, b="up"):
    """Create a sensor with declared effects `a` and `b`. In the simulated plant, y rises
    with both.
    """
    inputs = {"a": {"effect": {"y": a}}, "b": {"effect": {"y": b}}, "c": {}}
    return SensorHarness(inputs=inputs).load(*generate_plant_data(120))


@pytest.mark.parametrize("change", [0.5, -0.5])
def test_value_against_the_declared_effect_is_withheld(change):
    now = generate_plant_data(120)[0][-1]["values"]
    values = {"a": now["a"] + change, "b": now["b"] - change}
    assert create_sensor_with_effects("up").predict(values=values).status == "good"
    harness = create_sensor_with_effects("down")
    prediction = harness.predict(values=values)
    assert (prediction.status, prediction.targets["y"].value) == ("bad", None)
    assert get_reasons(prediction) == {("against_effect", "a")}
    assert "more a lowers y by its declared effect, but raises it" in prediction.reasons[0].message
    assert harness.predict(values={"b": values["b"], "a": now["a"]}).status == "good"
    assert harness.predict().status == "good"


@pytest.mark.slow
def test_inputs_against_their_effect_are_listed():
    assert (
        create_sensor_with_effects("up").sensor.predictors["y"].find_inputs_against_effect() == []
    )
    assert create_sensor_with_effects("up", "down").sensor.predictors[
        "y"
    ].find_inputs_against_effect() == ["b"]


def test_effect_on_unknown_target_is_rejected():
    with pytest.raises(BadInputError, match=r"inputs\.a\.effect: 'si' is not a target"):
        SensorHarness(inputs={"a": {"effect": {"si": "up"}}})


@pytest.mark.parametrize("together", [False, True])
def test_predictions_agree_once_latest_reading_has_its_result(together):
    readings, results = generate_plant_data(25)  # so few that each result rescales
    harness = SensorHarness().load(readings[:-1], results[:-1])
    if together:
        harness.write([readings[-1], results[-1]])
    else:
        harness.stream(readings[-1:], results[-1:])
    displayed = harness.predict_value()
    assert harness.predict_value(values={}, explain=True) == pytest.approx(displayed)
    assert harness.predict_value(values=readings[-1]["values"]) == pytest.approx(displayed)
    assert harness.sensor.get_latest_prediction(0).targets["y"].value == pytest.approx(displayed)
