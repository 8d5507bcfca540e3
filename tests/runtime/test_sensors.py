"""Putting, writing, recovering and deleting sensors."""

import random
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tapcast.errors import BadInputError, ConflictError, CorruptDataError, NotFoundError
from tapcast.schema.events import ResultWithdrawn
from tests.support.runtime import build_spec, make_rows, start_runtime
from tests.support.server import wait_until
from tests.support.stores import create_temporary_store


def test_a_changed_spec_keeps_the_data_and_a_deletion_does_not(runtime):
    assert runtime.create()
    runtime.feed(make_rows(0, 30))
    assert not runtime.create()
    assert not runtime.create(window=20)
    assert (runtime.get_counts().readings, runtime.get_counts().window) == (30, 20)
    runtime.delete_sensor("bf1")
    for use in (
        runtime.get_counts,
        lambda: runtime.delete_sensor("bf1"),
        lambda: runtime.feed(make_rows(0, 1)),
    ):
        with pytest.raises(NotFoundError, match="bf1"):
            use()
    assert runtime.list_views() == []
    assert runtime.create()
    assert runtime.get_counts().readings == 0


def test_declared_sensor_cannot_be_changed_through_the_runtime(runtime):
    runtime.register_declared_sensors({"bf1": build_spec()})
    assert not runtime.create()
    for change in (lambda: runtime.create(window=20), lambda: runtime.delete_sensor("bf1")):
        with pytest.raises(ConflictError, match="configuration file"):
            change()


def test_the_memory_budget_counts_inputs(url):
    wide = {"inputs": [f"x{index}" for index in range(500)], "horizon": list(range(12))}
    with start_runtime(url) as runtime, pytest.raises(BadInputError, match="500 inputs"):
        runtime.create(
            targets=[f"y{index}" for index in range(16)],
            window=1000,
            model={"kind": "auto"},
            **wide,
        )


def test_limits_on_sensors_and_memory_are_named(url):
    with start_runtime(url, max_sensors=1, memory_bytes=10 << 20) as runtime:
        with pytest.raises(BadInputError, match="memory budget is 10 MiB"):
            runtime.create(window=1000, targets=["y", "z"])
        runtime.create(window=1000)
        with pytest.raises(ConflictError, match="limit of 1 sensors"):
            runtime.create("bf2")
        assert not runtime.create()


def test_rejections_are_merged_counted_and_bounded(runtime):
    runtime.create()
    late = {"time": "2199-01-01T00:00:00Z", "values": {"a": 1}}
    receipt = runtime.feed([late, *make_rows(0, 1), *[{"values": {"a": "n/a"}}] * 100])
    assert [(entry.index, entry.code) for entry in receipt.rejected[:2]] == [
        (0, "future"),
        (2, "bad_value"),
    ]
    view = runtime.get_view("bf1")
    assert view.rejected == {("reading", "future"): 1, ("reading", "bad_value"): 100}
    assert (view.items["reading", "accepted"], len(view.recent_rejections)) == (1, 50)


def test_queries_duplicates_and_rejected_events_do_not_append_to_the_log(runtime):
    runtime.create()
    runtime.feed(make_rows(0, 30))
    head = runtime.store.get_head("bf1")
    runtime.predict_what_if()
    runtime.list_views()
    assert runtime.feed(make_rows(0, 30)).duplicates == 30
    with pytest.raises(NotFoundError):
        runtime.update_sensor(
            "bf1", lambda sensor, now: sensor.apply(ResultWithdrawn("no such tap", now))
        )
    assert runtime.store.get_head("bf1") == head


def test_a_write_that_fails_halfway_leaves_no_trace(runtime):
    runtime.create()
    runtime.feed(make_rows(0, 30))
    before = runtime.predict_what_if()

    def fail(sensor, now):
        sensor.apply(ResultWithdrawn(make_rows(29, 30)[0]["time"], now))
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        runtime.update_sensor("bf1", fail)
    assert runtime.predict_what_if() == pytest.approx(before, abs=1e-7)
    assert runtime.get_counts().lab_results == 30


def test_a_live_write_is_one_read_and_one_append():
    # Snapshots and packing are off, or their calls to the store could be counted too.
    with (
        create_temporary_store("redis") as store,
        start_runtime(store.url, snapshot_seconds=1e9) as runtime,
    ):
        runtime.retention.close()
        runtime.create()
        runtime.feed(make_rows(0, 1))
        calls = []
        runtime.store.observe = lambda operation, *_: calls.append(operation)
        runtime.feed(make_rows(1, 2))
        assert calls == ["read", "append"]


@pytest.mark.slow
def test_concurrent_writers_lose_no_data(runtime):
    runtime.create()
    with ThreadPoolExecutor(8) as pool:
        receipts = list(pool.map(lambda item: runtime.feed([item]), make_rows(0, 80)))
    assert sum(receipt.accepted for receipt in receipts) == runtime.get_counts().readings == 80


@pytest.mark.slow
def test_snapshots_keep_the_log_short(url):
    with start_runtime(url, snapshot_seconds=1e-9) as runtime:
        runtime.create()
        for item in make_rows(0, 10):
            runtime.feed([item])
            head = runtime.store.get_head("bf1")
            wait_until(lambda head=head: head in runtime.store.list_snapshots("bf1"), "a snapshot")
        assert len(runtime.store.read_log("bf1", 0, 100).entries) == 1


