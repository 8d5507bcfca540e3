"""The types of option values, and their conversion from command-line text or Python objects.

Every converter also accepts its own output, and raises BadInputError without the option's name.
"""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import Any, get_args

lazy import numpy as np

from tapcast.errors import BadInputError
from tapcast.schema.times import SECOND, format_duration, parse_duration

# Column, tag or sheet names. An entry may be a comma-separated list: a name can contain commas, so
# `split_names` divides it only when the table's names are known.
type Names = tuple[str, ...]
type Converter[T] = Callable[[Any], T]


@dataclass(frozen=True)
class Duration:
    """A duration, or with `is_unitless` a row count, in which each row is one second."""

    microseconds: int = 0
    is_unitless: bool = False


@dataclass(frozen=True)
class NamedValue[T]:
    """One NAME=VALUE entry of a repeatable option. `name` is None for a bare VALUE."""

    name: str | None
    value: T


def to_tuple(value: Any) -> tuple[Any, ...]:
    """Return the elements of a collection, or a scalar as the only element."""
    is_collection = isinstance(value, list | tuple | set | range) or getattr(value, "ndim", 0) == 1
    is_series = hasattr(value, "to_list") or hasattr(value, "to_pylist")
    is_pandas_frame = hasattr(value, "iloc")  # its elements are its column names
    return tuple(value) if is_collection or is_series or is_pandas_frame else (value,)


def to_text(value: object) -> str:
    """Return `value` as text, with a date or datetime in ISO 8601."""
    return value.isoformat() if isinstance(value, date) else str(value)


def to_texts(value: Any) -> tuple[str, ...]:
    return tuple(map(to_text, to_tuple(value)))


def to_names(value: Any) -> Names:
    return tuple(filter(None, to_texts(value)))


def to_single_text(value: Any) -> str:
    if len(texts := to_texts(value)) != 1:
        raise BadInputError(f"expected one value, got {len(texts)}")
    return texts[0]


def to_floats(value: Any) -> tuple[float, ...]:
    return tuple(map(float, to_tuple(value)))


def to_scalar(value: Any) -> Any:
    """Return a NumPy scalar as the Python equivalent, and any other value unchanged."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def to_spec_source(value: Mapping[str, Any] | str | os.PathLike[str]) -> dict[str, Any] | Path:
    return dict(value) if isinstance(value, Mapping) else Path(value)


def to_duration(value: Any) -> Duration:
    """Convert a timedelta, text such as "45min", or a bare number of rows.

    All go through `parse_duration`, which enforces the maximum duration.
    """
    if isinstance(value, Duration):
        return value
    if isinstance(value, timedelta):
        value = format_duration(value // timedelta(microseconds=1))
    elif not isinstance(value, str) and isinstance(value, np.timedelta64):
        value = format_duration(int(value / np.timedelta64(1, "us")))
    if not (text := str(value).strip()):
        raise BadInputError("a duration is missing")
    return Duration(parse_duration(text), re.fullmatch(r"[-+]?[\d.]+", text) is not None)


def to_shift(value: Any) -> Duration:
    return Duration() if isinstance(value, str) and not value.strip() else to_duration(value)


def to_durations(value: Any) -> tuple[Duration, ...]:
    """Convert durations. Text may be a comma-separated list."""
    return tuple(
        to_duration(element)
        for entry in to_tuple(value)
        for element in (entry.split(",") if isinstance(entry, str) else [entry])
    )


def to_stripped_text(value: object) -> str:
    return to_text(value).strip()


def build_choice_converter(literal_type: Any) -> Converter[Any]:
    def check_choice(value: object) -> object:
        if value not in (choices := get_args(literal_type)):
            raise BadInputError(f"{value!r:.60} is not one of {', '.join(choices)}")
        return value

    return check_choice


def build_named_converter[T](
    convert: Converter[T], *, required_form: str = "", is_name_list: bool = False
) -> Converter[tuple[NamedValue[T], ...]]:
    """Return a converter of a mapping, or of repeated "NAME=VALUE" texts, to NamedValues.

    With `required_form`, such as "COLUMN=VALUE", each entry needs a name, and its value may
    contain "=". With `is_name_list`, a list in a mapping is one value, not repeated entries.
    """

    def convert_entry(entry: Any) -> NamedValue[T]:
        if isinstance(entry, NamedValue):
            return entry
        if required_form:
            name, separator, value = to_text(entry).partition("=")
            if not (separator and name.strip()):
                raise BadInputError(f"{entry!r:.60} is not {required_form}")
            return NamedValue(name.strip(), convert(value))
        if isinstance(entry, str) and "=" in entry:
            name, _, value = entry.rpartition("=")
            return NamedValue(name, convert(value))
        return NamedValue(None, convert(entry))

    def convert_entries(value: Any) -> tuple[NamedValue[T], ...]:
        if not isinstance(value, Mapping):
            return tuple(map(convert_entry, to_tuple(value)))
        if required_form and any(not str(name).strip() for name in value):
            raise BadInputError(f"expected {required_form}, got an empty name")
        return tuple(
            convert_entry(entry) if name is None else NamedValue(str(name).strip(), convert(entry))
            for name, entries in value.items()
            for entry in ([entries] if is_name_list else to_tuple(entries))
        )

    return convert_entries


def resolve_duration(duration: Duration, *, row_numbered: bool) -> int:
    """Return `duration` in microseconds. It must be whole rows if and only if `row_numbered`."""
    microseconds = duration.microseconds
    if microseconds and row_numbered and (not duration.is_unitless or microseconds % SECOND):
        raise BadInputError("the table has no times, so give a whole number of rows")
    if microseconds and duration.is_unitless and not row_numbered:
        example = f"{microseconds / SECOND:g}min"
        raise BadInputError(f"the table has times, so give a unit, as in {example}")
    return microseconds
