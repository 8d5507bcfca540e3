"""Read-only routes for predictions."""

import time
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict, StrictBool, WithJsonSchema

from tapcast.api.openapi import describe_request_body
from tapcast.api.routes.dependencies import (
    DirectRoute,
    Name,
    get_runtime,
    read_body,
    to_json_response,
    validate_document,
)
from tapcast.errors import BadInputError
from tapcast.gateways.payload import check_count, read_json
from tapcast.schema.prediction import (
    HorizonPrediction,
    Prediction,
    Query,
    Status,
    TargetForecast,
    TargetPrediction,
)
from tapcast.schema.reasons import Reason
from tapcast.schema.spec import format_predictor_label
from tapcast.schema.times import parse_duration
from tapcast.sensor.sensor import Sensor

router = APIRouter(prefix="/v1/sensors/{name}", tags=["Predictions"], route_class=DirectRoute)

MAX_QUERIES = 10_000  # what-ifs in one request
_SLICE_SECONDS = 0.5  # a long array releases the sensor's lock this often, to allow writes
_OPC_DA_QUALITY: dict[Status, int] = {"good": 192, "uncertain": 64, "bad": 0}


class WhatIf(BaseModel):
    model_config = ConfigDict(extra="forbid")

    values: Annotated[
        dict[str, Any] | None,  # the sensor checks them
        WithJsonSchema(
            {"type": "object", "additionalProperties": {"type": ["number", "string", "null"]}}
        ),
    ] = None
    explain: StrictBool = False


@router.post(
    "/predict",
    response_model=Prediction | list[Prediction],
    openapi_extra=describe_request_body(WhatIf | list[WhatIf]),
)
async def predict(request: Request, name: Name) -> Response:
    """Predict from the latest readings, overridden by `values`. An array returns an array."""
    run_query = get_runtime(request).run_query
    async with read_body(request, read_json) as body:
        if not isinstance(body, list):
            return to_json_response(await run_query(name, partial(_predict_item, body)))
        check_count(len(body), "queries", MAX_QUERIES)
        predictions = await run_query(name, partial(_predict_slice, body, 0), len(body))
        while len(predictions) < len(body):
            predictions += await run_query(name, partial(_predict_slice, body, len(predictions)))
        return to_json_response(predictions)


@router.get("/prediction", name="prediction", response_model=Prediction)
async def get_prediction(request: Request, name: Name) -> Response:
    """Get the prediction for the latest reading. With age its status changes, not its value."""
    return to_json_response(await get_runtime(request).run_query(name, _predict_latest))


@router.get(
    "/prediction/flat", name="flat_prediction", response_model=dict[str, float | str | None]
)
async def get_flat_prediction(request: Request, name: Name) -> Response:
    """Get the latest prediction as flat keys, for gateways.

    For a target `si`: `si_value`, `si_lower`, `si_upper`, `si_status` and `si_quality`.
    """
    latest = await get_runtime(request).run_query(name, _predict_latest)
    flat: dict[str, float | str | None] = {
        "sensor": latest.sensor,
        "time": latest.time,
        "for_time": latest.for_time,
        "status": latest.status,
        "quality": _OPC_DA_QUALITY[latest.status],
        "reasons": _join_reason_codes(latest.reasons),
    }
    for target, target_prediction in latest.targets.items():
        flat |= _flatten_prediction(target, target_prediction)
        for entry in (
            target_prediction.forecast if isinstance(target_prediction, TargetForecast) else ()
        ):
            prefix = format_predictor_label(target, parse_duration(entry.horizon))
            flat |= _flatten_prediction(prefix, entry) | {f"{prefix}_for_time": entry.for_time}
            flat |= {
                f"{prefix}_reasons": _join_reason_codes(entry.reasons),
                f"{prefix}_verdict": entry.verdict,
            }
    return to_json_response(flat)


def _flatten_prediction(
    prefix: str, target_prediction: TargetPrediction | HorizonPrediction
) -> dict[str, float | str | None]:
    return {
        f"{prefix}_value": target_prediction.value,
        f"{prefix}_lower": target_prediction.lower,
        f"{prefix}_upper": target_prediction.upper,
        f"{prefix}_status": target_prediction.status,
        f"{prefix}_quality": _OPC_DA_QUALITY[target_prediction.status],
    }


def _join_reason_codes(reasons: list[Reason]) -> str:
    return " ".join(dict.fromkeys(reason.code for reason in reasons))


def _predict_latest(sensor: Sensor, now: int) -> Prediction:
    return sensor.predict(Query(now))


def _predict_item(item: object, sensor: Sensor, now: int) -> Prediction:
    query = validate_document(WhatIf, item)
    return sensor.predict(Query(now, query.values, query.explain))


def _predict_slice(items: list[Any], start: int, sensor: Sensor, now: int) -> list[Prediction]:
    """Predict `items` from index `start`, stopping after `_SLICE_SECONDS`."""
    predictions, deadline = [], time.monotonic() + _SLICE_SECONDS
    for index, item in enumerate(items[start:], start):
        try:
            predictions.append(_predict_item(item, sensor, now))
        except BadInputError as error:
            raise BadInputError(f"item {index}: {error}") from None
        if time.monotonic() > deadline:
            break
    return predictions
