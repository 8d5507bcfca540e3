"""Activating an earlier model version, and the stability of a frozen model."""

import json

import pytest

from tapcast.schema.events import Exclusion, ExclusionAdded, ExclusionLifted, ResultWithdrawn
from tapcast.schema.prediction import Query
from tapcast.schema.times import HOUR
from tapcast.sensor.predictor.schedule import PIN_RESULT_COUNT
from tapcast.sensor.registry.versions import OutdatedVersionError
from tapcast.sensor.sensor import Sensor
from tapcast.sensor.timeseries import downsampling
from tapcast_solvers.kinds import KINDS
from tests.support.sensor_harness import NOW, START, SensorHarness, format_hour, generate_plant_data

LOCAL = {"kind": "local"}


def get_predicted_value(sensor):
    prediction = sensor.predict(Query())
    return prediction.model_version, pytest.approx(prediction.targets["y"].value, abs=1e-6)


def create_copies(harness):
    return harness.sensor, harness.replay_log(), Sensor.restore(harness.sensor.to_snapshot())


@pytest.mark.slow
@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_activation_reproduces_the_version_prediction(kind, frozen):
    harness = SensorHarness(model={"kind": kind}, horizon=["0s", "2h"]).load(
        *generate_plant_data(60)
    )
    harness.update_spec(frozen=frozen)
    before = get_predicted_value(harness.sensor)
    harness.update_spec(inputs=["c"], model={"kind": "global"}, horizon="1h", frozen=False)
    harness.tune()
    assert get_predicted_value(harness.sensor) != before
    harness.activate(before[0])
    harness.tune()
    assert [get_predicted_value(item) for item in create_copies(harness)] == [before] * 3
    assert harness.summary.skill["y"].scored > 30
    assert harness.predict().status == "good"


@pytest.mark.parametrize(
    "mistake",
    [
        {"inputs": ["c"]},
        {"inputs": {"a": {"valid_max": 50}, "b": {}, "c": {}}},
        {"window": 6},
        {"lab_delay": "20h"},
        {"model": {"kind": "global", "penalty": 1e-6}},
    ],
    ids=json.dumps,
)
def test_restoring_previous_spec_restores_its_model(mistake):
    harness = SensorHarness(model=LOCAL, window=1000).load(*generate_plant_data(80))
    spec, before = dict(harness.spec), get_predicted_value(harness.sensor)
    harness.update_spec(**mistake)
    harness.tune(force=True)
    harness.update_spec(**spec)
    assert [get_predicted_value(item) for item in create_copies(harness)] == [before] * 3
    harness.tune()
    assert harness.summary.skill["y"].rmse < 0.5


@pytest.mark.slow
def test_activated_version_is_pinned_against_automatic_tuning():
    readings, results = generate_plant_data(40 + PIN_RESULT_COUNT + 40)
    harness = SensorHarness(model=LOCAL, window=40).load(readings[:30], results[:30])
    first = harness.sensor.version.name
    harness.update_spec(window=30)
    harness.stream(readings[30:40], results[30:40])
    harness.activate(first)
    versions = [item.model_version for item in harness.stream(readings[40:], results[40:])]
    assert set(versions[:PIN_RESULT_COUNT]) == {first}
    assert not harness.sensor.predictors["y"].save().fit.schedule.is_pinned


def test_version_of_an_older_kind_is_rejected(monkeypatch):
    harness = SensorHarness().load(*generate_plant_data(30))
    name = harness.sensor.version.name
    monkeypatch.setattr(KINDS["local"], "version", KINDS["local"].version + 1)
    with pytest.raises(OutdatedVersionError, match="older local model"):
        harness.activate(name)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", [*({"kind": k} for k in KINDS), LOCAL | {"result_lags": 2}], ids=str
)
def test_a_frozen_value_depends_on_the_inputs_alone(model):
    readings, results = generate_plant_data(150)
    harness = SensorHarness(model=model, lab_delay="2h").load(readings[:100], results[:100])
    harness.update_spec(frozen=True)
    answers = []
    for start in (100, 163, 2000):
        for row, reading in enumerate(readings[100:]):
            harness.write(reading | {"time": format_hour(start + row)})
        harness.write_lab_results({"time": format_hour(start + 40), "values": {"y": 11.0}})
        answers.append(get_predicted_value(harness.sensor))
    assert answers == [answers[0]] * 3


