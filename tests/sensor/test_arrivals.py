"""Late, early, resent, corrected and withdrawn items."""

import random

import numpy as np
import pytest

from tapcast.errors import NotFoundError
from tapcast.schema import limits
from tapcast.schema.events import ResultWithdrawn
from tapcast.schema.times import MINUTE, format_time
from tests.support.sensor_harness import (
    FIXED,
    NOW,
    SensorHarness,
    format_hour,
    generate_plant_data,
    get_write_counts,
)

ROW = {"a": 1.0, "b": 2.0, "c": 3.0}
PLAIN = FIXED | {"lags": 0}


def test_resent_batch_changes_nothing():
    readings, results = generate_plant_data(60)
    harness = SensorHarness().load(readings, results)
    before, logged = harness.sensor.to_snapshot(), len(harness.log)
    assert (
        get_write_counts(harness.write(readings))
        == get_write_counts(harness.write_lab_results(results))
        == (0, 0, 60, 0)
    )
    assert (harness.sensor.to_snapshot(), len(harness.log)) == (before, logged)


def test_corrected_value_stays_a_duplicate_unless_forced():
    harness = SensorHarness()
    harness.write({"id": 7, "time": format_hour(0), "values": ROW})
    first, second = ({"id": "7", "values": {"y": y}} for y in (0.4, 0.5))
    fates = [
        get_write_counts(harness.write_lab_results(item))
        for item in (first, second, first, first | {"force": True})
    ]
    assert fates == [(1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0), (0, 1, 0, 0)]
    assert harness.window.samples.y.tolist() == [0.4]
    assert harness.summary.counts.lab_results == 1
    changes = [record.body["change"] for record in harness.records if record.kind == "change"]
    assert changes == ["spec", "lab result corrected", "lab result corrected"]


def test_items_of_one_batch_are_taken_in_order():
    items = [{"time": format_hour(0), "values": {"a": a}} for a in (1, 2, 1, 2, 3)]
    harness = SensorHarness()
    assert get_write_counts(harness.write(items)) == (1, 2, 2, 0)
    assert harness.summary.health.inputs["a"].value == 3


def test_withdrawn_result_leaves_the_window_and_stays_out():
    readings, results = generate_plant_data(30)
    harness = SensorHarness(model=PLAIN).load(readings, results)
    never_had_it = SensorHarness(model=PLAIN).load(readings, results[:10] + results[11:])
    harness.apply(ResultWithdrawn(format_hour(10), NOW))
    assert get_write_counts(harness.write_lab_results(results[10])) == (0, 0, 1, 0)
    assert harness.predict_value() == pytest.approx(never_had_it.predict_value(), abs=1e-7)
    with pytest.raises(NotFoundError, match="no lab result"):
        harness.apply(ResultWithdrawn("nonesuch", NOW))


def test_withdrawal_brings_an_older_sample_back_into_a_full_window():
    harness = SensorHarness(window=10).load(*generate_plant_data(30))
    harness.apply(ResultWithdrawn(format_hour(29), NOW))
    assert [format_time(time) for time in harness.window.times] == [
        format_hour(n) for n in range(19, 29)
    ]


@pytest.mark.parametrize(
    "key", [{"id": "t9"}, {"time": format_hour(9)}, {"id": "t9", "time": format_hour(8.1)}]
)
def test_result_before_its_reading_waits(key):
    readings, results = generate_plant_data(10)
    readings = [reading | {"id": f"t{n}"} for n, reading in enumerate(readings)]
    harness = SensorHarness().load(readings[:9], results[:9])
    assert get_write_counts(harness.write_lab_results({**key, "values": {"y": 9.0}})) == (
        0,
        0,
        0,
        1,
    )
    assert (harness.summary.counts.waiting, len(harness.window)) == (1, 9)
    harness.write(readings[9] | key)
    assert (harness.summary.counts.waiting, harness.window.samples.y[-1]) == (0, 9.0)
    assert get_write_counts(harness.write_lab_results({**key, "values": {"y": 9.0}})) == (
        0,
        0,
        1,
        0,
    )


def test_result_between_continuous_readings_is_trained_on_immediately():
    readings, results = generate_plant_data(10)
    harness = SensorHarness().load(readings, results)
    assert get_write_counts(
        harness.write_lab_results({"time": format_hour(9.2), "values": {"y": 9.0}})
    ) == (1, 0, 0, 0)
    assert len(harness.window) == 11


