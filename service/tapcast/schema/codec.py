"""Stored forms of events, specs, alarm lists and audit records.

Decoding raises CorruptDataError.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pydantic_core import from_json, to_json

from tapcast.schema.alarms import AlarmList
from tapcast.schema.events import Event
from tapcast.schema.migrations import Upgrade
from tapcast.schema.packing import (
    FORMAT,
    UpgradeStep,
    apply_upgrades,
    pack,
    translate_decode_errors,
    unpack,
)
from tapcast.schema.spec import Spec

_EVENTS = list[Event]


def encode_events(events: Sequence[Event]) -> bytes:
    return pack(list(events), _EVENTS)


def decode_events(data: bytes) -> list[Event]:
    events: list[Event] = unpack(data, _EVENTS, lambda upgrade, old: upgrade.upgrade_events(old))
    return events


def encode_alarm_list(alarm_list: AlarmList) -> bytes:
    return pack(alarm_list, AlarmList)


def decode_alarm_list(data: bytes) -> AlarmList:
    alarm_list: AlarmList = unpack(
        data, AlarmList, lambda upgrade, old: upgrade.upgrade_alarm_list(old)
    )
    return alarm_list


def encode_spec(spec: Spec) -> bytes:
    return encode_record(spec.to_resolved_json())


def decode_spec(data: bytes) -> Spec:
    with translate_decode_errors("a stored spec"):
        return Spec.model_validate(
            _decode_document(data, lambda upgrade, old: upgrade.upgrade_spec(old))
        )


def encode_record(body: Mapping[str, Any]) -> bytes:
    """Encode an audit record's `body` as one JSON object, with the format version."""
    return to_json({**body, "format": FORMAT}, inf_nan_mode="null")


def decode_record(kind: str, data: bytes) -> Any:
    """Decode the body of an audit record of `kind`."""
    return decode_records(kind, [data])[0]


def decode_records(kind: str, bodies: Iterable[bytes]) -> list[Any]:
    """Decode the bodies of audit records of one `kind`."""

    def upgrade_body(upgrade: Upgrade, old: Any) -> Any:
        return upgrade.upgrade_record(kind, old)

    with translate_decode_errors(f"a stored {kind} record"):
        return [_decode_document(data, upgrade_body) for data in bodies]


def _decode_document(data: bytes, step: UpgradeStep) -> Any:
    document = from_json(data)
    return apply_upgrades(document, document.pop("format", 1), step)
