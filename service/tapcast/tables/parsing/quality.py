"""Detection of quality columns, and of the codes in them that mean good."""

import re

import polars as pl

from tapcast.tables.missing_options import MissingOptionError
from tapcast.tables.names import normalize_name
from tapcast.tables.option_names import format_option
from tapcast.tables.options import FileOptions
from tapcast.tables.parsing.columns import Column
from tapcast.tables.parsing.numbers import match_values
from tapcast.tables.parsing.table import Table
from tapcast.tables.summary import TableSummary, format_truncated_list
from tapcast_solvers.samples import Bools

_GOOD_WORDS = r"good.*|ok|valid|好|良好|正常|有效"
_BAD_WORDS = r"bad.*|invalid|uncertain.*|questionable|suspect|missing|坏|无效"
# Words, OPC DA's 192 and 216, and HJ 212's N. Other numbers differ between makers:
# 0 is good in OPC UA and bad in WinCC.
_GOOD = rf"^({_GOOD_WORDS}|true|normal|n|192|216|0xc0)$"

_UNAMBIGUOUS_NAME = r"quality|qual|validity|flag|质量码|标记"
# These names may also be equipment states, so the cell values must confirm them.
_AMBIGUOUS_NAME = r"status|state|qc|qa|q|valid|质量|状态"
_NAME = (
    rf"(?:(?:data|opc|qa|qc)[ _/]?)?({_UNAMBIGUOUS_NAME}|{_AMBIGUOUS_NAME})"
    r"(?:[ _]?(?:name|code|flag|text))?"
)
# Under these names true means good. Under others, such as "Flag", it may as well mean bad.
_TRUE_IS_GOOD = r"(qual|quality|(?<!in)valid|validity|good|ok|质量|质量码|有效)\W*$"
_DUPLICATE_SUFFIX = r"(?: \(column \d+\)|[._]?\d+)?"  # added to a repeated column name
_MAX_CODES = 12  # in a quality column


def find_long_form_quality_column(others: Table) -> str | None:
    """Return the quality column among `others`, the columns besides tag, time and value."""
    columns = others.columns.items()
    candidates = [
        *(name for name, _ in columns if re.fullmatch(_UNAMBIGUOUS_NAME, normalize_name(name))),
        *(name for name, cells in columns if _has_quality_codes(cells)),
        *(
            name
            for name, cells in columns
            if re.fullmatch(_NAME, normalize_name(name))
            and 1 < cells.labels.drop_nulls().n_unique() <= _MAX_CODES
        ),
    ]
    return next(iter(candidates), None)


def map_quality_columns(table: Table) -> dict[str, str]:
    """Map each value column of a wide table to its quality column, if it has one.

    "T1 Quality" applies to T1. A generic "Status" applies to the columns since the previous generic
    one, or to the whole row if it is the only one.
    """
    names = list(table.columns)
    stems = {
        re.sub(r"[ _.-]+(value|val|avg|rtd)$", "", normalize_name(name)): name for name in names
    }
    specific_columns, generic_columns = {}, []
    for name, cells in table.columns.items():
        after = re.fullmatch(rf"(?P<stem>.+?)[ _.(-]+(?P<word>{_NAME})\)?", normalize_name(name))
        before = re.fullmatch(rf"(?P<word>{_NAME})[ _.(-]+(?P<stem>.+?)\)?", normalize_name(name))
        if match := next((m for m in (after, before) if m and m["stem"] in stems), None):
            if (
                match is after and re.fullmatch(_UNAMBIGUOUS_NAME, match["word"])
            ) or _has_quality_codes(cells):
                specific_columns[stems[match["stem"]]] = name
        elif re.fullmatch(_NAME + _DUPLICATE_SUFFIX, normalize_name(name)) and _has_quality_codes(
            cells
        ):
            generic_columns.append(name)
    shared, quality_column = {}, generic_columns[0] if len(generic_columns) == 1 else None
    for name in reversed(names):
        if name in generic_columns:
            quality_column = name
        elif quality_column and name not in specific_columns.values():
            shared[name] = quality_column
    return dict(reversed(shared.items())) | specific_columns


def _has_quality_codes(cells: Column) -> bool:
    sample = cells.sample().labels.str.to_lowercase()
    return 2 * sample.str.contains(f"^({_GOOD_WORDS}|{_BAD_WORDS}|192)$").sum() > len(sample)


def _has_ambiguous_codes(name: str, codes: set[str]) -> bool:
    """Return True if the lower-case `codes` of column `name` may mean either good or bad."""
    if re.search(_TRUE_IS_GOOD, normalize_name(name)):
        return codes == {"n"}  # "no", or HJ 212's "normal"
    return not codes.isdisjoint({"true", "false"})


def compute_good_mask(
    name: str, column: Column, options: FileOptions, summary: TableSummary
) -> Bools:
    """Return a mask of the rows whose quality in `column` is good or empty."""
    cells = column.labels
    distinct = cells.drop_nulls().unique().sort()
    text = distinct.str.to_lowercase().str.replace(r"[.,]0+$", "")
    is_standard_good = text.str.contains(_GOOD)
    if "y" in text or "yes" in text:  # in a Y/N column, N means "no" rather than HJ 212's "normal"
        is_standard_good &= text != "n"
    good = distinct.filter(
        match_values(distinct, options.good) if options.good else is_standard_good
    )
    all_bad = not options.good and text.str.contains(f"^({_BAD_WORDS}|false)$").all()
    is_ambiguous = not options.good and _has_ambiguous_codes(name, set(text))
    if is_ambiguous or (len(distinct) and not len(good) and not all_bad):
        counts = cells.drop_nulls().rename("quality").value_counts()
        counts = counts.sort("count", "quality", descending=True)
        value_summary = format_truncated_list(
            f"{value} ({count:,} times)" for value, count in counts.iter_rows()
        )
        raise MissingOptionError(
            f"{summary.source}: {name} holds {value_summary}; say which is good with "
            f"{format_option('good')}, or "
            f"that it is no quality with {format_option('ignore', name)}",
            good=(counts["quality"][0],),
        )
    if len(good) and not options.good:
        summary.assumptions.append(
            f"the good quality is {format_truncated_list(good)}; {format_option('good')} changes "
            "that"
        )
    return cells.is_in(good.implode()).fill_null(True).cast(pl.Boolean).to_numpy()
