"""Write readings and lab results, to one sensor by name or to many by tag."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
import structlog

from tapcast.errors import CorruptDataError, NotFoundError, UnavailableError
from tapcast.gateways.points import Points
from tapcast.runtime.activity import ItemKind
from tapcast.runtime.cache import SensorCache
from tapcast.runtime.catalog import Catalog, CatalogSnapshot
from tapcast.runtime.handle import Action, SensorHandle
from tapcast.runtime.keyed_executor import THREAD_COUNT
from tapcast.runtime.lifecycle import with_author
from tapcast.runtime.tag_routing import IndexedPayload, TagWriteResult, UnknownTagLog
from tapcast.runtime.tuner import Tuner
from tapcast.schema.audit import NO_AUTHOR, Author
from tapcast.schema.batch import Batch, Rejection
from tapcast.schema.items import check_items
from tapcast.schema.times import EARLIEST
from tapcast.sensor.sensor import Receipt, Sensor

ITEMS_PER_REQUEST = 200  # items of a batch that count as one queued request
_VALUES_PER_REQUEST = 5000  # gateway values that count as one queued request
_BULK_ITEMS = 50  # after a write this large, tuning waits for further writes
_ROUTING_KEY = ""  # the executor's queue for routing; no sensor has this name

log = structlog.get_logger()


class Writer:
    """Queues writes per sensor, then updates the activity counters and schedules tuning."""

    def __init__(self, cache: SensorCache, catalog: Catalog, tuner: Tuner) -> None:
        self._cache, self._catalog, self._tuner = cache, catalog, tuner
        self.unknown_tags = UnknownTagLog()
        self.disabled_reason: str | None = None  # while set, all writes are rejected

    async def write_items(
        self, name: str, items: Sequence[Any], *, lab: bool, author: Author = NO_AUTHOR
    ) -> Receipt:
        """Store readings or lab results, as parsed from JSON."""
        self._require_writes_enabled()
        kind: ItemKind = "lab_result" if lab else "reading"
        job = partial(
            self._apply_write, with_author(partial(_write_items, items, lab), author), kind
        )
        return await self._cache.run(name, job, 1 + len(items) // ITEMS_PER_REQUEST)

    async def write_tags(
        self, source: str, values: Points, author: Author = NO_AUTHOR
    ) -> TagWriteResult:
        """Write each value to every sensor that uses its tag. Atomic per sensor only."""
        self._require_writes_enabled()
        weight = 1 + len(values.times) // _VALUES_PER_REQUEST
        route = partial(self._route_points, source, values)
        routing = self._cache.executor.submit(_ROUTING_KEY, route, weight)
        message, catalog = await asyncio.wrap_future(routing)
        total = TagWriteResult()
        for tags, count in message.unknown_counts.items():
            total.unknown_tags[tags[0]] = total.unknown_tags.get(tags[0], 0) + count
        names = iter(sorted(message.sensors.union(catalog.on_change_sensors)))
        write = with_author(partial(self._write_payload, message, source), author)
        job = partial(self._apply_write, write, "reading")
        unavailable_errors: list[UnavailableError] = []

        async def write_remaining_sensors() -> None:
            for name in names:
                try:
                    total.add(name, await self._cache.run(name, job))
                except NotFoundError:
                    continue
                except UnavailableError as error:
                    unavailable_errors.append(error)
                    if self._cache.store.is_failing:
                        return
                except Exception as error:
                    if not isinstance(error, CorruptDataError):
                        log.exception("writing gateway values to a sensor failed", sensor=name)
                    if name in message.sensors and (spec := catalog.specs[name]):
                        rejection = Rejection(
                            message.find_first_index(spec), "broken_sensor", str(error)
                        )
                        total.rejected.append((name, rejection))

        # Limit concurrency, so that one payload for many sensors does not fill the queue.
        await asyncio.gather(*(write_remaining_sensors() for _ in range(THREAD_COUNT - 1)))
        if unavailable_errors:
            raise unavailable_errors[0]
        total.rejected.sort(key=lambda pair: (pair[1].index, pair[0]))
        return total

    def _require_writes_enabled(self) -> None:
        if self.disabled_reason:
            raise UnavailableError(self.disabled_reason)

    def _apply_write(self, write: Action[Receipt], kind: ItemKind, handle: SensorHandle) -> Receipt:
        receipt = handle.update(write)
        handle.activity.record_write(receipt, kind, self._cache.clock())
        item_count = receipt.accepted + receipt.corrected + receipt.duplicates + receipt.waiting
        self._tuner.schedule_if_due(handle, bulk=item_count >= _BULK_ITEMS)
        return receipt

    def _route_points(self, source: str, values: Points) -> tuple[IndexedPayload, CatalogSnapshot]:
        catalog, now = self._catalog.get_snapshot(), self._cache.clock()
        message = IndexedPayload(values, catalog, now)
        self.unknown_tags.record_tags(message.unknown_counts, source, now)
        self._cache.metrics.unknown_tags.inc(sum(message.unknown_counts.values()))
        return message, catalog

    def _write_payload(
        self, message: IndexedPayload, source: str, sensor: Sensor, now: int
    ) -> Receipt:
        stored, max_cells = sensor.history.readings, self._cache.limits.batch_cells
        batches, rejected = message.build_sensor_batches(sensor.write_spec, stored, max_cells)
        receipts, latest_time = [], EARLIEST
        for batch in batches:
            receipts.append(sensor.write(batch, now, source=source))
            latest_time = int(batch.times[-1])
        if not receipts or message.needs_keep_alive(latest_time, sensor.spec):
            keep_alive_batch = Batch.from_arrays((), np.array([message.alive_at]), np.empty((1, 0)))
            keep_alive_receipt = sensor.write(keep_alive_batch, now, source=source)
            receipts.append(Receipt(0, 0, 0, 0, [], keep_alive_receipt.prediction))
        return _with_rejections(reduce(_merge_receipts, receipts), rejected)


def _write_items(items: Sequence[Any], lab: bool, sensor: Sensor, now: int) -> Receipt:
    batch, rejected = check_items(items, sensor.write_spec, lab=lab)
    return _with_rejections(sensor.write(batch, now), rejected)


def _with_rejections(receipt: Receipt, rejected: list[Rejection]) -> Receipt:
    if not rejected:
        return receipt
    merged = sorted([*rejected, *receipt.rejected], key=lambda rejection: rejection.index)
    return replace(receipt, rejected=merged)


def _merge_receipts(first: Receipt, second: Receipt) -> Receipt:
    return Receipt(
        first.accepted + second.accepted,
        first.corrected + second.corrected,
        first.duplicates + second.duplicates,
        first.waiting + second.waiting,
        first.rejected + second.rejected,
        second.prediction,
        first.collapsed + second.collapsed,
    )
