"""Detects a source whose clock has jumped back, before it overwrites valid readings.

Such a source sends different values for most inputs, in consecutive rows, at timestamps that are
already stored. A correction changes few values or few rows, or is correlated with the old values.

A direct caller's first readings after a jump look like corrections or a backfill. They are
quarantined if they continue the latest reading and contradict those stored for their time. Later
writes then show whether the clock was wrong.
"""

from dataclasses import dataclass, field

import numpy as np

from tapcast.schema.batch import Batch
from tapcast.schema.events import RunAction
from tapcast.schema.limits import MAX_CLOCK_LEAD
from tapcast.sensor.timeseries.readings import Readings
from tapcast.sensor.timeseries.sources import DIRECT_SOURCE
from tapcast_solvers.samples import Bools, Floats, Ints

_MAX_REWRITES = 2  # whole readings that a direct caller may correct
_RECENT_REPORT_COUNT = 32  # per input, to estimate its reporting interval
_MAX_GAP_INTERVALS = 1.5  # in reporting intervals; a longer gap means a missed report
_MIN_CORRELATION_SAMPLES = 8  # needed to correlate new and old values
_MIN_CORRELATION = 0.9  # of differences, as when a file's units or offsets are corrected
_MIN_HISTORY_ROWS = 20  # needed to forecast the next reading
_RECENT_ROW_COUNT = 200  # used for that forecast, and for the reporting interval
_MAX_RUN_GAP_INTERVALS = 3  # between successive readings of one run
_MAX_FORECAST_ERROR_RATIO = 2  # times the largest recent error, for a reading to be the next one
_MAX_MATCH_ERROR = 0.5  # mean squared, in input variances; unrelated readings have 2
_MIN_CONFLICT_RATIO = 2  # times the mean squared change between successive readings


@dataclass(frozen=True)
class ClockAssessment:
    """The items of a batch to reject, and the resulting change to the quarantine."""

    rejected: Bools
    quarantined_items: Ints = field(default_factory=lambda: np.empty(0, np.int64))  # in time order
    run_action: RunAction = "continue"
    is_confirmed: bool = False  # the open run and the batch together match the stored readings

    @property
    def changes_quarantine(self) -> bool:
        return self.run_action != "continue" or len(self.quarantined_items) > 0


def assess_clock(
    readings: Readings, batch: Batch, candidates: Bools, now: int, source: str
) -> ClockAssessment:
    """Find the `candidates` in `batch` that may come from a clock that jumped back.

    `batch` must have the spec's input columns.
    """
    rejected = _mask_rewrites(readings, batch, candidates, now, source)
    quarantine, latest_time = readings.quarantine, readings.latest_time
    if source != DIRECT_SOURCE or latest_time is None or not candidates.any():
        return ClockAssessment(rejected)
    if not quarantine.open_run and batch.times.min() > latest_time:
        return ClockAssessment(rejected)
    if len(readings.rows) < _MIN_HISTORY_ROWS:
        return ClockAssessment(rejected)
    recent = _RecentReadings(readings)
    old = candidates & (batch.times <= latest_time) & ~batch.force & ~np.array(batch.ids, np.bool_)
    conflicts = np.zeros(len(batch), np.bool_)
    if old.any():
        conflicts[old] = recent.mask_conflicts(batch[old])
    resent = (conflicts | rejected) & quarantine.mask_contained(batch)
    conflicts &= 2 * np.count_nonzero(conflicts) > np.count_nonzero(old)
    suspects = (conflicts | rejected) & ~resent
    items = np.flatnonzero(suspects)[np.argsort(batch.times[suspects], kind="stable")]
    run_times, run_values = quarantine.get_open_run(batch.names)
    is_short_run = len(run_times) <= _MAX_REWRITES
    if len(items) and len(run_times):
        gap = batch.times[items[0]] - run_times[-1]
        if gap > 0 and (gap <= recent.max_run_gap or not is_short_run):
            times = np.concatenate([run_times, batch.times[items]])
            if recent.matches_stored(times, np.vstack([run_values, batch.values[items]])):
                return ClockAssessment(rejected, run_action="release", is_confirmed=True)
            return ClockAssessment(suspects | resent, items)
    is_complete = candidates & recent.mask_majority(np.isfinite(batch.values))
    is_current = is_complete & (batch.times > latest_time)
    action: RunAction = "continue"
    if len(run_times) and (len(items) or (is_current | is_complete & batch.force).any()):
        action = "release" if recent.is_correction(run_times) else "retain"
    if len(items) and (rejected.any() or recent.starts_jump(batch, items, is_current)):
        return ClockAssessment(suspects | resent, items, action)
    return ClockAssessment(rejected | resent, run_action=action)


