"""Cross-sectional scores depend only on the current reference samples, not on their arrival."""

import pytest

from tapcast.schema.events import ResultWithdrawn
from tapcast.sensor.predictor.tuning import run_tuning
from tests.support.sensor_harness import NOW, SensorHarness, format_hour, generate_plant_data

READINGS, RESULTS = generate_plant_data(220)


def create_cross_sectional_sensor():
    return SensorHarness(ordered=False, lab_delay=None)


def get_scored_predictions(harness):
    """Return the audit record's predictions by sample time."""
    latest = {item.time: item.body for item in harness.records if item.kind == "score"}
    return {time: body["value"] for time, body in latest.items() if body["scored"]}


def assert_scored_as_loaded(harness, results):
    loaded = create_cross_sectional_sensor().load(READINGS[:20], results)
    assert not harness.summary.tuning
    assert harness.summary.skill["y"].scored == len(results)
    assert harness.summary.skill["y"].rmse == pytest.approx(
        loaded.summary.skill["y"].rmse, rel=1e-4
    )
    assert get_scored_predictions(harness) == pytest.approx(
        get_scored_predictions(loaded), abs=1e-4
    )


@pytest.mark.parametrize("tuned_after", [[5], [17], [7, 19], range(20)])
def test_scores_do_not_depend_on_when_the_replays_ran(tuned_after):
    harness = create_cross_sectional_sensor()
    for count, (reading, result) in enumerate(zip(READINGS[:20], RESULTS, strict=False), 1):
        harness.write([reading, result])
        if count in tuned_after:
            harness.tune()
    harness.tune()
    assert_scored_as_loaded(harness, RESULTS[:20])


def test_withdrawn_reference_sample_does_not_affect_other_scores():
    harness = create_cross_sectional_sensor().load(READINGS[:20], RESULTS[:20])
    harness.apply(ResultWithdrawn(format_hour(0), NOW))
    harness.tune()
    assert_scored_as_loaded(harness, RESULTS[1:20])


def test_correction_during_replay_schedules_another_replay():
    harness = create_cross_sectional_sensor()
    harness.write([*READINGS[:20], *RESULTS[:19], RESULTS[19] | {"values": {"y": 11.0}}])
    job = harness.sensor.create_tuning_jobs(NOW)
    harness.write_lab_results(RESULTS[19])
    harness.apply(*run_tuning(job))
    harness.tune()
    assert_scored_as_loaded(harness, RESULTS[:20])


def test_reading_without_result_schedules_no_replay():
    harness = create_cross_sectional_sensor().load(READINGS[:20], RESULTS[:20])
    harness.write(READINGS[20])
    assert not harness.summary.tuning


def test_a_large_calibration_scores_each_new_standard():
    harness = create_cross_sectional_sensor().load(READINGS[:219], RESULTS[:219])
    before = get_scored_predictions(harness)
    harness.stream(READINGS[219:], RESULTS[219:])
    assert len(get_scored_predictions(harness)) == 220
    assert before.items() < get_scored_predictions(harness).items()


def test_a_large_calibration_scores_a_standard_whose_reading_comes_after_its_result():
    harness = create_cross_sectional_sensor().load(READINGS[:219], RESULTS[:219])
    harness.write_lab_results(RESULTS[219])
    harness.tune()
    assert not harness.summary.tuning
    harness.write(READINGS[219])
    harness.tune()
    assert len(get_scored_predictions(harness)) == 220


@pytest.mark.parametrize("frozen_first", [False, True])
def test_a_frozen_calibration_is_scored_on_the_standards_that_it_has(frozen_first):
    harness = create_cross_sectional_sensor().load(READINGS[:20], RESULTS[:20])
    before = get_scored_predictions(harness)
    harness.update_spec(frozen=frozen_first)
    harness.apply(ResultWithdrawn(format_hour(0), NOW))
    harness.update_spec(frozen=True)
    harness.tune()
    if frozen_first:  # it keeps its scaling, so a fresh load would differ a little
        assert not harness.summary.tuning
        assert len(get_scored_predictions(harness)) == 19
        assert not before.items() & get_scored_predictions(harness).items()
    else:
        assert_scored_as_loaded(harness, RESULTS[1:20])
