"""The store in one local SQLite file."""

import itertools
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tapcast.errors import BadInputError, CorruptDataError, TapcastError, UnavailableError
from tapcast.schema.packing import FORMAT
from tapcast.store.base import (
    BLOCK_SUFFIX,
    LogEntry,
    LogPosition,
    LogTail,
    Row,
    RowKey,
    StorageUsage,
    Store,
    generate_token,
)
from tapcast.store.sqlite_file import SqliteFile

_APPLICATION_ID = int.from_bytes(b"TAPC")
# A sensor with a NULL name is being restored or deleted, in batches of rows.
_SCHEMA = (
    """CREATE TABLE sensors (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT UNIQUE,
        creation TEXT NOT NULL UNIQUE, sequence INTEGER, token TEXT)""",
    "CREATE TABLE specs (sensor INTEGER PRIMARY KEY, spec BLOB)",
    """CREATE TABLE log (sensor INTEGER, sequence INTEGER, previous TEXT, token TEXT,
        payload BLOB, PRIMARY KEY (sensor, sequence))""",
    """CREATE TABLE snapshots (sensor INTEGER, sequence INTEGER, token TEXT, payload BLOB,
        PRIMARY KEY (sensor, sequence))""",
    """CREATE TABLE records (sensor INTEGER, kind TEXT, time INTEGER, key TEXT, written INTEGER,
        body BLOB, PRIMARY KEY (sensor, kind, time, key)) WITHOUT ROWID""",
    "CREATE TABLE probe (id INTEGER PRIMARY KEY, filler BLOB)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
)
# Separate from `records`, so that searches there do not read the large block bodies.
_BLOCKS_TABLE = """CREATE TABLE IF NOT EXISTS blocks (sensor INTEGER, kind TEXT, time INTEGER,
    key TEXT, written INTEGER, body BLOB, PRIMARY KEY (sensor, kind, time, key))"""
_WHERE_NAME = "sensor = (SELECT id FROM sensors WHERE name = ?)"
_WHERE_POSITION = (
    "sensor = (SELECT id FROM sensors WHERE creation = ?) AND sequence = ? AND token = ?"
)
_PURGE_BATCH_SIZES = {"records": 2000, "blocks": 100}  # rows deleted in one transaction
_PROBE_BYTES = 64 << 10  # more than an ordinary write needs


