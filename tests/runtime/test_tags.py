import pytest

from tapcast.gateways.points import ParserOptions, Points
from tapcast.schema.times import HOUR, MINUTE
from tapcast.sensor.sensor import Sensor
from tests.support.runtime import START, make_rows, start_runtime
from tests.support.stores import create_temporary_store


def build_points(*values):
    """Build points from (tag or tags, minute, value[, quality]) tuples."""
    points, series = Points(ParserOptions(START + 5 * HOUR)), {}
    for index, (tags, minute, value, *quality) in enumerate(values):
        tags = (tags,) if isinstance(tags, str) else tags
        if tags not in series:
            series[tags] = points.add_series(tags)
        points.add(index, series[tags], START + minute * MINUTE, value, *(quality or [True]))
    return points


def get_input_health(runtime, name="bf1"):
    return runtime.get_view(name).summary.health.inputs


def test_a_value_goes_to_every_sensor_that_names_it_by_tag_or_else_by_name(runtime):
    runtime.create("plain")
    runtime.create("tagged", inputs={"t": {"tag": "a"}, "again": {"tag": "a"}, "b": {"tag": "B"}})
    receipt = runtime.write_tags(
        "kepware", build_points(("a", 0, 1.0), ("b", 0, 2.0), ("typo", 0, 3.0))
    )
    assert (receipt.accepted, receipt.unknown_tags) == (2, {"typo": 1})
    assert [part.value for part in get_input_health(runtime, "plain").values()] == [1.0, 2.0]
    assert [part.value for part in get_input_health(runtime, "tagged").values()] == [1.0, 1.0, None]


@pytest.mark.parametrize("runtime", [{}, {"batch_cells": 120}], indirect=True)
def test_tags_in_any_order_give_the_same_as_rows(runtime):
    runtime.create()
    values = [
        (name, minute, value)
        for minute, row in enumerate(make_rows(0, 80))
        for name, value in row["values"].items()
    ]
    assert runtime.write_tags("kepware", build_points(*reversed(values))).accepted == 80
    assert runtime.write_tags("kepware", build_points(*values)).duplicates == 80
    runtime.create("by rows")
    runtime.feed(make_rows(0, 80), "by rows")
    assert runtime.predict_what_if() == pytest.approx(runtime.predict_what_if("by rows"), abs=1e-7)


def test_bad_quality_marks_an_input_and_is_no_lab_result(runtime):
    runtime.create()
    values = ("a", 0, 1.0, False), ("y", 0, 1.0, False), ("b", 0, "n/a"), ("other", 0, "n/a")
    ((name, rejection),) = runtime.write_tags("kepware", build_points(*values)).rejected
    assert (name, rejection.index, rejection.reason) == ("bf1", 2, "b: 'n/a' is not a number")
    assert (get_input_health(runtime)["a"].value, runtime.get_counts().lab_results) == (None, 0)


def test_two_instruments_are_not_mixed_into_one_input(runtime):
    runtime.create()
    one, other = ("a", "bf1.a"), ("a", "bf2.a")
    receipt = runtime.write_tags(
        "telegraf", build_points((one, 0, 1.0), (other, 0, 2.0), ("b", 0, 3.0))
    )
    assert "'bf1.a' or 'bf2.a'" in receipt.rejected[0][1].reason
    assert [part.value for part in get_input_health(runtime).values()] == [None, 3.0]
    # A label that changes with time, such as the shift, is still one instrument.
    assert not runtime.write_tags("telegraf", build_points((one, 1, 1.0), (other, 2, 2.0))).rejected


def test_any_message_renews_the_on_change_inputs_of_its_own_source(url):
    with start_runtime(url, clock=lambda: START + 5 * HOUR) as runtime:
        runtime.create(inputs={"a": {"on_change": True, "max_age": "10min"}})
        runtime.write_tags("kepware", build_points(("a", 0, 1.0)))
        runtime.write_tags("telegraf", build_points(("other", 299, 1.0)))
        assert "stale_input" in get_input_health(runtime)["a"].problems
        receipt = runtime.write_tags("kepware", build_points(("other", 299, 1.0)))
        assert "stale_input" not in get_input_health(runtime)["a"].problems
        assert receipt.accepted == 0


def test_a_later_publication_of_old_values_renews_them_once(url):
    with start_runtime(url, clock=lambda: START + 5 * HOUR) as runtime:
        runtime.create(inputs={"a": {"on_change": True, "max_age": "10min"}})
        wide = build_points(("a", 0, 1.0))
        wide.published_at = START + 299 * MINUTE
        runtime.write_tags("kepware", wide)
        assert "stale_input" not in get_input_health(runtime)["a"].problems
        head = runtime.store.get_head("bf1")
        runtime.write_tags("kepware", wide)
        assert runtime.store.get_head("bf1") == head


def test_unknown_tags_are_counted_bounded_and_unlisted_once_used(runtime):
    for part in range(3):
        runtime.write_tags("kepware", build_points(*((f"{part}.{n}", 0, 1.0) for n in range(600))))
    for _ in range(2):
        runtime.write_tags("kepware", build_points(("a", 0, 1.0)))
    listed = runtime.list_unknown_tags()
    assert (len(listed), listed[0].tag, listed[0].count) == (1000, "a", 2)
    assert runtime.get_metric("unknown_tag_values_total") == 1802
    runtime.create()
    runtime.list_views()
    assert "a" not in [entry.tag for entry in runtime.list_unknown_tags()]


def test_a_sensor_that_fails_blocks_no_other(runtime, monkeypatch):
    runtime.create("bf1")
    runtime.create("bf2")
    write = Sensor.write

    def write_or_fail(sensor, *args, **options):
        return write(sensor, *args, **options) if sensor.name == "bf2" else 1 / 0

    monkeypatch.setattr(Sensor, "write", write_or_fail)
    receipt = runtime.write_tags("kepware", build_points(("a", 0, 1.0)))
    assert [(name, entry.code) for name, entry in receipt.rejected] == [("bf1", "broken_sensor")]
    assert receipt.accepted == runtime.get_counts("bf2").readings == 1


@pytest.mark.slow
def test_one_message_feeds_more_sensors_than_the_queue_holds(url):
    with start_runtime(url, max_queued=8) as runtime:
        for number in range(30):
            runtime.create(f"bf{number}")
        assert runtime.write_tags("kepware", build_points(("a", 0, 1.0))).accepted == 30


def test_routes_follow_another_replicas_changes_at_once():
    with (
        create_temporary_store("redis") as store,
        start_runtime(store.url) as one,
        start_runtime(store.url) as other,
    ):
        assert one.write_tags("kepware", build_points(("a", 0, 1.0))).unknown_tags
        other.create()
        assert one.write_tags("kepware", build_points(("a", 0, 1.0))).accepted == 1
        other.create(inputs={"a": {"tag": "A"}})
        assert one.write_tags("kepware", build_points(("A", 1, 1.0))).accepted == 1
        other.delete_sensor("bf1")
        assert one.write_tags("kepware", build_points(("A", 2, 1.0))).unknown_tags
