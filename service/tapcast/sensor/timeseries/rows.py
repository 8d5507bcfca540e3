"""A table keyed by (time, id) that classifies written values as new, duplicate or corrected."""

import bisect
from dataclasses import dataclass, field, replace
from enum import IntEnum
from itertools import zip_longest
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tapcast.schema.batch import Batch
from tapcast.schema.censoring import Qualifier
from tapcast.schema.packing import Array
from tapcast_solvers.samples import Bools, Floats, Ints

# Sentinel cell: the input's source sent a message without it, so its value is unchanged.
UNCHANGED = -np.inf
_MAX_PREVIOUS_VALUES = 64  # for each cell, so that resending one of them stays a duplicate

RowKey = tuple[int, str]
CellKey = tuple[int, str, str]  # time, id and name


class WriteOutcome(IntEnum):
    """The outcome of writing an item. If an item has several, the highest is reported."""

    DUPLICATE = 0
    ACCEPTED = 1
    WAITING = 2
    CORRECTED = 3


WriteOutcomes = NDArray[np.int8]


@dataclass(frozen=True)
class MergeResult:
    """The changes made by merging a batch."""

    outcomes: WriteOutcomes  # (items,)
    changed: Bools  # (items, names) the cells that were written
    replaced: list[tuple[int, str, float]]  # item, name and old value of each correction
    new_rows: int  # rows that got their first value
    # by (item, name), of the censored old values in `replaced`
    replaced_qualifiers: dict[tuple[int, str], Qualifier] = field(default_factory=dict)


@dataclass(frozen=True)
class SavedRows:
    names: tuple[str, ...]
    times: Array
    ids: list[str]
    values: Array
    previous_values: list[tuple[int, str, dict[str, list[float]]]]
    qualifiers: list[tuple[CellKey, Qualifier]] = field(default_factory=list)
    previous_qualifiers: list[tuple[CellKey, list[Qualifier | None]]] = field(default_factory=list)


