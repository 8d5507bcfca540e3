"""A second model beside the live one."""

import numpy as np
import pytest

from tapcast.errors import BadInputError
from tapcast.schema.events import ChallengerPromoted, Exclusion, ExclusionAdded, ResultWithdrawn
from tapcast.schema.prediction import Query
from tapcast.schema.times import HOUR
from tapcast.sensor.registry.challenger import build_challenger_spec
from tapcast.sensor.registry.challenger_comparison import compute_sequential_gain
from tapcast.sensor.scoring.significance import classify_gain
from tapcast.sensor.sensor import Sensor
from tests.support.sensor_harness import (
    NOW,
    START,
    SensorHarness,
    format_hour,
    generate_plant_data,
    get_write_counts,
)


def get_paired_scores(sensor, horizon=0):
    return sensor.challenger.compute_scores(sensor.live, horizon)["y"]


def drop_input_a(readings):
    return [item | {"values": {n: item["values"][n] for n in "bc"}} for item in readings]


@pytest.mark.slow
def test_challenger_does_not_affect_live_predictions_and_keeps_state_on_promotion():
    readings, results = generate_plant_data(180)
    spec = {"inputs": ["b", "c"], "window": 40, "horizon": ["0s", "1h"]}
    alone, harness = (
        SensorHarness(**spec).load(drop_input_a(readings[:40]), results[:40]) for _ in range(2)
    )
    harness.start_challenger(inputs=["a", "b"])
    expected = alone.stream(drop_input_a(readings[40:]), results[40:])
    assert harness.stream(readings[40:], results[40:]) == expected
    assert get_write_counts(
        harness.write({"time": format_hour(179.5), "values": {"a": 100.0}})
    ) == (
        1,
        0,
        0,
        0,
    )
    for item in (alone, harness):
        item.apply(ResultWithdrawn(format_hour(170), NOW))
        item.apply(ExclusionAdded(Exclusion("e", "c", START, START + HOUR), NOW))
        item.write({"time": format_hour(175), "values": {"c": 21.0}})
    assert (harness.predict(), harness.summary.skill) == (alone.predict(), alone.summary.skill)

    paired = get_paired_scores(harness.sensor)
    assert (paired.pairs, paired.unanswered, paired.verdict) == (139, 0, "better")
    errors = [
        prediction.targets["y"].value - result["values"]["y"]
        for prediction, result in zip(expected, results[40:], strict=True)
        if result["time"] != format_hour(170)
    ]
    assert paired.live.rmse == pytest.approx(np.sqrt(np.mean(np.square(errors))))
    assert get_paired_scores(harness.sensor, HOUR).pairs == 138
    for other in (harness.replay_log(), Sensor.restore(harness.sensor.to_snapshot())):
        assert get_paired_scores(other) == paired

    candidate = harness.sensor.challenger.predictors
    promised, skill = (
        candidate.predict(Query())[0].to_prediction("bench"),
        candidate.get("y").get_skill(),
    )
    harness.apply(ChallengerPromoted(NOW))
    assert (harness.predict(), harness.summary.skill["y"]) == (promised, skill)
    assert harness.replay_log().to_snapshot() == harness.sensor.to_snapshot()
    harness.update_spec()  # the old spec, whose input c was kept meanwhile
    assert harness.predict_value(time=START + 179 * HOUR) == pytest.approx(alone.predict_value())


def test_the_same_challenger_again_changes_nothing_and_a_new_spec_ends_it():
    readings, results = generate_plant_data(50)
    harness = SensorHarness().load(readings[:40], results[:40])
    harness.start_challenger(window=20)
    harness.stream(readings[40:], results[40:])
    harness.start_challenger(window=20)
    assert get_paired_scores(harness.sensor).pairs == 10
    harness.update_spec(window=30)
    assert harness.sensor.challenger is None


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "must differ"),
        ([], "expected the spec keys"),
        ({"targets": ["z"]}, "targets: must equal the live spec's"),
        ({"horizon": "1h"}, "horizon: must equal .* expected '0s', got '1h'"),
        ({"inputs": {"a": {"tag": "A"}}}, "inputs.a.tag: expected the live spec's None, got 'A'"),
        ({"windw": 5}, "windw: unknown key"),
    ],
)
def test_incomparable_challenger_is_rejected(changes, message):
    with pytest.raises(BadInputError, match=message):
        build_challenger_spec(SensorHarness().sensor.spec, changes)


