"""An OPC UA subscription as a message queue that detects missed values."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass

from asyncua import Client, ua

from tapcast.connectors.opcua.nodes import split_into_batches
from tapcast.connectors.opcua.samples import Sample, to_sample
from tapcast.connectors.opcua.session import (
    RESPONSE_TIMEOUT_SECONDS,
    get_status_name,
    is_good,
    read_server_time,
)
from tapcast.errors import UnavailableError
from tapcast.schema.times import SECOND

_PUBLISH_MILLISECONDS = 200
_KEEP_ALIVE_COUNT = 3  # idle publishing intervals before the server sends a keep-alive
_LIFETIME_COUNT = 150
_QUEUE_SIZE = 1000  # changes of one node between two messages
_VALUES_PER_MESSAGE = 10_000
_MAX_BUFFERED_VALUES = 500_000  # that may wait in memory while a gap is filled
_SILENCE_SECONDS = 2.0  # the subscription is not live once a keep-alive is this late
_CLOCK_SECONDS = 10.0  # between reads of the server's clock
_OVERFLOW = 0x480  # the bits of a status which say that earlier values were discarded
_NO_VALUE_YET = (ua.StatusCodes.BadWaitingForInitialData, ua.StatusCodes.UncertainInitialValue)


@dataclass(frozen=True)
class Publication:
    """One publish response. With no samples, it is a keep-alive: nothing has changed."""

    time: int
    samples: list[Sample]
    unset: set[str]  # tags that have had no value since the server started
    overflowed: set[str]  # tags of which the server discarded values
    complete: bool  # whether the server had no more to send


class MissedValuesError(Exception):
    """Notifications were lost. The reader must resubscribe and backfill from the history."""


class Subscription:
    """A low-level subscription, as asyncua's hides keep-alives and makes a call per value."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._queue: asyncio.Queue[tuple[float, Publication | Exception]] = asyncio.Queue()
        self._tags: list[str] = []  # by client handle
        self._id = self._buffered_count = 0
        self._next_sequence_number: int | None = None
        self._ended = False
        self._keep_alive = 0.0
        self._dequeued_receipt_time = self._processed_receipt_time = (
            0.0  # receipt times of the last such messages
        )
        self._clock, self._clock_read_at = 0, 0.0

    async def open(self) -> None:
        await self._read_clock()
        request = ua.CreateSubscriptionParameters(
            _PUBLISH_MILLISECONDS, _LIFETIME_COUNT, _KEEP_ALIVE_COUNT, _VALUES_PER_MESSAGE, True
        )
        granted = await self._client.uaclient.create_subscription(request, self._on_publish)
        self._id = granted.SubscriptionId
        interval = granted.RevisedPublishingInterval / 1000
        self._keep_alive = interval * granted.RevisedMaxKeepAliveCount

    async def close(self) -> None:
        self._ended = True
        await self._client.uaclient.delete_subscriptions([self._id])

    @property
    def is_live(self) -> bool:
        """True if a message received within the keep-alive period has been processed."""
        silence = time.monotonic() - self._processed_receipt_time
        return not self._ended and silence < self._keep_alive + _SILENCE_SECONDS

    @property
    def is_drained(self) -> bool:
        return self._queue.empty()

    async def monitor_nodes(self, nodes: Mapping[str, ua.NodeId], sampling: int) -> dict[str, str]:
        """Subscribe to `nodes`, and return an error message for each tag that is rejected."""
        # With this filter an equal value with a new time is reported. Not all nodes take one.
        timestamps = ua.DataChangeFilter(ua.DataChangeTrigger.StatusValueTimestamp)
        faults = await self._create_monitored_items(nodes, sampling, timestamps)
        return await self._create_monitored_items(
            {tag: nodes[tag] for tag in faults}, sampling, None
        )

    async def receive_message(self) -> Publication:
        self._processed_receipt_time = self._dequeued_receipt_time
        if time.monotonic() > self._clock_read_at + _CLOCK_SECONDS:
            await self._read_clock()
        async with asyncio.timeout(self._keep_alive + RESPONSE_TIMEOUT_SECONDS):
            self._dequeued_receipt_time, message = await self._queue.get()
        if isinstance(message, Exception):
            raise message
        self._buffered_count -= len(message.samples)
        return message

    async def _read_clock(self) -> None:
        self._clock, self._clock_read_at = await read_server_time(self._client), time.monotonic()

    async def _create_monitored_items(
        self, nodes: Mapping[str, ua.NodeId], sampling: int, trigger: ua.DataChangeFilter | None
    ) -> dict[str, str]:
        faults = {}
        for tags in split_into_batches(list(nodes)):
            items = [
                ua.MonitoredItemCreateRequest(
                    ua.ReadValueId(nodes[tag], ua.AttributeIds.Value),
                    ua.MonitoringMode.Reporting,
                    ua.MonitoringParameters(handle, sampling / 1000, trigger, _QUEUE_SIZE, True),
                )
                for handle, tag in enumerate(tags, len(self._tags))
            ]
            self._tags += tags
            request = ua.CreateMonitoredItemsParameters(self._id, ua.TimestampsToReturn.Both, items)
            results = await self._client.uaclient.create_monitored_items(request)
            for tag, result in zip(tags, results, strict=True):
                if not is_good(result.StatusCode):
                    faults[tag] = (
                        f"it cannot be subscribed to ({get_status_name(result.StatusCode)})"
                    )
        return faults

    def _on_publish(self, result: ua.PublishResult) -> None:
        if self._ended:
            return
        try:
            message = self._parse_publish_result(result)
        except Exception as error:  # asyncua would only log it, and go on
            self._ended = True
            self._queue.put_nowait((0.0, error))
            return
        self._buffered_count += len(message.samples)
        self._queue.put_nowait((time.monotonic(), message))

    def _parse_publish_result(self, result: ua.PublishResult) -> Publication:
        published = result.NotificationMessage
        notifications = published.NotificationData or []
        for notification in notifications:
            if isinstance(notification, ua.StatusChangeNotification):
                raise UnavailableError(
                    f"the connection was lost ({get_status_name(notification.Status)})"
                )
        # A keep-alive carries the sequence number of the next message.
        skipped = published.SequenceNumber > (
            self._next_sequence_number or published.SequenceNumber
        )
        if skipped or self._buffered_count > _MAX_BUFFERED_VALUES:
            raise MissedValuesError
        if notifications:
            self._next_sequence_number = published.SequenceNumber + 1
        # PublishTime is not used, because some servers, such as node-opcua, leave it empty.
        now = self._clock + round((time.monotonic() - self._clock_read_at) * SECOND)
        message = Publication(now, [], set(), set(), not result.MoreNotifications)
        for item in (
            item for notification in notifications for item in notification.MonitoredItems or []
        ):
            tag, status = self._tags[item.ClientHandle], item.Value.StatusCode.value
            message.samples.append(to_sample(tag, item.Value, now))
            if status in _NO_VALUE_YET:
                message.unset.add(tag)
            elif status & _OVERFLOW == _OVERFLOW:
                message.overflowed.add(tag)
        return message
