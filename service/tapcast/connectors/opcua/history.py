"""Backfill gaps from a server's history, merging all tags in time order."""

import asyncio
import heapq
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass

import structlog
from asyncua import Client, ua

from tapcast.connectors.clock import to_datetime
from tapcast.connectors.opcua.samples import Sample, to_sample
from tapcast.connectors.opcua.session import check_running, describe_error

_MAX_BUFFERED_VALUES = 200_000  # over the pages of all tags
_MAX_PAGE_SIZE, _MIN_PAGE_SIZE = 1000, 50
_MAX_CONCURRENT_REQUESTS = 4

log = structlog.get_logger()


@dataclass
class Gap:
    """The open interval (`start`, `end`) of a node's history that is still to be read."""

    node: ua.NodeId
    start: int
    end: int
    failed: bool = False
    # True if no value after `start` can be missing. A history may keep only its newest values.
    is_complete: bool = False


async def read_gaps(client: Client, gaps: Mapping[str, Gap], now: int) -> AsyncIterator[Sample]:
    page_size = min(max(_MAX_BUFFERED_VALUES // max(len(gaps), 1), _MIN_PAGE_SIZE), _MAX_PAGE_SIZE)
    semaphore = asyncio.Semaphore(_MAX_CONCURRENT_REQUESTS)
    heap: list[tuple[int, str, int, Sample]] = []
    last_of_page: dict[str, Sample] = {}

    async def read_next(tag: str) -> None:
        async with semaphore:
            page = await _read_next_page(client, tag, gaps[tag], page_size, now)
        for index, sample in enumerate(page):
            heapq.heappush(heap, (sample.time, tag, index, sample))
            last_of_page[tag] = sample

    await asyncio.gather(*map(read_next, gaps))
    while heap:
        sample = heapq.heappop(heap)[-1]
        yield sample
        if sample is last_of_page[sample.tag]:
            await read_next(sample.tag)


async def _read_next_page(
    client: Client, tag: str, gap: Gap, page_size: int, now: int
) -> list[Sample]:
    """Read the next page and advance `gap.start`.

    Pages are selected by time, because some servers repeat one continuation point forever.
    """
    if gap.start >= gap.end:
        gap.is_complete = True
        return []
    try:
        data_values = await read_raw_history(client, gap.node, gap.start, gap.end, page_size)
    except (TimeoutError, ua.UaStatusCodeError) as error:
        await check_running(client)  # if the session has failed, the gap is retried
        log.warning(
            f"the history cannot be read, so a gap cannot be backfilled: {describe_error(error)}",
            tag=tag,
        )
        gap.failed, gap.is_complete = True, False
        return []
    samples = [to_sample(tag, item, now) for item in data_values if item.SourceTimestamp]
    gap.is_complete |= any(item.time <= gap.start for item in samples)
    page = [item for item in samples if gap.start < item.time < gap.end]
    page.sort(key=lambda sample: sample.time)
    if page:
        gap.start = page[-1].time
    return page


async def read_raw_history(
    client: Client, node: ua.NodeId, start: int, end: int, page_size: int
) -> list[ua.DataValue]:
    details = ua.ReadRawModifiedDetails(
        False, to_datetime(start), to_datetime(end), page_size, False
    )
    value_id = ua.HistoryReadValueId(node)
    request = ua.HistoryReadParameters(details, ua.TimestampsToReturn.Source, False, [value_id])
    [result] = await client.uaclient.history_read(request)
    if result.ContinuationPoint:  # release it, as a server has few
        value_id.ContinuationPoint = result.ContinuationPoint
        request.ReleaseContinuationPoints = True
        await client.uaclient.history_read(request)
    if result.StatusCode.value != ua.StatusCodes.BadNoData:
        result.StatusCode.check()
    return getattr(result.HistoryData, "DataValues", None) or []