class SqliteStore(Store):
    """The default store, for one process."""

    def __init__(self, path: Path) -> None:
        path = path.expanduser().resolve()
        super().__init__(f"sqlite:///{path}")
        self._version = generate_token()
        # Cached log heads, valid as no other process writes. Updated under the write lock.
        self._heads: dict[str, LogPosition] = {}
        with self.track_operation("open"):
            self._file = SqliteFile(path)
        try:
            self._initialize_schema()
        except TapcastError:
            self.close()
            raise

    def _initialize_schema(self) -> None:
        with self._begin_write("open") as db:
            if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
                for statement in _SCHEMA:
                    db.execute(statement)
            if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
                raise BadInputError(f"{self.address} is another program's database")
            self._require_format(db.execute("PRAGMA user_version").fetchone()[0])
            # Older releases then reject the file, instead of reporting corrupt sensors.
            db.execute(f"PRAGMA user_version = {FORMAT}")
            db.execute(_BLOCKS_TABLE)
            abandoned = db.execute("SELECT creation FROM sensors WHERE name IS NULL").fetchall()
            query = "SELECT name, creation, sequence, token FROM sensors WHERE name IS NOT NULL"
            self._heads = {name: LogPosition(*head) for name, *head in db.execute(query)}
        with self.track_operation("open"):
            self._file.use_write_ahead_log()
        for (creation_id,) in abandoned:
            self._purge_sensor(creation_id)

    def read_catalog(self) -> dict[str, bytes]:
        with self._begin_read("catalog") as db:
            query = """SELECT name, CAST(spec AS BLOB) FROM sensors JOIN specs ON sensor = id
                WHERE name IS NOT NULL"""
            return dict(db.execute(query))

    def get_catalog_version(self) -> str:
        return self._version

    def count_sensors(self) -> int:
        with self._begin_read("catalog") as db:
            return int(db.execute("SELECT count(name) FROM sensors").fetchone()[0])

    def get_head(self, name: str) -> LogPosition | None:
        with self._begin_read("read") as db:
            return _find_sensor(db, name)[1]

    def read_log(self, name: str, after: int, limit: int) -> LogTail | None:
        if (cached_head := self._heads.get(name)) and cached_head.sequence == after:
            return LogTail(cached_head, [])
        with self._begin_read("read") as db:
            sensor_id, head = _find_sensor(db, name)
            if head is None:
                return None
            cursor = db.execute(
                """SELECT sequence, previous, token, CAST(payload AS BLOB) FROM log
                WHERE sensor = ? AND sequence > ? ORDER BY sequence LIMIT ?""",
                (sensor_id, after, limit),
            )
            return LogTail(
                head, [LogEntry.from_stored(head.creation_id, *columns) for columns in cursor]
            )

    def append(
        self, name: str, entry: LogEntry, rows: Sequence[Row] = (), spec: bytes | None = None
    ) -> bool:
        position = entry.position
        with self._begin_write("append") as db:
            sensor_id, head = _find_sensor(db, name)
            if head != (entry.after if entry.after.sequence else None):
                return False
            if head is None:
                sensor_id = _reserve_sensor_id(db, position.creation_id)
                db.execute("UPDATE sensors SET name = ? WHERE id = ?", (name, sensor_id))
            _update_head(db, sensor_id, position, spec)
            self._heads[name] = position
            db.execute(
                "INSERT INTO log VALUES (?, ?, ?, ?, ?)",
                (sensor_id, position.sequence, entry.after.token, position.token, entry.payload),
            )
            _put_rows(db, sensor_id, rows)
        if spec is not None:
            self._version = generate_token()
        return True

    def list_snapshots(self, name: str) -> list[LogPosition]:
        with self._begin_read("load") as db:
            query = """SELECT creation, s.sequence, s.token FROM snapshots s
                JOIN sensors ON sensor = id WHERE name = ? ORDER BY s.sequence DESC"""
            return [LogPosition(*columns) for columns in db.execute(query, (name,))]

    def load_snapshot(self, name: str, position: LogPosition) -> bytes | None:
        with self._begin_read("load") as db:
            query = f"SELECT CAST(payload AS BLOB) FROM snapshots WHERE {_WHERE_POSITION}"
            db_row = db.execute(query, position).fetchone()
            return db_row[0] if db_row else None

    def save_snapshot(self, name: str, position: LogPosition, payload: bytes) -> bool:
        with self._begin_write("snapshot") as db:
            logged = db.execute(
                f"SELECT sensor FROM log WHERE {_WHERE_POSITION}", position
            ).fetchone()
            if not logged:
                return False
            query = "SELECT coalesce(max(sequence), 0) FROM snapshots WHERE sensor = ?"
            (previous_sequence,) = db.execute(query, logged).fetchone()
            if position.sequence <= previous_sequence:
                return False
            db.execute(
                "DELETE FROM snapshots WHERE sensor = ? AND sequence < ?",
                (*logged, previous_sequence),
            )
            db.execute(
                "DELETE FROM log WHERE sensor = ? AND sequence <= ?", (*logged, previous_sequence)
            )
            _put_snapshot(db, logged[0], position, payload)
            return True

    def drop_snapshot(self, name: str, position: LogPosition) -> None:
        with self._begin_write("snapshot") as db:
            db.execute(f"DELETE FROM snapshots WHERE {_WHERE_POSITION}", position)

    def read_rows(self, name: str, kind: str, start: RowKey, end: int, limit: int) -> list[Row]:
        with self._begin_read("records") as db:
            query = f"""{_build_select_query(kind)} AND (time, key) >= (?, ?) AND time < ?
                ORDER BY time, key LIMIT ?"""
            return list(map(Row._make, db.execute(query, (name, kind, *start, end, limit))))

    def read_last_rows(
        self, name: str, kind: str, start: int, end: RowKey, limit: int
    ) -> list[Row]:
        with self._begin_read("records") as db:
            query = f"""{_build_select_query(kind)} AND time >= ? AND (time, key) < (?, ?)
                ORDER BY time DESC, key DESC LIMIT ?"""
            return list(map(Row._make, db.execute(query, (name, kind, start, *end, limit))))

    def swap_rows(self, name: str, old: Sequence[Row], new: Sequence[Row]) -> bool:
        with self._begin_write("pack") as db:
            sensor_id, _ = _find_sensor(db, name)
            removed = sum(
                db.execute(
                    f"""DELETE FROM {_get_table_name(row.kind)}
                    WHERE sensor = ? AND kind = ? AND time = ?
                    AND key = ? AND written = ? AND CAST(body AS BLOB) = ?""",
                    (sensor_id, *row),
                ).rowcount
                for row in old
            )
            if removed < len(old) or _put_rows(db, sensor_id, new, "INSERT OR IGNORE") < len(new):
                db.rollback()
                return False
            return True

    def store_staged_rows(self, name: str, creation_id: str, rows: Sequence[Row]) -> None:
        with self._begin_write("restore") as db:
            _put_rows(db, _reserve_sensor_id(db, creation_id), rows)

    def install_sensor(
        self, name: str, position: LogPosition, snapshot: bytes, spec: bytes
    ) -> bool:
        with self._begin_write("restore") as db:
            if _find_sensor(db, name)[1] is not None:
                return False
            sensor_id = _reserve_sensor_id(db, position.creation_id)
            db.execute("UPDATE sensors SET name = ? WHERE id = ?", (name, sensor_id))
            _update_head(db, sensor_id, position, spec)
            self._heads[name] = position
            _put_snapshot(db, sensor_id, position, snapshot)
        self._version = generate_token()
        return True

    def discard_staged_rows(self, name: str, creation_id: str) -> None:
        self._purge_sensor(creation_id)

    def delete_sensor(self, name: str) -> bool:
        with self._begin_write("delete") as db:
            sensor_id, head = _find_sensor(db, name)
            if head is None:
                return False
            self._heads.pop(name, None)
            db.execute("UPDATE sensors SET name = NULL WHERE id = ?", (sensor_id,))
        self._version = generate_token()
        self._purge_sensor(head.creation_id)
        return True

    def _purge_sensor(self, creation_id: str) -> None:
        """Delete an unnamed sensor in short transactions, so that other writes can interleave."""
        # Rows left by a failure are invisible, and are purged when the file is next opened.
        with suppress(UnavailableError, CorruptDataError):
            while self._purge_batch(creation_id):
                pass

    def _purge_batch(self, creation_id: str) -> bool:
        with self._begin_write("delete") as db:
            query = "SELECT id FROM sensors WHERE creation = ? AND name IS NULL"
            db_row = db.execute(query, (creation_id,)).fetchone()
            if not db_row:
                return False
            for table, count in _PURGE_BATCH_SIZES.items():
                query = f"""DELETE FROM {table} WHERE (sensor, kind, time, key) IN
                    (SELECT sensor, kind, time, key FROM {table} WHERE sensor = ? LIMIT {count})"""
                if db.execute(query, db_row).rowcount:
                    return True
            for table in ("specs", "log", "snapshots"):
                db.execute(f"DELETE FROM {table} WHERE sensor = ?", db_row)
            db.execute("DELETE FROM sensors WHERE id = ?", db_row)
            return False

    def probe(self) -> StorageUsage:
        with self.track_operation("probe"), self._file.begin_write(skip_checkpoint=True) as db:
            db.execute("REPLACE INTO probe VALUES (1, randomblob(?))", (_PROBE_BYTES,))
            size, pages, free_pages = (
                db.execute(f"PRAGMA {pragma}").fetchone()[0]
                for pragma in ("page_size", "page_count", "freelist_count")
            )
            return StorageUsage(
                size * (pages - free_pages), size * pages + self._file.get_free_bytes()
            )

    def close(self) -> None:
        self._file.close()

    @contextmanager
    def _begin_read(self, operation: str) -> Iterator[sqlite3.Connection]:
        with self.track_operation(operation), self._file.begin_read() as db:
            yield db

    @contextmanager
    def _begin_write(self, operation: str) -> Iterator[sqlite3.Connection]:
        try:
            with self.track_operation(operation), self._file.begin_write() as db:
                yield db
        except Exception:
            self._heads.clear()
            raise

    def _translate_error(self, error: Exception) -> TapcastError | None:
        if isinstance(error, sqlite3.OperationalError | OSError):
            return UnavailableError(f"{self.address} cannot be used: {error}")
        # The driver raises its base class for a malformed file, and subclasses for all else.
        if type(error) is sqlite3.DatabaseError:
            return CorruptDataError(f"{self.address} is damaged: {error}")
        return None


