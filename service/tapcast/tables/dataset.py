"""The pipeline that reads a user's tables into readings and lab results."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from tapcast.errors import BadInputError
from tapcast.schema.batch import BAD, Batch
from tapcast.schema.spec import Spec
from tapcast.tables.diagnostics.leakage import detect_target_leakage, find_same_assay_inputs
from tapcast.tables.missing_options import MissingOptionError, read_or_report_missing_options
from tapcast.tables.names import split_names
from tapcast.tables.option_names import OptionError, format_option
from tapcast.tables.options import FileOptions
from tapcast.tables.readers.sources import open_tables
from tapcast.tables.specs import (
    SpecDocument,
    build_spec,
    get_declared_inputs,
    get_declared_tags,
    get_every_value_targets,
    read_spec_file,
)
from tapcast.tables.summary import ReadingSummary, TableSummary, format_truncated_list
from tapcast.tables.transform.blocks import reject_stacked_units
from tapcast.tables.transform.cleaning import (
    drop_filled_results,
    mask_missing_value_codes,
    resolve_every_value_targets,
)
from tapcast.tables.transform.inputs import SelectedInputs
from tapcast.tables.transform.merging import (
    Signals,
    get_readings_shift,
    get_results_shift,
    merge_signals,
    resolve_overlaps,
)
from tapcast.tables.transform.selection import SignalIndex, check_ignored, choose_targets
from tapcast.tables.transform.signal_tables import build_signal_tables
from tapcast.tables.transform.signals import Signal, SignalTable
from tapcast.tables.transform.time_range import TimeRange


@dataclass(frozen=True)
class Dataset:
    """The readings and lab results in a user's tables, each in time order.

    A row's reading and lab result share its id.
    """

    readings: Batch
    results: Batch
    row_numbered: bool  # row n, counting from 1, is at n seconds
    zone: str | None  # of the times that have no offset
    lacks_zone: bool  # some times have no offset, and with no zone they were read as UTC
    summary: ReadingSummary
    spec_document: SpecDocument  # the sensor's spec or the spec file; may be partial or empty
    every_value_targets: frozenset[str]  # targets whose repeated values are separate results
    input_spec_keys: SpecDocument = field(default_factory=dict)  # extra spec keys, by input name


def read_dataset(
    options: FileOptions, sensor: Spec | None = None, *, needs_zone: bool = False
) -> Dataset:
    """Read the tables in `options`. The spec `sensor`, if given, names the columns and zone.

    The tables may hold only readings or only lab results if `sensor` is given.
    """
    return read_or_report_missing_options(
        partial(_run_pipeline, sensor=sensor, needs_zone=needs_zone), options
    )


def make_spec(dataset: Dataset, options: FileOptions, model: str | None = None) -> Spec:
    """Build the spec for `dataset`, with model kind `model` or else the one in `options`."""
    names = dataset.readings.names, dataset.results.names
    return build_spec(
        dataset.spec_document,
        *names,
        options,
        dataset.row_numbered,
        dataset.every_value_targets,
        dataset.input_spec_keys,
        model,
    )


def _run_pipeline(options: FileOptions, sensor: Spec | None, needs_zone: bool) -> Dataset:
    document = (sensor.to_json() if sensor else {}) | read_spec_file(options)
    options = replace(options, timezone=options.timezone or document.get("timezone"))
    spec_inputs, spec_targets = get_declared_tags({**document, "timezone": options.timezone})
    if not options.targets and not spec_targets:
        raise BadInputError(
            f"give {format_option('targets')}, the column that holds the lab results"
        )

    expected_names = [*spec_inputs, *split_names(options.inputs)], [*spec_targets, *options.targets]
    tables = build_signal_tables(open_tables(options, *expected_names), options)
    lacks_zone = any(table.timed.lacks_zone for table in tables)
    if lacks_zone and needs_zone:
        advice = f"give {format_option('timezone')}, such as Asia/Shanghai or UTC"
        raise MissingOptionError(f"the times have no offset or zone; {advice}", timezone="UTC")
    row_numbered = tables[0].timed.row_numbered
    period = TimeRange.from_options(options, row_numbered=row_numbered)

    all_signals = SignalIndex(tables)
    process_signals = SignalIndex([t for t in tables if not t.is_lab])
    targets = choose_targets(all_signals, spec_targets, options, optional=sensor is not None)
    check_ignored(all_signals, options)
    for table in tables:
        reject_stacked_units(table, options.where)
    target_columns = [table_signals[0].name for table_signals in targets.values()]
    selected_inputs = SelectedInputs.from_options(
        all_signals, process_signals, get_declared_inputs(document), target_columns, options
    )
    inputs = selected_inputs.numbers
    for table in tables:
        table.release_cells()

    for in_lab in (False, True):
        signals = {**inputs, **targets}.items()
        mask_missing_value_codes(
            {
                n: table_signals
                for n, table_signals in signals
                if table_signals[0].table.is_lab == in_lab
            },
            options,
        )
    inputs = {
        n: resolve_overlaps(n, table_signals, are_results=False)
        for n, table_signals in inputs.items()
    }
    targets = {
        n: resolve_overlaps(n, table_signals, are_results=True)
        for n, table_signals in targets.items()
    }
    every_value = resolve_every_value_targets(targets, options) | (
        get_every_value_targets(document) & set(targets)
    )
    ordered = document.get("ordered", True) and not options.unordered
    deduplicated_targets = [
        name
        for name, table_signals in targets.items()
        if ordered and name not in every_value and drop_filled_results(name, table_signals)
    ]
    for signal in (signal for table_signals in targets.values() for signal in table_signals):
        signal.values[signal.values == BAD] = np.nan

    readings = merge_signals(inputs, get_readings_shift)
    results = merge_signals(targets, get_results_shift, with_qualifiers=True)
    has_explicit_inputs = bool(options.inputs or spec_inputs)
    # The leakage tests compare values in the same table row, so undo any relative shift.
    unshifted = all(table.shift == table.lab_shift for table in process_signals.tables)
    aligned = results if unshifted else merge_signals(targets, get_readings_shift)
    explicit_inputs = inputs.keys() if has_explicit_inputs else selected_inputs.operands
    readings = _filter_leaking_inputs(
        readings, aligned, deduplicated_targets, process_signals, explicit_inputs=explicit_inputs
    )
    if selected_inputs.categories:
        inputs = {name: inputs[name] for name in readings.names} | {
            name: resolve_overlaps(name, table_signals, are_results=False)
            for name, table_signals in selected_inputs.categories.items()
        }
        del readings  # free the old batch before building the new one
        stamp_delays = _compute_stamp_delays(document, targets, options, row_numbered)
        readings = merge_signals(
            inputs, lambda table: get_readings_shift(table) - stamp_delays.get(table, 0)
        )
    readings, results = period.filter_batches(readings, results, tables[0].summary)
    if not has_explicit_inputs and (options.start or options.end):
        empty = (name for name, count in _count_values(readings).items() if not count)
        readings = _drop_inputs(
            readings, dict.fromkeys(empty, "no values in the period"), all_signals
        )
    _validate_batches(readings, results, targets, process_signals, optional=sensor is not None)

    used = [*(inputs[name] for name in readings.names), *targets.values()]
    summary = _build_summary(
        tables, [signal for table_signals in used for signal in table_signals], readings, results
    )
    input_spec_keys = selected_inputs.build_spec_keys(readings.names)
    summary.inputs.extend(name for name in input_spec_keys if name not in readings.names)
    return Dataset(
        replace(readings, labels=selected_inputs.labels),
        results,
        row_numbered,
        options.timezone,
        lacks_zone,
        summary,
        document,
        frozenset(every_value),
        input_spec_keys,
    )


def _compute_stamp_delays(
    document: SpecDocument, targets: Signals, options: FileOptions, row_numbered: bool
) -> dict[SignalTable, int]:
    """Return each lab table's delay from sample time to timestamp, in microseconds."""
    placeholder_document = {**document, "inputs": ["\0"], "running_when": None}
    names = [*get_declared_tags(document)[1], *targets]
    spec = build_spec(placeholder_document, ["\0"], names, options, row_numbered, (), {}, "auto")
    return {
        signal.table: spec.get_timestamp_delay(name)
        for name, table_signals in targets.items()
        for signal in table_signals
        if signal.table.is_lab
    }


