"""Selection and naming of the target and input signals."""

import re
from collections.abc import Collection, Iterable

import numpy as np

from tapcast.tables.missing_options import MissingOptionError
from tapcast.tables.names import NameIndex, normalize_name, split_names
from tapcast.tables.option_names import OptionError, format_option
from tapcast.tables.options import FileOptions
from tapcast.tables.parsing.numbers import parse_plain_numbers
from tapcast.tables.specs import TagsByName
from tapcast.tables.summary import format_truncated_list
from tapcast.tables.transform.screening import find_exclusion_reason
from tapcast.tables.transform.signals import Signal, SignalTable

_VALUE_NAME = r"val|wert|result|reading|值|结果"

ABSENT_INPUTS_WARNING = "no column holds the spec's inputs"


class SignalIndex:
    """The signals of several tables by name, ignoring differences of case and spacing."""

    def __init__(self, tables: list[SignalTable]) -> None:
        self.tables = tables
        self.locations: dict[str, list[tuple[SignalTable, str]]] = {}
        name_by_normalized: dict[str, str] = {}
        for table in tables:
            for table_column in table.signals:
                name = (
                    table_column
                    if table_column in self.locations
                    else name_by_normalized.get(normalize_name(table_column), table_column)
                )
                self.locations.setdefault(name, []).append((table, table_column))
            name_by_normalized = {
                normalize_name(table_column): table_column for table_column in table.signals
            } | name_by_normalized
        self.sources = format_truncated_list(
            dict.fromkeys(table.summary.source for table in tables)
        )
        noun = "tag" if all(table.long for table in tables) else "column"
        self.names = NameIndex(self.locations, noun, self.sources)

    def read(self, name: str) -> list[Signal]:
        """Read signal `name` from the lab tables if any has it, else from all tables that do."""
        locations = self.locations[name]
        in_labs = [(table, table_column) for table, table_column in locations if table.is_lab]
        return [table.read(table_column) for table, table_column in in_labs or locations]

    def exclude(self, name: str, reason: str) -> None:
        for table, table_column in self.locations[self.names.find(name) or name]:
            table.summary.columns_left_out[table_column] = reason


def choose_targets(
    signal_index: SignalIndex, declared: TagsByName, options: FileOptions, *, optional: bool
) -> dict[str, list[Signal]]:
    columns = match_spec_columns(signal_index, declared)
    requested_names = split_names(options.targets, signal_index.locations)
    if requested_names or not (columns or optional):
        columns = resolve_requested_columns(
            signal_index, requested_names or list(declared), columns, "targets"
        )
    targets = {name: signal_index.read(column) for column, name in columns.items()}
    for column, locations in signal_index.locations.items():
        used = [signal.table for signal in targets.get(columns.get(column, ""), [])]
        for table, table_column in locations:
            if table not in used and (used or table.is_lab):
                reason = "named as a target is" if used else "not a target"
                table.summary.columns_left_out[table_column] = reason
    return targets


