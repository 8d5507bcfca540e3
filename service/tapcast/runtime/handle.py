"""One sensor's in-memory state, synchronized with its log in the store."""

import threading
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress

import structlog

from tapcast.audit.records import to_row
from tapcast.errors import CorruptDataError, NotFoundError, TapcastError, UnavailableError
from tapcast.runtime.activity import ActivityCounters
from tapcast.runtime.alarm_repository import is_alarm_list_change, to_alarm_list_row
from tapcast.runtime.metrics import RuntimeMetrics
from tapcast.runtime.recovery import BrokenChainError, LoadedSensor, recover_sensor, replay_log
from tapcast.schema.audit import Changes
from tapcast.schema.codec import encode_events, encode_spec
from tapcast.sensor.sensor import Sensor
from tapcast.store.base import LogEntry, LogPosition, Store

Clock = Callable[[], int]
type Action[T] = Callable[[Sensor, int], T]  # called with the sensor and the current time

_LEASE_SECONDS = (1.0, 1.0, 2.0, 4.0, 8.0)  # lease duration of each write attempt
_SMALL_ENTRY_BYTES = 8192  # a log entry under this size is taken to replay in half its time
_CONTENDED_SECONDS = 60.0  # writes take a lease for this long after a conflict with a replica
_CORRUPTION_RECHECK_SECONDS = 5.0  # interval between attempts to load a corrupt sensor

log = structlog.get_logger()


