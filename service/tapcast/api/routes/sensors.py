"""Routes to create, describe, tune, delete, export and restore sensors."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from tapcast.api.openapi import describe_request_body
from tapcast.api.routes.dependencies import (
    BLOCKING,
    Name,
    build_attachment_headers,
    get_author,
    get_runtime,
    get_unconditional_author,
    read_body,
    to_json_response,
)
from tapcast.api.routes.exclusions import HeldExclusion, serialize_exclusions
from tapcast.errors import NotFoundError
from tapcast.gateways.payload import check_count, read_json
from tapcast.runtime.activity import RecentRejection
from tapcast.runtime.views import SensorView
from tapcast.schema.events import ModelConfirmed
from tapcast.schema.prediction import Prediction
from tapcast.schema.sensor_names import check_name
from tapcast.schema.spec import Spec, parse_spec
from tapcast.sensor.summary import Summary

router = APIRouter(prefix="/v1", tags=["Sensors"])

_EXPORT_MEDIA_TYPE = "application/x-ndjson"
_MAX_SPEC_VALUES = 20_000  # in a spec's JSON, counted by its commas


@dataclass(frozen=True)
class Description(Summary):
    exclusions: list[HeldExclusion]  # type: ignore[assignment]
    prediction: Prediction
    rejected: list[RecentRejection]


@dataclass(frozen=True)
class Undescribed:
    """A sensor whose data is corrupt, or that this process has not yet loaded."""

    name: str
    spec: dict[str, Any] | None
    damage: str | None


@dataclass(frozen=True)
class Sensors:
    sensors: list[Description | Undescribed]


@dataclass(frozen=True)
class Tuning:
    tuning: bool


@dataclass(frozen=True)
class Restored:
    name: str


@router.get("/sensors", name="sensors", response_model=Sensors, dependencies=BLOCKING)
def list_sensors(request: Request) -> Response:
    """List all sensors, sorted by name."""
    return to_json_response(
        {"sensors": [serialize_view(view) for view in get_runtime(request).list_views()]}
    )


@router.put(
    "/sensors/{name}",
    response_model=Description,
    response_description="Changed, or unchanged",
    responses={201: {"model": Description, "description": "New"}},
    openapi_extra=describe_request_body(
        Spec, example={"inputs": ["blast_temp"], "targets": ["si"]}
    ),
)
async def put_sensor(request: Request, name: Name) -> Response:
    """Create a sensor, or change its spec and keep its data."""
    check_name(name)
    runtime = get_runtime(request)
    async with read_body(request, _parse_spec_body) as spec:
        created = await runtime.put_spec(name, spec, get_author(request))
    return to_json_response(serialize_view(await runtime.get_view(name)), 201 if created else 200)


@router.get("/sensors/{name}", name="sensor", response_model=Description)
async def get_sensor(request: Request, name: Name) -> Response:
    """Get a sensor's spec, counts, skill, health, waiting results and recent rejections."""
    return to_json_response(serialize_view(await get_runtime(request).get_view(name)))


@router.delete("/sensors/{name}", status_code=204)
async def delete_sensor(request: Request, name: Name) -> None:
    """Delete a sensor, with all of its data and records."""
    await get_runtime(request).delete_sensor(name, get_author(request))


@router.delete("/sensors/{name}/", include_in_schema=False)
async def reject_trailing_slash() -> None:
    """Return 404. Clients normalize `…/lab-results/..` to this path, so it must not redirect."""
    raise NotFoundError(
        "nothing was deleted. To delete the sensor, leave out the last slash; "
        "to withdraw the lab result with the id '..', use lab-results/?id=.."
    )


@router.post("/sensors/{name}/tune", name="tune", status_code=202, response_model=Tuning)
async def tune_sensor(request: Request, name: Name) -> Response:
    """Start a tuning run. `tuning` is false if there is nothing to tune."""
    return to_json_response(
        Tuning(await get_runtime(request).request_tuning(name, get_author(request))), 202
    )


@router.post("/sensors/{name}/confirm", name="confirm", response_model=Description)
async def confirm_model(request: Request, name: Name) -> Response:
    """Accept the model that an upgrade of Tapcast has given a frozen sensor."""
    runtime = get_runtime(request)
    await runtime.update_sensor(
        name, lambda sensor, now: sensor.apply_command(ModelConfirmed(now)), get_author(request)
    )
    return to_json_response(serialize_view(await runtime.get_view(name)))


@router.get(
    "/sensors/{name}/export",
    name="export",
    response_class=StreamingResponse,
    responses={200: {"content": {_EXPORT_MEDIA_TYPE: {}}}},
    dependencies=BLOCKING,
)
async def export_sensor(
    request: Request,
    name: Name,
    skip_damaged: Annotated[bool, Query(description="Skip corrupt audit records.")] = False,
) -> Response:
    """Export a sensor with all of its data and records, for `/v1/restore`."""
    chunks = await get_runtime(request).export_sensor(name, skip_damaged=skip_damaged)
    return StreamingResponse(
        chunks, 200, build_attachment_headers(f"{name}.tapcast"), _EXPORT_MEDIA_TYPE
    )


@router.post(
    "/restore",
    name="restore",
    status_code=201,
    response_model=Restored,
    openapi_extra=describe_request_body(bytes, "application/octet-stream"),
)
async def restore_sensor(
    request: Request,
    name: Annotated[str | None, Query(description="Default: its name in the export.")] = None,
) -> Response:
    """Atomically create a sensor from an export. An existing sensor is not replaced."""
    if name is not None:
        check_name(name)
    restored = await get_runtime(request).restore_sensor(
        request.stream(), get_unconditional_author(request), name
    )
    return to_json_response(Restored(restored), 201)


def _parse_spec_body(body: bytes) -> Spec:
    return parse_spec(parse_spec_document(body))


def parse_spec_document(body: bytes) -> Any:
    """Parse the JSON `body`, without validating it. Reject one with too many values."""
    # Without a size limit, Pydantic could report a million validation errors.
    check_count(body.count(b","), "values", _MAX_SPEC_VALUES)
    return read_json(body)


def serialize_view(view: SensorView) -> dict[str, Any] | Undescribed:
    if view.summary is None:
        return Undescribed(
            view.name, view.spec.to_json() if view.spec else None, view.corruption_error
        )
    fields = {key: value for key, value in vars(view.summary).items() if value or key != "horizons"}
    return fields | {
        "exclusions": serialize_exclusions(view.summary),
        "prediction": view.prediction,
        "rejected": view.recent_rejections,
    }
