"""Signals from several tables, merged by time into one batch."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import islice

import numpy as np
import polars as pl

from tapcast.errors import BadInputError, TooLargeError
from tapcast.schema.batch import BAD, Batch
from tapcast.schema.labels import is_text_code
from tapcast.tables.option_names import format_option
from tapcast.tables.summary import format_count
from tapcast.tables.transform.signals import Signal, SignalTable, build_numbered_id
from tapcast.tables.transform.time_range import format_row_time
from tapcast_solvers.samples import Bools

MAX_CELLS = 500_000_000  # times × signals, which is 4 GB of values
_COLUMN_BATCH_SIZE = 4  # one column at a time is slow, and all at once doubles peak memory
_MIN_SHARED_TIMES = 3  # needed to conclude that two tables measure different quantities

# Maps a name to its signal in each table that has it, in table order.
Signals = Mapping[str, list[Signal]]
ShiftGetter = Callable[[SignalTable], int]


def get_readings_shift(table: SignalTable) -> int:
    """Return the offset added to `table`'s times when its values are used as readings."""
    return table.lab_shift if table.is_lab else table.shift


def get_results_shift(table: SignalTable) -> int:
    return table.lab_shift


def resolve_overlaps(name: str, table_signals: list[Signal], *, are_results: bool) -> list[Signal]:
    """Return `table_signals` with each value that several tables share kept only once.

    If two tables mostly agree, the later one overrides the earlier. If they mostly differ, readings
    raise BadInputError, and lab results are kept as separate samples.
    """
    if len(table_signals) == 1:
        return table_signals
    get_shift = get_results_shift if are_results else get_readings_shift
    keys = [_build_join_keys(signal, get_shift) for signal in table_signals]
    resolved = []
    for index, earlier in enumerate(table_signals):
        separate_mask = np.zeros(len(earlier.values), np.bool_)
        for later, later_keys in zip(table_signals[index + 1 :], keys[index + 1 :], strict=True):
            shared = (
                keys[index].join(later_keys, on=["time", "sample", "turn"]).sort("time", "index")
            )
            separate_mask |= _resolve_pair_overlap(
                name, earlier, later, shared, are_results=are_results
            )
        if separate_mask.any():
            resolved.append(_split_signal(earlier, separate_mask, index + 1))
        resolved.append(earlier)
    return resolved


def _build_join_keys(signal: Signal, get_shift: ShiftGetter) -> pl.DataFrame:
    rows = signal.table.rows[signal.rows].with_row_index()
    return rows.with_columns(pl.col("time") + get_shift(signal.table)).filter(
        ~np.isnan(signal.values)
    )


def _resolve_pair_overlap(
    name: str, earlier: Signal, later: Signal, shared: pl.DataFrame, *, are_results: bool
) -> Bools:
    """Drop duplicates in place. Return a mask of `earlier` values that are separate samples."""
    earlier_indices, later_indices = shared["index"].to_numpy(), shared["index_right"].to_numpy()
    old, new = earlier.values[earlier_indices], later.values[later_indices]
    both = np.isfinite(old) & np.isfinite(new)
    differ = both & ~np.isclose(old, new, rtol=1e-9, atol=0)
    mostly_differ = 2 * differ.sum() > both.sum()
    separate = differ & (shared["sample"] == "").to_numpy() & (mostly_differ and are_results)
    sources = [signal.table.summary.source for signal in (earlier, later)]
    if differ.any():
        first, numbered = int(differ.argmax()), earlier.table.timed.row_numbered
        time = shared["time"][first]
        conflict_message = (
            f"{' and '.join(sources)} disagree on {name} at {differ.sum():,} of "
            f"{format_count(int(both.sum()), 'shared time')}, first at "
            f"{format_row_time(time, row_numbered=numbered)}"
        )
        if not (is_text_code(old[first]) or is_text_code(new[first])):
            conflict_message += f" ({old[first]:g} and {new[first]:g})"
        if mostly_differ and not are_results and both.sum() >= _MIN_SHARED_TIMES:
            raise BadInputError(
                f"{conflict_message}; if they are different things, rename one or give "
                f"{format_option('ignore', name)}, and if one follows the other, give "
                f"{format_option('shift', f'{sources[1]}=DURATION')}"
            )
        outcome = (
            "both are kept, as separate samples" if separate.any() else f"{sources[1]} is used"
        )
        later.table.summary.warnings.append(f"{conflict_message}; {outcome}")
    # A BAD value in the later export does not override a valid earlier value.
    gap = np.isfinite(old) & (new == BAD)
    later.values[later_indices[gap]] = np.nan
    dropped, separate_mask = np.zeros((2, len(earlier.values)), np.bool_)
    dropped[earlier_indices[~np.isnan(old) & ~np.isnan(new) & ~gap & ~separate]] = True
    earlier.exclude_cells(dropped, f"also in {sources[1]}", fill_value=np.nan)
    separate_mask[earlier_indices[separate]] = True
    return separate_mask


