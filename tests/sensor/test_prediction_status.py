"""Statuses, reasons, intervals, skill and explanations."""

import math

import numpy as np
import pytest

from tapcast.errors import BadInputError
from tapcast.schema.audit import is_suspect
from tapcast.schema.events import Exclusion, ExclusionAdded, ExclusionLifted
from tapcast.schema.times import HOUR
from tapcast.sensor.predictor.intervals import ConformalIntervals
from tapcast.sensor.sensor import Sensor
from tapcast_solvers.kinds import KINDS
from tests.support.sensor_harness import (
    NOW,
    START,
    SensorHarness,
    format_hour,
    generate_plant_data,
    get_reasons,
)

READINGS, RESULTS = generate_plant_data(400)
SPEC = {
    "inputs": {"a": {"valid_min": 0}, "b": {}, "c": {}},
    "targets": {"y": {"limit_low": 9, "limit_high": 11, "tolerance": 0.2}},
    "model": {"kind": "auto"},
}


@pytest.fixture(scope="module")
def snapshot():
    return SensorHarness(**SPEC).load(READINGS[:200], RESULTS[:200]).sensor.to_snapshot()


@pytest.fixture
def harness(snapshot):
    harness = SensorHarness(**SPEC)
    harness.sensor = Sensor.restore(snapshot)
    return harness


def override_values(rows, **values):
    return [row | {"values": row["values"] | values} for row in rows]


def drop_input(rows, name):
    return [row | {"values": {k: v for k, v in row["values"].items() if k != name}} for row in rows]


def get_width(prediction):
    return prediction.targets["y"].upper - prediction.targets["y"].lower


@pytest.mark.slow
def test_clean_plant_is_good_covered_and_skilful(harness):
    predictions = harness.stream(READINGS[200:], RESULTS[200:])
    skill = harness.summary.skill["y"]
    assert np.mean([item.status == "good" for item in predictions]) > 0.95
    assert (skill.live, skill.scored) == (200, 200)
    assert 0.84 < skill.coverage < 0.96
    assert skill.rmse < 0.3 * skill.last_rmse


def test_loaded_history_is_scored_as_replay(harness):
    assert (harness.summary.skill["y"].scored, harness.summary.skill["y"].live) == (195, 0)


@pytest.mark.parametrize(
    ("rows", "code"),
    [
        (override_values(READINGS[200:215], a=100.25), "stuck_input"),
        (override_values(READINGS[200:201], a=115), "spiking_input"),
        (override_values(READINGS[200:203], a=115), "out_of_range_input"),
        (override_values(READINGS[200:201], a=-5), "invalid_input"),
        (
            override_values(READINGS[200:201], a=None) + drop_input(READINGS[201:203], "a"),
            "bad_input",
        ),
        (drop_input(READINGS[200:205], "a"), "stale_input"),
    ],
)
def test_failing_instrument_is_named(harness, rows, code):
    prediction = harness.write(rows).prediction
    # The target follows little but this input, so without it there is little to go by.
    unknown = code not in ("spiking_input", "out_of_range_input")
    assert prediction.status == ("bad" if unknown else "uncertain")
    assert (code, "a") in get_reasons(prediction)
    assert {name for _, name in get_reasons(prediction) - {("unmeasured_inputs", None)}} == {"a"}
    assert math.isfinite(prediction.targets["y"].value)


