"""Splitting of a table in which each tag has its own time column."""

import re
from dataclasses import replace
from itertools import pairwise

from tapcast.tables.names import normalize_name
from tapcast.tables.parsing.header import is_unnamed
from tapcast.tables.parsing.table import Table
from tapcast.tables.parsing.time_candidates import is_time_name
from tapcast.tables.parsing.timestamps import TIME_NAME

_MIN_LENGTH_RATIO = 0.9  # shortest / longest time column, below which their lengths differ

# time column names, and the table of those and their value columns
TagTable = tuple[list[str], Table]


def split_by_time_column(table: Table, candidates: list[list[str]]) -> list[TagTable]:
    """Return one subtable per time candidate, or [] unless each belongs to a separate tag."""
    names = list(table.columns)
    starts = [min(map(names.index, times)) for times in candidates]
    if len(starts) < 2 or starts != sorted(set(starts)):
        return []
    # A tag's name may fill the column before its time.
    tags = [_get_constant_text(table, names[start - 1]) if start else None for start in starts]
    tagged = len(set(tags) - {None}) == len(tags)
    edges = [0, *(start - tagged for start in starts[1:]), len(names)]
    groups = [names[start:stop] for start, stop in pairwise(edges)]
    values = [
        [name for name in group[group.index(times[0]) :] if name not in times]
        for times, group in zip(candidates, groups, strict=True)
        if set(times) <= set(group)
    ]
    if len(values) < len(groups) or not all(values):
        return []
    # Or it may head its time column, beside values with no name.
    if not tagged and all(is_unnamed(value_names[0]) for value_names in values):
        tags = [times[0] for times in candidates]
        tagged = not any(is_time_name(times[0]) or is_unnamed(times[0]) for times in candidates)
    if not (
        tagged or _has_matching_names(candidates, values) or _has_unequal_lengths(table, candidates)
    ):
        return []
    subtables = []
    for times, group, value_names, tag in zip(candidates, groups, values, tags, strict=True):
        new_names = {tag: f"{tag} time", value_names[0]: tag} if tagged else {}
        columns = {new_names.get(name) or name: table.columns[name] for name in group}
        subtable = replace(table, columns=columns)
        subtables.append(
            (
                [new_names.get(name) or name for name in times],
                subtable[subtable.compute_nonempty_mask()],
            )
        )
    return subtables


def _get_constant_text(table: Table, name: str) -> str | None:
    texts = table.columns[name].text.drop_nulls().unique()
    return texts[0] if len(texts) == 1 and re.search(r"[^\W\d]", texts[0]) else None


def _has_matching_names(candidates: list[list[str]], values: list[list[str]]) -> bool:
    """Return True if the time columns share a name, or each is named after its value column."""
    stems = [
        re.sub(rf"timestamp|{TIME_NAME}|column|[\W_]", "", normalize_name(t[0])) for t in candidates
    ]
    return len({re.sub(r"\d", "", stem) for stem in stems}) == 1 or all(
        stem and stem in re.sub(r"[\W_]", "", normalize_name(value_names[0]))
        for stem, value_names in zip(stems, values, strict=True)
    )


def _has_unequal_lengths(table: Table, candidates: list[list[str]]) -> bool:
    columns = [table.columns[times[-1]] for times in candidates]
    counts = [cells.count for cells in columns]
    return all(cells.is_packed for cells in columns) and min(counts) < _MIN_LENGTH_RATIO * max(
        counts
    )
