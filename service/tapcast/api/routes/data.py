"""Routes to write readings and lab results, and to withdraw lab results."""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request, Response

from tapcast.api.openapi import describe_request_body
from tapcast.api.routes.dependencies import (
    DirectRoute,
    Name,
    get_author,
    get_runtime,
    read_body,
    to_json_response,
)
from tapcast.api.schemas import NewItem
from tapcast.errors import BadInputError, ConflictError
from tapcast.gateways.payload import check_count, read_json
from tapcast.schema.events import ResultWithdrawn
from tapcast.sensor.etags import is_current_result_etag, is_result_etag
from tapcast.sensor.sensor import Receipt, Sensor

router = APIRouter(prefix="/v1/sensors/{name}", tags=["Data"], route_class=DirectRoute)


@router.post(
    "/readings",
    name="readings",
    response_model=Receipt,
    openapi_extra=describe_request_body(NewItem | list[NewItem]),
)
async def write_readings(request: Request, name: Name) -> Response:
    """Store one reading or an array. Returns 200 even if some are rejected."""
    async with read_body(request, _parse_items) as items:
        return to_json_response(
            await get_runtime(request).writer.write_items(
                name, items, lab=False, author=get_author(request)
            )
        )


@router.post(
    "/lab-results",
    name="send_lab_results",
    response_model=Receipt,
    openapi_extra=describe_request_body(NewItem | list[NewItem]),
)
async def write_lab_results(request: Request, name: Name) -> Response:
    """Store one lab result or an array. Returns 200 even if some are rejected."""
    async with read_body(request, _parse_items) as items:
        return to_json_response(
            await get_runtime(request).writer.write_items(
                name, items, lab=True, author=get_author(request)
            )
        )


@router.delete("/lab-results/{key:path}", name="withdraw", status_code=204)
async def withdraw_lab_result(
    request: Request,
    name: Name,
    key: Annotated[str, Path(description="The lab result's id or sample time.")],
    target: Annotated[str | None, Query(description="Only this target's value.")] = None,
    item_id: Annotated[
        str | None,
        Query(
            alias="id",
            description="With a time: only the result with this id. With no key: the key.",
        ),
    ] = None,
) -> Response:
    """Withdraw an incorrect lab result. It remains in the audit record."""
    if not key and item_id:  # for an id such as "..", which a browser cannot put in a path
        key, item_id = item_id, None
    author = get_author(request)
    result_etags = [etag for etag in author.if_match if is_result_etag(etag)]

    def withdraw_result(sensor: Sensor, now: int) -> None:
        sensor.apply_command(ResultWithdrawn(key, now, target, item_id))
        # A reused id can select a newer result than the one that was read. An error discards the
        # event.
        results = sensor.history.results
        if (
            result_etags
            and sensor.has_changes
            and all(is_current_result_etag(results, etag) for etag in result_etags)
        ):
            raise ConflictError(
                f"if_match: {key[:60]!r} selects another lab result than the etag's; give its time"
            )

    await get_runtime(request).update_sensor(name, withdraw_result, author)
    return Response(status_code=204)


def _parse_items(body: bytes) -> list[Any]:
    items = read_json(body)
    if not isinstance(items, dict | list):
        raise BadInputError('the body must be an item such as {"values": {...}}, or an array')
    if isinstance(items, dict):
        return [items]
    check_count(len(items), "items")
    return items
