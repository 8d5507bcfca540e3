"""Common input faults, on simulated plants with default settings."""

import numpy as np
import pytest
from scipy.signal import lfilter

from tapcast.schema.batch import Batch
from tapcast.schema.times import HOUR, MINUTE, SECOND
from tapcast.sensor.predictor.intervals import ConformalIntervals
from tapcast.sensor.sensor import Sensor
from tests.support.sensor_harness import (
    FIXED,
    NOW,
    START,
    SensorHarness,
    format_hour,
    generate_plant_data,
    get_reasons,
)

AUTO = {"kind": "auto"}
TRAINING_COUNT = 300  # hours of history


def simulate_slow_plant(count=400, seed=1):
    """Simulate y from the recent mean of `a` and, weakly, `b`. Input `c` has no effect."""
    random = np.random.default_rng(seed)
    x = lfilter([0.6], [1, -0.8], random.normal(size=(count, 3)), axis=0)
    y = 10 + lfilter([0.3], [1, -0.85], x[:, 0]) + 0.3 * x[:, 1] + 0.05 * random.normal(size=count)
    readings = [
        {"time": format_hour(row), "values": dict(zip("abc", (values + 100).tolist(), strict=True))}
        for row, values in enumerate(x)
    ]
    return readings, [
        {"time": format_hour(row), "values": {"y": y[row].item()}} for row in range(count)
    ]


READINGS, RESULTS = simulate_slow_plant()


@pytest.fixture(scope="module")
def snapshot():
    return (
        SensorHarness(model=AUTO)
        .load(READINGS[:TRAINING_COUNT], RESULTS[:TRAINING_COUNT])
        .sensor.to_snapshot()
    )


def restore_sensor(snapshot):
    harness = SensorHarness(model=AUTO)
    harness.sensor = Sensor.restore(snapshot)
    return harness


@pytest.fixture
def harness(snapshot):
    return restore_sensor(snapshot)


def override_values(rows, **values):
    return [row | {"values": row["values"] | values} for row in rows]


def get_statuses(predictions):
    return [item.targets["y"].status for item in predictions]


def get_width(prediction):
    return prediction.targets["y"].upper - prediction.targets["y"].lower


def assert_status_recovers(harness, first):
    """Assert that from row `first` the status is degraded, then `good` within 32 steps and
    accurate.
    """
    predictions = harness.stream(READINGS[first : first + 60], RESULTS[first : first + 60])
    assert get_statuses(predictions)[0] != "good"
    assert get_statuses(predictions)[32:].count("good") >= 25
    observed = [
        prediction.lower <= result["values"]["y"] <= prediction.upper
        for item, result in zip(predictions, RESULTS[first:], strict=False)
        if (prediction := item.targets["y"]).status == "good"
    ]
    assert np.mean(observed) >= 0.8
    return predictions


@pytest.mark.slow
def test_outage_lowers_status_throughout_the_lookback_window(harness):
    baseline = get_width(harness.predict())
    first = assert_status_recovers(harness, TRAINING_COUNT + 12)[0]
    assert ("recent_gap", "a") in get_reasons(first)
    assert ("recent_gap", "c") not in get_reasons(first)
    assert get_width(first) > 3 * baseline


def test_backfill_restores_status_immediately(harness):
    assert harness.write(READINGS[TRAINING_COUNT + 12]).prediction.status != "good"
    assert harness.write(READINGS[TRAINING_COUNT : TRAINING_COUNT + 12]).accepted == 12
    assert harness.predict().status == "good"


@pytest.mark.slow
@pytest.mark.parametrize("idle", [0.0, 92.0])
def test_a_shutdown_needs_no_running_when(harness, idle):
    noise = np.random.default_rng(0).normal(size=(12, 3)) * 0.01
    for row, offsets in zip(READINGS[TRAINING_COUNT:], noise, strict=False):
        stopped = override_values([row], **dict(zip("abc", (idle + offsets).tolist(), strict=True)))
        assert harness.write(stopped).prediction.status != "good"
    assert_status_recovers(harness, TRAINING_COUNT + 12)


