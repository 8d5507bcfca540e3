"""Raise time-based alarms that no write triggers: a silent source, or an expired on-delay."""

import time

import structlog

from tapcast.background.periodic import PeriodicTask
from tapcast.errors import NotFoundError, TapcastError
from tapcast.runtime.cache import SensorCache
from tapcast.runtime.catalog import Catalog
from tapcast.runtime.handle import SensorHandle
from tapcast.sensor.sensor import Sensor

_MIN_POLL_SECONDS = 0.5  # minimum interval between checks of all sensors
_MAX_CPU_FRACTION = 0.05  # with many sensors, checks are throttled to this CPU usage
_STORE_POLL_SECONDS = 5.0  # interval between checks for other replicas' writes
_MARKER_TTL_POLLS = 3  # store polls for which other replicas skip a sensor loaded here
_LOCK_TIMEOUT_SECONDS = 0.05  # a busy sensor can be skipped, as its writes check its alarms
_RETRY_SECONDS = 10.0  # delay before retrying a sensor whose check failed

log = structlog.get_logger()


class AlarmScheduler:
    """Periodically checks alarms. An unloaded sensor is loaded only when an alarm is due.

    A check neither keeps a sensor in memory nor counts as an access.
    """

    def __init__(self, cache: SensorCache, catalog: Catalog) -> None:
        self._cache, self._catalog, self._store = cache, catalog, cache.store
        self._retry_at: dict[str, float] = {}
        self._markers_published_at = float("-inf")
        self._delay, self._store_poll_at = _MIN_POLL_SECONDS, 0.0
        self._task = PeriodicTask("tapcast-alarms", self._poll_throttled, lambda: self._delay)

    def start(self) -> None:
        self._task.start()

    def close(self) -> None:
        self._task.stop()

    def poll(self, *, poll_store: bool = True) -> None:
        """Check every sensor once. With `poll_store`, also detect other replicas' writes."""
        names = (self._catalog.get_snapshot() if poll_store else self._catalog.cached).specs
        self._retry_at = {
            name: retry_time
            for name, retry_time in self._retry_at.items()
            if retry_time > time.monotonic()
        }
        loaded_names = [handle.name for handle in self._cache.list_handles() if handle.state]
        for name in dict.fromkeys([*loaded_names, *names]):
            if self._task.is_stopped or self._store.is_failing:
                return
            if name in self._retry_at:
                continue
            self._publish_loaded_markers()
            try:
                with self._cache.lock_sensor(name, _LOCK_TIMEOUT_SECONDS) as handle:
                    if handle and self._is_check_due(handle, poll_store):
                        handle.update_without_caching(Sensor.check_alarms)
            except NotFoundError:
                continue
            except Exception as error:
                self._retry_at[name] = time.monotonic() + _RETRY_SECONDS
                if not isinstance(error, TapcastError):
                    log.exception("alarm check failed", sensor=name)

    def _is_check_due(self, handle: SensorHandle, poll_store: bool) -> bool:
        now, state, name = self._cache.clock(), handle.state, handle.name
        if state and state.sensor.has_alarm_changes(now):
            return True
        position, due_time = (state.position, None) if state else handle.alarms_due or (None, None)
        if due_time is not None and now >= due_time:
            return True
        if not poll_store or (position and not self._store.is_shared):
            return False
        return self._store.get_head(name) != position and bool(
            state or not self._store.get_shared_value(_get_marker_key(name))
        )

    def _publish_loaded_markers(self) -> None:
        if (
            self._store.is_shared
            and time.monotonic() > self._markers_published_at + _STORE_POLL_SECONDS
        ):
            self._markers_published_at = time.monotonic()
            markers = {
                _get_marker_key(handle.name): b"held"
                for handle in self._cache.list_handles()
                if handle.state
            }
            self._store.put_with_ttl(markers, _MARKER_TTL_POLLS * _STORE_POLL_SECONDS)

    def _poll_throttled(self) -> None:
        """Poll, and set the next delay from the CPU time that it took."""
        started = time.thread_time()
        if poll_store := time.monotonic() >= self._store_poll_at:
            self._store_poll_at = time.monotonic() + _STORE_POLL_SECONDS
        try:
            self.poll(poll_store=poll_store)
        finally:
            throttled_delay = (time.thread_time() - started) / _MAX_CPU_FRACTION
            self._delay = min(max(throttled_delay, _MIN_POLL_SECONDS), 2 * _STORE_POLL_SECONDS)


def _get_marker_key(name: str) -> str:
    return f"{name}/alarms"  # cannot collide with a sensor name
