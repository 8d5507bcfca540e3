"""Freeing the caches of old readings saves memory, and changes nothing else."""

import gc
import weakref

import numpy as np
import pytest

from tapcast.schema.batch import BAD, Batch
from tapcast.schema.events import Exclusion, ExclusionAdded
from tapcast.schema.spec import parse_spec
from tapcast.schema.times import MINUTE
from tapcast.sensor.modes import create_history
from tapcast.sensor.sensor import Sensor
from tapcast.sensor.timeseries import forward_fill
from tapcast.sensor.timeseries.rows import UNCHANGED
from tests.support.runtime import make_rows, start_runtime
from tests.support.sensor_harness import NOW, START, SensorHarness
from tests.support.stores import create_temporary_store

LOADED = 12_000  # readings, one a minute


def generate_minute_readings(first, stop):
    """Return readings, with a result for every tenth."""
    at = np.arange(first, stop)
    a, b, c = (np.sin(at / time_range) + np.sin(at * at) / 20 for time_range in (31, 47, 83))
    y = np.where(at % 10, np.nan, a + b / 2)
    return Batch.from_arrays("abcy", START + at * MINUTE, np.column_stack([a, b, c, y]))


def create_sensor_with_long_history(**spec):
    harness = SensorHarness(model={"kind": "auto"}, window=100, **spec)
    harness.sensor.write(generate_minute_readings(0, LOADED), NOW)
    harness.tune()
    return harness.sensor


@pytest.mark.parametrize("seed", range(8))
def test_forward_fill_is_unchanged_by_eviction(seed, monkeypatch):
    monkeypatch.setattr(forward_fill, "_MIN_EVICTED_ROWS", 1)
    random, names = np.random.default_rng(seed), ["a", "b", "late"]
    inputs = {"a": {"valid_max": 2}, "b": {}, "late": {}, "f": {"formula": "a / b"}}
    rule = {"input": "b", "above": 0.5}
    history = create_history(parse_spec({"inputs": inputs, "targets": ["y"], "running_when": rule}))
    history.add_exclusion(Exclusion("e", "a", START + 50 * MINUTE, START + 60 * MINUTE))
    readings = history.readings
    for stop in range(5, 200, 5):
        first = random.integers(stop - 4) if random.random() < 0.2 else stop - 5
        cells = random.choice([0, 1, 2, 3, np.nan, UNCHANGED, BAD], (5, 3))
        cells[:, 2] = cells[:, 2] if stop > 100 else np.nan
        readings.merge(
            Batch.from_arrays(names, START + np.arange(first, first + 5) * MINUTE, cells), "s"
        )
        whole, count = (
            create_history(history.spec, history.save()).readings.get_forward_filled(),
            len(readings.rows),
        )
        oldest = int(random.integers(count) if random.random() < 0.2 else count - 2)
        some = random.integers(oldest, count, 3)
        for index in (oldest, slice(oldest, None), some, (some, np.arange(3)), (oldest, 3)):
            for name in ("value", "good", "last_report_index", "last_change_index"):
                actual = getattr(readings.get_forward_filled(), name)[index]
                np.testing.assert_array_equal(actual, getattr(whole, name)[index])
        np.testing.assert_array_equal(
            readings.get_forward_filled().last_running_index, whole.last_running_index
        )
        readings._forward_fill_cache.evict_before(int(random.integers(count)))


@pytest.mark.slow
def test_compacted_sensor_predicts_identically_through_gaps_backfills_and_exclusions():
    plain = create_sensor_with_long_history()
    compacted, freed = Sensor.restore(plain.to_snapshot()), 0
    plain = Sensor.restore(plain.to_snapshot())
    for at in range(LOADED, LOADED + 200):
        batch = generate_minute_readings(*((at, at + 1) if at % 50 else (at - 9000, at - 8990)))
        batch.values[:, 0] = BAD if 20 < at % 100 < 40 else batch.values[:, 0] + (at % 50 == 0)
        if at % 170 == 0:
            for sensor in (plain, compacted):
                sensor.apply_command(
                    ExclusionAdded(Exclusion("e", "b", START, START + 9000 * MINUTE), NOW)
                )
        assert compacted.write(batch, NOW) == plain.write(batch, NOW)
        freed += compacted.compact()
    assert freed > 3
    assert compacted.to_snapshot() == plain.to_snapshot()


def test_writes_and_summaries_do_not_reload_evicted_rows():
    sensor = create_sensor_with_long_history()
    before = sensor.history.readings.nbytes - sensor.history.readings.rows.nbytes
    assert sensor.compact()
    for at in range(LOADED, LOADED + 30):
        assert sensor.write(generate_minute_readings(at, at + 1), NOW).prediction.status == "good"
        assert not sensor.describe(START + at * MINUTE).waiting
        assert not sensor.compact()
    assert sensor.history.readings.nbytes - sensor.history.readings.rows.nbytes < before / 4


def test_compacted_sensor_frees_readings_without_garbage_collection():
    sensor = create_sensor_with_long_history()
    assert sensor.compact()
    readings = weakref.ref(sensor.history.readings.rows)
    gc.disable()
    try:
        del sensor
        assert readings() is None
    finally:
        gc.enable()


@pytest.mark.slow
def test_service_compacts_automatically():
    with create_temporary_store("sqlite") as store, start_runtime(store.url) as runtime:
        runtime.create()
        runtime.feed(make_rows(0, 8000))
        assert not runtime.run_query("bf1", lambda sensor, _: sensor.compact())


def test_existing_forward_fill_view_stays_valid_after_reload():
    history = create_history(parse_spec({"inputs": ["a", "b", "c"], "targets": ["y"]}))
    readings = history.readings
    readings.merge(generate_minute_readings(0, 40_000), "s")
    readings.get_forward_filled()
    assert readings.evict_forward_filled(START + 4_100 * MINUTE)
    readings.merge(
        last := generate_minute_readings(40_000, 40_001), "s"
    )  # the cache now has room for every row
    values = readings.get_forward_filled().value
    np.testing.assert_array_equal(values[0], generate_minute_readings(0, 1).values[0, :3])
    np.testing.assert_array_equal(values[40_000], last.values[0, :3])
