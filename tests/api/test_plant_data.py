"""Held lab tags, gross values, reused ids, wrong clocks and second gateways, through a server."""

import random

import pytest

from tapcast.schema.times import parse_time
from tests.support.api import (
    assert_problem,
    format_row_time,
    make_inputs,
    make_lab_result,
    make_reading,
)

POLL = 5 / 600  # five seconds, in rows


def post(http, path, items):
    response = http.post(path, json=items)
    assert response.status_code == 200, response.text
    return response.json()


def post_gateway_values(http, items, source="east"):
    values = [
        {"id": name, "v": value, "t": parse_time(item["time"]) // 1000}
        for item in items
        for name, value in item["values"].items()
    ]
    return post(http, f"/v1/gateways/kepware?source={source}", {"values": values})


def list_results(http, path):
    return http.get(f"{path}/lab-results", params={"limit": 10_000}).json()["items"]


def list_corrections(http, path):
    changes = http.get(f"{path}/changes").json()["items"]
    return [entry for change in changes for entry in change.get("corrections", ())]


def get_reason_codes(prediction):
    return {(reason["code"], reason["input"]) for reason in prediction["reasons"]}


@pytest.fixture
def loaded(http, create):
    """Makes a sensor with 100 readings and a result for every sixth, so one an hour."""

    def make(**changes):
        path = create(**changes)
        post(http, f"{path}/readings", [make_reading(row) for row in range(100)])
        post(http, f"{path}/lab-results", [make_lab_result(row) for row in range(0, 100, 6)])
        return path

    return make


def make_polled_results(start, value, count):
    return [
        {"time": format_row_time(start + poll * POLL), "values": {"y": value}}
        for poll in range(count)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 7, 500])
@pytest.mark.parametrize("call", ["readings", "lab-results", "gateway"])
def test_a_polled_lab_tag_is_one_result_for_each_value(http, loaded, call, size):
    path, polls = (
        loaded(),
        make_polled_results(98, 9.5, 20) + make_polled_results(98 + 20 * POLL, 10.5, 20),
    )
    for _ in range(2):
        parts = [polls[start : start + size] for start in range(0, len(polls), size)]
        receipts = [
            post_gateway_values(http, part)
            if call == "gateway"
            else post(http, f"{path}/{call}", part)
            for part in parts
        ]
        assert [entry["value"] for entry in list_results(http, path)[17:]] == [9.5, 10.5]
        assert sum(entry["collapsed"] for entry in receipts) == 38
        assert http.get(path).json()["counts"]["lab_results"] == 19
    name = path.rpartition("/")[2]
    assert f'outcome="collapsed",sensor="{name}"}} 76.0' in http.get("/metrics").text


def test_a_tag_that_was_polled_from_the_start_leaves_only_its_results(http, create):
    path = create()
    for row in range(0, 60, 6):
        value = make_lab_result(row)["values"]
        rows = [row + tenth / 10 for tenth in range(60)]
        items = [
            {"time": format_row_time(entry), "values": make_inputs(entry) | value} for entry in rows
        ]
        post(http, f"{path}/readings", items)
    assert [entry["time"] for entry in list_results(http, path)] == [
        format_row_time(row) for row in range(0, 60, 6)
    ]
    assert http.get(path).json()["counts"]["window"] == 10


def test_a_withdrawn_value_does_not_come_back_while_its_tag_holds_it(http, loaded):
    path, polls = loaded(), make_polled_results(98, 9.5, 20)
    post_gateway_values(http, polls[:10])
    assert http.delete(f"{path}/lab-results/{format_row_time(98)}").status_code == 204
    post_gateway_values(http, polls[10:])
    assert [entry["withdrawn"] for entry in list_results(http, path)[17:]] == [True]


def test_distinct_ids_and_every_value_keep_quick_repeats(http, loaded):
    by_id, every = loaded(), loaded(targets={"y": {"every_value": True}})
    polls = make_polled_results(98, 9.5, 20)
    post(http, f"{by_id}/lab-results", [entry | {"id": n} for n, entry in enumerate(polls)])
    post(http, f"{every}/lab-results", polls)
    assert len(list_results(http, by_id)) == len(list_results(http, every)) == 17 + 20


def test_a_result_stamped_when_reported_was_sampled_a_lab_delay_before(http, create):
    path = create(targets={"y": {"stamped": "reported", "lab_delay": "30min"}, "z": {}})
    item = {"time": format_row_time(10), "values": make_inputs(10) | {"y": 1.0, "z": 2.0}}
    assert [post(http, f"{path}/readings", item)["duplicates"] for _ in range(2)] == [0, 1]
    assert [(r["target"], r["time"]) for r in list_results(http, path)] == [
        ("y", format_row_time(7)),
        ("z", format_row_time(10)),
    ]


