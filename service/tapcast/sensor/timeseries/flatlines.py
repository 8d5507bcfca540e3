"""Detects flatlines: inputs whose source keeps reporting an unchanged value."""

from typing import NamedTuple

import numpy as np

from tapcast.schema.times import EARLIEST, LATEST
from tapcast.sensor.timeseries.forward_fill import RowIndices
from tapcast_solvers.samples import Bools, Ints

INFINITE_DURATION = LATEST - EARLIEST  # a threshold that no flatline exceeds
FLATLINE_FACTOR = 4  # times the longest normal flatline

_MIN_CHANGES = 20
_MAX_INTERVAL_RATIO = 3  # of the 90th-percentile to the median update interval


class Flatlines(NamedTuple):
    """Flatlines at one row, or at several along a leading axis."""

    durations: Ints  # per input, from its last change to its last report
    stuck: Bools  # per input
    joint_duration: Ints  # in which no input changed; 0 if that has no threshold
    all_flatlined: Bools


def detect_flatlines(
    row_times: Ints,
    report_times: Ints,
    last_change_index: RowIndices,
    columns: Bools,
    stuck_after: Ints,
    all_flatlined_after: int,
) -> Flatlines:
    """Compare each input's flatline with `stuck_after`, and that of all `columns` together with
    `all_flatlined_after`.

    `report_times` and `last_change_index` have the shape (inputs,) or (rows, inputs).
    """
    durations = report_times - row_times[last_change_index]
    if all_flatlined_after < INFINITE_DURATION and np.count_nonzero(columns):
        last_change = last_change_index.T[columns].max(axis=0)
        joint_duration = report_times.T[columns].max(axis=0) - row_times[last_change]
    else:
        joint_duration = np.zeros(durations.shape[:-1], np.int64)
    all_flatlined = joint_duration > all_flatlined_after
    return Flatlines(durations, durations > stuck_after, joint_duration, all_flatlined)


def compute_flatline_threshold(
    changes: Ints, last_repeats: Ints, updates: float, max_interval: int
) -> int:
    """Return how long a value may stay unchanged, or INFINITE_DURATION if it is not a measurement.

    A measurement changes in most reports or, if polled faster than it updates, changes at a regular
    interval of at most `max_interval`.
    """
    if len(changes) < _MIN_CHANGES:
        return INFINITE_DURATION
    intervals, flatline_durations = np.sort(np.diff(changes)), np.sort(last_repeats - changes[:-1])
    median_interval, middle = int(intervals[len(intervals) // 2]), len(flatline_durations) // 2
    is_regular = (
        median_interval <= max_interval
        and intervals[len(intervals) * 9 // 10] <= _MAX_INTERVAL_RATIO * median_interval
    )
    if not median_interval or (flatline_durations[middle] and not is_regular):
        return INFINITE_DURATION
    # Skip the longest durations, so a past flatline does not mask the next one.
    return int(
        FLATLINE_FACTOR * flatline_durations[-2 - len(flatline_durations) // 200]
        + updates * median_interval
    )
