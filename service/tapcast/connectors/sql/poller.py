"""Poll one SQL query, and send its new and changed lab results.

No spool is needed, because the watermark advances only after Tapcast responds to every row.
"""

import asyncio
import hashlib
from collections.abc import Callable
from pathlib import Path

import structlog

from tapcast.background.threads import run_in_thread
from tapcast.client import Client
from tapcast.connectors.clock import get_current_time
from tapcast.connectors.config import SqlConfig
from tapcast.connectors.monitoring import Monitor
from tapcast.connectors.sql.database import Database
from tapcast.connectors.sql.delivery import SampleChange, deliver_changes
from tapcast.connectors.sql.ledger import Ledger, SentSample
from tapcast.connectors.sql.rows import LimsResults, SampleKey, Values, parse_results
from tapcast.errors import ConflictError
from tapcast.schema.times import SECOND

_RESULTS_PER_REQUEST = 2000
_TRANSIENT_REJECTIONS = ("future", "too_many", "unknown_name")

log = structlog.get_logger()


class Poller:
    """Runs one [[sql]] table."""

    def __init__(
        self, config: SqlConfig, client: Client, state_directory: Path, monitor: Monitor
    ) -> None:
        self._config, self._client, self._monitor = config, client, monitor
        self._database = Database(config)
        identity = repr([client.url, config.sensor, self._database.name, config.query.split()])
        name = hashlib.sha256(identity.encode()).hexdigest()[:16]
        self._ledger = Ledger(state_directory / f"sql-{name}.db")
        self._health = monitor.register_component(f"{self._database.name} for {config.sensor}")
        self._faults: set[str] = set()  # row errors of the last poll

    async def run(self) -> None:
        while True:
            try:
                await run_in_thread(self.poll)
                self._health.mark_up()
            except Exception as error:
                self._health.mark_failing(error)
            await asyncio.sleep(self._config.every / SECOND)

    def poll(self) -> None:
        config, now = self._config, get_current_time()
        if not (spec := self._client.sensor(config.sensor).get("spec")):
            raise ConflictError(f"the data of sensor {config.sensor} is corrupt")
        zone = config.timezone or spec.get("timezone")

        def read_since(since: int) -> LimsResults:
            return parse_results(self._database.fetch_rows(since, zone), spec["targets"], zone)

        settings = repr([zone, config.start, config.overlap])
        since = self._ledger.get_watermark(settings) or config.start
        results = read_since(since)
        faults = set(results.faults)
        changes = self._find_changes(results.samples, read_since)
        for start in range(0, len(changes), _RESULTS_PER_REQUEST):
            faults |= self._deliver_batch(changes[start : start + _RESULTS_PER_REQUEST], since, now)
        self._log_new_faults(faults)
        # A row changes after its sample was taken, so no later change is older than either time.
        if results.samples:
            latest_time = max(now if key.time is None else key.time for key in results.samples)
            if (new_watermark := min(latest_time, now) - config.overlap) > since:
                self._ledger.advance_watermark(settings, new_watermark, now)

    def close(self) -> None:
        self._database.close()
        self._ledger.close()

    def _find_changes(
        self, samples: dict[SampleKey, Values], read_since: Callable[[int], LimsResults]
    ) -> list[SampleChange]:
        """Return the changed samples: retractions first, as they go by id, then by time."""
        changes: dict[SampleKey, SampleChange] = {}
        unverified: list[SentSample] = []
        for key, values in samples.items():
            sent = self._ledger.find_sample(key)
            if values != (sent.values if sent else {}):
                changes[key] = SampleChange(key, values, sent.values if sent else None)
                if sent and changes[key].is_retraction:
                    unverified.append(sent)
                elif not (sent and sent.values) and key.id:
                    other = self._ledger.find_latest_by_id(key.id)
                    if other and other.key not in samples:
                        unverified.append(other)
        if unverified:
            # A value seems to be removed, or a sample to have a new time. Its row may instead be
            # behind the watermark, with its id reused, so query again from an earlier time.
            requeried = read_since(min(sent.since for sent in unverified)).samples
            for sent in unverified:
                changes[sent.key] = SampleChange(sent.key, requeried.get(sent.key, {}), sent.values)
        effective_changes = [
            change for change in changes.values() if change.values != change.previous_values
        ]
        return sorted(
            effective_changes, key=lambda change: (not change.is_retraction, change.key.time or 0)
        )

    def _deliver_batch(self, changes: list[SampleChange], since: int, now: int) -> set[str]:
        rejected = deliver_changes(self._client, self._config.sensor, changes)
        retry_keys = {
            key for key, item in rejected.items() if item["code"] in _TRANSIENT_REJECTIONS
        }
        delivered = [
            SentSample(item.key, item.values, self._compute_sample_watermark(item.key, since, now))
            for item in changes
            if item.key not in retry_keys
        ]
        self._ledger.record_samples(delivered, now)
        self._monitor.results.labels(self._config.sensor).inc(len(changes) - len(rejected))
        return {
            f"the result with id {key.id!r:.60} was rejected: {item['reason']}"
            for key, item in rejected.items()
        }

    def _compute_sample_watermark(self, key: SampleKey, since: int, now: int) -> int:
        """Return a watermark under which the query returns all rows of the sample `key`."""
        if key.time is None:
            return sent.since if (sent := self._ledger.find_sample(key)) else since
        return min(key.time, now) - self._config.overlap

    def _log_new_faults(self, faults: set[str]) -> None:
        new_faults = sorted(faults - self._faults)
        self._monitor.rejected.inc(len(new_faults))
        for fault in new_faults[:20]:
            log.warning(fault, sensor=self._config.sensor)
        self._faults = faults
