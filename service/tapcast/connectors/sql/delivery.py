"""Synchronize a sensor's lab results with the LIMS. Delivery is idempotent."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

from tapcast.client import Client, Item, Json
from tapcast.connectors.sql.rows import SampleKey, Values, is_result
from tapcast.errors import NotFoundError
from tapcast.schema.censoring import format_result_value
from tapcast.schema.times import format_time, parse_time


@dataclass(frozen=True)
class SampleChange:
    """A sample's values in the LIMS, and the values last sent (None for a new sample)."""

    key: SampleKey
    values: Values
    previous_values: Values | None

    @property
    def is_retraction(self) -> bool:
        """True if a result that was sent is now missing or unreadable."""
        return any(
            is_result(old) and not is_result(self.values.get(name))
            for name, old in (self.previous_values or {}).items()
        )


def deliver_changes(
    client: Client, sensor: str, changes: Sequence[SampleChange]
) -> dict[SampleKey, Json]:
    """Send `changes` to Tapcast, and return the rejections by sample key.

    The changes should be close in time, because their whole time range is read back.
    """
    stored = _fetch_stored_results(client, sensor, changes)
    count_by_time = Counter(change.key.time for change in changes)
    items: dict[SampleKey, Item] = {}
    for change in changes:
        records = stored.get(change.key.time, [])
        sample_id = _resolve_sample_id(
            change, records, is_only_sample=count_by_time[change.key.time] == 1
        )
        if change.is_retraction:
            _withdraw_result(client, sensor, SampleKey(sample_id, change.key.time), records)
        if item := _build_item(change, sample_id):
            items[change.key] = item
    if not items:
        return {}
    keys, receipt = list(items), client.send_lab_results(sensor, list(items.values()))
    return {keys[rejection["index"]]: rejection for rejection in receipt["rejected"]}


def _fetch_stored_results(
    client: Client, sensor: str, changes: Sequence[SampleChange]
) -> dict[int | None, list[Json]]:
    stored: dict[int | None, list[Json]] = defaultdict(list)
    if times := [change.key.time for change in changes if change.key.time is not None]:
        time_range = format_time(min(times)), format_time(max(times) + 1)
        for record in client.lab_results(sensor, *time_range):
            stored[parse_time(record["time"])].append(record)
    return stored


def _resolve_sample_id(change: SampleChange, records: list[Json], *, is_only_sample: bool) -> str:
    """Return the id to send, or "" if the sample is already stored without one.

    Results loaded from a file have no id, and sending one would duplicate them.
    """
    if any(record["id"] == change.key.id for record in records):
        return change.key.id
    for record in (candidate for candidate in records if candidate["id"] is None):
        lims_values = [
            values.get(record["target"]) for values in (change.values, change.previous_values or {})
        ]
        stored_value = format_result_value(record["value"], record.get("qualifier"))
        if stored_value in lims_values or (is_only_sample and lims_values != [None, None]):
            return ""
    return change.key.id


def _withdraw_result(client: Client, sensor: str, key: SampleKey, records: list[Json]) -> None:
    active_ids = {record["id"] or "" for record in records if not record["withdrawn"]}
    if key.time is not None and key.id not in active_ids:
        return
    with suppress(NotFoundError):
        if key.time is None:
            client.withdraw(sensor, key.id)
        else:  # an id alone selects its latest result; a time alone selects all at that time
            client.withdraw(sensor, format_time(key.time), id=key.id)


def _build_item(change: SampleChange, sample_id: str) -> Item | None:
    """Build an item of only the changed values, preserving operators' other corrections."""
    previous_values = {} if change.is_retraction else change.previous_values or {}
    values = {
        name: value for name, value in change.values.items() if previous_values.get(name) != value
    }
    # Without `force`, a correction back to an earlier value would count as a duplicate.
    item: dict[str, Any] = {"values": values, "force": change.previous_values is not None}
    if sample_id:
        item["id"] = sample_id
    if change.key.time is not None:
        item["time"] = format_time(change.key.time)
    return cast(Item, item) if values else None
