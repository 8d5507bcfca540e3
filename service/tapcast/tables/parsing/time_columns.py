"""Selection and parsing of a table's time columns into UTC row times."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from tapcast.errors import BadInputError
from tapcast.schema.batch import NO_TIME
from tapcast.schema.times import DAY, HOUR, MINUTE, SECOND
from tapcast.tables.missing_options import MissingOptionError
from tapcast.tables.names import split_names
from tapcast.tables.option_names import OptionError, format_option
from tapcast.tables.option_values import Names
from tapcast.tables.options import FileOptions
from tapcast.tables.parsing.columns import Column
from tapcast.tables.parsing.header import is_datum
from tapcast.tables.parsing.table import Table
from tapcast.tables.parsing.time_candidates import (
    CALENDAR_NAMES,
    find_time_candidates,
    is_time_name,
)
from tapcast.tables.parsing.time_per_tag import split_by_time_column
from tapcast.tables.parsing.timestamps import (
    Timestamps,
    classify_time_column,
    read_clock,
    read_timestamps,
)
from tapcast.tables.parsing.zones import find_header_offset, to_utc
from tapcast.tables.summary import format_truncated_list
from tapcast_solvers.samples import Bools, Ints

_MAX_HEADINGS = 1000  # rows without a time that are examined as titles


@dataclass(frozen=True)
class TimedTable:
    """A table with the time of each row, and the columns that gave it."""

    table: Table  # excludes rows without a time
    times: Ints
    columns: list[str]
    row_numbered: bool = False
    lacks_zone: bool = False
    has_joined_times: bool = False  # copied by id from the readings, already shifted
    selected_rows: Bools | None = None  # mask of the blocks that the user selected, if any


def read_times(
    table: Table, raw_names: Names, field: str, prefix: str, options: FileOptions
) -> list[TimedTable]:
    """Return one TimedTable, or one per tag if each tag has its own time column.

    `raw_names` is the value of option `field`. `prefix` qualifies that option for this table in
    error messages.
    """
    names = [table.names.require(name, field) for name in split_names(raw_names, table.columns)]
    if len(names) > len(CALENDAR_NAMES):
        forms = "COL, DATE,TIME or YEAR,MONTH,DAY[,HOUR,MINUTE,SECOND]"
        raise BadInputError(f"{format_option(field)} takes {forms}")
    candidates, ignored = find_time_candidates(table), table.find_columns(options.ignore)
    if names:
        if split_by_time_column(table, candidates):
            table.summary.warnings.append(
                f"{table.summary.source} seems to have a time column for each tag; without "
                f"{format_option(field)}, each value is read at its own time"
            )
        return [_build_timed_table(table, names, field, options)]
    candidates = [names for names in candidates if ignored.isdisjoint(names)] or candidates
    if not candidates:
        _reject_unparsed_times(table, ignored)
        times = np.arange(1, len(table.lines) + 1) * SECOND
        return [TimedTable(table, times, [], row_numbered=True)]
    if dominant := _find_dominant_candidate(table, candidates, options):
        return [_build_timed_table(table, dominant, field, options)]
    if subtables := split_by_time_column(table, candidates):
        table.summary.assumptions.append("each value has the time in the column to its left")
        return [
            _build_timed_table(subtable, names, field, options) for names, subtable in subtables
        ]
    choices = [prefix + ",".join(names) for names in candidates[:6]]
    raise MissingOptionError(
        f"{table.summary.source} has several times; give "
        + " or ".join(format_option(field, choice) for choice in choices),
        **{field: (choices[0],)},
    )


def _build_timed_table(
    table: Table, names: list[str], field: str, options: FileOptions
) -> TimedTable:
    summary, first = table.summary, table.columns[names[0]]
    summary.time_columns += names
    if len(names) == 1 and classify_time_column(first, is_time_column=True) not in (
        "stamp",
        "date",
    ):
        return _parse_row_numbers(table, names[0], field)
    stamps = _read_timestamps_with_offset(table, names, options)
    is_unparsed = stamps.local.is_null().to_numpy()
    unparsed_texts = first[pl.Series(is_unparsed)].labels.drop_nulls()
    if 2 * len(unparsed_texts) > len(is_unparsed) or is_unparsed.all():
        line = table.lines[is_unparsed][0]
        raise BadInputError(f"{summary.source}, line {line}: {' + '.join(names)} is not a time")
    summary.assumptions += stamps.assumptions
    examples = format_truncated_list(map(repr, unparsed_texts.unique(maintain_order=True)), 3)
    table = _with_headings(table, is_unparsed).drop_rows(
        is_unparsed, f"no time{examples and ', but '}{examples}"
    )
    local, offset = stamps.local.filter(~is_unparsed), stamps.offset.filter(~is_unparsed)
    times = to_utc(local, offset, table, options)
    skipped = times == NO_TIME
    table = table.drop_rows(skipped, "in the hour that repeats when the clocks go back")
    if skipped.all():
        raise BadInputError(f"{summary.source} has no rows outside the hour that repeats")
    lacks_zone = offset.has_nulls() and not options.timezone
    return TimedTable(table, times[~skipped], names, lacks_zone=lacks_zone)


def _with_headings(table: Table, untimed: Bools) -> Table:
    """Add the `untimed` rows that start with a label to the table's headings."""
    row_indices = np.flatnonzero(untimed)[:_MAX_HEADINGS]
    rows = zip(table.lines[row_indices].tolist(), table.get_text_rows(row_indices), strict=True)
    titles = {line: cells for line, cells in rows if not is_datum(next(filter(None, cells)))}
    return replace(table, headings=table.headings | titles)