def test_reused_sample_id_is_a_new_item():
    harness = SensorHarness()
    for n in (0, 1):
        harness.write({"id": 1, "time": format_hour(n), "values": ROW})
        assert get_write_counts(harness.write_lab_results({"id": 1, "values": {"y": 5.0}})) == (
            1,
            0,
            0,
            0,
        )
    assert len(harness.window) == 2


def test_reading_with_an_id_and_no_time_is_recognised():
    harness, item = SensorHarness(), {"id": "x", "values": ROW}
    assert [get_write_counts(harness.write(item)) for _ in range(2)] == [(1, 0, 0, 0), (0, 0, 1, 0)]


def test_items_with_neither_id_nor_time_are_all_kept():
    harness = SensorHarness()
    for _ in range(2):
        assert get_write_counts(harness.write([{"values": ROW | {"y": 1.0}}] * 3)) == (3, 0, 0, 0)
    assert len(harness.window) == 6


def test_samples_with_equal_times_keep_separate_inputs():
    harness = SensorHarness(model={"kind": "global", "penalty": 1, "sigma2": 1, "lags": 0})
    taps = [{"id": n, "time": format_hour(0), "values": ROW | {"a": n, "y": n}} for n in (2, 1, 3)]
    harness.write(taps)
    assert harness.window.samples.x[:, 0].tolist() == harness.window.samples.y.tolist() == [1, 2, 3]


def test_result_inside_a_reading_is_applied_after_the_prediction():
    readings, results = generate_plant_data(41)
    prediction = []
    for y in (5.0, 15.0):
        harness = SensorHarness().load(readings[:40], results[:40])
        item = {"time": format_hour(40), "values": readings[40]["values"] | {"y": y}}
        prediction.append(harness.write(item).prediction.targets["y"].value)
        assert harness.window.samples.y[-1] == y
    assert prediction[0] == prediction[1]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_order_batching_and_resending_do_not_change_the_window(seed):
    readings, results = generate_plant_data(90, seed)
    readings[70]["values"]["b"] = None
    del readings[75]["values"]["a"]
    spec = {"window": 40, "model": {"kind": "auto"}, "horizon": f"{seed % 2}h"}
    ordered, shuffled = (SensorHarness(**spec).load(readings[:50], results[:50]) for _ in range(2))
    ordered.write(readings[50:])
    ordered.write_lab_results(results[50:])
    rng = random.Random(seed)
    items = (readings[50:] + results[50:]) * 2
    rng.shuffle(items)
    while items:
        size = rng.randint(1, 9)
        shuffled.write(items[:size])
        del items[:size]
    assert shuffled.window.times.tolist() == ordered.window.times.tolist()
    np.testing.assert_array_equal(shuffled.window.samples.x, ordered.window.samples.x)
    assert shuffled.predict_value() == pytest.approx(ordered.predict_value(), abs=1e-6)


def test_backfilled_readings_recompute_their_samples():
    readings, results = generate_plant_data(80)
    whole = SensorHarness(model=PLAIN).load(readings, results)
    harness = SensorHarness(model=PLAIN).load(readings[:30] + readings[60:], results)
    assert harness.summary.counts.waiting == 27  # the last reading is held for three hours
    harness.write(readings[30:60])
    assert harness.summary.counts.waiting == 0
    assert harness.predict_value() == pytest.approx(whole.predict_value(), abs=1e-7)


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ({"values": {"a": float("nan")}}, "a: NaN"),
        ({"values": {"a": float("inf")}}, "a: infinity"),
        ({"values": {"a": 10**400}}, "error code"),
        ({"values": {"a": "n/a"}}, "a: 'n/a' is not a number"),
        ({"values": {"a": True}}, "a: True is not a number"),
        ({"values": {"aa": 1}}, "aa: unknown input; did you mean 'a'"),
        ({"values": {}}, "values"),
        ({"value": ROW}, "unknown key 'value'"),
        ({"values": ROW, "time": "2024-02-30T00:00:00Z"}, "not an RFC 3339 time"),
        ({"values": ROW, "time": "2024-02-03T00:00:00"}, "no timezone"),
        ({"values": ROW, "time": "0001-01-01T00:00:00+08:00"}, "between the years"),
        ({"values": ROW, "time": format_time(NOW + 6 * MINUTE)}, "ahead of the server"),
        ({"values": ROW, "id": 1.5}, "id:"),
        ([], "must be an object"),
    ],
)
def test_invalid_item_is_rejected_without_affecting_others(item, message):
    receipt = SensorHarness().write([{"time": format_hour(0), "values": ROW}, item])
    [rejection] = receipt.rejected
    assert (receipt.accepted, rejection.index) == (1, 1)
    assert message in rejection.reason