@pytest.mark.slow
def test_failed_probe_zeros_are_flagged_and_not_trained_on_but_count_in_means(http, create):
    path = create()
    for row in range(66):
        value = 0 if row >= 60 and row != 63 else 1490 + sum(make_inputs(row).values())
        item = {"time": format_row_time(row), "values": make_inputs(row) | {"y": value}}
        predicted = post(http, f"{path}/readings", item)["prediction"]["targets"]["y"]
    assert predicted["value"] == pytest.approx(1490 + sum(make_inputs(65).values()), abs=1)
    assert [entry["value"] for entry in list_results(http, path) if entry["gross"]] == [0] * 5
    means = http.get(
        f"{path}/history", params={"average": "1h", "from": format_row_time(60)}
    ).json()["items"]
    assert means[0]["targets"]["y"]["lab_results"] == 6


@pytest.fixture
def taps(http, create):
    """A sensor with a tap every two hours for twelve days, numbered from 0."""
    path = create()
    post(http, f"{path}/readings", [make_reading(12 * tap) | {"id": tap} for tap in range(144)])
    items = [{"id": tap, "values": make_lab_result(12 * tap)["values"]} for tap in range(144)]
    post(http, f"{path}/lab-results", items)
    return path


def list_results_by_id(http, path, tap):
    return [
        (entry["time"], entry["value"])
        for entry in list_results(http, path)
        if entry["id"] == str(tap)
    ]


def test_a_reused_id_with_no_time_is_a_new_reading(http, taps):
    old, new = ({"id": 0, "values": values} for values in (make_inputs(0), {"a": 5.9, "b": 5.9}))
    assert post(http, f"{taps}/readings", old)["duplicates"] == 1
    receipt = post(http, f"{taps}/readings", new)
    assert (receipt["accepted"], receipt["prediction"]["id"]) == (1, "0")
    assert post(http, f"{taps}/readings", [old, new])["duplicates"] == 2
    assert list_corrections(http, taps) == []


def test_a_result_just_before_its_reading_waits_for_it(http, taps):
    old, new = ({"id": 0, "values": {"y": value}} for value in (11.0, 10.25))
    assert post(http, f"{taps}/lab-results", old)["duplicates"] == 1
    assert post(http, f"{taps}/lab-results", new)["waiting"] == 1
    post(http, f"{taps}/readings", make_reading(12 * 144) | {"id": 0})
    assert post(http, f"{taps}/lab-results", [old, new])["duplicates"] == 2
    assert list_results_by_id(http, taps, 0) == [
        (format_row_time(0), 11.0),
        (format_row_time(12 * 144), 10.25),
    ]


def test_a_result_that_no_new_reading_came_for_is_ambiguous_and_joins_none(http, taps):
    late = {"id": 0, "values": {"y": 10.25}}
    post(http, f"{taps}/lab-results", late)
    assert [entry["ambiguous"] for entry in http.get(taps).json()["waiting"]] == [False]
    post(
        http, f"{taps}/readings", [make_reading(12 * tap) | {"id": tap} for tap in range(144, 152)]
    )
    post(http, f"{taps}/readings", make_reading(12 * 152) | {"id": 0})
    assert post(http, f"{taps}/lab-results", late)["duplicates"] == 1
    assert [entry["ambiguous"] for entry in http.get(taps).json()["waiting"]] == [True]
    assert list_results_by_id(http, taps, 0) == [(format_row_time(0), 11.0)]


def test_recent_sample_is_corrected_by_id_and_old_one_by_force_or_withdrawal(http, taps):
    items = [{"id": 130, "values": {"y": 10.1}}, {"id": 1, "values": {"y": 10.2}, "force": True}]
    assert post(http, f"{taps}/lab-results", items)["corrected"] == 2
    assert http.delete(f"{taps}/lab-results/0").status_code == 204
    assert list_results(http, taps)[0]["withdrawn"]


def test_an_id_that_looks_like_a_time_withdraws_nothing(http, create):
    path = create(timezone="UTC")
    post(http, f"{path}/lab-results", make_lab_result(48))
    for key in ("20240101-08", "20240101T08", "2024-01-01_08"):
        assert key in assert_problem(http.delete(f"{path}/lab-results/{key}"), 404)
    assert not list_results(http, path)[0]["withdrawn"]


def test_one_target_or_one_id_of_a_time_is_withdrawn_alone(http, create):
    path = create(targets=["y", "z"])
    items = [
        {"time": format_row_time(0), "id": entry, "values": {"y": 1, "z": 2}}
        for entry in (None, "s")
    ]
    post(http, f"{path}/lab-results", items)
    assert http.delete(f"{path}/lab-results/s?target=z").status_code == 204
    assert http.delete(f"{path}/lab-results/{format_row_time(0)}?id=&target=y").status_code == 204
    assert "'x'" in assert_problem(http.delete(f"{path}/lab-results/s?target=x"), 404)
    withdrawn = {
        (entry["id"], entry["target"]) for entry in list_results(http, path) if entry["withdrawn"]
    }
    assert withdrawn == {("s", "z"), (None, "y")}
    assert http.get(path).json()["counts"]["lab_results"] == 2


