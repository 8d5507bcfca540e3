"""Compute the values and qualities to write for one prediction, without I/O."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from tapcast.client import Json
from tapcast.connectors.flat_keys import (
    classify_key,
    find_quality_keys,
    is_data_key,
    is_quality_key,
)
from tapcast.connectors.opcua.node_types import find_write_fault
from tapcast.connectors.opcua.nodes import Variable
from tapcast.schema.suggestions import format_suggestion


class Quality(IntEnum):
    """OPC DA's codes, as in the flat prediction."""

    BAD = 0
    UNCERTAIN = 64
    GOOD = 192

    def encode_for_key(self, key: str) -> int | str:
        return self.name.lower() if classify_key(key) == "status" else self.value


@dataclass(frozen=True)
class WritePlan:
    """Values and qualities by key. The node of an omitted value is left unchanged."""

    values: dict[str, Any]
    qualities: dict[str, Quality]


def plan_writes(keys: Collection[str], flat: Json | None, max_quality: Quality) -> WritePlan:
    """Plan the writes, capping each quality at `max_quality` and at that of its values."""
    if flat is None or max_quality == Quality.BAD:
        return WritePlan({}, dict.fromkeys(filter(is_quality_key, keys), Quality.BAD))
    qualities = {
        key: min(_parse_quality(flat, key), max_quality) for key in filter(is_quality_key, keys)
    }
    values = {key: flat[key] for key in filter(is_data_key, keys) if flat[key] is not None}
    for key in filter(is_data_key, keys):
        value_qualities = [
            _parse_quality(flat, quality_key) for quality_key in find_quality_keys(key, flat)
        ]
        worst = min(value_qualities, default=Quality.BAD) if key in values else Quality.BAD
        for quality_key in find_quality_keys(key, keys):
            qualities[quality_key] = min(qualities[quality_key], worst)
    return WritePlan(values, qualities)


def find_write_faults(nodes: Mapping[str, Variable | str], flat: Json | None) -> dict[str, str]:
    """Return an error message for each key that cannot be written.

    If `flat` is None, the types of value keys are unknown and are not checked.
    """
    faults = {}
    for key, node in nodes.items():
        if flat is not None and key not in flat and classify_key(key) != "heartbeat":
            suggestion = format_suggestion(key, flat) or f"; it has {', '.join(flat)}"
            faults[key] = f"the prediction has no such key{suggestion}"
        elif isinstance(node, str):
            faults[key] = node
        elif flat is not None or classify_key(key) != "value":
            faults[key] = find_write_fault(node, key, (flat or {}).get(key)) or ""
    return {key: fault for key, fault in faults.items() if fault}


def _parse_quality(flat: Json, key: str) -> Quality:
    return next(
        (quality for quality in Quality if quality.encode_for_key(key) == flat[key]), Quality.BAD
    )
