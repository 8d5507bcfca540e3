"""Convert errors to HTTP statuses and application/problem+json responses (RFC 9457)."""

from http import HTTPStatus

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Scope

from tapcast import errors

MEDIA_TYPE = "application/problem+json"
ERROR_DETAIL_KEY = "tapcast.cause"  # ASGI scope key, read by the request log

_STATUSES: dict[type[Exception], int] = {
    errors.TooLargeError: 413,
    errors.BadInputError: 422,
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.CorruptDataError: 409,  # not 503, as a retry cannot succeed
    errors.UnavailableError: 503,
}
# Some clients, Ignition's among them, send their password only when challenged.
_HEADERS = {401: {"WWW-Authenticate": 'Basic realm="Tapcast"'}, 503: {"Retry-After": "1"}}


class ProblemDetails(BaseModel):
    """The body of every error."""

    title: str
    status: int
    detail: str


def register_error_handlers(app: FastAPI) -> None:
    async def handle_error(request: Request, error: Exception) -> Response:
        return build_problem_response(error, request.scope)

    for error_class in (
        *_STATUSES,
        HTTPException,
        RequestValidationError,
        ClientDisconnect,
        Exception,
    ):
        app.add_exception_handler(error_class, handle_error)


def build_problem_response(error: Exception, scope: Scope) -> Response:
    status, detail = _get_status_and_detail(error)
    scope[ERROR_DETAIL_KEY] = detail
    body = ProblemDetails(title=HTTPStatus(status).phrase, status=status, detail=detail)
    headers = getattr(error, "headers", None) or _HEADERS.get(status)
    return Response(body.model_dump_json(), status, headers, MEDIA_TYPE)


def _get_status_and_detail(error: Exception) -> tuple[int, str]:
    for error_class, status in _STATUSES.items():
        if isinstance(error, error_class):
            return status, str(error)
    match error:
        case HTTPException():
            return error.status_code, error.detail
        case RequestValidationError():
            faults = (f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors()[:5])
            return 422, "; ".join(faults)
        case ClientDisconnect():
            return 400, "the body ended early"
    return 500, "internal error; the service's log has the details"
