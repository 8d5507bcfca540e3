"""A sensor fed by the simulator, in a time zone that differs from the browser's."""

import time
from datetime import datetime
from zoneinfo import ZoneInfo

from tapcast.schema.times import MINUTE, SECOND
from tapcast.simulator import FURNACE, Simulation

ZONE = "Asia/Shanghai"
STEP = 10 * MINUTE
FIXED_MODEL = {"kind": "global", "penalty": 100, "sigma2": 200, "lags": 0}  # needs no tuning


def format_local_time(timestamp, zone=ZONE):
    """Format an API timestamp as local time in `zone`."""
    return f"{datetime.fromisoformat(timestamp).astimezone(ZoneInfo(zone)):%Y-%m-%d %H:%M:%S}"


class Plant:
    """A sensor with `history_steps` of data, which end `future_steps` before the current time."""

    def __init__(
        self, server, name="bf1", *, history_steps=400, future_steps=0, kind=FURNACE, **spec
    ):
        self.http, self.path = server.http, f"/v1/sensors/{name}"
        self.url = f"{server.url}/sensors/{name}"
        start = int(time.time() / 60) * 60 * SECOND - (history_steps + future_steps - 1) * STEP
        self.simulation = Simulation(kind, seed=8, start=start, step=STEP)
        self.spec = self.simulation.spec | {"timezone": ZONE, "model": FIXED_MODEL} | spec
        self.put()
        self.run(history_steps)

    def put(self, **changes):
        self.spec = self.spec | changes
        self.http.put(self.path, json=self.spec).raise_for_status()

    def post(self, endpoint, body=None, **query):
        response = self.http.post(f"{self.path}/{endpoint}", json=body, params=query)
        assert response.is_success, response.text
        return response.json()

    def get(self, endpoint="", **query):
        return self.http.get(f"{self.path}/{endpoint}".rstrip("/"), params=query).json()

    def run(self, steps):
        readings, results = self.simulation.advance(steps)
        for endpoint, items in [("lab-results", results), ("readings", readings)]:
            if items:
                self.post(endpoint, items)

    def run_live(self, steps):
        for _ in range(steps):
            self.run(1)

    def send_sample_reading(self, number):
        """Send the next reading with the sample id `number`, and return its prediction."""
        (reading,), _ = self.simulation.advance(1)
        return self.post("readings", reading | {"id": number})["prediction"]

    def list_active_results(self, **query):
        """Return the lab results that are not withdrawn."""
        items = self.get("lab-results", **query)["items"]
        return [item for item in items if not item["withdrawn"]]
