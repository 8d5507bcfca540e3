"""Stores, indexes and downsamples a sensor's readings."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from tapcast.schema.batch import NO_TIME, Batch
from tapcast.schema.events import Exclusion
from tapcast.schema.limits import MAX_CLOCK_LEAD
from tapcast.schema.spec import Spec
from tapcast.schema.times import HOUR, LATEST, MINUTE, SECOND
from tapcast.sensor.timeseries.categories import LabelTexts
from tapcast.sensor.timeseries.derived_inputs import FormulaInputs
from tapcast.sensor.timeseries.downsampling import GRIDS, ProtectedRowsFunction, downsample
from tapcast.sensor.timeseries.forward_fill import ForwardFillCache, ForwardFilled
from tapcast.sensor.timeseries.late_readings import ReportedPeriods, merge_late_values
from tapcast.sensor.timeseries.quarantine import Quarantine
from tapcast.sensor.timeseries.rows import UNCHANGED, MergeResult, Rows, SavedRows
from tapcast.sensor.timeseries.sample_ids import DownsampledIds
from tapcast.sensor.timeseries.sampling_interval import compute_median_gap
from tapcast.sensor.timeseries.sources import (
    DIRECT_SOURCE,
    SourceReports,
    compute_allowed_difference,
)
from tapcast_solvers.samples import Bools, Floats, Ints

# Bounds of the floor of an estimated maximum age.
_MIN_AGE_FLOOR = SECOND  # for jitter in server-assigned timestamps
_MAX_AGE_FLOOR = 30 * SECOND  # gateways flush about every 10 s
_MAX_ROW_NUMBER_TIME = 365 * 24 * HOUR  # an untimed table's row n has the time n seconds
_DEFAULT_INTERVAL = HOUR  # between readings, until there are two
MISSED_READINGS = 3  # reporting intervals
_RECENT_ROW_COUNT = 2_000  # rows used to measure each input's variation


@dataclass(frozen=True)
class SavedReadings:
    rows: SavedRows
    sources: dict[str, str]
    tier_boundaries: list[int]
    downsampled_until: int
    latest_id: str
    count: int
    reported: ReportedPeriods = field(default_factory=ReportedPeriods)
    downsampled_ids: DownsampledIds = field(default_factory=DownsampledIds)
    source_reports: SourceReports = field(default_factory=SourceReports)
    rewritten: tuple[int, int] = (NO_TIME, 0)
    has_been_live: bool = False
    labels: LabelTexts = field(default_factory=LabelTexts)
    quarantine: Quarantine = field(default_factory=Quarantine)


class Readings:
    """Input values by time. Old rows are downsampled to bound memory."""

    def __init__(self) -> None:
        self.rows = Rows()
        self.sources: dict[str, str] = {}  # last source of each `on_change` input
        self.tier_boundaries = [NO_TIME] * len(GRIDS)  # earlier rows are on that grid
        self.downsampled_until = NO_TIME  # rows up to this time may be means
        self.latest_id = ""  # the last-written reading at the latest time
        self.count = 0  # total rows ever stored
        self.reported = ReportedPeriods()  # of the downsampled readings
        self.downsampled_ids = DownsampledIds()
        self.source_reports = SourceReports()
        self.labels = LabelTexts()
        self.quarantine = Quarantine()
        self.has_been_live = False  # whether the latest reading was ever on time
        # (time of the last fully rewritten reading, number of consecutive such readings)
        self._rewritten = NO_TIME, 0
        self._times_by_id: dict[str, int] = {}

    def configure(self, spec: Spec, exclusions: Iterable[Exclusion]) -> None:
        self.inputs = tuple(spec.inputs)
        if self.source_reports.inputs != self.inputs:
            self.source_reports = SourceReports(self.inputs)
        self.column_by_name = {name: column for column, name in enumerate(self.inputs)}
        self.rows.set_columns(self.inputs)
        self._spec = spec
        self._low, self._high = np.array(
            [input_spec.valid_range for input_spec in spec.inputs.values()]
        ).T
        self._on_change = [name for name, input_spec in spec.inputs.items() if input_spec.on_change]
        self.formulas = FormulaInputs(spec)
        self.is_category = np.array(
            [bool(input_spec.category) for input_spec in spec.inputs.values()]
        )
        # Only values in these bounds are averaged. For categories, downsampling keeps the last.
        self._averaging_bounds = np.where(self.is_category, np.inf, self._low), self._high
        may_stay_constant = (
            np.array([input_spec.on_change for input_spec in spec.inputs.values()])
            | self.is_category
        )
        may_stay_constant[self.formulas.columns] = True
        self.polled = self.formulas.propagate_mask(~may_stay_constant)
        self.has_estimated_max_age = np.array(
            [input_spec.max_age is None for input_spec in spec.inputs.values()]
        )
        self._forward_fill_cache = ForwardFillCache(self.rows, spec, self.formulas, exclusions)

    @property
    def latest_time(self) -> int | None:
        return int(self.rows.times[-1]) if len(self.rows) else None

    @property
    def nbytes(self) -> int:
        return (
            self.rows.nbytes
            + self._forward_fill_cache.nbytes
            + self._id_bytes
            + self.labels.nbytes
            + self.quarantine.nbytes
        )

    @property
    def _id_bytes(self) -> int:
        return 150 * len(self._times_by_id) + 16 * len(self.downsampled_ids.times)

    def is_on_time(self, now: int) -> bool:
        """Return True if the latest reading's time is within MAX_CLOCK_LEAD of `now`."""
        return self.latest_time is not None and abs(now - self.latest_time) <= MAX_CLOCK_LEAD

    def are_valid(self, values: Floats, columns: Ints | slice = slice(None)) -> Bools:
        """Return a mask of the `values` that lie in the valid ranges of inputs `columns`."""
        valid: Bools = (values >= self._low[columns]) & (values <= self._high[columns])
        return valid

    def get_time_by_id(self, item_id: str) -> int | None:
        """Return the time of the latest stored reading with `item_id`, or None."""
        return self._times_by_id.get(item_id)

    def get_last_use_time(self, item_id: str) -> int | None:
        """Return the time of the latest reading with `item_id`, including downsampled ones."""
        uses = self.get_time_by_id(item_id), self.downsampled_ids.get_time(item_id)
        return max((time for time in uses if time is not None), default=None)

    def merge(self, batch: Batch, source: str) -> MergeResult:
        before = self.latest_time
        cells = batch.select_columns(self.rows.names)
        reported_names = []
        if self._on_change:
            cells = cells.copy()
            for name in self._on_change:
                column = cells[:, self.column_by_name[name]]
                has_value = bool((column > UNCHANGED).any())
                if has_value or self.sources.get(name, source) == source:
                    column[np.isnan(column)] = UNCHANGED
                if has_value:
                    reported_names.append(name)
        merged = self._merge_rows(replace(batch, names=self.rows.names, values=cells))
        self.count += merged.new_rows
        written = merged.changed & (cells > UNCHANGED)
        self.sources.update(
            {name: source for name in reported_names if written[:, self.column_by_name[name]].any()}
        )
        if len(items := np.flatnonzero(merged.outcomes)):
            self._forward_fill_cache.invalidate_from(int(batch.times[items].min()))
            if batch.labels:
                self.labels.record_labels(batch[items], self._spec.categories)
            for item in items[batch.times[items] == self.latest_time][-1:]:
                self.latest_id = batch.ids[item]
            if source != DIRECT_SOURCE:
                input_cells = cells[:, : len(self.inputs)]
                usable = written[:, : len(self.inputs)] & self.are_valid(input_cells)
                self.source_reports.record_reports(
                    source, batch.times, np.where(usable, input_cells, np.nan)
                )
            if self.latest_time != before:
                self._rewritten = NO_TIME, 0
            elif merged.replaced:
                self._update_rewrite_run(batch.times, [item for item, _, _ in merged.replaced])
        return merged

    def _merge_rows(self, batch: Batch) -> MergeResult:
        if batch.times.min() >= self.tier_boundaries[0]:
            self._index_ids(batch.times, batch.ids)
            return self.rows.merge(batch)
        late = self.is_downsampled(batch.times)
        changed = late[:, None] & (batch.values > UNCHANGED)
        outcomes = np.array(changed.any(axis=1), np.int8)
        merged = MergeResult(outcomes, changed, [], int(outcomes.sum()))
        if late.any():
            self._merge_late_values(batch[late])
        if len(items := np.flatnonzero(~late)):
            self._index_ids(batch.times[items], batch[items].ids)
            rest = self.rows.merge(batch[items])
            outcomes[items], changed[items] = rest.outcomes, rest.changed
            replaced = [(int(items[item]), name, old) for item, name, old in rest.replaced]
            merged = MergeResult(outcomes, changed, replaced, merged.new_rows + rest.new_rows)
        old = batch.times < self.tier_boundaries[0]
        self.reported.add(
            batch.names, batch.times[old], np.where(changed, batch.values, np.nan)[old]
        )
        return merged

    def _merge_late_values(self, batch: Batch) -> None:
        batch = batch[np.argsort(batch.times, kind="stable")]
        for name, column in self.column_by_name.items():
            if (present := ~np.isnan(batch.values[:, column])).any():
                valid = (
                    float(self._averaging_bounds[0][column]),
                    float(self._averaging_bounds[1][column]),
                )
                cells = batch.values[present, column]
                merge_late_values(
                    self.rows, self.reported, name, batch.times[present], cells, valid
                )
        uses = zip(batch.ids, batch.times.tolist(), strict=True)
        self.downsampled_ids.add({item_id: time for item_id, time in uses if item_id})

    def _update_rewrite_run(self, times: Ints, items: list[int]) -> None:
        """Extend or restart the run of consecutive rows with most varying inputs replaced.

        `items` has an index into `times` for each replaced value.
        """
        replaced_counts = np.bincount(items, minlength=len(times))
        is_rewritten = 2 * replaced_counts > self.mask_varying_inputs().sum()
        for time in np.sort(times[is_rewritten]).tolist():
            last, count = self._rewritten
            rows = self.rows.times.searchsorted([last, time])
            self._rewritten = time, count + 1 if rows[1] - rows[0] == 1 else 1

    def count_rewrites_before(self, time: int) -> int:
        """Return the current count of consecutive rewritten readings if they precede `time`, else
        0.
        """
        last, count = self._rewritten
        return count if last < time else 0

    def mask_varying_inputs(self) -> Bools:
        """Return a mask of the measured inputs whose value changed in the recent rows."""
        moving: Bools = np.ptp(self.get_forward_filled().value[-_RECENT_ROW_COUNT:], axis=0) > 0
        moving[self.formulas.columns] = False
        return moving

    def compute_tolerances(self) -> Floats:
        """Return, per input, the largest difference at which two instruments still agree."""
        return compute_allowed_difference(self.get_forward_filled().value[-_RECENT_ROW_COUNT:])

    def find_conflicting_inputs(self, cutoff: int) -> list[str]:
        """Return the inputs for which two gateways, both live at `cutoff`, report different
        values.
        """
        differences = self.source_reports.compute_differences(cutoff)
        if differences is None or not (differences > 0).any():
            return []
        return [
            self.inputs[column]
            for column in np.flatnonzero(differences > self.compute_tolerances())
        ]

    def copy_inputs_from(self, other: Readings, names: Iterable[str]) -> None:
        """Copy inputs `names` from `other`, so that a later spec that has them can use their
        history.
        """
        for name in names:
            self.rows.copy_column(other.rows, name)
            if name in other.sources:
                self.sources[name] = other.sources[name]
            if name in other.labels.texts:
                self.labels.texts[name] = other.labels.texts[name]
        self.rows.set_columns(self.inputs)  # drop empty columns, as a restore would

    def is_heartbeat_source(self, source: str) -> bool:
        """Return True if `source` feeds an `on_change` input, so its empty messages are
        heartbeats.
        """
        return any(self.sources.get(name) == source for name in self._on_change)

    def downsample(self, protected: ProtectedRowsFunction) -> bool:
        """Downsample old rows. Return True if any tier boundary moved."""
        before = list(self.tier_boundaries)
        if time_range := downsample(
            self.rows, self.tier_boundaries, self._averaging_bounds, protected, self.reported.add
        ):
            self.downsampled_until = max(self.downsampled_until, time_range[1])
            old_times_by_id, self._times_by_id = self._times_by_id, {}
            self._index_ids(self.rows.times, self.rows.ids)
            self.downsampled_ids.add(dict(old_times_by_id.items() - self._times_by_id.items()))
            self._forward_fill_cache.invalidate_from(time_range[0])
        return self.tier_boundaries != before

    def _index_ids(self, times: Ints, ids: list[str]) -> None:
        if any(ids):
            for time, item_id in zip(times.tolist(), ids, strict=True):
                if item_id and time > self._times_by_id.get(item_id, NO_TIME):
                    self._times_by_id[item_id] = time

    def find_rows_at(self, cutoffs: Ints, ids: list[str]) -> Ints:
        """Return the latest row at or before each cut-off, or -1. Ties are resolved by `ids`."""
        rows = self.rows.times.searchsorted(cutoffs, "right") - 1
        if len(self.rows) and any(ids):
            for index, (row, item_id) in enumerate(zip(rows.tolist(), ids, strict=True)):
                if item_id and self.rows.ids[row] != item_id:
                    matched_row = self.rows.find(int(cutoffs[index]), item_id)
                    rows[index] = row if matched_row is None else matched_row
        return rows

    def find_matching_rows(self, times: Ints, ids: list[str]) -> Ints:
        """Return the row matching each id, or else exactly each time, or -1."""
        rows = np.full(len(times), -1)
        for index, (time, item_id) in enumerate(zip(times.tolist(), ids, strict=True)):
            matched_row = self.rows.find(time, item_id)
            if matched_row is None and (other := self.get_time_by_id(item_id)) is not None:
                matched_row = self.rows.find(other, item_id)
            if matched_row is None and len(same_time := self.rows.find_rows_at(time)) == 1:
                matched_row = None if item_id and self.rows.ids[same_time[0]] else same_time[0]
            rows[index] = -1 if matched_row is None else matched_row
        return rows

    def mask_fresh(self, rows: Ints, cutoffs: Ints, max_ages: Ints) -> Bools:
        """Return an (m, inputs) mask of the inputs with a usable, non-stale value at each
        cut-off.
        """
        if not len(self.rows):
            return np.zeros((len(rows), len(self.inputs)), np.bool_)
        filled = self.get_forward_filled()
        ages = cutoffs[:, None] - self.rows.times[filled.last_report_index[rows]]
        if cutoffs.min(initial=LATEST) <= self.downsampled_until:
            ages -= self._get_grid_at(cutoffs)[:, None]
        good = filled.good[rows] & (rows >= 0)[:, None]
        return self.formulas.propagate_freshness(good & (ages <= max_ages), good)

    def mask_reported(self, rows: Ints) -> Bools:
        """Return an (m, inputs) mask of the inputs with a usable value reported in each of
        `rows`.
        """
        if not len(self.rows):
            return np.zeros((len(rows), len(self.inputs)), np.bool_)
        filled = self.get_forward_filled()
        good = filled.good[rows] & (rows >= 0)[:, None]
        return self.formulas.propagate_freshness(
            good & (filled.last_report_index[rows] == rows[:, None]), good
        )

    def find_label_times(self, cutoffs: Ints) -> Ints:
        """Return the time of each category input's last report at or before each of `cutoffs`."""
        time_arrays = [np.empty(0, np.int64)]
        for column in np.flatnonzero(self.is_category):
            times = self.rows.times[self.rows.values[:, column] > UNCHANGED]
            before = times.searchsorted(cutoffs, "right") - 1
            time_arrays.append(times[before[before >= 0]])
        return np.concatenate(time_arrays)

    def _get_grid_at(self, times: Ints) -> Ints:
        grids = np.where(times[:, None] < self.tier_boundaries, GRIDS, 0)
        coarsest: Ints = np.where(times <= self.downsampled_until, grids.max(axis=1), 0)
        return coarsest

    def is_downsampled(self, times: Ints, bucket_count: int = 1) -> Bools:
        """Return a mask of the `times` followed by a downsampled row within `grids` buckets.

        A time in a longer gap is False, so it can still get its own row.
        """
        old = times <= self.downsampled_until
        if old.any():
            following = self.rows.times[self.rows.times.searchsorted(times[old])]
            old[old] = following - times[old] <= np.maximum(
                bucket_count * self._get_grid_at(times[old]), MINUTE
            )
        return old

    def get_latest_values(self) -> dict[str, tuple[float | str | None, int | None]]:
        """Return each input's last good value and the time of its last report."""
        if not len(self.rows):
            return dict.fromkeys(self.inputs, (None, None))
        filled, row = self.get_forward_filled(), len(self.rows) - 1
        return {
            name: (
                self.labels.decode(name, float(filled.value[row, column]))
                if self._forward_fill_cache.first_good[column] <= row
                else None,
                int(self.rows.times[seen])
                if (seen := filled.last_report_index[row, column]) >= 0
                else None,
            )
            for name, column in self.column_by_name.items()
        }

    def estimate_interval(self) -> int:
        """Return the median interval between recent readings."""
        return compute_median_gap(self.rows.times) or _DEFAULT_INTERVAL

    def find_report_rows(self, column: int, until: int, count: int) -> Ints:
        """Return the last `count` rows up to `until` in which `column` had a report or
        heartbeat.
        """
        stop = int(self.rows.times.searchsorted(until, "right"))
        for start in (max(stop - count, 0), 0):
            rows = start + np.flatnonzero(~np.isnan(self.rows.values[start:stop, column]))
            if len(rows) >= count:
                break
        return rows[-count:]

    @property
    def is_row_numbered(self) -> bool:
        """Whether the times are the row numbers of an untimed table."""
        return len(self.rows) > 0 and 0 <= int(self.rows.times[-1]) < _MAX_ROW_NUMBER_TIME

    def compute_age_floor(self, step: int) -> int:
        """Return the least estimated maximum age for the lab interval `step` (0 if unknown).

        The floor tolerates gateways that deliver late, but must not hide a gap of a lab interval.
        """
        if self.is_row_numbered:
            return _MIN_AGE_FLOOR
        return min(max(step // 2, _MIN_AGE_FLOOR), _MAX_AGE_FLOOR) if step else _MAX_AGE_FLOOR

    def estimate_max_ages(self, until: int, step: int = 0) -> dict[str, int]:
        """Estimate each input's staleness threshold from its reporting interval up to `until`.

        `step` is the lab interval, or 0 if unknown.
        """
        every_row = (
            _estimate_max_gap(self.rows.times[self.rows.times <= until][-200:]) or _DEFAULT_INTERVAL
        )
        gaps = {
            name: _estimate_max_gap(self.rows.times[self.find_report_rows(column, until, 200)])
            or every_row
            for name, column in self.column_by_name.items()
        }
        for formula_input in self.formulas:
            gaps[formula_input.name] = max(gaps[name] for name in formula_input.formula.operands)
        floor = self.compute_age_floor(step)
        return {name: max(MISSED_READINGS * gap, floor) for name, gap in gaps.items()}

    def get_forward_filled(self) -> ForwardFilled:
        return self._forward_fill_cache.get_filled()

    def evict_forward_filled(self, needed_since: int) -> bool:
        """Evict forward-filled rows before `needed_since`. Return False if too few could be
        evicted.
        """
        needed = int(self.rows.times.searchsorted(needed_since)) - 1
        return self._forward_fill_cache.evict_before(
            min(needed, len(self.rows) - _RECENT_ROW_COUNT)
        )

    def save(self) -> SavedReadings:
        return SavedReadings(
            self.rows.save(),
            self.sources,
            self.tier_boundaries,
            self.downsampled_until,
            self.latest_id,
            self.count,
            self.reported,
            self.downsampled_ids,
            self.source_reports,
            self._rewritten,
            self.has_been_live,
            self.labels,
            self.quarantine,
        )

    @classmethod
    def restore(cls, saved: SavedReadings) -> Self:
        readings = cls()
        readings.rows = Rows.restore(saved.rows)
        readings.sources, readings.tier_boundaries = saved.sources, saved.tier_boundaries
        readings.downsampled_until, readings.latest_id = saved.downsampled_until, saved.latest_id
        readings.count, readings._rewritten = saved.count, saved.rewritten
        readings.downsampled_ids = saved.downsampled_ids
        readings.source_reports = saved.source_reports
        readings.has_been_live = saved.has_been_live
        readings.reported = saved.reported
        readings.labels, readings.quarantine = saved.labels, saved.quarantine
        readings._index_ids(readings.rows.times, readings.rows.ids)
        return readings


def _estimate_max_gap(times: Ints) -> int:
    """Return the larger of the 90th-percentile gap and the median of the last 7 gaps; 0 if none."""
    gaps = np.diff(times)
    gaps = gaps[gaps > 0]
    if not len(gaps):
        return 0
    recent_gaps = np.sort(gaps[-7:])
    return int(max(np.sort(gaps)[len(gaps) * 9 // 10], recent_gaps[(len(recent_gaps) - 1) // 2]))
