"""Detection of the columns that may hold a table's timestamps."""

import re

import numpy as np

from tapcast.tables.names import normalize_name
from tapcast.tables.parsing.columns import Column
from tapcast.tables.parsing.numbers import parse_plain_numbers
from tapcast.tables.parsing.table import Table
from tapcast.tables.parsing.timestamps import (
    TIME_NAME,
    TimeKind,
    classify_time_column,
    has_prefixed_dates,
)

CALENDAR_NAMES = (
    "year|yyyy|年",
    "month|月",
    "day|日",
    "hour|hr|时|小时",
    "minute|min|分",
    "second|sec|秒",
)
_DURATION_NAME = r"duration|elapsed|dauer|时长"
_CLOCK_NAME = r"time|hour|hr|(uhr)?zeit|hora|heure|时间|时刻|小时|时"
_REMARKS_NAME = r"\b(remarks?|comments?|notes?|bemerkung(en)?|kommentar)\b|备注|说明"


def is_time_name(name: str) -> bool:
    return re.search(TIME_NAME, normalize_name(name)) is not None


def find_time_candidates(table: Table) -> list[list[str]]:
    """Return each column, or group of columns, that may hold the row times."""
    time_kinds = _classify_columns(table)
    clocks = [
        name
        for name in time_kinds
        if time_kinds[name] == "clock" and not re.search(_DURATION_NAME, normalize_name(name))
    ]
    clocks = clocks or [
        name
        for name in time_kinds
        if not time_kinds[name] and re.fullmatch(_CLOCK_NAME, normalize_name(name))
    ]
    index_by_name = {name: at for at, name in enumerate(time_kinds)}
    candidates = []
    for name, time_kind in time_kinds.items():
        if time_kind == "date" and clocks:
            candidates.append(
                [
                    name,
                    min(clocks, key=lambda at: abs(index_by_name[at] - index_by_name[name] - 0.25)),
                ]
            )
        elif time_kind in ("stamp", "date"):
            candidates.append([name])
    calendar = [
        next((name for name in time_kinds if re.fullmatch(pattern, normalize_name(name))), "")
        for pattern in CALENDAR_NAMES
    ]
    parts = [*calendar, ""][: [*calendar, ""].index("")]
    return candidates or ([parts] if len(parts) >= 3 else [])


def _classify_columns(table: Table) -> dict[str, TimeKind | None]:
    columns = {name: cells for name, cells in table.columns.items() if not _is_remarks(name, cells)}
    time_kinds = {
        name: classify_time_column(cells, is_time_column=False) for name, cells in columns.items()
    }
    if not {"stamp", "date"} & set(time_kinds.values()):
        time_kinds |= {
            name: classify_time_column(cells, is_time_column=True)
            for name, cells in columns.items()
            if _is_numeric_time_candidate(name, cells)
            or has_prefixed_dates(cells, is_time_name(name))
        }
    return time_kinds


def _is_remarks(name: str, cells: Column) -> bool:
    """Return True for a comment column, judged by its name or its sparseness."""
    if is_time_name(name):
        return False
    if re.search(_REMARKS_NAME, normalize_name(name)):
        return True
    if 2 * cells.count >= len(cells) or (cells.count > 1 and cells.is_packed):
        return False
    # A log sheet gives the date on each day's first row only.
    return not cells.filled[0] or classify_time_column(cells, is_time_column=False) != "date"


def _is_numeric_time_candidate(name: str, cells: Column) -> bool:
    """Return True if `name` is only time words, or has one and the values are near monotonic.

    This excludes a measurement such as a "residence time" of 45000.
    """
    if re.fullmatch(rf"(({TIME_NAME})[ _/]?)+", normalize_name(name)):
        return True
    if not is_time_name(name):
        return False
    numbers = parse_plain_numbers(cells.labels).drop_nulls()
    steps = np.sign(np.diff(numbers.to_numpy()))
    return bool(abs(steps.sum()) >= 0.8 * np.count_nonzero(steps))
