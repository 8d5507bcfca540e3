"""A server to benchmark, a low-overhead HTTP client, and simulated items to send."""

import http.client
import json
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import psutil

from benchmarks.windows import simulate
from tapcast.schema.times import MINUTE, format_time, parse_time
from tests.support.redis import RedisServer
from tests.support.server import Server, start_server, wait_until

STORES = ("sqlite", "redis")
START = parse_time("2020-01-01T00:00:00Z")


@contextmanager
def start_service(store: str, env: dict[str, str] | None = None) -> Iterator[Server]:
    with ExitStack() as stack:
        if store == "redis":
            url = stack.enter_context(RedisServer()).url
        else:
            url = f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/tapcast.db"
        yield stack.enter_context(start_server(url, env=env))


class Caller:
    def __init__(self, server: Server) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", server.port)
        self.process = psutil.Process(server.process.pid)

    def send_request(
        self, method: str, path: str, body: bytes | None = None, **headers: str
    ) -> int:
        """Send a request and return its status. The response body is stored in `content`."""
        headers = {name.replace("_", "-"): text for name, text in headers.items()}
        self._connection.request(method, path, body, {"content-type": "application/json"} | headers)
        response = self._connection.getresponse()
        self.content = response.read()
        return response.status

    def __call__(self, method: str, path: str, body: Any = None) -> bytes:
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        if self.send_request(method, path, body) >= 300:
            raise RuntimeError(f"{method} {path}: {self.content[:300]!r}")
        return self.content

    def measure_request(self, method: str, path: str, body: bytes | None = None) -> float:
        """Send a request and return its duration in milliseconds."""
        started = time.perf_counter()
        self(method, path, body)
        return 1000 * (time.perf_counter() - started)

    @property
    def cpu_seconds(self) -> float:
        return float(sum(self.process.cpu_times()[:2]))


class SimulatedFeed:
    """A simulated plant with a reading and a lab result every `step`."""

    def __init__(self, inputs: int, rows: int, step: int = MINUTE, memory: float = 0.9) -> None:
        self.names = [f"x{number}" for number in range(inputs)]
        self.samples = simulate(rows, inputs, memory)
        self._step = step

    def get_time(self, row: int) -> int:
        return START + row * self._step

    def get_values(self, row: int) -> dict[str, float]:
        return dict(zip(self.names, self.samples.x[row].round(6).tolist(), strict=True))

    def build_reading(self, row: int) -> dict[str, Any]:
        return {"time": format_time(self.get_time(row)), "values": self.get_values(row)}

    def build_result(self, row: int) -> dict[str, Any]:
        return {
            "time": format_time(self.get_time(row)),
            "values": {"y": self.samples.y[row].item()},
        }

    def create_sensor(self, call: Caller, name: str, rows: int, **spec: Any) -> str:
        """Create sensor `name`, send the first `rows` rows, wait for tuning, and return its
        path.
        """
        path = f"/v1/sensors/{name}"
        call("PUT", path, {"inputs": self.names, "targets": ["y"], "lab_delay": "0s", **spec})
        for start in range(0, rows, 2000):
            row_range = range(start, min(start + 2000, rows))
            call("POST", f"{path}/readings", [self.build_reading(row) for row in row_range])
        call("POST", f"{path}/lab-results", [self.build_result(row) for row in range(rows)])
        wait_for_tuning(call, path)
        if json.loads(call("GET", f"{path}/prediction"))["targets"]["y"]["value"] is None:
            raise RuntimeError(f"{name} gives no value: {call.content[:500]!r}")
        return path


def wait_for_tuning(call: Caller, path: str) -> None:
    wait_until(lambda: not json.loads(call("GET", path))["tuning"], "tuning", 1800)
