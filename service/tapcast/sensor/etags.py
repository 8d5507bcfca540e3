"""Entity tags, by which a change names the state that it was decided on.

Each is a hash of event-sourced state, so it is equal on every replica and after a restart.
"""

import hashlib
import json
import math
import re

from tapcast.schema.batch import NO_TIME
from tapcast.schema.censoring import format_result_value
from tapcast.sensor.timeseries.results import Results
from tapcast.sensor.timeseries.rows import Rows

# A result's etag contains its sample time, so that it can be checked without the request's items.
_RESULT_ETAG_PATTERN = re.compile(r"r([0-9a-f]{1,16})-[0-9a-f]{16}")


def compute_etag(*parts: object) -> str:
    """Return a hash of the JSON-serialisable `parts`."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def compute_result_etag(target: str, time: int, item_id: str, value: float | str | None) -> str:
    """Return the etag of one target's result. `value` is text if censored, and None if
    withdrawn.
    """
    return f"r{time - NO_TIME:x}-{compute_etag(target, time, item_id, value)}"


def is_result_etag(etag: str) -> bool:
    return _RESULT_ETAG_PATTERN.fullmatch(etag) is not None


def is_current_result_etag(results: Results, etag: str) -> bool:
    """Return True if `etag` is that of a result in `results`, as it now is."""
    if not (match := _RESULT_ETAG_PATTERN.fullmatch(etag)):
        return False
    time = int(match[1], 16) + NO_TIME
    table = results.untimed if time == NO_TIME else results.rows
    return any(
        etag
        == compute_result_etag(target, time, table.ids[row], _get_cell_value(table, row, target))
        for row in table.find_rows_at(time)
        for target in table.names
    )


def _get_cell_value(table: Rows, row: int, target: str) -> float | str | None:
    if not math.isfinite(value := float(table.get_column(target)[row])):
        return None
    key = int(table.times[row]), table.ids[row]
    return format_result_value(value, table.get_qualifier(key, target))