class SensorHandle:
    """Loads one sensor, runs queries and updates on it, and appends the changes to its log.

    Hold `lock` for every call. Whenever the lock is free, all of `state` is stored.
    """

    def __init__(self, name: str, store: Store, clock: Clock, metrics: RuntimeMetrics) -> None:
        self.name = name
        self.lock = threading.Lock()
        self.state: LoadedSensor | None = None
        self.corruption_error: str | None = None
        self.activity = ActivityCounters()
        self.accessed_at = float("-inf")  # last access by a request, on the monotonic clock
        self.rows_written = self.rows_compacted = 0  # audit rows, counted by this process
        self.alarm_lists_written = 0  # by this process; polled by `Notifier`
        # While unloaded: the log position, and the next time at which an alarm may change.
        self.alarms_due: tuple[LogPosition, int] | None = None
        self._store, self._clock, self._metrics = store, clock, metrics
        self._creation_id = ""
        self._unacknowledged: LogEntry | None = None  # the last append, if it failed
        self._recheck_at = 0.0
        self._contended_until = 0.0

    @property
    def exists(self) -> bool:
        """True if the sensor existed in the store at the last access."""
        return bool(self._creation_id or self.corruption_error)

    def load_state(self) -> LoadedSensor:
        """Return the state, including every write that any replica has acknowledged."""
        try:
            if self.state is not None:
                self._sync_with_log(self.state)
            return self.state or self._cache_state(self._recover_state())
        except NotFoundError:
            self.reset()
            raise

    def read_state_without_caching(self) -> LoadedSensor:
        """Return the state like `load_state`, but leave an unloaded sensor unloaded."""
        was_loaded, alarms_due = self.state is not None, self.alarms_due
        state = self.load_state()
        if not was_loaded:
            self.state, self.alarms_due = None, alarms_due
        return state

    def run_query[T](self, query: Action[T]) -> T:
        sensor = self.load_state().sensor
        try:
            return query(sensor, self._clock())
        except TapcastError:
            raise
        except Exception:
            self.unload()  # its caches may be inconsistent
            raise

    def update[T](self, action: Action[T], *, store_spec: bool = False) -> T:
        """Apply `action` and store its changes, retrying after a conflict with another replica.

        An action that sets the spec needs `store_spec`, which also creates a missing sensor.
        """
        self._store.require_confirming(self.name)  # failing here avoids a reload
        for lease_seconds in _LEASE_SECONDS:
            contended = time.monotonic() < self._contended_until
            if contended and self.state is None:
                self._load_or_create_state(store_spec)  # slow, so done before taking the lease
            with (
                self._store.acquire_lease(self.name, lease_seconds) if contended else nullcontext()
            ):
                state = self._load_or_create_state(store_spec)
                started = time.thread_time()
                result = self._apply_action(action, state.sensor)
                changes = state.sensor.drain_changes()
                # Store even an unchanged spec: an earlier attempt may have missed the catalog.
                if not (changes or store_spec):
                    # The original of a duplicate write may be stored but not yet replicated.
                    self._store.confirm(self.name, state.position)
                    self._unacknowledged = None
                    return result
                try:
                    if self._append_changes(state, changes, started, store_spec):
                        return result
                except BaseException:
                    self.unload()
                    raise
                self.unload()
            self._metrics.write_conflicts.inc()
            self._contended_until = time.monotonic() + _CONTENDED_SECONDS
        raise UnavailableError(
            f"writes to {self.name!r} keep conflicting with other replicas; retry the request"
        )

    def update_without_caching[T](self, action: Action[T]) -> T:
        """Apply `action` like `update`, but leave an unloaded sensor unloaded."""
        was_loaded = self.state is not None
        try:
            result = self.update(action)
        except BaseException:
            if not was_loaded:
                self.unload()
            raise
        if not was_loaded:
            self.evict()
        return result

    def evict(self) -> None:
        """Unload a consistent sensor, recording when its alarms next need a check."""
        if (state := self.state) is not None:
            self.unload()
            # the alarm scheduler then loads it and reports the error
            with suppress(Exception):
                self.alarms_due = state.position, state.sensor.find_next_alarm_time(self._clock())

    def unload(self) -> None:
        if self.state is not None:
            self.activity.save_solver_stats(self.state.sensor)
            self.state = None

    def reset(self) -> None:
        """Clear the state and counters of a deleted sensor."""
        self.state = None
        self.corruption_error = None
        self._creation_id = ""
        self.activity = ActivityCounters()
        self.alarms_due = None

    def _cache_state(self, state: LoadedSensor) -> LoadedSensor:
        if self._creation_id not in ("", state.position.creation_id):
            self.reset()
        self.state, self._creation_id, self.alarms_due = state, state.position.creation_id, None
        return state

    def _load_or_create_state(self, create: bool) -> LoadedSensor:
        try:
            return self.load_state()
        except NotFoundError:
            if not create:
                raise
        return LoadedSensor(Sensor(self.name), LogPosition.create_initial())

    def _sync_with_log(self, state: LoadedSensor) -> None:
        previous_position = state.position
        try:
            replay_log(self._store, self.name, state)
        except UnavailableError:
            raise
        except Exception as error:
            self.unload()
            if (
                isinstance(error, BrokenChainError)
                and error.rewound
                and not self._is_only_unacknowledged_entry_missing(previous_position)
            ):
                self._metrics.log_rewinds.inc()
                log.error(
                    "the log was rolled back, so acknowledged writes were lost: resend them",
                    sensor=self.name,
                    had_entries=previous_position.sequence,
                )
            if not isinstance(error, CorruptDataError):
                raise

    def _is_only_unacknowledged_entry_missing(self, last_position: LogPosition) -> bool:
        unacknowledged = self._unacknowledged
        if unacknowledged is None or unacknowledged.position != last_position:
            return False
        return self._store.get_head(self.name) == unacknowledged.after

    def _recover_state(self) -> LoadedSensor:
        if self.corruption_error and time.monotonic() < self._recheck_at:
            raise CorruptDataError(self.corruption_error)
        previous_error, self.corruption_error = self.corruption_error, None
        try:
            return recover_sensor(self._store, self.name, self._metrics)
        except CorruptDataError as error:
            self.corruption_error = str(error)
            self._recheck_at = time.monotonic() + _CORRUPTION_RECHECK_SECONDS
            if self.corruption_error != previous_error:
                log.error("sensor data is corrupt", sensor=self.name, cause=self.corruption_error)
            raise

    def _apply_action[T](self, action: Action[T], sensor: Sensor) -> T:
        try:
            result = action(sensor, now := self._clock())
            if sensor.has_changes:
                sensor.check_alarms(now)
            return result
        except Exception as error:
            # A TapcastError rejects an event before any mutation. Other errors may leave partial
            # changes.
            if not isinstance(error, TapcastError) or (self.state and sensor.drain_changes()):
                self.unload()
            raise

    def _append_changes(
        self, state: LoadedSensor, changes: Changes, started: float, store_spec: bool
    ) -> bool:
        entry = LogEntry(state.position, state.position.advance(), encode_events(changes.events))
        # Most of a small write's time goes on its prediction, which a replay does not repeat.
        replay_fraction = 0.5 if len(entry.payload) < _SMALL_ENTRY_BYTES else 1.0
        state.replay_seconds += replay_fraction * (time.thread_time() - started)
        now = self._clock()
        rows = [to_row(record, now) for record in changes.records]
        spec = encode_spec(state.sensor.write_spec) if store_spec else None
        alarm_list = state.sensor.annunciator.state.alarm_list
        # A restored sensor has alarms, and no stored list of them yet.
        stores_alarm_list = bool(alarm_list.alarms) and (
            store_spec or any(map(is_alarm_list_change, changes.events))
        )
        rows += [to_alarm_list_row(alarm_list, now)] if stores_alarm_list else []
        self._unacknowledged = entry
        if not self._store.append(self.name, entry, rows, spec):
            return False
        self._unacknowledged = None
        self.rows_written += len(rows)
        self.alarm_lists_written += stores_alarm_list
        state.position = entry.position
        self._cache_state(state)
        return True
