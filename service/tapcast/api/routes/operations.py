"""Routes for health probes and Prometheus."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from tapcast.api.routes.dependencies import get_runtime, to_json_response
from tapcast.errors import TapcastError

router = APIRouter(tags=["Operations"])


@dataclass(frozen=True)
class Probe:
    status: Literal["ok"] = "ok"


@router.get("/healthz", name="alive", response_model=Probe)
async def check_liveness() -> Response:
    """Check that the process is alive, whatever the state of its store."""
    return to_json_response(Probe())


@router.get("/readyz", name="ready", response_model=Probe)
async def check_readiness(request: Request) -> Response:
    """Check that the store accepts writes."""
    await get_runtime(request).readiness.check()
    return to_json_response(Probe())


@router.get("/metrics", name="metrics", response_class=PlainTextResponse)
async def get_metrics(request: Request) -> Response:
    """Get Prometheus metrics. A scrape never solves, and works while the store is down."""
    runtime, is_store_up = get_runtime(request), False
    with suppress(TapcastError):
        await runtime.readiness.check()
        is_store_up = True
    runtime.metrics.store_up.set(is_store_up)
    text = await asyncio.to_thread(generate_latest, runtime.metrics.registry)
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)
