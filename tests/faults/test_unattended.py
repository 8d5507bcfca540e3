"""Long-term operation scenarios, against real servers and through HTTP only."""

import platform
import shutil
import sqlite3
import subprocess
from contextlib import closing, suppress
from functools import partial

import numpy as np
import pytest

from tapcast.schema.times import MINUTE, format_time
from tests.support.data import find_program
from tests.support.faults import traffic
from tests.support.faults.soak import measure_resident_mib
from tests.support.redis import RedisReplicated, RedisServer, ReplyDropper
from tests.support.runtime import START
from tests.support.server import run_tapcast, start_server, wait_until
from tests.support.stores import create_temporary_store

pytestmark = pytest.mark.slow

DECLARED = '[sensors.{}]\ninputs = ["a"]\ntargets = ["y"]\n'
READING = {"time": "2024-01-01T00:00:00Z", "values": {"a": 1}}


def test_a_duplicate_is_not_acknowledged_until_a_replica_has_it():
    with (
        RedisReplicated() as redis,
        start_server(redis.url) as one,
        start_server(redis.url) as other,
    ):
        traffic.create_sensor(one)
        write = next(traffic.generate_writes())
        redis.disconnect_replica(redis.replicas[0])
        # The second process has met no failure, and finds the write in the master's log.
        assert [traffic.send_write(item, write).status_code for item in (one, other)] == [503, 503]
        assert other.http.delete(traffic.SENSOR).status_code == 503
        redis.reconnect_replica(redis.replicas[0])
        assert traffic.deliver_write(other, write)["duplicates"] == len(write[1])


def test_with_no_replica_a_restart_serves_predictions_and_refuses_writes(tmp_path):
    (config := tmp_path / "sensors.toml").write_text(DECLARED.format("new"))
    with RedisReplicated() as redis:
        with start_server(redis.url) as server:
            traffic.create_sensor(server)
            traffic.feed_writes(server, traffic.generate_writes(), 5)
            before = traffic.read_state(server)
        redis.replicas[0].kill()
        with start_server(redis.url, args=["--config", config]) as server:
            assert server.http.get("/readyz").is_success
            traffic.assert_same(traffic.read_state(server), before)
            message = {"values": [{"id": "a", "v": 1.0, "q": True, "t": 1_750_000_000_000}]}
            assert server.http.post("/v1/gateways/kepware", json=message).status_code == 503
            redis.replicas[0].start()
            assert traffic.deliver_write(server, ("/readings", READING), "/v1/sensors/new")[
                "accepted"
            ]


def test_a_backup_tool_is_not_taken_for_a_replica(tmp_path):
    with RedisServer(repl_diskless_sync_delay=0) as redis, start_server(redis.url) as server:
        traffic.create_sensor(server)
        writes = traffic.generate_writes()
        backup = [find_program("redis-cli"), "-p", str(redis.port), "--rdb", tmp_path / "dump.rdb"]
        with subprocess.Popen(backup) as tool:
            while tool.poll() is None:
                traffic.feed_writes(server, writes, 1)
        assert tool.returncode == 0
        assert traffic.feed_writes(server, writes, 3)


def test_writes_follow_a_failover_behind_one_address():
    with (
        RedisReplicated() as redis,
        ReplyDropper(redis.master) as address,
        start_server(address.url) as server,
    ):
        traffic.create_sensor(server)
        writes = traffic.generate_writes()
        sent = traffic.feed_writes(server, writes, 5)
        redis.wait_until_synced()
        old, new = redis.master, redis.replicas[0]
        new.client.replicaof("NO", "ONE")
        old.client.replicaof("127.0.0.1", new.port)
        address.server = new
        wait_until(lambda: server.http.get("/readyz").is_success, "the new master", 20)
        sent += traffic.feed_writes(server, writes, 5)
        traffic.assert_same(traffic.read_state(server), traffic.compute_fault_free_state(sent))


def test_a_managed_redis_may_keep_its_data_on_replicas_alone():
    with RedisReplicated(appendonly="no", rename_command='CONFIG ""') as redis:
        assert "appendonly=no" in run_tapcast("serve", "--port", 0, "--store", redis.url).stderr
        with start_server(f"{redis.url}?appendonly=no") as server:
            traffic.create_sensor(server)
            writes = traffic.generate_writes()
            traffic.feed_writes(server, writes, 3)
            redis.replicas[0].kill()
            assert traffic.send_write(server, next(writes)).status_code == 503


