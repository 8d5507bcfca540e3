"""History as CSV: one row for each target of an item, and for each further lab result."""

import csv
import heapq
import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from operator import itemgetter
from typing import Any, Final
from zoneinfo import ZoneInfo

from tapcast.audit.averages import Period
from tapcast.audit.predictions import HistoryGroup, HistoryItem, list_reason_codes
from tapcast.schema.times import format_duration
from tapcast.sensor.scoring.baselines import LABELS
from tapcast.tables.csv_escaping import escape_formula

_ROWS_PER_CHUNK = 1000  # of a streamed response
_FLAGS: Final = ("suspect", "withdrawn", "out_of_range", "scored")
_BASELINES = [f"baseline_{label}" for label in LABELS]
_TIME_COLUMNS = frozenset({"time", "until", "result_time", "issued_at"})


type _Row = dict[str, Any]  # by column; other keys are ignored


@dataclass(frozen=True)
class CsvFormat[Item]:
    """A CSV file's columns, and the function that converts an item to rows."""

    columns: list[str]
    to_rows: Callable[[Item], Iterator[_Row]]


def _iter_prediction_rows(item: HistoryItem) -> Iterator[_Row]:
    for target in dict.fromkeys(
        [*item["targets"], *(lab_result["target"] for lab_result in item["results"])]
    ):
        predicted: Mapping[str, object] = item["targets"].get(target) or {}
        row: _Row = {
            **item,
            "time": item["for_time"],
            "target": target,
            "status": None,
            **predicted,
        }
        row |= {
            "predicted": predicted.get("value"),
            "reasons": " ".join(list_reason_codes(item, target)),
        }
        results = [lab_result for lab_result in item["results"] if lab_result["target"] == target]
        for result in results:
            baselines = result["predicted"].get("baselines", ()) if result["predicted"] else ()
            yield row | {
                "actual": None if result["withdrawn"] else result["value"],
                "qualifier": result.get("qualifier"),
                "reporting_limit": result.get("reporting_limit"),
                "result_id": result["id"],
                "result_time": result["time"],
                **{flag: int(result[flag]) for flag in _FLAGS},
                **dict(zip(_BASELINES, baselines, strict=False)),
            }
        if not results:
            yield row


def _iter_average_rows(item: Period) -> Iterator[_Row]:
    for target, means in item["targets"].items():
        joined_lists = {key: " ".join(means[key]) for key in ("reasons", "model_versions")}
        yield {**item, "target": target, "predicted": means["value"], **means, **joined_lists}


PREDICTIONS = CsvFormat(
    [
        *("time", "id", "target", "predicted", "lower", "upper", "status", "reasons"),
        *("actual", "result_id", "result_time", "suspect", "withdrawn", "out_of_range"),
        *("source", "issued_at", "model_version", "scored"),
        *_BASELINES,
        *("qualifier", "reporting_limit"),
    ],
    _iter_prediction_rows,
)
AVERAGES = CsvFormat(
    [
        *("time", "until", "target", "predicted", "lower", "upper"),
        *("valid_share", "good_share", "lab_mean", "lab_results", "reasons", "model_versions"),
    ],
    _iter_average_rows,
)


def iter_csv_chunks[Item](
    groups_by_horizon: Mapping[int, Iterable[HistoryGroup[Item]]],
    csv_format: CsvFormat[Item],
    zone: ZoneInfo | None,
    *,
    with_horizon: bool,
) -> Iterator[bytes]:
    """Yield the groups as CSV chunks, in time order. `with_horizon` adds a `horizon` column.

    Times are in UTC, or in `zone` with its offset.
    """

    def format_cell(row: _Row, column: str) -> object:
        if zone and column in _TIME_COLUMNS and row.get(column):
            return datetime.fromisoformat(row[column]).astimezone(zone).isoformat()
        return _escape_formula(row.get(column))

    def iter_timed_rows(horizon: int) -> Iterator[tuple[int, list[object]]]:
        horizon_cells = [_escape_formula(format_duration(horizon))] if with_horizon else []
        for group in groups_by_horizon[horizon]:
            for item in group.items:
                for row in csv_format.to_rows(item):
                    cells = [format_cell(row, column) for column in csv_format.columns]
                    yield group.time, cells + horizon_cells

    timed_rows = heapq.merge(*map(iter_timed_rows, groups_by_horizon), key=itemgetter(0))
    rows = (cells for _, cells in timed_rows)
    header = [*csv_format.columns, "horizon"] if with_horizon else csv_format.columns
    first_chunk = _format_csv([header, *islice(rows, _ROWS_PER_CHUNK)])
    # Excel needs a BOM to read non-ASCII text. ASCII files omit it, as it breaks some parsers.
    yield first_chunk.encode("utf-8" if first_chunk.isascii() else "utf-8-sig")
    while text := _format_csv(islice(rows, _ROWS_PER_CHUNK)):
        yield text.encode()


def _format_csv(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def _escape_formula(cell: object) -> object:
    return escape_formula(cell) if isinstance(cell, str) else cell
