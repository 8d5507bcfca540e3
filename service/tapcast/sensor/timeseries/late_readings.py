"""Merges readings that arrive after their period has been downsampled.

A mean cannot distinguish a duplicate from a new value, so each input's reporting periods are
stored. A value outside them is new, and is merged into the next mean.
"""

from dataclasses import dataclass, field

import numpy as np

from tapcast.schema.batch import BAD
from tapcast.schema.packing import Array
from tapcast.schema.times import EARLIEST
from tapcast.sensor.timeseries.downsampling import compute_bucket_values
from tapcast.sensor.timeseries.rows import UNCHANGED, Rows
from tapcast_solvers.samples import Bools, Floats, Ints

_MAX_PERIODS = 256  # per input; beyond this, the closest periods are merged
_MAX_GAP_INTERVALS = 3  # a gap of more median intervals ends a period
_NO_PERIODS = np.empty((0, 2), np.int64)


@dataclass
class ReportedPeriods:
    """For each input, the start and end times of its continuous periods of downsampled reports."""

    periods: dict[str, Array] = field(default_factory=dict)  # (periods, 2), sorted

    def add(self, names: tuple[str, ...], times: Ints, cells: Floats) -> None:
        for name, column in zip(names, cells.T, strict=True):
            if len(report_times := np.unique(times[column > UNCHANGED])):
                gaps = np.diff(report_times)
                ends = gaps > _MAX_GAP_INTERVALS * (np.median(gaps) if len(gaps) > 1 else 0)
                new = np.column_stack(
                    [report_times[np.r_[True, ends]], report_times[np.r_[ends, True]]]
                )
                self.periods[name] = _merge_periods(
                    np.vstack([self.periods.get(name, _NO_PERIODS), new])
                )

    def contains(self, name: str, times: Ints) -> Bools:
        starts, ends = self.periods.get(name, _NO_PERIODS).T
        inside: Bools = times <= np.r_[EARLIEST - 1, ends][starts.searchsorted(times, "right")]
        return inside

    def has_period_start(self, name: str, after: Ints, until: Ints) -> Bools:
        """Return whether a period of input `name` starts in each range (`after`, `until`]."""
        starts = self.periods.get(name, _NO_PERIODS)[:, 0]
        began: Bools = starts.searchsorted(until, "right") > starts.searchsorted(after, "right")
        return began

    def compute_reported_duration(self, name: str, times: Ints) -> Ints:
        """Return the total duration of input `name`'s reporting periods up to each of `times`."""
        starts, ends = self.periods.get(name, _NO_PERIODS).T
        total: Ints = np.clip(times[:, None] - starts, 0, ends - starts).sum(axis=1)
        return total


def _merge_periods(periods: Ints) -> Ints:
    starts, ends = periods[np.argsort(periods[:, 0], kind="stable")].T
    ends = np.maximum.accumulate(ends)
    gaps = starts[1:] - ends[:-1]
    largest_gaps = np.argsort(gaps, kind="stable")[-_MAX_PERIODS + 1 :]
    breaks = np.sort(largest_gaps[gaps[largest_gaps] > 0])
    return np.column_stack([starts[np.r_[0, breaks + 1]], ends[np.r_[breaks, -1]]])


def merge_late_values(
    rows: Rows,
    reported: ReportedPeriods,
    name: str,
    times: Ints,
    cells: Floats,
    valid: tuple[float, float],
) -> None:
    """Merge input `name`'s late `cells`, sorted by time, into the downsampled rows that follow
    them.
    """
    following = rows.times.searchsorted(times)
    targets, starts = np.unique(following, return_index=True)
    ends, column = np.r_[starts[1:], len(times)] - 1, rows.get_column(name)
    gaps = np.diff(times)
    until = np.minimum(np.r_[times[1:], times[-1] + gaps[-1:].sum()], rows.times[following])
    durations = np.maximum(until - times, 1).astype(np.float64)
    bounds = np.array(valid[:1]), np.array(valid[1:])
    new = compute_bucket_values(cells[:, None], durations, starts, ends, bounds)[:, 0]
    old, since = column[targets], np.r_[EARLIEST, rows.times][targets]
    weight = reported.compute_reported_duration(
        name, rows.times[targets]
    ) - reported.compute_reported_duration(name, since)
    added = np.add.reduceat(durations, starts)
    usable = (np.minimum(old, new) >= valid[0]) & (np.maximum(old, new) <= valid[1])
    blend = usable & ~(cells == UNCHANGED).any()  # an on-change value is stored unaveraged
    new[blend] += (old[blend] - new[blend]) * (weight / (weight + added))[blend]
    # As in downsampling, keep a row's latest value unless it is a mean that the next row replaces.
    followed = column[np.minimum(targets + 1, len(column) - 1)] > UNCHANGED
    outdated = reported.has_period_start(name, times[ends], rows.times[targets]) & ~(
        blend & followed
    )
    keep_old = (old > UNCHANGED) & ((new == UNCHANGED) | (new == BAD) | outdated)
    column[targets] = np.where(keep_old, old, new)
