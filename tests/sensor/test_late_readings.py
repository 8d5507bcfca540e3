"""Data that arrives after its period is downsampled: a second gateway's buffer, and results
by id.
"""

import numpy as np
import pytest

from tapcast.schema.batch import Batch
from tapcast.schema.items import check_items
from tapcast.schema.times import DAY, HOUR, MINUTE, SECOND
from tapcast.sensor.sensor import Sensor
from tests.support.sensor_harness import (
    NOW,
    START,
    SensorHarness,
    generate_plant_data,
    get_write_counts,
)


def generate_signal(times):
    return 100 + np.sin((times - START) / (3 * HOUR))


def send(harness, name, times, source, size=4000):
    batches = (times[start : start + size] for start in range(0, len(times), size))
    receipts = [
        harness.sensor.write(
            Batch.from_arrays([name], batch_times, generate_signal(batch_times)[:, None]),
            NOW,
            source=source,
        )
        for batch_times in batches
    ]
    harness.update_spec()
    assert not any(receipt.rejected for receipt in receipts)
    return sum(receipt.accepted for receipt in receipts)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("time_range", "gap", "size"), [(40 * MINUTE, SECOND // 50, 250), (8 * DAY, 5 * SECOND, 4000)]
)
def test_late_readings_from_second_gateway_are_merged_into_the_means(time_range, gap, size):
    harness, times = SensorHarness(inputs=["a", "b"]), np.arange(START, START + time_range, gap)
    gateway_times = times[::10] + 7000
    missing = (gateway_times > START + time_range // 16) & (
        gateway_times < START + time_range * 15 // 16
    )
    send(harness, "b", gateway_times[gateway_times <= START + time_range // 16], "west")
    send(harness, "a", times, "east")
    send(harness, "b", gateway_times[gateway_times >= START + time_range * 15 // 16], "west")
    assert send(harness, "b", gateway_times[missing], "west", size) == missing.sum()

    readings, snapshot = harness.sensor.history.readings, harness.sensor.to_snapshot()
    assert len(readings.rows) < 50_000
    rows = np.arange(10, len(readings.rows))
    stamps = readings.rows.times[rows]
    assert readings.mask_fresh(rows, stamps, np.array([2 * MINUTE] * 2)).all()
    expected = np.repeat(generate_signal(stamps)[:, None], 2, axis=1)
    np.testing.assert_allclose(
        readings.get_forward_filled().value[rows], expected, atol=time_range / DAY / 150
    )

    assert harness.replay_log().to_snapshot() == snapshot
    harness.sensor = Sensor.restore(snapshot)
    assert send(harness, "b", gateway_times, "west") == send(harness, "a", times, "east") == 0
    assert harness.sensor.to_snapshot() == snapshot


@pytest.mark.parametrize("keys", [{}, {"on_change": True}, {"category": True}])
@pytest.mark.parametrize(("lead", "filled"), [(1000, 3.0), (-1000, 2.0)])
def test_newer_of_late_and_downsampled_value_is_forward_filled(keys, lead, filled):
    harness, changed = SensorHarness(inputs={"a": {}, "b": keys}), START + 1003 * SECOND + 5000

    def set_to(value, time):
        batch = Batch.from_arrays(["b"], np.array([time]), np.array([[value]]))
        assert harness.sensor.write(batch, NOW, source="west").accepted == 1

    set_to(1.0, START)
    set_to(3.0, changed)
    send(harness, "a", START + SECOND * np.arange(30_000), "east")
    set_to(2.0, changed - lead)
    assert harness.sensor.history.readings.get_latest_values()["b"][0] in (filled, f"{filled:g}")


def test_result_id_resolves_after_twelve_hours_of_downsampling():
    harness, times = SensorHarness(inputs=["a"]), START + SECOND * np.arange(50_000)
    ids = [str(n) for n in range(len(times))]
    harness.sensor.write(Batch.from_arrays(["a"], times, generate_signal(times)[:, None], ids), NOW)
    harness.sensor = Sensor.restore(harness.sensor.to_snapshot())
    assert get_write_counts(harness.write_lab_results({"id": 5003, "values": {"y": 1.0}})) == (
        1,
        0,
        0,
        0,
    )
    assert harness.window.times.tolist() == [times[5003]]


def test_lagging_source_clock_lowers_status():
    readings, results = generate_plant_data(62)
    harness = SensorHarness().load(readings[:60], results[:60])

    def get_status(row, lateness):
        batch, _ = check_items([readings[row]], harness.sensor.spec, lab=False)
        return harness.sensor.write(batch, START + row * HOUR + lateness).prediction.status

    assert (get_status(60, SECOND), get_status(61, 8 * HOUR)) == ("good", "bad")
