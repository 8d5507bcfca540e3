"""Routes to read the audit records."""

import asyncio
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import StreamingResponse

from tapcast.api.routes.dependencies import (
    BLOCKING,
    Name,
    build_attachment_headers,
    get_runtime,
    parse_time_bound,
    parse_time_range,
    to_json_response,
)
from tapcast.api.schemas import Page
from tapcast.audit.averages import Period, iter_period_means
from tapcast.audit.horizons import open_horizon_history, parse_horizon
from tapcast.audit.model_versions import find_model_record
from tapcast.audit.period_boundaries import (
    PeriodLocator,
    make_shift_locator,
    make_standard_time_locator,
)
from tapcast.audit.predictions import HistoryGroup, HistoryItem, PredictionHistory
from tapcast.audit.records import read_page
from tapcast.audit.result_search import ResultFilter, search_results
from tapcast.audit.results import LabResult
from tapcast.audit.validity import ResultValidity
from tapcast.errors import BadInputError, NotFoundError
from tapcast.reports import history_csv
from tapcast.schema.audit import CHANGE, Change, ModelRecord
from tapcast.schema.spec import Spec
from tapcast.schema.times import DAY, HOUR, MINUTE, parse_duration
from tapcast.store.base import OPEN_END, OPEN_START, RowKey

router = APIRouter(prefix="/v1/sensors/{name}", tags=["Records"])


@dataclass(frozen=True)
class _RecordQuery:
    spec: Spec
    validity: ResultValidity
    start: int
    end: int
    cursor: RowKey | None
    limit: int
    newest_first: bool


async def _parse_record_query(
    request: Request,
    name: Name,
    start: Annotated[str, Query(alias="from", description="RFC 3339; included.")] = "",
    end: Annotated[str, Query(alias="to", description="RFC 3339; not included.")] = "",
    cursor: Annotated[str, Query(description="The last page's `next`.")] = "",
    limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
    order: Literal["asc", "desc"] = "asc",
) -> _RecordQuery:
    runtime = get_runtime(request)
    spec, validity = await runtime.run_query(
        name, lambda sensor, _: (sensor.spec, ResultValidity.from_history(sensor.history))
    )
    time_range = parse_time_range(start, end, spec)
    if time_range[0] > time_range[1]:
        raise BadInputError("from: must not be after to")
    row_key = _parse_cursor(cursor) if cursor else None
    return _RecordQuery(spec, validity, *time_range, row_key, limit, order == "desc")


RecordQuery = Annotated[_RecordQuery, Depends(_parse_record_query)]


@router.get(
    "/history",
    name="history",
    response_model=Page[HistoryItem] | Page[Period],
    responses={200: {"content": {"text/csv": {}}}},
    dependencies=BLOCKING,
)
def get_history(
    request: Request,
    name: Name,
    query: RecordQuery,
    average: Annotated[str, Query(description="A period such as `1h`, for means.")] = "",
    origin: Annotated[str, Query(description="When a shift starts, such as `06:00`.")] = "",
    form: Annotated[Literal["json", "csv"] | None, Query(alias="format")] = None,
    timezone: Annotated[str, Query(description="The IANA zone of a CSV's times.")] = "",
    horizon: Annotated[str, Query(description="Default: the first; in a CSV, all.")] = "",
) -> Response:
    """Get the issued predictions, with the lab results that followed.

    CSV is not paginated, and is always oldest first.
    """
    store, spec = get_runtime(request).store, query.spec
    selected_horizon = parse_horizon(horizon, spec)
    period = _parse_periods(average, origin, spec.timezone) if average or origin else None

    def iter_groups(
        start: int, end: int, offset: int = selected_horizon
    ) -> Iterator[HistoryGroup[Any]]:
        history = open_horizon_history(store, name, spec, offset, query.validity)
        if period is None:
            return history.iter_groups(start, end)
        return iter_period_means(history, spec, period, start, end)

    start, end = query.start, query.end
    if form == "csv" or (form is None and "text/csv" in request.headers.get("accept", "")):
        horizons = [selected_horizon] if horizon else spec.horizons
        csv_format: history_csv.CsvFormat[Any] = (
            history_csv.AVERAGES if period else history_csv.PREDICTIONS
        )
        chunks = history_csv.iter_csv_chunks(
            {offset: iter_groups(start, end, offset) for offset in horizons},
            csv_format,
            _parse_timezone(timezone),
            with_horizon=len(spec.horizons) > 1,
        )
        first_chunk = next(chunks)  # before the headers are sent, so that an error sets the status
        return StreamingResponse(
            chain([first_chunk], chunks), 200, build_attachment_headers(f"{name}.csv"), "text/csv"
        )
    if not query.newest_first:
        start = max(start, query.cursor.time) if query.cursor else start
        return _build_page_response(*_collect_page_items(iter_groups(start, end), query.limit))
    if period:
        raise BadInputError("order: must be asc with average, got desc")
    end = min(end, query.cursor.time) if query.cursor else end
    page_start = PredictionHistory(store, name, query.validity).find_start_of_last(
        query.limit, start, end
    )
    items, _ = _collect_page_items(
        iter_groups(start if page_start is None else page_start, end), sys.maxsize
    )
    return _build_page_response(items[::-1], None if page_start is None else RowKey(page_start, ""))