def _find_sensor(db: sqlite3.Connection, name: str) -> tuple[int, LogPosition | None]:
    query = "SELECT id, creation, sequence, token FROM sensors WHERE name = ?"
    db_row = db.execute(query, (name,)).fetchone()
    return (db_row[0], LogPosition(*db_row[1:])) if db_row else (0, None)


def _reserve_sensor_id(db: sqlite3.Connection, creation_id: str) -> int:
    db.execute("INSERT OR IGNORE INTO sensors (creation) VALUES (?)", (creation_id,))
    return int(
        db.execute("SELECT id FROM sensors WHERE creation = ?", (creation_id,)).fetchone()[0]
    )


def _update_head(
    db: sqlite3.Connection, sensor_id: int, head: LogPosition, spec: bytes | None
) -> None:
    query = "UPDATE sensors SET sequence = ?, token = ? WHERE id = ?"
    db.execute(query, (head.sequence, head.token, sensor_id))
    if spec is not None:
        db.execute("REPLACE INTO specs VALUES (?, ?)", (sensor_id, spec))


def _put_snapshot(
    db: sqlite3.Connection, sensor_id: int, position: LogPosition, payload: bytes
) -> None:
    query = "INSERT INTO snapshots VALUES (?, ?, ?, ?)"
    db.execute(query, (sensor_id, position.sequence, position.token, payload))


def _put_rows(
    db: sqlite3.Connection, sensor_id: int, rows: Sequence[Row], verb: str = "REPLACE"
) -> int:
    """Write `rows`, and return the number stored."""
    return sum(
        db.executemany(
            f"{verb} INTO {table} VALUES (?, ?, ?, ?, ?, ?)", [(sensor_id, *row) for row in run]
        ).rowcount
        for table, run in itertools.groupby(rows, lambda row: _get_table_name(row.kind))
    )


def _get_table_name(kind: str) -> str:
    return "blocks" if kind.endswith(BLOCK_SUFFIX) else "records"


def _build_select_query(kind: str) -> str:
    return f"""SELECT kind, time, key, written, CAST(body AS BLOB) FROM {_get_table_name(kind)}
        WHERE {_WHERE_NAME} AND kind = ?"""
