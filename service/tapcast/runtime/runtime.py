"""The runtime facade. Each sensor operation runs on an executor thread under its lock."""

import asyncio
import time
from collections.abc import AsyncIterable, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress

import structlog
from threadpoolctl import threadpool_limits

from tapcast.errors import CorruptDataError, TapcastError, UnavailableError
from tapcast.runtime import archive
from tapcast.runtime.cache import SensorCache
from tapcast.runtime.catalog import Catalog
from tapcast.runtime.handle import Action, Clock, SensorHandle
from tapcast.runtime.lifecycle import Lifecycle, with_author
from tapcast.runtime.limits import Limits
from tapcast.runtime.metrics import RuntimeMetrics
from tapcast.runtime.notifications.alarm_service import AlarmService
from tapcast.runtime.notifications.receivers import Receiver
from tapcast.runtime.readiness import ReadinessProbe
from tapcast.runtime.retention import Retention
from tapcast.runtime.tag_routing import UnknownTag
from tapcast.runtime.tuner import Tuner
from tapcast.runtime.views import SensorView, ViewCache
from tapcast.runtime.writer import ITEMS_PER_REQUEST, Writer
from tapcast.schema.audit import NO_AUTHOR, Author
from tapcast.schema.events import AuditNoteAdded
from tapcast.schema.spec import Spec
from tapcast.store.base import Store, WriteRejectedError

_REGISTRATION_RETRY_SECONDS = 1.0  # between attempts to store the declared sensors

log = structlog.get_logger()


def read_wall_clock() -> int:
    """Return the current time in microseconds since the Unix epoch."""
    return time.time_ns() // 1000


