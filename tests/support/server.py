"""A real `tapcast serve` process on a free loopback port."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.support.forking import ForkedCommand, can_fork

TAPCAST = str(Path(sys.executable).with_name("tapcast"))


def find_free_port():
    """Return a free port, left in TIME_WAIT so that no other test gets it for a minute."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
        with socket.create_connection(address):
            probe.accept()[0].close()
        return address[1]


def wait_until(condition, description, timeout=200):
    """Poll until `condition` returns a true value, and return that value.

    The default `timeout` is long because tuning runs at low priority on a busy machine.
    """
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {description}"
        time.sleep(0.05)
    return result


def run_tapcast(*args, env=None, cwd=None, **options):
    command, env = [TAPCAST, *map(str, args)], dict(env or os.environ)
    if options or not can_fork(env):
        return subprocess.run(command, capture_output=True, text=True, env=env, cwd=cwd, **options)
    with tempfile.NamedTemporaryFile("r") as out, tempfile.NamedTemporaryFile("r") as errors:
        process = ForkedCommand(command, out.name, errors.name, env, cwd)
        try:
            return subprocess.CompletedProcess(command, process.wait(), out.read(), errors.read())
        finally:
            process.kill()


class Program:
    """A process that can be killed as by `kill -9`, and started again with its files."""

    process = None

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()


class Server(Program):
    def __init__(self, command, env=None, *, forked=False, **popen_options):
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False)
        self._command = [*map(str, command), "--port", str(self.port)]
        self._options = {"env": {**os.environ, **(env or {})}, **popen_options}
        self._forked = forked and can_fork(self._options["env"])
        self._log = tempfile.NamedTemporaryFile("a")  # noqa: SIM115

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def start(self):
        if self._forked:
            log = self._log.name
            self.process = ForkedCommand(self._command, log, log, **self._options)
        else:
            self.process = subprocess.Popen(
                self._command, stdout=self._log, stderr=subprocess.STDOUT, **self._options
            )
        wait_until(self._is_ready, "the server to start")

    def _is_ready(self):
        assert self.process.poll() is None, self.log
        try:
            return self.http.get("/healthz").is_success
        except httpx.TransportError:
            return False

    def __exit__(self, *_):
        self.http.close()
        self.process.terminate()
        try:
            self.process.wait(20)
        finally:
            self.kill()
            self._log.close()


@contextmanager
def start_server(store_url, *, env=None, args=(), forked=True):
    with Server([TAPCAST, "serve", "--store", store_url, *args], env, forked=forked) as server:
        yield server
