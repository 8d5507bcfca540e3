"""The write path: decides which events a batch of readings and lab results becomes."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np

from tapcast.schema import events
from tapcast.schema.batch import NO_TIME, Batch, Rejection
from tapcast.schema.prediction import Prediction, Query
from tapcast.sensor.ingest.validation import ValidatedBatch, resolve_sample_times, validate_batch
from tapcast.sensor.modes import select_mode
from tapcast.sensor.timeseries.history import History
from tapcast.sensor.timeseries.repeated_results import find_repeats
from tapcast.sensor.timeseries.rows import WriteOutcome, WriteOutcomes
from tapcast_solvers.samples import Bools, Ints


@dataclass(frozen=True)
class Receipt:
    """Item counts of a write. An item with one bad value is both counted and listed in
    `rejected`.
    """

    accepted: int
    corrected: int
    duplicates: int
    waiting: int
    rejected: list[Rejection]
    prediction: Prediction
    # items with a polling repeat of a lab value, with or without a reading
    collapsed: int = 0


class WritableSensor(Protocol):
    """The sensor interface that `ingest_batch` needs."""

    @property
    def history(self) -> History: ...
    @property
    def last_write_was_bulk(self) -> bool: ...
    def apply(self, event: events.Event) -> WriteOutcomes: ...
    def issue_prediction(self, query: Query, now: int) -> Prediction: ...
    def refresh_prediction(self, now: int) -> Prediction: ...
    def record_version(self, now: int) -> bool: ...
    def predict(self, query: Query) -> Prediction: ...
    def get_latest_prediction(self, now: int) -> Prediction: ...
    def find_results_without_readings(self, times: Ints, ids: list[str]) -> Bools: ...


def ingest_batch(sensor: WritableSensor, batch: Batch, now: int, source: str) -> Receipt:
    """Validate `batch`, apply it to `sensor` as events, and return counts and a prediction."""
    history = sensor.history
    validated = validate_batch(history, batch, now, source)
    if (change := validated.quarantine_change) and change.run_action == "release":
        released = history.readings.quarantine.open_run
        sensor.apply(replace(change, batch=batch[:0]))
        for run_batch in released:
            _apply_batch(
                sensor,
                validate_batch(history, run_batch, now, source, check_clock=False),
                now,
                source,
                has_names=True,
            )
        # The released readings have changed the history that `batch` was validated against.
        check_clock = not validated.is_clock_confirmed
        validated = validate_batch(history, batch, now, source, check_clock=check_clock)
    if validated.quarantine_change:
        sensor.apply(validated.quarantine_change)
    return _apply_batch(sensor, validated, now, source, has_names=bool(batch.names))


def _apply_batch(
    sensor: WritableSensor, validated: ValidatedBatch, now: int, source: str, *, has_names: bool
) -> Receipt:
    """Apply the `validated` items. `has_names` is False for a write with no columns."""
    readings = sensor.history.readings
    before = readings.latest_time
    outcomes: dict[int, int] = dict.fromkeys(validated.resent, WriteOutcome.DUPLICATE)

    def apply_event(event: events.ReadingsArrived | events.ResultsArrived) -> WriteOutcomes:
        selection = sensor.apply(event) if len(event.batch) else np.empty(0, np.int8)
        for index, outcome in zip(event.batch.indices.tolist(), selection.tolist(), strict=True):
            outcomes[index] = max(outcomes.get(index, outcome), outcome)
        return selection

    changed = apply_event(events.ReadingsArrived(validated.readings, source, now)) > 0
    results, collapsed, removed = _remove_repeats(
        sensor, resolve_sample_times(sensor.history, validated.results), now
    )
    arrived = partial(events.ResultsArrived, at=now, latest_reading_time=before, resolved=True)
    if changed.any() and validated.readings.times[changed].max() == readings.latest_time:
        # Apply the latest reading's own result only after predicting, to avoid leakage.
        selection = results.times == readings.latest_time
        earlier = apply_event(arrived(results[~selection]))
        bulk = bool(earlier.any() and sensor.last_write_was_bulk)
        prediction = sensor.issue_prediction(Query(), now)
        apply_event(arrived(results[selection], ends_bulk=bulk))
        if sensor.record_version(now):  # that result has rescaled the model
            sensor.refresh_prediction(now)
        if readings.has_been_live and not readings.is_on_time(now):  # the source's clock is behind
            prediction = sensor.get_latest_prediction(now)
    else:
        # The latest reading did not change, so check staleness against the server clock.
        apply_event(arrived(results))
        if refreshed := removed or any(outcomes.values()):
            sensor.refresh_prediction(now)
        use_cached = refreshed or not has_names
        prediction = sensor.get_latest_prediction(now) if use_cached else sensor.predict(Query(now))
    for index in _find_pending_indices(sensor, results):
        if outcomes[index] == WriteOutcome.ACCEPTED:
            outcomes[index] = WriteOutcome.WAITING
    counts = Counter(outcomes.values())
    duplicates, accepted, waiting, corrected = (counts[outcome] for outcome in WriteOutcome)
    item_counts = accepted, corrected, duplicates, waiting
    return Receipt(*item_counts, validated.rejected, prediction, collapsed)


def _remove_repeats(sensor: WritableSensor, results: Batch, now: int) -> tuple[Batch, int, bool]:
    """Remove polling repeats from `results`.

    Return the remaining batch, the number of items with a repeat, and whether stored results were
    removed.
    """
    history = sensor.history
    if not len(results):
        return results, 0, False
    is_repeat, stored = np.zeros(results.values.shape, np.bool_), history.results
    removed = False
    for name in select_mode(history.spec).ingest_filters.list_deduplicated_targets(history.spec):
        is_repeat[:, results.names.index(name)], ranges = find_repeats(
            stored.rows, stored.repeat_ranges.get(name, []), results, name
        )
        if ranges:
            outcome = sensor.apply(events.RepeatsDetected(name, ranges, now))
            removed |= bool(outcome[0] == WriteOutcome.CORRECTED)
    if not is_repeat.any():
        return results, 0, removed
    values = np.where(is_repeat, np.nan, results.values)
    has_value = np.isfinite(values).any(axis=1)
    rest = replace(results, values=values)[np.flatnonzero(has_value)]
    return rest, len(set(results.indices[is_repeat.any(axis=1)].tolist())), removed


def _find_pending_indices(sensor: WritableSensor, results: Batch) -> list[int]:
    if not len(results):
        return []
    times = results.times
    is_pending = times == NO_TIME
    is_pending[~is_pending] = sensor.find_results_without_readings(
        times[~is_pending], results[~is_pending].ids
    )
    return [int(index) for index in results.indices[is_pending]]