@pytest.mark.parametrize(
    "time", ["2199-01-01T00:00:00Z", format_row_time(50.5), format_row_time(99)]
)
def test_write_without_a_latest_reading_returns_the_same_prediction_as_get(http, loaded, time):
    path = loaded()
    predicted = post(http, f"{path}/readings", {"time": time, "values": make_inputs(99)})[
        "prediction"
    ]
    asked = http.get(f"{path}/prediction").json()
    assert predicted["status"] == asked["status"] == "bad"
    assert get_reason_codes(predicted) == get_reason_codes(asked)


def make_readings_after_clock_jump(offset=0):
    """Return eight more hours of readings, from a clock that has jumped back eight hours."""
    return [
        {"time": format_row_time(row - 48 + offset), "values": make_inputs(row)}
        for row in range(100, 147)
    ]


@pytest.mark.parametrize("offset", [0, 0.37])
@pytest.mark.parametrize("size", [1, 47])
def test_a_gateway_whose_clock_jumps_back_changes_no_reading(http, create, size, offset):
    path, items = create(), make_readings_after_clock_jump(offset)
    post_gateway_values(http, [make_reading(row) for row in range(100)])
    receipts = [
        post_gateway_values(http, items[start : start + size]) for start in range(0, 47, size)
    ]
    assert list_corrections(http, path) == []
    assert http.get(path).json()["counts"]["readings"] == 100
    assert {entry["code"] for receipt in receipts for entry in receipt["rejected"]} == {
        "clock_jump"
    }


@pytest.mark.parametrize("size", [1, 47])
def test_writes_after_a_backward_clock_jump_are_rejected(http, loaded, size):
    path, items = loaded(), make_readings_after_clock_jump()
    for start in range(0, 47, size):
        post(http, f"{path}/readings", items[start : start + size])
    assert list_corrections(http, path) == []
    forced = post(http, f"{path}/readings", [item | {"force": True} for item in items])
    assert forced["corrected"] == 47


@pytest.mark.parametrize(
    ("rows", "correct_values"),
    [
        ([40], lambda row: make_inputs(row + 500)),
        ([10, 30, 50, 70], lambda row: make_inputs(row + 500)),
        (range(100), lambda row: make_inputs(row) | {"a": make_inputs(row + 500)["a"] + 3}),
        (range(100), lambda row: {name: 1.8 * x + 32 for name, x in make_inputs(row).items()}),
    ],
    ids=["a reading", "several readings", "a column", "every unit"],
)
def test_deliberate_corrections_are_accepted(http, loaded, rows, correct_values):
    items = [{"time": format_row_time(row), "values": correct_values(row)} for row in rows]
    assert post(http, f"{loaded()}/readings", items)["corrected"] == len(rows)


@pytest.mark.slow
def test_a_gateways_buffer_fills_its_own_outage(http, create):
    create()
    post_gateway_values(
        http, [make_reading(row) for row in range(100) if row != 20 and not 40 <= row < 80]
    )
    for row in (20, *range(40, 80)):
        assert post_gateway_values(http, [make_reading(row)])["accepted"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("lag", [0, 0.5])
def test_source_conflict_is_flagged_only_while_both_are_live_and_disagree(http, create, lag):
    path, noise = create(), random.Random(0)
    past = [(format_row_time(row), make_inputs(row / 20)) for row in range(-130, 0)]
    items = [{"time": time, "values": x | {"y": x["a"] + x["b"]}} for time, x in past]
    post(http, f"{path}/readings", items)

    def send_from_both_sources(row, error):
        """Send a reading from each gateway. The second's `a` is off by `error`, or absent
        if None.
        """
        reason_codes = []
        for source, time, off in (("east", row, 0), ("west", row + lag, error)):
            if off is not None:
                values = make_inputs(time / 20)
                values["a"] += off + noise.gauss(0, 0.002)
                assert not post_gateway_values(
                    http, [{"time": format_row_time(time), "values": values}], source
                )["rejected"]
                predicted = http.get(f"{path}/prediction").json()
                reason_codes.append(("conflicting_sources", "a") in get_reason_codes(predicted))
                assert ("conflicting_sources", "b") not in get_reason_codes(predicted)
        return reason_codes

    assert not any(any(send_from_both_sources(row, 0)) for row in range(30))
    assert all([all(send_from_both_sources(row, 3)) for row in range(30, 40)][2:])
    assert [any(send_from_both_sources(row, None)) for row in range(40, 46)][3:] == [False] * 3
