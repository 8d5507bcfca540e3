"""Scores, intervals and the audit record follow corrections, withdrawals and exclusions."""

from dataclasses import replace

import numpy as np
import pytest

from tapcast.schema.events import Exclusion, ExclusionAdded, ExclusionLifted, ResultWithdrawn
from tapcast.schema.times import HOUR
from tapcast.sensor.sensor import Sensor
from tests.support.sensor_harness import NOW, START, SensorHarness, format_hour, generate_plant_data

pytestmark = pytest.mark.slow

READINGS, RESULTS = generate_plant_data(100)
ROW = 70
TRUE = RESULTS[ROW]
EXCLUSION = ExclusionAdded(Exclusion("e", "y", START + ROW * HOUR, START + ROW * HOUR), NOW)


def scale_result(result, factor):
    return result | {"values": {"y": factor * result["values"]["y"]}}


def run_steps(*steps, result=TRUE):
    """Return a sensor that received `result` for one row, and then `steps`."""
    harness = SensorHarness()
    harness.stream(READINGS[:ROW], RESULTS[:ROW])
    harness.write(READINGS[ROW])
    for step in [result, *steps]:
        if step:
            harness.write_lab_results(step) if isinstance(step, dict) else harness.apply(step)
    return harness


def get_scoring_state(harness):
    state = harness.sensor.predictors["y"].save().scoring
    return replace(harness.summary.skill["y"], left_out=0), state.intervals, state.warnings


@pytest.mark.parametrize(
    ("result", "steps"),
    [
        (scale_result(TRUE, 100), [TRUE]),
        (scale_result(TRUE, 1.2), [TRUE]),
        (TRUE, [ResultWithdrawn(format_hour(ROW), NOW), TRUE | {"force": True}]),
        (TRUE, [EXCLUSION, ExclusionLifted("e", NOW)]),
    ],
)
def test_corrected_result_scores_like_an_initially_correct_one(result, steps):
    assert get_scoring_state(run_steps(*steps, result=result)) == get_scoring_state(run_steps())


@pytest.mark.parametrize("step", [ResultWithdrawn(format_hour(ROW), NOW), EXCLUSION])
def test_withdrawn_result_scores_like_one_never_written(step):
    harness = run_steps(step, result=scale_result(TRUE, 100))
    assert get_scoring_state(harness) == get_scoring_state(run_steps(result=None))
    assert harness.summary.skill["y"].left_out == (step is EXCLUSION)


@pytest.mark.parametrize("step", [TRUE, ResultWithdrawn(format_hour(ROW), NOW), EXCLUSION])
def test_a_late_change_reaches_later_baselines_and_the_audit_record(step):
    harness = run_steps(result=scale_result(TRUE, 1.4))
    harness.stream(READINGS[ROW + 1 :], RESULTS[ROW + 1 :])
    harness.sensor = Sensor.restore(harness.sensor.to_snapshot())
    harness.write_lab_results(step) if step is TRUE else harness.apply(step)
    retained = [item for item in RESULTS if item is not TRUE or step is TRUE]
    actual, skill = np.array([item["values"]["y"] for item in retained]), harness.summary.skill["y"]
    assert skill.last_rmse == pytest.approx(np.sqrt(np.mean(np.diff(actual[4:]) ** 2)))
    recorded = {item.time: item.body for item in harness.records if item.kind == "score"}
    scored = [body for body in recorded.values() if body["scored"]]
    assert [body["last"] for body in scored] == actual[4:-1].tolist()
    errors = np.array([body["value"] for body in scored]) - actual[5:]
    assert skill.rmse == pytest.approx(np.sqrt(np.mean(errors**2)))


def test_frozen_sensor_is_scored_on_held_out_results():
    harness = SensorHarness().load(READINGS[:50], RESULTS[:50])
    harness.update_spec(frozen=True)
    harness.stream(READINGS[50:], RESULTS[50:])
    lasts = [item.last for item in harness.sensor.predictors["y"].get_scores()[-50:]]
    assert lasts == [item["values"]["y"] for item in RESULTS[49:-1]]


def test_frozen_sensor_reports_its_latest_valid_result():
    harness = SensorHarness().load(READINGS[:50], RESULTS[:50])
    harness.update_spec(frozen=True)
    harness.stream(READINGS[50:60], RESULTS[50:60])
    harness.apply(ResultWithdrawn(format_hour(59), NOW))
    health = harness.summary.health.targets["y"]
    assert (health.last_result, health.last_result_time) == (
        RESULTS[58]["values"]["y"],
        format_hour(58),
    )
    assert health.window == 50


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize(("old_window", "new_window"), [(1000, 25), (25, 1000)])
def test_changed_window_restarts_the_scores(old_window, new_window, frozen):
    harness = SensorHarness(window=old_window).load(READINGS, RESULTS)
    harness.update_spec(frozen=frozen)
    harness.update_spec(window=new_window)
    assert harness.summary.skill["y"].scored == 0
    harness.tune()
    actual = harness.summary.skill["y"]
    expected = SensorHarness(window=new_window).load(READINGS, RESULTS).summary.skill["y"]
    assert actual.scored == expected.scored > 0
    assert actual.rmse == pytest.approx(expected.rmse, rel=0.25)
    assert harness.replay_log().describe(NOW).skill["y"] == actual


def test_rollback_to_another_window_restarts_the_scores():
    harness = SensorHarness().load(READINGS, RESULTS)
    version, expected = harness.sensor.version.name, harness.summary.skill["y"]
    harness.update_spec(window=25)
    harness.tune()
    harness.activate(version)
    harness.tune()
    actual = harness.summary.skill["y"]
    assert (actual.scored, actual.rmse) == (expected.scored, pytest.approx(expected.rmse))


def test_window_that_selects_the_same_samples_keeps_the_scores():
    harness = run_steps()
    expected = harness.summary.skill["y"]
    harness.update_spec(window=900)
    actual = harness.summary.skill["y"]
    assert (actual.live, actual.rmse) == (expected.live, expected.rmse)


def test_the_state_stays_bounded_and_old_scores_still_shape_the_intervals():
    readings, results = generate_plant_data(560)
    harness = SensorHarness(window=20)
    harness.stream(readings, results)
    state = harness.sensor.predictors["y"].save().scoring
    before = state.intervals.copy()
    harness.apply(ResultWithdrawn(format_hour(300), NOW))
    harness.write_lab_results(results[300] | {"force": True})
    assert (len(state.score_history.scores), harness.summary.skill["y"].scored) == (500, 200)
    assert state.intervals == before


def test_gross_result_is_excluded_until_confirmed():
    harness = run_steps(result=scale_result(TRUE, 20))
    assert get_scoring_state(harness)[:2] == get_scoring_state(run_steps(result=None))[:2]
    assert harness.summary.skill["y"].left_out == 1
    harness.stream(READINGS[ROW + 1 :], [scale_result(item, 20) for item in RESULTS[ROW + 1 :]])
    assert (harness.summary.skill["y"].scored, harness.summary.skill["y"].left_out) == (95, 0)