def _split_signal(signal: Signal, mask: Bools, number: int) -> Signal:
    """Move the values in `mask` to a new signal, whose id suffix `~number` keeps them distinct."""
    mask = mask & ~np.isnan(signal.values)
    split_signal = replace(
        signal,
        rows=signal.rows[mask],
        values=signal.values[mask],
        qualifiers=None if signal.qualifiers is None else signal.qualifiers[mask],
        excluded_cells=[],
        id_suffix=f"~{number}",
    )
    signal.values[mask] = np.nan
    return split_signal


def merge_signals(
    signals: Signals, get_shift: ShiftGetter, *, with_qualifiers: bool = False
) -> Batch:
    """Merge `signals` into a batch with one row per (time, id) that has a value."""
    groups = {
        (signal.table, signal.id_suffix): None
        for table_signals in signals.values()
        for signal in table_signals
    }
    frames = [
        table.rows.select(pl.col("time") + get_shift(table), id=_build_id_expression(suffix))
        for table, suffix in groups
    ]
    keys = pl.concat([pl.DataFrame(schema={"time": pl.Int64, "id": pl.String}), *frames])
    if len(frames) > 1:
        keys = keys.unique(maintain_order=True).sort("time", maintain_order=True)
        numbered = keys.with_row_index()
        row_indices = [
            frame.join(numbered, on=["time", "id"], how="left", maintain_order="left")[
                "index"
            ].to_numpy()
            for frame in frames
        ]
    else:
        row_indices = [np.arange(len(keys))] * len(frames)
    if len(keys) * len(signals) > MAX_CELLS:
        raise TooLargeError(
            f"there are {len(keys):,} times of {len(signals)} values, over the limit of "
            f"{MAX_CELLS:,} in all; give fewer {format_option('inputs')}, or split the files"
        )
    row_indices_by_group = dict(zip(groups, row_indices, strict=True))
    values, filled = np.empty((len(keys), len(signals))), np.zeros(len(keys), np.bool_)
    for start in range(0, len(signals), _COLUMN_BATCH_SIZE):
        band = values[:, start : start + _COLUMN_BATCH_SIZE]
        columns = np.full(band.shape[::-1], np.nan)
        for column, table_signals in zip(
            columns, islice(signals.values(), start, None), strict=False
        ):
            for signal in table_signals:
                has_value = ~np.isnan(signal.values)
                cells = slice(None) if has_value.all() else has_value
                column[row_indices_by_group[signal.table, signal.id_suffix][signal.rows[cells]]] = (
                    signal.values[cells]
                )
            filled |= ~np.isnan(column)
        band[:] = columns.T
    qualifiers = {}
    for name, table_signals in signals.items():
        if with_qualifiers and any(signal.qualifiers is not None for signal in table_signals):
            merged = np.full(len(keys), None)
            for signal in table_signals:
                has_value = ~np.isnan(signal.values)
                rows = row_indices_by_group[signal.table, signal.id_suffix][signal.rows[has_value]]
                merged[rows] = None if signal.qualifiers is None else signal.qualifiers[has_value]
            qualifiers[name] = merged[filled].tolist()
    if not filled.all():
        keys, values = keys.filter(filled), values[filled]
    batch = Batch.from_arrays(signals, keys["time"].to_numpy(), values, keys["id"].to_list())
    return replace(batch, qualifiers=qualifiers)


def _build_id_expression(suffix: str) -> pl.Expr:
    return build_numbered_id() + suffix if suffix else pl.col("id")
