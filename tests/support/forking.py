"""Run `tapcast` in a process forked after its imports, which saves a second per start."""

import multiprocessing
import os
import subprocess
import sys
from contextlib import suppress

from tapcast.cli import main

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.support.preloaded"])


def can_fork(env):
    """Return True inside pytest if `env` changes only TAPCAST_* variables.

    Benchmarks must time a cold start, and other variables are read only at interpreter startup.
    """
    changed = {name for name, _ in env.items() ^ os.environ.items()}
    return "PYTEST_CURRENT_TEST" in os.environ and all(n.startswith("TAPCAST_") for n in changed)


class ForkedCommand:
    """A stand-in for `subprocess.Popen` that appends to the files `stdout` and `stderr`."""

    def __init__(self, command, stdout, stderr, env, cwd=None):
        self.args = command
        self._process = _CONTEXT.Process(target=_run, args=(command, stdout, stderr, env, cwd))
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self._process.terminate()

    def kill(self):
        self._process.kill()


def _run(command, stdout, stderr, env, cwd):
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd or ".")
    for descriptor, name in enumerate((stdout, stderr), 1):
        os.dup2(os.open(name, os.O_WRONLY | os.O_APPEND), descriptor)
    sys.argv = command
    main()
