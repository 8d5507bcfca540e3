"""Runs each sensor's jobs one at a time, in order, on a few shared threads."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tapcast.background.periodic import PeriodicTask
from tapcast.errors import UnavailableError
from tapcast.runtime.load_shedding import LoadLimit, make_overload_error
from tapcast.store.base import Store

# Enough that a heavy sensor or two stall no others. More would starve the event loop of the GIL.
THREAD_COUNT = 4
_BUSY_KEY_FRACTION = 0.75  # capacity available to a key that already has queued jobs
_BACKLOG_SECONDS = 2.0  # reject new jobs once the head of the queue has waited this long
_WATCHDOG_SECONDS = 0.2  # between checks for a store that hangs
_EXPIRY_SECONDS = 5.0  # drop a job that waited this long; its client has probably timed out


@dataclass
class _Job:
    task: Callable[[], Any]
    weight: int
    queued_at: float
    future: Future[Any] = field(default_factory=Future)


class KeyedExecutor:
    """A thread pool with a FIFO queue per key. Calls `on_shed` for each rejected job."""

    def __init__(
        self,
        capacity: int,
        store: Store,
        on_shed: Callable[[], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.queued = LoadLimit(capacity)  # by the weight of the jobs not yet started
        self._clock = clock
        self._store = store
        self._on_shed = on_shed
        self._queues: dict[str, deque[_Job]] = {}  # of keys that are running or ready
        self._ready_keys: deque[str] = deque()
        self._condition = threading.Condition()
        self._running_jobs: dict[str, _Job] = {}
        self._closed = False
        # Daemon threads, so that a job blocked on a failed disk cannot prevent process exit.
        self._threads = [
            threading.Thread(target=self._run_worker_loop, name="tapcast-executor", daemon=True)
            for _ in range(THREAD_COUNT)
        ]
        for thread in self._threads:
            thread.start()
        self._watchdog = PeriodicTask("tapcast-watch", self._fail_stuck_jobs, _WATCHDOG_SECONDS)
        self._watchdog.start()

    def submit[T](self, name: str, task: Callable[[], T], weight: int = 1) -> Future[T]:
        job = _Job(task, weight, self._clock())
        with self._condition:
            if self._closed:
                raise UnavailableError("the service is shutting down")
            queue = self._queues.get(name)
            if self._is_overloaded(queue, job):
                raise self._record_shed_job()
            if queue is None:
                queue = self._queues[name] = deque()
                self._ready_keys.append(name)
                self._condition.notify()
            queue.append(job)
            self.queued.in_use += weight
        return job.future

    def close(self, deadline: float) -> None:
        """Reject new jobs, and wait until `deadline` (monotonic seconds) for queued ones."""
        self._watchdog.stop()
        with self._condition:
            self._closed = True
            self._condition.notify_all()
        for thread in self._threads:
            thread.join(deadline - time.monotonic())

    def _is_overloaded(self, queue: deque[_Job] | None, job: _Job) -> bool:
        if not self.queued.has_capacity(job.weight, _BUSY_KEY_FRACTION if queue else 1.0):
            return True
        blocking_queue = queue or (self._queues[self._ready_keys[0]] if self._ready_keys else None)
        return (
            blocking_queue is not None
            and job.queued_at - blocking_queue[0].queued_at > _BACKLOG_SECONDS
        )

    def _record_shed_job(self) -> UnavailableError:
        """Count a shed job, and return the error to raise for it."""
        self._on_shed()
        return make_overload_error()

    def _run_worker_loop(self) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._ready_keys or self._closed)
                if not self._ready_keys:
                    return
                name = self._ready_keys.popleft()
                queue = self._queues[name]
                job = self._running_jobs[name] = queue.popleft()
                self.queued.in_use -= job.weight
            with suppress(InvalidStateError):  # the watchdog has already failed the future
                self._run_job(job)
            del job  # or an idle thread would keep a large batch alive
            with self._condition:
                del self._running_jobs[name]
                if queue:
                    self._ready_keys.append(name)
                else:
                    del self._queues[name]

    def _fail_stuck_jobs(self) -> None:
        """Fail all pending jobs if the store hangs. A running job still blocks its key."""
        if not self._store.is_stuck:
            return
        self._store.failed_at = time.monotonic()
        with self._condition:
            jobs = list(self._running_jobs.values())
            for queue in self._queues.values():
                jobs += queue
                queue.clear()
            while self._ready_keys:
                del self._queues[self._ready_keys.pop()]
            self.queued.in_use = 0
        for job in jobs:
            with suppress(InvalidStateError):
                job.future.set_exception(
                    UnavailableError(f"{self._store.address} is not responding")
                )

    def _run_job(self, job: _Job) -> None:
        if job.future.done():
            return
        try:
            # Fail fast, or each queued job would wait for the store timeout in turn.
            if self._store.failed_at > job.queued_at:
                raise UnavailableError("the store failed while this request was waiting")
            if self._clock() - job.queued_at > _EXPIRY_SECONDS:
                raise self._record_shed_job()
            job.future.set_result(job.task())
        except MemoryError:
            job.future.set_exception(UnavailableError("the service is out of memory"))
        except Exception as error:
            job.future.set_exception(error)
