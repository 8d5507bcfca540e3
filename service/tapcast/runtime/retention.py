"""Compact new audit records, and delete those older than the retention period."""

import time

import structlog

from tapcast.audit.records import EXPIRING_KINDS, KINDS
from tapcast.background.periodic import PeriodicTask
from tapcast.errors import CorruptDataError, TapcastError
from tapcast.runtime.cache import SensorCache
from tapcast.store.base import WriteRejectedError
from tapcast.store.compaction import AuditTable

_POLL_SECONDS = 0.5
_MAX_UNCOMPACTED_ROWS = 250  # rows written by this process before a sensor's are compacted
_RETRY_SECONDS = 60.0  # delay after a sweep that a store error interrupted

log = structlog.get_logger()


class Retention:
    """Compacts and expires audit records on its own thread, without taking sensor locks."""

    def __init__(self, cache: SensorCache) -> None:
        self._cache, self._store, self._limits = cache, cache.store, cache.limits
        self._sweep_at = time.monotonic() + self._limits.first_sweep_seconds
        self._is_first_poll = True
        interval = min(_POLL_SECONDS, self._limits.sweep_seconds)
        self._task = PeriodicTask("tapcast-retention", self._poll, interval)
        self._task.start()

    def close(self) -> None:
        self._task.stop()

    def run_sweep(self, *, expire: bool = True) -> None:
        """Compact every sensor's rows, and with `expire` delete the expired ones.

        Raises UnavailableError if the store fails.
        """
        for name in self._store.read_catalog():
            self._compact_busy_sensors()
            self._compact_sensor(name, expire=expire)

    def _poll(self) -> None:
        try:
            if self._is_first_poll:
                self._is_first_poll = False
                # An earlier process may have left uncompacted rows, or a full store.
                self.run_sweep(expire=self._is_store_full())
            if time.monotonic() >= self._sweep_at:
                self._sweep_at = time.monotonic() + min(_RETRY_SECONDS, self._limits.sweep_seconds)
                self.run_sweep()
                self._sweep_at = time.monotonic() + self._limits.sweep_seconds
            self._compact_busy_sensors()
        except TapcastError as error:
            if not self._task.is_stopped:
                log.warning("audit record compaction failed", cause=str(error))

    def _is_store_full(self) -> bool:
        try:
            self._store.probe()
        except WriteRejectedError:
            return True
        return False

    def _compact_busy_sensors(self) -> None:
        for handle in self._cache.list_handles():
            if (written := handle.rows_written) >= handle.rows_compacted + _MAX_UNCOMPACTED_ROWS:
                handle.rows_compacted = written
                self._compact_sensor(handle.name, expire=False)

    def _compact_sensor(self, name: str, *, expire: bool) -> None:
        for kind in KINDS:
            table = AuditTable(self._store, name, kind, skip_damaged=True)
            try:
                while not self._task.is_stopped and table.compact_rows():
                    pass
                if expire and kind in EXPIRING_KINDS:
                    table.delete_expired_rows(self._cache.clock() - self._limits.retention)
            except CorruptDataError as error:
                log.warning("audit record compaction failed", sensor=name, cause=str(error))
