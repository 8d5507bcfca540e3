"""Store outages (down, hung or full), and lost replies."""

import itertools
import resource
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from tests.support.faults import traffic
from tests.support.redis import RedisCluster, RedisServer, ReplyDropper
from tests.support.server import Server, start_server, wait_until
from tests.support.stores import create_temporary_store

OUTAGES = ("redis down", "redis hung", "redis full", "cluster hung", "disk full")


@contextmanager
def _simulate_disk_full(server):
    """Make all file writes of the server process fail, including those to its log."""
    before = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (0, before[1]))
    yield
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, before)


@contextmanager
def _pause_all(nodes):
    with ExitStack() as stack:
        for node in nodes:
            stack.enter_context(node.simulate_hung())
        yield


@contextmanager
def _start_service(outage):
    """Yield a running service, and a context manager that causes `outage`."""
    if outage == "cluster hung":
        with RedisCluster() as cluster, start_server(cluster.url) as server:
            yield server, _pause_all(cluster.nodes)
        return
    kind, fault = outage.split()
    with (
        create_temporary_store("sqlite" if kind == "disk" else kind) as store,
        start_server(store.url) as server,
    ):
        yield (
            server,
            getattr(store.redis, "simulate_" + fault)()
            if store.redis
            else _simulate_disk_full(server),
        )


def _measure_call(call, *arguments):
    started = time.monotonic()
    return call(*arguments), time.monotonic() - started


def assert_recovers(outage):
    with _start_service(outage) as (server, fault), ThreadPoolExecutor(12) as pool:
        traffic.create_sensor(server)
        writes = traffic.generate_writes()
        sent = traffic.feed_writes(server, writes, 20)
        rejected = list(itertools.islice(writes, 8))
        with fault:
            pending = [
                pool.submit(_measure_call, traffic.send_write, server, write) for write in rejected
            ]
            ready = pool.submit(server.http.get, "/readyz")
            alive, alive_seconds = _measure_call(server.http.get, "/healthz")
            outcomes = [future.result() for future in pending]
            assert (alive.status_code, ready.result().status_code) == (200, 503)
            for response, _ in outcomes:
                assert response.status_code == 503, response.text
                assert response.headers["Retry-After"]
            assert traffic.get_metric(server, "tapcast_store_errors_total") > 0
        _, recovery_seconds = _measure_call(
            wait_until, lambda: server.http.get("/readyz").is_success, "recovery"
        )
        sent += traffic.feed_writes(server, itertools.chain(rejected, writes), 20)
        traffic.assert_same(traffic.read_state(server), traffic.compute_fault_free_state(sent))
    return {
        "slowest 503, s": max(seconds for _, seconds in outcomes),
        "/healthz, s": alive_seconds,
        "ready again, s": recovery_seconds,
    }


# The store retries only after a quick failure, and on a busy disk no write is quick.
_LONG_RETRY_SCRIPT = """
import tapcast.cli, tapcast.store.redis
tapcast.store.redis._QUICK_FAILURE_SECONDS = 60
tapcast.cli.main()
"""


def drop_replies():
    """Drop one reply, which the store retries; then two, so that the client must resend."""
    with (
        RedisServer() as redis,
        ReplyDropper(redis) as dropper,
        Server(
            [sys.executable, "-c", _LONG_RETRY_SCRIPT, "serve", "--store", dropper.url]
        ) as server,
    ):
        traffic.create_sensor(server)
        writes, sent = traffic.generate_writes(), []
        for drops, status in [(1, 200), (2, 503)] * 5:
            write, dropper.to_drop = next(writes), drops
            assert traffic.send_write(server, write).status_code == status
            assert dropper.to_drop == 0
            assert traffic.deliver_write(server, write)["duplicates"] == len(write[1])
            sent.append(write)
        state = traffic.read_state(server)
        traffic.assert_same(state, traffic.compute_fault_free_state(sent))

        # With neither id nor time, this one could not be recognised if it were sent again.
        dropper.to_drop = 1
        unidentified = ("/readings", [{"values": sent[0][1][0]["values"]}])
        assert traffic.send_write(server, unidentified).status_code == 200
        assert traffic.read_state(server)["readings"] == state["readings"] + 1
    return {"replies dropped": 16}