def count_better_verdicts(ratio, shared):
    """Count `better` verdicts in 100 runs, testing after each of 200 results.

    The errors are autocorrelated, and `shared` is their correlation between the models.
    """
    random, result = np.random.default_rng(0), 0
    for _ in range(100):
        noise = random.normal(size=(2, 201))
        live, candidate = noise[:, 1:] + 0.3 * noise[:, :-1]
        errors = ratio * (shared * live + np.sqrt(1 - shared**2) * candidate)
        looks = (
            classify_gain(compute_sequential_gain(errors[:n], live[:n])) for n in range(1, 201)
        )
        result += "better" in looks
    return result


@pytest.mark.slow
def test_sequential_test_has_few_false_positives_and_detects_a_real_gain():
    assert count_better_verdicts(1.0, shared=0.85) <= 5
    assert count_better_verdicts(0.85, shared=0.85) >= 80


def test_a_challenger_may_add_a_formula():
    readings, results = generate_plant_data(55)
    harness = SensorHarness().load(readings[:40], results[:40])
    harness.start_challenger(inputs={"a": {}, "b": {}, "ratio": {"formula": "a / b"}})
    assert harness.write(readings[40]).rejected == []
    harness.stream(readings[40:], results[40:])
    assert get_paired_scores(harness.sensor).pairs == 15
    assert "ratio" in harness.sensor.challenger.predictors.get("y").parameters.plan.inputs


def get_stored_values(sensor, name):
    return sensor.history.readings.rows.get_column(name).tolist()


@pytest.mark.parametrize("early", [0, 0.25])
def test_challenger_only_readings_persist_after_it_ends(early):
    readings, results = generate_plant_data(60)
    alone, harness = (SensorHarness(inputs=["b", "c"]) for _ in range(2))
    harness.start_challenger(inputs=["a", "b"])
    values = [item["values"]["a"] for item in readings]
    harness.write(
        [{"time": format_hour(row - early), "values": {"a": a}} for row, a in enumerate(values)]
    )
    for item in (alone, harness):
        item.load(drop_input_a(readings), results)
    harness.start_challenger(inputs=["a", "b"], window=50)
    assert harness.sensor.challenger.predictors.get("y").parameters.plan.inputs == ("a", "b")
    assert harness.predict() == alone.predict()
    harness.update_spec(inputs=["a", "b", "c"])
    assert get_stored_values(harness.sensor, "a") == values
    assert harness.replay_log().to_snapshot() == harness.sensor.to_snapshot()


def test_a_promotion_keeps_an_input_that_began_after_the_challenger():
    readings, results = generate_plant_data(30)
    harness = SensorHarness()
    harness.start_challenger(inputs=["a", "b"])
    harness.load(readings, results).apply(ChallengerPromoted(NOW))
    harness.update_spec()
    assert get_stored_values(harness.sensor, "c") == [item["values"]["c"] for item in readings]


def test_reading_without_challenger_input_releases_pending_results():
    readings, results = generate_plant_data(33)
    harness = SensorHarness(inputs=["b", "c"]).load(drop_input_a(readings[:30]), results[:30])
    harness.start_challenger(inputs=["a", "b"])
    harness.write_lab_results(results[31])
    candidate = harness.sensor.challenger.predictors.get("y")
    assert len(candidate.get_window()) == 30
    harness.write(drop_input_a(readings[32:]))
    assert len(candidate.get_window()) == 31
