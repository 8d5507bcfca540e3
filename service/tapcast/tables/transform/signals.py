"""One table, wide or long, as named signals over rows in time order."""

import re
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tapcast.schema.batch import BAD
from tapcast.schema.limits import MAX_MAGNITUDE, MAX_NAME_LENGTH
from tapcast.schema.times import SECOND
from tapcast.tables.names import NameIndex
from tapcast.tables.option_names import OptionError, format_option
from tapcast.tables.options import FileOptions
from tapcast.tables.parsing.columns import Column, factorize
from tapcast.tables.parsing.numbers import NumberReader, match_values
from tapcast.tables.parsing.quality import (
    compute_good_mask,
    find_long_form_quality_column,
    map_quality_columns,
)
from tapcast.tables.parsing.time_columns import TimedTable
from tapcast.tables.summary import ExcludedCells, TableSummary, format_truncated_list
from tapcast_solvers.samples import Bools, Floats, Ints


@dataclass(frozen=True)
class Signal:
    """The values of one column, or of one tag, of one table, in the file's order."""

    table: SignalTable
    name: str
    rows: Ints  # index of each value in `table.rows`
    values: Floats  # NaN where empty, BAD where unusable
    is_text: bool
    excluded_cells: list[ExcludedCells]
    assumptions: tuple[str, ...]
    id_suffix: str = ""  # distinguishes its ids from another table's at the same times
    qualifiers: NDArray[np.object_] | None = None  # of each value; None if none is censored

    def exclude_cells(self, mask: Bools, reason: str, fill_value: float = BAD) -> None:
        if mask.any():
            self.values[mask] = fill_value
            self.excluded_cells.append(ExcludedCells(self.name, int(mask.sum()), reason))


