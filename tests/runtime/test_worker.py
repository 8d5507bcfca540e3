import os
import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from tapcast.runtime.worker import WorkerError, WorkerProcess
from tests.support.server import wait_until

OWN_PID = "__import__('os').getpid()"


@pytest.fixture
def worker():
    with closing(WorkerProcess()) as worker:
        yield worker


def is_alive(pid):
    try:
        return "(zombie)" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


def test_it_runs_at_low_priority(worker):
    assert worker.call(os.nice, 0, 60) == min(os.nice(0) + 10, 19)


def test_error_is_propagated_and_the_process_is_reused(worker):
    pid = worker.call(eval, OWN_PID, 60)
    with pytest.raises(WorkerError, match="ValueError"):
        worker.call(int, "x", 60)
    assert worker.call(eval, OWN_PID, 60) == pid


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "argument", "seconds"), [(os._exit, 1, 60), (time.sleep, 600, 0.5)]
)
def test_it_is_replaced_after_a_crash_or_a_hang(worker, function, argument, seconds):
    with pytest.raises(WorkerError, match="died, or took"):
        worker.call(function, argument, seconds)
    assert worker.call(abs, -1, 60) == 1


def test_a_process_that_dies_while_idle_is_replaced_without_an_error(worker):
    pid = worker.call(eval, OWN_PID, 60)
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not Path(f"/proc/{pid}").exists(), "the worker to be reaped", 20)
    assert worker.call(abs, -1, 60) == 1


@pytest.mark.slow
def test_a_process_too_stuck_to_read_is_replaced(worker):
    os.kill(worker.call(eval, OWN_PID, 60), signal.SIGSTOP)
    with pytest.raises(WorkerError):
        worker.call(len, bytes(10_000_000), 0.5)
    assert worker.call(abs, -1, 60) == 1


@pytest.mark.slow
def test_a_hung_process_is_killed_without_psutil_or_pgrep():
    code = """
import sys, time
sys.modules["psutil"] = None
from tapcast.runtime.worker import WorkerError, WorkerProcess
worker = WorkerProcess()
try:
    worker.call(time.sleep, 600, 0.5)
except WorkerError:
    print(worker.call(abs, -1, 60))
worker.close()
"""
    command, env = [sys.executable, "-c", code], os.environ | {"PATH": ""}
    completed = subprocess.run(command, env=env, capture_output=True, timeout=60)
    assert (completed.stdout, completed.stderr) == (b"1\n", b"")


@pytest.mark.slow
def test_it_does_not_outlive_a_killed_parent_even_when_busy():
    busy = f"print({OWN_PID}, flush=True)\nwhile True: pass"
    code = (
        "from tapcast.runtime.worker import WorkerProcess; "
        f"WorkerProcess().call(exec, {busy!r}, 600)"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as parent:
        pid = int(parent.stdout.readline())
        assert is_alive(pid)
        parent.kill()
    wait_until(lambda: not is_alive(pid), "the worker to end", 20)
