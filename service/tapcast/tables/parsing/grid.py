"""The `Grid` protocol: rows of cells from any source, before the header is detected."""

from dataclasses import dataclass
from typing import Protocol

from tapcast.tables.parsing.columns import Column
from tapcast_solvers.samples import Ints

# A one-based line number and the cells of that line.
Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Body:
    """The rows below a header, cut or padded to its width."""

    columns: list[Column]
    lines: Ints
    widths: Ints  # cell count of each row, excluding empty cells beyond the header's width


class Grid(Protocol):
    """One text file or sheet."""

    source: str  # its name in messages
    assumptions: list[str]

    def read_top_rows(self, count: int) -> list[Row]:
        """Return the first `count` non-empty rows, as text."""

    def read_body(self, first_line: int, width: int) -> Body: ...
