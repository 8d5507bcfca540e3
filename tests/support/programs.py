"""Run external programs on loopback."""

import subprocess
from contextlib import contextmanager

import httpx

from tests.support.data import find_program
from tests.support.server import wait_until


def capture_output(name, *args, **options):
    command = [find_program(name), *map(str, args)]
    completed = subprocess.run(command, capture_output=True, text=True, **options)
    assert completed.returncode == 0, completed.stdout + completed.stderr
    return completed.stdout


@contextmanager
def run_in_background(name, *args, **options):
    with subprocess.Popen([find_program(name), *map(str, args)], **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def connect_when_ready(port, path):
    """Yield an HTTP client for `port`, once a GET of `path` succeeds."""

    def is_ready():
        try:
            return http.get(path).is_success
        except httpx.TransportError:
            return False

    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as http:
        wait_until(is_ready, f"port {port}")
        yield http
