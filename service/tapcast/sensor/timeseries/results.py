"""Stores lab results, both timestamped and pending until a reading with their id arrives."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Self

import numpy as np

from tapcast.errors import BadInputError, NotFoundError
from tapcast.schema.batch import NO_TIME, Batch
from tapcast.schema.events import RepeatRange, ResultWithdrawn
from tapcast.schema.spec import Spec
from tapcast.schema.times import LATEST, parse_time
from tapcast.sensor.timeseries.arrivals import Arrival, ArrivalLog
from tapcast.sensor.timeseries.readings import Readings
from tapcast.sensor.timeseries.repeated_results import add_repeat_range
from tapcast.sensor.timeseries.rows import MergeResult, RowKey, Rows, SavedRows
from tapcast.sensor.timeseries.sample_ids import compute_pending_timeout, has_value, is_duplicate
from tapcast_solvers.samples import Bools

MAX_RESULTS = 20_000  # for each target; the audit record keeps the older ones
_TRIM_CHUNK_SIZE = 2_000  # results dropped at once
_TIME_PATTERN = re.compile(r"\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d")  # ISO 8601 would also take 20240101-08


# Takes the stored results and the existing copy. Returns the copy to train on, or None for no copy.
type TrainingCopySelector = Callable[[Rows, Rows | None], Rows | None]


@dataclass(frozen=True)
class PendingReusedId:
    """A pending result whose id belongs to an earlier sample, so only a new reading can
    match it.
    """

    previous_sample_time: int
    since: int  # latest reading time when the result arrived
    timeout: int  # counted from the first reading after `since`

    def compute_deadline(self, readings: Readings) -> int:
        times = readings.rows.times
        row = int(times.searchsorted(self.since, "right"))
        return int(times[row]) + self.timeout if row < len(times) else LATEST


@dataclass(frozen=True)
class SavedResults:
    rows: SavedRows
    untimed: SavedRows
    frozen: SavedRows | None
    dropped: dict[str, int]
    dropped_until: dict[str, int]
    count: int
    repeat_ranges: dict[str, list[RepeatRange]] = field(default_factory=dict)
    pending_reused_ids: dict[str, PendingReusedId] = field(default_factory=dict)
    arrivals: ArrivalLog = field(default_factory=ArrivalLog)


class Results:
    """Lab results of all targets. A frozen sensor also keeps a copy from when it was frozen."""

    def __init__(self) -> None:
        self.rows = Rows()
        self.untimed = Rows()
        self.dropped: dict[str, int] = {}  # count trimmed from `rows`, by target
        self.dropped_until: dict[str, int] = {}  # latest trimmed time, by target
        self.count = 0  # total ever stored, minus withdrawals
        self.repeat_ranges: dict[str, list[RepeatRange]] = {}  # by target, sorted
        self.pending_reused_ids: dict[str, PendingReusedId] = {}  # by result id
        self.arrivals = ArrivalLog()
        self._frozen: Rows | None = None

    def configure(self, spec: Spec, select_training_copy: TrainingCopySelector) -> None:
        self._frozen = select_training_copy(self.rows, self._frozen)
        for rows in (self.rows, self.untimed, self.training_rows):
            rows.set_columns(tuple(spec.targets))

    @property
    def training_rows(self) -> Rows:
        """The results available for training: the frozen copy if there is one."""
        return self.rows if self._frozen is None else self._frozen

    def get_pending(self) -> Batch:
        """Return the results that have an id but no time, excluding withdrawn ones."""
        return self.untimed.to_batch()[np.isfinite(self.untimed.values).sum(axis=1) > 0]

    def assign_times(self, batch: Batch, readings: Readings) -> Batch:
        """Give each result that has only an id the time of the newest reading with that id."""
        times = batch.times.copy()
        earlier: dict[str, int] | None = None
        for item in np.flatnonzero(times == NO_TIME).tolist():
            time = readings.get_time_by_id(batch.ids[item])
            if time is None:  # possibly a duplicate whose reading was downsampled
                earlier = earlier or dict(zip(self.rows.ids, self.rows.times.tolist(), strict=True))
                time = earlier.get(batch.ids[item], NO_TIME)
            times[item] = time
        return replace(batch, times=times)

    def merge(self, batch: Batch) -> MergeResult:
        """Merge a `batch` of timestamped results."""
        merged = self.rows.merge(batch)
        self.count += merged.new_rows
        return merged

    def record_arrivals(
        self, batch: Batch, changed: Bools, spec: Spec, at: int, *, is_live: bool
    ) -> None:
        """Log the `changed` cells of `batch`, whose columns are `spec`'s targets, as
        received `at`.
        """
        for column, name in enumerate(spec.targets):
            values = batch.select_columns((name,))[:, 0]
            results = [
                Arrival(
                    int(batch.times[item]),
                    batch.ids[item],
                    float(values[item]),
                    batch.get_qualifier(item, name),
                )
                for item in np.flatnonzero(changed[:, column]).tolist()
            ]
            lab_delay = spec.get_lab_delay(name) or 0
            self.arrivals.record_results(name, results, at, lab_delay, is_live=is_live)

    def remove_repeats(self, target: str, ranges: list[RepeatRange]) -> dict[RowKey, float]:
        """Record `target`'s repeat `ranges`, then remove and return the stored repeats in them."""
        rows, column, removed = self.rows, self.rows.get_column(target), {}
        stored_ranges, empty_rows = self.repeat_ranges.setdefault(target, []), []
        for repeat_range in ranges:
            add_repeat_range(stored_ranges, repeat_range)
            for row in range(
                *rows.times.searchsorted([repeat_range.start, repeat_range.until], "right")
            ):
                if repeat_range.contains(int(rows.times[row]), column[row], rows.ids[row]):
                    removed[int(rows.times[row]), rows.ids[row]] = repeat_range.value
                    column[row] = np.nan
                    empty_rows += [row] if np.isnan(rows.values[row]).all() else []
        del stored_ranges[:-MAX_RESULTS]
        self.arrivals.remove_results(target, set(removed))
        if empty_rows:
            self.count -= len(empty_rows)
            rows.filter_rows(~np.isin(np.arange(len(rows)), empty_rows))
        return removed

    def add_pending(self, batch: Batch, readings: Readings) -> MergeResult:
        """Store results that have an id but no matching reading yet."""
        for item_id in self.find_ambiguous_ids(readings).intersection(batch.ids):
            if (row := self.untimed.find(NO_TIME, item_id)) is not None:
                new_values = batch[np.array(batch.ids, object) == item_id].select_columns(
                    self.untimed.names
                )
                if not all(is_duplicate(self.untimed, row, cells) for cells in new_values):
                    # Only the new result may match the sample.
                    for name in self.untimed.withdraw(row):
                        self.arrivals.remove_results(name, {(NO_TIME, item_id)})
        merged = self.untimed.merge(batch)
        for item_id in batch[merged.outcomes > 0].ids:
            if (
                previous_sample_time := readings.get_last_use_time(item_id)
            ) is not None and readings.latest_time is not None:
                self.pending_reused_ids[item_id] = PendingReusedId(
                    previous_sample_time, readings.latest_time, compute_pending_timeout(self.rows)
                )
        return merged

    def find_ambiguous_ids(self, readings: Readings) -> set[str]:
        """Return the reused ids of pending results that timed out waiting for a new reading."""
        latest_time = readings.latest_time or 0
        return {
            result_id
            for result_id, pending in self.pending_reused_ids.items()
            if latest_time > pending.compute_deadline(readings)
        }

    def _find_reading_time(self, item_id: str, readings: Readings) -> int | None:
        time, pending = readings.get_time_by_id(item_id), self.pending_reused_ids.get(item_id)
        if (
            time is None
            or pending is None
            or pending.previous_sample_time < time <= pending.compute_deadline(readings)
        ):
            return time
        return None

    def release_matched(self, readings: Readings) -> Batch | None:
        """Remove and return the pending results whose reading has arrived, with its timestamp."""
        reading_times = [self._find_reading_time(item_id, readings) for item_id in self.untimed.ids]
        ready = np.array([time is not None for time in reading_times], np.bool_)
        if not ready.any():
            return None
        times = np.array([time for time in reading_times if time is not None], np.int64)
        batch = replace(self.untimed.to_batch()[ready], times=times)
        for time, item_id in zip(times.tolist(), batch.ids, strict=True):
            self.pending_reused_ids.pop(item_id, None)
            if previous_values := self.untimed.previous_values.get((NO_TIME, item_id)):
                self.rows.previous_values[time, item_id] = previous_values
                for name in previous_values:
                    qualifiers = self.untimed.previous_qualifiers.get((NO_TIME, item_id, name))
                    if qualifiers:
                        self.rows.previous_qualifiers[time, item_id, name] = qualifiers
        self.untimed.filter_rows(~ready)
        self.arrivals.assign_times(dict(zip(batch.ids, times.tolist(), strict=True)))
        return replace(batch, force=np.ones(len(batch), np.bool_))

    def validate_withdrawal(self, event: ResultWithdrawn) -> None:
        """Raise NotFoundError unless `event.key` is a stored id or is spelled as an RFC 3339 time.

        An unknown id such as 20240101-08 would otherwise parse as an ISO 8601 time.
        """
        key = event.key
        if not (_TIME_PATTERN.match(key) or (key and event.id is None and self._find_by_id(key))):
            raise NotFoundError(f"no lab result has the id {key[:60]!r}")

    def withdraw(self, event: ResultWithdrawn, zone: str | None) -> dict[RowKey, dict[str, float]]:
        """Withdraw the newest result with an id, or else those of a time."""
        table, rows = self._find_rows(event, zone)
        if (target := event.target) is not None and not any(
            has_value(table, row, target) for row in rows
        ):
            raise NotFoundError(f"{event.key[:60]!r} has no lab result for {target[:60]!r}")
        keys = [(int(table.times[row]), table.ids[row]) for row in rows]
        withdrawn = {key: table.withdraw(row, target) for key, row in zip(keys, rows, strict=True)}
        for key, values in withdrawn.items():
            for name in values:
                self.arrivals.remove_results(name, {key})
        if self._frozen is not None:
            for time, item_id in withdrawn:
                if (row := self._frozen.find(time, item_id)) is not None:
                    self._frozen.withdraw(row, target)
        if table is self.rows:
            emptied = [np.isnan(table.values[row]).all() for row in rows]
            self.count -= sum(map(bool, compress(withdrawn.values(), emptied)))
        return {key: values for key, values in withdrawn.items() if values}

    def _find_rows(self, event: ResultWithdrawn, zone: str | None) -> tuple[Rows, list[int]]:
        key = event.key
        if key and event.id is None and (id_match := self._find_by_id(key)):
            return id_match
        try:
            rows = self.rows.find_rows_at(parse_time(key, zone))
        except BadInputError as error:
            raise NotFoundError(f"no lab result has the id {key[:60]!r} ({error})") from None
        if not (chosen := [row for row in rows if event.id in (None, self.rows.ids[row])]):
            raise NotFoundError(f"no lab result has the id or time {key[:60]!r}")
        return self.rows, chosen

    def _find_by_id(self, item_id: str) -> tuple[Rows, list[int]] | None:
        """Find the latest result with `item_id`. A pending one wins unless a later sample has a
        result.
        """
        rows, pending = self.rows, self.pending_reused_ids.get(item_id)
        timed = [row for row, result_id in enumerate(rows.ids) if result_id == item_id][-1:]
        untimed = self.untimed.find(NO_TIME, item_id)
        if untimed is None or (pending and timed and rows.times[timed[0]] > pending.since):
            return (rows, timed) if timed else None
        return self.untimed, [untimed]

    def trim(self) -> bool:
        """Drop each target's oldest results beyond MAX_RESULTS. Return True if any were dropped."""
        if len(self.rows) < MAX_RESULTS + _TRIM_CHUNK_SIZE:
            return False
        trimmed = False
        for name in self.rows.names:
            column = self.rows.get_column(name)
            filled = np.flatnonzero(np.isfinite(column))
            surplus = max(len(filled) - MAX_RESULTS, 0) // _TRIM_CHUNK_SIZE * _TRIM_CHUNK_SIZE
            if surplus:
                column[filled[:surplus]] = np.nan
                self.dropped[name] = self.dropped.get(name, 0) + surplus
                self.dropped_until[name] = int(self.rows.times[filled[surplus - 1]])
                trimmed = True
        if trimmed:
            withdrawn = [self.rows.find(*key) for key in self.rows.previous_values]
            keep_mask = np.count_nonzero(np.isfinite(self.rows.values), axis=1) > 0
            recent = self.rows.times > min(self.dropped_until.values())
            for row in withdrawn:
                if row is not None:
                    keep_mask[row] |= recent[row]
            self.rows.filter_rows(keep_mask)
        return trimmed

    def save(self) -> SavedResults:
        frozen = None if self._frozen is None else self._frozen.save()
        return SavedResults(
            self.rows.save(),
            self.untimed.save(),
            frozen,
            self.dropped,
            self.dropped_until,
            self.count,
            self.repeat_ranges,
            self.pending_reused_ids,
            self.arrivals,
        )

    @classmethod
    def restore(cls, saved: SavedResults) -> Self:
        results = cls()
        results.rows, results.untimed = Rows.restore(saved.rows), Rows.restore(saved.untimed)
        results._frozen = None if saved.frozen is None else Rows.restore(saved.frozen)
        results.dropped = saved.dropped
        results.dropped_until = saved.dropped_until
        results.count = saved.count
        results.repeat_ranges = saved.repeat_ranges
        results.pending_reused_ids = saved.pending_reused_ids
        results.arrivals = saved.arrivals
        return results
