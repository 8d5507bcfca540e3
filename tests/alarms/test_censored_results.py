"""Results such as "<0.1" and ">1.5" in each entry point, in storage and in alarms."""

import json

import pytest

from tapcast.audit.results import read_joined_results
from tapcast.audit.validity import ResultValidity
from tapcast.gateways import PARSERS
from tapcast.gateways.points import ParserOptions
from tapcast.schema.censoring import parse_censored_value
from tapcast.schema.events import ResultWithdrawn
from tapcast.schema.items import check_items
from tapcast.schema.spec import parse_spec
from tapcast.schema.times import EARLIEST, LATEST, format_time
from tapcast.sensor.alarms.messages import describe_condition
from tapcast.tables.arguments import build_file_options
from tapcast.tables.dataset import read_dataset
from tapcast.tables.requests import split_into_requests
from tests.support.alarm_harness import (
    SPEC,
    apply_command,
    create_hourly_sensor,
    list_recovered_sensors,
    send_results,
)


def read_last_result(harness):
    validity = harness.runtime.run_query(
        "bf1", lambda sensor, _: ResultValidity.from_history(sensor.history)
    )
    *_, joined = read_joined_results(harness.runtime.store, "bf1", validity, EARLIEST, LATEST)
    result = joined.to_lab_result()
    return result["qualifier"], result["reporting_limit"], result["value"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<0.1", ("<0.1", 0.05)),
        (" ≥ 5 ", (">5", 5)),
        ("＜１e-3", ("<0.001", 0.0005)),
        ("<=−2", ("<-2", -2)),
        *((text, None) for text in ["0.1", "<", "<LOD", "<<1", "<nan", ">1e999", "<1_0", 1.5]),
    ],
)
def test_parsing(text, expected):
    parsed = parse_censored_value(text)
    assert (parsed and (str(parsed), parsed.substitute)) == expected


def test_only_a_target_may_be_censored():
    items = [{"values": {"a": "<1"}}, {"values": {"y": ">1e300"}}, {"values": {"a": 1, "y": "<1"}}]
    batch, rejected = check_items(items, parse_spec(SPEC), lab=False)
    assert [(item.index, item.code) for item in rejected] == [(0, "bad_value"), (1, "bad_value")]
    assert (batch.qualifiers, batch.values[0, -1]) == ({"y": ["<"]}, 0.5)


def test_a_qualifier_is_part_of_the_value_in_corrections_and_resends(harness):
    create_hourly_sensor(harness)
    for value, expected in [
        (">12", (">", 12, 12)),
        (12, (None, None, 12)),
        (">12", (None, None, 12)),  # a resend
        ("<24", ("<", 24, 12)),
        (12, ("<", 24, 12)),  # a resend
    ]:
        send_results(harness, (1, "1", value))
        assert read_last_result(harness) == expected
    changes = [item.body for item in harness.runtime.read_records("bf1", "change").records]
    corrections = [entry for change in changes for entry in change.get("corrections", ())]
    assert [(entry["old"], entry["new"]) for entry in corrections] == [(">12", 12), (12, "<24")]
    tables = [sensor.history.results.rows for sensor in list_recovered_sensors(harness)]
    for table in tables:
        assert [*table.qualifiers.values()] == ["<"]
        assert table.previous_qualifiers == tables[0].previous_qualifiers
    apply_command(harness, lambda now: ResultWithdrawn("1", now))
    assert read_last_result(harness) == ("<", 24, 12)


def test_a_waiting_result_keeps_its_qualifier(harness):
    create_hourly_sensor(harness)
    send_results(harness, (None, "S7", "<20"))
    assert harness.runtime.get_view("bf1").summary.waiting[-1].values == {"y": "<20"}
    harness.runtime.feed([{"id": "S7", "time": format_time(harness.clock.now), "values": {"a": 5}}])
    assert read_last_result(harness) == ("<", 20, 10)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (">12", ["limit_high"]),
        (">11", []),
        ("<8", ["limit_low"]),
        ("<9", []),  # its substitute is below the low limit
        ("<30", []),  # its substitute is above the high limit
    ],
)
def test_a_range_is_a_breach_only_if_all_of_it_is_past_the_limit(harness, value, expected):
    create_hourly_sensor(harness)
    send_results(harness, (1, "1", value))
    assert [alarm.condition.kind for alarm in harness.alarms] == expected
    for alarm in harness.alarms:
        assert describe_condition(alarm.condition, None, "en").endswith(f" is {value}.")


@pytest.mark.parametrize(("value", "expected"), [("<10", "normal"), ("<20", None), (">10", None)])
def test_a_range_ends_a_breach_only_if_all_of_it_is_inside(harness, value, expected):
    create_hourly_sensor(harness)
    send_results(harness, (30, "1", 19))
    send_results(harness, (1, "2", value))
    assert harness.alarm_outcomes == [("limit_high", expected)]


@pytest.mark.parametrize(("is_good", "expected"), [(True, (">", 12.5, 12.5)), (False, None)])
def test_a_gateway_sends_a_censored_result(harness, is_good, expected):
    create_hourly_sensor(harness)
    previous, now = read_last_result(harness), harness.clock.now
    values = [{"id": "y", "v": ">12.5", "q": is_good, "t": now // 1000}]
    points = PARSERS["kepware"](json.dumps({"values": values}).encode(), ParserOptions(now))
    assert harness.runtime.write_tags("kepware", points).rejected == []
    assert read_last_result(harness) == (expected or previous)


def test_a_file_keeps_the_qualifiers_of_its_targets(tmp_path):
    path = tmp_path / "data.csv"
    cells = ["<1,0.3", "7,<0.1", "3,", "9,≥ 1.5", "4,0.7"]
    lines = [f"2024-01-01T0{hour}:00:00Z,{row}" for hour, row in enumerate(cells)]
    path.write_text("\n".join(["time,a,y", *lines]))
    dataset = read_dataset(build_file_options(path, {}, "readings"), parse_spec(SPEC))
    values = [item["values"] for items in split_into_requests(dataset) for item in items]
    assert [item["y"] for item in values if "y" in item] == [0.3, "<0.1", ">1.5", 0.7]
    assert values[0]["a"] == 0.5