class _RecentReadings:
    """Compares items with the stored readings, in units of each varying input's recent spread."""

    def __init__(self, readings: Readings) -> None:
        self._readings, self._times = readings, readings.rows.times
        self._values = readings.get_forward_filled().value[-_RECENT_ROW_COUNT:]
        self._varying = readings.mask_varying_inputs()
        spread = self._values.std(axis=0)
        self._is_scaled = self._varying & (spread > 0) & ~readings.is_category
        self._scale = spread[self._is_scaled]
        self._step_error = self._compute_error(np.diff(self._values, axis=0))
        gaps = np.diff(self._times[-_RECENT_ROW_COUNT:])
        short, self._interval, long = np.quantile(gaps, [0.1, 0.5, 0.9]).tolist()
        self._is_regular = long <= _MAX_GAP_INTERVALS * short
        self.max_run_gap = _MAX_RUN_GAP_INTERVALS * long

    def mask_majority(self, cells: Bools) -> Bools:
        """Return a mask of the rows of `cells` that are True for most of the varying inputs."""
        majority: Bools = 2 * (cells & self._varying).sum(axis=1) > self._varying.sum()
        return majority

    def mask_conflicts(self, batch: Batch) -> Bools:
        """Return a mask of the items that overwrite most inputs, or that lie between two regular
        readings with no report missing.
        """
        stored, between = _get_stored_values(self._readings, batch, DIRECT_SOURCE)
        after = self._times.searchsorted(batch.times).clip(1, len(self._times) - 1)
        is_covered = between & self._is_regular & (batch.times > self._times[0])
        is_covered &= batch.times != self._times[after]
        gaps = self._times[after] - self._times[after - 1]
        is_covered &= gaps <= _MAX_GAP_INTERVALS * self._interval
        stored[is_covered] = self._interpolate(batch.times[is_covered])
        return self.mask_majority(
            np.isfinite(stored) & np.isfinite(batch.values) & (stored != batch.values)
        )

    def matches_stored(self, times: Ints, values: Floats) -> bool:
        """Return True if `values` are too close to those stored around `times` to be unrelated."""
        max_error = _MAX_MATCH_ERROR * min(len(times) / _MIN_CORRELATION_SAMPLES, 1)
        error = self._compute_error(values - self._interpolate(times))
        return error <= min(max_error, self._step_error)

    def is_correction(self, run_times: Ints) -> bool:
        """Return True if a run that has ended is short, and did not lead up to the present."""
        return len(run_times) <= _MAX_REWRITES and bool(run_times[-1] <= self._times[-2])

    def starts_jump(self, batch: Batch, items: Ints, is_current: Bools) -> bool:
        """Return True if the conflicting `items` look like the first readings after a jump.

        `is_current` marks the items of `batch` that are later than all stored readings.
        """
        times, values = batch.times[items], batch.values[items]
        if times[0] > self._times[-2]:  # slightly late, or a correction of the latest reading
            return False
        if self._is_fed_by_gateway():  # the direct caller's clock did not stamp the latest readings
            return False
        if self.is_correction(times) and is_current[items.max() :].any():
            return False
        if len(items) > 1:
            gap = np.median(np.diff(times))
            if not self._interval / _MAX_GAP_INTERVALS <= gap <= self.max_run_gap:
                return False
        stored, is_between = self._interpolate(times), ~np.isin(times, self._times)
        if self.matches_stored(times, values):
            return False
        if _are_correlated(values[~is_between], stored[~is_between]):
            return False
        error = self._compute_error((values - stored)[is_between])
        if error > _MIN_CONFLICT_RATIO * self._step_error:
            return True
        return self._is_next_reading(values[0], batch.values[: items[0]][is_current[: items[0]]])

    def _is_fed_by_gateway(self) -> bool:
        """Return True if gateways have recently reported most of the varying inputs."""
        is_reported = np.zeros(len(self._varying), np.bool_)
        for reports in self._readings.source_reports.reports.values():
            is_reported |= reports.times[0] >= self._times[-1] - self.max_run_gap
        return bool(self.mask_majority(is_reported[None])[0])

    def _is_next_reading(self, values: Floats, unstored: Floats) -> bool:
        """Return True if `values` fit a second-order autoregression of the recent readings, which
        end with the `unstored` ones.
        """
        unstored = np.where(np.isfinite(unstored), unstored, self._values[-1])
        series = np.vstack([self._values, unstored, values])[:, self._is_scaled]
        errors = []
        for column in series[:, np.isfinite(series).all(axis=0)].T:
            scaled = (column - column[:-1].mean()) / column[:-1].std()
            lags = np.column_stack([scaled[1:-1], scaled[:-2], np.ones(len(scaled) - 2)])
            residuals = scaled[2:] - lags @ np.linalg.lstsq(lags[:-1], scaled[2:-1])[0]
            errors.append(np.square(residuals / max(residuals[:-1].std(), 1e-9)))
        if not errors:
            return False
        distances = np.sqrt(np.mean(errors, axis=0))
        return bool(distances[-1] <= _MAX_FORECAST_ERROR_RATIO * max(distances[:-1].max(), 1))

    def _interpolate(self, times: Ints) -> Floats:
        """Return the stored values at `times`, linearly interpolated. NaN where one is absent."""
        after = self._times.searchsorted(times).clip(0, len(self._times) - 1)
        before = np.where(self._times[after] == times, after, np.maximum(after - 1, 0))
        durations = np.maximum(self._times[after] - self._times[before], 1)
        weights = ((times - self._times[before]) / durations)[:, None]
        cells = self._readings.rows.values[np.array([before, after]), : len(self._varying)]
        first, last = np.where(np.isfinite(cells), cells, np.nan)
        values: Floats = first + weights * (last - first)
        return values

    def _compute_error(self, differences: Floats) -> float:
        """Return the mean square of the finite, scaled `differences`; NaN if there are none."""
        scaled = differences[:, self._is_scaled] / self._scale
        scaled = scaled[np.isfinite(scaled)]
        return float(np.square(scaled).mean()) if len(scaled) else np.nan


