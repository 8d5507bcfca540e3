"""A faster target's results as features of a slower target, on a simulated plant."""

import numpy as np
import pytest

from tapcast.schema.events import ResultWithdrawn
from tapcast.schema.prediction import Query
from tapcast.sensor.sensor import Sensor
from tapcast_solvers.kinds import KINDS
from tests.support.sensor_harness import NOW, SensorHarness, format_hour, get_reasons
from tests.support.taphole_data import (
    INPUTS,
    TARGETS,
    create_trained_harness,
    generate_taphole_data,
    make_reading,
)

STALE = {("stale_result_input", "heat")}


def get_width(prediction):
    return prediction.upper - prediction.lower


def predict_after_auxiliary_result(value, time=79.75, count=80, **spec):
    """Return the prediction for hour 80 after sending the auxiliary result `value`, if any."""
    frozen = spec.pop("frozen", False)
    harness = create_trained_harness(count, **{"targets": TARGETS} | spec)
    harness.update_spec(frozen=frozen)
    if value is not None:
        harness.write_lab_results({"time": format_hour(time), "values": {"heat": value}})
    return harness.write(make_reading(80)).prediction.targets["y"]


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_learns_from_an_auxiliary_target(kind):
    harness, values = create_trained_harness(targets=TARGETS, model={"kind": kind}), []
    harness.write(make_reading(80))
    for heat in (1490, 1510):
        harness.write_lab_results({"time": format_hour(79.75), "values": {"heat": heat}})
        values.append(harness.predict_value())
    assert values[1] - values[0] == pytest.approx(0.8, abs=0.25)


@pytest.mark.slow
def test_a_result_counts_from_its_sample_time_plus_its_delay():
    without = predict_after_auxiliary_result(None).value
    assert predict_after_auxiliary_result(1515, 80 - 5 / 60).value != without
    assert predict_after_auxiliary_result(1515, 80 - 4.99 / 60).value == without


@pytest.mark.parametrize(
    "spec",
    [
        {"targets": {"y": {}, "heat": {"lab_delay": "5min"}}, "lab_delay": "2h"},
        {"targets": {"y": {"lab_delay": "2h"}, "heat": {}}},
        {"targets": {"y": {"lab_delay": "5min"}, "heat": {"lab_delay": "5min"}}},
        {"frozen": True},
    ],
)
def test_auxiliary_target_requires_both_delays_and_an_unfrozen_sensor(spec):
    assert (
        predict_after_auxiliary_result(1490, **spec).value
        == predict_after_auxiliary_result(1510, **spec).value
    )


@pytest.mark.parametrize("slip", [15_100, 151, 1400])
def test_suspect_auxiliary_result_is_ignored(slip):
    assert predict_after_auxiliary_result(slip).value == pytest.approx(
        predict_after_auxiliary_result(None).value, abs=1e-9
    )


def test_result_older_than_four_intervals_is_not_used():
    readings, slow, quick = generate_taphole_data(100)
    harness = SensorHarness(inputs=INPUTS, targets=TARGETS).load(readings, slow + quick[:80])
    assert np.isnan(harness.window.samples.x[-15:, -2:]).all()
    assert get_reasons(harness.predict()) >= STALE


def test_skipped_result_widens_the_interval_until_it_arrives():
    harness = create_trained_harness(targets=TARGETS)
    skipped = harness.write(make_reading(80)).prediction
    assert skipped.targets["y"].status == "uncertain"
    assert [(item.code, item.input) for item in skipped.reasons if item.target == "y"] == [*STALE]
    for sensor in (harness.replay_log(), Sensor.restore(harness.sensor.to_snapshot())):
        restored = sensor.predict(Query()).targets["y"]
        assert restored.upper == pytest.approx(skipped.targets["y"].upper)
    harness.write_lab_results({"time": format_hour(79.75), "values": {"heat": 1500}})
    current = harness.predict().targets["y"]
    assert current.status == "good"
    assert get_width(skipped.targets["y"]) > 2 * get_width(current)


def test_result_is_not_stale_between_samples():
    harness = create_trained_harness(targets=TARGETS)
    for hour in (79.2, 79.5, 79.8):
        assert not get_reasons(harness.write(make_reading(hour)).prediction) & STALE


def test_skipped_result_that_the_model_ignores_is_no_fault():
    readings, slow, _ = generate_taphole_data(80)
    unrelated = generate_taphole_data(80, seed=1)[2]
    harness = SensorHarness(inputs=INPUTS, targets=TARGETS, model={"kind": "auto"})
    harness.load(readings, slow + unrelated)
    assert harness.write(make_reading(80)).prediction.targets["y"].status == "good"


@pytest.mark.slow
@pytest.mark.parametrize("run_length", [1, 7])
def test_intervals_keep_their_coverage_when_results_are_skipped(run_length):
    readings, slow, quick = generate_taphole_data(300, seed=run_length)
    harness = SensorHarness(inputs=INPUTS, targets=TARGETS, model={"kind": "auto"})
    harness.load(readings[:120], slow[:118] + quick[:120])
    outcomes = []
    for row in range(120, 300):
        if not (is_skipped := row % (5 * run_length) < run_length):
            harness.write_lab_results(quick[row])
        harness.write_lab_results(slow[row - 2])
        prediction = harness.write(readings[row]).prediction.targets["y"]
        is_covered = prediction.lower <= slow[row]["values"]["y"] <= prediction.upper
        outcomes.append((is_skipped, prediction.status == "good", is_covered))
        harness.tune()
    skipped, good, covered = np.array(outcomes).T
    assert not good[skipped].any()
    assert good[~skipped].mean() >= 0.85
    assert covered[good].mean() >= 0.85
    assert covered[skipped].mean() >= 0.8


def test_late_corrected_and_withdrawn_results_update_the_samples():
    readings, slow, quick = generate_taphole_data(80)
    clean = SensorHarness(inputs=INPUTS, targets=TARGETS).load(readings, slow + quick)
    wrong = [
        quick[60] | {"values": {"heat": 1499}},
        {"time": format_hour(69.9), "values": {"heat": 1511}},
    ]
    harness = SensorHarness(inputs=INPUTS, targets=TARGETS).load(readings, slow)
    harness.write_lab_results(quick[:60] + quick[61:] + wrong)
    for correct_result in (
        lambda: harness.write_lab_results(quick[60]),
        lambda: harness.apply(ResultWithdrawn(format_hour(69.9), NOW)),
    ):
        assert not np.array_equal(harness.window.samples.keys, clean.window.samples.keys)
        correct_result()
    np.testing.assert_array_equal(harness.window.samples.x, clean.window.samples.x)


def test_explanation_names_the_auxiliary_target():
    harness = create_trained_harness(targets=TARGETS)
    harness.write([make_reading(80), {"time": format_hour(79.75), "values": {"heat": 1515}}])
    prediction = harness.predict(explain=True).targets
    assert prediction["y"].explanation.contributions["heat"] == pytest.approx(0.6, abs=0.2)
    assert "y" not in prediction["heat"].explanation.contributions
