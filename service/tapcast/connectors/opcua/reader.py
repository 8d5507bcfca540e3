"""Read one server's tags: backfill from its history, then subscribe to changes."""

import asyncio
import time
from collections.abc import Iterable
from operator import itemgetter

import structlog
from asyncua import Client

from tapcast.connectors.config import OpcUaConfig
from tapcast.connectors.forwarder import Forwarder
from tapcast.connectors.monitoring import Monitor
from tapcast.connectors.opcua.history import Gap, read_gaps
from tapcast.connectors.opcua.last_values import LastValues
from tapcast.connectors.opcua.node_types import find_read_fault
from tapcast.connectors.opcua.nodes import Variable, describe_nodes
from tapcast.connectors.opcua.samples import Sample
from tapcast.connectors.opcua.subscription import MissedValuesError, Publication, Subscription
from tapcast.schema.times import DAY, SECOND

_INITIAL_BACKFILL = DAY  # how far back a new tag is read, if its sensors have no readings
_FIRST_VALUES_SECONDS = 5.0  # maximum wait for every node's first value
_MISSING_NODES_SECONDS = 10.0  # between tries, as a server may load its nodes after it starts
_TIME_JUMP_THRESHOLD = (
    SECOND  # a tag's time jumping this far ahead of the clock triggers a backfill
)
_BACKFILL_BATCH = 5000  # values per commit
_RENEWALS_PER_MAX_AGE = 4
_RENEWAL_STEP = SECOND  # interval, in history time, between renewals during a backfill

log = structlog.get_logger()


