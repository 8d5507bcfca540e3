"""Two ways to drive one sensor. Each has `create`, `send`, `save` and `restore`."""

import json
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass

from tapcast.schema.events import SpecChanged
from tapcast.schema.items import check_items
from tapcast.schema.spec import parse_spec
from tapcast.sensor.predictor.tuning import run_tuning
from tapcast.sensor.sensor import Sensor
from tests.support.fault_scenarios.feed import TARGET
from tests.support.server import TAPCAST, Server, wait_until

_PATH = "/v1/sensors/plant"


@dataclass(frozen=True)
class PredictionSummary:
    """The status, interval and reason codes of the prediction returned by a write."""

    status: str
    lower: float | None
    upper: float | None
    reasons: list[str]


class HttpDriver:
    """Drives a real server through the first release's API. Its clock is later than the data."""

    def __init__(self, http):
        self._http = http

    def _call(self, method, path, **options):
        response = self._http.request(method, path, **options)
        assert response.is_success, f"{method} {path}: {response.text}"
        return response

    def create(self, spec):
        self._http.delete(_PATH)
        self._call("PUT", _PATH, json=spec)

    def send(self, write):
        path = f"{_PATH}/{'lab-results' if write.lab else 'readings'}"
        prediction = self._call("POST", path, json=write.items).json()["prediction"]
        if write.lab:  # a plant is slow enough for tuning to end before its next sample
            wait_until(lambda: not self._call("GET", _PATH).json()["tuning"], "tuning", 600)
        target_prediction, reasons = prediction["targets"][TARGET], prediction["reasons"]
        return PredictionSummary(
            target_prediction["status"],
            target_prediction["lower"],
            target_prediction["upper"],
            [r["code"] for r in reasons],
        )

    def save(self):
        return self._call("GET", f"{_PATH}/export").content

    def restore(self, saved):
        self._call("DELETE", _PATH)
        self._call("POST", "/v1/restore", content=saved)


@contextmanager
def start_http_driver(program=TAPCAST):
    with (
        tempfile.TemporaryDirectory() as directory,
        Server([program, "serve", "--store", f"sqlite:///{directory}/tapcast.db"]) as server,
    ):
        yield HttpDriver(server.http)


class InProcessDriver:
    """Drives a `Sensor` directly. With `live`, its clock is each write's arrival time."""

    def __init__(self, *, live=False):
        self._live = live

    def create(self, spec):
        self.sensor = Sensor("plant")
        self.sensor.apply_command(SpecChanged(parse_spec(spec), 0))

    def send(self, write):
        now = write.arrival if self._live else time.time_ns() // 1000
        items = json.loads(json.dumps(write.items))  # as a server sees them, with no NumPy types
        batch, malformed = check_items(items, self.sensor.spec, lab=write.lab)
        assert not malformed, malformed
        prediction = self.sensor.write(batch, now).prediction
        if job := self.sensor.create_tuning_jobs(now):
            for event in run_tuning(job):
                self.sensor.apply_command(event)
        self.sensor.drain_changes()
        target_prediction = prediction.targets[TARGET]
        return PredictionSummary(
            target_prediction.status,
            target_prediction.lower,
            target_prediction.upper,
            [r.code for r in prediction.reasons],
        )

    def save(self):
        return self.sensor.to_snapshot()

    def restore(self, saved):
        self.sensor = Sensor.restore(saved)
