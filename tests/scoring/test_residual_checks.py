"""Interval bounds, and status reasons raised while results contradict the predictions."""

import numpy as np
import pytest

from tapcast.schema.spec import parse_spec
from tapcast.sensor.predictor.target_range import TimeSeriesTargetRange
from tests.support.sensor_harness import SensorHarness, generate_plant_data

READINGS, RESULTS = generate_plant_data(260)
TRUTH = np.round([item["values"]["y"] for item in RESULTS], 2)
AUTO = {"kind": "auto"}


def build_results(values):
    return [row | {"values": {"y": float(y)}} for row, y in zip(RESULTS, values, strict=False)]


def mask_with_reason(predictions, code):
    return [any(reason.code == code for reason in item.reasons) for item in predictions]


def get_widths(predictions):
    return np.array([item.targets["y"].upper - item.targets["y"].lower for item in predictions])


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("factor", [1.3, 1000])
def test_two_large_misses_add_missed_results_reason(frozen, factor):
    harness = SensorHarness(model=AUTO).load(READINGS[:100], RESULTS[:100])
    harness.update_spec(frozen=frozen)
    prediction = harness.stream(READINGS[100:103], build_results(TRUTH * factor)[100:103])
    assert mask_with_reason(prediction, "missed_results") == [False, False, True]


def test_frozen_sensor_is_uncertain_until_results_return_inside_intervals():
    harness = SensorHarness(model=AUTO).load(READINGS[:100], RESULTS[:100])
    harness.update_spec(frozen=True)
    shifted = TRUTH + 1.0 * (np.arange(len(TRUTH)) < 120)
    flags = mask_with_reason(
        harness.stream(READINGS[100:130], build_results(shifted)[100:130]), "missed_results"
    )
    assert all(flags[2:21])
    assert not any(flags[25:])


@pytest.mark.slow
@pytest.mark.parametrize(("start", "stop"), [(0, 24), (40, 160)])
def test_equal_results_give_sane_intervals_then_and_afterwards(start, stop):
    values = TRUTH.copy()
    values[start:stop] = 9.5
    prediction = SensorHarness(model=AUTO, window=100).stream(READINGS, build_results(values))
    assert get_widths(prediction[5:]).min() >= 0.01 - 1e-9
    assert get_widths(prediction[5:]).max() <= 2 * np.ptp(values)
    assert all(mask_with_reason(prediction[stop - 3 : stop + 3], "flat_target"))
    assert not any(mask_with_reason(prediction[stop + 10 :], "flat_target"))
    assert 0.25 < np.median(get_widths(prediction[-30:])) < 1.2  # the lab's noise alone needs 0.33
    good = [
        (item.targets["y"], y)
        for item, y in zip(prediction[stop:], values[stop:], strict=True)
        if item.status == "good"
    ]
    assert np.mean([item.lower <= y <= item.upper for item, y in good]) >= 0.85


def build_target_range(values, **target):
    spec = parse_spec({"inputs": ["a"], "targets": {"y": target}})
    return TimeSeriesTargetRange.from_results("y", spec, np.array(values, float))


@pytest.mark.parametrize(
    ("values", "step"),
    [
        (TRUTH, 0.01),
        (np.float32(TRUTH.round(1)), 0.1),
        (5 * (3 * TRUTH).round(), 5),
        ([0.5] * 30, 0.1),
        ([0] * 30, 1),
    ],
)
def test_no_interval_is_narrower_than_the_lab_resolution(values, step):
    middle = float(values[0])
    bounded = build_target_range(values).clamp(middle, middle - 1e-9, middle + 1e-9)
    assert 0.999 * step < bounded.upper - bounded.lower < 1.5 * step


def test_a_target_that_was_never_negative_stops_at_0_unless_the_value_is_well_below():
    positive = TRUTH - TRUTH.min()
    assert build_target_range(positive).clamp(0.1, -0.2, 0.4) == (0.1, 0, pytest.approx(0.4), True)
    assert build_target_range(positive).clamp(-0.05, -0.35, 0.25) == (
        0,
        0,
        pytest.approx(0.25),
        True,
    )
    assert build_target_range(positive - 1).clamp(0.1, -0.2, 0.4).lower == pytest.approx(-0.2)
    outliers = build_target_range(positive).clamp(-2.7, -3, -2.4)
    assert (outliers.value, outliers.is_plausible) == (-2.7, False)


def test_value_clamped_to_valid_range_is_flagged_implausible():
    bounded = build_target_range(TRUTH, valid_max=15).clamp(40, 39, 41)
    assert (bounded.value, bounded.is_plausible) == (15, False)
