"""Request parsing and response helpers shared by the routes."""

import inspect
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from typing import Annotated, Any
from urllib.parse import quote

from anyio.to_thread import current_default_thread_limiter
from fastapi import Depends, Path, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import to_json

from tapcast.api.body_reader import BodyReader
from tapcast.errors import BadInputError
from tapcast.runtime.load_shedding import LoadLimit
from tapcast.runtime.runtime import Runtime
from tapcast.schema.audit import NO_AUTHOR, Author
from tapcast.schema.limits import MAX_AUTHOR_LENGTHS
from tapcast.schema.spec import Spec, format_validation_error
from tapcast.schema.times import parse_time
from tapcast.store.base import OPEN_END, OPEN_START

_MAX_WAITING_READERS = 32  # requests that may wait for a thread; more get a 503
_MAX_ETAGS = 100  # in one request's `if_match`

Name = Annotated[str, Path(description="The sensor.", examples=["bf1"])]


class DirectRoute(APIRoute):
    """A route that skips FastAPI's slow dependency injection where it is not needed.

    The endpoint must be a coroutine that takes only the request and string path parameters, and
    returns a Response. Other endpoints get the standard handler.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        signature = inspect.signature(self.endpoint)
        string_parameters = [
            parameter.name
            for parameter in self.dependant.path_params
            if _is_plain_string(parameter.field_info)
        ]
        if (
            self.dependant.dependencies
            or list(signature.parameters) != ["request", *string_parameters]
            or signature.return_annotation is not Response
            or not inspect.iscoroutinefunction(self.endpoint)
        ):
            return super().get_route_handler()

        async def handle_request(request: Request) -> Response:
            response: Response = await self.endpoint(request, **request.path_params)
            return response

        return handle_request


def _is_plain_string(field: FieldInfo) -> bool:
    return field.annotation is str and not field.metadata


def get_runtime(request: Request) -> Runtime:
    runtime: Runtime = request.app.state.runtime
    return runtime


def read_body[T](request: Request, parse: Callable[[bytes], T]) -> AbstractAsyncContextManager[T]:
    body_reader: BodyReader = request.app.state.body_reader
    return body_reader.read_body(request, parse)


def validate_document[M: BaseModel](model: type[M], document: object) -> M:
    if not isinstance(document, dict):
        keys = (field.alias or name for name, field in model.model_fields.items())
        raise BadInputError(f"expected an object with {', '.join(keys)}")
    try:
        return model.model_validate(document)
    except ValidationError as error:
        raise BadInputError(format_validation_error(error)) from None


def parse_time_parameter(key: str, text: str, zone: str | None) -> int:
    try:
        return parse_time(text, zone)
    except BadInputError as error:
        raise BadInputError(f"{key}: {str(error).removeprefix('time: ')}") from None


def parse_time_bound(key: str, text: str, spec: Spec, default: int) -> int:
    """Parse the query parameter `key` as a time, or return `default` if `text` is empty."""
    # An offset's unescaped + arrives as a space.
    text = text.replace(" ", "+") if "T" in text else text
    return parse_time_parameter(key, text, spec.timezone) if text else default


def parse_time_range(start: str, end: str, spec: Spec) -> tuple[int, int]:
    """Parse `?from=` and `?to=` into a time range. An omitted bound is open."""
    return parse_time_bound("from", start, spec, OPEN_START), parse_time_bound(
        "to", end, spec, OPEN_END
    )


def get_author(request: Request) -> Author:
    """Parse `?by=`, `?note=` and `?if_match=`, the parameters of modifying requests."""
    if not request.scope["query_string"]:
        return NO_AUTHOR
    fields = {key: request.query_params.get(key, "") for key in MAX_AUTHOR_LENGTHS}
    for key, max_length in MAX_AUTHOR_LENGTHS.items():
        if len(fields[key]) > max_length:
            raise BadInputError(f"{key}: must have at most {max_length} characters")
    return Author(fields["by"], fields["note"], _parse_etags(request))


def get_unconditional_author(request: Request) -> Author:
    """Return the author of a request that addresses no single existing sensor."""
    if (author := get_author(request)).if_match:
        raise BadInputError("if_match: applies only to a call that changes one existing sensor")
    return author


def _parse_etags(request: Request) -> tuple[str, ...]:
    parameters = request.query_params.getlist("if_match")
    etags = tuple(etag.strip() for parameter in parameters for etag in parameter.split(","))
    if not all(etags):
        raise BadInputError("if_match: must be one or more etags, separated by commas, or omitted")
    if len(etags) > _MAX_ETAGS:
        raise BadInputError(f"if_match: must have at most {_MAX_ETAGS} etags, got {len(etags)}")
    return etags


def to_json_response(content: Any, status: int = 200) -> Response:
    """Serialize `content` directly, as FastAPI's encoder would validate it again."""
    return Response(to_json(content, inf_nan_mode="null"), status, media_type="application/json")


def build_attachment_headers(filename: str) -> dict[str, str]:
    return {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(filename, safe='')}"}


async def _limit_waiting_readers() -> None:
    waiting = current_default_thread_limiter().statistics().tasks_waiting
    LoadLimit(_MAX_WAITING_READERS, waiting).require_capacity(1)


# For routes that block, and so wait for one of a few threads.
BLOCKING = [Depends(_limit_waiting_readers)]
