"""Forward spooled values to Tapcast, and track whether Tapcast is up to date."""

import asyncio
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Any

import structlog

from tapcast.background.threads import run_in_thread
from tapcast.client import Client, Json
from tapcast.connectors.monitoring import Monitor
from tapcast.connectors.spool import Spool, SpoolBatch, TagValue
from tapcast.connectors.tag_uses import TagUse, collect_tag_uses, get_latest_reading_times
from tapcast.errors import NotFoundError

_RETRY_SECONDS = 1.0
_SPEC_REFRESH_SECONDS = 10.0  # interval between checks for changes to sensors' tags
_MAX_LAG_SECONDS = 5.0  # a prediction is stale if spooled values are older than this
_LOG_INTERVAL_SECONDS = 600.0  # minimum interval between logs of one kind of rejection
_TAG_USES_SOURCE = "tag uses"  # the spool checkpoint source that stores them

log = structlog.get_logger()


class Forwarder:
    """Sends all OPC UA servers' values to Tapcast, unspooling each only after a response."""

    def __init__(
        self, client: Client, spool: Spool, tags: Collection[str], monitor: Monitor
    ) -> None:
        self.spool = spool
        # Persisted, because a connector may start while Tapcast is down.
        stored_uses = spool.read_checkpoints(_TAG_USES_SOURCE).get("all", {})
        self.tag_uses = {tag: TagUse(**use) for tag, use in stored_uses.items()}
        self.latest_reading_times: dict[str, int] = {}
        self.first_attempt_done = asyncio.Event()  # set after the first attempt to read the specs
        self._client, self._tags, self._monitor = client, tags, monitor
        self._health = monitor.register_component("tapcast")
        self._tags_health = monitor.register_component("tags")
        self._values_arrived = asyncio.Event()
        self._failing, self._has_read_specs = True, False
        self._awaited_id = 0
        self._rejecting_sensors: dict[str, set[str]] = {}  # sensors that rejected, by source
        self._next_log_times: dict[tuple[str, str], float] = {}

    @property
    def has_tag_uses(self) -> bool:
        """True once it is known which sensors use the tags."""
        return self._has_read_specs or not self._tags

    def enqueue_values(
        self, source: str, values: Sequence[TagValue], checkpoints: Mapping[str, Any]
    ) -> None:
        self.spool.append(source, values, checkpoints)
        self._values_arrived.set()

    def mark_out_of_date(self) -> None:
        """Treat Tapcast as out of date until it has received everything now in the spool."""
        self._awaited_id = self.spool.latest_id

    def is_up_to_date(self, sensor: str) -> bool:
        return not (
            self._failing
            or self.spool.has_entries_through(self._awaited_id)
            or self.spool.get_oldest_age() > _MAX_LAG_SECONDS
            or any(sensor in sensors for sensors in self._rejecting_sensors.values())
        )

    async def run(self) -> None:
        specs_due = 0.0
        while True:
            try:
                if self._failing or time.monotonic() > specs_due:
                    await self._read_specs()
                    specs_due = time.monotonic() + _SPEC_REFRESH_SECONDS
                if self._failing:
                    self.mark_out_of_date()
                self._values_arrived.clear()
                if batch := self.spool.read_oldest_batch():
                    await self._send_batch(batch)
                self._failing = False
                self._health.mark_up()
            except Exception as error:
                self._failing = True
                self._health.mark_failing(error)
                self.first_attempt_done.set()
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            if not batch:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._values_arrived.wait(), _SPEC_REFRESH_SECONDS)

    async def _read_specs(self) -> None:
        sensors = await run_in_thread(self._client.sensors)
        uses = {tag: use for tag, use in collect_tag_uses(sensors).items() if tag in self._tags}
        self.latest_reading_times = get_latest_reading_times(sensors)
        if uses != self.tag_uses:
            self.spool.append(
                _TAG_USES_SOURCE, [], {"all": {tag: asdict(use) for tag, use in uses.items()}}
            )
            self.tag_uses = uses
        self._has_read_specs = True
        self.first_attempt_done.set()
        if self._tags and not uses:  # Tapcast would acknowledge the values and discard them
            raise NotFoundError(
                "no sensor uses any tag that is read, so the values stay in the spool"
            )
        if unknown := [tag for tag in self._tags if tag not in uses]:
            self._tags_health.mark_failing(f"no sensor uses the tags {', '.join(unknown[:20])}")
        else:
            self._tags_health.mark_up()

    async def _send_batch(self, batch: SpoolBatch) -> None:
        for source, values in batch.values.items():
            receipt = await run_in_thread(partial(self._client.send_tags, source, values))
            self._monitor.sent.inc(len(values))
            self._record_rejections(source, receipt)
        self.spool.remove_through(batch.last_id)

    def _record_rejections(self, source: str, receipt: Json) -> None:
        rejected, now = receipt["rejected"], time.monotonic()
        self._monitor.rejected.inc(receipt["rejections"])
        self._rejecting_sensors[source] = {
            rejection["sensor"] for rejection in rejected if rejection["code"] == "future"
        }
        for rejection in rejected:
            if now >= self._next_log_times.get(
                kind := (rejection["sensor"], rejection["code"]), now
            ):
                self._next_log_times[kind] = now + _LOG_INTERVAL_SECONDS
                log.warning(
                    f"a value was rejected: {rejection['reason']}", sensor=rejection["sensor"]
                )
