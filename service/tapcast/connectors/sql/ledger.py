"""Record the samples that a query has delivered, so that each change is sent only once."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pydantic_core import from_json, to_json

from tapcast.connectors.sql.rows import SampleKey, Values
from tapcast.connectors.state import open_database
from tapcast.schema.times import DAY

_RETENTION = 400 * DAY  # after a result was last sent
_SCHEMA = """
create table if not exists sent (
    key text primary key, id text, time integer, body text, since integer, at integer);
create index if not exists sent_by_id on sent (id, at);
create index if not exists sent_by_age on sent (at);
create table if not exists watermarks (settings text primary key, since integer);
"""


@dataclass(frozen=True)
class SentSample:
    """A sample's values as last sent to Tapcast."""

    key: SampleKey
    values: Values
    since: int  # a watermark under which the query returns all of its rows


class Ledger:
    """Stores sent samples and the watermark, which is discarded if the settings change."""

    def __init__(self, path: Path) -> None:
        self._database = open_database(path, _SCHEMA)

    def get_watermark(self, settings: str) -> int | None:
        rows = self._database.execute("select since from watermarks where settings = ?", [settings])
        return next((int(since) for (since,) in rows), None)

    def advance_watermark(self, settings: str, since: int, now: int) -> None:
        with self._database:
            self._database.execute("delete from watermarks")
            self._database.execute("insert into watermarks values (?, ?)", [settings, since])
            self._database.execute("delete from sent where at < ?", [now - _RETENTION])

    def find_sample(self, key: SampleKey) -> SentSample | None:
        return self._select_first("key = ?", to_json(key))

    def find_latest_by_id(self, sample_id: str) -> SentSample | None:
        """Return the most recently sent sample with `sample_id` that still has values."""
        return self._select_first(
            "id = ? and length(body) > 2 order by at desc, time desc", sample_id
        )

    def record_samples(self, samples: Iterable[SentSample], now: int) -> None:
        rows = [
            (to_json(sample.key), *sample.key, to_json(sample.values), sample.since, now)
            for sample in samples
        ]
        with self._database:
            self._database.executemany("replace into sent values (?, ?, ?, ?, ?, ?)", rows)

    def close(self) -> None:
        self._database.close()

    def _select_first(self, condition: str, value: object) -> SentSample | None:
        query = f"select id, time, body, since from sent where {condition} limit 1"
        for sample_id, time, body, since in self._database.execute(query, [value]):
            return SentSample(SampleKey(sample_id, time), from_json(body), since)
        return None
