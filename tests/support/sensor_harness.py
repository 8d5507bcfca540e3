"""A harness that drives a sensor as the service does, and synthetic hourly data for it."""

import numpy as np

from tapcast.schema.codec import decode_events, decode_record, encode_events, encode_record
from tapcast.schema.events import ChallengerChanged, SpecChanged
from tapcast.schema.items import check_items
from tapcast.schema.prediction import Query
from tapcast.schema.spec import parse_spec
from tapcast.schema.times import HOUR, format_time, parse_time
from tapcast.sensor.predictor.tuning import run_tuning
from tapcast.sensor.registry.challenger import build_challenger_spec
from tapcast.sensor.registry.versions import ModelVersion
from tapcast.sensor.sensor import Sensor

START = parse_time("2024-01-01T00:00:00Z")
NOW = parse_time("2026-01-01T00:00:00Z")
FIXED = {"kind": "local", "penalty": 50, "sigma2": 20}


def format_hour(count):
    return format_time(START + round(count * HOUR))


def generate_plant_data(count, seed=0):
    """Return `count` readings of a, b and c, and a result y for each. y is independent of c."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 3))
    for row in range(1, count):
        x[row] = 0.8 * x[row - 1] + 0.6 * x[row]
    y = 10 + x[:, 0] + 0.5 * np.tanh(x[:, 1]) + 0.1 * rng.normal(size=count)
    inputs = (x + np.array([100, 50, 20])).tolist()
    readings = [
        {"time": format_hour(row), "values": dict(zip("abc", values, strict=True))}
        for row, values in enumerate(inputs)
    ]
    return readings, [
        {"time": format_hour(row), "values": {"y": y[row].item()}} for row in range(count)
    ]


class SensorHarness:
    """Drives one sensor, and records its event log and audit records."""

    def __init__(self, **spec):
        self.sensor, self.log, self.records = Sensor("bench"), [], []
        self.spec = {"inputs": ["a", "b", "c"], "targets": ["y"], "lab_delay": "0s", "model": FIXED}
        self.update_spec(**spec)

    def update_spec(self, **spec):
        self.spec |= spec
        self.apply(SpecChanged(parse_spec(self.spec), NOW))

    def apply(self, event):
        self.sensor.apply_command(event)
        self._store_changes()

    def activate(self, name):
        """Activate version `name` from its records, after an encode and decode round trip."""
        bodies = {
            record.key: decode_record("model", encode_record(record.body))
            for record in self.records
            if record.kind == "model"
        }
        self.apply(
            ModelVersion.from_record(bodies[name], bodies.__getitem__).to_activation_event(NOW)
        )

    def start_challenger(self, **changes):
        self.apply(ChallengerChanged(build_challenger_spec(self.sensor.spec, changes), NOW))
        self.tune()

    def _store_changes(self):
        if changes := self.sensor.drain_changes():
            self.log.append(encode_events(changes.events))
            self.records += changes.records

    def write(self, items, *, lab=False, **options):
        items = items if isinstance(items, list) else [items]
        batch, rejected = check_items(items, self.sensor.write_spec, lab=lab)
        receipt = self.sensor.write(batch, NOW, **options)
        receipt.rejected.extend(rejected)
        self._store_changes()
        return receipt

    def write_lab_results(self, items):
        return self.write(items, lab=True)

    def load(self, readings, results):
        self.write(readings)
        self.write_lab_results(results)
        self.tune()
        return self

    def stream(self, readings, results):
        """Write each reading and then its result, tuning when due. Return the predictions."""
        predictions = []
        for reading, result in zip(readings, results, strict=True):
            predictions.append(self.write(reading).prediction)
            self.write_lab_results(result)
            self.tune()
        return predictions

    def tune(self, *, force=False):
        if job := self.sensor.create_tuning_jobs(NOW, force=force):
            for event in run_tuning(job):
                self.apply(event)

    def predict(self, **query):
        return self.sensor.predict(Query(**query))

    def predict_value(self, **query):
        return self.predict(**query).targets["y"].value

    @property
    def summary(self):
        return self.sensor.describe(NOW)

    @property
    def window(self):
        return self.sensor.predictors["y"].get_window()

    def replay_log(self):
        sensor = Sensor("bench")
        for entry in self.log:
            for event in decode_events(entry):
                sensor.apply(event)
        return sensor


def get_reasons(prediction):
    return {(reason.code, reason.input) for reason in prediction.reasons}


def get_write_counts(receipt):
    return receipt.accepted, receipt.corrected, receipt.duplicates, receipt.waiting
