"""A kill at each step of upgrading a store of format 1 loses nothing."""

import itertools
import signal
from contextlib import closing, suppress

import httpx
import pytest

from tapcast.audit.records import KINDS, scan_rows
from tapcast.store import open_store
from tapcast.store.base import OPEN_END, OPEN_START, RowKey
from tests.store.make_fixtures import SPECS
from tests.store.test_fixtures import DIRECTORIES, assert_state_preserved, fill, read_expected
from tests.support.faults.zygote import ForkedServer
from tests.support.server import wait_until
from tests.support.stores import create_temporary_store

AUTO = ("tuned", "frozen")  # the sensors whose model kind has changed since
KILL_POINTS = ("before", "after")


def read_audit_rows(url):
    """Return every audit row, and the number that are still uncompacted."""
    with closing(open_store(url)) as store:
        groups = list(itertools.product(SPECS, KINDS))
        rows = {row for group in groups for some in scan_rows(store, *group) for row in some}
        uncompacted_count = (
            store.read_rows(*group, RowKey(OPEN_START, ""), OPEN_END, 10_000) for group in groups
        )
        return rows, sum(map(len, uncompacted_count))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_a_kill_at_any_step_of_an_upgrade_loses_nothing(kind):
    with create_temporary_store(kind) as untouched:
        fill(untouched, DIRECTORIES[0], kind)
        original, uncompacted_count = read_audit_rows(untouched.url)
    assert uncompacted_count >= len(original) > 300

    def run_until_killed(step):
        server.fork(step)
        server.wait_until_killed()
        if store.redis and step.endswith("after"):
            store.redis.kill()
            store.redis.start()

    def put_again(name):
        with suppress(httpx.TransportError):
            spec = server.http.get(f"/v1/sensors/{name}").json()["spec"]
            return server.http.put(f"/v1/sensors/{name}", json=spec).raise_for_status()

    with create_temporary_store(kind) as store, ForkedServer(store.url) as server:
        fill(store, DIRECTORIES[0], kind)
        for kill_point in KILL_POINTS:
            run_until_killed(f"open {kill_point}")
        while uncompacted_count:
            for kill_point in KILL_POINTS:
                run_until_killed(f"pack {kill_point}")
                rows, uncompacted_count = read_audit_rows(store.url)
                assert rows == original

        # Then a sensor's first entry and first snapshot in the new format.
        before = read_expected(DIRECTORIES[0], kind)
        for name, step, kill_point in itertools.product(AUTO, ("append", "snapshot"), KILL_POINTS):
            server.fork(f"{step} {kill_point}")
            wait_until(lambda name=name: put_again(name) or not server.send_signal(0), "a write")
            server.send_signal(signal.SIGTERM)  # an orderly stop takes snapshots
            server.wait_until_killed()

        server.start()
        for name, old in before.items():
            assert_state_preserved(server.http, name, old)
        assert "corrupt" not in server.log
        server.kill()
        assert read_audit_rows(store.url)[0] >= original
