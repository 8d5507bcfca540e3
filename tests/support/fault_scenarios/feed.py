"""A plant's readings and results, editable by fault injectors. Times are in microseconds."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

from tapcast.schema.times import format_duration, format_time

TARGET = "lab"


@dataclass(eq=False)
class Reading:
    measured: int  # the true time
    timestamp: int  # the gateway's timestamp
    arrival: int
    values: dict[str, float]
    id: str | None = None

    @property
    def live(self):
        """True if it is sent when measured, not in a backfill."""
        return bool(self.values) and self.arrival == self.measured


@dataclass(eq=False)
class Result:
    sampled: int
    timestamp: int | None  # None: it is sent by its id alone
    arrival: int
    value: float | None  # as sent; None: it is never sent
    truth: float | None  # what an interval should contain; None: no sample was taken
    id: str | None = None


@dataclass(frozen=True)
class Write:
    """One request. Its response has the prediction for `predicted_results`."""

    lab: bool
    arrival: int
    items: list[dict]
    predicted_results: list[Result] = field(default_factory=list)


@dataclass
class Feed:
    inputs: list[str]
    readings: list[Reading]
    results: list[Result]
    lab_delay: int
    horizon: int = 0

    @classmethod
    def from_arrays(cls, inputs, reading_times, values, result_times, truths, lab_delay, horizon=0):
        """Build a feed from arrays, with NaN for missing. A reading at a sample's time shares its
        id.
        """
        ids = {time: f"S{number}" for number, time in enumerate(result_times.tolist())}
        readings = [
            Reading(time, time, time, _drop_missing(inputs, row), ids.get(time))
            for time, row in zip(reading_times.tolist(), values.tolist(), strict=True)
            if not np.isnan(row).all()
        ]
        # Even with no delay, a result comes after the prediction of it.
        results = [
            Result(time, time, time + max(lab_delay, 1), truth, truth, ids[time])
            for time, truth in zip(result_times.tolist(), truths.tolist(), strict=True)
        ]
        return cls(inputs, readings, results, lab_delay, horizon)

    @property
    def spec(self):
        """No valid ranges, ages or `running_when`: only what the plant's timing requires."""
        durations = {
            "lab_delay": format_duration(self.lab_delay),
            "horizon": format_duration(self.horizon),
        }
        return {"inputs": self.inputs, "targets": [TARGET], **durations}

    def slice_by_arrival(self, first, last):
        """Return a copy with the items that arrive in (`first`, `last`]."""
        return replace(
            self,
            readings=[
                replace(entry, values=dict(entry.values))
                for entry in self.readings
                if first < entry.arrival <= last
            ],
            results=[replace(entry) for entry in self.results if first < entry.arrival <= last],
        )

    def iter_bulk_writes(self):
        """Yield all readings in one write and all results in another, as in a history load."""
        arrival = self.readings[-1].arrival
        yield Write(False, arrival, [_to_reading_item(entry) for entry in self.readings])
        yield Write(True, arrival, [_to_result_item(entry) for entry in self.results])

    def iter_live_writes(self):
        """Yield writes in arrival order, ending a batch at each reading that predicts a sample."""
        samples_by_reading = self._group_samples_by_reading()
        items = [entry for entry in self.readings if entry.values]
        items += [entry for entry in self.results if entry.value is not None]
        items.sort(key=lambda entry: (entry.arrival, isinstance(entry, Reading) and entry.live))
        batch = []
        for item, next_item in zip(items, [*items[1:], None], strict=True):
            lab = isinstance(item, Result)
            batch.append(_to_result_item(item) if lab else _to_reading_item(item))
            if item in samples_by_reading or type(next_item) is not type(item):
                yield Write(lab, item.arrival, batch, samples_by_reading.get(item, []))
                batch = []

    def _group_samples_by_reading(self):
        """Group samples by the last reading a horizon before them, if it was sent live."""
        readings = sorted(self.readings, key=lambda entry: (entry.measured, entry.live))
        times = np.array([entry.measured for entry in readings])
        samples = defaultdict(list)
        for result in self.results:
            row = times.searchsorted(result.sampled - self.horizon, "right") - 1
            if result.truth is not None and row >= 0 and readings[row].live:
                samples[readings[row]].append(result)
        return samples


def _drop_missing(names, row):
    return {name: value for name, value in zip(names, row, strict=True) if not np.isnan(value)}


def _to_reading_item(reading):
    return {"time": format_time(reading.timestamp), "id": reading.id, "values": reading.values}


def _to_result_item(result):
    time = None if result.timestamp is None else format_time(result.timestamp)
    return {"time": time, "id": result.id, "values": {TARGET: result.value}}
