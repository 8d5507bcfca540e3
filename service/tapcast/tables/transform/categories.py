"""Selection and reading of categorical inputs, such as a taphole or a product grade."""

from collections.abc import Collection, Iterable

import numpy as np
import polars as pl

from tapcast.errors import TooLargeError
from tapcast.schema.batch import BAD
from tapcast.schema.labels import encode_label, find_label_error, is_text_code
from tapcast.schema.limits import MAX_ENCODED_LABELS, MAX_LABELS
from tapcast.tables.names import split_names
from tapcast.tables.option_names import OptionError, format_option
from tapcast.tables.options import FileOptions
from tapcast.tables.parsing.numbers import match_values
from tapcast.tables.specs import TagsByName
from tapcast.tables.summary import format_count, format_truncated_list
from tapcast.tables.transform.merging import Signals
from tapcast.tables.transform.selection import (
    SignalIndex,
    match_spec_columns,
    resolve_requested_columns,
)
from tapcast.tables.transform.signals import Signal, SignalTable

# Placeholders for a missing value in spreadsheets, databases and historians.
_MISSING_LABELS = ("#N/A", "#VALUE!", "#REF!", "N/A", "NULL", "NaN", "No Data", "I/O Timeout")


def choose_categories(
    signal_index: SignalIndex, declared: TagsByName, targets: Collection[str], options: FileOptions
) -> dict[str, str]:
    """Map each categorical column to its input name.

    `declared` holds the spec's categorical inputs, and `targets` the target columns.
    """
    columns = match_spec_columns(signal_index, declared)
    ignored = set(map(signal_index.names.find, split_names(options.ignore, signal_index.locations)))
    listed = set(map(signal_index.names.find, split_names(options.inputs, signal_index.locations)))
    requested_names = split_names(options.categories, signal_index.locations)
    chosen = resolve_requested_columns(signal_index, requested_names, columns, "categories")
    for column in chosen.keys() & {*map(signal_index.names.find, targets), *ignored}:
        reason = f"is also in {format_option('ignore')}" if column in ignored else "is a target"
        raise OptionError("categories", f"{column} {reason}")
    return {
        column: name
        for column, name in columns.items()
        if column not in ignored
        and (not listed or column in listed or name in split_names(options.inputs))
    } | chosen


def read_categories(
    signal_index: SignalIndex, columns: dict[str, str], options: FileOptions
) -> tuple[Signals, tuple[str, ...]]:
    """Return the signals of `columns` as numeric codes, and the sorted label texts."""
    signals: dict[str, list[Signal]] = {}
    texts: set[str] = set()
    for column, name in columns.items():
        table_signals = [
            _read_category_signal(table, table_column, texts, options)
            for table, table_column in signal_index.locations[column]
        ]
        signals[name] = table_signals
        _record_category_summary(name, table_signals)
    return signals, tuple(sorted(texts))


def _read_category_signal(
    table: SignalTable, name: str, texts: set[str], options: FileOptions
) -> Signal:
    cells, rows, good = table.get_cells(name)
    distinct_labels = cells.labels.drop_nulls().unique().to_list()
    _validate_labels(name, distinct_labels)
    codes = {text: encode_label(text) for text in distinct_labels}
    values = cells.labels.replace_strict(codes, default=None, return_dtype=pl.Float64)
    signal = Signal(table, name, rows, values.to_numpy(writable=True), False, [], ())
    absent = (
        match_values(cells.labels, (*_MISSING_LABELS, *options.missing)).fill_null(False).to_numpy()
    )
    signal.exclude_cells(absent, "no label")
    if table.is_lab:  # do not forward-fill the previous sample's label
        signal.exclude_cells(np.isnan(signal.values), "no label")
    signal.exclude_cells(~good & (signal.values != BAD), "bad quality")
    texts.update(text for text, code in codes.items() if is_text_code(code))
    table.summary.columns_left_out.pop(name, None)
    return signal


def _validate_labels(name: str, distinct_labels: list[str]) -> None:
    if len(distinct_labels) > MAX_LABELS:
        raise TooLargeError(
            f"{format_option('categories')}: {name} has {len(distinct_labels):,} labels, over the "
            "limit of "
            f"{MAX_LABELS:,}; if it numbers the samples, give {format_option('id', name)}"
        )
    for message in filter(None, map(find_label_error, distinct_labels)):
        raise OptionError("categories", f"{name}: {message}")


def _record_category_summary(name: str, table_signals: list[Signal]) -> None:
    codes = np.concatenate([signal.values for signal in table_signals])
    count, summary = len(np.unique(codes[np.isfinite(codes)])), table_signals[0].table.summary
    if not count:
        raise OptionError("categories", f"{name} in {summary.source} holds no label")
    summary.assumptions.append(f"{name} is a category with {format_count(count, 'label')}")
    if count > MAX_ENCODED_LABELS:
        summary.warnings.append(
            f"{name} has {count:,} labels, and a model tells {MAX_ENCODED_LABELS} apart at a time; "
            "predictions for the others are uncertain"
        )
    if labs := _format_sources(signal.table for signal in table_signals if signal.table.is_lab):
        summary.assumptions.append(
            f"{name} is in {labs}, and counts as a reading at each sample's time; "
            "live, it must be sent before the prediction"
        )


def _format_sources(tables: Iterable[SignalTable]) -> str:
    return format_truncated_list(dict.fromkeys(table.summary.source for table in tables))