def test_file_copy_of_an_idle_sqlite_store_is_complete(tmp_path):
    with create_temporary_store("sqlite") as store, start_server(store.url) as server:
        traffic.create_sensor(server)
        traffic.feed_writes(server, traffic.generate_writes(), 10)
        file, copy = store.url.removeprefix("sqlite:///"), tmp_path / "copy.db"

        wait_until(
            lambda: _read_head(shutil.copy(file, copy)) == _read_head(file), "a checkpoint", 20
        )
        with start_server(f"sqlite:///{copy}") as restored:
            traffic.assert_same(traffic.read_state(restored), traffic.read_state(server))


def _read_head(file):
    with closing(sqlite3.connect(file)) as db, suppress(sqlite3.DatabaseError):  # copied mid-write
        return db.execute("SELECT * FROM sensors").fetchall()


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_store_capacity_is_reported(kind):
    with create_temporary_store(kind) as store, start_server(store.url) as server:
        if store.redis:
            store.redis.client.config_set("maxmemory", 50 << 20)
        used, capacity = (
            traffic.get_metric(server, f"tapcast_store_{what}_bytes")
            for what in ("used", "capacity")
        )
        assert 0 < used < 5 << 20 < capacity
        assert (capacity == 50 << 20) == (kind == "redis")


def test_scrapes_keep_no_sensor_in_memory_on_any_replica():
    def count_resident(server):
        return traffic.get_metric(server, "tapcast_resident_sensors")

    def count_loads(server):
        return traffic.get_metric(server, 'tapcast_store_seconds_count{operation="load"}')

    def describe_sensor(server):
        (sensor,) = traffic.get_json(server, "/v1/sensors")["sensors"]
        return [sensor.get(part) for part in ("counts", "skill", "prediction")]

    def is_consistent():
        """The sensor list skips a sensor that is busy, so callers must poll."""
        return None not in (description := describe_sensor(one)) and description == describe_sensor(
            other
        )

    def is_load_free(work):
        """Return True if `work` loads no sensor. Poll it: alarm checks sometimes load a copy."""
        before = count_loads(one), count_loads(other)
        work()
        wait_until(is_consistent, "the replicas to agree", 20)
        return (count_loads(one), count_loads(other)) == before

    env, writes = {"TAPCAST_IDLE_SECONDS": "2"}, traffic.generate_writes()
    with (
        create_temporary_store("redis") as store,
        start_server(store.url, env=env) as one,
        start_server(store.url) as other,
    ):
        traffic.create_sensor(one)
        write = partial(traffic.feed_writes, one, writes, 1)
        for _ in range(3):
            wait_until(lambda: is_load_free(write), "a look that uses the holder's note", 20)
        assert count_resident(other) == 0
        wait_until(lambda: not count_resident(one), "the sensor to leave memory", 20)
        store.redis.client.delete("tapcast:sensor:{bf1}:note")  # as it expires
        wait_until(lambda: is_load_free(lambda: None), "a look that needs no copy", 20)
        assert [count_resident(item) for item in (one, other)] == [0, 0]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is glibc that keeps freed memory")
def test_memory_usage_of_wide_sensors_matches_the_accounting():
    names, rng = [f"x{number}" for number in range(400)], np.random.default_rng(0)
    spec = {"inputs": names, "targets": ["y"], "window": 400, "model": traffic.TUNED}
    items = [
        {"time": format_time(START + at * MINUTE), "values": dict(zip([*names, "y"], row))}  # noqa: B905
        for at, row in enumerate(rng.normal(size=(400, 401)).round(2).tolist())
    ]

    def add(name):
        server.http.put(f"/v1/sensors/{name}", json=spec).raise_for_status()
        traffic.deliver_write(server, ("/readings", items), f"/v1/sensors/{name}")

    def get_accounted_mib():
        return traffic.get_metric(server, "tapcast_sensor_memory_bytes") / 2**20

    def is_within_budget():
        return measure_resident_mib(server) - resident < 1.3 * (
            get_accounted_mib() - accounted_before
        )

    with create_temporary_store("sqlite") as store, start_server(store.url) as server:
        # A tuning run's copy of a window is held once for the process, outside the budget.
        add("first")
        add("second")
        resident, accounted_before = measure_resident_mib(server), get_accounted_mib()
        for number in range(5):
            add(f"wide{number}")
        wait_until(is_within_budget, "freed memory to be given back", 20)
