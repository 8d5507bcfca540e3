"""The audit record, export and restore."""

import sqlite3
from contextlib import closing

import pytest

from tapcast.audit.records import KINDS
from tapcast.errors import BadInputError, ConflictError, NotFoundError
from tapcast.schema.packing import FORMAT
from tapcast.schema.times import DAY, MINUTE
from tests.support.runtime import START, iter_chunks, make_rows, start_runtime
from tests.support.server import wait_until
from tests.support.stores import create_temporary_store


def read_all_records(runtime):
    return {kind: runtime.read_records("bf1", kind, limit=10_000).records for kind in KINDS}


@pytest.mark.parametrize("newest_first", [False, True])
def test_pages_cover_a_range_once(runtime, newest_first):
    runtime.create()
    runtime.feed([{**row, "id": tap} for row in make_rows(0, 12) for tap in ("1", "2")])
    time_range, actual, cursor = (START + 2 * MINUTE, START + 9 * MINUTE), [], None
    for _ in range(5):
        page = runtime.read_records(
            "bf1", "result", *time_range, cursor=cursor, limit=3, newest_first=newest_first
        )
        actual += [(record.time, record.body["id"]) for record in page.records]
        cursor = page.next
    assert cursor is None
    expected = [(START + minute * MINUTE, tap) for minute in range(2, 9) for tap in ("1", "2")]
    assert actual == sorted(expected, reverse=newest_first)


def test_unknown_sensors_and_models_are_not_found(runtime):
    runtime.create()
    version = runtime.get_view("bf1").summary.model_version
    assert runtime.find_model("bf1", version).body["spec"]["window"] == 50
    for ask in (
        lambda: runtime.read_records("bf2", "result"),
        lambda: runtime.find_model("bf1", version[:-1]),
    ):
        with pytest.raises(NotFoundError):
            ask()


def test_retention_counts_loaded_history_from_the_day_it_was_loaded(url):
    often = {"first_sweep_seconds": 0.02, "sweep_seconds": 0.02}
    now = [START + 1000 * DAY]
    with start_runtime(url, clock=lambda: now[0], retention=30 * DAY, **often) as runtime:
        runtime.create(alarms={"ignore": ["silent"]})
        runtime.feed(make_rows(0, 1500))
        now[0] += 20 * DAY
        version = runtime.feed(make_rows(1500, 1505)).prediction.model_version
        now[0] += 20 * DAY
        wait_until(lambda: not read_all_records(runtime)["change"], "old records to go")
        # The clock may have moved in the middle of a sweep, which had passed the results.
        wait_until(
            lambda: len(read_all_records(runtime)["result"]) == 5, "only the new results to stay"
        )
        assert runtime.find_model("bf1", version)
        assert runtime.get_counts().lab_results == 1505


@pytest.fixture
def exported(runtime):
    runtime.create()
    runtime.feed(make_rows(0, 1200))
    runtime.feed(make_rows(1200, 1201))
    return b"".join(runtime.export_sensor("bf1"))


@pytest.mark.slow
def test_an_export_moves_a_sensor_between_stores(runtime, exported):
    with create_temporary_store("redis") as store, start_runtime(store.url) as moved:
        assert moved.restore_sensor(iter_chunks(exported.replace(b"\n", b"\r\n"))) == "bf1"
        assert read_all_records(moved) == read_all_records(runtime)
        assert moved.predict_what_if() == pytest.approx(runtime.predict_what_if(), abs=1e-7)
        assert moved.feed(make_rows(1190, 1210)).duplicates == 11
        with pytest.raises(ConflictError, match="already"):
            moved.restore_sensor(iter_chunks(exported))
        assert moved.get_counts().readings == 1210


def test_a_restored_sensor_has_a_second_snapshot_to_fall_back_on(runtime, exported):
    runtime.delete_sensor("bf1")
    runtime.restore_sensor(iter_chunks(exported))
    wait_until(lambda: len(runtime.store.list_snapshots("bf1")) == 2, "a second snapshot")


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda data: b"", "truncated"),
        (lambda data: data[: data.rindex(b'{"sha256"')], "truncated"),
        (lambda data: data[:-200], "is not valid in a Tapcast export"),
        (lambda data: data.replace(b'"withdrawn":false', b'"withdrawn":true', 1), "altered"),
        (lambda data: data.replace(b'export":%d' % FORMAT, b'export":99', 1), "format 99"),
        (lambda data: data + data, "no lines after the checksum"),
        (lambda data: b"time,si\n", "line 1"),
        (lambda data: b"x" * (17 << 20), "too long"),
    ],
)
def test_a_bad_export_is_refused_and_leaves_nothing(url, runtime, exported, corrupt, message):
    runtime.delete_sensor("bf1")
    with pytest.raises(BadInputError, match=message):
        runtime.restore_sensor(iter_chunks(corrupt(exported)))
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as db:
        for table in ("sensors", "records"):
            assert db.execute(f"SELECT count(*) FROM {table}").fetchone() == (0,)
