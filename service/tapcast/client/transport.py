"""HTTP transport for the client: URL and token, retries, and status-to-error mapping."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import httpx
from pydantic_core import from_json, to_json

from tapcast import errors
from tapcast.atomic_file import write_atomically
from tapcast.background.backoff import Backoff

Json = dict[str, Any]
File = str | os.PathLike[str]

_TOKEN_VARIABLES = [f"TAPCAST_{role}TOKEN" for role in ("", "ADMIN_", "WRITE_", "READ_")]
_ERRORS = {
    401: errors.AccessError,
    403: errors.AccessError,
    404: errors.NotFoundError,
    409: errors.ConflictError,
    413: errors.TooLargeError,
}
_RETRY_STATUSES = (502, 503, 504)
_BACKOFF = Backoff(initial_seconds=0.25, max_seconds=5.0)
_TAIL_BYTES = 1000  # retained from a download, to find a final error line


class Transport:
    """Connections to one service. Its arguments are those of `Client`."""

    def __init__(
        self, url: str | None, token: str | None, retry_seconds: float, timeout: float
    ) -> None:
        url = url or os.environ.get("TAPCAST_URL") or "http://127.0.0.1:8000"
        token = (token or next(filter(None, map(os.environ.get, _TOKEN_VARIABLES)), "")).strip()
        self._retry_seconds = retry_seconds
        self._has_connected = False
        if not token.isprintable():  # the HTTP library's own error would quote it
            raise errors.BadInputError("the token contains a control character")
        try:
            self._pool = httpx.Client(
                base_url=url if "://" in url else f"http://{url}",
                headers={b"Authorization": f"Bearer {token}".encode()} if token else {},
                timeout=httpx.Timeout(timeout, connect=min(timeout, 10)),
                mounts={"all://127.0.0.1": None, "all://localhost": None},  # never by proxy
            )
        except httpx.InvalidURL:
            raise errors.BadInputError("the URL must have the form http://127.0.0.1:8000") from None
        self.url = str(self._pool.base_url.copy_with(userinfo=b"")).rstrip("/")

    def close(self) -> None:
        self._pool.close()

    def download(self, path: str, file: File) -> None:
        with self._translate_errors(file), self._pool.stream("GET", path) as response:
            write_atomically(Path(file), _iter_chunks(_check_response(response)))

    def upload(self, path: str, file: File) -> Any:
        with self._translate_errors(file), Path(file).open("rb") as content:
            response = self._pool.post(path, content=content)
        return _check_response(response).json()

    def request_json(
        self, method: str, path: str, body: object = None, *, retryable: bool = True
    ) -> Json:
        return cast(Json, from_json(self.send(method, path, body, retryable=retryable).content))

    def send(
        self, method: str, path: str, body: object = None, *, retryable: bool = True
    ) -> httpx.Response:
        is_raw_body = body is None or isinstance(body, bytes)
        content = (
            cast(bytes | None, body) if is_raw_body else to_json(body, fallback=_to_python_scalar)
        )
        headers = {"Content-Type": "application/json"}
        deadline, failure_count = time.monotonic() + self._retry_seconds, 0
        while True:
            try:
                with self._translate_errors():
                    response = self._pool.request(method, path, content=content, headers=headers)
                self._has_connected = True
                return _check_response(response)
            except errors.UnavailableError:
                failure_count += 1
                backoff_seconds = _BACKOFF.compute_delay(failure_count)
                # Do not retry if the service has never responded: the URL is probably wrong.
                if (
                    not (retryable and self._has_connected)
                    or time.monotonic() + backoff_seconds > deadline
                ):
                    raise
            time.sleep(backoff_seconds)

    @contextmanager
    def _translate_errors(self, file: File | None = None) -> Iterator[None]:
        try:
            yield
        except httpx.RequestError as error:
            raise errors.UnavailableError(f"no response from {self.url}: {error}") from None
        except OSError as error:
            raise errors.BadInputError(f"{file}: {error.strerror}") from None


def _to_python_scalar(value: Any) -> Any:
    """Convert a NumPy scalar for JSON serialisation."""
    return value.item()


def _iter_chunks(response: httpx.Response) -> Iterator[bytes]:
    """Yield the body. If it is truncated after an error line, raise that as ConflictError."""
    tail = b""
    try:
        for chunk in response.iter_bytes():
            tail = (tail + chunk[-_TAIL_BYTES:])[-_TAIL_BYTES:]
            yield chunk
    except httpx.RequestError:
        if last := re.search(rb'\n(\{"error":.*\})\n\Z', tail):
            raise errors.ConflictError(from_json(last[1])["error"]) from None
        raise


def _check_response(response: httpx.Response) -> httpx.Response:
    if response.is_success:
        return response
    status = response.status_code
    if response.headers.get("content-type") == "application/problem+json":
        message = from_json(response.read())["detail"]
    else:
        message = f"expected a Tapcast response, got {status} {response.reason_phrase}"
    if status in _RETRY_STATUSES:
        raise errors.UnavailableError(message)
    if status == httpx.codes.UNAUTHORIZED:
        message = "the service needs a valid token: set TAPCAST_TOKEN"
    default_error = errors.ServiceError if response.is_server_error else errors.BadInputError
    raise _ERRORS.get(status, default_error)(message)
