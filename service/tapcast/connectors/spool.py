"""A disk-backed queue of values for Tapcast, with a read checkpoint for each tag."""

import time
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from tapcast.connectors.monitoring import Monitor
from tapcast.connectors.state import open_database

_MAX_VALUES_PER_ENTRY = 5_000  # per entry and per request: well under 1 MB of JSON
_ROW_BYTES = 100  # upper bound on SQLite's overhead per entry
_SCHEMA = """
create table if not exists entries (
    id integer primary key autoincrement, source text, at real, count integer, body blob);
create table if not exists notes (
    source text, name text, body text, primary key (source, name)) without rowid;
"""


Value = float | str | None  # text is for categories, and None is bad quality


class TagValue(NamedTuple):
    """One value, as it is sent."""

    tag: str
    time: int
    value: Value


@dataclass(frozen=True)
class SpoolBatch:
    """The values of the oldest entries, grouped into one request per source."""

    last_id: int
    values: dict[str, list[TagValue]]


class Spool:
    """A queue of at most `max_bytes`. When it is full, the oldest values are dropped."""

    def __init__(self, path: Path, max_bytes: int, monitor: Monitor) -> None:
        self._database = open_database(path, _SCHEMA)
        self._max_bytes = max_bytes
        self._monitor = monitor
        self._health = monitor.register_component("spool")
        [(latest_id,)] = self._database.execute("select ifnull(max(id), 0) from entries")
        self.latest_id: int = latest_id
        self.size_bytes = self._measure_entries(latest_id)[0]
        self._update_metrics()

    @property
    def is_half_full(self) -> bool:
        return self.size_bytes > self._max_bytes // 2

    def append(
        self, source: str, values: Sequence[TagValue], checkpoints: Mapping[str, Any]
    ) -> None:
        """Store `values` and the source's `checkpoints` in one transaction."""
        chunks = [
            values[start : start + _MAX_VALUES_PER_ENTRY]
            for start in range(0, len(values), _MAX_VALUES_PER_ENTRY)
        ]
        rows = [
            (source, time.time(), len(chunk), zlib.compress(to_json(chunk), 1)) for chunk in chunks
        ]
        with self._database:
            for row in rows:
                cursor = self._database.execute(
                    "insert into entries values (null, ?, ?, ?, ?)", row
                )
            checkpoint_rows = [(source, name, to_json(body)) for name, body in checkpoints.items()]
            self._database.executemany("replace into notes values (?, ?, ?)", checkpoint_rows)
        if rows:
            self.latest_id = cursor.lastrowid or 0
            self.size_bytes += sum(len(row[-1]) + _ROW_BYTES for row in rows)
        while self.size_bytes > self._max_bytes:
            self._monitor.dropped.inc(self.remove_through(self._read_oldest_entry()[0]))
            self._health.mark_failing("the spool is full, and its oldest values are being dropped")
        self._update_metrics()

    def read_oldest_batch(self) -> SpoolBatch | None:
        values: dict[str, list[TagValue]] = defaultdict(list)
        last_id = total = 0
        rows = self._database.execute("select id, source, count, body from entries order by id")
        for entry_id, source, count, body in rows:
            if (total := total + count) > _MAX_VALUES_PER_ENTRY:
                break
            values[source] += map(TagValue._make, from_json(zlib.decompress(body)))
            last_id = entry_id
        rows.close()
        return SpoolBatch(last_id, values) if values else None

    def remove_through(self, last_id: int) -> int:
        """Delete the entries up to and including `last_id`, and return their value count."""
        size, count = self._measure_entries(last_id)
        with self._database:
            self._database.execute("delete from entries where id <= ?", [last_id])
        self.size_bytes -= size
        self._update_metrics()
        return count

    def has_entries_through(self, entry_id: int) -> bool:
        """Return True if any entry with an id up to `entry_id` is still queued."""
        return bool(self.size_bytes) and self._read_oldest_entry()[0] <= entry_id

    def get_oldest_age(self) -> float:
        """Return the age of the oldest entry, or 0 if the spool is empty."""
        return time.time() - self._read_oldest_entry()[1] if self.size_bytes else 0.0

    def read_checkpoints(self, source: str) -> dict[str, Any]:
        rows = self._database.execute("select name, body from notes where source = ?", [source])
        return {name: from_json(body) for name, body in rows}

    def close(self) -> None:
        self._database.close()

    def _read_oldest_entry(self) -> tuple[int, float]:
        [oldest] = self._database.execute("select id, at from entries order by id limit 1")
        return oldest[0], oldest[1]

    def _measure_entries(self, last_id: int) -> tuple[int, int]:
        [(size, count)] = self._database.execute(
            "select total(length(body) + ?), total(count) from entries where id <= ?",
            [_ROW_BYTES, last_id],
        )
        return int(size), int(count)

    def _update_metrics(self) -> None:
        self._monitor.spool_bytes.set(self.size_bytes)
        self._monitor.spool_age.set(self.get_oldest_age())
        if not self.is_half_full:
            self._health.mark_up()
