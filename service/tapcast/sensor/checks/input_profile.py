"""Input statistics over a training window, and the thresholds of the input checks."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tapcast.schema.packing import Array
from tapcast.sensor.timeseries.flatlines import INFINITE_DURATION, compute_flatline_threshold
from tapcast.sensor.timeseries.readings import Readings
from tapcast_solvers.samples import Bools, Floats, Ints

_RANGE_MARGIN = 0.5  # of the window's range
_MAX_DEVIATION = 10.0  # standard deviations; models clip inputs at this size
RECENT_SAMPLES = 32
_MIN_SAMPLES_TO_EXTEND = 12  # recent samples needed to extend the range

_MAX_ROWS = 20_000  # latest readings used for `InputDynamics`
_MAX_CHANGES = 1_000  # latest changes used within those rows
_STUCK_UPDATES = 5  # that an input must also have missed to be stuck
_ALL_FLATLINED_UPDATES = 1.5  # the same, for all inputs together


@dataclass(frozen=True)
class InputProfile:
    """Per-input and joint statistics of the inputs over a training window."""

    until: int  # the time of the newest sample that it describes
    low: Array
    high: Array
    centre: Array
    scale: Array
    precision: Array  # of the scaled inputs together
    max_distance: float  # squared Mahalanobis distance
    spike_threshold: Array  # change between two reports
    stuck_after: Array  # duration with no change
    all_flatlined_after: int  # duration in which no input changes

    @classmethod
    def from_values(
        cls, until: int, values: Floats, usable: Bools, dynamics: InputDynamics, *, min_count: int
    ) -> Self:
        """Compute the profile of `values`. An input with under `min_count` usable values is
        unbounded.
        """
        count, size = values.shape
        low, high = np.full(size, -np.inf), np.full(size, np.inf)
        centre, scale, spike = np.zeros(size), np.full(size, np.inf), np.full(size, np.inf)
        for column in np.flatnonzero(usable.sum(axis=0) >= min_count):
            sorted_values = np.sort(values[usable[:, column], column])
            trim = len(sorted_values) // 200  # trim, so a past spike does not mask the next one
            lowest, highest = sorted_values[trim], sorted_values[-1 - trim]
            low[column], high[column] = _add_margin(lowest, highest)
            clipped = sorted_values.clip(lowest, highest)
            centre[column] = clipped.mean()
            scale[column] = clipped.std() if highest > lowest else np.inf
            spike[column] = max(4 * dynamics.jumps[column], 0.4 * (highest - lowest))
        scaled = np.where(usable, values.clip(low, high) - centre, 0.0) / scale
        precision = np.linalg.inv(scaled.T @ scaled / count + 0.02 * np.eye(size))
        distances = np.sort(((scaled @ precision) * scaled).sum(axis=1))
        # With few samples per input, any new point has a large distance, so inflate the threshold.
        max_distance = 3 * distances[-1 - count // 200] / max(1 - size / count, 0.01) ** 2 + size
        statistics = low, high, centre, scale, precision, float(max_distance)
        return cls(until, *statistics, spike, dynamics.stuck_after, dynamics.all_flatlined_after)

    def mask_out_of_range(self, values: Floats) -> Bools:
        outside: Bools = (values < self.low) | (values > self.high)
        return outside

    def compute_ranges(self, recent: Floats) -> tuple[Floats, Floats]:
        """Return (low, high), extended to include a new level at which `recent` samples have
        stayed.
        """
        if len(recent) < _MIN_SAMPLES_TO_EXTEND:
            return self.low, self.high
        sorted_values = np.sort(recent, axis=0)
        below = _add_margin(sorted_values[0], sorted_values[_MIN_SAMPLES_TO_EXTEND - 1])[0]
        above = _add_margin(sorted_values[-_MIN_SAMPLES_TO_EXTEND], sorted_values[-1])[1]
        margin = np.nan_to_num(self.high - self.low, posinf=0) / 4
        return (
            np.where(
                sorted_values[_MIN_SAMPLES_TO_EXTEND - 1] < self.low + margin,
                np.fmin(below - margin, self.low),
                self.low,
            ),
            np.where(
                sorted_values[-_MIN_SAMPLES_TO_EXTEND] > self.high - margin,
                np.fmax(above + margin, self.high),
                self.high,
            ),
        )

    def compute_distance_terms(self, values: Floats) -> Floats:
        """Return each input's term of the squared Mahalanobis distance, for one or more rows."""
        scaled = (values - self.centre) / self.scale
        terms: Floats = scaled * (scaled @ self.precision)
        return terms

    def is_recent_distance(self, distance: float, recent: Floats) -> bool:
        """Return True if enough `recent` samples have a squared distance similar to `distance`."""
        distances = np.sort(self.compute_distance_terms(recent).sum(axis=1))
        return len(distances) >= _MIN_SAMPLES_TO_EXTEND and bool(
            distance <= 3 * distances[-_MIN_SAMPLES_TO_EXTEND]
        )

    def compute_deviation(self, column: int, difference: float) -> float:
        """Return `difference` in input `column`'s standard deviations; infinite if it is
        constant.
        """
        if not np.isfinite(self.scale[column]):
            return np.inf
        return float(min(abs(difference) / self.scale[column], _MAX_DEVIATION))


@dataclass(frozen=True)
class InputDynamics:
    """How the inputs change between readings. Set points get no flatline threshold."""

    jumps: Floats  # 99th percentile of each input's absolute change
    stuck_after: Ints
    all_flatlined_after: int

    @classmethod
    def create_unbounded(cls, input_count: int) -> Self:
        return cls(
            np.full(input_count, np.inf), np.full(input_count, INFINITE_DURATION), INFINITE_DURATION
        )

    @classmethod
    def from_readings(cls, readings: Readings, row: int, step: int) -> Self:
        filled = readings.get_forward_filled()
        rows = np.arange(max(row - _MAX_ROWS, 0) + 1, row + 1)
        changed = (
            filled.last_change_index[rows[0] : row + 1]
            if len(rows)
            else filled.last_change_index[:0]
        ) == rows[:, None]
        unbounded = cls.create_unbounded(len(readings.inputs))
        jumps, stuck_after, times = unbounded.jumps, unbounded.stuck_after, readings.rows.times
        for column in np.flatnonzero(readings.polled):
            changes = rows[changed[:, column]][-_MAX_CHANGES:]
            reported = times[filled.last_report_index[changes[1:] - 1, column]]
            stuck_after[column] = compute_flatline_threshold(
                times[changes], reported, _STUCK_UPDATES, step // 2
            )
            if stuck_after[column] < INFINITE_DURATION:
                sizes = np.sort(
                    np.abs(filled.value[changes, column] - filled.value[changes - 1, column])
                )
                jumps[column] = sizes[len(sizes) * 99 // 100]
        changes = rows[changed[:, readings.polled].any(axis=1)][-_MAX_CHANGES:]
        all_flatlined_after = compute_flatline_threshold(
            times[changes], times[changes[1:] - 1], _ALL_FLATLINED_UPDATES, 2 * step
        )
        return cls(jumps, stuck_after, all_flatlined_after)


def _add_margin(lowest: Floats, highest: Floats) -> tuple[Floats, Floats]:
    margin = _RANGE_MARGIN * (highest - lowest) + 1e-6 * np.maximum(-lowest, highest)
    return lowest - margin, highest + margin
