"""Drives a sensor through seeded random operations, and compares it with an independent model.

The model holds the results in force. Every fresh breach among them must be covered by an alarm,
and no alarm may clear as `normal` without evidence.
"""

import math
import random
from dataclasses import dataclass

import pytest

from tapcast.audit.results import read_results
from tapcast.schema.audit import NO_AUTHOR
from tapcast.schema.events import (
    ChallengerChanged,
    ChallengerPromoted,
    Exclusion,
    ExclusionAdded,
    ExclusionLifted,
    ResultWithdrawn,
)
from tapcast.schema.spec import parse_spec
from tapcast.schema.times import HOUR, LATEST, MINUTE, format_time
from tests.support.alarm_harness import SPEC, apply_command, list_recovered_sensors

STEP_COUNT = 70  # of 10 minutes, so every result stays fresh
STOP_THRESHOLD, MAX_AGE = 1, 25 * MINUTE


@dataclass(frozen=True)
class ExpectedResult:
    time: int
    value: float | str
    received_at: int

    @property
    def bounds(self):
        if not isinstance(self.value, str):
            return self.value, self.value
        limit = float(self.value[1:])
        return (limit, math.inf) if self.value[0] == ">" else (-math.inf, limit)


class SequenceDriver:
    """Applies each operation to both the sensor and the model."""

    def __init__(self, harness, seed):
        self.harness, self.rng = harness, random.Random(seed)
        self.results, self.run_signal, self.exclusion = {}, [], None
        self.limit, self.frozen, self.plant_state = 12.0, False, "running"
        self.versions, self.result_count = [], 0
        harness.create_sensor(**self.build_spec())
        self.start_time = harness.clock.now
        harness.clock.now += 2 * HOUR
        self.send_reading()

    def build_spec(self):
        return SPEC | {
            "inputs": {"a": {"max_age": "25min"}, "b": {"max_age": "25min"}},
            "targets": {"y": {"limit_high": self.limit, "every_value": True}},
            "horizon": ["0s", "5min"],
            "running_when": {"input": "a", "above": STOP_THRESHOLD},
            "alarms": {"on_delay": "0s"},
            "frozen": self.frozen,
        }

    def send_reading(self):
        level = self.rng.choice([5, 5, 5, 6.7]) + self.rng.uniform(-0.2, 0.2)
        values = {
            "running": {"a": level, "b": level},
            "stopped": {"a": 0, "b": level},
            "tag lost": {"b": level},
            "silent": {},
        }[self.plant_state]
        if "a" in values:
            self.run_signal.append((self.harness.clock.now, values["a"]))
        if values:
            codes = [reason.code for reason in self.harness.send(**values).prediction.reasons]
            assert ("stopped" in codes) == self.is_stopped_at(self.harness.clock.now)

    def change_plant_state(self):
        states = ["running", "tag lost", "tag lost", "silent"]
        if self.plant_state != "stopped":
            states = ["running", "running", "stopped", "stopped", "tag lost", "silent"]
        self.plant_state = self.rng.choice(states)

    def write_results(self, time_by_id):
        self.harness.clock.now += 1
        items = []
        for item_id, time in time_by_id.items():
            number = round(self.rng.choice([10, 10, 10, 14]) + self.rng.uniform(-0.5, 0.5), 6)
            value = self.rng.choice([number] * 4 + [f"<{number}", f">{number}"])
            self.results[item_id] = ExpectedResult(time, value, self.harness.clock.now)
            items.append({"id": item_id, "time": format_time(time), "values": {"y": value}})
        assert self.harness.runtime.write_items("bf1", items, lab=True).rejected == []

    def add_results(self):
        now, time_by_id = self.harness.clock.now, {}
        for _ in range(self.rng.choice([1, 1, 2, 3])):
            self.result_count += 1
            time_by_id[f"S{self.result_count}"] = now - self.rng.choice([0, 0, 20, 60]) * MINUTE
        self.write_results(time_by_id)

    def correct_result(self):
        if self.results:
            item_id = self.rng.choice([*self.results][-4:])
            self.write_results({item_id: self.results[item_id].time})

    def withdraw_result(self):
        if self.results:
            del self.results[item_id := self.rng.choice([*self.results][-4:])]
            apply_command(self.harness, lambda now: ResultWithdrawn(item_id, now))

    def toggle_exclusion(self):
        now = self.harness.clock.now
        self.exclusion = None if self.exclusion else Exclusion("x", "y", now - HOUR, now)
        event = ExclusionAdded(self.exclusion, now) if self.exclusion else ExclusionLifted("x", now)
        apply_command(self.harness, lambda _: event)

    def change_spec(self):
        self.versions.append(self.harness.run_query(lambda sensor, _: sensor.version.name))
        self.limit, self.frozen = self.rng.choice([12.0, 12.5, 16.0]), self.rng.random() < 0.3
        self.harness.runtime.create(**self.build_spec())

    def activate_version(self):
        if self.versions:
            self.harness.runtime.activate_version("bf1", self.rng.choice(self.versions), NO_AUTHOR)

    def promote_challenger(self):
        spec = parse_spec(self.build_spec() | {"window": self.rng.randrange(60, 100)})
        apply_command(self.harness, lambda now: ChallengerChanged(spec, now))
        apply_command(self.harness, ChallengerPromoted)

    def is_valid(self, result):
        if self.exclusion and self.exclusion.start <= result.time <= self.exclusion.end:
            return False
        return not self.is_stopped_at(result.time)

    def is_stopped_at(self, at):
        time, signal = max((entry for entry in self.run_signal if entry[0] <= at), default=(0, 5))
        return signal <= STOP_THRESHOLD and at - time <= MAX_AGE

    def list_inside_results(self):
        valid = filter(self.is_valid, self.results.values())
        return [result for result in valid if result.bounds[1] <= self.limit]

    def list_open_breaches(self):
        inside = self.list_inside_results()
        return [
            result
            for result in filter(self.is_valid, self.results.values())
            if result.bounds[0] > self.limit
            and not any(x.time > result.time and x.received_at > result.received_at for x in inside)
        ]

    def check_results_in_force(self):
        records = read_results(self.harness.runtime.store, "bf1", self.start_time + 1, LATEST)
        stored = {
            body["id"]: f"{body['qualifier']}{body['reporting_limit']}"
            if "qualifier" in body
            else body["value"]
            for body in (record.body for record in records)
            if not body["withdrawn"]
        }
        assert stored == {item_id: result.value for item_id, result in self.results.items()}

    def check_alarms(self, previous):
        """Check the limit alarms, given those that were active before the operation."""
        alarms = [alarm for alarm in self.harness.alarms if alarm.condition.limit]
        sensor, now = self.harness.run_query(lambda sensor, now: (sensor, now))
        assert sensor.spec.targets["y"].limit_high == self.limit
        active = [alarm.condition for alarm in alarms if not alarm.cleared_as]
        if self.list_open_breaches():
            assert [(item.actual, item.limit) for item in active] == [(True, self.limit)]
        forecasts = sensor.get_latest_prediction(now).targets["y"].forecast
        is_forecast_inside = all(
            item.status != "bad" and item.probability_above < 0.5 for item in forecasts
        )
        for alarm in alarms:
            if alarm.cleared_as == "normal" and (condition := previous.get(alarm.number)):
                has_later_result = condition.actual and any(
                    result.time > condition.time for result in self.list_inside_results()
                )
                assert has_later_result or is_forecast_inside
        return {alarm.number: alarm.condition for alarm in alarms if not alarm.cleared_as}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_every_open_breach_has_an_alarm_and_every_all_clear_has_evidence(harness, seed):
    driver, active = SequenceDriver(harness, seed), {}
    weights = {
        driver.add_results: 10,
        driver.change_plant_state: 4,
        driver.correct_result: 2,
        driver.withdraw_result: 2,
        driver.toggle_exclusion: 1,
        driver.change_spec: 1,
        driver.activate_version: 1,
        driver.promote_challenger: 1,
    }
    for operation in driver.rng.choices([*weights], [*weights.values()], k=STEP_COUNT):
        for action in (lambda: harness.wait(600, step=600), driver.send_reading, operation):
            action()
            active = driver.check_alarms(active)
        driver.check_results_in_force()
    live, *recovered = list_recovered_sensors(harness)
    assert any(alarm.condition.actual for alarm in harness.alarms)
    for sensor in recovered:
        assert sensor.annunciator.state == live.annunciator.state
        assert sensor.history.results.arrivals == live.history.results.arrivals
        assert not sensor.has_alarm_changes(harness.clock.now)
