"""Adapter from a pandas or Polars frame to a `Grid` with a known header and typed cells."""

import numbers
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, tzinfo
from typing import Any, Self
from zoneinfo import ZoneInfo

import narwhals as nw
import numpy as np
import polars as pl

from tapcast.errors import BadInputError, TooLargeError
from tapcast.tables.parsing.columns import CELL_TYPES, Column
from tapcast.tables.parsing.grid import Body, Row
from tapcast.tables.parsing.header import MAX_COLUMNS, Header, make_names_unique

_MAX_EXACT_INTEGER = 2**53  # in float64; a larger integer is kept as text, as an id


@dataclass(eq=False)
class FrameGrid:
    """A frame as a `Grid`. Line numbers are zero-based row positions."""

    source: str
    columns: dict[str, Column]
    library: nw.Implementation
    zone: tzinfo | None  # of its first column of zone-aware times
    assumptions: list[str] = field(default_factory=list)

    @classmethod
    def from_native(cls, native: Any, source: str) -> Self:
        """Convert `native` without modifying it. `source` is its name in messages."""
        frame, names = _to_eager_frame(native, source)
        if len(names) > MAX_COLUMNS:
            raise TooLargeError(f"{source} has more than {MAX_COLUMNS:,} columns")
        if not (names and len(frame)):
            raise BadInputError(f"{source} has no rows of data")
        series = list(frame.iter_columns())
        columns = dict(zip(make_names_unique(names), map(_to_column, series), strict=True))
        zone = next(filter(None, map(_get_time_zone, series)), None)
        return cls(source, columns, frame.implementation, zone)

    @property
    def header(self) -> Header:
        return Header(self, list(self.columns), {}, 0, has_header=True)

    def read_top_rows(self, count: int) -> list[Row]:
        return []  # there is no header to look for

    def read_body(self, first_line: int, width: int) -> Body:
        columns = list(self.columns.values())
        return Body(columns, np.arange(len(columns[0])), np.full(len(columns[0]), width))


def is_frame(value: object) -> bool:
    converted = nw.from_native(value, allow_series=True, pass_through=True)
    return isinstance(converted, nw.DataFrame | nw.LazyFrame | nw.Series)


def _to_eager_frame(native: Any, source: str) -> tuple[nw.DataFrame[Any], list[str]]:
    if nw.dependencies.is_pandas_like_series(native):
        native = native.to_frame()
    if nw.dependencies.is_pandas_like_dataframe(native):
        return _flatten_pandas_index(native)
    frame: Any = nw.from_native(native, allow_series=True, pass_through=True)
    if isinstance(frame, nw.Series):
        frame = frame.to_frame()
    elif isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, nw.DataFrame):
        raise BadInputError(
            f"{source} must be a pandas or Polars frame, or a file's path, "
            f"not {type(native).__name__}"
        )
    return frame, frame.columns


def _flatten_pandas_index(native: Any) -> tuple[nw.DataFrame[Any], list[str]]:
    """Return the frame and its column names, with pandas index levels as leading columns.

    An unnamed integer level, or one with a column's name, is skipped.
    """
    names = [
        " ".join(map(str, name)) if isinstance(name, tuple) else str(name)
        for name in native.columns
    ]
    # pandas allows repeated names, and names that are not text.
    flat = native.set_axis([str(index) for index in range(len(names))], axis=1)
    for level, name in reversed(list(enumerate(native.index.names))):
        values = native.index.get_level_values(level)
        if values.dtype.kind not in "iu" if name is None else str(name) not in names:
            unnamed = "time" if values.dtype.kind == "M" and "time" not in names else "index"
            flat.insert(0, f"index {level}", values)
            names.insert(0, unnamed if name is None else str(name))
    return nw.from_native(flat, eager_only=True), names


def _get_time_zone(series: nw.Series[Any]) -> tzinfo | None:
    if not isinstance(kind := series.dtype, nw.Datetime) or not kind.time_zone:
        return None
    with suppress(KeyError, ValueError):
        return ZoneInfo(kind.time_zone)
    return next((timestamp.tzinfo for timestamp in series.drop_nulls().head(1)), None)


def _to_column(series: nw.Series[Any]) -> Column:
    kind = series.dtype
    if isinstance(kind, nw.Datetime):
        if kind.time_zone:
            series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        timestamps = series.to_numpy().astype("datetime64[us]")
        return Column(pl.Series("instant" if kind.time_zone else "time", timestamps).to_frame())
    if kind.is_numeric():
        floats = pl.Series("number", series.cast(nw.Float64).to_numpy(), nan_to_null=True)
        if kind == nw.Float32:  # as it is printed: 0.1, and not 0.10000000149
            floats = floats.cast(pl.Float32).cast(pl.String).cast(pl.Float64)
        if not (kind.is_integer() and (floats.abs() >= _MAX_EXACT_INTEGER).any()):
            return Column(floats.to_frame())
    return _build_object_column(series.to_list(), series.is_null().to_list())


def _build_object_column(cells: Sequence[object], null_mask: Sequence[bool]) -> Column:
    classified_cells = [
        ("text", None) if is_null else _classify_cell(cell)
        for cell, is_null in zip(cells, null_mask, strict=True)
    ]
    return Column(
        pl.DataFrame(
            pl.Series(
                kind,
                [v if cell_kind == kind else None for cell_kind, v in classified_cells],
                CELL_TYPES[kind],
            )
            for kind in dict.fromkeys(kind for kind, _ in classified_cells)
        )
    )


def _classify_cell(cell: object) -> tuple[str, object]:
    if isinstance(cell, str):
        return "text", cell.strip() or None
    if isinstance(cell, bool | np.bool_):
        return "text", str(cell).lower()
    if isinstance(cell, datetime):
        if cell.tzinfo:
            return "instant", cell.astimezone(UTC).replace(tzinfo=None)
        return "time", cell
    if isinstance(cell, date):
        return "time", datetime.combine(cell, time())
    is_id = isinstance(cell, numbers.Integral) and abs(int(cell)) >= _MAX_EXACT_INTEGER
    if isinstance(cell, numbers.Real) and not is_id:
        return "number", float(cell)
    return "text", str(cell)
