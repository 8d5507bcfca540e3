"""Create the FastAPI application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from anyio.to_thread import current_default_thread_limiter
from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from prometheus_client import ProcessCollector, disable_created_metrics

from tapcast.api.access import AccessControl
from tapcast.api.body_reader import BodyReader
from tapcast.api.config import read_config, read_receivers
from tapcast.api.middleware import RequestMiddleware
from tapcast.api.openapi import complete_openapi
from tapcast.api.problems import register_error_handlers
from tapcast.api.request_metrics import RequestMetrics
from tapcast.api.routes import (
    alarms,
    data,
    displays,
    exclusions,
    gateways,
    operations,
    predictions,
    records,
    reports,
    sensors,
    versions,
)
from tapcast.api.sensor_metrics import SensorMetrics
from tapcast.api.settings import MIB, Settings
from tapcast.gateways.node_field_cache import NodeFieldCache
from tapcast.runtime.runtime import Runtime
from tapcast.store import open_store
from tapcast.web.pages import create_page_routes

# Busiest first, because routes are matched in order.
_ROUTE_MODULES = (
    predictions,
    data,
    gateways,
    operations,
    sensors,
    exclusions,
    records,
    reports,
    versions,
    displays,
    alarms,
)
_READER_THREADS = 3  # for history, lists and pages; more would starve the event loop of the GIL


def create_app(settings: Settings) -> FastAPI:
    """Create the app and open its store, which is closed when the app's lifespan ends."""
    declared_specs = read_config(settings.config) if settings.config else {}
    receivers = read_receivers(settings.config) if settings.config else []
    runtime = Runtime(open_store(settings.store), settings.limits, receivers=receivers)
    body_reader = BodyReader(settings.max_body_mb * MIB)

    @asynccontextmanager
    async def run_lifespan(_: FastAPI) -> AsyncIterator[None]:
        current_default_thread_limiter().total_tokens = _READER_THREADS
        try:
            await runtime.register_declared_sensors(declared_specs)
            runtime.alarms.start()
            yield
        finally:
            body_reader.close()
            await asyncio.to_thread(runtime.close, settings.shutdown_seconds / 3)

    app = FastAPIOffline(
        title="Tapcast",
        summary="A streaming soft sensor: the lab's number now, and when not to trust it.",
        version=version("tapcast"),
        redoc_url=None,
        openapi_tags=[{"name": name} for name in ("Sensors", "Data", "Predictions")],
        lifespan=run_lifespan,
        swagger_ui_parameters={"validatorUrl": None},  # or it would call a public site
        # avoids a lookup per request
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.runtime, app.state.body_reader = runtime, body_reader
    app.state.field_cache = NodeFieldCache()
    # Not `include_router`, which adds a layer of matching to every request.
    app.router.routes[:0] = [route for module in _ROUTE_MODULES for route in module.router.routes]
    app.router.routes += create_page_routes()
    register_error_handlers(app)
    complete_openapi(app)
    disable_created_metrics()  # type: ignore[no-untyped-call]
    ProcessCollector(registry=runtime.metrics.registry)
    runtime.metrics.registry.register(SensorMetrics(runtime))
    app.state.request_metrics = RequestMetrics(runtime.metrics)
    app.add_middleware(
        RequestMiddleware,
        access=AccessControl(settings.tokens),
        metrics=app.state.request_metrics,
        log_all=settings.log_level == "debug",
    )
    return app
