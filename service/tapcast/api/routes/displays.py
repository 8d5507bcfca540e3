"""Routes for operator displays: trend data, and the check of a manually entered result."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from tapcast.api.openapi import describe_request_body
from tapcast.api.routes.dependencies import BLOCKING, Name, get_runtime, read_body, to_json_response
from tapcast.api.routes.records import RecordQuery
from tapcast.api.schemas import NewItem
from tapcast.audit.entry_check import EntryCheck, ManualEntry, check_entry, resolve_entry
from tapcast.audit.predictions import PredictionHistory
from tapcast.audit.trend import Trend, build_trend
from tapcast.errors import BadInputError
from tapcast.gateways.payload import read_json
from tapcast.schema.items import check_items
from tapcast.schema.suggestions import format_suggestion
from tapcast.sensor.sensor import Sensor
from tapcast.store.base import OPEN_END, OPEN_START

router = APIRouter(prefix="/v1/sensors/{name}")


@router.get("/trend", response_model=Trend, tags=["Records"], dependencies=BLOCKING)
def get_trend(
    request: Request,
    name: Name,
    query: RecordQuery,
    target: Annotated[str, Query(description="Default: the first target.")] = "",
) -> Response:
    """Get up to `limit` issued predictions, and as many lab results, from `from` to `to`."""
    targets = query.spec.targets
    if (target := target or next(iter(targets))) not in targets:
        raise BadInputError(
            f"target: {target[:60]!r} is unknown{format_suggestion(target, targets)}"
        )
    if query.start == OPEN_START or query.end == OPEN_END:
        raise BadInputError("from, to: both are required for a trend")
    history = PredictionHistory(get_runtime(request).store, name, query.validity)
    return to_json_response(
        build_trend(history, target, query.start, query.end, max(query.limit, 2))
    )


@router.post(
    "/lab-results/check",
    response_model=EntryCheck,
    tags=["Data"],
    openapi_extra=describe_request_body(NewItem),
)
async def check_lab_result(request: Request, name: Name) -> Response:
    """Check a lab result without storing it.

    Returns the results that it would replace or duplicate, and the predictions that it is far from.
    """

    def resolve_item(sensor: Sensor, now: int) -> ManualEntry:
        batch, rejected = check_items([item], sensor.spec, lab=True)
        if rejected:
            raise BadInputError(rejected[0].reason)
        return resolve_entry(sensor, now, batch)

    runtime = get_runtime(request)
    async with read_body(request, read_json) as item:
        entry = await runtime.run_query(name, resolve_item)
    return to_json_response(await asyncio.to_thread(check_entry, runtime.store, name, entry))
