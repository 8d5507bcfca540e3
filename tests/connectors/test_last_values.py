"""Times are in seconds here, which the code cannot tell from microseconds."""

import random

from asyncua import ua

from tapcast.connectors.clock import to_datetime
from tapcast.connectors.opcua.last_values import LastValues
from tapcast.connectors.opcua.samples import Sample, to_sample
from tapcast.schema.times import DAY


def add_sample(last_values, tag, time, value, now, **options):
    last_values.add_sample(
        Sample(time, tag, value, now), now, **{"is_result": False, "live": True, **options}
    )


def test_constant_tag_is_renewed_at_the_timestamps_of_changing_tags():
    last_values = LastValues({}, 100)
    add_sample(last_values, "steady", 1, 7.0, 100, live=False)
    add_sample(last_values, "moving", 1, 0.0, 100, live=False)
    add_sample(last_values, "moving", 108, 1.0, 109)
    last_values.drain()
    last_values.resend_values({"steady": 10, "moving": 10}, 109)
    assert last_values.drain()[0] == []
    last_values.resend_values({"steady": 10, "moving": 10}, 110)
    assert last_values.drain()[0] == [("steady", 108, 7.0)]
    last_values.resend_values({"steady": 10, "moving": 10}, 120)
    assert last_values.drain()[0] == [("steady", 120, 7.0), ("moving", 120, 1.0)]


def test_a_restart_changes_nothing_that_was_sent():
    last_values = LastValues({}, 100)
    add_sample(last_values, "x", 50, 7.0, 100, live=False)
    last_values.resend_values({"x": 10}, 110)
    last_values = LastValues(last_values.drain()[1], 200)
    add_sample(last_values, "x", 50, 7.0, 200, live=False)
    assert (last_values.drain()[0], last_values.get_source_time("x")) == ([], 50)


def test_backlog_values_are_not_renewed_at_the_current_time():
    now, last_values = 9 * DAY, LastValues({}, 0)
    add_sample(last_values, "x", 1, 1.0, now, live=False)
    add_sample(last_values, "x", 2, 2.0, now)
    last_values = LastValues(last_values.drain()[1], now)
    last_values.resend_values({"x": 10}, now + 100)
    assert last_values.drain()[0] == []
    add_sample(last_values, "x", now + 100, 3.0, now + 100)
    last_values.resend_values({"x": 10}, now + 200)
    assert last_values.drain()[0][-1] == ("x", now + 200, 3.0)


def test_last_node_value_is_sent_as_latest_regardless_of_timestamp():
    for seed in range(200):
        noise, last_values, stored, stamp = random.Random(seed), LastValues({}, 0), {}, 1000
        for now in range(1000, 1300, 4):
            if noise.random() < 0.3 or not stored:
                stamp = noise.choice([now, now - 1, now - 6, now - 500, now + 20, stamp])
                value = noise.choice([None, 1.0, 2.0, noise.random()])
                add_sample(last_values, "x", stamp, value, now)
            last_values.resend_values({"x": 10}, now)
            stored |= {time: item for _, time, item in last_values.drain()[0]}
            assert stored[max(stored)] == value


def test_missing_or_invalid_timestamps_fall_back_to_server_time():
    now, day = 10**15, DAY

    def convert_time(source=None, server=None):
        stamps = [item and to_datetime(item) for item in (source, server)]
        return to_sample(
            "x", ua.DataValue(ua.Variant.from_python(1.0), ua.StatusCode(), *stamps), now
        ).time

    assert convert_time(now - 5, now - 1) == now - 5
    assert (
        convert_time(None, now - 1)
        == convert_time(now + day, now - 1)
        == convert_time(-day, now - 1)
        == now - 1
    )
    assert convert_time() == now


def test_only_a_finite_number_or_text_of_good_quality_is_a_value():
    def convert_value(value, status=0):
        return to_sample(
            "x", ua.DataValue(ua.Variant.from_python(value), ua.StatusCode(status)), 1
        ).value

    assert [convert_value(1.5, 0x480), convert_value(True), convert_value("2.5")] == [
        1.5,
        1.0,
        "2.5",
    ]
    assert {convert_value(1.5, 0x40900000), convert_value(float("nan")), convert_value([1.0])} == {
        None
    }
