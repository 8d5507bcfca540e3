"""Check a manually entered lab result for duplicates and suspect values before it is stored."""

from dataclasses import dataclass

import numpy as np

from tapcast.audit.results import compute_record_etag, read_results
from tapcast.schema.audit import ResultBody, is_suspect
from tapcast.schema.batch import NO_TIME, Batch
from tapcast.schema.censoring import format_result_value
from tapcast.schema.prediction import Query
from tapcast.schema.times import DAY, MINUTE, SECOND, format_time, parse_time
from tapcast.sensor.ingest.validation import resolve_sample_times
from tapcast.sensor.sensor import Sensor
from tapcast.store.base import Store

_SAME_SAMPLE_TOLERANCE = 10 * MINUTE  # also capped at half the lab interval
_SAME_ID_TOLERANCE = DAY // 2  # beyond this, a plant may have reused the id


@dataclass(frozen=True)
class FarValue:
    """A prediction, with its interval, that the entered value is far from."""

    value: float
    lower: float
    upper: float


@dataclass(frozen=True)
class StoredValue:
    """One target's lab result. It has no time while it waits for the reading with its id."""

    id: str | None
    time: str | None
    target: str
    value: float | str  # text if it is censored
    etag: str


@dataclass(frozen=True)
class EntryCheck:
    """The results that may be of the same sample, and the predictions that it is far from."""

    time: str | None  # that the result would get; null if it would wait for its id
    stored: list[StoredValue]
    far: dict[str, FarValue]


@dataclass(frozen=True)
class ManualEntry:
    """A manually entered lab result, resolved against the sensor's state."""

    id: str
    time: int | None
    time_tolerance: int  # within this, a result with no other id may be the same sample
    waiting: list[StoredValue]
    far_predictions: dict[str, FarValue]


def resolve_entry(sensor: Sensor, now: int, batch: Batch) -> ManualEntry:
    """Resolve the sample time of the one lab result in `batch`, and check its values."""
    item_id, sample_time = batch.ids[0], int(batch.times[0])
    if sample_time == NO_TIME:
        sample_time = int(resolve_sample_times(sensor.history, batch).times[0]) if item_id else now
    time = None if sample_time == NO_TIME else sample_time
    cells = zip(batch.names, batch.values[0].tolist(), strict=True)
    values = {name: value for name, value in cells if np.isfinite(value)}
    summary = sensor.describe(now)
    lab_intervals = [
        item.step_seconds for item in summary.health.targets.values() if item.step_seconds
    ]
    tolerance = min(
        [
            _SAME_SAMPLE_TOLERANCE,
            *(int(lab_interval * SECOND) // 2 for lab_interval in lab_intervals),
        ]
    )
    waiting = [
        StoredValue(item_id, None, name, value, item.etags[name])
        for item in summary.waiting
        if item.time is None and item.id == item_id
        for name, value in item.values.items()
    ]
    return ManualEntry(
        item_id, time, tolerance, waiting, _find_far_predictions(sensor, time, values)
    )


def check_entry(store: Store, name: str, entry: ManualEntry) -> EntryCheck:
    """Find the stored results that may be of the same sample as `entry`. Blocks."""
    if (time := entry.time) is None:
        return EntryCheck(None, entry.waiting, entry.far_predictions)
    tolerance = _SAME_ID_TOLERANCE if entry.id else entry.time_tolerance
    nearby_results = (
        (record.body, compute_record_etag(record.time, record.body))
        for record in read_results(store, name, time - tolerance, time + tolerance + 1)
    )
    stored = [
        StoredValue(
            record["id"],
            record["time"],
            record["target"],
            format_result_value(record["value"], record.get("qualifier")),
            etag,
        )
        for record, etag in nearby_results
        if _is_same_sample(entry, time, record)
    ]
    return EntryCheck(format_time(time), entry.waiting + stored, entry.far_predictions)


def _is_same_sample(entry: ManualEntry, time: int, result: ResultBody) -> bool:
    if result["withdrawn"]:
        return False
    if entry.id and result["id"]:
        return entry.id == result["id"]
    return abs(parse_time(result["time"]) - time) <= entry.time_tolerance


def _find_far_predictions(
    sensor: Sensor, time: int | None, values: dict[str, float]
) -> dict[str, FarValue]:
    """Return, by target, the predictions that `values` are far from.

    Uses the prediction for the sample at `time` if there is one, and otherwise the latest.
    """
    times = [None] if time is None else [None, time - sensor.spec.horizon]
    expected = {
        name: FarValue(prediction.value, prediction.lower, prediction.upper)
        for cutoff in times
        for name, prediction in sensor.predict(Query(time=cutoff)).targets.items()
        if prediction.value is not None
        and prediction.lower is not None
        and prediction.upper is not None
    }
    return {
        name: prediction
        for name, prediction in expected.items()
        if name in values
        and is_suspect(values[name], prediction.value, prediction.lower, prediction.upper)
    }