def test_invalid_value_does_not_reject_other_values():
    harness = SensorHarness()
    receipt = harness.write({"time": format_hour(0), "values": ROW | {"b": "n/a"}})
    assert (receipt.accepted, len(receipt.rejected)) == (1, 1)
    assert [item.value for item in harness.summary.health.inputs.values()] == [1.0, None, 3.0]


def test_ambiguous_local_time_requires_an_offset():
    harness = SensorHarness(timezone="Europe/Berlin")
    times = ("2024-10-27T02:30:00", "2024-07-01T12:00:00")
    receipt = harness.write([{"time": time, "values": ROW} for time in times])
    assert "clocks change" in receipt.rejected[0].reason
    assert receipt.prediction.time == "2024-07-01T10:00:00Z"


def test_waiting_results_are_limited(monkeypatch):
    monkeypatch.setattr(limits, "MAX_PENDING_RESULTS", 3)
    harness = SensorHarness()
    items = [{"id": n, "values": {"y": 1.0}} for n in range(5)]
    receipt = harness.write_lab_results(items)
    assert (receipt.waiting, [item.code for item in receipt.rejected]) == (3, ["too_many"] * 2)
    harness.apply(ResultWithdrawn("0", NOW))
    assert get_write_counts(harness.write_lab_results(items[1:4])) == (0, 0, 2, 1)


def test_samples_with_equal_times_get_separate_predictions():
    readings, results = generate_plant_data(41)
    harness = SensorHarness().load(readings[:40], results[:40])
    values = readings[40]["values"]
    first, second = (
        harness.write({"id": n, "time": format_hour(40), "values": values | {"a": a}}).prediction
        for n, a in ((9, 99), (10, 101))
    )
    assert (first.id, second.id, harness.predict().id) == ("9", "10", "10")
    assert second.targets["y"].value > first.targets["y"].value + 0.5


@pytest.mark.parametrize("early", [False, True])
def test_prediction_does_not_use_its_own_result(early):
    readings, results = generate_plant_data(41)
    reading, result = readings[40] | {"id": "x"}, {"id": "x", "values": {"y": 18.0}}
    blind, harness = (SensorHarness(model={"kind": "auto"}, window=20) for _ in range(2))
    expected = blind.load(readings[:40], results[:40]).write(reading).prediction.targets["y"].value
    harness.load(readings[:40], results[:40]).write(readings[39] | {"id": "w"})
    for item in (result, reading) if early else (reading, result):
        harness.write(item)
    assert harness.predict_value() == pytest.approx(expected, abs=1e-6)
    assert harness.summary.skill["y"].live == (0 if early else 1)


def test_calibration_joins_by_id_or_exact_time_only():
    harness = SensorHarness(ordered=False, lab_delay=None, model=PLAIN)
    harness.write_lab_results(
        [{"id": n, "time": format_hour(50 - n), "values": {"y": n}} for n in range(30)]
    )
    harness.write([{"id": n, "time": format_hour(n), "values": ROW | {"a": n}} for n in range(30)])
    assert get_write_counts(
        harness.write_lab_results({"time": format_hour(3.5), "values": {"y": 99}})
    ) == (0, 0, 0, 1)
    samples = harness.window.samples
    assert samples.x[:, 0].tolist() == samples.y.tolist() == list(range(30))[::-1]


def test_one_targets_late_result_leaves_anothers_ids_alone():
    readings, results = generate_plant_data(30)
    results = [row | {"id": f"t{n}"} for n, row in enumerate(results)]
    harness = SensorHarness(targets=["y", "z"]).load(readings, results)
    harness.write_lab_results({"time": format_hour(2.5), "values": {"z": 1.0}})
    ids = harness.window.ids
    assert ids == [row["id"] for row in results]