@pytest.mark.slow
def test_idle_sensor_is_evicted_keeps_its_view_and_reloads(url):
    with start_runtime(url, idle_seconds=0.1) as runtime:
        runtime.create()
        runtime.feed(make_rows(0, 15))
        before = runtime.predict_what_if()
        # A refresh skips a sensor that is being unloaded at that moment.
        (view,) = wait_until(
            lambda: [entry for entry in runtime.list_views() if entry.summary], "a view"
        )
        wait_until(lambda: runtime.get_metric("resident_sensors") == 0, "the sensor to leave")
        assert runtime.list_views() == [view]
        assert runtime.get_metric("sensor_memory_bytes") == 0
        assert runtime.predict_what_if() == pytest.approx(before, abs=1e-7)
        assert runtime.get_view("bf1").solver_stats["y"].solves > view.solver_stats["y"].solves


@pytest.mark.slow
def test_the_memory_budget_holds_and_every_sensor_still_serves(url):
    with start_runtime(url, memory_bytes=250_000) as runtime:
        names = [f"bf{number}" for number in range(12)]
        for name in names:
            runtime.create(name)
            runtime.feed(make_rows(0, 50), name)
        answers = [runtime.predict_what_if(name) for name in names]
        assert answers == pytest.approx([answers[-1]] * 12, abs=1e-7)
        assert 0 < runtime.get_metric("resident_sensors") < 12
        wait_until(lambda: all(view.summary for view in runtime.list_views()), "every view")
        assert runtime.get_metric("sensor_memory_bytes") <= 250_000


def test_views_never_solve_and_survive_a_store_outage():
    with create_temporary_store("redis") as store:
        with start_runtime(store.url) as runtime:
            runtime.create()
            runtime.feed(make_rows(0, 30))
            issued = runtime.get_view("bf1").prediction
        with start_runtime(store.url) as runtime:
            (view,) = runtime.list_views()
            assert view.prediction.targets["y"].value == issued.targets["y"].value is not None
            assert view.solver_stats["y"].solves == 0
            store.redis.kill()
            assert runtime.list_views()[0].summary.counts.readings == 30


def test_replica_detects_a_recreated_sensor_with_equal_log_length():
    with (
        create_temporary_store("redis") as store,
        start_runtime(store.url) as one,
        start_runtime(store.url) as other,
    ):
        one.create()
        one.feed(make_rows(0, 10))
        other.delete_sensor("bf1")
        other.create()
        other.feed(make_rows(0, 3))
        assert one.get_counts().readings == 3
        assert one.get_metric("log_rewinds_total") == 0


def test_conflicting_write_is_retried_on_the_updated_state():
    with (
        create_temporary_store("redis") as store,
        start_runtime(store.url) as one,
        start_runtime(store.url) as other,
    ):
        one.create()
        one.feed(make_rows(0, 10))
        rivals = [make_rows(10, 12)]

        def withdraw(sensor, now):
            if rivals:
                other.feed(rivals.pop())
            sensor.apply(ResultWithdrawn(make_rows(0, 1)[0]["time"], now))

        one.update_sensor("bf1", withdraw)
        assert one.get_metric("write_conflicts_total") == 1
        assert one.get_counts().lab_results == other.get_counts().lab_results == 11


@pytest.mark.parametrize(
    "harm",
    [
        "UPDATE log SET payload = substr(payload, 1, 50) WHERE sequence = 2",
        "DELETE FROM log WHERE sequence = 2",
        "DELETE FROM log WHERE sequence = 4",
    ],
)
def test_corrupt_log_entry_is_never_skipped(url, harm):
    with start_runtime(url) as runtime:
        runtime.create()
        for item in make_rows(0, 3):
            runtime.feed([item])
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as db, db:
        db.execute("DELETE FROM snapshots")
        db.execute(harm)
    with start_runtime(url) as runtime:
        runtime.register_declared_sensors({"bf1": build_spec()})
        with pytest.raises(CorruptDataError, match="entry"):
            runtime.get_counts()
        assert "corrupt" in runtime.list_views()[0].corruption_error
        runtime.delete_sensor("bf1")
        assert runtime.create()


def _get_window(sensor, _):
    window = sensor.predictors["y"].get_window()
    return window.times.tolist(), window.samples.x.tolist(), window.samples.y.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_order_batching_resending_and_restarts_do_not_change_the_window(seed):
    """The first 130 results fix the scaling, which is next refreshed at the 136th."""
    rng = random.Random(seed)
    lagged = {"kind": "global", "penalty": 10, "sigma2": 8, "lags": 2}
    items = []
    for number, row in enumerate(make_rows(130, 160)):
        values = row["values"]
        items += [({**row, "values": {name: values[name]}}, False) for name in "ab"]
        if number % 6 == 0:
            items.append(({**row, "values": {"y": values["y"]}}, True))
    shuffled = items + rng.choices(items, k=20)
    rng.shuffle(shuffled)
    with create_temporary_store("sqlite") as store:
        with start_runtime(store.url) as runtime:
            for name in ("orderly", "shuffled"):
                runtime.create(name, model=lagged)
                runtime.feed(make_rows(0, 130), name)
            for item, lab in items:
                runtime.write_items("orderly", [item], lab=lab)
            expected = runtime.run_query("orderly", _get_window), runtime.predict_what_if("orderly")
        while shuffled:
            with start_runtime(store.url) as runtime:
                for _ in range(rng.randint(1, 20)):
                    part = [shuffled.pop() for _ in range(min(rng.randint(1, 6), len(shuffled)))]
                    for lab in rng.sample([False, True], 2):
                        runtime.write_items(
                            "shuffled", [i for i, its in part if its == lab], lab=lab
                        )
                actual = (
                    runtime.run_query("shuffled", _get_window),
                    runtime.predict_what_if("shuffled"),
                )
    assert actual[0] == expected[0]
    assert actual[1] == pytest.approx(expected[1], abs=1e-7)
