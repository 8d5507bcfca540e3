"""Routes for model versions and the challenger."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from tapcast.api.openapi import describe_request_body
from tapcast.api.routes.dependencies import (
    BLOCKING,
    Name,
    get_author,
    get_runtime,
    parse_time_range,
    read_body,
    to_json_response,
)
from tapcast.api.routes.sensors import Description, parse_spec_document, serialize_view
from tapcast.audit.model_versions import ServedVersion, list_versions
from tapcast.audit.validity import ResultValidity
from tapcast.schema.prediction import Prediction
from tapcast.schema.prediction import Query as PredictionQuery
from tapcast.schema.times import format_duration, format_time
from tapcast.sensor.registry.challenger_comparison import PairedScores
from tapcast.sensor.sensor import Sensor

router = APIRouter(prefix="/v1/sensors/{name}", tags=["Versions"])


@dataclass(frozen=True)
class Versions:
    items: list[ServedVersion]
    next: None = None


@dataclass(frozen=True)
class ChallengerDescription:
    """A challenger, and how it compares with the live model."""

    spec: dict[str, Any]
    model_version: str
    started_at: str
    tuning: bool
    targets: dict[str, PairedScores]  # at the first horizon
    horizons: dict[str, dict[str, PairedScores]]  # the later ones
    prediction: Prediction
    etag: str


@router.get("/models", name="models", response_model=Versions, dependencies=BLOCKING)
async def list_models(
    request: Request,
    name: Name,
    start: Annotated[
        str, Query(alias="from", description="Score only results sampled at or after this time.")
    ] = "",
    end: Annotated[
        str, Query(alias="to", description="Score only results sampled before this time.")
    ] = "",
) -> Response:
    """List model versions, newest first, with the periods they served and their live scores."""
    runtime = get_runtime(request)
    spec, validity, live = await runtime.run_query(
        name,
        lambda sensor, now: (
            sensor.spec,
            ResultValidity.from_history(sensor.history),
            sensor.version.to_record(now).body,
        ),
    )
    time_range = parse_time_range(start, end, spec)
    return to_json_response(
        Versions(
            await run_in_threadpool(list_versions, runtime.store, name, validity, live, *time_range)
        )
    )


@router.post("/models/{model_version}/activate", name="activate", response_model=Description)
async def activate_model(request: Request, name: Name, model_version: str) -> Response:
    """Reactivate a model version's spec and parameters."""
    runtime = get_runtime(request)
    await runtime.activate_version(name, model_version, get_author(request))
    return to_json_response(serialize_view(await runtime.get_view(name)))


@router.put(
    "/challenger",
    response_model=ChallengerDescription,
    openapi_extra=describe_request_body(dict[str, Any], example={"window": 2000}),
)
async def put_challenger(request: Request, name: Name) -> Response:
    """Start a challenger from the spec keys that differ, replacing any existing one."""
    runtime = get_runtime(request)
    async with read_body(request, parse_spec_document) as changes:
        await runtime.start_challenger(name, changes, get_author(request))
    return to_json_response(await runtime.run_query(name, _describe_challenger))


@router.get("/challenger", name="challenger", response_model=ChallengerDescription)
async def get_challenger(request: Request, name: Name) -> Response:
    """Get the challenger's paired scores, gain and verdict against the live model."""
    return to_json_response(await get_runtime(request).run_query(name, _describe_challenger))


@router.delete("/challenger", status_code=204)
async def end_challenger(request: Request, name: Name) -> None:
    """End the challenger. Its final scores remain in the record of changes."""
    await get_runtime(request).end_challenger(name, get_author(request))


@router.post("/challenger/promote", name="promote", response_model=Description)
async def promote_challenger(request: Request, name: Name) -> Response:
    """Make the challenger the live model, keeping its scores and intervals."""
    runtime = get_runtime(request)
    await runtime.promote_challenger(name, get_author(request))
    return to_json_response(serialize_view(await runtime.get_view(name)))


def _describe_challenger(sensor: Sensor, now: int) -> ChallengerDescription:
    challenger = sensor.require_challenger()
    predictors, live = challenger.predictors, sensor.live
    challenger_etag = sensor.challenger_etag
    assert challenger_etag is not None
    return ChallengerDescription(
        predictors.spec.to_json(),
        predictors.version.name,
        format_time(challenger.comparison.started_at),
        predictors.tuning_due,
        challenger.compute_scores(live, live.spec.horizon),
        {
            format_duration(horizon): challenger.compute_scores(live, horizon)
            for horizon in live.spec.horizons[1:]
        },
        predictors.add_staleness_reasons(
            predictors.predict(PredictionQuery())[0], now
        ).to_prediction(sensor.name),
        challenger_etag,
    )
