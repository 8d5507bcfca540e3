"""Search the audit records for lab results by id, target and time of receipt."""

from collections.abc import Callable
from dataclasses import dataclass

from tapcast.audit.records import RecordPage, read_page, read_records
from tapcast.audit.results import JoinedResult, drop_collapsed, join_scores
from tapcast.audit.validity import ResultValidity
from tapcast.schema.audit import RESULT, SCORE, Record, ResultBody
from tapcast.schema.times import parse_time
from tapcast.store.base import RowKey, Store

_MAX_SCANNED_RECORDS = 50_000  # per page, which may then be short or empty
_SCAN_BATCH_SIZE = 1000


@dataclass(frozen=True)
class ResultFilter:
    """Criteria for lab results. None matches any value."""

    id: str | None = None
    target: str | None = None
    received_from: int | None = None

    def matches(self, body: ResultBody) -> bool:
        return (
            self.id in (None, body["id"] or "")
            and self.target in (None, body["target"])
            and (
                self.received_from is None or parse_time(body["received_at"]) >= self.received_from
            )
        )


def search_results(
    store: Store,
    name: str,
    validity: ResultValidity,
    result_filter: ResultFilter,
    time_range: tuple[int, int],
    cursor: RowKey | None,
    limit: int,
    *,
    newest_first: bool,
) -> tuple[list[JoinedResult], RowKey | None]:
    """Return up to `limit` matching results with their scores, and the next page's cursor."""

    def read_result_page(cursor: RowKey | None, limit: int) -> RecordPage[ResultBody]:
        page = read_page(store, name, RESULT, *time_range, cursor, limit, newest_first)
        return RecordPage(list(drop_collapsed(page.records)), page.next)

    page = _filter_pages(read_result_page, result_filter, cursor, limit)
    if not page.records:
        return [], page.next
    step = -1 if newest_first else 1
    results = page.records[::step]
    scores = read_records(store, name, SCORE, results[0].time, results[-1].time + 1)
    return list(join_scores(results, scores, validity))[::step], page.next


def _filter_pages(
    read_page: Callable[[RowKey | None, int], RecordPage[ResultBody]],
    result_filter: ResultFilter,
    cursor: RowKey | None,
    limit: int,
) -> RecordPage[ResultBody]:
    """Return a page of up to `limit` matches. `read_page(cursor, limit)` supplies records."""
    if result_filter == ResultFilter():
        return read_page(cursor, limit)
    matches: list[Record[ResultBody]] = []
    for _ in range(_MAX_SCANNED_RECORDS // _SCAN_BATCH_SIZE):
        page = read_page(cursor, _SCAN_BATCH_SIZE)
        for count, record in enumerate(page.records, 1):
            if result_filter.matches(record.body):
                matches.append(record)
            if len(matches) == limit:
                return RecordPage(matches, read_page(cursor, count).next)
        if (cursor := page.next) is None:
            break
    return RecordPage(matches, cursor)
