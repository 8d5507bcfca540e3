"""The store interface: for each sensor, a log, two snapshots and the audit records.

A store treats payloads as opaque bytes. Every method is thread-safe, atomic, and durable when it
returns. A store that cannot serve a call raises UnavailableError, after which a write may or may
not have been applied.
"""

import secrets
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple

from tapcast.errors import BadInputError, NotFoundError, TapcastError, UnavailableError
from tapcast.schema.packing import FORMAT

# A request to a hung store fails within about this time.
TIMEOUT = 2.0
_FAILING_SECONDS = 5.0  # optional work skips the store for this long after a failed call
# Bounds that include every row. A row's time, such as a prediction's target time, can be any 64-bit
# value, so the range accepted from users would be too narrow.
OPEN_START, OPEN_END = -(2**63), 2**63 - 1
BLOCK_SUFFIX = "+"  # marks a row that is a compressed block (see `compaction`)


class WriteRejectedError(UnavailableError):
    """The store currently rejects writes, but can still be read."""


class UnconfirmedError(WriteRejectedError):
    """Too few replicas have the write."""


@dataclass(frozen=True)
class StorageUsage:
    """Used and total bytes. For a Redis Cluster, those of the fullest node."""

    used: int
    capacity: int


def make_not_found_error(name: str) -> NotFoundError:
    return NotFoundError(f"there is no sensor {name!r:.210}")


def generate_token() -> str:
    return secrets.token_hex(8)


class LogPosition(NamedTuple):
    """A position in a sensor's log.

    `sequence` alone is not unique, because a failover or a re-creation of the sensor reuses it.
    """

    creation_id: str
    sequence: int
    token: str

    @classmethod
    def create_initial(cls) -> LogPosition:
        """Return the position before the first entry of a new sensor."""
        return cls(generate_token(), 0, "")

    def advance(self) -> LogPosition:
        return LogPosition(self.creation_id, self.sequence + 1, generate_token())


@dataclass(frozen=True)
class LogEntry:
    """One write. `after` is the previous entry's position, used to detect gaps and forks."""

    after: LogPosition
    position: LogPosition
    payload: bytes

    @classmethod
    def from_stored(
        cls, creation_id: str, sequence: int, previous: str, token: str, payload: bytes
    ) -> LogEntry:
        after = LogPosition(creation_id, sequence - 1, previous)
        return cls(after, LogPosition(creation_id, sequence, token), payload)


@dataclass(frozen=True)
class LogTail:
    """The head of a log, and a range of its entries."""

    head: LogPosition
    entries: list[LogEntry]


class RowKey(NamedTuple):
    """The sort key of a row among the rows of its kind."""

    time: int
    key: str


class Row(NamedTuple):
    """An audit record as stored. A later row with the same kind, time and key replaces it."""

    kind: str
    time: int
    key: str
    written: int
    body: bytes

    @property
    def row_key(self) -> RowKey:
        return RowKey(self.time, self.key)


