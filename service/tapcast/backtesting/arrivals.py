"""Delivery of historical data to a sensor in its original arrival order.

The result sampled at t is predicted from readings stamped at or before t - horizon, and from
results sampled at s < t with s + lab_delay <= t - horizon.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from tapcast.schema.batch import Batch
from tapcast.schema.events import ReadingsArrived, ResultsArrived, SpecChanged
from tapcast.schema.prediction import Query
from tapcast.schema.spec import Spec
from tapcast.schema.times import LATEST
from tapcast.sensor.sensor import Sensor
from tapcast_solvers.samples import Ints

_READING_BATCH_SIZE = 4_000


def count_available_results(sample_times: Ints, times: Ints, gap: int) -> Ints:
    """Count the `sample_times` before each of `times` by at least `gap` microseconds."""
    return sample_times.searchsorted(times - max(gap, 1), "right")


def shift_to_sample_times(results: Batch, spec: Spec) -> Batch:
    """Subtract the lab delay from the times of targets that are stamped when reported."""
    shifts = [spec.get_timestamp_delay(name) for name in results.names]
    if not any(shifts):
        return results
    rows, item_shifts, items = _split_by_delay(results, shifts)
    shifted = replace(items, times=results.times[rows] - item_shifts)
    return shifted[np.argsort(shifted.times, kind="stable")]


class ArrivalFeeder:
    """Feeds a sensor its readings, and each result one lab delay after its sample time."""

    def __init__(self, sensor: Sensor, readings: Batch, results: Batch, freeze_after: int) -> None:
        self._sensor, self._readings, self._freeze_after = sensor, readings, freeze_after
        delays = [sensor.spec.get_lab_delay(name) or 0 for name in results.names]
        rows, item_delays, items = _split_by_delay(results, delays)
        due = items.times + item_delays
        order = np.lexsort((rows, due))
        self._results, self._arrival_times = items[order], due[order].tolist()
        self._sent_reading_count = self._sent_result_count = 0
        self._results_by_sample_time = results

    def advance_to_result(self, result_index: int, after_result: Callable[[int], None]) -> Query:
        """Send the data available for predicting result `result_index`, and return its query."""
        time = int(self._results_by_sample_time.times[result_index])
        cutoff = time - self._sensor.spec.horizon
        for now in self.send_results(cutoff, sampled_before=time):
            after_result(now)
        self.send_readings(cutoff)
        return Query(time=cutoff, id=self._results_by_sample_time.ids[result_index])

    def send_results(self, until: int, sampled_before: int) -> Iterator[int]:
        """Send each result due by `until`, after the preceding readings; yield its arrival time."""
        sensor, results = self._sensor, self._results
        while (row := self._sent_result_count) < len(results):
            due, sampled = self._arrival_times[row], results.times[row]
            if due > until or sampled >= sampled_before:
                return
            self.send_readings(due)
            if sampled > self._freeze_after:
                self._freeze_after = LATEST  # freeze only once
                sensor.apply(SpecChanged(sensor.spec.model_copy(update={"frozen": True}), due))
            sensor.apply(ResultsArrived(results[row : row + 1], due))
            self._sent_result_count += 1
            yield due

    def send_readings(self, until: int) -> None:
        stop = int(self._readings.times.searchsorted(until, "right"))
        while self._sent_reading_count < stop:
            chunk = self._readings[
                self._sent_reading_count : min(self._sent_reading_count + _READING_BATCH_SIZE, stop)
            ]
            self._sensor.apply(ReadingsArrived(chunk, "readings", until))
            self._sent_reading_count += len(chunk)


def _split_by_delay(results: Batch, delays: list[int]) -> tuple[Ints, Ints, Batch]:
    """Split `results` into one item per distinct target delay.

    Return each item's source row, each item's delay, and the items.
    """
    rows, item_delays, values = [], [], []
    for delay in dict.fromkeys(delays):
        cells = np.where(np.array(delays) == delay, results.values, np.nan)
        filled = np.flatnonzero(~np.isnan(cells).all(axis=1))
        rows.append(filled)
        item_delays.append(np.full(len(filled), delay, np.int64))
        values.append(cells[filled])
    source_rows = np.concatenate(rows)
    return (
        source_rows,
        np.concatenate(item_delays),
        replace(results[source_rows], values=np.vstack(values)),
    )
