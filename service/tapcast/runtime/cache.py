"""In-memory sensor cache: per-sensor locks, eviction and snapshots."""

import asyncio
import random
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial

import structlog

from tapcast.background.periodic import PeriodicTask
from tapcast.errors import TapcastError
from tapcast.runtime.allocator import limit_malloc_arenas, release_freed_memory
from tapcast.runtime.handle import Clock, SensorHandle
from tapcast.runtime.keyed_executor import KeyedExecutor
from tapcast.runtime.limits import Limits
from tapcast.runtime.metrics import RuntimeMetrics
from tapcast.store.base import Store

_SWEEP_SECONDS = 1.0  # interval between checks for idle sensors and due snapshots
_RELEASE_SECONDS = 1.5  # interval between releases of freed memory to the system
_COMPACT_SECONDS = 60.0  # minimum interval between compactions, which drop a sensor's caches
_RECENT_ACCESS_SECONDS = 120.0  # sensors accessed this recently are evicted last

log = structlog.get_logger()


class SensorCache:
    """Runs tasks under per-sensor locks, and keeps loaded sensors within the memory budget."""

    def __init__(self, store: Store, limits: Limits, clock: Clock, metrics: RuntimeMetrics) -> None:
        self.store, self.limits, self.clock, self.metrics = store, limits, clock, metrics
        limit_malloc_arenas()
        self.executor = KeyedExecutor(limits.max_queued, store, metrics.shed_requests.inc)
        self._handles: dict[str, SensorHandle] = {}
        self._sizes: dict[SensorHandle, int] = {}  # bytes used by each loaded sensor
        self._memory_bytes = 0
        self._lock = threading.Lock()  # guards the three above
        self._deadline = 0.0  # for the final snapshots; set on closing
        self._release_at = 0.0
        metrics.queued_requests.set_function(lambda: self.executor.queued.in_use)
        metrics.resident_sensors.set_function(lambda: len(self._sizes))
        metrics.sensor_memory.set_function(lambda: self._memory_bytes)
        self._snapshot_task = PeriodicTask(
            "tapcast-snapshots", self._run_sweep, _SWEEP_SECONDS, on_stop=self._save_final_snapshots
        )
        self._snapshot_task.start()

    def submit[T](self, name: str, task: Callable[[SensorHandle], T], weight: int = 1) -> Future[T]:
        """Queue `task` to run under the sensor's lock, after the sensor's earlier tasks."""
        return self.executor.submit(name, partial(self._run_locked, name, task), weight)

    async def run[T](self, name: str, task: Callable[[SensorHandle], T], weight: int = 1) -> T:
        return await asyncio.wrap_future(self.submit(name, task, weight))

    def _run_locked[T](self, name: str, task: Callable[[SensorHandle], T]) -> T:
        with self.lock_sensor(name) as handle:
            assert handle is not None
            handle.accessed_at = time.monotonic()
            result = task(handle)
        self.evict_to_budget(protected=handle)
        return result

    @contextmanager
    def lock_sensor(self, name: str, timeout: float = -1) -> Iterator[SensorHandle | None]:
        """Lock the sensor and yield its handle, or yield None after `timeout` seconds."""
        while True:
            with self._lock:
                if name not in self._handles:
                    self._handles[name] = SensorHandle(name, self.store, self.clock, self.metrics)
                handle = self._handles[name]
            if not handle.lock.acquire(timeout=timeout):
                yield None
                return
            if self._handles.get(name) is handle:
                break
            handle.lock.release()
        try:
            yield handle
        finally:
            try:
                self._update_memory_usage(handle)
            finally:
                handle.lock.release()

    def close(self, deadline: float) -> None:
        """Finish queued jobs, then save snapshots until `deadline` (monotonic seconds)."""
        self.executor.close(deadline)
        self._deadline = deadline
        self._snapshot_task.stop()
        self._snapshot_task.join(deadline - time.monotonic())

    def _update_memory_usage(self, handle: SensorHandle) -> None:
        state = handle.state
        if state and time.monotonic() >= state.compact_at and state.sensor.compact():
            state.compact_at = time.monotonic() + _COMPACT_SECONDS
        size = state.sensor.memory_bytes if state else 0
        with self._lock:
            self._memory_bytes += size - self._sizes.pop(handle, 0)
            if state:
                self._sizes[handle] = size
            elif not handle.exists:
                del self._handles[handle.name]
        if state and state.replay_seconds >= self.limits.snapshot_seconds:
            self._snapshot_task.notify()

    def list_handles(self) -> list[SensorHandle]:
        """Return the handles of all sensors accessed by this process, loaded or not."""
        with self._lock:
            return list(self._handles.values())

    def _list_loaded_handles(self) -> list[SensorHandle]:
        with self._lock:
            return list(self._sizes)

    def evict_to_budget(self, protected: SensorHandle | None = None) -> None:
        """Evict sensors other than `protected` until memory usage is within the budget."""
        if self._memory_bytes <= self.limits.memory_bytes:
            return
        # Recently accessed sensors are evicted in random order. Gateways write to sensors
        # round-robin, so LRU would evict exactly the sensor that is needed next.
        handles = self._list_loaded_handles()
        recent_cutoff = time.monotonic() - _RECENT_ACCESS_SECONDS
        random.shuffle(handles)
        for handle in sorted(handles, key=lambda handle: min(handle.accessed_at, recent_cutoff)):
            if self._memory_bytes <= self.limits.memory_bytes:
                return
            if handle is not protected:
                with self.lock_sensor(handle.name, timeout=0) as locked_handle:
                    if locked_handle:
                        locked_handle.evict()

    def _run_sweep(self) -> None:
        """Save the snapshots that are due, unload idle sensors, and release freed memory."""
        idle_since = time.monotonic() - self.limits.idle_seconds
        for handle in self._list_loaded_handles():
            state, is_idle = handle.state, handle.accessed_at < idle_since
            if state and (is_idle or state.replay_seconds >= self.limits.snapshot_seconds):
                self._save_snapshot(handle.name, unload=is_idle)
        if time.monotonic() > self._release_at:
            self._release_at = time.monotonic() + _RELEASE_SECONDS
            release_freed_memory()

    def _save_final_snapshots(self) -> None:
        for handle in self._list_loaded_handles():
            if time.monotonic() < self._deadline and not self.store.is_failing:
                self._save_snapshot(handle.name, unload=True)

    def _save_snapshot(self, name: str, *, unload: bool) -> None:
        """Save a snapshot, holding the sensor's lock only while serializing.

        Failures are only logged, because a missing snapshot just lengthens the next replay.
        """
        try:
            with self.lock_sensor(name, timeout=_SWEEP_SECONDS) as handle:
                if handle is None or (state := handle.state) is None:
                    return
                replay_seconds, state.replay_seconds = state.replay_seconds, 0.0
                if unload:
                    handle.evict()
                if not replay_seconds:
                    return
                position, payload = state.position, state.sensor.to_snapshot()
            self.store.save_snapshot(name, position, payload)
        except Exception as error:
            expected = isinstance(error, TapcastError)
            log.warning(
                "saving a snapshot failed", sensor=name, cause=str(error), exc_info=not expected
            )
