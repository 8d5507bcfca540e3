"""The changes made to a sensor in a period, with who made them and why."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from tapcast.audit.period_availability import MAX_LISTED_ITEMS
from tapcast.audit.records import read_records
from tapcast.schema.audit import CHANGE, Change, Json
from tapcast.store.base import Store

_MAX_DETAILS_LENGTH = 400  # characters
_NON_DETAIL_KEYS = ("at", "change", "by", "note", "spec")


@dataclass(frozen=True)
class ChangeSummary:
    """A summary of one change. `…/changes` returns the full record."""

    at: str
    change: str
    by: str | None
    note: str | None
    details: str


@dataclass(frozen=True)
class PeriodChanges:
    """The number of changes in a period, and the first MAX_LISTED_ITEMS of them."""

    count: int
    items: list[ChangeSummary]


def summarize_changes(store: Store, name: str, start: int, end: int) -> PeriodChanges:
    """Summarise the changes in [start, end), skipping alarm records."""
    spec: Json | None = None
    count, items = 0, []
    for body in (record.body for record in read_records(store, name, CHANGE, start, end)):
        if "alarm" in body:
            continue
        count += 1
        if spec is None and "spec" in body:  # look up lazily, as the scan may be long
            spec = _find_spec_before(store, name, start)
        if count <= MAX_LISTED_ITEMS:
            by, note = body.get("by") or None, body.get("note") or None
            items.append(
                ChangeSummary(body["at"], body["change"], by, note, _format_details(body, spec))
            )
        spec = body["spec"] if _is_live_spec_change(body) else spec
    return PeriodChanges(count, items)


def _find_spec_before(store: Store, name: str, time: int) -> Json | None:
    """Return the last live spec recorded before `time`, scanning back without limit."""
    earlier = read_records(store, name, CHANGE, end=time, newest_first=True)
    return next(
        (record.body["spec"] for record in earlier if _is_live_spec_change(record.body)), None
    )


def _is_live_spec_change(body: Change) -> bool:
    return "spec" in body and body["change"] != "challenger started"


def _format_details(body: Change, spec: Json | None) -> str:
    parts = list(_iter_differences(spec, body["spec"])) if spec and "spec" in body else []
    fields = {key: value for key, value in body.items() if key not in _NON_DETAIL_KEYS}
    parts += [
        f"{key}: {_format_value(value)}" for key, value in fields.items() if value is not None
    ]
    text = "; ".join(parts)
    return text if len(text) <= _MAX_DETAILS_LENGTH else f"{text[:_MAX_DETAILS_LENGTH]}…"


def _iter_differences(old: object, new: object, path: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _iter_differences(
                old.get(key), new.get(key), f"{path}.{key}" if path else key
            )
    elif old != new:
        yield f"{path}: {_format_value(old)} → {_format_value(new)}"


def _format_value(value: object) -> str:
    if value is None:
        return "none"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