class TagReader:
    """Reads one server's tags across sessions, and reports whether they are live."""

    def __init__(self, config: OpcUaConfig, forwarder: Forwarder, monitor: Monitor) -> None:
        self._config, self._forwarder, self._monitor = config, forwarder, monitor
        self._source = f"opcua {config.address}"
        self._health = monitor.register_component(f"read {config.endpoint}")
        self._live_subscription: Subscription | None = None
        self._last_values = LastValues({}, 0)
        self._nodes: dict[str, Variable] = {}  # those that are subscribed to
        self._historized: set[str] = set()
        self._arrival_times: dict[str, int] = {}  # the server's clock at each tag's last sample

    @property
    def is_live(self) -> bool:
        return self._live_subscription is not None and self._live_subscription.is_live

    def has_input_for(self, sensor: str) -> bool:
        uses = filter(None, map(self._forwarder.tag_uses.get, self._config.read))
        return any(sensor in use.sensors and not use.is_result for use in uses)

    async def run(self, client: Client) -> None:
        await self._forwarder.first_attempt_done.wait()
        while True:
            subscription = Subscription(client)
            await subscription.open()
            try:
                await self._read_subscription(client, subscription)
            except MissedValuesError:
                log.warning("values were missed; reading the history", part=self._source)
            finally:
                self._live_subscription = None
            await subscription.close()

    async def _read_subscription(self, client: Client, subscription: Subscription) -> None:
        self._nodes, self._arrival_times, self._historized = {}, {}, set()
        await self._subscribe(client, subscription)
        message = await self._collect_initial_values(subscription)
        self._last_values = LastValues(
            self._forwarder.spool.read_checkpoints(self._source), message.time
        )
        if count := await self._process_message(client, message, self._historized, is_initial=True):
            log.info("filled a gap from the history", part=self._source, values=count)
        retry_due = time.monotonic() + _MISSING_NODES_SECONDS
        while True:
            if caught_up := message.complete and subscription.is_drained:
                self._last_values.resend_values(
                    self._get_renewal_periods(self._arrival_times), message.time
                )
            self._flush_to_spool()
            if caught_up and self._live_subscription is None:
                self._forwarder.mark_out_of_date()
                self._live_subscription = subscription
            if len(self._nodes) < len(self._config.read) and time.monotonic() > retry_due:
                await self._subscribe(client, subscription)
                retry_due = time.monotonic() + _MISSING_NODES_SECONDS
            message = await subscription.receive_message()
            await self._process_message(
                client, message, self._find_gapped_tags(message), is_initial=False
            )

    async def _subscribe(self, client: Client, subscription: Subscription) -> None:
        unsubscribed = {
            tag: text for tag, text in self._config.read.items() if tag not in self._nodes
        }
        usable, faults = await find_readable_nodes(client, unsubscribed)
        ids = {tag: node.id for tag, node in usable.items()}
        faults |= await subscription.monitor_nodes(ids, self._config.sampling)
        self._nodes |= {tag: node for tag, node in usable.items() if tag not in faults}
        self._historized |= {tag for tag in usable.keys() - faults if usable[tag].has_history}
        if faults:
            messages = [f"{tag} ({unsubscribed[tag]}): {fault}" for tag, fault in faults.items()]
            self._health.mark_failing("; ".join(messages[:10]))
        else:
            self._health.mark_up()

    async def _collect_initial_values(self, subscription: Subscription) -> Publication:
        """Merge messages until every node has a value, or the timeout expires."""
        deadline = time.monotonic() + _FIRST_VALUES_SECONDS
        samples, unset, awaited_tags = list[Sample](), set[str](), set(self._nodes)
        while True:
            message = await subscription.receive_message()
            samples += message.samples
            unset |= message.unset
            awaited_tags.difference_update(sample.tag for sample in message.samples)
            if not awaited_tags or time.monotonic() > deadline:
                break
        # Mark missing nodes bad, so that their last values are not forward-filled.
        missing_tags = self._config.read.keys() - self._nodes.keys()
        samples += [Sample(message.time, tag, None, message.time) for tag in missing_tags]
        return Publication(message.time, samples, unset | missing_tags, set(), message.complete)

    def _find_gapped_tags(self, message: Publication) -> set[str]:
        """Return the historized tags for which the subscription may have missed values.

        A subscription only samples a node. When a device flushes its buffer, the tag's timestamp
        advances further than the server's clock has.
        """
        gapped_tags = set(message.overflowed)
        good = {sample.tag: sample.time for sample in message.samples if sample.value is not None}
        for tag, end in good.items():
            elapsed = message.time - self._arrival_times.get(tag, 0)
            until = self._last_values.get_source_time(tag)
            if (
                until is None
                or self._last_values.is_bad(tag)
                or end - until > elapsed + _TIME_JUMP_THRESHOLD
            ):
                gapped_tags.add(tag)
        self._monitor.overflows.inc(len(message.overflowed - self._historized))
        return gapped_tags & self._historized

    async def _process_message(
        self, client: Client, message: Publication, gapped: set[str], *, is_initial: bool
    ) -> int:
        """Add `message`'s samples in time order with the history of the `gapped` tags.

        Return the number of values read from the history.
        """
        now, last_times = message.time, _get_last_sample_times(message)
        live = self._sort_samples(message)[::-1]
        gaps = {
            tag: Gap(self._nodes[tag].id, self._find_gap_start(tag, now), last_times.get(tag, now))
            for tag in gapped
        }
        last_time = renewed_at = count = 0
        async for sample in read_gaps(client, gaps, now):
            if sample.time > last_time:  # all that is stamped `last_time` has now been seen
                self._add_samples(_pop_before(live, last_time + 1), now)
                if is_initial and last_time >= renewed_at + _RENEWAL_STEP:
                    constant_tags = [tag for tag, gap in gaps.items() if gap.is_complete]
                    self._last_values.resend_past_values(
                        self._get_renewal_periods(constant_tags), last_time
                    )
                    renewed_at = last_time
                self._add_samples(_pop_before(live, sample.time), now)
                last_time = sample.time
            self._add_samples([sample], now)
            if (count := count + 1) % _BACKFILL_BATCH == 0:
                self._flush_to_spool()
                await self._wait_for_spool_capacity()
        self._add_samples(reversed(live), now, live=not is_initial)
        self._arrival_times |= dict.fromkeys(last_times, now)
        self._historized -= {tag for tag, gap in gaps.items() if gap.failed}
        self._monitor.backfilled.inc(count)
        return count

    def _find_gap_start(self, tag: str, now: int) -> int:
        if (until := self._last_values.get_source_time(tag)) is not None:
            return until
        if self._config.start is not None:
            return self._config.start - 1
        use, latest_times = self._forwarder.tag_uses.get(tag), self._forwarder.latest_reading_times
        times = [
            latest_times[sensor]
            for sensor in (use.sensors if use else ())
            if sensor in latest_times
        ]
        return min(times, default=now - _INITIAL_BACKFILL)

    async def _wait_for_spool_capacity(self) -> None:
        """Wait while the spool is half full, so that backfill does not displace live values."""
        await asyncio.sleep(0)
        while self._forwarder.spool.is_half_full:
            await asyncio.sleep(0.2)

    def _sort_samples(self, message: Publication) -> list[Sample]:
        """Sort the samples by time, keeping each tag's samples in the server's order."""
        latest: dict[str, int] = {}
        keyed = []
        for sample in message.samples:
            unset = sample.value is None and sample.tag in message.unset
            if not unset or self._last_values.get_source_time(sample.tag) is not None:
                latest[sample.tag] = max(sample.time, latest.get(sample.tag, 0))
                keyed.append((latest[sample.tag], sample))
        return [sample for _, sample in sorted(keyed, key=itemgetter(0))]

    def _add_samples(self, samples: Iterable[Sample], now: int, *, live: bool = False) -> None:
        for sample in samples:
            use = self._forwarder.tag_uses.get(sample.tag)
            self._last_values.add_sample(
                sample, now, is_result=bool(use and use.is_result), live=live
            )

    def _get_renewal_periods(self, tags: Iterable[str]) -> dict[str, int]:
        """Return the renewal period of each tag in `tags` that is known to be an input."""
        uses, max_period = self._forwarder.tag_uses, self._config.renew
        return {
            tag: min(use.max_age // _RENEWALS_PER_MAX_AGE, max_period)
            if use.max_age
            else max_period
            for tag in tags
            if (use := uses.get(tag)) and not use.is_result
        }

    def _flush_to_spool(self) -> None:
        values, checkpoints = self._last_values.drain()
        if checkpoints:
            self._forwarder.enqueue_values(self._source, values, checkpoints)


async def find_readable_nodes(
    client: Client, nodes: dict[str, str]
) -> tuple[dict[str, Variable], dict[str, str]]:
    """Return the usable nodes, and error messages for the others, both by tag."""
    usable, faults = {}, {}
    for tag, node in (await describe_nodes(client, nodes)).items():
        if isinstance(node, str):
            faults[tag] = node
        elif fault := find_read_fault(node):
            faults[tag] = fault
        else:
            usable[tag] = node
    return usable, faults


def _get_last_sample_times(message: Publication) -> dict[str, int]:
    """Return the timestamp of each tag's last sample in `message`."""
    return {sample.tag: sample.time for sample in message.samples}


def _pop_before(descending_samples: list[Sample], time: int) -> list[Sample]:
    popped = []
    while descending_samples and descending_samples[-1].time < time:
        popped.append(descending_samples.pop())
    return popped