def poll_every_ten_seconds(harness, first_hour, hours, *, hang_from=np.inf):
    """Write inputs that update each minute, varying around the hourly history's last values."""
    ticks = np.arange(hours * 360)
    moves = lfilter(
        [0.1], [1, -0.995], np.random.default_rng(2).normal(size=(len(ticks), 3)), axis=0
    )
    values = 100 + moves[np.minimum(ticks, hang_from).astype(int) // 6 * 6]
    times = START + first_hour * HOUR + ticks * 10 * SECOND
    harness.sensor.write(Batch.from_arrays("abc", times, values), NOW)
    return int(times[-1]), values


def test_flatline_is_detected_when_polling_is_faster_than_the_instruments():
    harness = SensorHarness(model=AUTO)
    _, values = poll_every_ten_seconds(harness, 0, 40)
    harness.write_lab_results(
        [
            {"time": format_hour(n / 2), "values": {"y": values[n * 180, 0].item()}}
            for n in range(80)
        ]
    )
    harness.tune()
    assert harness.predict().status == "good"
    poll_every_ten_seconds(harness, 40, 1, hang_from=300)  # for its last ten minutes
    prediction = harness.predict()
    assert (prediction.status, prediction.targets["y"].value) == ("bad", None)
    assert {("hung_inputs", None), ("stuck_input", "a")} <= get_reasons(prediction)


def test_flatline_threshold_follows_current_sampling_interval(harness):
    poll_every_ten_seconds(harness, TRAINING_COUNT, 2, hang_from=600)  # for its last twenty minutes
    assert ("hung_inputs", None) in get_reasons(harness.predict())


def test_staleness_threshold_follows_current_sampling_interval(harness):
    assert harness.predict(now=START + (TRAINING_COUNT + 1) * HOUR).status == "good"
    last, _ = poll_every_ten_seconds(harness, TRAINING_COUNT, 2)
    assert harness.predict(now=last + 20 * SECOND).status == "good"
    assert harness.predict(now=last + 2 * MINUTE).status == "bad"


def test_hourly_history_stays_in_the_window_once_the_source_is_fast():
    harness = SensorHarness()
    harness.load(
        READINGS[:100],
        [row | {"time": format_hour(n + 0.5)} for n, row in enumerate(RESULTS[:100])],
    )
    poll_every_ten_seconds(harness, 100, 3)
    harness.write_lab_results(
        [{"time": format_hour(100 + n / 20), "values": {"y": 10 + n % 7 / 9}} for n in range(50)]
    )
    assert len(harness.window) == 149  # the very first reading had no pace yet


@pytest.mark.parametrize("gross", [0.0, -3.0, 2000.0, 32767.0])
def test_gross_input_is_never_good_and_is_excluded_from_training(snapshot, gross):
    clean, harness = restore_sensor(snapshot), restore_sensor(snapshot)
    rows = slice(TRAINING_COUNT, TRAINING_COUNT + 12)
    readings = READINGS[rows]
    expected = clean.stream(readings, RESULTS[rows])[-1].targets["y"]
    readings[2:4] = override_values(readings[2:4], a=gross)
    predictions = harness.stream(readings, RESULTS[rows])
    assert all(("out_of_range_input", "a") in get_reasons(item) for item in predictions[2:4])
    assert np.nanmax(np.abs(harness.window.samples.x)) < 110
    near = (expected.upper - expected.lower) / 2
    assert predictions[-1].targets["y"].value == pytest.approx(expected.value, abs=near)


def test_gross_reading_does_not_affect_other_samples_at_the_same_time():
    readings, results = generate_plant_data(81)
    harness = SensorHarness(model=FIXED | {"lags": 0}).load(readings[:80], results[:80])
    taps = [readings[80] | {"id": 1}, *override_values([readings[80] | {"id": 2}], a=32767.0)]
    harness.write(taps)
    harness.write_lab_results(results[80] | {"id": 1})
    assert harness.window.samples.x[-1].tolist() == [*readings[80]["values"].values()]


def test_gross_value_during_a_stop_is_replaced_regardless_of_batching():
    readings, results = generate_plant_data(86)
    readings[80:81] = override_values(readings[80:81], a=32767.0)
    readings[81:85] = override_values(readings[81:85], c=14.0)
    harness = SensorHarness(running_when={"input": "c", "above": 15}).load(
        readings[:80], results[:80]
    )
    harness.stream(readings[80:], results[80:])
    rebuilt = Sensor.restore(harness.sensor.to_snapshot()).predictors["y"].get_window()
    assert harness.window.samples.x[-1].tolist() == rebuilt.samples.x[-1].tolist()
    assert readings[79]["values"]["a"] in harness.window.samples.x[-1]


@pytest.mark.slow
@pytest.mark.parametrize("level", [0.0, 2000.0], ids=["a real zero", "twenty-fold"])
def test_persistent_gross_input_is_accepted_for_training(level):
    readings, results = generate_plant_data(360)
    for reading, result in zip(readings[300:], results[300:], strict=True):
        reading["values"]["b"] += level - 50
        result["values"]["y"] += 3
    harness = SensorHarness(model=AUTO).load(readings[:300], results[:300])
    predictions = harness.stream(readings[300:], results[300:])
    assert "good" not in get_statuses(predictions[:8])
    assert np.nanmin(np.abs(harness.window.samples.x[-1] - level)) < 5
    assert predictions[-1].targets["y"].value == pytest.approx(results[-1]["values"]["y"], abs=1)


def test_missing_most_explained_variance_gives_bad_status(harness):
    lesser, most = harness.predict(values={"b": None}), harness.predict(values={"a": None})
    assert (lesser.status, get_reasons(lesser)) == ("uncertain", {("bad_input", "b")})
    assert (most.status, get_reasons(most)) == (
        "bad",
        {("bad_input", "a"), ("unmeasured_inputs", None)},
    )


def test_one_fresh_input_does_not_mask_stale_inputs(harness):
    harness.write(
        [{"time": format_hour(TRAINING_COUNT + n), "values": {"c": 100 + n / 9}} for n in range(2)]
    )
    assert harness.predict(now=START + (TRAINING_COUNT + 3) * HOUR).status == "bad"


def test_fault_in_ignored_input_is_listed_without_lowering_status(harness):
    prediction = harness.write(
        override_values(READINGS[TRAINING_COUNT : TRAINING_COUNT + 1], c=None)
    ).prediction
    assert (prediction.status, prediction.reasons) == ("good", [])
    assert harness.sensor.describe(START + TRAINING_COUNT * HOUR).health.inputs["c"].problems == [
        "bad_input"
    ]


@pytest.mark.slow
def test_nearly_empty_input_does_not_lower_status():
    readings = [*override_values(READINGS[:2], d=1.0), *READINGS[2:]]
    harness = SensorHarness(inputs=[*"abcd"], model=AUTO).load(
        readings[:TRAINING_COUNT], RESULTS[:TRAINING_COUNT]
    )
    assert (
        get_statuses(harness.stream(readings[TRAINING_COUNT:], RESULTS[TRAINING_COUNT:])).count(
            "good"
        )
        >= 95
    )


@pytest.mark.slow
def test_missing_redundant_input_does_not_lower_status():
    wobble = np.random.default_rng(3).normal(0, 0.01, len(READINGS)).tolist()
    twins = [
        override_values([row], c=row["values"]["b"] + d)[0]
        for row, d in zip(READINGS, wobble, strict=True)
    ]
    harness = SensorHarness(model=AUTO).load(twins[:TRAINING_COUNT], RESULTS[:TRAINING_COUNT])
    assert harness.predict(values={"b": None}).status == "good"
    assert harness.predict(values={"b": None, "c": None}).status != "good"


def test_readings_that_lag_behind_the_lab_are_not_current(harness):
    harness.write_lab_results(RESULTS[TRAINING_COUNT + 2])
    assert harness.write(READINGS[TRAINING_COUNT]).prediction.status == "good"
    harness.write_lab_results(RESULTS[TRAINING_COUNT + 3])
    assert get_reasons(harness.write(READINGS[TRAINING_COUNT + 1]).prediction) == {
        ("readings_behind", None)
    }


def test_gross_result_lowers_status_until_the_next_result(harness):
    results = [
        *override_values(RESULTS[TRAINING_COUNT : TRAINING_COUNT + 1], y=200.0),
        *RESULTS[TRAINING_COUNT + 1 : TRAINING_COUNT + 3],
    ]
    predictions = harness.stream(READINGS[TRAINING_COUNT : TRAINING_COUNT + 3], results)
    assert [get_reasons(item) for item in predictions] == [set(), {("gross_result", None)}, set()]


@pytest.mark.slow
@pytest.mark.parametrize("stamped", [{}, {"stamped": "reported"}], ids=["undeclared", "reported"])
def test_intervals_allow_for_delayed_polled_lab_tag(stamped):
    harness = SensorHarness(model=AUTO, targets={"y": stamped}, lab_delay="4h")
    observed = []
    for row in range(4, 160):
        prediction = harness.write(READINGS[row]).prediction.targets["y"]
        harness.write_lab_results(
            [RESULTS[row - 4] | {"time": format_hour(row + poll / 20)} for poll in range(20)]
        )
        harness.tune()
        if row >= 60 and prediction.status == "good":
            observed.append(prediction.lower <= RESULTS[row]["values"]["y"] <= prediction.upper)
    assert len(observed) > 50
    assert np.mean(observed) >= 0.85


def test_intervals_allow_for_a_slow_lab_from_the_start():
    """With autocorrelated errors, the current scale would overstate what was known at prediction
    time.
    """
    hits = []
    for seed in range(10):
        errors = lfilter([0.3], [1, -0.95], np.random.default_rng(seed).normal(size=400))
        intervals, prediction = ConformalIntervals(), []
        for row, error in enumerate(errors):
            if (available := row - 24) >= 0:
                intervals.update(
                    errors[available],
                    0.0,
                    1.0,
                    covered=prediction[available],
                    times=(available, available - 24),
                )
            lower, upper = intervals.compute_interval(0.0, 1.0)
            prediction.append(lower <= error <= upper)
        hits += prediction[100:]
    assert np.mean(hits) > 0.86


@pytest.mark.slow
def test_negative_value_from_often_failing_analyser_lowers_status():
    """Its periods near zero are too frequent to be gross errors, so they widened the training
    range.
    """
    failed = [
        override_values([row], a=0.2 + n % 3 / 10)[0] for n, row in enumerate(READINGS[100:120])
    ]
    harness = SensorHarness(model=AUTO).load(
        [*READINGS[:100], *failed, *READINGS[120:TRAINING_COUNT]], RESULTS[:TRAINING_COUNT]
    )
    prediction = harness.write(
        override_values(READINGS[TRAINING_COUNT : TRAINING_COUNT + 1], a=-0.3)
    ).prediction
    assert ("out_of_range_input", "a") in get_reasons(prediction)