def test_only_a_new_version_changes_a_frozen_training_set(monkeypatch):
    readings, results = generate_plant_data(300)
    harness = SensorHarness(model=LOCAL).load(readings[:60], results[:60])
    harness.update_spec(frozen=True)
    harness.write(readings[60:100])
    before = get_predicted_value(harness.sensor)
    harness.write(
        [{"time": format_hour(row + 0.5 * (row % 2)), "values": {"a": 97.0}} for row in range(40)]
    )
    harness.write_lab_results(
        [{"time": format_hour(row), "values": {"y": 12.0}} for row in (10, 20.5)]
    )
    harness.apply(
        ExclusionAdded(Exclusion("later", "c", START + 70 * HOUR, START + 71 * HOUR), NOW)
    )
    harness.apply(ExclusionLifted("later", NOW))
    assert [get_predicted_value(item) for item in create_copies(harness)] == [before] * 3

    versions = {before[0]}
    for event in (
        ExclusionAdded(Exclusion("e", None, START, START + 9 * HOUR), NOW),
        ResultWithdrawn(format_hour(50), NOW),
    ):
        harness.apply(event)
        versions.add(harness.sensor.version.name)
    assert len(versions) == 3
    assert len(harness.window) == 49
    harness.activate(before[0])
    assert get_predicted_value(harness.sensor) == before

    for name, rows in {"RAW_ROW_COUNT": 100, "_TIER_ROW_COUNT": 10, "_CHUNK_SIZE": 10}.items():
        monkeypatch.setattr(downsampling, name, rows)
    harness.write(
        [item | {"time": format_hour(100 + row)} for row, item in enumerate(readings[::-1])]
    )
    harness.write(
        [item | {"time": format_hour(400 + row)} for row, item in enumerate(readings[:100])]
    )
    assert len(harness.sensor.history.readings.rows) < 400
    assert get_predicted_value(harness.sensor) == before


def test_a_model_with_other_inputs_does_not_inherit_the_scores():
    readings, results = generate_plant_data(120)
    harness = SensorHarness().load(readings, results)
    assert harness.summary.skill["y"].verdict == "better"
    harness.update_spec(inputs=["c"])
    harness.tune()
    fresh = SensorHarness(inputs=["c"]).load(readings, results).summary.skill["y"]
    skill = harness.summary.skill["y"]
    assert skill.verdict == fresh.verdict != "better"
    assert skill.rmse == pytest.approx(fresh.rmse)


@pytest.mark.parametrize("way_back", ["spec", "activation"])
def test_activating_frozen_version_restores_its_missed_results_reason(way_back):
    readings, results = generate_plant_data(90)
    harness = SensorHarness().load(readings[:60], results[:60])
    harness.update_spec(frozen=True)
    drifted = [item | {"values": {"y": item["values"]["y"] + 2}} for item in results[60:]]
    harness.stream(readings[60:], drifted)
    name, live = harness.sensor.version.name, harness.sensor.predictors["y"].get_scores()[-30:]
    if way_back == "spec":
        harness.update_spec(inputs=["a", "b"])
        harness.update_spec(inputs=["a", "b", "c"])
    else:
        harness.update_spec(frozen=False)
        harness.tune()
        harness.update_spec(inputs=["a", "b"])
        harness.activate(name)
    harness.tune()
    prediction, again = harness.predict(), harness.sensor.predictors["y"].get_scores()[-30:]
    assert (prediction.model_version, prediction.status) == (name, "uncertain")
    assert "missed_results" in {item.code for item in prediction.reasons}
    assert [s.issued.value for s in again] == pytest.approx([s.issued.value for s in live])
    assert harness.replay_log().to_snapshot() == harness.sensor.to_snapshot()