def _parse_row_numbers(table: Table, name: str, field: str) -> TimedTable:
    cells = table.columns[name].labels
    numbers = cells.cast(pl.Int32, strict=False)
    if numbers.has_nulls():
        row = numbers.is_null().arg_max() or 0
        raise OptionError(
            field,
            f"{name} holds neither dates nor row numbers: "
            f"line {table.lines[row]} has {cells[row] or ''!r:.60}",
        )
    times = numbers.to_numpy().astype(np.int64) * SECOND
    return TimedTable(table, times, [name], row_numbered=True)


def _read_timestamps_with_offset(
    table: Table, names: list[str], options: FileOptions
) -> Timestamps:
    stamps = _parse_time_columns(table, names, options)
    if not stamps.offset.has_nulls() or not (
        header_offset := find_header_offset(table, names, options)
    ):
        return stamps
    offset_text, offset = header_offset
    note = f"the times of {table.summary.source} are in {offset_text}, as its header says"
    return Timestamps(stamps.local, stamps.offset.fill_null(offset), (*stamps.assumptions, note))


def _parse_time_columns(table: Table, names: list[str], options: FileOptions) -> Timestamps:
    columns = [table.columns[name] for name in names]
    label = f"{table.summary.source}, {names[0]}"
    if len(columns) == 1:
        return read_timestamps(label, columns[0], options.date_order)
    if len(columns) > 2:
        components = [cells.labels for cells in columns]
        date = pl.concat_str(components[:3], separator="-")
        clock = pl.concat_str(
            [*components[3:], *[pl.lit("0")] * (6 - len(components))], separator=":"
        )
        return read_timestamps(label, Column(pl.select(text=date + " " + clock)), "ymd")
    dates, clocks = (
        columns[::-1]
        if classify_time_column(columns[0], is_time_column=True) == "clock"
        else columns
    )
    # A log sheet gives the date on each day's first row only.
    above = pl.int_range(len(dates), eager=True).set(~dates.filled, None).forward_fill()
    date_part = read_timestamps(
        label, Column(dates.cells.select(pl.all().gather(above))), options.date_order
    )
    clock_part = read_clock(clocks.labels)
    return Timestamps(date_part.local + clock_part.local, clock_part.offset, date_part.assumptions)


def _find_dominant_candidate(
    table: Table, candidates: list[list[str]], options: FileOptions
) -> list[str] | None:
    """Return the candidate that makes all the others redundant, or None."""
    if len(candidates) == 1:
        return candidates[0]
    stamps = [_read_timestamps_with_offset(table, names, options) for names in candidates]
    times = [timestamps.local for timestamps in stamps]
    finest = max(
        range(len(candidates)),
        key=lambda index: (times[index].n_unique(), (times[index] % DAY).sum()),
    )
    with_offsets = [index for index, timestamps in enumerate(stamps) if timestamps.offset.count()]
    for best in (finest, *with_offsets[:1]):
        if all(_is_redundant(other, stamps[best]) for other in stamps):
            return candidates[best]
    return None


def _is_redundant(other: Timestamps, times: Timestamps) -> bool:
    """Return True if `other` equals `times`, holds only their dates, or is constant."""
    dates = times.local // DAY * DAY
    if other.local.equals(times.local) or other.local.equals(dates):
        return True
    if other.local.drop_nulls().n_unique() <= 1:
        return True
    differences = (
        other.local - other.offset.fill_null(0) - (times.local - times.offset)
    ).drop_nulls()
    if not len(differences) or len(differences) < other.local.count():
        return False
    if other.offset.count():
        return bool((differences == 0).all())
    # A naive local time differs from UTC by at most two offsets: standard and summer time.
    offsets = differences.unique().to_numpy()
    fits = (offsets % (15 * MINUTE) == 0) & (np.abs(offsets) <= 14 * HOUR)
    return bool(fits.all() and len(offsets) <= 2 and np.ptp(offsets) in (0, HOUR))


def _reject_unparsed_times(table: Table, ignored: set[str]) -> None:
    """Raise BadInputError if a time column looks like dates but could not be parsed.

    Falling back to row numbers would lose the table's gaps and order.
    """
    dated = r"\d.* \d\d?:\d\d|^\d\d?[-/]\d\d?\b|^\d{4}[-/]\d|\d+[-/.]\d+[-/.]\d|^\d+\.\d+\."
    for name in filter(is_time_name, table.columns):
        sample = table.columns[name].labels.drop_nulls().head(50)
        if name not in ignored and 2 * sample.str.contains(dated).sum() > len(sample):
            raise BadInputError(
                f"{table.summary.source}: cannot read {name}, such as {sample[0]!r:.60}, as times; "
                "write them as 2026-03-01 08:00, or number the rows with "
                f"{format_option('ignore', name)}"
            )
