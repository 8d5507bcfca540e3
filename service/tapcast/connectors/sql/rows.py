"""Convert a query's rows to lab results."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Any, NamedTuple

from tapcast.connectors.sql.database import Table
from tapcast.errors import BadInputError
from tapcast.schema.censoring import parse_censored_value
from tapcast.schema.suggestions import format_suggestion
from tapcast.schema.times import parse_time

# By target. Text that is no censored result is sent too, so that the sensor's page shows its
# rejection.
Values = dict[str, float | str]


def is_result(value: float | str | None) -> bool:
    """Return True if `value` is a number or a censored result."""
    return isinstance(value, float) or parse_censored_value(value) is not None


class SampleKey(NamedTuple):
    """The identity of a sample. `id` may be empty, or `time` None."""

    id: str
    time: int | None


@dataclass
class LimsResults:
    """A query's samples. Rows with one key are merged, so there may be a row per analyte."""

    samples: dict[SampleKey, Values] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)  # of skipped rows


def parse_results(table: Table, targets: Collection[str], zone: str | None) -> LimsResults:
    columns, rows = table
    names = _resolve_column_names(columns, targets)
    results = LimsResults()
    for row in rows:
        cells = dict(zip(names, row, strict=True))
        sample_id, time = _parse_id(cells.pop("id", None)), cells.pop("time", None)
        values = {name: value for name in cells if (value := _parse_value(cells[name])) is not None}
        if _is_naive_time(time) and zone is None:
            raise BadInputError('its times have no zone: add one, as timezone = "Asia/Shanghai"')
        try:
            key = SampleKey(
                sample_id, None if time is None else parse_time(_format_time_cell(time), zone)
            )
            if key == ("", None):
                raise BadInputError("it has neither id nor time")
        except BadInputError as error:
            if values:
                results.faults.append(f"the row with id {sample_id!r:.60} is skipped: {error}")
        else:
            results.samples.setdefault(key, {}).update(values)
    return results


def _resolve_column_names(columns: list[str], targets: Collection[str]) -> list[str]:
    """Map `columns` to id, time and `targets`, ignoring case where that is unambiguous."""
    valid_names = ["id", "time", *targets]
    names = []
    for column in columns:
        matches = [name for name in valid_names if name.casefold() == column.casefold()]
        if column not in valid_names and len(matches) != 1:
            raise BadInputError(
                f"the column {column!r} is not id, time or a target ({', '.join(targets)}); "
                f"rename it with `as`, or leave it out{format_suggestion(column, valid_names)}"
            )
        if (name := column if column in valid_names else matches[0]) in names:
            raise BadInputError(f"two columns are called {name!r}")
        names.append(name)
    if not {"id", "time"} & set(names):
        raise BadInputError("the query needs a column called time, or id, or both")
    if not set(names) - {"id", "time"}:
        raise BadInputError(f"the query has no column for a target ({', '.join(targets)})")
    return names


def _is_naive_time(time: object) -> bool:
    return isinstance(time, date) and getattr(time, "tzinfo", None) is None


def _format_time_cell(time: object) -> str:
    return time.isoformat() if isinstance(time, date) else str(time).strip()


def _parse_id(cell: object) -> str:
    """Return `cell` as an id, without a NUMBER column's ".0" or a CHAR column's padding."""
    if isinstance(cell, float | Decimal) and math.isfinite(cell) and cell == int(cell):
        return str(int(cell))
    return "" if cell is None else str(cell).strip()


def _parse_value(cell: Any) -> float | str | None:
    if cell is None or not (text := str(cell).strip()):
        return None
    try:
        number = float(cell)
    except TypeError, ValueError:
        return str(parse_censored_value(text) or text)
    return number if math.isfinite(number) else text
