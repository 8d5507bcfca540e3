"""Repeated `kill -9` of the service, of Redis and of a Sentinel's master, under traffic.

A sensor with three horizons, a challenger and alarms undergoes a round of kills. Its predictions
and records must then equal those of a service that received each write once, with no faults.
"""

import itertools
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest

from tests.support.faults import traffic
from tests.support.faults.traffic import SENSOR
from tests.support.faults.zygote import ForkedServer
from tests.support.redis import RedisSentinel, RedisServer
from tests.support.server import wait_until
from tests.support.stores import create_temporary_store

HORIZONS = ["0s", "1h", "2h"]
KILLS_PER_ROUND = 25
_SERVER_TIME_KEYS = {"issued_at", "received_at", "at", "started_at", "raised_at", "cleared_at"}
_AOF_REWRITE_SETTINGS = {"auto_aof_rewrite_min_size": "4mb"}  # so that Redis has little to load


def _build_spec():
    spec = traffic.build_spec() | {"horizon": HORIZONS}
    # The traffic is dated in the past, and stale inputs would hide the limits.
    spec["inputs"] = {
        name: input_spec | {"max_age": "3650d"} for name, input_spec in spec["inputs"].items()
    }
    spec["targets"] = {"si": spec["targets"]["si"] | {"limit_low": 0.42, "limit_high": 0.48}}
    return spec | {"alarms": {"on_delay": "0s"}}


def _request_with_retry(server, method, path, **options):
    """Retry a request until it succeeds, as a gateway does, and return its JSON."""

    def try_request():
        try:
            response = server.http.request(method, path, **options)
        except httpx.TransportError:
            return None
        return response.status_code != 503 and response.raise_for_status()

    return wait_until(try_request, f"{method} {path}").json()


def _create_sensor(server, writes):
    _request_with_retry(server, "PUT", SENSOR, json=_build_spec())
    _request_with_retry(server, "PUT", f"{SENSOR}/challenger", json={"window": 50})
    return traffic.feed_writes(server, writes, 2)


def _deliver(server, write):
    """Deliver `write`. After a lab result, acknowledge all active alarms."""
    receipt = traffic.deliver_write(server, write)
    if write[0] == "/lab-results":
        for alarm in _request_with_retry(server, "GET", "/v1/alarms?state=standing")["alarms"]:
            _request_with_retry(server, "POST", f"/v1/alarms/{alarm['id']}/acknowledge?by=ann")
    return receipt


def _read_full_state(server):
    def read(path):
        return _request_with_retry(server, "GET", path)

    state = {
        "counts": read(SENSOR)["counts"],
        "prediction": read(f"{SENSOR}/prediction")["targets"],
        "challenger": read(f"{SENSOR}/challenger"),
        "results": read(f"{SENSOR}/lab-results?limit=10000")["items"],
        "changes": [item["change"] for item in read(f"{SENSOR}/changes?limit=10000")["items"]],
        **{
            horizon: read(f"{SENSOR}/history?limit=10000&horizon={horizon}")["items"]
            for horizon in HORIZONS
        },
    }
    del state["challenger"]["etag"]  # a hash of `started_at`, which is the server's time
    keys = ("kind", "state", "time", "value", "acknowledged_by")
    alarms = read("/v1/alarms")["alarms"]
    state["alarms"] = sorted(([item[key] for key in keys] for item in alarms), key=_select_strings)
    return state


def _select_strings(values):
    return [item for item in values if isinstance(item, str)]


def _flatten(tree, path=""):
    if not isinstance(tree, dict | list):
        yield path, tree
        return
    for key, branch in tree.items() if isinstance(tree, dict) else enumerate(tree):
        if key not in _SERVER_TIME_KEYS:
            yield from _flatten(branch, f"{path}/{key}")


def _assert_matches_fault_free_run(state, sent):
    with traffic.serve_in_process() as server:
        writes = iter(sent)
        _create_sensor(server, writes)
        for write in writes:
            _deliver(server, write)
        expected = dict(_flatten(_read_full_state(server)))
    state = dict(_flatten(state))
    differing = [
        (path, state.get(path), expected.get(path))
        for path in expected | state
        if state.get(path, "lost") != pytest.approx(expected.get(path, "doubled"), abs=1e-6)
    ]
    assert not differing, differing[:10]