def _mask_rewrites(
    readings: Readings, batch: Batch, candidates: Bools, now: int, source: str
) -> Bools:
    """Return a mask of the `candidates` in `batch` that rewrite too much to be corrections."""
    jumped = np.zeros(len(batch), np.bool_)
    if (latest_time := readings.latest_time) is None or batch.times.min(
        initial=latest_time + 1
    ) > latest_time:
        return jumped
    old = candidates & (batch.times <= latest_time) & ~batch.force & ~np.array(batch.ids, np.bool_)
    if source != DIRECT_SOURCE:  # a gateway may be slightly late, or correct its latest row
        old &= (batch.times < latest_time) & (batch.times < now - MAX_CLOCK_LEAD)
    if not len(items := np.flatnonzero(old)):
        return jumped
    batch = batch[items]
    stored, between = _get_stored_values(readings, batch, source)
    varying = readings.mask_varying_inputs()
    # Redundant gateways may differ slightly.
    allowed = (
        readings.compute_tolerances()
        * readings.source_reports.mask_sent_by_others(source)
        * (source != DIRECT_SOURCE)
    )
    present = np.isfinite(batch.values) & varying
    differs = present & np.isfinite(stored)
    differs &= np.abs(np.where(differs, batch.values, 0) - np.where(differs, stored, 0)) > allowed
    # A gateway's row may contain a single tag, so count only the tags that it contains.
    needed = varying.sum() if source == DIRECT_SOURCE else present.sum(axis=1)
    rewrites = 2 * differs.sum(axis=1) > needed
    if 2 * np.count_nonzero(rewrites) <= len(rewrites):
        return jumped
    if source == DIRECT_SOURCE:
        rows = np.unique(readings.rows.times.searchsorted(batch.times[rewrites]))
        consecutive_count = 1 + int(np.count_nonzero(np.diff(rows) == 1))
        earlier = readings.count_rewrites_before(int(batch.times.min()))
        if max(consecutive_count, earlier + 1) <= _MAX_REWRITES:
            return jumped
    exact = rewrites & ~between
    if not _are_correlated(batch.values[exact], stored[exact]):
        jumped[items] = differs.any(axis=1) | between
    return jumped


def _get_stored_values(readings: Readings, batch: Batch, source: str) -> tuple[Floats, Bools]:
    """Return the stored value for each cell of `batch`, and a mask of items that match no row.

    Between two consecutive reports from `source`, the stored value is the earlier report.
    """
    rows, stored = readings.rows, np.full(batch.values.shape, np.nan)
    matched_rows = [rows.find(*key) for key in zip(batch.times.tolist(), batch.ids, strict=True)]
    between = np.array([row is None for row in matched_rows])
    row_indices = np.array([row for row in matched_rows if row is not None], np.int64)
    stored[~between] = rows.values[row_indices, : len(readings.inputs)]
    for item in np.flatnonzero(~between).tolist() if rows.previous_values else ():
        previous_values = rows.previous_values.get((int(batch.times[item]), batch.ids[item]), {})
        for name, column in readings.column_by_name.items():
            if batch.values[item, column] in previous_values.get(name, ()):  # a resend
                stored[item, column] = batch.values[item, column]
    if (source_reports := readings.source_reports.reports.get(source)) is None or not between.any():
        return stored, between
    for column in np.flatnonzero(np.isfinite(batch.values[between]).any(axis=0)).tolist():
        reports = np.flatnonzero(np.isfinite(rows.values[:, column]))
        if len(reports) > 2:
            times = rows.times[reports]
            gap = source_reports.times[0, column] - source_reports.times[1, column]
            gap = min(gap, np.median(np.diff(times[-_RECENT_REPORT_COUNT:])))
            after = times.searchsorted(batch.times).clip(1, len(times) - 1)
            inside = (batch.times > times[0]) & (batch.times < source_reports.times[0, column])
            full = between & inside & (times[after] - times[after - 1] <= _MAX_GAP_INTERVALS * gap)
            stored[full, column] = rows.values[reports[after[full] - 1], column]
    return stored, between


def _are_correlated(new: Floats, old: Floats) -> bool:
    """Return True if, in most columns, the differences of `new` and `old` are correlated."""
    correlated = []
    for column in range(new.shape[1]):
        both = np.isfinite(new[:, column]) & np.isfinite(old[:, column])
        differences = np.diff([new[both, column], old[both, column]])
        if both.sum() >= _MIN_CORRELATION_SAMPLES and differences.std(axis=1).all():
            correlated.append(np.corrcoef(differences)[0, 1] > _MIN_CORRELATION)
    return 2 * sum(correlated) > len(correlated)
