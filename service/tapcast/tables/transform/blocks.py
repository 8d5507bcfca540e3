"""Detection of vertically stacked row blocks that cover the same period, one per plant unit."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations, pairwise, takewhile

import numpy as np

from tapcast.tables.missing_options import MissingOptionError
from tapcast.tables.names import NameIndex
from tapcast.tables.option_names import OptionError, format_option
from tapcast.tables.option_values import NamedValue
from tapcast.tables.parsing.time_columns import TimedTable
from tapcast.tables.summary import format_truncated_list
from tapcast.tables.transform.signals import SignalTable

_MAX_BLOCKS = 50  # more than this means that the rows are unsorted
_MIN_ROWS = 10  # for a block without a title or repeated header
_ROWS_COMPARED = 200  # to distinguish another unit from a duplicated export


@dataclass(frozen=True)
class _Block:
    name: str
    rows: slice
    titled: bool  # delimited by a title or repeated header, not only by its times
    column: str | None = None  # the column whose value is the block's name


def select_blocks(
    tables: list[list[TimedTable]], block_names: Sequence[str]
) -> list[list[TimedTable]]:
    """Return `tables` with `selected_rows` set in each that has a block in `block_names`."""
    unused = set(block_names)

    def select_rows(timed: TimedTable) -> TimedTable:
        blocks = _find_blocks(timed)
        names = NameIndex((block.name for block in blocks), "block", timed.table.summary.source)
        matched_names = {text: name for text in block_names if (name := names.find(text))}
        unused.difference_update(matched_names)
        if not matched_names:
            return timed
        keep_mask = np.zeros(len(timed.times), np.bool_)
        for block in blocks:
            keep_mask[block.rows] = block.name in matched_names.values()
        reason = f"not in the block {' or '.join(matched_names.values())}"
        timed.table.summary.record_excluded_rows(int(np.sum(~keep_mask)), reason)
        return replace(timed, selected_rows=keep_mask)

    chosen = (
        [[select_rows(timed) for timed in parts] for parts in tables] if block_names else tables
    )
    for text in sorted(unused):
        names = [block.name for parts in tables for timed in parts for block in _find_blocks(timed)]
        if not names:
            raise OptionError("block", "no table has blocks, one below another")
        NameIndex(names, "block", "this command's tables").require(text, "block")
    return chosen


def reject_stacked_units(table: SignalTable, where: Sequence[NamedValue[str]]) -> None:
    """Raise MissingOptionError if `table` stacks several units over the same period.

    Read as one series, each unit's results would be predicted from another unit's data.
    """
    timed = table.timed
    blocks = [] if timed.selected_rows is not None else _find_blocks(timed)
    filtered = {timed.table.names.find(condition.name or "") for condition in where}
    # In long form the blocks may be the tags.
    tags = [
        {
            tag
            for name in table.long[:1]
            for tag in timed.table.columns[name][b.rows].labels.unique()
        }
        for b in blocks
    ]
    for (first, first_tags), (second, second_tags) in combinations(
        zip(blocks, tags, strict=True), 2
    ):
        if first.column in filtered - {None} or (table.long and first_tags.isdisjoint(second_tags)):
            continue
        if _are_separate_units(table, first, second):
            lines = timed.table.lines
            descriptions = (
                f"{block.name} (from line {lines[block.rows.start]})" for block in blocks
            )
            raise MissingOptionError(
                f"{table.summary.source} has blocks that cover the same period, as separate units "
                f"would: {format_truncated_list(descriptions, 12)}; pick one with "
                f"{format_option('block', first.name)} or "
                f"{format_option('block', second.name)}, or name all that are one series",
                block=(first.name,),
            )
    if not table.is_lab and not table.long and not blocks:
        _warn_of_interleaved_units(table, filtered)


def _warn_of_interleaved_units(table: SignalTable, filtered: set[str | None]) -> None:
    """Warn if each time has one row per label of a column. The labels may be units or shifts."""
    times = table.timed.times
    rows_per_time = round(len(times) / (1 + np.count_nonzero(np.diff(table.times))))
    if not 1 < rows_per_time <= _MAX_BLOCKS or len(times) < rows_per_time * _MIN_ROWS:
        return
    for name in (name for name in table.signals if name not in filtered):
        labels = table.timed.table.columns[name].labels
        pairs = labels.to_frame("label").with_columns(time=times)
        if labels.n_unique() == rows_per_time and pairs.n_unique() == len(times):
            table.summary.warnings.append(
                f"each time has a row for each {name}; if those are separate units, pick one, as "
                f"with {format_option('where', f'{name}={labels[0]}')}"
            )
            return


def _find_blocks(timed: TimedTable) -> list[_Block]:
    """Split the rows where time jumps back after a heading, or by over 1/4 of its range."""
    times, lines = timed.times, timed.table.lines
    steps = np.diff(times) * (-1 if np.sign(np.diff(times)).sum() < 0 else 1)
    headed = np.zeros(len(times) + 1, np.bool_)
    headed[lines.searchsorted(list(timed.table.headings))] = True
    starts = np.flatnonzero((steps < 0) & (headed[1:-1] | (-4 * steps > np.ptp(times)))) + 1
    rows = [slice(*ends) for ends in pairwise([0, *starts.tolist(), len(times)])]
    titled = bool(headed[starts].all())
    if not 1 < len(rows) <= _MAX_BLOCKS or (
        not titled and min(row_slice.stop - row_slice.start for row_slice in rows) < _MIN_ROWS
    ):
        return []
    column, names = None, _find_block_titles(timed, rows)
    if not names:
        column, names = _find_block_labels(timed, rows)
    return [
        _Block(name, row_slice, titled, column) for name, row_slice in zip(names, rows, strict=True)
    ]


def _find_block_titles(timed: TimedTable, blocks: list[slice]) -> list[str]:
    """Return each block's last heading that is unique to it, or [] if any block has none."""
    lines, headings = timed.table.lines, sorted(timed.table.headings.items())
    above = [
        [
            " ".join(filter(None, cells))
            for line, cells in headings
            if any(cells)
            and (lines[rows.start - 1] if rows.start else 0) < line < lines[rows.start]
        ]
        for rows in blocks
    ]
    counts = Counter(text for texts in above for text in set(texts))
    unique_headings = [[text for text in texts if counts[text] == 1] for texts in above]
    return [texts[-1] for texts in unique_headings] if all(unique_headings) else []