def _run_round(server, kill_actions, rng, totals):
    writes, writes_enabled, finished = (
        traffic.generate_writes(),
        threading.Event(),
        threading.Event(),
    )
    sent = _create_sensor(server, writes)

    def write():
        while writes_enabled.wait() and not finished.is_set():
            request = next(writes)
            totals["stored before their answer"] += bool(_deliver(server, request)["duplicates"])
            sent.append(request)

    def wait_for_writes():
        """Enable writes, and return at a random time after several have succeeded."""
        min_sent_count = len(sent) + 4
        writes_enabled.set()
        wait_until(lambda: len(sent) >= min_sent_count or writer.done(), "writes")
        time.sleep(rng.uniform(0, 0.05))

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            for name, kill in kill_actions:
                kill(wait_for_writes, writes_enabled.clear)
                totals[name] += 1
        finally:
            finished.set()
            writes_enabled.set()
        writer.result()
    state = _read_full_state(server)
    _assert_matches_fault_free_run(state, sent)
    totals["writes acknowledged"] += len(sent)
    totals["challenger's pairs"] += state["challenger"]["targets"]["si"]["pairs"]
    totals["alarms raised"] += state["changes"].count("alarm raised")
    server.http.delete(SENSOR).raise_for_status()


def _make_restart_action(process):
    def kill(wait_for_writes, pause):
        wait_for_writes()
        process.kill()
        pause()
        process.start()

    return kill


def _make_failover_action(redis, rng):
    def kill(wait_for_writes, pause):
        redis.wait_until_synced()
        redis.wait_until_monitoring()
        wait_for_writes()
        # With fully synchronized replicas, even an unsafe service would pass.
        lagging = rng.sample(redis.replicas, rng.randrange(3))
        for replica in lagging:
            redis.disconnect_replica(replica)
        time.sleep(rng.uniform(0.05, 0.15))
        redis.master.kill()
        pause()
        for replica in lagging:
            redis.reconnect_replica(replica)
        redis.restart_as_replica(redis.fail_over())

    return kill


@contextmanager
def _start_store(kind, rng):
    """Start a store, and yield its URL and its kill actions by name."""
    if kind == "sqlite":
        with create_temporary_store(kind) as store:
            yield store.url, {}
    elif kind == "redis":
        with RedisServer(**_AOF_REWRITE_SETTINGS) as redis:
            yield redis.url, {"kills of Redis": _make_restart_action(redis)}
    else:
        # With a shorter timeout, Sentinels fail over a busy master, which can lose writes.
        with RedisSentinel(replicas=2, down_after_ms=3000, **_AOF_REWRITE_SETTINGS) as redis:
            yield redis.url, {"failovers": _make_failover_action(redis, rng)}


def run_kill_loop(kind, kills, seed=0):
    """Kill the service and any store server alternately. `kind` is sqlite, redis or sentinel."""
    rng, totals = random.Random(seed), Counter()
    with _start_store(kind, rng) as (url, actions_by_name), ForkedServer(url) as server:
        server.start()
        actions_by_name[f"kills of the service on {kind}"] = _make_restart_action(server)
        kill_actions = itertools.islice(itertools.cycle(actions_by_name.items()), kills)
        while round_actions := list(itertools.islice(kill_actions, KILLS_PER_ROUND)):
            _run_round(server, round_actions, rng, totals)
    return totals


def run_parallel_kill_loops(kills):
    """Run kill loops in parallel. A fifth of the kills use Sentinel, in four slow loops."""
    tenth = kills // 10
    kills_by_kind = {
        "sqlite": [kills - 6 * tenth],
        "redis": [4 * tenth],
        "sentinel": [tenth // 2, tenth - tenth // 2] * 2,
    }
    loops = [(kind, count) for kind, counts in kills_by_kind.items() for count in counts]
    with ThreadPoolExecutor(len(loops)) as pool:
        totals = sum(
            pool.map(run_kill_loop, *zip(*loops, strict=True), itertools.count()), Counter()
        )
    assert totals["challenger's pairs"] and totals["alarms raised"], totals
    return {"kills": kills, **totals}
