"""Summaries of the data read, the data excluded and the assumptions made."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

from tapcast.schema.times import format_time


def format_truncated_list(items: Iterable[object], max_items: int = 5) -> str:
    """Join the first `max_items` items with commas, adding "..." if there are more."""
    first = [str(item)[:60] for item in islice(items, max_items + 1)]
    return ", ".join(first[:max_items]) + (", ..." if len(first) > max_items else "")


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@dataclass(frozen=True)
class ExcludedRows:
    """Rows that were not read, for one reason."""

    count: int
    reason: str


@dataclass(frozen=True)
class ExcludedCells:
    """Cells of one column that give no value, for one reason."""

    column: str
    count: int
    reason: str


@dataclass
class TableSummary:
    """What was read from one table. Each step of reading adds to it."""

    source: str
    rows: int = 0
    time_columns: list[str] = field(default_factory=list)
    first_time: str | None = None
    last_time: str | None = None
    rows_left_out: list[ExcludedRows] = field(default_factory=list)
    columns_left_out: dict[str, str] = field(default_factory=dict)
    cells_left_out: list[ExcludedCells] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def record_excluded_rows(self, count: int, reason: str) -> None:
        if count:
            self.rows_left_out.append(ExcludedRows(count, reason))

    def set_time_range(self, first: int, last: int) -> None:
        self.first_time, self.last_time = format_time(first), format_time(last)

    def format_lines(self) -> Iterable[str]:
        time_range = f", {self.first_time} to {self.last_time}" if self.first_time else ""
        timed = f", timed by {' + '.join(self.time_columns)}" if self.time_columns else ""
        yield f"Read {self.source}: {format_count(self.rows, 'row')}{timed}{time_range}"
        for rows in self.rows_left_out:
            yield f"  Left out {format_count(rows.count, 'row')}: {rows.reason}"
        columns: dict[str, list[str]] = {}
        for name, reason in self.columns_left_out.items():
            columns.setdefault(reason, []).append(name)
        for reason, names in columns.items():
            yield f"  Left out {format_truncated_list(names, 30)}: {reason}"
        cells: dict[str, list[str]] = {}
        for excluded in self.cells_left_out:
            cells.setdefault(excluded.reason, []).append(f"{excluded.count:,} in {excluded.column}")
        for reason, column_counts in cells.items():
            yield f"  Cells left out, {reason}: {format_truncated_list(column_counts, 30)}"


@dataclass(frozen=True)
class ReadingSummary:
    """What was read from all the tables. `str()` gives it as text, and `asdict` as JSON."""

    tables: list[TableSummary]
    inputs: list[str]
    targets: list[str]
    readings: int
    lab_results: dict[str, int]

    @property
    def warnings(self) -> list[str]:
        return [warning for table in self.tables for warning in table.warnings]

    def __str__(self) -> str:
        assumptions = dict.fromkeys(text for table in self.tables for text in table.assumptions)
        results = (
            f"{name} ({format_count(n, 'lab result')})" for name, n in self.lab_results.items()
        )
        lines = [
            *(line for table in self.tables for line in table.format_lines()),
            f"Inputs ({len(self.inputs)}): {format_truncated_list(self.inputs, 60)}",
            f"Targets: {', '.join(results)}",
            *(f"Assumed: {text}" for text in assumptions),
            *(f"Warning: {text}" for text in self.warnings),
        ]
        # Replace control characters, so that file content cannot inject terminal escapes.
        return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines)
