"""A runtime with a fake clock, on synthetic data: y = a + b, with a row every minute."""

import math
import random

from tapcast.runtime.recovery import recover_sensor
from tapcast.schema.times import HOUR, MINUTE, SECOND, format_time
from tapcast.sensor.sensor import Sensor
from tests.support.runtime import START

HIGH, LOW = 12.0, 8.0
IGNORED = {"ignore": ["overdue", "low_skill", "silent", "bad"]}
SPEC = {
    "inputs": {"a": {}, "b": {}},
    "targets": {"y": {"limit_high": HIGH, "limit_low": LOW, "unit": "%"}},
    "lab_delay": "0s",
    "window": 100,
    "model": {"kind": "global", "penalty": 1000, "sigma2": 50, "lags": 0, "result_lags": 0},
}


def generate_history(end, count=120):
    """Return `count` rows up to `end` that cross both limits, and finish within them."""
    rng, rows = random.Random(1), []
    for row in range(count):
        amplitude = 2 if row < count - 3 else 0.2
        a, b = 5 + amplitude * math.sin(row), 5 + amplitude * math.cos(1.7 * row)
        values = {"a": a, "b": b, "y": a + b + rng.gauss(0, 0.2)}
        rows.append({"time": format_time(end - (count - 1 - row) * MINUTE), "values": values})
    return rows


class FakeClock:
    now = START

    def __call__(self):
        return self.now


class AlarmHarness:
    def __init__(self, runtime, clock, name="bf1"):
        self.runtime, self.clock, self.name = runtime, clock, name
        self._rng = random.Random(2)

    def create_sensor(self, **changes):
        self.runtime.create(self.name, **SPEC | changes)
        self.runtime.feed(generate_history(self.clock.now), self.name)
        return self

    def send(self, **values):
        item = {"time": format_time(self.clock.now), "values": values}
        return self.runtime.feed([item], self.name)

    def run(self, target_value, minutes=1, *, lab=False):
        """Send a reading per minute with y near `target_value`. Return the last prediction."""
        for _ in range(minutes):
            self.wait(60)
            shift = self._rng.uniform(-0.2, 0.2)
            result = {"y": target_value + self._rng.gauss(0, 0.05)} if lab else {}
            receipt = self.send(a=target_value / 2 + shift, b=target_value / 2 - shift, **result)
        return receipt.prediction

    def wait(self, seconds, step=20):
        for _ in range(0, seconds, step):
            self.clock.now += min(step, seconds) * SECOND
            self.runtime.alarms.scheduler.poll()

    @property
    def alarms(self):
        return [alarm for _, alarm, _ in self.runtime.alarms.list_alarms(self.name)]

    @property
    def alarm_outcomes(self):
        """Each alarm's kind, and how it cleared."""
        return [(alarm.condition.kind, alarm.cleared_as) for alarm in self.alarms]

    def run_query(self, query):
        return self.runtime.run_query(self.name, query)


def create_hourly_sensor(harness, **changes):
    """Create a sensor whose last lab result is 3 hours old, with readings up to now."""
    harness.create_sensor(alarms=IGNORED, **changes)
    harness.clock.now += 3 * HOUR
    harness.run(10, 4)


def send_results(harness, *results):
    """Send (minutes ago or None, id, value) `results` in one request."""
    harness.clock.now += 1
    base_time = harness.clock.now // MINUTE * MINUTE
    items = [
        {"id": item_id, "values": {"y": value}}
        | ({} if minutes is None else {"time": format_time(base_time - minutes * MINUTE)})
        for minutes, item_id, value in results
    ]
    assert harness.runtime.write_items("bf1", items, lab=True).rejected == []


def apply_command(harness, build_event):
    harness.runtime.update_sensor("bf1", lambda sensor, now: sensor.apply_command(build_event(now)))


def list_recovered_sensors(harness):
    """Return the live sensor, one replayed from the log, and one restored from a snapshot."""
    live = harness.run_query(lambda sensor, _: sensor)
    replayed = recover_sensor(harness.runtime.store, "bf1", harness.runtime.metrics).sensor
    return [live, replayed, Sensor.restore(live.to_snapshot())]
