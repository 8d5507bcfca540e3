"""ASGI middleware for authorization, load shedding, request metrics and logging."""

import asyncio
import time

import structlog
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tapcast.api.access import AccessControl
from tapcast.api.problems import ERROR_DETAIL_KEY, build_problem_response
from tapcast.api.request_metrics import RequestMetrics
from tapcast.api.tokens import InvalidTokenError, InvalidTokenThrottle
from tapcast.errors import UnavailableError
from tapcast.runtime.load_shedding import CircuitBreaker, make_overload_error

# Delaying a rejection slows clients that ignore Retry-After and would saturate the event loop.
_REJECTION_DELAY_SECONDS = 0.4

log = structlog.get_logger()


class RequestMiddleware:
    """Authorizes each request, sheds load, and records the response in metrics and the log."""

    def __init__(
        self, app: ASGIApp, access: AccessControl, metrics: RequestMetrics, log_all: bool
    ) -> None:
        self._app, self._access, self._metrics, self._log_all = app, access, metrics, log_all
        self._breaker, self._token_throttle = CircuitBreaker(), InvalidTokenThrottle()
        self._logged_at: dict[int, float] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status = time.perf_counter(), 0
        if scope["method"] == "POST":  # gateways do not follow the usual redirect
            scope["path"] = scope["path"].removesuffix("/") or "/"
        path = scope["path"]

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-content-type-options", b"nosniff")]
            await send(message)

        acquired = False
        try:
            await self._authorize(scope)
            if not (acquired := self._breaker.try_acquire(path)):
                await asyncio.sleep(_REJECTION_DELAY_SECONDS)
                raise make_overload_error()
            await self._app(scope, receive, send_with_headers)
        except (HTTPException, UnavailableError) as error:
            await build_problem_response(error, scope)(scope, receive, send_with_headers)
        except asyncio.CancelledError:  # the graceful shutdown timed out
            if not status:
                shutdown_error = UnavailableError("the service is shutting down; retry the request")
                await build_problem_response(shutdown_error, scope)(
                    scope, receive, send_with_headers
                )
        finally:
            status = status or 500
            if acquired:
                self._breaker.release(path, shed=status == 503)
            route = getattr(scope.get("route"), "path_format", "other")
            self._metrics.observe(scope["method"], route, status, time.perf_counter() - started)
            if self._log_all or status >= 400:
                self._log_request(scope, status, started)

    async def _authorize(self, scope: Scope) -> None:
        try:
            self._access.authorize(scope["method"], scope["path"], Headers(scope=scope))
        except InvalidTokenError:
            await asyncio.sleep(self._token_throttle.record_failure())
            raise

    def _log_request(self, scope: Scope, status: int, started: float) -> None:
        """Log a request without its headers or query string, which can contain secrets."""
        # Rate-limit to one line per second for each status.
        if not self._log_all and started - self._logged_at.get(status, -1.0) < 1.0:
            return
        self._logged_at[status] = started
        log.info(
            "request",
            method=scope["method"][:20],
            path=scope["path"][:300],
            status=status,
            client=(scope.get("client") or [None])[0],
            ms=round(1000 * (time.perf_counter() - started), 1),
            cause=scope.get(ERROR_DETAIL_KEY),
        )
