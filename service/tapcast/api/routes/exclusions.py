"""Routes to exclude an input or a period from training."""

import hashlib
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from tapcast.api.openapi import describe_request_body
from tapcast.api.routes.dependencies import (
    Name,
    get_author,
    get_runtime,
    parse_time_parameter,
    read_body,
    to_json_response,
    validate_document,
)
from tapcast.api.schemas import Time
from tapcast.gateways.payload import read_json
from tapcast.schema.events import Exclusion, ExclusionAdded, ExclusionLifted
from tapcast.sensor.sensor import Sensor
from tapcast.sensor.summary import Summary

router = APIRouter(prefix="/v1/sensors/{name}/exclusions", tags=["Data"])


class NewExclusion(BaseModel):
    """An input or a period to exclude from training."""

    model_config = ConfigDict(extra="forbid")

    input: str | None = Field(None, description="If omitted, all data of the period is excluded.")
    start: Time = Field(alias="from")
    end: Time | None = Field(
        None, alias="to", description="If omitted, the exclusion lasts until it is lifted."
    )
    note: str | None = Field(None, max_length=1000)


class HeldExclusion(NewExclusion):
    """An active exclusion, with the id used to lift it."""

    id: str


class Exclusions(BaseModel):
    exclusions: list[HeldExclusion]


@router.post(
    "",
    name="exclude",
    status_code=201,
    response_model=HeldExclusion,
    openapi_extra=describe_request_body(NewExclusion),
)
async def create_exclusion(request: Request, name: Name) -> Response:
    """Exclude one input, or all data of a period, from training. The data is kept."""
    async with read_body(request, read_json) as body:
        new_exclusion = validate_document(NewExclusion, body)

    def add_exclusion(sensor: Sensor, now: int) -> dict[str, Any]:
        zone = sensor.spec.timezone
        start = parse_time_parameter("from", new_exclusion.start, zone)
        end = (
            None
            if new_exclusion.end is None
            else parse_time_parameter("to", new_exclusion.end, zone)
        )
        # The id is a hash of the input and period, which makes the request idempotent.
        key = hashlib.sha256(repr((new_exclusion.input, start, end)).encode()).hexdigest()[:12]
        sensor.apply_command(
            ExclusionAdded(
                Exclusion(key, new_exclusion.input, start, end, new_exclusion.note or ""), now
            )
        )
        return next(
            entry for entry in serialize_exclusions(sensor.describe(now)) if entry["id"] == key
        )

    return to_json_response(
        await get_runtime(request).update_sensor(name, add_exclusion, get_author(request)), 201
    )


@router.get("", name="exclusions", response_model=Exclusions)
async def list_exclusions(request: Request, name: Name) -> Response:
    """List the active exclusions."""
    summary = await get_runtime(request).run_query(name, Sensor.describe)
    return to_json_response({"exclusions": serialize_exclusions(summary)})


@router.delete("/{exclusion}", name="lift", status_code=204)
async def delete_exclusion(request: Request, name: Name, exclusion: str) -> None:
    """Lift an exclusion by its id, so that its data is used for training again."""
    await get_runtime(request).update_sensor(
        name,
        lambda sensor, now: sensor.apply_command(ExclusionLifted(exclusion, now)),
        get_author(request),
    )


def serialize_exclusions(summary: Summary) -> list[dict[str, Any]]:
    return [
        {
            "id": entry.id,
            "input": entry.input,
            "from": entry.start,
            "to": entry.end,
            "note": entry.note,
        }
        for entry in summary.exclusions
    ]
