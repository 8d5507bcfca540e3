"""A function that runs repeatedly on its own thread."""

import threading
from collections.abc import Callable

import structlog

from tapcast.errors import TapcastError

log = structlog.get_logger()


class PeriodicTask:
    """Waits for `interval` seconds, calls `function`, and repeats until stopped.

    A callable `interval` is evaluated before each wait, and returns None to wait for `notify`.

    An exception does not end the task, but adds `error_delay` seconds to the next wait. It is
    logged unless it is a TapcastError, such as a store outage, which is reported elsewhere.

    `on_stop` runs on the task's thread after the last call. That is a daemon thread, so that a call
    blocked on a failed disk cannot prevent process exit.
    """

    def __init__(
        self,
        name: str,
        function: Callable[[], object],
        interval: float | Callable[[], float | None],
        *,
        error_delay: float = 0.0,
        on_stop: Callable[[], object] | None = None,
    ) -> None:
        self._function, self._interval = function, interval
        self._error_delay, self._on_stop = error_delay, on_stop
        self._notified, self._stopped = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run_loop, name=name, daemon=True)

    @property
    def is_stopped(self) -> bool:
        return self._stopped.is_set()

    def start(self) -> None:
        self._thread.start()

    def notify(self) -> None:
        """End the current wait, or skip the next one if `function` is running."""
        self._notified.set()

    def stop(self) -> None:
        """Prevent further calls, without waiting for a running one."""
        self._stopped.set()
        self._notified.set()

    def join(self, timeout: float) -> None:
        """Wait up to `timeout` seconds for the thread to end."""
        self._thread.join(timeout)

    def wait_for_stop(self, timeout: float) -> bool:
        """Wait up to `timeout` seconds for `stop`. Return True if the task is stopped."""
        return self._stopped.wait(timeout)

    def _run_loop(self) -> None:
        while True:
            self._notified.wait(self._interval() if callable(self._interval) else self._interval)
            self._notified.clear()
            if self.is_stopped:
                break
            try:
                self._function()
            except Exception as error:
                if not (self.is_stopped or isinstance(error, TapcastError)):
                    log.exception("background task failed", task=self._thread.name)
                self.wait_for_stop(self._error_delay)
        if self._on_stop:
            self._on_stop()