def ensure_capacity(array: NDArray[Any], row_count: int) -> NDArray[Any]:
    """Return `array`, or a larger copy of it with at least `row_count` rows."""
    if row_count <= len(array):
        return array
    longer = np.empty((row_count + row_count // 32 + 16, *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer


class Rows:
    """A table sorted by (time, id), so its contents do not depend on arrival order."""

    def __init__(self) -> None:
        self.names: tuple[str, ...] = ()
        self.ids: list[str] = []
        self.previous_values: dict[
            RowKey, dict[str, list[float]]
        ] = {}  # corrected or withdrawn values
        self.qualifiers: dict[CellKey, Qualifier] = {}  # of each cell's last value, if censored
        # Those of the last `previous_values` of a cell, from its first censored one.
        self.previous_qualifiers: dict[CellKey, list[Qualifier | None]] = {}
        self._times: Ints = np.empty(0, np.int64)
        self._values: Floats = np.empty((0, 0))

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def times(self) -> Ints:
        return self._times[: len(self.ids)]

    @property
    def values(self) -> Floats:
        return self._values[: len(self.ids)]

    @property
    def nbytes(self) -> int:
        return self._values.nbytes + 24 * len(self._times) + 400 * len(self.previous_values)

    def get_column(self, name: str) -> Floats:
        return self.values[:, self.names.index(name)]

    def set_columns(self, names: tuple[str, ...]) -> None:
        """Make `names` the leading columns. Other columns are kept only if they contain a value."""
        filled = np.count_nonzero(self.values > UNCHANGED, axis=0)
        others = [
            name
            for name, used in zip(self.names, filled, strict=True)
            if used and name not in names
        ]
        self._values = self.to_batch().select_columns((*names, *others)).copy(order="C")
        self._times = self.times.copy()
        self.names = (*names, *others)

    def copy_column(self, other: Rows, name: str) -> None:
        """Copy column `name` from `other` without adding rows.

        A value with no matching row goes to the next row, so it never appears early.
        """
        if name not in self.names:
            self.set_columns((*self.names, name))
        column, cells = self.get_column(name), other.get_column(name)
        for source_row in np.flatnonzero(~np.isnan(cells)).tolist():
            time = int(other.times[source_row])
            row = self.find(time, other.ids[source_row])
            row = self.find_rows_at(time).start if row is None else row
            if row < len(self) and (cells[source_row] > UNCHANGED or np.isnan(column[row])):
                column[row] = cells[source_row]

    def to_batch(self) -> Batch:
        batch = Batch.from_arrays(self.names, self.times, self.values, self.ids)
        if not self.qualifiers:
            return batch
        keys = list(zip(self.times.tolist(), self.ids, strict=True))
        qualifiers = {name: [self.get_qualifier(key, name) for key in keys] for name in self.names}
        return replace(batch, qualifiers=qualifiers)

    def get_qualifier(self, key: RowKey, name: str) -> Qualifier | None:
        """Return the qualifier of the cell's value, or of its withdrawn value."""
        return self.qualifiers.get((*key, name))

    def find(self, time: int, item_id: str) -> int | None:
        same_time = self.find_rows_at(time)
        row = bisect.bisect_left(self.ids, item_id, same_time.start, same_time.stop)
        return row if row < same_time.stop and self.ids[row] == item_id else None

    def find_rows_at(self, time: int) -> range:
        times = self.times
        return range(int(times.searchsorted(time)), int(times.searchsorted(time, "right")))

    def merge(self, batch: Batch) -> MergeResult:
        """Merge the items of `batch` in order."""
        cells = batch.select_columns(self.names)
        if self._can_append(batch.times):  # the common case needs no comparison
            self.replace_rows(len(self), len(self), batch.times, batch.ids, cells)
            changed, present = cells == cells, (cells > UNCHANGED).any(axis=1)
            if batch.qualifiers:
                self._store_qualifiers(batch, np.arange(len(batch)), changed)
            return MergeResult(
                np.array(changed.any(axis=1), np.int8), changed, [], int(present.sum())
            )
        rows = self._ensure_rows(batch.times, batch.ids)
        outcomes = np.zeros(len(batch), np.int8)
        changed = np.zeros(cells.shape, np.bool_)
        replaced: list[tuple[int, str, float]] = []
        replaced_qualifiers: dict[tuple[int, str], Qualifier] = {}
        has_qualifiers = bool(batch.qualifiers or self.qualifiers)
        new_rows = 0
        for items in _group_by_occurrence(rows):
            old, new = self._values[rows[items]], cells[items]
            has_old_value = old > UNCHANGED
            present = new > UNCHANGED
            write = (present & (old != new)) | ((new == UNCHANGED) & np.isnan(old))
            if has_qualifiers:
                write |= present & self._mask_changed_qualifiers(batch, items)
            corrects = write & has_old_value
            contested = corrects.any(axis=1)
            if self.previous_values:
                keys = zip(batch.times[items].tolist(), items.tolist(), strict=True)
                contested |= [
                    (time, batch.ids[item]) in self.previous_values for time, item in keys
                ]
            for index, column in np.argwhere(write & present & contested[:, None]).tolist():
                item, name = int(items[index]), self.names[column]
                key = (int(batch.times[item]), batch.ids[item])
                is_resend = self._is_previous_value(
                    key, name, new[index, column], batch.get_qualifier(item, name)
                )
                if is_resend and not batch.force[item]:
                    write[index, column] = corrects[index, column] = False
                elif corrects[index, column]:
                    self._record_previous_value(key, name, float(old[index, column]))
                    replaced.append((item, name, float(old[index, column])))
                    if qualifier := self.get_qualifier(key, name):
                        replaced_qualifiers[item, name] = qualifier
            if has_qualifiers:
                self._store_qualifiers(batch, items, write)
            self._values[rows[items]] = np.where(write, new, old)
            changed[items] = write
            outcomes[items] = np.where(
                corrects.any(axis=1), WriteOutcome.CORRECTED, write.any(axis=1)
            )
            new_rows += int(
                np.count_nonzero((write & present).any(axis=1) & ~has_old_value.any(axis=1))
            )
        return MergeResult(outcomes, changed, replaced, new_rows, replaced_qualifiers)

    def _mask_changed_qualifiers(self, batch: Batch, items: Ints) -> Bools:
        """Return an (items, names) mask of the cells whose qualifier differs from the
        stored one.
        """
        keys = [(int(batch.times[item]), batch.ids[item]) for item in items.tolist()]
        return np.array(
            [
                [
                    batch.get_qualifier(item, name) != self.get_qualifier(key, name)
                    for name in self.names
                ]
                for item, key in zip(items.tolist(), keys, strict=True)
            ],
            np.bool_,
        )

    def _store_qualifiers(self, batch: Batch, items: Ints, written: Bools) -> None:
        for index, column in np.argwhere(written).tolist():
            item, name = int(items[index]), self.names[column]
            cell = int(batch.times[item]), batch.ids[item], name
            if qualifier := batch.get_qualifier(item, name):
                self.qualifiers[cell] = qualifier
            else:
                self.qualifiers.pop(cell, None)

    def _is_previous_value(
        self, key: RowKey, name: str, value: float, qualifier: Qualifier | None
    ) -> bool:
        values = self.previous_values.get(key, {}).get(name, [])
        qualifiers = self.previous_qualifiers.get((*key, name), [])
        return (value, qualifier) in zip_longest(reversed(values), reversed(qualifiers))

    def withdraw(self, row: int, only: str | None = None) -> dict[str, float]:
        """Clear `row`, or its column `only`, and return the values. Resending them is a
        duplicate.
        """
        cells = zip(self.names, self._values[row].tolist(), strict=True)
        values = {
            name: value for name, value in cells if value > UNCHANGED and only in (None, name)
        }
        for name, value in values.items():
            self._record_previous_value((int(self._times[row]), self.ids[row]), name, value)
            self._values[row, self.names.index(name)] = np.nan
        return values

    def replace_rows(
        self, start: int, stop: int, times: Ints, ids: list[str], values: Floats
    ) -> None:
        """Replace the rows from `start` up to `stop` with the given rows."""
        count, end = len(self), start + len(times)
        total = end + count - stop
        self._times = ensure_capacity(self._times, total)
        self._values = ensure_capacity(self._values, total)
        self._times[end:total] = self._times[stop:count]
        self._values[end:total] = self._values[stop:count]
        self._times[start:end], self._values[start:end] = times, values
        self.ids[start:stop] = ids

    def filter_rows(self, keep_mask: Bools) -> None:
        retained = self.to_batch()[keep_mask]
        self.replace_rows(0, len(self), retained.times, retained.ids, retained.values)
        self.prune_previous_values()

    def prune_previous_values(self) -> None:
        self.previous_values = {
            key: old for key, old in self.previous_values.items() if self.find(*key) is not None
        }
        for cell in [*self.qualifiers, *self.previous_qualifiers]:
            if self.find(*cell[:2]) is None:
                self.qualifiers.pop(cell, None)
                self.previous_qualifiers.pop(cell, None)

    def _record_previous_value(self, key: RowKey, name: str, value: float) -> None:
        previous_values = self.previous_values.setdefault(key, {}).setdefault(name, [])
        previous_values.append(value)
        del previous_values[:-_MAX_PREVIOUS_VALUES]
        cell = *key, name
        if cell in self.qualifiers or cell in self.previous_qualifiers:
            previous_qualifiers = self.previous_qualifiers.setdefault(cell, [])
            previous_qualifiers.append(self.qualifiers.get(cell))
            del previous_qualifiers[:-_MAX_PREVIOUS_VALUES]

    def _can_append(self, times: Ints) -> bool:
        """Return True if `times` is strictly increasing and later than all stored rows."""
        after = not self.ids or times[0] > self._times[len(self) - 1]
        return bool(after and (times[1:] > times[:-1]).all())

    def _ensure_rows(self, times: Ints, ids: list[str]) -> Ints:
        """Return the row index of each (time, id), inserting blank rows for new keys."""
        start = self.find_rows_at(int(times.min())).start
        stop = self.find_rows_at(int(times.max())).stop
        requested_keys = list(zip(times.tolist(), ids, strict=True))
        stored_keys = list(zip(self._times[start:stop].tolist(), self.ids[start:stop], strict=True))
        keys = sorted(stored_keys + list(set(requested_keys).difference(stored_keys)))
        row_by_key = {key: row for row, key in enumerate(keys)}
        if len(keys) > len(stored_keys):
            values = np.full((len(keys), len(self.names)), np.nan)
            values[[row_by_key[key] for key in stored_keys]] = self._values[start:stop]
            all_times, all_ids = zip(*keys, strict=True)
            self.replace_rows(start, stop, np.array(all_times), list(all_ids), values)
        return np.array([start + row_by_key[key] for key in requested_keys])

    def save(self) -> SavedRows:
        previous_values = [(*key, values) for key, values in self.previous_values.items()]
        qualifiers = [*self.qualifiers.items()], [*self.previous_qualifiers.items()]
        return SavedRows(
            self.names, self.times, self.ids, self.values, previous_values, *qualifiers
        )

    @classmethod
    def restore(cls, saved: SavedRows) -> Self:
        rows = cls()
        rows.names, rows.ids = saved.names, list(saved.ids)
        rows._times, rows._values = saved.times.copy(), saved.values.copy()
        rows.previous_values = {
            (time, item_id): values for time, item_id, values in saved.previous_values
        }
        rows.qualifiers = dict(saved.qualifiers)
        rows.previous_qualifiers = {cell: [*old] for cell, old in saved.previous_qualifiers}
        return rows


def _group_by_occurrence(rows: Ints) -> list[Ints]:
    """Split item indices into groups with no repeated row: first occurrences, then second, etc."""
    if (rows[1:] > rows[:-1]).all():
        return [np.arange(len(rows))]
    order = np.argsort(rows, kind="stable")
    occurrence = np.arange(len(rows)) - np.searchsorted(rows[order], rows[order])
    return np.split(
        order[np.argsort(occurrence, kind="stable")], np.cumsum(np.bincount(occurrence))[:-1]
    )
