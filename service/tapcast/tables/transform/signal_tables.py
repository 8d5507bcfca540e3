"""Conversion of opened tables to `SignalTable`s, applying each option to the tables it names."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from tapcast.errors import BadInputError
from tapcast.schema.times import SECOND
from tapcast.tables.missing_options import MissingOptionError
from tapcast.tables.names import NameIndex, resolve_named_values, split_names
from tapcast.tables.option_names import OptionError, format_option
from tapcast.tables.option_values import NamedValue, Names, to_names
from tapcast.tables.options import FileOptions
from tapcast.tables.parsing.numbers import match_values
from tapcast.tables.parsing.table import Table
from tapcast.tables.parsing.time_columns import TimedTable, read_times
from tapcast.tables.readers.sources import OpenedTable
from tapcast.tables.specs import resolve_duration_option
from tapcast.tables.summary import format_truncated_list
from tapcast.tables.transform.blocks import select_blocks
from tapcast.tables.transform.signals import SignalTable


def build_signal_tables(opened: list[OpenedTable], options: FileOptions) -> list[SignalTable]:
    """Return one SignalTable per table, or one per tag if each tag has its own time column."""
    tables = _apply_where_conditions([opened_table.table for opened_table in opened], options.where)
    labs = [
        table for table, opened_table in zip(tables, opened, strict=True) if opened_table.is_lab
    ]
    ids = _resolve_columns_per_table(tables, to_names(options.id or ()), "id")
    longs = _resolve_columns_per_table(tables, options.long, "long")
    if options.lab_long:
        longs[-len(labs) :] = _resolve_columns_per_table(labs, options.lab_long, "lab_long")
    if any(len(names) not in (0, 2, 3) for names in longs):
        raise BadInputError(f"{format_option('long')} takes TAG,VALUE or TAG,VALUE,QUALITY")
    shifts = _resolve_per_table_option(opened, options.shift, "shift")
    lab_shifts = _resolve_per_table_option(opened, options.lab_shift, "lab_shift")
    timed_parts = _parse_table_times(opened, tables, options)

    signal_tables: list[SignalTable] = []
    for index, parts in enumerate(select_blocks(timed_parts, options.block)):
        is_lab, id_column = opened[index].is_lab, next(iter(ids[index]), None)
        for timed in parts:
            if signal_tables:
                timed = _align_with_readings(
                    timed,
                    id_column,
                    signal_tables,
                    is_shifted=bool(shifts[index] or lab_shifts[index]),
                )
            elif longs[index] and not timed.columns:
                timed = _index_rows_by_id(timed, id_column)
            find_column = timed.table.names.find
            signal_tables.append(
                SignalTable(
                    timed,
                    options,
                    id_column=id_column and find_column(id_column),
                    long=longs[index] if all(map(find_column, longs[index])) else [],
                    is_lab=is_lab,
                    shift=0
                    if timed.has_joined_times
                    else resolve_duration_option(shifts[index], "shift", timed.row_numbered),
                    lab_shift=resolve_duration_option(
                        lab_shifts[index], "lab_shift", timed.row_numbered
                    ),
                )
            )
    return signal_tables


def _resolve_per_table_option[T](
    opened: list[OpenedTable], entries: Sequence[NamedValue[T]], field: str
) -> list[T | None]:
    """Return each table's value of option `field`, given as NAME=VALUE or as a default VALUE."""
    # `lab_shift` applies to every table. Other options apply to lab or reading tables only.
    applicable_tables = [
        opened_table
        for opened_table in opened
        if field == "lab_shift" or opened_table.is_lab == ("lab" in field)
    ]
    aliases = dict.fromkeys(
        alias for opened_table in applicable_tables for alias in opened_table.aliases
    )
    values = resolve_named_values(
        entries, NameIndex(aliases, "file or sheet", "this command"), field
    )
    selections = [
        [name in opened_table.aliases for opened_table in applicable_tables]
        for name in values
        if name
    ]
    for index, name in enumerate(filter(None, values)):
        if selections[index] in selections[:index]:
            raise BadInputError(f"{format_option(field)} is given twice for {name}; give it once")
    return [
        next((values[name] for name in (*opened_table.aliases, None) if name in values), None)
        if any(opened_table is other for other in applicable_tables)
        else None
        for opened_table in opened
    ]


def _parse_table_times(
    opened: list[OpenedTable], tables: list[Table], options: FileOptions
) -> list[list[TimedTable]]:
    """Parse each table's times. A default time column applies to the tables that have it."""
    times = _resolve_per_table_option(opened, options.time, "time")
    lab_times = _resolve_per_table_option(opened, options.lab_time, "lab_time")
    default_columns = next((entry.value for entry in options.time if entry.name is None), ())
    timed = []
    for opened_table, table, time, lab_time in zip(opened, tables, times, lab_times, strict=True):
        field = "lab_time" if opened_table.is_lab else "time"
        raw_names = (lab_time if opened_table.is_lab else time) or ()
        peers = [
            peer
            for peer, opened_peer in zip(tables, opened, strict=True)
            if opened_peer.is_lab == opened_table.is_lab
        ]
        if not table.has_columns(raw_names) and any(peer.has_columns(raw_names) for peer in peers):
            raw_names = ()
        if opened_table.is_lab and not raw_names and table.has_columns(default_columns):
            raw_names = default_columns
        prefix = f"{opened_table.aliases[0]}=" if len(peers) > 1 else ""
        timed.append(read_times(table, raw_names, field, prefix, options))
    return timed


