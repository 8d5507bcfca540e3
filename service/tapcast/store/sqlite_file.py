"""One SQLite file, owned by one process: a single writer and as many readers as are needed."""

import shutil
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from tapcast.background.periodic import PeriodicTask
from tapcast.errors import ConflictError
from tapcast.store.base import TIMEOUT

_WAL_BYTES = 16 << 20  # what the write-ahead log shrinks to after a large write
_IDLE_SECONDS = 0.5  # the WAL is checkpointed after this long without a write


class SqliteFile:
    """The connections to a database, and the lock that keeps other processes out."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._path = path
        self._readers: list[sqlite3.Connection] = []
        self._write_lock = threading.Lock()
        self._closed = False
        self._checkpoint_at: float | None = None  # monotonic; None if none is needed
        self._checkpoint_task = PeriodicTask(
            "tapcast-checkpoint", self._run_checkpoint_if_idle, self._get_checkpoint_delay
        )
        with ExitStack() as exit_stack:
            exit_stack.enter_context(closing(_acquire_process_lock(path)))
            if not path.exists():
                path.touch(mode=0o600)
            self._writer = exit_stack.enter_context(closing(_connect(path)))
            self._writer.execute("PRAGMA synchronous = FULL")
            # On macOS a plain fsync stops at the drive's cache.
            self._writer.execute("PRAGMA fullfsync = ON")
            self._writer.execute(f"PRAGMA journal_size_limit = {_WAL_BYTES}")
            self._exit_stack = exit_stack.pop_all()

    def use_write_ahead_log(self) -> None:
        self._writer.execute("PRAGMA journal_mode = WAL")
        self._checkpoint_task.start()

    def get_free_bytes(self) -> int:
        return shutil.disk_usage(self._path.parent).free

    @contextmanager
    def begin_read(self) -> Iterator[sqlite3.Connection]:
        """Yield a connection in a read transaction, which does not wait for writers."""
        if self._closed:
            raise sqlite3.OperationalError("the database has been closed")
        try:
            reader = self._readers.pop()
        except IndexError:
            reader = _connect(self._path)
        try:
            with reader:
                reader.execute("BEGIN")
                yield reader
        finally:
            self._readers.append(reader)

    @contextmanager
    def begin_write(self, *, skip_checkpoint: bool = False) -> Iterator[sqlite3.Connection]:
        """Yield a connection in a write transaction that is durable when the block exits.

        With `skip_checkpoint`, the write does not trigger a WAL checkpoint.
        """
        if not self._write_lock.acquire(timeout=TIMEOUT):
            raise sqlite3.OperationalError("timed out waiting for an earlier write")
        try:
            if self._closed:
                raise sqlite3.OperationalError("the database has been closed")
            with self._writer:
                self._writer.execute("BEGIN IMMEDIATE")
                yield self._writer
            if not skip_checkpoint:
                self._schedule_checkpoint()
        finally:
            self._write_lock.release()

    def _schedule_checkpoint(self) -> None:
        """Schedule or postpone the checkpoint. Call this with the write lock held."""
        was_scheduled = self._checkpoint_at is not None
        self._checkpoint_at = time.monotonic() + _IDLE_SECONDS
        if not was_scheduled:
            self._checkpoint_task.notify()

    def _get_checkpoint_delay(self) -> float | None:
        return None if self._checkpoint_at is None else self._checkpoint_at - time.monotonic()

    def _run_checkpoint_if_idle(self) -> None:
        """Checkpoint the WAL if writes have paused, so that a plain file copy is complete."""
        with self._write_lock:
            delay = self._get_checkpoint_delay()
            if self._closed or delay is None or delay > 0:
                return
            self._checkpoint_at = None
            if not self._try_checkpoint():
                self._schedule_checkpoint()  # blocked by a reader or a full disk; retry

    def _try_checkpoint(self) -> bool:
        with suppress(sqlite3.Error):
            busy, wal_frames, checkpointed_frames = self._writer.execute(
                "PRAGMA wal_checkpoint(PASSIVE)"
            ).fetchone()
            return bool(not busy and checkpointed_frames == wal_frames)
        return False

    def close(self) -> None:
        self._closed = True
        self._checkpoint_task.stop()
        while self._readers:
            self._readers.pop().close()
        # A writer stuck on a dead disk keeps its connection until the process ends.
        if self._write_lock.acquire(timeout=TIMEOUT):
            self._exit_stack.close()
            self._write_lock.release()


def _connect(path: Path, timeout: float = TIMEOUT) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout=timeout, isolation_level=None, check_same_thread=False)


def _acquire_process_lock(path: Path) -> sqlite3.Connection:
    """Lock a file beside the database until the connection closes or the process dies.

    Two writers can corrupt a write-ahead log before SQLite 3.51.3. Locking the database itself
    would shut out backup tools too.
    """
    lock = _connect(path.with_name(f"{path.name}-lock"), timeout=0.5)
    try:
        lock.execute("PRAGMA journal_mode = OFF")
        lock.execute("BEGIN EXCLUSIVE")
    except sqlite3.OperationalError as error:
        lock.close()
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        raise ConflictError(
            f"{path} is in use by another Tapcast process: stop that one, "
            "choose another file, or use Redis to run replicas"
        ) from None
    return lock
