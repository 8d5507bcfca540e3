"""Two replicas on one store, and a Sentinel failover."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

from tests.support.faults import traffic
from tests.support.redis import RedisSentinel
from tests.support.server import start_server, wait_until
from tests.support.stores import create_temporary_store


def write_interleaved(kind, count):
    """Write through two replicas, first alternately and then concurrently."""
    with (
        create_temporary_store(kind) as store,
        start_server(store.url) as one,
        start_server(store.url) as other,
    ):
        traffic.create_sensor(one)
        writes = traffic.generate_writes()
        server_pairs = itertools.cycle([(one, other), (other, one)])
        sent = list(itertools.islice(writes, count))
        for write, (writer, reader) in zip(sent, server_pairs, strict=False):
            traffic.deliver_write(writer, write)
            seen = traffic.get_json(reader, traffic.SENSOR)["counts"]
            assert seen == traffic.get_json(writer, traffic.SENSOR)["counts"]
        traffic.assert_same(traffic.read_state(other), traffic.compute_fault_free_state(sent))

        # Split by path, so that a correction still follows the result that it corrects.
        racing = list(itertools.islice(writes, count))
        partitions = [[], []]
        for number, write in enumerate(racing):
            partitions[number % 2 if write[0] == "/readings" else 0].append(write)
        with ThreadPoolExecutor(2) as pool:
            rejected_count = sum(pool.map(_count_rejected_writes, (one, other), partitions))
        traffic.assert_same(traffic.read_state(one), traffic.read_state(other))
        traffic.assert_all_stored(other, sent + racing)
        conflicts = sum(
            traffic.get_metric(server, "tapcast_write_conflicts_total") for server in (one, other)
        )
    return {"writes": 2 * count, "redone after a conflict": conflicts, "refused": rejected_count}


def _count_rejected_writes(server, writes):
    rejected = 0
    for write in writes:
        if traffic.send_write(server, write).status_code != 200:
            rejected += 1
            traffic.deliver_write(server, write)
    return rejected


def _assert_write_rejected(server, write):
    response = traffic.send_write(server, write)
    assert response.status_code == 503, response.text
    assert "replica" in response.json()["detail"]


def fail_over():
    """Kill a master that has an unreplicated, and therefore unacknowledged, write."""
    with RedisSentinel() as redis, start_server(redis.url) as server:
        traffic.create_sensor(server)
        writes = traffic.generate_writes()
        replicated = traffic.feed_writes(server, writes, 20)
        before = traffic.read_state(server)
        redis.wait_until_monitoring()
        redis.disconnect_replica(redis.replicas[0])
        rejected = list(itertools.islice(writes, 10))
        for write in (*rejected, rejected[0]):
            _assert_write_rejected(server, write)
        assert server.http.get("/readyz").is_success
        assert traffic.read_state(server) != before
        assert traffic.get_metric(server, "tapcast_store_confirming") == 0

        killed_at = time.monotonic()
        old_master = redis.fail_over()
        wait_until(lambda: server.http.get(traffic.SENSOR).is_success, "the new master")
        seconds = time.monotonic() - killed_at
        traffic.assert_same(traffic.read_state(server), before)
        assert traffic.get_metric(server, "tapcast_log_rewinds_total") == 0
        _assert_write_rejected(server, rejected[0])

        redis.restart_as_replica(old_master)
        traffic.feed_writes(server, rejected, len(rejected))
        assert traffic.get_metric(server, "tapcast_store_confirming") == 1
        traffic.assert_same(
            traffic.read_state(server), traffic.compute_fault_free_state(replicated + rejected)
        )
    return {"seconds to serve again": seconds}


def fail_over_unconfirmed():
    """With `min_replicas=0`, the same failover loses acknowledged writes and logs the loss."""
    with RedisSentinel() as redis, start_server(f"{redis.url}?min_replicas=0") as server:
        traffic.create_sensor(server)
        writes = traffic.generate_writes()
        replicated = traffic.feed_writes(server, writes, 20)
        redis.wait_until_monitoring()
        redis.wait_until_synced()
        redis.disconnect_replica(redis.replicas[0])
        unreplicated = traffic.feed_writes(server, writes, 10)
        redis.fail_over()
        wait_until(lambda: server.http.get(traffic.SENSOR).is_success, "the new master")
        assert traffic.get_metric(server, "tapcast_log_rewinds_total") == 1
        assert "the log was rolled back" in server.log
        traffic.feed_writes(server, unreplicated, len(unreplicated))
        traffic.assert_same(
            traffic.read_state(server), traffic.compute_fault_free_state(replicated + unreplicated)
        )
    return {}
