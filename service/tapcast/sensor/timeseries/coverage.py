"""Determines which parts of each input's look-back window were measured, and finds gross
readings.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from tapcast.schema.times import EARLIEST
from tapcast.sensor.timeseries.flatlines import detect_flatlines
from tapcast.sensor.timeseries.forward_fill import RowIndices
from tapcast.sensor.timeseries.readings import MISSED_READINGS, Readings
from tapcast.sensor.timeseries.staleness import compute_max_ages
from tapcast_solvers.samples import Bools, Floats, Ints

# The look-back window is sampled at these fractions, denser near the cut-off, so the cost is
# independent of the reading rate.
LOOKBACK_FRACTIONS = np.linspace(0, 1, 49) ** 2

_MIN_VALUES_FOR_BOUNDS = 20
_OUTER_QUANTILES = (0.03, 0.97)  # a value that recurs more often than this is valid
_FENCE_RANGES = 8  # outer ranges: 30 standard deviations if normal, which real upsets approach
_INNER_QUANTILES = (0.15, 0.85)  # robust to long analyser failures
_MIN_RANGES_FROM_ZERO = 4  # inner ranges; further from 0, a zero is implausible
_NEAR_ZERO_FRACTION = 0.1  # of the lower inner quantile
_HYSTERESIS = 0.2  # bounds are kept until one moves by this fraction of their width


def estimate_plausible_range(
    values: Floats, old: tuple[float, float] | None
) -> tuple[float, float] | None:
    """Return the bounds outside which a value is a gross error, or None if `values` are
    insufficient.

    The `old` bounds are returned if the new ones are close to them.
    """
    if len(values) < _MIN_VALUES_FOR_BOUNDS:
        return None
    sorted_values = np.sort(values)
    low, high, core_low, core_high = (
        float(sorted_values[int(q * len(sorted_values))])
        for q in _OUTER_QUANTILES + _INNER_QUANTILES
    )
    if low == high:
        return None
    floor = -np.inf
    if core_low > _MIN_RANGES_FROM_ZERO * (core_high - core_low):
        floor = _NEAR_ZERO_FRACTION * core_low if low > _NEAR_ZERO_FRACTION * core_low else 0.0
    new = max(low - _FENCE_RANGES * (high - low), floor), high + _FENCE_RANGES * (high - low)
    if old and np.abs(np.subtract(old, new)).max() <= _HYSTERESIS * (old[1] - old[0]):
        return old if np.sign(old[0]) == np.sign(new[0]) else new
    return new


class GrossReadingDetector:
    """Finds readings beyond their input's plausible range, searching each row only once."""

    def __init__(self, readings: Readings, bounds: Mapping[str, tuple[float, float]]) -> None:
        self._readings, self.bounds = readings, bounds
        ends = [bounds.get(name, (-np.inf, np.inf)) for name in readings.inputs]
        self._low, self._high = np.array(ends).T
        self._searched_until = self._latest_gross_time = EARLIEST

    def rewind_to(self, since: int) -> Self:
        """Search the readings from time `since` again when they are next needed."""
        self._searched_until = min(self._searched_until, since)
        return self

    def mask_gross(self, values: Floats) -> Bools:
        """Return a mask of the `values`, with one column per input, that are outside `bounds`."""
        gross: Bools = (values < self._low) | (values > self._high)
        return gross

    def has_gross_since(self, time: int) -> bool:
        """Return True if a forward-filled value at or after `time` may be outside `bounds`."""
        times = self._readings.rows.times
        if (start := int(times.searchsorted(self._searched_until))) < len(times):
            is_gross = self.mask_gross(self._readings.get_forward_filled().value[start:])
            if is_gross.any():
                last = start + int(np.flatnonzero(is_gross.any(axis=1))[-1])
                self._latest_gross_time = max(self._latest_gross_time, int(times[last]))
            self._searched_until = int(times[-1]) + 1
        return self._latest_gross_time >= int(times[self._find_first_effective_row(time)])

    def replace_gross_values(self, since: int = EARLIEST) -> Floats:
        """Return the forward-filled values, with each gross one replaced by the last plausible one.

        Only the rows in effect from `since` onwards are computed.
        """
        filled, start = self._readings.get_forward_filled(), self._find_first_effective_row(since)
        values = np.zeros(filled.value.shape)
        values[start:] = filled.value[start:]
        gross = self.mask_gross(values[start:])
        for column in np.flatnonzero(gross.any(axis=0)):
            first = 0 if gross[0, column] else start
            column_values = filled.value[first:, column]
            low = self._low[column]
            high = self._high[column]
            plausible = np.where(
                (column_values < low) | (column_values > high), 0, np.arange(len(column_values))
            )
            values[first:, column] = column_values[np.maximum.accumulate(plausible)].clip(low, high)
        return values

    def _find_first_effective_row(self, time: int) -> int:
        """Return the first row in effect at `time`. During a stop, that is the last row
        before it.
        """
        times = self._readings.rows.times
        first, after = int(times.searchsorted(time)), int(times.searchsorted(time, "right"))
        return int(
            self._readings.get_forward_filled().last_running_index[min(first, max(after - 1, 0))]
        )


@dataclass(frozen=True)
class Coverage:
    """Each input's value and availability at each of `LOOKBACK_FRACTIONS`, cut-off first."""

    values: Floats
    unmeasured: Bools  # in a gap, flatline or stop, or bad or gross

    @classmethod
    def from_readings(
        cls,
        readings: Readings,
        row: int,
        times: Ints,
        max_ages: Ints,
        stuck_after: Ints,
        all_flatlined_after: int,
        gross: GrossReadingDetector,
    ) -> Coverage:
        filled, row_times = readings.get_forward_filled(), readings.rows.times
        times = np.maximum(times, row_times[0])
        rows = np.minimum(row_times.searchsorted(times, "right") - 1, row)
        values = filled.value[rows]
        last_report_index = filled.last_report_index[rows]
        last_change_index = filled.last_change_index[rows]
        reported = row_times[np.maximum(last_report_index, 0)]
        unmeasured = ~filled.good[rows] | (filled.last_stopped_index[rows] == rows)[:, None]
        is_gross = gross.mask_gross(values)
        unmeasured |= is_gross & ~is_gross[0]  # an outlier that persists at the cut-off may be real
        if (times[:, None] - reported > max_ages).any():
            allowed = compute_max_ages(readings, rows, times, max_ages)
            silent = _extend_to_runs(
                filled.good[rows] & ~readings.mask_fresh(rows, times, allowed), last_report_index
            )
            unmeasured |= silent & (times[:, None] - reported > allowed // MISSED_READINGS)
        flatlines = detect_flatlines(
            row_times,
            reported,
            last_change_index,
            readings.polled,
            stuck_after,
            all_flatlined_after,
        )
        if np.count_nonzero(flatlines.stuck):
            unmeasured |= _extend_to_runs(flatlines.stuck, last_change_index)
        if np.count_nonzero(flatlines.all_flatlined):
            starts = last_change_index[:, readings.polled].max(axis=1)
            unmeasured |= _extend_to_runs(flatlines.all_flatlined[:, None], starts[:, None])
        return cls(values, readings.formulas.propagate_mask(unmeasured))


def _extend_to_runs(marked: Bools, starts: RowIndices) -> Bools:
    """Extend `marked` to earlier points of the same run. `starts` gives each run's first row."""
    positions = np.arange(len(marked))[:, None]
    newer = np.maximum.accumulate(np.where(marked, positions, -1), axis=0)
    same: Bools = (newer >= 0) & (np.take_along_axis(starts, newer, axis=0) == starts)
    return same
