"""Detection of loads that would overwrite or duplicate a sensor's data."""

from collections import Counter
from itertools import chain, groupby, islice

import numpy as np

from tapcast.client import Client, Json
from tapcast.errors import BadInputError
from tapcast.schema.batch import Batch
from tapcast.schema.labels import encode_label
from tapcast.schema.spec import Spec
from tapcast.schema.times import (
    DAY,
    MINUTE,
    SECOND,
    format_approximate_duration,
    format_time,
    parse_time,
)
from tapcast.tables.dataset import Dataset
from tapcast_solvers.samples import Floats

_MAX_ROW_NUMBER_TIME = 10**8 * SECOND  # smaller times (before 1973) are row numbers
_ITEMS_COMPARED = 1000  # of the sensor's history, from where the file starts
_SEQUENCE_LENGTH = 6  # distinct consecutive results; too many to match by chance

Result = tuple[int, float]  # its time and value
TimeShift = tuple[str, int, int]  # description, stored time, time in the file


def reject_conflicting_load(
    client: Client, name: str, spec: Spec, health: Json, dataset: Dataset
) -> None:
    if dataset.row_numbered:
        _reject_row_overwrite(name, health, dataset)
    elif shifted := _detect_shifted_results(
        client, name, spec, dataset
    ) or _detect_shifted_readings(health, dataset):
        description, old, new = shifted
        shift_text = (
            f"{format_approximate_duration(abs(new - old))} {'earlier' if old < new else 'later'}"
        )
        raise BadInputError(
            f"{name} already holds the {description} of {format_time(new)}, but "
            f"{'with no times' if old < _MAX_ROW_NUMBER_TIME else shift_text}, so this load would "
            "double them; "
            "check the zone and the shifts, or load the file into a new sensor"
        )


def _reject_row_overwrite(name: str, health: Json, dataset: Dataset) -> None:
    """Raise BadInputError if a file without times would overwrite different stored rows."""
    readings = dataset.readings
    if not health["last_reading_time"] or not len(readings):
        return
    latest_time = parse_time(health["last_reading_time"])
    row = int(readings.times.searchsorted(latest_time))
    if readings.times[0] > latest_time:
        return
    file_values = readings.values[row : row + 1][readings.times[row : row + 1] == latest_time]
    if np.any(file_values == _get_latest_values(health, readings)):
        return
    shift = latest_time // SECOND
    advice = f"; to add these after them, give --shift {shift} --lab-shift {shift}"
    raise BadInputError(
        f"the file has no times, and {name} already holds other readings"
        + (advice if latest_time < _MAX_ROW_NUMBER_TIME else ", which have times")
    )


def _detect_shifted_readings(health: Json, dataset: Dataset) -> TimeShift | None:
    """Detect the sensor's latest reading in the file, at a time that differs by a zone offset."""
    readings = dataset.readings
    if not health["last_reading_time"] or len(readings.names) < 2:
        return None
    rows = np.flatnonzero((readings.values == _get_latest_values(health, readings)).all(axis=1))
    if len(rows) != 1:
        return None
    old, new = parse_time(health["last_reading_time"]), int(readings.times[rows[0]])
    gap = abs(new - old)
    is_zone_offset = 0 < gap < min(DAY, old - readings.times[0]) and gap % (15 * MINUTE) == 0
    return ("readings", old, new) if is_zone_offset else None


def _get_latest_values(health: Json, readings: Batch) -> Floats:
    stored_values = [health["inputs"].get(name, {}).get("value") for name in readings.names]
    return np.array(
        [encode_label(value) if isinstance(value, str) else value for value in stored_values],
        np.float64,
    )


def _detect_shifted_results(
    client: Client, name: str, spec: Spec, dataset: Dataset
) -> TimeShift | None:
    """Detect a sequence of the file's results that the sensor holds at shifted times."""
    results = dataset.results
    if len(results) < _SEQUENCE_LENGTH:
        return None
    first, last = int(results.times[0]), int(results.times[-1])
    periods = [
        (None, format_time(_MAX_ROW_NUMBER_TIME)),
        (format_time(first - DAY), format_time(last + DAY)),
    ]
    items = chain(*(islice(client.history(name, *period), _ITEMS_COMPARED) for period in periods))
    stored = [result for item in items for result in item["results"] if result["value"] is not None]
    for target, values in zip(results.names, results.values.T, strict=True):
        stored_sequences = _index_sequences(
            [(parse_time(r["time"]), r["value"]) for r in stored if r["target"] == target]
        )
        is_finite = np.isfinite(values)
        file_sequences = _index_sequences(
            list(zip(results.times[is_finite].tolist(), values[is_finite].tolist(), strict=True))
        )
        shared = [
            (stored_sequences[run], file_sequences[run])
            for run in stored_sequences
            if run in file_sequences
        ]
        # Ignore shifts of over half the file's duration: those are another period's repeats.
        shifted = [
            (old, new)
            for old, new in shared
            if new - old not in (0, spec.get_timestamp_delay(target))
            and (old < _MAX_ROW_NUMBER_TIME or 2 * abs(new - old) < last - first)
        ]
        if shifted and 4 * len(shared) >= min(len(stored_sequences), len(file_sequences)):
            return f"{target} results", *shifted[0]
    return None


def _index_sequences(results: list[Result]) -> dict[tuple[float, ...], int]:
    """Map each unique sequence of distinct values to its start time, ignoring repeats."""
    changes = [next(same) for _, same in groupby(sorted(results), key=lambda result: result[1])]
    values = [value for _, value in changes]
    runs = [
        tuple(values[start : start + _SEQUENCE_LENGTH])
        for start in range(len(values) - _SEQUENCE_LENGTH + 1)
    ]
    counts = Counter(runs)
    return {
        run: time
        for run, (time, _) in zip(runs, changes, strict=False)
        if counts[run] == 1 and len(set(run)) == _SEQUENCE_LENGTH
    }
