"""Conversion of Python arguments (frames, lists, dicts, timedeltas) to `FileOptions`."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, timedelta, tzinfo
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from tapcast.errors import BadInputError
from tapcast.schema.suggestions import format_suggestion
from tapcast.tables.option_names import get_field_name
from tapcast.tables.options import DateOrder, DecimalMark, FileOptions, RepeatedHour, Source
from tapcast.tables.readers.frames import FrameGrid

FilePath = str | os.PathLike[str]
Tables = Any  # a frame or a path, a list of them, or a dict of frames by name
NamesArgument = str | Sequence[str]
DurationArgument = str | int | timedelta | np.timedelta64  # an int is a row count
TimeArgument = str | int | date | np.datetime64  # an int is a row number


class TableArguments(TypedDict, total=False):
    """The Python types that the table-reading fields of `FileOptions` accept, for type checkers."""

    time: NamesArgument | Mapping[str, NamesArgument] | None
    timezone: str | tzinfo | None
    id: str | None
    where: NamesArgument | Mapping[str, Any] | None
    long: NamesArgument | None
    good: Any
    missing: Any
    keep: float | Sequence[float] | None
    ignore: NamesArgument | None
    shift: DurationArgument | Mapping[str, DurationArgument] | None
    lab_shift: DurationArgument | Mapping[str, DurationArgument] | None
    start: TimeArgument | None
    end: TimeArgument | None
    date_order: DateOrder | None
    repeated_hour: RepeatedHour | None
    decimal: DecimalMark | None
    sheet: NamesArgument | None
    block: NamesArgument | None
    encoding: str | None
    separator: str | None


class HistoryArguments(TableArguments, total=False):
    """`TableArguments` plus the arguments for lab tables, input selection and the model."""

    inputs: NamesArgument | None
    category: NamesArgument | None
    formula: NamesArgument | Mapping[str, str] | None
    every_value: NamesArgument | None
    lab_sheet: NamesArgument | None
    lab_time: NamesArgument | Mapping[str, NamesArgument] | None
    lab_long: NamesArgument | None
    horizon: DurationArgument | Sequence[DurationArgument] | None
    unordered: bool
    model: NamesArgument | None
    window: int | None
    spec: FilePath | Mapping[str, Any] | None


def check_argument_names(arguments: Mapping[str, Any], argument_type: Any) -> None:
    """Raise TypeError if `arguments` has a key that the TypedDict `argument_type` lacks."""
    for name in arguments.keys() - (valid_names := argument_type.__optional_keys__):
        raise TypeError(f"there is no argument {name!r}{format_suggestion(name, valid_names)}")


def build_file_options(readings: Tables, arguments: Mapping[str, Any], name: str) -> FileOptions:
    """Convert `readings` and `arguments` to FileOptions. `name` labels a frame in messages."""
    raw_values = {
        get_field_name(key): value for key, value in arguments.items() if value is not None
    }
    files, lab = _to_sources(readings, name), _to_sources(raw_values.pop("lab", []), "lab")
    if not files:
        raise BadInputError(f"{name}: give a frame or a file's path")
    for key in {"time", "lab_time"} & raw_values.keys():
        if not isinstance(raw_values[key], Mapping):  # a list is one table's date and time columns
            raw_values[key] = {None: raw_values[key]}
    options = FileOptions(files=files, lab=lab, **raw_values)
    if options.timezone is None and (zone := find_frame_zone([*files, *lab])):
        start, end = (text and add_zone_offset(text, zone) for text in (options.start, options.end))
        return replace(options, start=start, end=end)
    return options


def find_frame_zone(sources: Sequence[Source]) -> tzinfo | None:
    return next(
        (source.zone for source in sources if isinstance(source, FrameGrid) and source.zone), None
    )


def add_zone_offset(text: str, zone: tzinfo) -> str:
    """Return ISO time `text` with the offset of `zone` if it has none; other text is unchanged."""
    with suppress(ValueError):
        if (timestamp := datetime.fromisoformat(text)).tzinfo is None:
            return timestamp.replace(tzinfo=zone).isoformat()
    return text


def _to_sources(tables: Tables, name: str) -> tuple[Source, ...]:
    if isinstance(tables, Mapping):
        named = {str(key): table for key, table in tables.items()}
    elif isinstance(tables, list | tuple):
        named = {f"{name}[{index}]": table for index, table in enumerate(tables)}
    else:
        named = {name: tables}
    return tuple(
        Path(table) if isinstance(table, str | os.PathLike) else FrameGrid.from_native(table, key)
        for key, table in named.items()
    )
