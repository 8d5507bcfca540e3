"""A table column whose cells keep their source type: text, number or time."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from tapcast_solvers.samples import Ints

CELL_TYPES = {
    "text": pl.String(),
    "number": pl.Float64(),
    "time": pl.Datetime("us"),
    "instant": pl.Datetime("us"),  # a zone-aware time, converted to UTC
}


def factorize(texts: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return the distinct `texts` in order of appearance, and each cell's index into them.

    Null cells have a null index. Callers use this to parse each distinct text only once.
    """
    distinct = texts.drop_nulls().unique(maintain_order=True)
    if len(distinct) == len(texts):
        return texts, pl.int_range(len(texts), dtype=pl.get_index_type(), eager=True)
    codes = texts.cast(pl.Enum(distinct)).to_physical()
    return distinct, codes.cast(pl.get_index_type())


@dataclass(frozen=True)
class Column:
    """A column of mixed-type cells. Only text cells need parsing.

    `cells` has one column for each of the CELL_TYPES present, and each row is non-null in at most
    one. Text is stripped of whitespace, and an empty cell is null in all.
    """

    cells: pl.DataFrame

    def __len__(self) -> int:
        return self.cells.height

    def __getitem__(self, rows: pl.Series | Ints | slice) -> Column:
        if isinstance(rows, pl.Series) and rows.dtype == pl.Boolean:
            return Column(self.cells.filter(rows))
        return Column(self.cells[rows])

    def get_cells_of_type(self, kind: str) -> pl.Series:
        if kind in self.cells.columns:
            return self.cells[kind]
        return pl.Series(kind, dtype=CELL_TYPES[kind]).clear(len(self))

    @property
    def text(self) -> pl.Series:
        return self.get_cells_of_type("text")

    @property
    def count(self) -> int:
        """The number of non-empty cells."""
        return sum(cells.count() for cells in self.cells)

    @cached_property
    def filled(self) -> pl.Series:
        first, *others = (cells.is_not_null() for cells in self.cells)
        for other in others:
            first |= other
        return first

    @property
    def is_packed(self) -> bool:
        """True if no empty cell precedes a non-empty one."""
        return self.filled.head(self.count).all()

    @cached_property
    def labels(self) -> pl.Series:
        """Every cell formatted as text, for use as a name, an id or an example."""
        labels = self.text
        if "number" in self.cells.columns:
            formatted = self.cells["number"].cast(pl.String).str.strip_suffix(".0")
            # Pad three decimals to four, to match the ids and names that sensors have stored.
            labels = labels.fill_null(formatted.str.replace(r"(\.\d{3})$", "${1}0"))
        if "time" in self.cells.columns:
            formatted = self.cells["time"].dt.strftime("%Y-%m-%d %H:%M:%S%.f")
            labels = labels.fill_null(formatted.str.strip_suffix(" 00:00:00"))
        if "instant" in self.cells.columns:
            labels = labels.fill_null(self.cells["instant"].dt.strftime("%Y-%m-%d %H:%M:%S%.fZ"))
        return labels

    def sample(self, count: int = 200) -> Column:
        """Return the first 30 non-empty cells, plus about `count` evenly spaced ones."""
        rows = self.filled.arg_true()
        return self[pl.concat([rows.head(30), rows.gather_every(max(1, len(rows) // count))])]
