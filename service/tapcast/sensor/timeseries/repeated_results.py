"""Distinguishes polling repeats of one lab value from separate results that are equal.

A run of equal values is ambiguous in isolation. It is classified as polling if its repeats arrive
much faster than the established lab interval, or if the preceding values also came in runs.
"""

import bisect
import math
from dataclasses import dataclass
from itertools import compress

import numpy as np

from tapcast.schema.batch import NO_TIME, Batch
from tapcast.schema.events import RepeatRange
from tapcast.sensor.timeseries.rows import Rows
from tapcast.sensor.timeseries.sample_ids import has_value
from tapcast.sensor.timeseries.sampling_interval import compute_median_gap
from tapcast_solvers.samples import Bools, Floats, Ints

_MIN_GAP_COUNT = 5  # needed before their median is used as the lab interval
# (maximum gap as a fraction of the lab interval, consecutive repeats that indicate polling). A lab
# may repeat an assay once, but not within seconds.
_FAST_REPEAT_RULES = ((0.01, 1), (0.26, 3))
_FAST_REPEAT_FRACTION_WHEN_POLLED = 0.6  # of the lab interval, if the previous value was polled too
# Consecutive runs times log2 of the shortest run's length. Coarse analysers score about 8.
_MIN_RUN_SCORE = 20
_MIN_RUN_COUNT = 3
_RECENT_RUN_COUNT = 40


@dataclass(frozen=True)
class _Series:
    """One target's values, oldest first."""

    times: Ints
    values: Floats
    ids: list[str]


def _is_in_ranges(ranges: list[RepeatRange], time: int, value: float, item_id: str) -> bool:
    """Return True if one of the sorted `ranges` contains this value."""
    stop = bisect.bisect_left(ranges, time, key=lambda repeat_range: repeat_range.start)
    return any(
        repeat_range.contains(time, value, item_id)
        for repeat_range in ranges[max(stop - 2, 0) : stop]
    )


def add_repeat_range(ranges: list[RepeatRange], new: RepeatRange) -> None:
    """Insert `new` into the sorted `ranges`, merging adjacent ranges with the same value."""
    start, until = new.start, new.until
    stop = bisect.bisect_right(ranges, until, key=lambda repeat_range: repeat_range.start)
    while stop and (old := ranges[stop - 1]).until >= start and old.value == new.value:
        start, until = min(start, old.start), max(until, old.until)
        stop -= 1
        del ranges[stop]
    bisect.insort(
        ranges,
        RepeatRange(start, until, new.value, new.id),
        key=lambda repeat_range: repeat_range.start,
    )


def find_repeats(
    rows: Rows, ranges: list[RepeatRange], batch: Batch, target: str
) -> tuple[Bools, list[RepeatRange]]:
    """Return a mask of the polling repeats of `target` in `batch`, and the new repeat ranges.

    The ranges may also cover results that were stored before polling could be detected.
    """
    values = batch.select_columns((target,))[:, 0]
    items = np.flatnonzero(np.isfinite(values) & (batch.times != NO_TIME) & ~batch.force).tolist()
    cells = [(int(batch.times[item]), float(values[item]), batch.ids[item]) for item in items]
    new: dict[tuple[int, str], float] = {}
    for time, value, item_id in cells:
        row = rows.find(time, item_id)
        stored = row is not None and has_value(rows, row, target)
        if not (stored or _is_in_ranges(ranges, time, value, item_id)):
            new[time, item_id] = value
    new_ranges = _detect_new_ranges(rows, target, ranges, new) if new else []
    is_repeat = np.zeros(len(batch), np.bool_)
    if ranges or new_ranges:
        is_repeat[items] = [
            _is_in_ranges(ranges, *cell) or _is_in_ranges(new_ranges, *cell) for cell in cells
        ]
    return is_repeat, new_ranges


def _detect_new_ranges(
    rows: Rows, target: str, ranges: list[RepeatRange], new: dict[tuple[int, str], float]
) -> list[RepeatRange]:
    keys, filled = sorted(new), np.isfinite(rows.get_column(target))
    times, values = rows.times[filled], rows.get_column(target)[filled]
    if len(keys) == 1 and not ranges:  # fast path for the common case
        index = int(times.searchsorted(keys[0][0]))
        if new[keys[0]] not in values[max(index - 1, 0) : index + 1]:
            return []
    stored = _Series(times, values, list(compress(rows.ids, filled.tolist())))
    new_times, new_ids = zip(*keys, strict=True)
    new_series = _Series(np.array(new_times), np.array([new[key] for key in keys]), list(new_ids))
    classifier = _RepeatClassifier(stored, ranges, new_series)
    classifier.classify()
    return [
        repeat_range
        for repeat_range in classifier.get_ranges()
        if repeat_range.until > repeat_range.start
    ]


