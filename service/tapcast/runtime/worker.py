"""A restartable, low-priority worker process that runs one call at a time."""

import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future

from threadpoolctl import threadpool_limits

from tapcast.background.process_pool import ProcessPool

_NICENESS = 10  # added to the service's own, so that requests get the processor first


class WorkerError(Exception):
    """The call raised an error, or its process died or ran out of time."""


class WorkerProcess:
    """A pool of one process, started at the first call. One thread calls; any may `close`."""

    def __init__(self) -> None:
        self._pool: ProcessPool | None = None
        self._lock = threading.RLock()
        self._closed = False

    def call[A, T](self, function: Callable[[A], T], argument: A, timeout: float) -> T:
        """Return `function(argument)`, or raise WorkerError. `timeout` includes process start."""
        try:
            self._discard_dead_pool(timeout)
            return self._submit(function, argument).result(timeout)
        except TimeoutError, BrokenExecutor:
            self._stop_pool()
            raise WorkerError(f"the worker died, or took more than {timeout:g} s") from None
        except Exception:
            raise WorkerError(traceback.format_exc()) from None

    def close(self) -> None:
        self._closed = True
        self._stop_pool()

    def _discard_dead_pool(self, timeout: float) -> None:
        """Probe with a call, since the pool may not yet know that its idle process has died."""
        if self._pool is not None:
            try:
                self._submit(abs, 0).result(timeout)
            except BrokenExecutor:
                self._stop_pool()

    def _submit[A, T](self, function: Callable[[A], T], argument: A) -> Future[T]:
        with self._lock:
            if self._closed:
                raise WorkerError("the worker has been closed")
            if self._pool is None:
                self._pool = ProcessPool(1, _initialize_worker)
            return self._pool.submit(_call_single_threaded, function, argument)

    def _stop_pool(self) -> None:
        with self._lock:
            if self._pool is not None:
                self._pool.close()
                self._pool = None


def _initialize_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C, the service stops the worker
    if sys.platform != "win32":
        os.nice(_NICENESS)


def _call_single_threaded[A, T](function: Callable[[A], T], argument: A) -> T:
    # Set the limit here, because the BLAS libraries load only when `function` is unpickled.
    with threadpool_limits(1):
        return function(argument)
