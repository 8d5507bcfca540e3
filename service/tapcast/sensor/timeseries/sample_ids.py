"""Resolves sample ids in plants that reuse them.

An id without a time refers to the latest reading with that id, until the id's TTL expires.
"""

import hashlib
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tapcast.schema.packing import Array
from tapcast.schema.spec import Spec
from tapcast.schema.times import DAY, HOUR
from tapcast.sensor.timeseries.rows import UNCHANGED, Rows
from tapcast.sensor.timeseries.sampling_interval import compute_median_gap
from tapcast_solvers.samples import Floats, Ints

_ID_TTL_STEPS = 48  # lab intervals in which a sample can be corrected by id alone
_MAX_ID_TTL = 7 * DAY  # unless the lab interval or delay needs more
_PENDING_TIMEOUT_STEPS = 4  # lab intervals
_MIN_TIMEOUT = HOUR  # lower bound of the id TTL and the pending timeout
_MAX_DOWNSAMPLED_IDS = 300_000  # three days of an id a second, in 5 MB


def compute_pending_timeout(results: Rows) -> int:
    """Return how long a result with a reused id waits for a new reading."""
    return max(_PENDING_TIMEOUT_STEPS * (compute_median_gap(results.times) or 0), _MIN_TIMEOUT)


def compute_id_ttl(spec: Spec, results: Rows) -> int:
    """Return the maximum age at which an id still refers to its sample."""
    delay = max(spec.get_lab_delay(target) or 0 for target in spec.targets)
    default_ttl = min(_ID_TTL_STEPS * (compute_median_gap(results.times) or DAY), _MAX_ID_TTL)
    return max(default_ttl, compute_pending_timeout(results), 2 * delay)


class IdIndex:
    """A lazy index from id to rows of a table, valid for one batch."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows

    @cached_property
    def _by_id(self) -> dict[str, list[int]]:
        by_id = defaultdict(list)
        for row, item_id in enumerate(self._rows.ids):
            if item_id:
                by_id[item_id].append(row)
        return by_id

    def get_latest_time(self, item_id: str) -> int | None:
        rows = self._by_id.get(item_id)
        return int(self._rows.times[rows[-1]]) if rows else None

    def has_values(self, item_id: str, since: int, cells: Floats) -> bool:
        """Return True if a row with `item_id` at or after `since` has or had a value in any of
        `cells`.
        """
        return any(
            has_value(self._rows, row, self._rows.names[column])
            for row in self._by_id.get(item_id, ())
            if self._rows.times[row] >= since
            for column in np.flatnonzero(cells > UNCHANGED)
        )

    def find_duplicate_time(self, item_id: str, cells: Floats) -> int | None:
        """Return the time of the latest row with `item_id` that has or had all the values in
        `cells`.
        """
        for row in reversed(self._by_id.get(item_id, ())):
            if is_duplicate(self._rows, row, cells):
                return int(self._rows.times[row])
        return None


def has_value(rows: Rows, row: int, name: str) -> bool:
    """Return True if `row` has, or previously had, a value in column `name`."""
    previous_values = rows.previous_values.get((int(rows.times[row]), rows.ids[row]), {})
    return name in previous_values or (
        name in rows.names and bool(rows.get_column(name)[row] > UNCHANGED)
    )


def is_duplicate(rows: Rows, row: int, cells: Floats) -> bool:
    """Return True if `row` has or had every value in `cells`, which maps to the first columns."""
    differing = np.flatnonzero((cells > UNCHANGED) & (cells != rows.values[row, : len(cells)]))
    previous_values = rows.previous_values.get((int(rows.times[row]), rows.ids[row]), {})
    return all(cells[column] in previous_values.get(rows.names[column], ()) for column in differing)


def _create_empty_ints() -> Ints:
    return np.empty(0, np.int64)


@dataclass
class DownsampledIds:
    """The timestamps of readings removed by downsampling, indexed by a hash of their id."""

    hashes: Array = field(default_factory=_create_empty_ints)  # sorted
    times: Array = field(default_factory=_create_empty_ints)

    def add(self, times_by_id: dict[str, int]) -> None:
        if times_by_id:
            hashes = np.append(self.hashes, [_hash_id(item_id) for item_id in times_by_id])
            times = np.append(self.times, list(times_by_id.values()))
            retained = np.lexsort((hashes, times))[-_MAX_DOWNSAMPLED_IDS:]
            retained = retained[np.argsort(hashes[retained], kind="stable")]
            self.hashes, self.times = hashes[retained], times[retained]

    def get_time(self, item_id: str) -> int | None:
        id_hash = _hash_id(item_id)
        index = int(self.hashes.searchsorted(id_hash, "right")) - 1
        return int(self.times[index]) if index >= 0 and self.hashes[index] == id_hash else None


def _hash_id(item_id: str) -> int:
    digest = hashlib.blake2b(item_id.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)