@pytest.mark.slow
def test_steady_set_point_raises_nothing():
    levels = [20, 21, 20.5, 21, 20] + [20.5] * 15
    readings = [override_values([row], c=levels[n // 20])[0] for n, row in enumerate(READINGS)]
    predictions = SensorHarness().stream(readings, RESULTS)
    assert not any(name == "c" for item in predictions[100:] for _, name in get_reasons(item))


@pytest.mark.slow
def test_out_of_distribution_combination_is_detected():
    twins = [
        override_values([row], c=row["values"]["a"] + 0.01 * (n % 3))[0]
        for n, row in enumerate(READINGS)
    ]
    harness = SensorHarness().load(twins, RESULTS)
    assert harness.predict(values={"a": 101.5, "c": 101.5}).status == "good"
    assert harness.predict(values={"a": 101.5, "c": 98.5}).reasons[0].code == "unfamiliar_inputs"


def test_interval_widens_with_missing_or_unfamiliar_input_and_with_age(harness):
    baseline = harness.write(READINGS[200]).prediction
    assert get_width(harness.predict(values={"a": None})) > 2 * get_width(baseline)
    assert get_width(harness.predict(values={"a": 107, "b": 57})) > get_width(baseline)
    again = [row | {"time": format_hour(2000 + n)} for n, row in enumerate(READINGS[150:201])]
    later = harness.write(again).prediction
    assert get_width(later) > get_width(baseline)
    assert ("overdue_results", None) in get_reasons(later)


def test_status_ages_with_the_clock_and_the_value_does_not(harness):
    soon, late = (harness.predict(now=START + hours * HOUR) for hours in (200, 300))
    assert (soon.status, late.status) == ("good", "bad")
    assert ("stale_input", "a") in get_reasons(late)
    assert late.targets["y"].value == soon.targets["y"].value


@pytest.mark.slow
def test_persistent_bias_and_low_skill_add_reasons():
    harness = SensorHarness(model={"kind": "global", "penalty": 50, "sigma2": 20, "lags": 0})
    harness.load(READINGS[:300], RESULTS[:300])
    shifted = [override_values([row], y=row["values"]["y"] + 4)[0] for row in RESULTS[300:]]
    seen = {
        code for item in harness.stream(READINGS[300:], shifted) for code, _ in get_reasons(item)
    }
    assert {"bias", "low_skill"} <= seen


@pytest.mark.parametrize("slip", [10, 0.1])
def test_misplaced_decimal_point_is_suspect_and_has_little_effect(harness, slip):
    harness.stream(
        READINGS[200:201], override_values(RESULTS[200:201], y=RESULTS[200]["values"]["y"] * slip)
    )
    result, prediction = (record.body for record in harness.records[-2:])
    assert is_suspect(
        result["value"], prediction["value"], prediction["lower"], prediction["upper"]
    )
    assert not is_suspect(
        RESULTS[200]["values"]["y"], prediction["value"], prediction["lower"], prediction["upper"]
    )
    after = harness.write(READINGS[201]).prediction
    assert after.targets["y"].value == pytest.approx(RESULTS[201]["values"]["y"], abs=0.4)
    assert get_width(after) < 1


@pytest.mark.slow
def test_stoppage_gives_no_value_and_leaves_no_trace():
    values = []
    for junk in (1.0, 7.0):
        harness = SensorHarness(**SPEC, running_when={"input": "a", "above": 50})
        harness.load(READINGS[:100], RESULTS[:100])
        stop = (
            override_values(READINGS[100:110], a=-junk, b=junk),
            override_values(RESULTS[100:110], y=junk),
        )
        stopped = harness.stream(*stop)[-1]
        assert (stopped.status, stopped.targets["y"].value) == ("bad", None)
        assert ("stopped", "a") in get_reasons(stopped)
        after = harness.stream(READINGS[110:116], RESULTS[110:116])
        assert ("restarting", None) in get_reasons(after[0])
        assert after[-1].status == "good"
        assert (len(harness.window), harness.summary.counts.waiting) == (106, 0)
        values.append(after[-1].targets["y"].value)
    assert values[0] == pytest.approx(values[1], abs=1e-6)


@pytest.mark.parametrize("name", ["a", None])
def test_exclusion_keeps_a_fault_out_and_can_be_lifted(name):
    exclusion = Exclusion("e", name, START + 40 * HOUR, START + 59 * HOUR)
    values = []
    for junk in (3.0, 900.0):
        readings = READINGS[:40] + override_values(READINGS[40:60], a=junk) + READINGS[60:100]
        harness = SensorHarness(model={"kind": "local", "penalty": 50, "sigma2": 20, "lags": 0})
        before = harness.load(readings, RESULTS[:100]).predict_value()
        harness.apply(ExclusionAdded(exclusion, NOW))
        values.append(harness.predict_value())
        harness.apply(ExclusionLifted("e", NOW))
        assert harness.predict_value() == pytest.approx(before, abs=1e-6)
        assert abs(values[-1] - before) > 1e-3
    assert values[0] == pytest.approx(values[1], abs=1e-6)


def test_explanation_points_at_the_input_that_matters(harness):
    prediction = harness.predict(values={"a": 102, "b": 50, "c": 22}, explain=True).targets["y"]
    contributions = prediction.explanation.contributions
    assert contributions["a"] == pytest.approx(2, abs=0.5)
    assert abs(contributions["c"]) < 0.2
    results = {row["time"]: row["values"]["y"] for row in RESULTS}
    assert all(results[item.time] == item.value for item in prediction.explanation.samples)
    assert prediction.probability_above > 0.95 > 0.05 > prediction.probability_below


def test_what_if_names_a_bad_value(harness):
    with pytest.raises(BadInputError, match="zz: unknown input"):
        harness.predict(values={"zz": 1})
    with pytest.raises(BadInputError, match="a: NaN"):
        harness.predict(values={"a": math.nan})


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("readings", "results"),
    [
        (READINGS[:40], override_values(RESULTS[:40], y=3.0)),
        (override_values(READINGS[:40], a=7.1), RESULTS[:40]),
        (
            [override_values([r], a=1e9 + 1e-6 * (n % 2))[0] for n, r in enumerate(READINGS[:40])],
            RESULTS[:40],
        ),
        (override_values(READINGS[:40], a=1, b=2, c=3), override_values(RESULTS[:40], y=0.0)),
        (drop_input(READINGS[:40], "c"), RESULTS[:40]),
    ],
    ids=["constant target", "constant input", "nearly constant", "identical rows", "silent input"],
)
def test_degenerate_data_gives_a_finite_prediction_after_five_results(kind, readings, results):
    harness = SensorHarness(model={"kind": kind})
    assert get_reasons(harness.predict()) == {("no_readings", None)}
    predictions = harness.stream(readings, results)
    for early in predictions[:5]:
        assert (early.status, early.targets["y"].value) == ("bad", None)
        assert ("too_few_results", None) in get_reasons(early)
    actual = [row["values"]["y"] for row in results]
    for prediction in (item.targets["y"] for item in predictions[5:]):
        assert prediction.lower <= prediction.value <= prediction.upper < math.inf
        assert min(actual) - 5 < prediction.value < max(actual) + 5


@pytest.mark.parametrize("seed", range(3))
def test_interval_recovers_coverage_from_wrong_std_and_heavy_tails(seed):
    random, calibration, hits = np.random.default_rng(seed), ConformalIntervals(), []
    for error in random.standard_t(3, 3000) * np.repeat([1, 20, 0.5], 1000):
        lower, upper = calibration.compute_interval(0.0, 1.0)
        hits.append(lower <= error <= upper)
        calibration.update(error, 0.0, 1.0, covered=hits[-1])
    assert all(0.86 < np.mean(third) < 0.94 for third in np.split(np.array(hits), 3))