class Store(ABC):
    """The interface of the SQLite and Redis backends, with connection health tracking."""

    is_shared = False  # whether other processes may use it too

    def __init__(self, address: str) -> None:
        self.address = address  # holds no password
        self.failed_at = float("-inf")  # on the monotonic clock
        self._succeeded_at = float("-inf")
        # Called with each operation's name, its duration in seconds, and whether it failed.
        self.observe: Callable[[str, float, bool], None] = lambda *_: None
        self._call_start_times: dict[int, float] = {}  # when each thread's call began

    @property
    def is_failing(self) -> bool:
        """True if the last call failed, within the past `_FAILING_SECONDS`."""
        return self.failed_at > max(self._succeeded_at, time.monotonic() - _FAILING_SECONDS)

    @property
    def is_confirming(self) -> bool:
        """False while writes are rejected because too few replicas confirm them."""
        return True

    @property
    def is_stuck(self) -> bool:
        """True if a call has exceeded its timeout, as on a failed disk or a silent Cluster."""
        oldest = min(self._call_start_times.copy().values(), default=float("inf"))
        return time.monotonic() - oldest > TIMEOUT + 0.25

    @abstractmethod
    def read_catalog(self) -> dict[str, bytes]:
        """Return every sensor's encoded spec, by name."""

    @abstractmethod
    def get_catalog_version(self) -> str:
        """Return a token that changes with the catalog, and is cheaper to read."""

    @abstractmethod
    def count_sensors(self) -> int:
        """Return the number of sensors."""

    @abstractmethod
    def get_head(self, name: str) -> LogPosition | None:
        """Return the last position in the sensor's log, or None if there is no such sensor."""

    @abstractmethod
    def read_log(self, name: str, after: int, limit: int) -> LogTail | None:
        """Return the head and up to `limit` untrimmed entries with a sequence above `after`."""

    @abstractmethod
    def append(
        self, name: str, entry: LogEntry, rows: Sequence[Row] = (), spec: bytes | None = None
    ) -> bool:
        """Store `entry`, `rows` and `spec` if the head is `entry.after`; else return False.

        The first entry creates the sensor, and requires `spec`.
        """

    def require_confirming(self, name: str) -> None:
        """Raise UnconfirmedError, without a server call, if an append is certain to raise it."""
        return

    def confirm(self, name: str, position: LogPosition) -> None:
        """Raise UnavailableError unless the log up to `position` would survive a failover."""
        return

    def put_with_ttl(self, values: Mapping[str, bytes], seconds: float) -> None:
        """Share `values`, by key, with other processes. They expire after `seconds`."""
        return

    def get_shared_value(self, name: str) -> bytes | None:
        """Return the value that `put_with_ttl` stored under `name`, or None."""
        return None

    def acquire_lease(self, name: str, seconds: float) -> AbstractContextManager[None]:
        """Block other replicas' appends for `seconds`, so that a slow writer is not starved.

        This is only for fairness: `append` is safe without it.
        """
        return nullcontext()

    @abstractmethod
    def list_snapshots(self, name: str) -> list[LogPosition]:
        """Return the positions of the sensor's snapshots, newest first."""

    @abstractmethod
    def load_snapshot(self, name: str, position: LogPosition) -> bytes | None:
        """Return the snapshot at `position`, or None if it no longer exists."""

    @abstractmethod
    def save_snapshot(self, name: str, position: LogPosition, payload: bytes) -> bool:
        """Save a snapshot, keep only the previous one, and trim the log up to that one.

        Return False, storing nothing, unless `position` is in the log and after every snapshot.
        """

    @abstractmethod
    def drop_snapshot(self, name: str, position: LogPosition) -> None:
        """Delete a corrupt snapshot, so that it never displaces a valid one."""

    @abstractmethod
    def read_rows(self, name: str, kind: str, start: RowKey, end: int, limit: int) -> list[Row]:
        """Return up to `limit` rows from `start`, with times before `end`, by time and key.

        Blocks are not expanded. Use `compaction.AuditTable` to read audit records.
        """

    @abstractmethod
    def read_last_rows(
        self, name: str, kind: str, start: int, end: RowKey, limit: int
    ) -> list[Row]:
        """Return up to `limit` rows before `end`, with times from `start`, newest first."""

    @abstractmethod
    def swap_rows(self, name: str, old: Sequence[Row], new: Sequence[Row]) -> bool:
        """Replace the non-empty `old` with `new`. This works even when Redis is full.

        Return False, changing nothing, if an old row has changed or a new row's key exists.
        """

    @abstractmethod
    def store_staged_rows(self, name: str, creation_id: str, rows: Sequence[Row]) -> None:
        """Store audit rows of a sensor being restored, invisible until `install_sensor`."""

    @abstractmethod
    def install_sensor(
        self, name: str, position: LogPosition, snapshot: bytes, spec: bytes
    ) -> bool:
        """Create a sensor from `snapshot` and the staged rows. Return False if `name` exists."""

    @abstractmethod
    def discard_staged_rows(self, name: str, creation_id: str) -> None:
        """Remove staged rows that were not installed."""

    @abstractmethod
    def delete_sensor(self, name: str) -> bool:
        """Delete all of a sensor's data. Return False if it did not exist."""

    @abstractmethod
    def probe(self) -> StorageUsage:
        """Make a test write and return the storage usage. Raise UnavailableError if it fails.

        Missing replica confirmations are ignored.
        """

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _translate_error(self, error: Exception) -> TapcastError | None:
        """Convert a driver error to a TapcastError. Return None for any other error."""

    @contextmanager
    def track_operation(self, name: str) -> Iterator[None]:
        """Time a driver call, record whether it failed, and translate its errors."""
        started = self._call_start_times[threading.get_ident()] = time.monotonic()
        try:
            yield
        except Exception as error:
            self.observe(name, time.monotonic() - started, True)
            translated = (
                error if isinstance(error, WriteRejectedError) else self._translate_error(error)
            )
            if translated is None:
                raise
            if isinstance(translated, UnavailableError) and not isinstance(
                translated, WriteRejectedError
            ):
                self.failed_at = time.monotonic()
            raise translated from None
        finally:
            del self._call_start_times[threading.get_ident()]
        self._succeeded_at = time.monotonic()
        self.observe(name, self._succeeded_at - started, False)

    def _require_format(self, stored_format: int) -> None:
        """Raise BadInputError if `stored_format` is too new. Older ones are upgraded on read."""
        if stored_format > FORMAT:
            raise BadInputError(
                f"{self.address} holds data in format {stored_format}, and this version of Tapcast "
                f"reads up to format {FORMAT}: upgrade Tapcast"
            )