class SignalTable:
    """A wide or long table as named signals, over rows that have a time and an id.

    `rows` is sorted by time, with the columns `time` (before any shift), `sample` (the id in the
    file, or ""), `turn` (the index among rows with that time and sample) and `id` (the stored id).
    """

    def __init__(
        self,
        timed: TimedTable,
        options: FileOptions,
        *,
        id_column: str | None,
        long: list[str],  # the tag, value and perhaps quality column; empty for a wide table
        is_lab: bool,
        shift: int,  # added to the times of its readings
        lab_shift: int,  # added to the times of its lab results
    ) -> None:
        table = timed.table
        self.timed, self.id_column, self.long, self.is_lab = timed, id_column, long, is_lab
        self.shift, self.lab_shift, self._options = shift, lab_shift, options
        self.summary: TableSummary = table.summary
        keys = pl.DataFrame({"time": timed.times}).with_columns(
            sample=table.columns[id_column].labels.fill_null("") if id_column else pl.lit(""),
            tag=table.columns[long[0]].labels if long else pl.lit(""),
        )
        if (keys["sample"].str.len_chars() > MAX_NAME_LENGTH // 2).any():
            message = f"{id_column} has ids over {MAX_NAME_LENGTH // 2} characters"
            raise OptionError("id", message)
        self.rows, self._row_of_line = _build_distinct_rows(keys)
        # filter after assigning ids, to keep them stable
        if (selected_rows := timed.selected_rows) is not None:
            table, keys = table[selected_rows], keys.filter(selected_rows)
            self.timed = replace(timed, table=table, times=timed.times[selected_rows])
            retained_rows, self._row_of_line = np.unique(
                self._row_of_line[selected_rows], return_inverse=True
            )
            self.rows = self.rows[retained_rows]
        self.times: Ints = self.rows["time"].to_numpy()

        used = {*timed.columns, id_column, *long}
        others = [name for name in table.columns if name not in used]
        ignored = table.find_columns(options.ignore)
        candidate_table = table.select_columns(name for name in others if name not in ignored)
        self._lines_of_tag: dict[str, Ints] = {}
        self._good: dict[str, Bools] = {}  # by quality column
        if long:
            self.summary.columns_left_out |= dict.fromkeys(others, "not part of the long form")
            self._group_by_tag(keys["tag"])
            self.signals = list(self._lines_of_tag)
            quality = long[2] if long[2:] else find_long_form_quality_column(candidate_table)
            self._quality = dict.fromkeys(self.signals, quality) if quality else {}
            self.summary.columns_left_out.pop(quality or "", None)
        else:
            self._quality = map_quality_columns(candidate_table)
            quality_names = set(self._quality.values())
            for column in (name for name in others if name in quality_names):
                value_names = format_truncated_list(
                    name for name, quality_name in self._quality.items() if quality_name == column
                )
                self.summary.columns_left_out[column] = f"the quality of {value_names}"
            self.signals = [name for name in others if name not in quality_names]
        self.names = NameIndex(self.signals, "tag" if long else "column", self.summary.source)
        numeric = (table.columns[name] for name in (long[1:2] or self.signals))
        self._numbers = NumberReader(numeric, options.decimal)

    def _group_by_tag(self, tags: pl.Series) -> None:
        lines_by_tag = tags.to_frame().with_row_index().drop_nulls().group_by("tag").agg("index")
        for tag, lines in zip(*lines_by_tag.sort("tag"), strict=True):
            if re.fullmatch(r"\$\w+\$", tag):
                self.summary.columns_left_out[tag] = "the logger's own status"
            else:
                self._lines_of_tag[tag] = lines.to_numpy().astype(np.int64)
        self.summary.record_excluded_rows(tags.null_count(), "no tag")

    def get_cells(self, name: str) -> tuple[Column, Ints, Bools]:
        """Return the raw cells of signal `name`, their row indices and their good-quality mask."""
        columns = self.timed.table.columns
        lines = self._lines_of_tag[name] if self.long else slice(None)
        cells = columns[self.long[1]][lines] if self.long else columns[name]
        if (quality := self._quality.get(name)) is None:
            return cells, self._row_of_line[lines], np.ones(len(cells), np.bool_)
        if quality not in self._good:
            self._good[quality] = compute_good_mask(
                quality, columns[quality], self._options, self.summary
            )
        return cells, self._row_of_line[lines], self._good[quality][lines]

    def release_cells(self) -> None:
        """Free the raw cells, which use twice the memory of the values. Call after the last
        read.
        """
        self.timed.table.columns.clear()

    def read(self, name: str) -> Signal:
        cells, rows, good = self.get_cells(name)
        numbers = self._numbers.read(name, cells)
        values = numbers.values
        is_unparsed = cells.filled.to_numpy() & np.isnan(values)
        is_text = _is_text(cells, values, is_unparsed)
        signal = Signal(
            self,
            name,
            rows,
            values,
            is_text,
            [],
            numbers.assumptions,
            qualifiers=numbers.qualifiers,
        )
        signal.exclude_cells(np.abs(values) > MAX_MAGNITUDE, "too large to be a measurement")
        if self._options.missing:
            declared = match_values(cells.labels, self._options.missing).fill_null(False).to_numpy()
            signal.exclude_cells(declared & (values != BAD), format_option("missing"))
        if is_unparsed.any() and (is_unparsed := is_unparsed & np.isnan(values)).any():
            examples = format_truncated_list(
                map(repr, cells[pl.Series(is_unparsed)].labels.unique(maintain_order=True)), 3
            )
            signal.exclude_cells(is_unparsed, f"not a number ({examples})")
        signal.exclude_cells(~good & (values != BAD), "bad quality")
        return signal


def _is_text(cells: Column, values: Floats, is_unparsed: Bools) -> bool:
    """Return True if most cells are unparsed and at least as varied as the numbers.

    A failed instrument repeats a few error messages, whereas a text column varies.
    """
    if 2 * np.count_nonzero(is_unparsed) <= cells.count:
        return False
    return cells.labels.filter(is_unparsed).n_unique() >= len(np.unique(values[~np.isnan(values)]))


def build_numbered_id() -> pl.Expr:
    """Return the id expression for rows that share a time and sample. The format is persisted."""
    stem = pl.col("sample").replace("", None).fill_null((pl.col("time") // SECOND).cast(pl.String))
    return stem + "~" + (pl.col("turn") + 1).cast(pl.String).str.zfill(6)


def _build_distinct_rows(keys: pl.DataFrame) -> tuple[pl.DataFrame, Ints]:
    """Return the distinct rows in time order, and the row index of each line of `keys`.

    Lines with the same time, sample and tag are separate samples. Their ids come from the time and
    the occurrence index, so that a longer export of the same data gives the same ids.
    """
    if (np.diff(keys["time"].to_numpy()) > 0).all():
        rows = keys.select("time", "sample", turn=pl.lit(0, pl.Int64), id="sample")
        return rows, np.arange(len(keys))
    samples, tags = (factorize(keys[name])[1].fill_null(len(keys)) for name in ("sample", "tag"))
    sample_group = _group_pairs(keys["time"].to_numpy(), samples.to_numpy())[0]
    occurrence = _group_pairs(sample_group, tags.to_numpy())[1]
    row, repeat = _group_pairs(sample_group, occurrence)
    firsts = np.flatnonzero(repeat == 0)
    firsts = firsts[np.argsort(keys["time"].to_numpy()[firsts], kind="stable")]
    sorted_index = np.empty(len(firsts), np.int64)
    sorted_index[row[firsts]] = np.arange(len(firsts))
    tied = pl.Series(np.bincount(sample_group[firsts])[sample_group[firsts]] > 1)
    rows = keys.select("time", "sample")[firsts].with_columns(turn=occurrence[firsts])
    return rows.with_columns(
        id=pl.when(tied).then(build_numbered_id()).otherwise("sample")
    ), sorted_index[row]


def _group_pairs(first: Ints, second: Ints) -> tuple[Ints, Ints]:
    """Return a group number for each (first, second) pair, and its rank within the group."""
    order = np.lexsort([second, first])
    is_start = np.r_[True, (np.diff(first[order]) != 0) | (np.diff(second[order]) != 0)]
    numbers = np.cumsum(is_start) - 1
    group, rank = np.empty_like(order), np.empty_like(order)
    group[order] = numbers
    rank[order] = np.arange(len(order)) - np.flatnonzero(is_start)[numbers]
    return group, rank
