import threading
import time
from contextlib import closing

import pytest

from tapcast.errors import UnavailableError
from tapcast.runtime.keyed_executor import KeyedExecutor
from tapcast.store import open_store
from tests.support.server import wait_until


@pytest.fixture
def store(url):
    with closing(open_store(url)) as store:
        yield store


@pytest.fixture
def shed():
    return []


@pytest.fixture
def skipped():
    """Seconds added to the executor's clock."""
    return []


@pytest.fixture
def executor(store, shed, skipped):
    executor = KeyedExecutor(
        8, store, lambda: shed.append(1), lambda: time.monotonic() + sum(skipped)
    )
    yield executor
    executor.close(time.monotonic())


@pytest.fixture
def gate(executor):
    """An event that blocks the key "slow" until it is set."""
    entered, gate = threading.Event(), threading.Event()
    executor.submit("slow", lambda: (entered.set(), gate.wait()))
    entered.wait()
    yield gate
    gate.set()


def test_jobs_run_in_order_per_key_without_blocking_other_keys(executor, gate):
    done = []
    waiting = [
        executor.submit("slow", lambda number=number: done.append(number)) for number in range(5)
    ]
    assert executor.submit("other", lambda: "served").result() == "served"
    assert done == []
    gate.set()
    waiting[-1].result()
    assert done == [0, 1, 2, 3, 4]


def test_long_queue_is_shed_and_leaves_capacity_for_other_sensors(executor, gate, shed):
    executor.submit("slow", int, weight=6)
    with pytest.raises(UnavailableError, match="too many"):
        executor.submit("slow", int)
    assert executor.submit("other", int).result() == 0
    assert shed == [1]


def test_a_batch_heavier_than_the_whole_queue_is_served_alone(executor):
    assert executor.submit("bf1", int, weight=1000).result() == 0


def test_backlogged_queue_rejects_new_jobs(executor, gate, skipped):
    stale = executor.submit("slow", int)
    skipped.append(60)
    with pytest.raises(UnavailableError):
        executor.submit("slow", int)
    gate.set()
    assert isinstance(stale.exception(), UnavailableError)


def test_jobs_that_waited_through_a_store_failure_do_not_try_it_again(executor, gate, store):
    waiting = executor.submit("slow", int)
    store.failed_at = time.monotonic()
    later = executor.submit("slow", int)
    gate.set()
    assert isinstance(waiting.exception(), UnavailableError)
    assert later.result() == 0


@pytest.mark.slow
def test_a_stuck_store_fails_pending_jobs_while_their_key_stays_taken(executor, store):
    gate, ran = threading.Event(), []

    def run_blocked_job():
        with store.track_operation("append"):
            gate.wait()
        ran.append("stuck")

    jobs = (
        executor.submit("bf1", run_blocked_job),
        executor.submit("bf1", lambda: ran.append("queued")),
    )
    assert all("is not responding" in str(job.exception()) for job in jobs)
    gate.set()
    wait_until(lambda: not store.is_stuck, "the store")
    time.sleep(0.01)
    executor.submit("bf1", lambda: ran.append("later")).result()
    assert ran == ["stuck", "later"]


def test_a_cancelled_job_is_skipped(executor, gate):
    ran = []
    executor.submit("slow", lambda: ran.append(1)).cancel()
    gate.set()
    executor.submit("slow", int).result()
    assert ran == []


def test_close_drains_the_queue_and_rejects_new_jobs(executor, gate):
    waiting = executor.submit("slow", int)
    executor.close(time.monotonic())  # returns though a job is stuck
    with pytest.raises(UnavailableError, match="shutting down"):
        executor.submit("other", int)
    gate.set()
    assert waiting.result() == 0
