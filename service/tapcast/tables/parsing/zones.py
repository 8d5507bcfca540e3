"""Conversion of local times to UTC. An unresolved daylight-saving ambiguity is an error."""

import re

import numpy as np
import polars as pl

from tapcast.schema.batch import NO_TIME
from tapcast.schema.times import DAY, HOUR, MINUTE, format_time
from tapcast.tables.missing_options import MissingOptionError
from tapcast.tables.names import normalize_name
from tapcast.tables.option_names import OptionError, format_option
from tapcast.tables.options import FileOptions
from tapcast.tables.parsing.table import Table
from tapcast_solvers.samples import Ints

# Not Etc/GMT-1, whose sign is the other way round, nor "(UTC-08:00) Pacific Time", which is a
# zone with summer time under the offset of its winter.
_HEADER_OFFSET = re.compile(
    r"(?<![a-z])(?<!etc/)(?:(?:utc|gmt)(?![a-z])|(?=[-+]\d\d:?\d\d\b)(?<![\d:]))"
    r"(?: ?(?P<sign>[-+]) ?(?P<hours>0?\d|1[0-4])(?::?(?P<minutes>[0-5]\d))?(?![\d:]|\.\d|\) ?\w)"
    r"|(?! ?[-+]|\) ?\w))"
)


def find_header_offset(
    table: Table, names: list[str], options: FileOptions
) -> tuple[str, int] | None:
    """Return the UTC offset stated in the header for columns `names`, as (text, microseconds).

    An offset in a title or unit row may be for standard time only, so `options.timezone` overrides
    it.
    """
    heading_texts = [
        text
        for cells in ([] if options.timezone else table.headings.values())
        for text in (" ".join(cells), *cells)
        if re.search(r"zone|offset|时区|^\W*(utc|gmt)[^a-z]*$", normalize_name(text))
    ]
    for text in (*names, *heading_texts):
        if match := _HEADER_OFFSET.search(normalize_name(text).replace("−", "-")):
            size = int(match["hours"] or 0) * HOUR + int(match["minutes"] or 0) * MINUTE
            return match[0].upper(), -size if match["sign"] == "-" else size
    return None


def to_utc(local: pl.Series, offset: pl.Series, table: Table, options: FileOptions) -> Ints:
    """Convert `local` to UTC microseconds; NO_TIME where a row in a repeated hour is skipped."""
    times: Ints = (local - offset.fill_null(0)).to_numpy(writable=True)
    is_naive = offset.is_null().to_numpy()
    if options.timezone and is_naive.any():
        times[is_naive] = _convert_local_times(
            times[is_naive], table.lines[is_naive], table.summary.source, options
        )
    elif is_naive.all():
        _warn_of_clock_change(times, table)
    elif is_naive.any():
        raise MissingOptionError(
            f"{table.summary.source}, line {table.lines[is_naive][0]}: this time has no offset, "
            f"though others do; give {format_option('timezone')}",
            timezone="UTC",
        )
    return times


def _format_local_time(time: int) -> str:
    return format_time(time).replace("T", " ").removesuffix("Z")


def _convert_local_times(local: Ints, lines: Ints, source: str, options: FileOptions) -> Ints:
    timestamps = pl.Series(local).cast(pl.Datetime("us")).dt
    try:
        early, late = (
            timestamps.replace_time_zone(options.timezone, ambiguous=side, non_existent="null")
            .cast(pl.Int64)
            .fill_null(NO_TIME)
            .to_numpy(writable=True)
            for side in ("earliest", "latest")
        )
    except pl.exceptions.ComputeError:  # the system's list also has the likes of "localtime"
        raise OptionError("timezone", f"{options.timezone!r} is not an IANA zone") from None
    for row in np.flatnonzero(early == NO_TIME)[:1]:
        raise MissingOptionError(
            f"{source}, line {lines[row]}: {_format_local_time(local[row])} is skipped when the "
            "clocks go "
            f"forward in {options.timezone}; if this clock ignores summer time, give a fixed "
            f"zone such as {format_option('timezone', 'Etc/GMT-1')} (which is UTC+1)",
            timezone="UTC",
        )
    repeated = np.flatnonzero(early != late)
    for day in np.unique(local[repeated] // DAY):
        rows = repeated[local[repeated] // DAY == day]
        rows = rows[::-1] if local[0] > local[-1] else rows
        repeat_start = _find_repeated_hour_start(local, rows)
        if repeat_start is not None:
            early[rows[repeat_start:]] = late[rows[repeat_start:]]
        elif options.repeated_hour is None:
            raise MissingOptionError(
                f"{source}, line {lines[rows[0]]}: {_format_local_time(local[rows[0]])} comes "
                "twice when the "
                f"clocks go back in {options.timezone}, and the rows do not show which is meant; "
                f"give {format_option('repeated_hour', 'first')}, second or skip",
                repeated_hour="first",
            )
        elif options.repeated_hour != "first":
            early[rows] = late[rows] if options.repeated_hour == "second" else NO_TIME
    return early


def _find_repeated_hour_start(local: Ints, rows: Ints) -> int | None:
    """Return the index in `rows` where the repeated hour starts again, or None if unclear."""
    if np.ptp(rows) >= len(rows):  # not together, so the file is not in time order
        return None
    steps = np.diff(local[rows])
    back = np.flatnonzero(steps < 0)
    if len(back) == 1:
        return int(back[0]) + 1
    # An hourly log does not step back: it has the same time twice.
    return 1 if len(rows) == 2 and steps[0] == 0 else None


def _warn_of_clock_change(local: Ints, table: Table) -> None:
    """Warn if times repeat before 04:00 on a Sunday in April, October or November (DST end)."""
    steps = np.diff(local) * (-1 if local[0] > local[-1] else 1)
    timestamps = pl.Series(local[1:]).cast(pl.Datetime("us")).dt
    likely = (
        (timestamps.weekday() == 7)
        & timestamps.month().is_in([4, 10, 11])
        & (timestamps.hour() < 4)
    )
    # In an hourly log a time comes twice, which means nothing where many times do.
    is_repeated = (steps >= -HOUR) & (steps < (0 if np.sum(steps == 0) > 10 else 1))
    rows = np.flatnonzero(is_repeated & likely.to_numpy()) + 1
    if len(rows) and 2 * len(rows) >= is_repeated.sum():
        table.summary.warnings.append(
            f"{table.summary.source}, line {table.lines[rows[0]]}: the times repeat at "
            f"{_format_local_time(local[rows[0]])}, as when the clocks go back; give "
            f"{format_option('timezone')} to tell the two hours apart"
        )
