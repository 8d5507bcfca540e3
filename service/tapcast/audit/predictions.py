"""Predictions as issued, each with the lab results that were scored against it."""

import heapq
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from tapcast.audit.records import read_page, read_records
from tapcast.audit.results import JoinedResult, LabResult, read_joined_results
from tapcast.audit.validity import ResultValidity
from tapcast.schema.audit import (
    PREDICTION,
    RESULT,
    EstimateFields,
    Predicted,
    PredictionBody,
    PredictionFields,
    Record,
    RecordKind,
    Source,
)
from tapcast.schema.prediction import Status, get_worst_status
from tapcast.store.base import OPEN_START, Store

_ITEM_KINDS: tuple[RecordKind[Any], ...] = (PREDICTION, RESULT)
_get_time = attrgetter("time")

REPLAYED = "replayed"  # the reason code of a prediction made afterwards, for loaded history


class HistoryItem(PredictionFields):
    """A prediction as issued, with the lab results that followed."""

    issued_at: str | None
    source: Source | None
    model_version: str | None
    status: Status | None
    results: list[LabResult]


@dataclass(frozen=True)
class HistoryGroup[Item = HistoryItem]:
    """The history items with one timestamp. Pagination never splits a group."""

    time: int
    items: list[Item]


class PredictionHistory:
    """Reads one sensor's predictions at its first horizon, with their lab results."""

    _horizon_text: str | None = None  # as in score records

    def __init__(self, store: Store, name: str, validity: ResultValidity) -> None:
        self._store, self._name, self._validity = store, name, validity

    def iter_groups(self, start: int, end: int) -> Iterator[HistoryGroup]:
        """Yield the groups in [start, end), oldest first, with their lab results attached."""
        entries: Iterator[Record[PredictionBody] | JoinedResult] = heapq.merge(
            self._read_predictions(start, end),
            read_joined_results(self._store, self._name, self._validity, start, end),
            key=_get_time,
        )
        previous_group: HistoryGroup = HistoryGroup(start, [])
        for time, simultaneous_entries in itertools.groupby(entries, _get_time):
            items: list[HistoryItem] = []
            results: list[LabResult] = []
            for entry in simultaneous_entries:
                if isinstance(entry, JoinedResult):
                    results.append(entry.to_lab_result(self._horizon_text))
                else:
                    items.append({**entry.body, "results": []})
            if not results or self._attach_results(results, items, previous_group.items[-1:]):
                if previous_group.items:
                    yield previous_group
                previous_group = HistoryGroup(time, items)
        if previous_group.items:
            yield previous_group

    def find_start_of_last(self, count: int, start: int, end: int) -> int | None:
        """Return the start time of about the last `count` items before `end`.

        Return None if [start, end) has at most `count` items.
        """
        pages = [
            read_page(self._store, self._name, kind, start, end, None, count + 1, newest_first=True)
            for kind in _ITEM_KINDS
        ]
        times = sorted((record.time for page in pages for record in page.records), reverse=True)
        return times[count - 1] if len(times) > count else None

    def find_lookback_start(self, count: int, time: int) -> int:
        """Return the time about `count` items before `time`, or OPEN_START."""
        start = self.find_start_of_last(count, OPEN_START, time)
        return OPEN_START if start is None else start

    def find_time_range(self) -> tuple[int, int] | None:
        """Return the times of the first and last prediction or result, or None if there is none."""
        pages = [
            read_page(self._store, self._name, kind, limit=1, newest_first=newest_first)
            for kind in _ITEM_KINDS
            for newest_first in (False, True)
        ]
        times = [record.time for page in pages for record in page.records]
        return (min(times), max(times)) if times else None

    def _read_predictions(self, start: int, end: int) -> Iterator[Record[PredictionBody]]:
        return read_records(self._store, self._name, PREDICTION, start, end)

    def _attach_results(
        self, results: list[LabResult], items: list[HistoryItem], earlier: list[HistoryItem]
    ) -> bool:
        """Attach `results` to their items in `items` or `earlier`, extending `items` as needed.

        Return True if this timestamp starts a new group.
        """
        item_by_sample = {(_get_prediction_key(item), item["id"]): item for item in items}
        item_by_prediction = {_get_prediction_key(item): item for item in (*earlier, *items)}
        matches = []
        for result in results:
            key = _get_prediction_key(result["predicted"])
            item = item_by_sample.get((key, result["id"])) or item_by_prediction.get(key)
            matches.append((result, key, item))
        # A new group may start a page, so its results must not attach to the previous group.
        starts_group = bool(items) or any(item is None for _, _, item in matches)
        for result, key, item in matches:
            if item is None or (starts_group and earlier and item is earlier[0]):
                item = item_by_sample.get((key, result["id"]))
            if item is None:
                item = item_by_sample[key, result["id"]] = self._build_placeholder_item(result)
                items.append(item)
            if (predicted := result["predicted"]) and result["target"] not in item["targets"]:
                item["targets"][result["target"]] = {
                    "value": predicted["value"],
                    "lower": predicted["lower"],
                    "upper": predicted["upper"],
                    "status": predicted["status"],
                }
                estimates = item["targets"].values()
                item["status"] = get_worst_status(estimate["status"] for estimate in estimates)
            item["results"].append(result)
        return starts_group

    def _build_placeholder_item(self, result: LabResult) -> HistoryItem:
        """Build an item for a `result` whose prediction is replayed, unavailable or absent."""
        predicted = result["predicted"]
        return {
            "sensor": self._name,
            "id": result["id"],
            "time": None,
            "for_time": predicted["for_time"] if predicted else result["time"],
            "issued_at": predicted["issued_at"] if predicted else None,
            "source": predicted["source"] if predicted else None,
            "model_version": predicted["model_version"] if predicted else None,
            "status": None,
            "reasons": [],
            "targets": {},
            "results": [],
        }


def select_target_items(group: HistoryGroup, target: str) -> list[HistoryItem]:
    return [item for item in group.items if target in item["targets"]]


def get_valid_interval(estimate: EstimateFields) -> tuple[float, float, float] | None:
    """Return (value, lower, upper), or None if there is no value or the status is `bad`."""
    value, lower, upper = estimate["value"], estimate["lower"], estimate["upper"]
    if value is None or lower is None or upper is None or estimate["status"] == "bad":
        return None
    return value, lower, upper


def get_live_interval(item: HistoryItem, target: str) -> tuple[float, float, float] | None:
    """Return the interval that counts in availability, means and excursions, or None.

    A replayed prediction never counts, because it was not available at the time.
    """
    return get_valid_interval(item["targets"][target]) if item["source"] == "live" else None


def list_reason_codes(item: HistoryItem, target: str) -> list[str]:
    if item["source"] == "replay":
        return [REPLAYED]
    codes = (reason["code"] for reason in item["reasons"] if reason.get("target") in (None, target))
    return list(dict.fromkeys(codes))


def _get_prediction_key(prediction: HistoryItem | Predicted | None) -> tuple[str | None, ...]:
    return (prediction["for_time"], prediction["source"]) if prediction else (None, None)
