"""Columnar batches of readings and lab results."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np

from tapcast.schema.censoring import Qualifier
from tapcast.schema.packing import Array
from tapcast_solvers.samples import Bools, Floats, Ints

# A cell is a number, NaN where the item omits the name, or BAD for null and bad quality.
BAD = np.inf
NO_TIME = int(np.iinfo(np.int64).min)

RejectionCode = Literal[
    "bad_item",
    "bad_time",
    "bad_id",
    "bad_value",
    "unknown_name",
    "future",
    "too_old",
    "clock_jump",
    "too_many",
    "broken_sensor",
]


@dataclass(frozen=True)
class Rejection:
    """Why an item, or one value of it, was not stored."""

    index: int
    code: RejectionCode
    reason: str


@dataclass(frozen=True)
class Batch:
    """Readings, lab results or both: a row for each item, and a column for each name."""

    names: tuple[str, ...]
    times: Array  # (n,) NO_TIME where the item has none
    ids: list[str]  # "" where the item has none
    values: Array  # (n, names)
    force: Array  # (n,) whether a corrected or withdrawn value may be restored
    indices: Array  # (n,) each item's index in its request
    labels: tuple[str, ...] = ()  # the texts whose codes are among the values; see labels.py
    # (n,) for each target with a censored result, whose cell holds the substitute; see censoring.py
    qualifiers: dict[str, list[Qualifier | None]] = field(default_factory=dict)

    @classmethod
    def from_arrays(
        cls, names: Collection[str], times: Ints, values: Floats, ids: list[str] | None = None
    ) -> Self:
        count = len(times)
        force, indices = np.zeros(count, np.bool_), np.arange(count, dtype=np.int64)
        return cls(tuple(names), times, ids or [""] * count, values, force, indices)

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: slice | Ints | Bools) -> Batch:
        if isinstance(rows, slice):
            ids = self.ids[rows]
        else:
            ids = [self.ids[row] for row in np.arange(len(self))[rows].tolist()]
        return Batch(
            self.names,
            self.times[rows],
            ids,
            self.values[rows],
            self.force[rows],
            self.indices[rows],
            self.labels,
            {
                name: [column[row] for row in np.arange(len(self))[rows].tolist()]
                for name, column in self.qualifiers.items()
            },
        )

    def get_qualifier(self, row: int, name: str) -> Qualifier | None:
        return self.qualifiers[name][row] if name in self.qualifiers else None

    def select_columns(self, names: tuple[str, ...]) -> Floats:
        """Return the (n, len(names)) values of columns `names`. A column not in the batch
        is NaN.
        """
        if names == self.names:
            return self.values
        column_by_name = {name: column for column, name in enumerate(self.names)}
        padded = np.column_stack([self.values, np.full(len(self), np.nan)])
        return padded[:, [column_by_name.get(name, -1) for name in names]]
