"""Decides when the last value of the `running_when` input no longer shows a stop."""

import numpy as np

from tapcast.schema.batch import BAD
from tapcast.schema.times import HOUR, SECOND
from tapcast.sensor.timeseries.rows import UNCHANGED
from tapcast_solvers.samples import Bools, Floats, Ints

_MISSED_REPORT_COUNT = 3
_GAP_COUNT = 7  # their median is the reporting interval
_MIN_MAX_AGE = 30 * SECOND  # gateways flush about every 10 s
_DEFAULT_INTERVAL = HOUR  # until there are two reports


def mask_signal_lost(
    row_times: Ints, cells: Floats, rows: Ints, times: Ints, max_age: int | None
) -> Bools:
    """Return a mask of the `times` at which the signal in `cells` is bad or stale.

    `rows` holds the row in effect at each time, which must not precede the signal's first value.
    Without `max_age`, the limit follows the reporting interval up to that row, so the outcome does
    not depend on later readings.
    """
    cells = cells[: int(rows.max()) + 1]
    value_rows, report_rows = np.flatnonzero(cells > UNCHANGED), np.flatnonzero(~np.isnan(cells))
    is_bad = cells[value_rows[value_rows.searchsorted(rows, "right") - 1]] == BAD
    last = report_rows.searchsorted(rows, "right") - 1
    ages = times - row_times[report_rows[last]]
    if max_age is not None:
        return np.asarray(is_bad | (ages > max_age))
    recent_rows = report_rows[np.maximum(last[:, None] - np.arange(_GAP_COUNT, -1, -1), 0)]
    gaps = np.sort(np.diff(row_times[recent_rows], axis=1), axis=1)
    gap_counts = np.count_nonzero(gaps, axis=1)
    medians = gaps[np.arange(len(gaps)), _GAP_COUNT - 1 - np.maximum(gap_counts - 1, 0) // 2]
    intervals = np.where(gap_counts, medians, _DEFAULT_INTERVAL)
    return np.asarray(is_bad | (ages > np.maximum(_MISSED_REPORT_COUNT * intervals, _MIN_MAX_AGE)))
