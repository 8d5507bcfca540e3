"""A clock that jumps back, and the legitimate writes that resemble one."""

import numpy as np
import pytest

from tapcast.sensor.sensor import Sensor
from tests.support.sensor_harness import SensorHarness, format_hour, generate_plant_data

READINGS = generate_plant_data(140)[0]


def load_readings(readings=READINGS[:100]):
    harness = SensorHarness()
    harness.write(readings)
    return harness


def get_stored_rows(sensor):
    rows = sensor.history.readings.rows
    return np.column_stack([rows.times, rows.values]).tolist()


def write_in_batches(harness, items, size, **options):
    """Write `items`, `size` at a time, and return the rejection codes."""
    batches = (items[start : start + size] for start in range(0, len(items), size))
    return [item.code for batch in batches for item in harness.write(batch, **options).rejected]


def shift_readings(readings, rows, hours):
    return [readings[row] | {"time": format_hour(row + hours)} for row in rows]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("size", [1, 2, 29])
@pytest.mark.parametrize("hours", [-30, -29.63])
def test_jump_changes_no_reading_until_it_is_forced(hours, size, seed):
    readings = generate_plant_data(140, seed)[0]
    harness, jumped = (
        load_readings(readings[:100]),
        shift_readings(readings, range(100, 129), hours),
    )
    assert write_in_batches(harness, jumped, size) == ["clock_jump"] * 29
    harness.write(readings[129])
    log_length = len(harness.log)
    assert write_in_batches(harness, jumped, size) == ["clock_jump"] * 29
    assert len(harness.log) == log_length
    expected = load_readings([*readings[:100], readings[129]])
    assert get_stored_rows(harness.sensor) == get_stored_rows(expected.sensor)
    receipt = harness.write([item | {"force": True} for item in jumped])
    assert receipt.accepted + receipt.corrected == 29


def test_jump_of_two_readings_is_not_released_when_the_clock_catches_up():
    harness = load_readings()
    write_in_batches(harness, shift_readings(READINGS, range(100, 104), -2), 1)
    assert get_stored_rows(harness.sensor)[:100] == get_stored_rows(load_readings().sensor)


@pytest.mark.parametrize("restart", ["none", "snapshot", "log", "challenger"])
def test_correction_that_resembles_a_jump_is_applied_with_the_next_reading(restart):
    harness = load_readings()
    correction = {"time": format_hour(40), "values": READINGS[100]["values"] | {"y": 9.5}}
    assert [item.code for item in harness.write(correction).rejected] == ["clock_jump"]
    assert get_stored_rows(harness.sensor) == get_stored_rows(load_readings().sensor)
    if restart == "snapshot":
        harness.sensor = Sensor.restore(harness.sensor.to_snapshot())
    elif restart == "log":
        harness.sensor = harness.replay_log()
    elif restart == "challenger":
        harness.start_challenger(window=50)
    assert harness.write(READINGS[100]).accepted == 1
    expected = load_readings([*READINGS[:40], correction, *READINGS[41:101]])
    for sensor in (harness.sensor, harness.replay_log()):
        assert get_stored_rows(sensor) == get_stored_rows(expected.sensor)
    assert harness.summary.counts.lab_results == 1


@pytest.mark.parametrize(("rows", "offset"), [([40], 0.05), ([40], 9), ([99], 1), (range(100), 1)])
def test_correction_is_applied_immediately(rows, offset):
    items = [
        READINGS[row] | {"values": {k: v + offset for k, v in READINGS[row]["values"].items()}}
        for row in rows
    ]
    assert load_readings().write(items).corrected == len(items)


def test_correction_of_a_gateways_reading_is_applied_immediately():
    harness = SensorHarness()
    harness.write(READINGS[:100], source="east")
    assert harness.write(shift_readings(READINGS, [100], -60)).corrected == 1


@pytest.mark.parametrize("size", [1, 50])
@pytest.mark.parametrize("missing", [range(40, 70), [97]])
def test_backfill_of_a_gap_is_accepted(missing, size):
    harness = load_readings([READINGS[row] for row in range(100) if row not in missing])
    assert not write_in_batches(harness, [READINGS[row] for row in missing], size)
    assert get_stored_rows(harness.sensor) == get_stored_rows(load_readings().sensor)


@pytest.mark.parametrize("size", [1, 50])
def test_backfill_between_regular_readings_is_stored(size):
    harness = load_readings(READINGS[:101:2])
    write_in_batches(harness, READINGS[1:100:2], size)
    harness.write(READINGS[101])
    assert get_stored_rows(harness.sensor) == get_stored_rows(load_readings(READINGS[:102]).sensor)


@pytest.mark.parametrize("options", [{}, {"source": "west"}], ids=["direct", "gateway"])
def test_second_source_with_offset_times_is_accepted(options):
    harness = load_readings()
    for row in range(100, 130):
        harness.write(READINGS[row])
        assert harness.write(shift_readings(READINGS, [row], -0.4), **options).accepted == 1
