"""The period report."""

import re
from typing import Annotated, Literal

from anyio import to_thread
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse

from tapcast.api.routes.dependencies import (
    BLOCKING,
    Name,
    get_runtime,
    parse_time_range,
    to_json_response,
)
from tapcast.audit.period_report import PeriodReport, build_period_report
from tapcast.audit.validity import ResultValidity
from tapcast.reports.period import render_period

router = APIRouter(prefix="/v1/sensors/{name}", tags=["Records"])


@router.get(
    "/report",
    name="report",
    response_model=PeriodReport,
    responses={200: {"content": {"text/html": {}}}},
    dependencies=BLOCKING,
)
async def get_report(
    request: Request,
    name: Name,
    start: Annotated[str, Query(alias="from", description="RFC 3339; included.")] = "",
    end: Annotated[str, Query(alias="to", description="RFC 3339; not included.")] = "",
    runs: Annotated[
        list[str], Query(description="Reference runs: ids or times of lab results, with commas.")
    ] = [],  # noqa: B006 (FastAPI copies it)
    form: Annotated[Literal["html", "json"], Query(alias="format")] = "html",
) -> Response:
    """Get a period's availability, hourly means, limit excursions, accuracy and changes."""
    runtime = get_runtime(request)
    spec, validity, now = await runtime.run_query(
        name, lambda sensor, now: (sensor.spec, ResultValidity.from_history(sensor.history), now)
    )
    time_range = parse_time_range(start, end, spec)
    reference_runs = [
        _normalize_run_reference(reference)
        for parameter in runs
        for reference in parameter.split(",")
        if reference.strip()
    ]

    def build_response() -> Response:
        report_data = build_period_report(
            runtime.store, name, spec, validity, time_range, now, reference_runs
        )
        return (
            to_json_response(report_data)
            if form == "json"
            else HTMLResponse(render_period(report_data, spec))
        )

    return await to_thread.run_sync(build_response)


def _normalize_run_reference(text: str) -> str:
    # An offset's unescaped + arrives as a space.
    return re.sub(r"(T[\d:.]+) (\d\d:\d\d)$", r"\1+\2", text.strip())
