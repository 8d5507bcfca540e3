"""A service that restarts quickly: each run is a real process, forked after its imports.

It takes snapshots and compacts records more often than `tapcast serve`, so that kills interrupt
both, and recovery has less to replay.
"""

import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from dataclasses import replace

import tests.support.preloaded  # noqa: F401
from tapcast.api.server import run_server
from tapcast.api.settings import Settings
from tapcast.runtime import retention
from tapcast.store.base import Store
from tapcast.store.sqlite_file import SqliteFile
from tests.support.data import ROOT
from tests.support.server import Server, wait_until


class ForkedServer(Server):
    """A `Server` that is not started on entry. Call `start` or `fork`."""

    def __init__(self, store_url):
        super().__init__([sys.executable, "-m", __name__, store_url], {"OPENBLAS_NUM_THREADS": "1"})
        self._pid = None

    def __enter__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        self.process = subprocess.Popen(
            self._command, stderr=self._log, cwd=ROOT, **pipes, **self._options
        )
        return self

    def fork(self, kill_point=""):
        """Fork a service. With a `kill_point` such as "pack before", it kills itself there."""
        print(kill_point, file=self.process.stdin)
        self._pid = int(self.process.stdout.readline())

    def send_signal(self, number):
        """Send a signal to the service. Return False if it has already exited."""
        with suppress(ProcessLookupError):
            os.kill(self._pid, number)
            return True
        return False

    def start(self):
        self.fork()
        wait_until(self._is_ready, "the server to start")

    def wait_until_killed(self):
        status, self._pid = int(self.process.stdout.readline()), None
        assert status == -signal.SIGKILL, self.log

    def kill(self):
        os.kill(self._pid, signal.SIGKILL)
        self.wait_until_killed()

    def __exit__(self, *_):
        if self._pid:
            self.send_signal(signal.SIGKILL)
        self.process.communicate()
        self.http.close()
        self._log.close()


class _FrequentSnapshotSettings(Settings):
    @property
    def limits(self):
        return replace(super().limits, snapshot_seconds=0.05)


def _install_kill_point(fatal_operation, phase):
    """Kill this process at `fatal_operation`. "before" precedes the commit or Redis call."""
    operation, writing, armed = Store.track_operation, SqliteFile.begin_write, threading.local()

    def kill_if_phase(current_phase):
        if getattr(armed, "call", False) and current_phase == phase:
            os.kill(os.getpid(), signal.SIGKILL)

    @contextmanager
    def run_operation(store, name):
        armed.call = name == fatal_operation
        if store.is_shared:
            kill_if_phase("before")
        with operation(store, name):
            yield
        if store.is_shared:
            kill_if_phase("after")

    @contextmanager
    def run_transaction(file, **options):
        with writing(file, **options) as db:
            yield db
            kill_if_phase("before")
        kill_if_phase("after")

    Store.track_operation, SqliteFile.begin_write = run_operation, run_transaction


def main():
    store, _, port = sys.argv[1:]
    retention._POLL_SECONDS, retention._MAX_UNCOMPACTED_ROWS = 0.05, 20
    for kill_point in sys.stdin:
        if not (pid := os.fork()):
            os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
            if kill_point.strip():
                _install_kill_point(*kill_point.split())
            return run_server(
                _FrequentSnapshotSettings(store=store, port=port, retention_days=36_500)
            )
        print(pid, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
    return None


if __name__ == "__main__":
    main()
