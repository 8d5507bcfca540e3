"""Adapts each input's staleness threshold to its source's reporting interval at the time."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from tapcast.sensor.timeseries.forward_fill import RowIndices
from tapcast.sensor.timeseries.readings import MISSED_READINGS, Readings
from tapcast.sensor.timeseries.tail_array import TailArray
from tapcast_solvers.samples import Bools, Ints

_SLOWDOWN_GAP_COUNT = 7  # their median detects a slower source
_SPEEDUP_GAP_COUNT = 32  # their maximum detects a faster source


def compute_max_ages(
    readings: Readings, rows: Ints, cutoffs: Ints, default_max_ages: Ints, floor: int | None = None
) -> Ints:
    """Return (m, inputs) maximum ages: `default_max_ages`, increased where the source was slower.

    With a `floor` they are also decreased to it where it was faster. A `max_age` in the spec is
    never adjusted.
    """
    if not len(readings.rows):
        return default_max_ages
    last_report_index, times = readings.get_forward_filled().last_report_index, readings.rows.times
    last = last_report_index[rows]
    ages = cutoffs[:, None] - times[last]
    adjustable = ages > (default_max_ages if floor is None else np.minimum(default_max_ages, floor))
    if not adjustable.any():
        return default_max_ages
    adjustable &= readings.has_estimated_max_age & (last > 0)
    allowed = default_max_ages + np.zeros_like(ages)
    cutoff_indices, columns = adjustable.nonzero()
    last, ages = last[adjustable], ages[adjustable]
    if (late := ages > default_max_ages[columns]).any():
        gaps = np.array(
            [
                *islice(
                    _iter_gaps(times, last_report_index, last[late], columns[late]),
                    _SLOWDOWN_GAP_COUNT,
                )
            ]
        )
        # Near the start of the history there are fewer.
        middle = _SLOWDOWN_GAP_COUNT - 1 - np.count_nonzero(gaps > 0, axis=0) // 2
        median_gaps: Ints = np.sort(gaps, axis=0)[middle, np.arange(len(middle))]
        slower = MISSED_READINGS * median_gaps
        late_rows: Ints = cutoff_indices[late]
        late_columns: Ints = columns[late]
        allowed[late_rows, late_columns] = np.maximum(default_max_ages[late_columns], slower)
    if floor is None:
        return allowed
    early, implied_intervals = ~late, ages // MISSED_READINGS
    for gap in islice(_iter_gaps(times, last_report_index, last, columns), _SPEEDUP_GAP_COUNT):
        early &= (gap >= 0) & (implied_intervals > gap)
        if not early.any():
            return allowed
    allowed[cutoff_indices[early], columns[early]] = floor
    return allowed


def find_max_change_interval(readings: Readings, row: int, columns: Bools) -> int:
    """Return the longest recent interval, up to `row`, between changes in any of `columns`."""
    last_change_index = readings.get_forward_filled().last_change_index
    times = readings.rows.times
    max_interval = 0
    row = int(last_change_index[row, columns].max())
    for _ in range(_SPEEDUP_GAP_COUNT):
        before = int(last_change_index[max(row - 1, 0), columns].max())
        max_interval, row = max(max_interval, int(times[row] - times[before])), before
    return max_interval


def _iter_gaps(
    times: Ints, marks: RowIndices | TailArray, rows: RowIndices, columns: Ints
) -> Iterator[Ints]:
    """Yield the gaps between each cell's marked rows, from `rows` backwards; -1 when exhausted."""
    while True:
        before = np.where(rows > 0, marks[rows - 1, columns], -1)
        yield np.where(before < 0, -1, times[rows] - times[before])
        rows = before
