"""The data rows under a header, excluding totals, remarks and empty rows."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from tapcast.errors import BadInputError
from tapcast.tables.names import NameIndex, split_names
from tapcast.tables.option_values import Names
from tapcast.tables.parsing.columns import Column
from tapcast.tables.parsing.header import Header, is_datum, is_unnamed
from tapcast.tables.summary import TableSummary, format_truncated_list
from tapcast_solvers.samples import Bools, Ints

_FOOTER_ROWS = 12  # rows at the end that may be totals or remarks
_TOTAL = (
    r"(?i)^((grand |sub)?totals?|sum|summe|gesamt|average|avg|mean|median|mittelwert|count"
    r"|m(in|ax)(imum)?|std\.? ?(dev)?|合计|总计|小计|平均值?|均值|最[大小]值?)\s*[:：.]?$"
)


@dataclass(frozen=True)
class Table:
    """Named columns and the source line of each row, independent of the file format."""

    columns: dict[str, Column]
    lines: Ints
    summary: TableSummary
    # The cells of each title or unit row by line number; [] for a repeated header.
    headings: dict[int, list[str]] = field(default_factory=dict)

    @cached_property
    def names(self) -> NameIndex:
        return NameIndex(self.columns, "column", self.summary.source)

    def __getitem__(self, rows: Bools) -> Table:
        if rows.all():
            return self
        mask = pl.Series(rows)
        columns = {name: cells[mask] for name, cells in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines[rows])

    def drop_rows(self, rows: Bools, reason: str) -> Table:
        """Return the table without the masked `rows`, and record `reason` in the summary."""
        self.summary.record_excluded_rows(
            int(rows.sum()), f"{reason} (line {format_truncated_list(self.lines[rows])})"
        )
        return self[~rows]

    def select_columns(self, names: Iterable[str]) -> Table:
        return replace(self, columns={name: self.columns[name] for name in names})

    def find_columns(self, raw_names: Names) -> set[str]:
        """Return the columns of this table that `raw_names` lists."""
        return set(filter(None, map(self.names.find, split_names(raw_names, self.columns))))

    def has_columns(self, raw_names: Names) -> bool:
        return all(self.names.find(name) for name in split_names(raw_names, self.columns))

    def compute_nonempty_mask(self) -> Bools:
        """Return a mask of the rows that have a non-empty cell."""
        return (
            pl.DataFrame({n: c.filled for n, c in self.columns.items()}).max_horizontal().to_numpy()
        )

    def get_text_rows(self, indices: Ints) -> list[list[str]]:
        """Return the cells of the rows at `indices`, as text."""
        columns = (cells[indices].labels.fill_null("") for cells in self.columns.values())
        return [list(row) for row in zip(*columns, strict=True)] if len(indices) else []


def read_table(header: Header) -> Table:
    summary = TableSummary(header.grid.source, assumptions=list(header.grid.assumptions))
    summary.record_excluded_rows(
        len(header.headings), f"titles or units (line {format_truncated_list(header.headings)})"
    )
    if not header.has_header:
        summary.assumptions.append("there is no header, so the columns are column 1, column 2, ...")
    body = header.grid.read_body(header.first_line, len(header.names))
    columns = dict(zip(header.names, body.columns, strict=True))
    table = Table(columns, body.lines, summary, header.headings)
    filled = table.compute_nonempty_mask()
    summary.record_excluded_rows(int((~filled).sum()), "empty")
    table = _drop_non_data_rows(_drop_ragged_rows(table[filled], body.widths[filled]))
    return table.select_columns(
        name for name, cells in table.columns.items() if cells.count or not is_unnamed(name)
    )


def _drop_ragged_rows(table: Table, widths: Ints) -> Table:
    """Drop rows wider than the header, where a stray separator has misaligned the cells."""
    width = len(table.columns)
    long = widths > width
    if 2 * long.sum() > len(long):
        raise BadInputError(
            f"{table.summary.source}, line {table.lines[long][0]}: {widths[long][0]} cells under "
            f"{width} names; name every column, and quote any number that holds the separator"
        )
    short = widths < (np.median(widths) if len(widths) else 0)
    if short.any() and 20 * short.sum() <= len(short):
        table.summary.warnings.append(
            f"{table.summary.source}, line {format_truncated_list(table.lines[short])}: fewer "
            "cells than the other "
            "rows; the last cells are taken to be the empty ones"
        )
    return table.drop_rows(long, "more cells than the header has names")


def _drop_non_data_rows(table: Table) -> Table:
    """Drop footer rows, and headers repeated where exports were concatenated."""
    first_cells = pl.repeat(None, len(table.lines), dtype=pl.String, eager=True)
    for cells in table.columns.values():
        if (rows := first_cells.is_null() & cells.filled).any():
            first_cells.scatter(rows.arg_true(), cells[rows].labels)
        if not first_cells.has_nulls():
            break
    is_repeated_header = _find_repeated_headers(table, first_cells)
    total = _find_footer_rows(table, first_cells)
    headings: dict[int, list[str]] = {line: [] for line in table.lines[is_repeated_header].tolist()}
    table = table.drop_rows(total, "totals or remarks").drop_rows(
        is_repeated_header[~total], "the header again"
    )
    return replace(table, headings=table.headings | headings)


def _find_repeated_headers(table: Table, first_cells: pl.Series) -> Bools:
    names = list(table.columns)
    is_repeated_header = np.zeros(len(first_cells), np.bool_)
    indices = np.flatnonzero(first_cells.is_in(names).to_numpy())
    for index, cells in zip(indices, table.get_text_rows(indices), strict=True):
        is_repeated_header[index] = 2 * len(table.columns.keys() & set(cells)) > len(names)
        pairs = zip(cells, names, strict=True)
        if is_repeated_header[index] and any(
            cell in table.columns and cell != name for cell, name in pairs
        ):
            raise BadInputError(
                f"{table.summary.source}, line {table.lines[index]}: the header comes again "
                "with other columns, or in another order; put each part in a file of its own"
            )
    return is_repeated_header


def _find_footer_rows(table: Table, first_cells: pl.Series) -> Bools:
    is_footer = np.zeros(len(first_cells), np.bool_)
    indices = np.arange(len(first_cells))[-_FOOTER_ROWS:]
    for index in indices[first_cells[indices].str.contains(_TOTAL).to_numpy()].tolist():
        is_footer[index] = (first_cells == first_cells[index]).sum() == 1
    _, *others = table.columns.values()
    for index in reversed(indices.tolist()):
        is_single_cell = others and not any(cells.filled[index] for cells in others)
        if not is_footer[index] and (not is_single_cell or is_datum(first_cells[index])):
            break
        is_footer[index] = True
    return is_footer
