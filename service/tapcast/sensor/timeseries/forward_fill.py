"""Forward-filled input values (zero-order hold), with each input's last report and last change."""

import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tapcast.schema.events import Exclusion
from tapcast.schema.spec import Spec
from tapcast.sensor.timeseries.derived_inputs import FormulaInputs
from tapcast.sensor.timeseries.rows import UNCHANGED, Rows, ensure_capacity
from tapcast.sensor.timeseries.run_signal import mask_signal_lost
from tapcast.sensor.timeseries.tail_array import TailArray
from tapcast_solvers.samples import Bools, Floats, Ints

_MIN_EVICTED_ROWS = 4_000  # evicting fewer is not worth the recomputation

RowIndices = NDArray[np.int32]


@dataclass(frozen=True)
class ForwardFilled:
    """Forward-filled state. Arrays have shape (rows, inputs) unless noted."""

    value: Floats | TailArray  # last good value; back-filled before the first one
    good: Bools | TailArray  # whether the last report was usable
    last_report_index: RowIndices | TailArray  # last report or heartbeat, or -1
    last_change_index: RowIndices | TailArray  # last change of value, or 0
    last_running_index: RowIndices  # (rows,) last row at which the plant was running
    last_stopped_index: RowIndices  # (rows,) last row at which it was stopped, or -1


