"""A real `tapcast demo` process."""

from contextlib import contextmanager

from tests.support.server import TAPCAST, Server, wait_until

FURNACE = "/v1/sensors/simulated-furnace"


@contextmanager
def run_demo(**options):
    """Yield the demo server once its history is loaded and the furnace has been scored."""
    with Server([TAPCAST, "demo"], **options) as server:
        wait_until(lambda: server.url in server.log, "the demo's address")
        wait_until(lambda: server.http.get(FURNACE).json()["skill"]["si"]["scored"] > 50, "scores")
        yield server