class _RepeatClassifier:
    """Classifies stored results, repeat range ends and new values on one merged timeline."""

    def __init__(self, stored: _Series, ranges: list[RepeatRange], new: _Series) -> None:
        before = stored.values[: stored.times.searchsorted(new.times[0])]
        changes = np.flatnonzero(before[1:] != before[:-1])
        first = int(changes[-_RECENT_RUN_COUNT]) + 1 if len(changes) >= _RECENT_RUN_COUNT else 0
        stop = int(stored.times.searchsorted(new.times[-1], "right")) + 1
        since = stored.times[first] if first else -math.inf
        ranges = ranges[
            bisect.bisect_left(ranges, since, key=lambda repeat_range: repeat_range.start) :
        ]
        rows = slice(first, stop)
        times = np.concatenate(
            [
                stored.times[rows],
                np.array([repeat_range.until for repeat_range in ranges], np.int64),
                new.times,
            ]
        )
        values = np.concatenate(
            [stored.values[rows], [repeat_range.value for repeat_range in ranges], new.values]
        )
        ids = np.array(
            [*stored.ids[rows], *(repeat_range.id for repeat_range in ranges), *new.ids], object
        )
        kinds = np.repeat([0, 1, 2], [len(stored.times[rows]), len(ranges), len(new.times)])
        order = np.argsort(times, kind="stable")
        self._times, self._values, self._ids = times[order], values[order], ids[order]
        self._is_range_end, self._is_new = kinds[order] == 1, kinds[order] == 2
        self._is_repeat = self._is_range_end.copy()
        same_id = (self._ids[1:] == self._ids[:-1]) | (self._ids[1:] == "")
        repeats = (self._values[1:] == self._values[:-1]) & same_id
        self._run_bounds = np.flatnonzero(np.r_[True, ~repeats, True])

    def classify(self) -> None:
        lengths = np.diff(self._run_bounds)
        touched = np.logical_or.reduceat(self._is_new, self._run_bounds[:-1])
        for run in np.flatnonzero(touched & (lengths > 1)).tolist():
            start, stop = self._run_bounds[run : run + 2].tolist()
            follows_repeat = self._is_repeat[self._run_bounds[max(run - 1, 0)] : stop].any()
            if (is_fast := self._mask_fast_repeats(start, stop, follows_repeat)).any():
                # The first poll after a pause has a long gap, but the next follows immediately.
                self._is_repeat[start + 1 : stop] |= is_fast | np.r_[is_fast[1:], False]
            if count := _count_polled_runs(lengths[: run + 1]):
                self._is_repeat[self._run_bounds[run + 1 - count] : stop] = True
                starts = self._run_bounds[run + 1 - count : run + 1]
                self._is_repeat[starts] = self._is_range_end[starts]

    def _mask_fast_repeats(self, start: int, stop: int, follows_repeat: bool) -> Bools:
        """Return a mask of the run's repeats that arrive too quickly to be separate lab results."""
        gaps, is_range_end = np.diff(self._times[start:stop]), self._is_range_end[start + 1 : stop]
        is_fast = np.zeros(len(gaps), np.bool_)
        sampled = self._times[: start + 1][~self._is_repeat[: start + 1]]
        if lab_interval := compute_median_gap(sampled, 1 if follows_repeat else _MIN_GAP_COUNT):
            for fraction, min_length in (
                ((_FAST_REPEAT_FRACTION_WHEN_POLLED, 1),) if follows_repeat else _FAST_REPEAT_RULES
            ):
                is_fast |= _filter_short_runs(
                    (gaps <= fraction * lab_interval) & ~is_range_end, min_length
                )
        return is_fast

    def get_ranges(self) -> list[RepeatRange]:
        new_repeats = (self._is_repeat & ~self._is_range_end).astype(np.int8)
        edges = np.flatnonzero(np.diff(new_repeats, prepend=0, append=0)).reshape(-1, 2)
        return [
            RepeatRange(
                int(self._times[start - 1]),
                int(self._times[stop - 1]),
                float(self._values[start]),
                self._ids[start - 1],
            )
            for start, stop in edges.tolist()
        ]


def _filter_short_runs(marked: Bools, min_length: int) -> Bools:
    """Return `marked` with runs shorter than `min_length` cleared."""
    groups = np.cumsum(~marked)
    long: Bools = marked & (np.bincount(groups, marked)[groups] >= min_length)
    return long


def _count_polled_runs(lengths: Ints) -> int:
    """Return how many trailing runs are jointly too long to be chance, or 0 if none are."""
    shortest = np.minimum.accumulate(lengths[::-1][:_RECENT_RUN_COUNT])
    counts = np.arange(1, len(shortest) + 1)
    enough = (counts >= _MIN_RUN_COUNT) & (counts * np.log2(shortest) >= _MIN_RUN_SCORE)
    return int(np.count_nonzero(shortest > 1)) if enough.any() else 0
