"""Time-weighted means, and memory that stays bounded."""

import numpy as np
import pytest

from tapcast.schema.batch import BAD, Batch
from tapcast.schema.parameters import SamplingPlan
from tapcast.schema.prediction import Query
from tapcast.schema.times import HOUR, SECOND
from tapcast.sensor.predictor.alignment import TimeSeriesAlignment
from tapcast.sensor.predictor.features import HistoryView
from tapcast.sensor.sensor import Sensor
from tapcast.sensor.timeseries import results as results_module
from tapcast.sensor.timeseries.downsampling import RAW_ROW_COUNT
from tests.support.sensor_harness import (
    NOW,
    START,
    SensorHarness,
    format_hour,
    generate_plant_data,
    get_write_counts,
)


@pytest.mark.parametrize("seed", range(5))
def test_history_view_matches_per_second_reference(seed):
    random = np.random.default_rng(seed)
    seconds = np.r_[0, np.sort(random.choice(np.arange(1, 600), 150, replace=False))]
    cells = random.normal(size=(151, 3))
    cells[1:][random.random((150, 3)) < 0.3] = np.nan
    cells[1:][random.random((150, 3)) < 0.1] = BAD
    harness = SensorHarness(inputs={name: {"max_age": "12s"} for name in "abc"})
    for rows in np.array_split(random.permutation(151), 12):
        harness.sensor.write(
            Batch.from_arrays("abc", START + seconds[rows] * SECOND, cells[rows]), NOW
        )
    filled, usable = np.empty((600, 3)), np.empty((600, 3), bool)
    for second, column in np.ndindex(600, 3):
        reports = np.flatnonzero((seconds <= second) & ~np.isnan(cells[:, column]))
        filled[second, column] = next(v for v in cells[reports[::-1], column] if v != BAD)
        usable[second, column] = (
            cells[reports[-1], column] != BAD and second - seconds[reports[-1]] <= 12
        )
    history, cutoffs = harness.sensor.history, np.arange(100, 600, 7)
    aligned = TimeSeriesAlignment(history.readings, 0).join(
        START + cutoffs * SECOND, [""] * len(cutoffs), np.full(3, 12 * SECOND)
    )
    plan = SamplingPlan(tuple("abc"), 10 * SECOND, 0, {})
    past = HistoryView(history.readings, history.get_usable_results("y"), plan, aligned, None)
    mask = np.where(usable[cutoffs], 1, np.nan)
    means = np.array([filled[cutoff - 90 : cutoff - 20].mean(axis=0) for cutoff in cutoffs])
    np.testing.assert_allclose(
        past.compute_means(np.array([9.0]), np.array([2.0]))[:, 0], means * mask
    )
    np.testing.assert_array_equal(
        past.get_values_at(np.array([3.0]))[:, 0], filled[cutoffs - 30] * mask
    )


def generate_one_hertz_readings(count, size):
    """Return a sensor that received `count` readings at 1 Hz in batches, with a result each
    hour.
    """
    seconds = np.arange(count)
    wave = np.sin(seconds / 9000)
    cells = np.column_stack([wave, np.cos(seconds / 4000), np.full(count, np.nan), wave + 5])
    cells[[0, 5003], 2] = 10, 20
    cells[seconds % 3600 != 1800, 3] = np.nan
    harness = SensorHarness(
        inputs={"a": {}, "b": {}, "c": {"on_change": True}}, model={"kind": "auto"}
    )
    batch = Batch.from_arrays("abcy", START + seconds * SECOND, cells)
    for start in range(0, count, size):
        harness.sensor.write(batch[start : start + size], NOW)
    return harness


@pytest.mark.slow
def test_fast_readings_are_downsampled_and_keep_a_full_window():
    harness = generate_one_hertz_readings(400_000, 5_000)
    readings = harness.sensor.history.readings
    assert len(readings.rows) < 2 * RAW_ROW_COUNT
    assert (len(harness.window), harness.summary.counts.readings) == (111, 400_000)
    assert harness.predict_value() == pytest.approx(np.sin(399_999 / 9000) + 5, abs=0.1)
    assert set(readings.get_forward_filled().value[: len(readings.rows), 2]) == {10, 20}
    [rejection] = harness.write({"time": format_hour(3.0001), "values": {"a": 1}}).rejected
    assert (rejection.code, "downsampled" in rejection.reason) == ("too_old", True)
    restored = Sensor.restore(harness.sensor.to_snapshot()).predict(Query())
    assert restored.targets["y"].value == pytest.approx(harness.predict_value(), abs=1e-6)


@pytest.mark.slow
def test_downsampling_does_not_depend_on_batching():
    rows = [
        generate_one_hertz_readings(70_000, size).sensor.history.readings.rows
        for size in (777, 9000)
    ]
    np.testing.assert_array_equal(rows[0].times, rows[1].times)
    np.testing.assert_array_equal(rows[0].values, rows[1].values)


def test_slow_readings_are_never_downsampled():
    harness, count = SensorHarness(), 30_000
    harness.sensor.write(
        Batch.from_arrays("a", NOW - np.arange(count)[::-1] * HOUR, np.ones((count, 1))), NOW
    )
    assert get_write_counts(
        harness.write({"time": "2022-09-01T00:30:00Z", "values": {"a": 2}})
    ) == (
        1,
        0,
        0,
        0,
    )


def test_frequent_target_does_not_push_out_a_rare_one(monkeypatch):
    monkeypatch.setattr(results_module, "MAX_RESULTS", 50)
    monkeypatch.setattr(results_module, "_TRIM_CHUNK_SIZE", 10)
    readings, results = generate_plant_data(200)
    rare = [row | {"values": {"z": 1.0}} for row in results[::20]]
    harness = SensorHarness(targets=["y", "z"], window=40).load(readings, results + rare)
    assert [item.window for item in harness.summary.health.targets.values()] == [40, 10]
    receipt = harness.write_lab_results([results[0], rare[0]])
    assert ([item.code for item in receipt.rejected], receipt.duplicates) == (["too_old"], 1)


def test_older_history_can_be_loaded_before_downsampled_live_readings():
    harness = generate_one_hertz_readings(40_000, 5_000)
    readings, results = (
        [row | {"time": format_hour(n - 100)} for n, row in enumerate(items)]
        for items in generate_plant_data(90)
    )
    assert get_write_counts(harness.write(readings[:50])) == (50, 0, 0, 0)
    assert get_write_counts(harness.write(readings[50:] + results)) == (130, 0, 0, 0)