def _find_block_labels(timed: TimedTable, blocks: list[slice]) -> tuple[str | None, list[str]]:
    """Return the column with one distinct value per block and its values, or (None, numbers)."""
    for name, cells in timed.table.columns.items():
        values = (cells[rows].labels.drop_nulls().unique() for rows in blocks)
        labels = [
            distinct_values[0]
            for distinct_values in takewhile(
                lambda distinct_values: len(distinct_values) == 1, values
            )
        ]
        if len(set(labels)) == len(blocks):
            return name, labels
    return None, [str(number) for number in range(1, len(blocks) + 1)]


def _are_separate_units(table: SignalTable, first: _Block, second: _Block) -> bool:
    one, other = (table.timed.times[block.rows] for block in (first, second))
    shared, in_one, in_other = np.intersect1d(one, other, return_indices=True)
    if 2 * len(shared) < min(len(np.unique(one)), len(np.unique(other))):
        overlap = min(one.max(), other.max()) - max(one.min(), other.min())
        return first.titled and bool(2 * overlap > min(np.ptp(one), np.ptp(other)))
    values = table.timed.table.select_columns(table.long[1:2] or table.signals)
    first_cells, second_cells = (
        np.array(values.get_text_rows(block.rows.start + indices[:_ROWS_COMPARED]), dtype=object)
        for block, indices in ((first, in_one), (second, in_other))
    )
    # Blocks that fill different columns hold different tags of one unit.
    both = (first_cells != "") & (second_cells != "")
    return bool(4 * np.sum(both & (first_cells != second_cells)) > np.sum(both))