def choose_inputs(
    signal_index: SignalIndex,
    declared: TagsByName,
    targets: Collection[str],
    options: FileOptions,
    operands: list[str],
    categories: Collection[str],
    others: Collection[str],
) -> dict[str, list[Signal]]:
    """Select and read the numeric inputs, always including the formula `operands`.

    `targets` and `categories` are columns to exclude; `others` are non-numeric input names.
    """
    requested_names = split_names(options.inputs, signal_index.locations)
    columns = match_spec_columns(signal_index, declared)
    matched_columns = resolve_requested_columns(signal_index, operands, columns, "formulas")
    needed = {column: columns.get(column, column) for column in matched_columns}
    if requested_names:
        non_numeric_names = set(map(normalize_name, [*categories, *others]))
        listed = [name for name in requested_names if normalize_name(name) not in non_numeric_names]
        columns = resolve_requested_columns(signal_index, listed, columns, "inputs")
    elif not declared:
        columns = {name: name for name in signal_index.locations}
    elif absent := [name for name in declared if name not in (*columns.values(), *others)]:
        warning = f"{ABSENT_INPUTS_WARNING} {format_truncated_list(absent)}"
        signal_index.tables[0].summary.warnings.append(warning)

    ignored = set(map(signal_index.names.find, split_names(options.ignore, signal_index.locations)))
    target_columns = set(map(signal_index.names.find, targets))
    for column in target_columns & columns.keys() if requested_names else ():
        raise OptionError("inputs", f"{column} is a target, so it cannot be an input")
    for column in ignored & needed.keys():
        message = f"{column} must be an input too, so leave it out of {format_option('ignore')}"
        raise OptionError("formulas", message)
    columns |= {column: name for column, name in needed.items() if column not in columns}
    chosen = {}
    for column in [*columns, *(name for name in signal_index.locations if name not in columns)]:
        if column in target_columns or column in categories:
            continue
        if column in ignored or column not in columns:
            unlisted = f"not in {format_option('inputs') if requested_names else 'the spec'}"
            signal_index.exclude(column, format_option("ignore") if column in ignored else unlisted)
            continue
        table_signals = signal_index.read(column)
        fullest = max(
            table_signals, key=lambda signal: np.count_nonzero(np.isfinite(signal.values))
        )
        named = bool(requested_names) or column in needed
        if named and fullest.is_text:
            raise OptionError(
                "formulas" if column in needed else "inputs",
                f"{column} holds "
                "text, "
                f"not numbers; for labels, give {format_option('categories', column)}",
            )
        if not named and not declared and (reason := find_exclusion_reason(fullest)):
            signal_index.exclude(column, reason)
        else:
            chosen[columns[column]] = table_signals
    return chosen


def check_ignored(signal_index: SignalIndex, options: FileOptions) -> None:
    """Raise BadInputError if a name in `options.ignore` is no table's column or tag."""
    columns = [name for table in signal_index.tables for name in table.timed.table.columns]
    known_names = dict.fromkeys([*signal_index.locations, *columns])
    normalized_names = set(map(normalize_name, known_names))
    for name in split_names(options.ignore, known_names):
        if normalize_name(name) not in normalized_names:
            signal_index.names.require(name, "ignore")


def match_spec_columns(signal_index: SignalIndex, declared: TagsByName) -> dict[str, str]:
    """Map each column that `declared` matches, by name or by tag, to its name in the spec."""
    matched_columns = {
        signal_index.names.find(name) or signal_index.names.find(tag or name): name
        for name, tag in declared.items()
    }
    return {column: name for column, name in matched_columns.items() if column}


def resolve_requested_columns(
    signal_index: SignalIndex, requested_names: list[str], in_spec: dict[str, str], field: str
) -> dict[str, str]:
    """Map the column of each requested name to its name in the spec, else the requested name."""
    spec_names = NameIndex(in_spec.values(), "name", "the spec")
    column_by_name = {name: column for column, name in in_spec.items()}
    columns = {}
    for name in requested_names:
        column = signal_index.names.find(name) or column_by_name.get(spec_names.find(name) or "")
        if column is None:
            _reject_long_form(signal_index.tables, name, field)
            column = signal_index.names.require(name, field)
        columns[column] = in_spec.get(column, name)
    return columns


def _reject_long_form(tables: Iterable[SignalTable], name: str, field: str) -> None:
    """Raise MissingOptionError if `name` is a cell value, which suggests a long-form table."""
    for table in (table for table in tables if not table.long):
        columns = table.timed.table.columns
        for tags in table.signals:
            if not (columns[tags].text.str.to_lowercase() == name.lower()).any():
                continue
            values = max(
                (other for other in table.signals if other != tags),
                key=lambda other: (
                    re.search(_VALUE_NAME, normalize_name(other)) is not None,
                    parse_plain_numbers(columns[other].sample().labels).drop_nulls().n_unique(),
                ),
                default="VALUE",
            )
            long_field, long = "lab_long" if table.is_lab else "long", f"{tags},{values}"
            raise MissingOptionError(
                f"{format_option(field)}: {table.summary.source} has no column {name!r}, which is "
                "a value "
                f"in {tags}; for one row a tag, give {format_option(long_field, long)}",
                **{long_field: long},
            )