class ForwardFillCache:
    """Computes `ForwardFilled` incrementally, starting from the first changed row.

    The arrays take twice the memory of the rows, so old rows can be evicted and recomputed on
    demand.
    """

    def __init__(
        self, rows: Rows, spec: Spec, formulas: FormulaInputs, exclusions: Iterable[Exclusion]
    ) -> None:
        self._rows, self._spec, self._formulas = rows, spec, formulas
        self._inputs = tuple(spec.inputs)
        self._low, self._high = np.array(
            [input_spec.valid_range for input_spec in spec.inputs.values()]
        ).T
        self._exclusions = [exclusion for exclusion in exclusions if exclusion.input in spec.inputs]
        # The four 2-D arrays of `ForwardFilled`, from `_first_cached_row`, with spare capacity.
        self._arrays: list[NDArray[Any]] = [
            np.empty((0, len(self._inputs)), dtype)
            for dtype in (np.float64, np.bool_, np.int32, np.int32)
        ]
        self._running: RowIndices = np.empty(0, np.int32)
        self._stopped: RowIndices = np.empty(0, np.int32)
        self.first_good = np.full(len(self._inputs), np.iinfo(np.int32).max)
        self._first_cached_row = self._valid_row_count = 0  # bounds of the valid rows
        self._filled = self._build_view()

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._arrays)

    def invalidate_from(self, time: int) -> None:
        self._valid_row_count = min(self._valid_row_count, int(self._rows.times.searchsorted(time)))
        if self._valid_row_count <= self._first_cached_row:  # each row depends on the previous one
            self._first_cached_row = self._valid_row_count = 0

    def evict_before(self, row: int) -> bool:
        """Evict the cached rows before `row`. Return False if too few would be evicted."""
        if (
            row := min(row, self._valid_row_count - 1)
        ) < self._first_cached_row + _MIN_EVICTED_ROWS:
            return False
        retained = slice(
            row - self._first_cached_row, self._valid_row_count - self._first_cached_row
        )
        self._arrays = [array[retained].copy() for array in self._arrays]
        self._first_cached_row = row
        self._filled = self._build_view()
        return True

    def get_filled(self) -> ForwardFilled:
        if self._valid_row_count < (count := len(self._rows)):
            self._extend_rows(self._valid_row_count, count)
            self._valid_row_count = count
            self._filled = self._build_view()
        return self._filled

    def _build_view(self) -> ForwardFilled:
        count, first = self._valid_row_count, self._first_cached_row
        # A reference cycle would keep an unloaded sensor's readings until the next full GC.
        load_full_array = partial(ForwardFillCache._load_full_array, weakref.proxy(self))
        value, good, last_report_index, last_change_index = (
            TailArray(array[: count - first], first, partial(load_full_array, array_index))
            if first
            else array[:count]
            for array_index, array in enumerate(self._arrays)
        )
        return ForwardFilled(
            value,
            good,
            last_report_index,
            last_change_index,
            self._running[:count],
            self._stopped[:count],
        )

    def _load_full_array(self, array_index: int) -> NDArray[Any]:
        if self._first_cached_row:
            # Allocate new arrays, because the caller may still index the old ones.
            self._arrays = [array[:0].copy() for array in self._arrays]
            self._first_cached_row = self._valid_row_count = 0
        self.get_filled()
        return self._arrays[array_index][: self._valid_row_count]

    def _extend_rows(self, start: int, stop: int) -> None:
        self._arrays = [
            ensure_capacity(array, stop - self._first_cached_row) for array in self._arrays
        ]
        rows = np.arange(start, stop, dtype=np.int32)
        cells = self._rows.values[start:stop, : len(self._inputs)]
        if self._formulas.columns:
            cells = cells.copy()
            # the name may have been a measured input before
            cells[:, self._formulas.columns] = np.nan
        self._fill_columns(slice(0, len(self._inputs)), cells, rows)
        for formula_input in self._formulas:
            column_slice = slice(formula_input.column, formula_input.column + 1)
            value, good = (array[rows - self._first_cached_row] for array in self._arrays[:2])
            cells[:, formula_input.column] = formula_input.compute_raw_cells(cells, value, good)
            self._fill_columns(column_slice, cells[:, column_slice], rows)
        self._extend_running(rows)

    def _fill_columns(self, columns: slice, cells: Floats, rows: RowIndices) -> None:
        """Forward-fill `columns` of the cache at `rows` from the raw `cells`."""
        start, cache_rows = int(rows[0]), rows - self._first_cached_row
        new, before = slice(int(cache_rows[0]), int(cache_rows[-1]) + 1), int(cache_rows[0]) - 1
        value, good, last_report_index, last_change_index = (
            array[:, columns] for array in self._arrays
        )
        usable = (cells >= self._low[columns]) & (cells <= self._high[columns])
        for exclusion in self._exclusions:
            if exclusion.input in (names := self._inputs[columns]):
                excluded = exclusion.contains(self._rows.times[rows])
                usable[excluded, names.index(exclusion.input)] = False
        last_good = _find_last_marked(usable, rows)
        last_report = _find_last_marked(cells > UNCHANGED, rows)
        value[new] = cells[np.maximum(last_good - start, 0), np.arange(cells.shape[1])]
        good[new] = (last_report == last_good) & (last_good >= 0)
        last_report_index[new] = _find_last_marked(~np.isnan(cells), rows)
        if start:
            np.copyto(value[new], value[before], where=last_good < 0)
            np.copyto(good[new], good[before], where=last_report < 0)
            np.maximum(
                last_report_index[new], last_report_index[before], out=last_report_index[new]
            )
        first_good = self.first_good[columns]
        for column in np.flatnonzero(first_good >= start):
            has_good_value = usable[:, column].any()
            first = int(usable[:, column].argmax()) if has_good_value else len(rows)
            value[: new.start + first, column] = cells[first, column] if has_good_value else 0.0
            first_good[column] = start + first if has_good_value else np.iinfo(np.int32).max
        previous_rows: Ints = np.maximum(cache_rows - 1, 0)
        changed = value[new] != value[previous_rows]
        last_change_index[new] = np.maximum(
            _find_last_marked(changed, rows), last_change_index[before] if start else 0
        )

    def _extend_running(self, rows: RowIndices) -> None:
        rule, start, stop = self._spec.running_when, int(rows[0]), int(rows[-1]) + 1
        self._running = ensure_capacity(self._running, stop)
        self._stopped = ensure_capacity(self._stopped, stop)
        if rule is None:
            self._running[rows], self._stopped[rows] = rows, -1
            return
        # A stopped plant often reads below its valid range, so the raw values decide.
        column = self._rows.get_column(rule.input)
        last = _find_last_marked(np.isfinite(column[rows]), rows)
        ran, stopped = (self._running[start - 1], self._stopped[start - 1]) if start else (-1, -1)
        if last[0] < 0 and (earlier := np.flatnonzero(np.isfinite(column[:start]))).size:
            last[last < 0] = earlier[-1]
        running = (last < 0) | rule.is_satisfied(column[last])
        if (is_held := ~running & (last != rows)).any():  # a lost signal is not a stop
            held_rows, times = rows[is_held].astype(np.int64), self._rows.times
            max_age = self._spec.inputs[rule.input].max_age
            running[is_held] = mask_signal_lost(times, column, held_rows, times[held_rows], max_age)
        for exclusion in self._exclusions:
            if exclusion.input == rule.input:  # a faulty instrument cannot stop the plant
                running |= exclusion.contains(self._rows.times[rows])
        self._stopped[rows] = np.maximum(_find_last_marked(~running, rows), stopped)
        self._running[rows] = np.maximum(_find_last_marked(running, rows), max(ran, 0))


def _find_last_marked(marked: Bools, rows: RowIndices) -> RowIndices:
    """Return, for each row, the last `marked` row at or before it, or -1."""
    return np.maximum.accumulate(np.where(marked.T, rows, -1).T, axis=0)