def _filter_leaking_inputs(
    readings: Batch,
    results: Batch,
    deduplicated_targets: list[str],
    process_signals: SignalIndex,
    explicit_inputs: Collection[str],
) -> Batch:
    """Drop inputs from a target's own assay unless in `explicit_inputs`, and warn of leakage."""
    warnings = process_signals.tables[0].summary.warnings
    same_assay_inputs = {
        name: f"has values only where {target} does, like another lab result"
        for name, target in find_same_assay_inputs(readings, results, deduplicated_targets).items()
    }
    warnings += [
        f"{name} {reason}; unless it is known sooner, leave it out with "
        f"{format_option('ignore', name)}"
        for name, reason in same_assay_inputs.items()
        if name in explicit_inputs
    ]
    advice = f"if it is known sooner, keep it by naming it in {format_option('inputs')}"
    reasons = {
        name: f"it {reason}; {advice}"
        for name, reason in same_assay_inputs.items()
        if name not in explicit_inputs
    }
    readings = _drop_inputs(readings, reasons, process_signals)
    warnings.extend(detect_target_leakage(readings, results))
    return readings


def _drop_inputs(readings: Batch, reasons: dict[str, str], process_signals: SignalIndex) -> Batch:
    """Return `readings` without the inputs in `reasons`, or rows that become empty."""
    if not reasons:
        return readings
    for name, reason in reasons.items():
        process_signals.exclude(name, reason)
    names = tuple(name for name in readings.names if name not in reasons)
    remaining = readings[np.flatnonzero(~np.isnan(readings.select_columns(names)).all(axis=1))]
    return Batch.from_arrays(
        names, remaining.times, np.ascontiguousarray(remaining.select_columns(names)), remaining.ids
    )


