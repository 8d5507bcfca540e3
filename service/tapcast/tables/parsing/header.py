"""Detection of a grid's header row and first data line, among title and unit rows."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import zip_longest

from tapcast.errors import TooLargeError
from tapcast.tables.names import normalize_name
from tapcast.tables.parsing.grid import Grid
from tapcast.tables.parsing.timestamps import TIME_NAME

MAX_COLUMNS = 16_384  # as in Excel
_HEADER_SEARCH_ROWS = 400  # non-empty rows at the top that are searched for the header
_RUN_ROWS = 5  # consecutive data rows that end the header search

# Matches a number, a date or a time of day, but not a label.
_DATUM = re.compile(
    r"[<>≤≥]?\s*[-+−]?[.,]?\d[\d\s.,:/'’+\-ETZ年月日时分秒]*([AP]M|%|UTC)?"
    r"|.*\d:\d\d\b.*|\d{1,2}\W{0,2}[^\W\d]{3,9}\W{0,2}\d{2,4}|[^\W\d]{3,9}\W{1,2}\d{1,2}\W+\d{4}",
    re.IGNORECASE,
)
_UNIT = re.compile(
    r"[\[(].*[\])]|-+|(wt|vol)?\.? ?%|[°℃℉].?|\w{1,4}/\w{1,4}|deg ?[cf]|[mkh]?(pa|bar|w|g|m)|pp[mb]"
    r"|rpm|psi[ag]?|units?|单位|[ymdhs]{2,4}([-/.: ]+[ymdhs]{2,4})+",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Header:
    """A grid's column names and data position, available without reading its body."""

    grid: Grid
    names: list[str]
    headings: dict[int, list[str]]  # by line, the cells of the titles and units
    first_line: int  # of the data
    has_header: bool


def read_header(grid: Grid, expected_names: Collection[str]) -> Header | None:
    """Return the header of `grid`, or None if it has no data.

    A row that contains one of `expected_names` is preferred.
    """
    top = grid.read_top_rows(_HEADER_SEARCH_ROWS)
    rows = [cells for _, cells in top]
    if any(len(cells) > MAX_COLUMNS for cells in rows):
        raise TooLargeError(f"{grid.source} has more than {MAX_COLUMNS:,} columns")
    data_columns = _find_data_columns(rows[len(rows) // 2 :][-50:]) or _find_data_columns(rows)
    if not data_columns:
        return None
    normalized_names = {normalize_name(name) for name in expected_names}
    # The header is the row that labels the most data columns; a tie goes to the later row.
    scores = [
        _score_header(cells, data_columns, normalized_names)
        for cells in _get_rows_before_data(rows, data_columns)
    ]
    best = max(range(len(scores)), key=lambda row: (scores[row], row))
    index = next(row for row, cells in enumerate(rows) if set(cells) == set(rows[best]))
    if _is_data(rows[index], data_columns) and not scores[index][0]:
        return Header(
            grid, make_names_unique([""] * max(map(len, rows))), {}, top[0][0], has_header=False
        )
    start = next(
        (row for row in range(index + 1, len(rows)) if _is_data(rows[row], data_columns)), index + 1
    )
    above = rows[index - 1] if index and top[index - 1][0] == top[index][0] - 1 else []
    names = _join_levels(above, rows[index], rows[index + 1] if start > index + 1 else [])
    if start == len(top):
        return None
    headings = dict(top[:index] + top[index + 1 : start])
    return Header(grid, make_names_unique(names), headings, top[start][0], has_header=True)


def is_datum(cell: str) -> bool:
    return len(cell) < 60 and _DATUM.fullmatch(cell) is not None


def _find_data_columns(rows: list[list[str]]) -> list[int]:
    columns = zip_longest(*rows, fillvalue="")
    return [column_index for column_index, cells in enumerate(columns) if any(map(is_datum, cells))]


def _is_data(cells: list[str], data_columns: list[int]) -> bool:
    filled = [
        cells[column_index]
        for column_index in data_columns
        if column_index < len(cells) and cells[column_index]
    ]
    data = sum(map(is_datum, filled))
    return data > 0 and data >= len({cell for cell in filled if not is_datum(cell)})


def _get_rows_before_data(rows: list[list[str]], data_columns: list[int]) -> list[list[str]]:
    """Return the rows up to the first run of data rows, never including the last of several."""
    run = 0
    for row, cells in enumerate(rows):
        is_full_data_row = (
            len(cells) > data_columns[-1]
            and is_datum(cells[data_columns[0]])
            and _is_data(cells, data_columns)
        )
        run = run + 1 if is_full_data_row else 0
        if run == _RUN_ROWS:
            return rows[:row]
    return rows[:-1] or rows


def _score_header(
    cells: list[str], data_columns: list[int], expected_names: set[str]
) -> tuple[bool, int, bool]:
    filled = [
        cells[column_index]
        for column_index in data_columns
        if column_index < len(cells) and cells[column_index]
    ]
    labels = {cell for cell in filled if not is_datum(cell) and not _UNIT.fullmatch(cell)}
    named = 2 * len(filled) > len(data_columns) and any(
        normalize_name(cell) in expected_names for cell in filled
    )
    return named, len(labels), any(re.search(TIME_NAME, normalize_name(cell)) for cell in labels)


def _join_levels(above: list[str], header: list[str], below: list[str]) -> list[str]:
    """Complete blank and repeated names in `header` from the rows `above` and `below`."""

    width = max(len(header), len(below))
    above, header, below = ((cells + [""] * width)[:width] for cells in (above, header, below))
    counts = Counter(header)
    groups = _fill_merged_cells(above)
    merged_names = _fill_merged_cells(header)
    is_under_merged_cell = [
        bool(below[index] and merged_names[index] and not header[index]) for index in range(width)
    ] + [False]
    names = []
    for index, name in enumerate(header):
        if below[index] and (is_under_merged_cell[index] or is_under_merged_cell[index + 1]):
            names.append(f"{merged_names[index]} {below[index]}".strip())
        elif name and counts[name] > 1:
            names.append(f"{groups[index]} {name}".strip())
        else:
            names.append(name or above[index])
    return names


def _fill_merged_cells(cells: list[str]) -> list[str]:
    """Forward-fill empty cells, so that a merged cell's text is in each column it covers."""
    filled = [""]
    for cell in cells:
        filled.append(cell or filled[-1])
    return filled[1:]


def is_unnamed(name: str) -> bool:
    return re.fullmatch(r"column \d+", name) is not None


def make_names_unique(names: list[str]) -> list[str]:
    normalized = [" ".join(name.split()) for name in names]
    counts = Counter(normalized)
    return [
        name
        if name and counts[name] == 1
        else f"{name} (column {index})"
        if name
        else f"column {index}"
        for index, name in enumerate(normalized, start=1)
    ]