def _index_rows_by_id(timed: TimedTable, id_column: str | None) -> TimedTable:
    """Number the rows of a long-form table without times; lines with one id share a number."""
    if not id_column:
        source = timed.table.summary.source
        raise BadInputError(
            f"{source} is in long form: give {format_option('time')} or {format_option('id')}"
        )
    ids = timed.table.columns[id_column].labels.fill_null("")
    order = ids.unique(maintain_order=True)
    rows = ids.replace_strict(order, np.arange(1, len(order) + 1))
    return replace(timed, times=rows.to_numpy() * SECOND)


def _align_with_readings(
    timed: TimedTable, id_column: str | None, earlier: list[SignalTable], *, is_shifted: bool
) -> TimedTable:
    """Align `timed` with the reading tables in `earlier`, by time, by id or by row number.

    `is_shifted` is True if the user shifted its rows, as when one file continues another.
    """
    readings = [table for table in earlier if not table.is_lab]
    first, summary = readings[0].timed, timed.table.summary
    if timed.columns and timed.row_numbered == first.row_numbered:
        if timed.lacks_zone != first.lacks_zone:
            naive_table = timed if timed.lacks_zone else first
            raise MissingOptionError(
                f"the times of {naive_table.table.summary.source} have no offset, though another "
                "table's "
                f"do; give {format_option('timezone')}",
                timezone="UTC",
            )
        return timed
    if not timed.columns and id_column and any(table.id_column for table in readings):
        return _join_times_by_id(timed, id_column, readings)
    if not timed.columns and not first.columns:
        if any(len(timed.times) == len(table.timed.times) for table in readings) and not is_shifted:
            summary.assumptions.append(f"row n of {summary.source} belongs with reading n")
            return timed
        if is_shifted:
            return timed
    untimed = timed if timed.row_numbered else first
    raise BadInputError(
        f"{untimed.table.summary.source} has no times, so its rows cannot be matched with another "
        f"table's; give {format_option('time')} and {format_option('lab_time')}, or an "
        f"{format_option('id')} that both "
        f"tables have, or place its rows with {format_option('shift')} and "
        f"{format_option('lab_shift')}"
    )


def _join_times_by_id(timed: TimedTable, id_column: str, readings: list[SignalTable]) -> TimedTable:
    summary = timed.table.summary
    rows = pl.concat(
        reading_table.rows.select("sample", pl.col("time") + reading_table.shift)
        for reading_table in readings
    )
    latest_times = rows.filter(pl.col("sample") != "").group_by("sample").max()
    times = timed.table.columns[id_column].labels.replace_strict(*latest_times, default=None)
    if not times.count():
        raise OptionError("id", f"no {id_column} of {summary.source} is among the readings'")
    summary.assumptions.append(
        f"a row of {summary.source} has the time of the newest reading with its id"
    )
    return replace(
        readings[0].timed,
        table=timed.table.drop_rows(times.is_null().to_numpy(), "no reading has its id"),
        times=times.drop_nulls().to_numpy(),
        columns=[],
        has_joined_times=True,
    )


def _resolve_columns_per_table(
    tables: list[Table], raw_names: Names, field: str
) -> list[list[str]]:
    """Resolve the column list `raw_names` in each table that has all its columns, else [].

    Raise BadInputError if no table has them.
    """
    matching_tables = [table for table in tables if table.has_columns(raw_names)] or tables[:1]
    return [
        [table.names.require(name, field) for name in split_names(raw_names, table.columns)]
        if any(table is other for other in matching_tables)
        else []
        for table in tables
    ]


def _apply_where_conditions(
    tables: list[Table], conditions: Sequence[NamedValue[str]]
) -> list[Table]:
    """Filter rows by COLUMN=VALUE conditions: OR within a column, AND across columns."""
    allowed: dict[str, list[str]] = {}
    for condition in conditions:
        allowed.setdefault(condition.name or "", []).append(condition.value)
    for column, values in allowed.items():
        columns_per_table = _resolve_columns_per_table(tables, (column,), "where")
        tables = [
            _filter_rows(table, names[0], values) if names else table
            for table, names in zip(tables, columns_per_table, strict=True)
        ]
    return tables


def _filter_rows(table: Table, name: str, values: list[str]) -> Table:
    cells = table.columns[name].labels.fill_null("")
    keep_mask = match_values(cells, values).to_numpy()
    if not keep_mask.any():
        raise OptionError(
            "where",
            f"no row of {table.summary.source} has "
            f"{name}={format_truncated_list(values)}; "
            f"it holds {format_truncated_list(cells.unique(maintain_order=True), 10)}",
        )
    table.summary.record_excluded_rows(
        int(np.sum(~keep_mask)), f"{name} is not {' or '.join(values)}"
    )
    return table[keep_mask]
