"""Repeats that are true results, and gross values that turn out to be real."""

import numpy as np
import pytest

from tapcast.schema.batch import Batch
from tapcast.schema.events import ResultWithdrawn
from tapcast.sensor.timeseries.gross_errors import GrossResultDetector
from tests.support.data import require_real_data
from tests.support.real_cases import load_cases
from tests.support.sensor_harness import NOW, SensorHarness, format_hour, generate_plant_data


def build_series(values, start=0, gap=1):
    return [
        {"time": format_hour(start + n * gap), "values": {"y": y}} for n, y in enumerate(values)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize("before", [[], [0.7, 0.9, 0.6, 1.1, 0.8, 0.6]])
def test_weeks_at_a_detection_limit_lose_no_result(before, size):
    items, harness = build_series([*before, *[0.5] * 300, 0.6, 0.6, *[0.5] * 200]), SensorHarness()
    for start in range(0, len(items), size):
        assert harness.write_lab_results(items[start : start + size]).collapsed == 0
    assert harness.summary.counts.lab_results == len(items)


def test_true_repeats_count_again_once_the_polling_ends():
    harness = SensorHarness().load(*generate_plant_data(40))
    assert harness.write_lab_results(build_series([9.0] * 50, 40, 0.01)).collapsed == 49
    harness.write_lab_results(build_series([9.0] * 20, 42))
    assert harness.summary.counts.lab_results == 40 + 1 + 20


def test_polls_that_resume_after_an_outage_bring_no_result():
    harness = SensorHarness().load(*generate_plant_data(40))
    for item in build_series([9.0] * 10, 40, 0.01) + build_series([9.0] * 10, 52, 0.01):
        harness.write_lab_results(item)
    assert harness.summary.counts.lab_results == 41
    assert harness.replay_log().to_snapshot() == harness.sensor.to_snapshot()


@pytest.mark.parametrize("polls", [2, 4, 16])
def test_polled_stream_is_deduplicated_regardless_of_batching(polls):
    values = np.random.default_rng(polls).normal(10, 1, 30)
    items, singly, whole = (
        build_series(np.repeat(values, polls).tolist()),
        SensorHarness(),
        SensorHarness(),
    )
    whole.write_lab_results(items)
    for item in items:
        singly.write_lab_results(item)
    for harness in (singly, whole):
        assert harness.sensor.history.get_usable_results("y").values.tolist() == values.tolist()


@pytest.mark.slow
def test_the_real_cases_lose_no_result_and_have_no_gross_one():
    require_real_data("cases.json")
    for case in load_cases(None):
        harness, gross, results = SensorHarness(), GrossResultDetector(), case.history.results
        batch = Batch.from_arrays(["y"], results.times, results.values)
        harness.sensor.write(batch[np.r_[True, np.diff(batch.times) > 0]], results.times[-1])
        assert harness.summary.counts.lab_results == len(set(results.times)), case.name
        arrivals = range(1, len(results) + 1)
        assert not any(gross.mask_unconfirmed(case.actual[:n])[-1] for n in arrivals), case.name


def get_unconfirmed(harness):
    return harness.sensor.history.get_unconfirmed_results("y").values.tolist()


def test_twentyfold_excursion_is_accepted_once_confirmed():
    readings, results = generate_plant_data(63)
    harness = SensorHarness().load(readings, results[:60])
    harness.write_lab_results(build_series([200, 190], 60))
    assert (get_unconfirmed(harness), len(harness.window)) == ([200, 190], 60)
    harness.write_lab_results(build_series([215], 62))
    assert (get_unconfirmed(harness), harness.window.samples.y[-3:].tolist()) == (
        [],
        [200, 190, 215],
    )
    harness.apply(ResultWithdrawn(format_hour(62), NOW))
    assert (get_unconfirmed(harness), len(harness.window)) == ([200, 190], 60)


def test_persistent_zero_is_accepted():
    readings, _ = generate_plant_data(80)
    typical = np.random.default_rng(0).normal(100, 1, 60).tolist()
    harness = SensorHarness().load(readings, build_series(typical + [0] * 9))
    assert get_unconfirmed(harness) == [0] * 9
    harness.write_lab_results(build_series([0], 69))
    assert harness.window.samples.y[-10:].tolist() == [0] * 10
    harness.write_lab_results(build_series([100.5, 0, 99.5], 70))
    assert get_unconfirmed(harness) == [0]


def test_a_zero_among_the_first_results_is_found():
    values = np.r_[0, 0, np.random.default_rng(0).normal(1500, 20, 60), 0]
    assert np.flatnonzero(GrossResultDetector().mask_unconfirmed(values)).tolist() == [0, 1, 62]


def test_the_first_moves_after_a_flat_start_are_not_gross():
    values, gross = (
        np.r_[[2.0] * 40, np.random.default_rng(0).normal(2, 0.3, 40)],
        GrossResultDetector(),
    )
    assert not any(gross.mask_unconfirmed(values[: n + 1]).any() for n in range(len(values)))


@pytest.mark.parametrize("seed", range(20))
def test_gross_classification_depends_only_on_current_values(seed):
    rng, detector, values = np.random.default_rng(seed), GrossResultDetector(), np.empty(0)
    for _ in range(80):
        value = rng.choice([0, rng.normal(3000), rng.normal(1500, 20)], p=[0.15, 0.1, 0.75])
        index = len(values) if rng.random() < 0.8 else rng.integers(len(values) + 1)
        values = np.insert(values, index, [value] * rng.choice([1, 1, 1, 6]))
        values = values[:-1] if rng.random() < 0.1 else values
        assert (
            detector.mask_unconfirmed(values).tolist()
            == GrossResultDetector().mask_unconfirmed(values).tolist()
        )
