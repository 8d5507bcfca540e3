"""Worker processes that exit with their parent.

They are started with loky. A fork would copy connections, and locks held by other threads. The
standard library's other start methods run the caller's script again, unless it has a main guard.
"""

import multiprocessing
import os
import shutil
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from importlib.util import find_spec
from multiprocessing.connection import Connection, wait
from multiprocessing.queues import SimpleQueue
from typing import Any, Self

import loky
from loky.backend.context import LokyContext
from loky.backend.process import LokyProcess

_WORKER_ENVIRONMENT = {
    "PYTHONSAFEPATH": "1",
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18",  # workers hold state, so must not restart as they grow
}


class _KillableProcess(LokyProcess):  # type: ignore[misc]
    """Adds `kill`, which loky calls if it has no psutil or pgrep, but lacks on POSIX."""

    def kill(self) -> None:
        if self.is_alive():
            os.kill(self.pid, getattr(signal, "SIGKILL", signal.SIGTERM))  # Windows has no SIGKILL


class _Context(LokyContext):  # type: ignore[misc]
    Process = _KillableProcess


class ProcessPool:
    """`worker_count` processes, started at the first `submit`. Each first calls `initializer`.

    If a worker dies, pending and later calls raise BrokenExecutor.
    """

    def __init__(
        self, worker_count: int, initializer: Callable[..., None], *arguments: object
    ) -> None:
        _suppress_process_tree_warning()
        # Only this process has the write end, so workers read end-of-file when it dies.
        self._parent_pipe = multiprocessing.Pipe(duplex=False)
        self._executor = loky.ProcessPoolExecutor(
            worker_count,
            initializer=_initialize_worker,
            initargs=(self._parent_pipe[0], initializer, arguments),
            context=_Context(),
            env=_WORKER_ENVIRONMENT,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit[**P, T](
        self, function: Callable[P, T], /, *arguments: P.args, **keywords: P.kwargs
    ) -> Future[T]:
        future: Future[T] = self._executor.submit(function, *arguments, **keywords)
        return future

    def close(self) -> None:
        """Kill the workers, and fail the pending calls."""
        self._executor.shutdown(kill_workers=True)
        for connection in self._parent_pipe:
            connection.close()


def count_cores() -> int:
    """Return the number of workers that can run at once.

    Honours CPU affinity, container CPU limits and LOKY_MAX_CPU_COUNT. A daemon process gets 1, as
    it cannot start any.
    """
    return 1 if multiprocessing.current_process().daemon else int(loky.cpu_count())


def create_queue() -> SimpleQueue[Any]:
    """Create a queue that can be an argument of a pool's `initializer`."""
    queue: SimpleQueue[Any] = _Context().SimpleQueue()
    return queue


def _suppress_process_tree_warning() -> None:
    """Ignore loky's warning that it cannot kill a worker's descendants, which exit with it anyway.

    It warns only without psutil and pgrep, as in the image. The filter is global, so it is added
    only then.
    """
    if not (sys.platform == "win32" or find_spec("psutil") or shutil.which("pgrep")):
        warnings.filterwarnings("ignore", "Failed to kill subprocesses", module="loky")


def _initialize_worker(
    parent_connection: Connection, initializer: Callable[..., None], arguments: tuple[object, ...]
) -> None:
    def wait_for_parent_exit() -> None:
        wait([parent_connection])
        os._exit(1)

    threading.Thread(target=wait_for_parent_exit, daemon=True).start()
    initializer(*arguments)
