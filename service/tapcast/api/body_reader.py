"""Read raw request bodies of any content type, within per-request and total size limits."""

import asyncio
import gzip
import io
import zlib
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

from starlette.exceptions import HTTPException
from starlette.requests import Request

from tapcast.errors import BadInputError, TooLargeError
from tapcast.runtime.load_shedding import LoadLimit

_MAX_CONCURRENT_BODIES = 3  # of the largest size
_MAX_INLINE_BYTES = 16 << 10  # faster to parse inline than on a thread
_STALL_TIMEOUT_SECONDS = 30  # a body that stalls for this long gets a 408


class BodyReader:
    """Receives, decompresses and parses request bodies."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        # Bytes held by the requests in progress.
        self._memory_limit = LoadLimit(_MAX_CONCURRENT_BODIES * max_bytes)
        # Parsing holds the GIL. One body at a time, so that the event loop runs between them.
        self._parser_lock = asyncio.Lock()
        self._parser = ThreadPoolExecutor(1, "tapcast-parser")

    def close(self) -> None:
        self._parser.shutdown(wait=False, cancel_futures=True)

    @asynccontextmanager
    async def read_body[T](self, request: Request, parse: Callable[[bytes], T]) -> AsyncIterator[T]:
        """Yield the body parsed by `parse`. It counts against the memory limit until exit."""
        is_gzipped = _is_gzipped(request)
        self._check_size(int(request.headers.get("content-length", 0)))
        reserved_bytes = 0

        def reserve_memory(size: int) -> None:
            nonlocal reserved_bytes
            self._check_size(size, reserved_bytes)
            self._memory_limit.in_use += size - reserved_bytes
            reserved_bytes = size

        try:
            body = await _receive_body(request, reserve_memory)
            if is_gzipped:
                body = await self._run_in_thread(self._decompress_gzip, body)
                reserve_memory(len(body))
            yield (
                parse(body)
                if len(body) <= _MAX_INLINE_BYTES
                else await self._run_in_thread(parse, body)
            )
        finally:
            self._memory_limit.in_use -= reserved_bytes

    async def _run_in_thread[T](self, task: Callable[[bytes], T], body: bytes) -> T:
        async with self._parser_lock:
            return await asyncio.wrap_future(self._parser.submit(task, body))

    def _decompress_gzip(self, body: bytes) -> bytes:
        try:
            return gzip.GzipFile(fileobj=io.BytesIO(body)).read(self._max_bytes + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise BadInputError(f"the body is not valid gzip: {error}") from None

    def _check_size(self, size: int, reserved_bytes: int = 0) -> None:
        if size > self._max_bytes:
            raise TooLargeError(
                f"the body is larger than {self._max_bytes >> 20} MiB, unzipped; "
                "send smaller batches"
            )
        if size > _MAX_INLINE_BYTES:
            self._memory_limit.require_capacity(size - reserved_bytes)


def _is_gzipped(request: Request) -> bool:
    encoding = request.headers.get("content-encoding", "").lower()
    if encoding not in ("", "identity", "gzip"):
        raise HTTPException(415, f"Content-Encoding {encoding[:40]!r} is not supported; use gzip")
    return encoding == "gzip"


async def _receive_body(request: Request, reserve_memory: Callable[[int], None]) -> bytes:
    body = io.BytesIO()
    loop = asyncio.get_running_loop()
    try:
        async with asyncio.timeout(_STALL_TIMEOUT_SECONDS) as deadline:
            async for chunk in request.stream():
                reserve_memory(body.tell() + len(chunk))
                body.write(chunk)
                if body.tell() > _MAX_INLINE_BYTES:
                    deadline.reschedule(loop.time() + _STALL_TIMEOUT_SECONDS)
    except TimeoutError:
        raise HTTPException(
            408, f"timed out after {_STALL_TIMEOUT_SECONDS} s waiting for the request body"
        ) from None
    return body.getvalue()
