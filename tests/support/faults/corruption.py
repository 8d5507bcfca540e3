"""Recovery from corrupt snapshots."""

import sqlite3
from contextlib import closing

from tapcast.store import open_store
from tapcast.store import redis_layout as layout
from tests.support.faults import traffic
from tests.support.server import start_server, wait_until
from tests.support.stores import create_temporary_store

OTHER_SENSOR = "/v1/sensors/bf2"


def corrupt_snapshot(store, age):
    """Flip one bit of bf1's newest snapshot, or with `age` 1 of the one before."""
    with closing(open_store(store.url)) as opened:
        position = opened.list_snapshots("bf1")[age]
        payload = bytearray(opened.load_snapshot("bf1", position))
    payload[-100] ^= 1
    if store.redis:
        store.redis.client.hset(*layout.locate_snapshot("bf1", position), bytes(payload))
        return
    with closing(sqlite3.connect(store.url.removeprefix("sqlite:///"))) as db, db:
        db.execute("UPDATE snapshots SET payload = ? WHERE token = ?", (payload, position.token))


def _read_stored_data(store):
    with closing(open_store(store.url)) as opened:
        snapshots = [
            opened.load_snapshot("bf1", position) for position in opened.list_snapshots("bf1")
        ]
        return snapshots, opened.read_log("bf1", 0, 10_000), opened.read_catalog()["bf1"]


def corrupt_store(kind):
    with create_temporary_store(kind) as store:
        writes = traffic.generate_writes()
        for _ in range(2):  # each orderly stop takes a snapshot
            with start_server(store.url) as server:
                traffic.create_sensor(server)
                traffic.create_sensor(server, sensor=OTHER_SENSOR)
                traffic.feed_writes(server, writes, 15)
                before = traffic.read_state(server)

        corrupt_snapshot(store, 0)
        with start_server(store.url) as server:
            traffic.assert_same(traffic.read_state(server), before)
            assert "recovered from a corrupt snapshot" in server.log
            backup = server.http.get(f"{traffic.SENSOR}/export").raise_for_status().content

        corrupt_snapshot(store, 0)
        corrupt_snapshot(store, 1)
        corrupt_data = _read_stored_data(store)
        with start_server(store.url) as server:
            _assert_failure_is_isolated(server, next(writes))
        assert _read_stored_data(store) == corrupt_data

        with start_server(store.url) as server:
            server.http.delete(traffic.SENSOR).raise_for_status()
            server.http.post("/v1/restore", content=backup).raise_for_status()
            traffic.assert_same(traffic.read_state(server), before)
    return {}


def _assert_failure_is_isolated(server, write):
    for response in (
        traffic.send_write(server, write),
        server.http.get(f"{traffic.SENSOR}/prediction"),
        server.http.put(traffic.SENSOR, json=traffic.build_spec(traffic.TUNED)),
    ):
        assert response.status_code == 409, response.text
        assert "corrupt" in response.json()["detail"]
    # The list skips a sensor while the alarm scheduler is trying to load it.
    wait_until(lambda: "corrupt" in str(traffic.get_json(server, "/v1/sensors")), "it to be listed")
    assert server.http.get("/readyz").is_success

    tag = next(iter(traffic.build_spec()["inputs"]))
    message = {"values": [{"id": tag, "v": 1100.0, "q": True, "t": 1_750_000_000_000}]}
    receipt = server.http.post("/v1/gateways/kepware", json=message).raise_for_status().json()
    assert "corrupt" in receipt["rejected"][0]["reason"]
    assert traffic.get_json(server, OTHER_SENSOR)["counts"]["readings"] == 1
