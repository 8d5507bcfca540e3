"""An Excel workbook's sheets as grids."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import polars as pl
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from tapcast.errors import BadInputError
from tapcast.tables.parsing.columns import CELL_TYPES, Column
from tapcast.tables.parsing.grid import Body, Row

SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # how xlsx and xls files begin
_CHUNK_CELLS = 100_000  # limits the memory used by cells held as Python objects
_KINDS: dict[type, str] = {float: "number", int: "number", datetime: "time", date: "time"}


class SheetGrid:
    """One sheet, which is loaded when it is first read."""

    def __init__(self, book: CalamineWorkbook, file: str, name: str, *, visible: bool) -> None:
        self._book, self._file, self.name, self.visible = book, file, name, visible
        self.source = f"{file} [{name}]"
        self.assumptions: list[str] = []

    def read_top_rows(self, count: int) -> list[Row]:
        filled = (
            (line, cells)
            for line, cells in enumerate(self._iter_rows(), start=1)
            if any(str(cell).strip() for cell in cells)
        )
        rows = dict(islice(filled, count))
        if not rows:
            return []
        cells = Column(_build_cell_frame([cell for cells in rows.values() for cell in cells]))
        texts = cells.labels.fill_null("").reshape((len(rows), -1))
        return list(zip(rows, texts.to_list(), strict=True))

    def read_body(self, first_line: int, width: int) -> Body:
        rows = islice(self._iter_rows(), first_line - 1, None)
        chunks = []
        while chunk := list(islice(rows, max(200, _CHUNK_CELLS // width))):
            chunks.append([_build_cell_frame(cells) for cells in zip(*chunk, strict=True)])
        # Every row of a sheet, the header too, has the sheet's width.
        columns = [Column(pl.concat(parts, how="diagonal")) for parts in zip(*chunks, strict=True)]
        lines = first_line + np.arange(len(columns[0]))
        return Body(columns, lines, np.full(len(lines), width))

    @cached_property
    def _sheet(self) -> CalamineSheet:
        with _translate_workbook_errors(self._file):
            return self._book.get_sheet_by_name(self.name, load_merged_cells=False)

    def _iter_rows(self) -> Iterator[Sequence[object]]:
        if self._sheet.start is not None:
            yield from self._sheet.iter_rows(preserve_errors=True)


def open_sheets(data: bytes, file: str) -> list[SheetGrid]:
    with _translate_workbook_errors(file):
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    return [
        SheetGrid(book, file, sheet.name, visible=sheet.visible == SheetVisibleEnum.Visible)
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet
    ]


@contextmanager
def _translate_workbook_errors(file: str) -> Iterator[None]:
    try:
        yield
    except CalamineError as error:
        raise BadInputError(f"cannot read {file} as an Excel workbook: {error}") from None


def _build_cell_frame(cells: Sequence[Any]) -> pl.DataFrame:
    """Return `cells` as a frame with one column per cell type, as `Column` stores them."""
    if set(map(type, cells)) == {float}:
        return pl.Series("number", cells).to_frame()
    kinds = [_KINDS.get(type(cell), "text") for cell in cells]
    series = []
    for kind in dict.fromkeys(kinds):
        pairs = zip(cells, kinds, strict=True)
        values = [
            _CONVERSIONS[kind](cell) if cell_kind == kind else None for cell, cell_kind in pairs
        ]
        series.append(pl.Series(kind, values, CELL_TYPES[kind]))
    return pl.DataFrame(series)


def _to_text(cell: object) -> str | None:
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(round(cell.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(cell).strip() or None


def _to_datetime(cell: date) -> datetime:
    return cell if isinstance(cell, datetime) else datetime.combine(cell, time())


_CONVERSIONS: dict[str, Any] = {"text": _to_text, "number": float, "time": _to_datetime}
