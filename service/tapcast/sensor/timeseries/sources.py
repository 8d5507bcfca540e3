"""Tracks each gateway's latest values, to detect two gateways that disagree on one tag."""

from dataclasses import dataclass, field

import numpy as np

from tapcast.schema.packing import Array
from tapcast.schema.times import SECOND
from tapcast_solvers.samples import Bools, Floats, Ints

DIRECT_SOURCE = "readings"  # items written directly to a sensor, not through a gateway
_MAX_SOURCES = 8  # the most recently active
_MISSED_REPORTS = 3  # after which a source no longer counts as live
_MIN_SOURCE_TIMEOUT = 30 * SECOND  # gateways flush about every 10 s
_STD_TOLERANCE = 0.5  # of the input's standard deviation, between two instruments
_RELATIVE_TOLERANCE = 0.005  # of the value, between two instruments
_DRIFT_TOLERANCE = 3  # times the input's typical change between the two reports
_SMOOTHING = 0.25  # EWMA weight of the latest change in `mean_change`


@dataclass
class Reports:
    """One source's two newest usable values of each input. NaN where it has sent none."""

    times: Array  # (2, inputs), the newest first
    values: Array  # (2, inputs)
    mean_change: Array  # (inputs,) EWMA of the absolute change between reports

    def add(self, times: Floats, values: Floats) -> None:
        """Record one report per input, where it is later than the stored ones."""
        newer = times > np.fmax(self.times[0], -np.inf)
        change = np.abs(values - self.values[0])
        np.add(
            self.mean_change,
            _SMOOTHING * (change - self.mean_change),
            self.mean_change,
            where=newer & (change >= 0),
        )
        for stored, new in ((self.times, times), (self.values, values)):
            np.copyto(stored[1], stored[0], where=newer)
            np.copyto(stored[0], new, where=newer)


@dataclass
class SourceReports:
    """Latest reports of the gateways that recently wrote to a sensor."""

    inputs: tuple[str, ...] = ()
    reports: dict[str, Reports] = field(default_factory=dict)  # most recently active last

    def record_reports(self, source: str, times: Ints, cells: Floats) -> None:
        """Record the latest values from `source`. `cells` are NaN where nothing usable was
        written.
        """
        width = cells.shape[1]
        reports = self.reports.pop(source, None) or Reports(
            np.full((2, width), np.nan), np.full((2, width), np.nan), np.zeros(width)
        )
        self.reports[source] = reports
        if len(self.reports) > _MAX_SOURCES:
            del self.reports[next(iter(self.reports))]
        if len(times) == 1:
            reports.add(np.where(np.isnan(cells[0]), -np.inf, times[0]), cells[0])
            return
        columns, stamps = np.arange(width), np.where(np.isnan(cells), -np.inf, times[:, None])
        for rows in np.argsort(stamps, axis=0, kind="stable")[-2:]:
            reports.add(stamps[rows, columns], cells[rows, columns])

    def mask_sent_by_others(self, source: str) -> Bools:
        """Return a mask of the inputs that a gateway other than `source` has sent."""
        sent = [
            ~np.isnan(reports.times[0]) for name, reports in self.reports.items() if name != source
        ]
        shared: Bools = np.any([np.zeros(len(self.inputs), np.bool_), *sent], axis=0)
        return shared

    def compute_differences(self, cutoff: int) -> Floats | None:
        """Return each input's largest difference between live sources, net of expected drift."""
        if len(self.reports) < 2:
            return None
        live = [(reports, _mask_live(reports, cutoff)) for reports in self.reports.values()]
        differences = [
            np.where(first_live & second_live, _compute_difference(first, second), 0.0)
            for index, (first, first_live) in enumerate(live)
            for second, second_live in live[:index]
            if (first_live & second_live).any()
        ]
        return np.max(differences, axis=0) if differences else None


def compute_allowed_difference(recent: Floats) -> Floats:
    """Return the allowed difference between two instruments, given each input's `recent` values."""
    allowed: Floats = np.maximum(
        _STD_TOLERANCE * recent.std(axis=0), _RELATIVE_TOLERANCE * np.abs(recent[-1])
    )
    return allowed


def _mask_live(reports: Reports, cutoff: int) -> Bools:
    latest, before = reports.times
    timeout = np.fmax(_MISSED_REPORTS * (latest - before), _MIN_SOURCE_TIMEOUT)
    live: Bools = (latest <= cutoff) & (cutoff - latest <= timeout)
    return live


def _compute_difference(first: Reports, second: Reports) -> Floats:
    """Return the difference between the two reports closest in time, minus the expected drift."""
    pairs, width = [(0, 0), (0, 1), (1, 0)], np.arange(len(first.mean_change))
    offsets = np.array([np.abs(first.times[a] - second.times[b]) for a, b in pairs])
    gaps = np.array([np.abs(first.values[a] - second.values[b]) for a, b in pairs])
    nearest = np.nan_to_num(offsets, nan=np.inf).argmin(axis=0)
    drift = np.zeros(len(width))
    for reports in (first, second):
        change = np.fmax(reports.mean_change, np.abs(reports.values[0] - reports.values[1]))
        drift = np.fmax(
            drift, change * offsets[nearest, width] / (reports.times[0] - reports.times[1])
        )
    differences: Floats = gaps[nearest, width] - _DRIFT_TOLERANCE * drift
    return differences