def _count_values(batch: Batch) -> dict[str, int]:
    return dict(zip(batch.names, np.isfinite(batch.values).sum(axis=0).tolist(), strict=True))


def _validate_batches(
    readings: Batch,
    results: Batch,
    targets: Signals,
    process_signals: SignalIndex,
    *,
    optional: bool,
) -> None:
    if not readings.names and not (optional and targets):
        excluded_columns = (
            entry
            for table in process_signals.tables
            for entry in table.summary.columns_left_out.items()
        )
        reasons = format_truncated_list(f"{name} ({reason})" for name, reason in excluded_columns)
        raise BadInputError(
            f"{process_signals.sources} has no column to use as an input; left out: "
            f"{reasons or 'none'}"
        )
    for name in (name for name, count in _count_values(results).items() if not count):
        source = targets[name][0].table.summary.source
        raise OptionError("targets", f"{name} in {source} holds no usable number")
    if (
        len(readings)
        and len(results)
        and (results.times[-1] < readings.times[0] or results.times[0] > readings.times[-1])
    ):
        process_signals.tables[0].summary.warnings.append(
            "no lab result falls within the time range of the readings; "
            "check the dates and the shifts"
        )


def _build_summary(
    tables: list[SignalTable], used: list[Signal], readings: Batch, results: Batch
) -> ReadingSummary:
    for signal in used:
        signal.table.summary.cells_left_out += signal.excluded_cells
        signal.table.summary.assumptions += signal.assumptions
    # The parts of a table that has a time column for each tag share a summary.
    summaries = {id(table.summary): table.summary for table in tables}.values()
    for summary in summaries:
        _record_time_summary(summary, [table for table in tables if table.summary is summary])
    counts = _count_values(results)
    return ReadingSummary(
        list(summaries), list(readings.names), list(counts), len(readings), counts
    )


def _record_time_summary(summary: TableSummary, tables: list[SignalTable]) -> None:
    timed = tables[0].timed
    summary.rows = max(len(table.timed.times) for table in tables)
    if not timed.row_numbered:
        summary.set_time_range(
            min(table.times[0] for table in tables), max(table.times[-1] for table in tables)
        )
    elif not timed.columns:
        summary.assumptions.append("there is no time column, so row n is at time n")
    if timed.lacks_zone:
        summary.assumptions.append("times have no zone, and are shown as UTC")
    if duplicate_time_count := sum(int((np.diff(table.times) == 0).sum()) for table in tables):
        summary.assumptions.append(
            f"in {summary.source}, rows with equal times are separate samples "
            f"({duplicate_time_count:,} repeats)"
        )