@router.get(
    "/lab-results", name="lab_results", response_model=Page[LabResult], dependencies=BLOCKING
)
def list_lab_results(
    request: Request,
    name: Name,
    query: RecordQuery,
    item_id: Annotated[
        str | None, Query(alias="id", description="List only results with this id.")
    ] = None,
    target: Annotated[str | None, Query(description="List only results of this target.")] = None,
    received_from: Annotated[
        str, Query(description="List only results last changed at or after this time.")
    ] = "",
) -> Response:
    """List lab results by sample time, each with the prediction that it was scored against."""
    since = (
        parse_time_bound("received_from", received_from, query.spec, 0) if received_from else None
    )
    results, next_key = search_results(
        get_runtime(request).store,
        name,
        query.validity,
        ResultFilter(item_id, target, since),
        (query.start, query.end),
        query.cursor,
        query.limit,
        newest_first=query.newest_first,
    )
    items = [result.to_lab_result() for result in results]
    return _build_page_response(items, next_key)


@router.get("/changes", name="changes", response_model=Page[Change], dependencies=BLOCKING)
def list_changes(request: Request, name: Name, query: RecordQuery) -> Response:
    """List spec changes, corrections, withdrawals, exclusions and adoptions, by server time."""
    page_options = query.start, query.end, query.cursor, query.limit, query.newest_first
    page = read_page(get_runtime(request).store, name, CHANGE, *page_options)
    return _build_page_response([record.body for record in page.records], page.next)


@router.get("/models/{model_version}", name="model", response_model=ModelRecord)
async def get_model(request: Request, name: Name, model_version: str) -> Response:
    """Get the spec and parameters of a model version."""
    store = get_runtime(request).store
    try:
        body = await asyncio.to_thread(find_model_record, store, name, model_version)
    except NotFoundError:
        # A version created by an upgrade is recorded only at the next write.
        body = await get_runtime(request).run_query(
            name, lambda sensor, now: sensor.version.to_record(now).body
        )
        if body["model_version"] != model_version:
            raise
    return to_json_response(body)


def _collect_page_items(
    groups: Iterator[HistoryGroup[Any]], limit: int
) -> tuple[list[Any], RowKey | None]:
    items: list[Any] = []
    for group in groups:
        if len(items) >= limit:
            return items, RowKey(group.time, "")
        items += group.items
    return items, None


def _build_page_response(items: list[Any], next_key: RowKey | None) -> Response:
    cursor = next_key and f"{next_key.time}:{next_key.key}".encode().hex()
    return to_json_response({"items": items, "next": cursor})


def _parse_cursor(cursor: str) -> RowKey:
    try:
        time, key = bytes.fromhex(cursor).decode().split(":", 1)
        return RowKey(min(max(int(time), OPEN_START), OPEN_END), key)
    except ValueError:
        raise BadInputError("cursor: must be the `next` of a page") from None


def _parse_timezone(name: str) -> ZoneInfo | None:
    try:
        return ZoneInfo(name) if name else None
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise BadInputError(f"timezone: {name[:60]!r} is not an IANA zone") from None


def _parse_periods(text: str, origin: str, zone: str | None) -> PeriodLocator:
    if not text:
        raise BadInputError("origin: needs average, such as average=8h")
    try:
        period = parse_duration(text)
    except BadInputError as error:
        raise BadInputError(f"average: {error}") from None
    if not MINUTE <= period <= 366 * DAY:
        raise BadInputError("average: must be from 1min to 366d")
    if not origin:
        return make_standard_time_locator(period, zone)
    if not (match := re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])(:00)?", origin)):
        raise BadInputError("origin: must be a time of day, such as 06:00")
    if DAY % period and period % DAY:
        raise BadInputError("average: with an origin, it must divide a day or be whole days")
    return make_shift_locator(period, int(match[1]) * HOUR + int(match[2]) * MINUTE, zone)