class Runtime:
    """All sensors of one store, as used by the routes. `writer` ingests their data.

    Takes ownership of `store`. Any call may raise UnavailableError, and can then be retried. With
    `tuning=False`, no tuning process starts and only explicit calls change the log.
    """

    def __init__(
        self,
        store: Store,
        limits: Limits | None = None,
        clock: Clock = read_wall_clock,
        *,
        tuning: bool = True,
        receivers: Sequence[Receiver] = (),
    ) -> None:
        limits = limits or Limits()
        # Sensors run side by side, and at these sizes BLAS threads cost more than they save.
        threadpool_limits(1)
        metrics = RuntimeMetrics()
        store.observe = metrics.observe_store
        self.store, self.clock, self.metrics = store, clock, metrics
        self._catalog = Catalog(store)
        self._cache = SensorCache(store, limits, clock, metrics)
        self._tuner = Tuner(self._cache)
        self._lifecycle = Lifecycle(store, limits)
        self.writer = Writer(self._cache, self._catalog, self._tuner)
        self._view_cache = ViewCache(self._cache, self._catalog, self._tuner)
        self.readiness = ReadinessProbe(store, metrics)
        self.retention = Retention(self._cache)
        self.alarms = AlarmService(self._cache, self._catalog, receivers)
        self._registration_task: asyncio.Task[None] | None = None
        if tuning:
            self._tuner.start()

    async def put_spec(self, name: str, spec: Spec, author: Author = NO_AUTHOR) -> bool:
        """Create a sensor or change its spec. Return True if it was created."""
        return await self._run_on_sensor(
            name, lambda handle: self._lifecycle.put_spec(handle, spec, author)
        )

    async def register_declared_sensors(self, specs: Mapping[str, Spec]) -> None:
        """Store the configuration file's sensors, which can then be changed only in that file.

        If the store rejects writes, startup continues and they are retried in the background.
        """
        if not await self._try_put_declared_sensors(specs):
            self._registration_task = asyncio.create_task(self._retry_registration(specs))

    async def _try_put_declared_sensors(self, specs: Mapping[str, Spec]) -> bool:
        for name, spec in specs.items():
            try:
                await self.put_spec(name, spec, Author("the configuration file"))
            except CorruptDataError:  # already logged; undeclare it to allow delete and restore
                self._lifecycle.declared_specs.pop(name, None)
                continue
            except WriteRejectedError as error:
                self._lifecycle.declared_specs |= specs
                self.writer.disabled_reason = f"the declared sensors cannot be stored yet: {error}"
                return False
            self._lifecycle.declared_specs[name] = spec
        self.writer.disabled_reason = None
        return True

    async def _retry_registration(self, specs: Mapping[str, Spec]) -> None:
        log.warning("writes are rejected", cause=self.writer.disabled_reason)
        while self.writer.disabled_reason:
            await asyncio.sleep(_REGISTRATION_RETRY_SECONDS)
            with suppress(UnavailableError):
                await self.readiness.check()
                await self._try_put_declared_sensors(specs)

    async def activate_version(self, name: str, version: str, author: Author) -> None:
        """Activate an earlier model version."""
        await self._run_on_sensor(
            name, lambda handle: self._lifecycle.activate_version(handle, version, author)
        )

    async def start_challenger(self, name: str, changes: object, author: Author) -> None:
        """Start a challenger whose spec is the live spec with `changes` applied."""
        await self._run_on_sensor(
            name, lambda handle: self._lifecycle.start_challenger(handle, changes, author)
        )

    async def end_challenger(self, name: str, author: Author) -> None:
        await self._run_on_sensor(
            name, lambda handle: self._lifecycle.end_challenger(handle, author)
        )

    async def promote_challenger(self, name: str, author: Author) -> None:
        await self._run_on_sensor(
            name, lambda handle: self._lifecycle.promote_challenger(handle, author)
        )

    async def delete_sensor(self, name: str, author: Author = NO_AUTHOR) -> None:
        await self._run_on_sensor(
            name, lambda handle: self._lifecycle.delete_sensor(handle, author)
        )
        if author:  # its audit records were deleted with it
            log.info("a sensor was deleted", sensor=name, by=author.by, note=author.note)
        self._tuner.cancel_tuning(name)

    async def run_query[T](self, name: str, query: Action[T], item_count: int = 1) -> T:
        """Run the read-only `query(sensor, now)` on the up-to-date sensor."""
        weight = 1 + item_count // ITEMS_PER_REQUEST
        return await self._run_on_sensor(name, lambda handle: handle.run_query(query), weight)

    async def update_sensor[T](self, name: str, action: Action[T], author: Author = NO_AUTHOR) -> T:
        """Run `action(sensor, now)`, perhaps more than once, and store the events it applies."""
        return await self._run_on_sensor(
            name, lambda handle: handle.update(with_author(action, author))
        )

    async def request_tuning(self, name: str, author: Author = NO_AUTHOR) -> bool:
        """Queue a background tuning run. Return False if the sensor has nothing to tune."""
        job = await self.run_query(
            name,
            with_author(lambda sensor, now: sensor.create_tuning_jobs(now, force=True), author),
        )
        if job is not None:
            await self._record_author(name, "tuning requested", author)
            self._tuner.schedule_tuning(name, 0.0, force=True)
        return job is not None

    async def get_view(self, name: str) -> SensorView:
        return await self._run_on_sensor(name, self._view_cache.get_view)

    def list_views(self) -> list[SensorView]:
        """Return a view of every sensor. Blocks, but never solves, queues or raises."""
        return self._view_cache.list_views(self.clock())

    def list_unknown_tags(self) -> list[UnknownTag]:
        return self.writer.unknown_tags.list_unknown(self._catalog.cached)

    def list_used_tags(self) -> Collection[str]:
        """Return the tags used by any sensor in the cached catalog."""
        return self._catalog.cached.sensors_by_tag.keys()

    async def export_sensor(self, name: str, *, skip_damaged: bool = False) -> Iterator[bytes]:
        """Return a blocking iterator over the chunks of the sensor's export."""

        def begin_export(handle: SensorHandle) -> Iterator[bytes]:
            state = handle.load_state()
            spec, snapshot = state.sensor.spec, state.sensor.to_snapshot()
            creation_id = state.position.creation_id
            return archive.export_sensor(
                self.store,
                name,
                creation_id,
                spec,
                snapshot,
                self.clock(),
                skip_damaged=skip_damaged,
            )

        return await self._run_on_sensor(name, begin_export)

    async def restore_sensor(
        self, chunks: AsyncIterable[bytes], author: Author = NO_AUTHOR, name: str | None = None
    ) -> str:
        """Atomically create a sensor from an export, and return its name."""
        importer = archive.ExportImporter(self.store, name)
        try:
            is_name_checked = False
            async for chunk in chunks:
                await asyncio.to_thread(importer.feed, chunk)
                if importer.name is not None and not is_name_checked:
                    await asyncio.to_thread(self._lifecycle.check_can_create, importer.name)
                    is_name_checked = True
            sensor, snapshot = await asyncio.to_thread(importer.finish)
            await self._run_on_sensor(
                sensor.name,
                lambda handle: self._lifecycle.install_sensor(
                    handle, sensor, importer.position, snapshot
                ),
            )
        finally:
            with suppress(TapcastError):
                await asyncio.to_thread(importer.discard_staged_rows)
        await self._record_author(sensor.name, "sensor restored", author)
        return sensor.name

    async def _record_author(self, name: str, change: str, author: Author) -> None:
        """Record the author of an operation that produces no audit record itself."""
        if author:
            await self.update_sensor(
                name, lambda sensor, now: sensor.apply_command(AuditNoteAdded(change, now)), author
            )

    def close(self, timeout: float = 5.0) -> None:
        """Finish pending work within about `timeout` seconds. Acknowledged writes are safe."""
        self.retention.close()
        self.alarms.close()
        self._tuner.close()
        self._cache.close(time.monotonic() + timeout)
        self.store.close()

    async def _run_on_sensor[T](
        self, name: str, task: Callable[[SensorHandle], T], weight: int = 1
    ) -> T:
        def run_task(handle: SensorHandle) -> T:
            result = task(handle)
            self._tuner.schedule_if_due(handle)
            return result

        return await self._cache.run(name, run_task, weight)
