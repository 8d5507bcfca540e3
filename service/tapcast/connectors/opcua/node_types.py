"""Check which OPC UA node types can store each value, and convert values to them."""

from datetime import UTC, datetime
from typing import Any

from asyncua import ua
from asyncua.ua import VariantType

from tapcast.connectors.flat_keys import classify_key
from tapcast.connectors.opcua.nodes import Variable

_FLOAT_TYPES = (VariantType.Double, VariantType.Float)
_MAX_EXACT_INTEGER = {  # by node type
    VariantType.Int32: 2**31 - 1,
    VariantType.SByte: 2**7 - 1,
    VariantType.Byte: 2**8 - 1,
    VariantType.Int16: 2**15 - 1,
    VariantType.UInt16: 2**16 - 1,
    VariantType.UInt32: 2**32 - 1,
    VariantType.Int64: 2**63 - 1,
    VariantType.UInt64: 2**64 - 1,
    VariantType.Float: 2**24,
    VariantType.Double: 2**53,
}
# Allowed types by key role. The first is used for a node that accepts any type.
_WRITABLE_TYPES = {
    "value": _FLOAT_TYPES,
    "quality": tuple(
        variant_type for variant_type, max_value in _MAX_EXACT_INTEGER.items() if max_value >= 192
    ),
    "status": (VariantType.String,),
    "time": (VariantType.DateTime, VariantType.String),
    "heartbeat": (*_MAX_EXACT_INTEGER, VariantType.Boolean, VariantType.DateTime),
}
_READABLE_TYPES = (*_MAX_EXACT_INTEGER, VariantType.Boolean, VariantType.String, VariantType.Null)


def find_read_fault(node: Variable) -> str | None:
    if not node.readable:
        return "this user may not read the node"
    return None if node.type in _READABLE_TYPES else f"the node is {node.type.name}, not a number"


def find_write_fault(node: Variable, key: str, value: object) -> str | None:
    """Return why `node` cannot store `key`, or None. `value` is None if not yet known."""
    if not node.writable:
        return "the node is read-only for this user"
    if (
        node.type in (allowed_types := _get_allowed_types(key, value))
        or node.type == VariantType.Null
    ):
        return None
    names = ", ".join(variant_type.name for variant_type in allowed_types)
    return f"the node is {node.type.name}, which would lose information; use one of {names}"


def to_variant(node: Variable, key: str, value: Any) -> ua.Variant:
    variant_type = _get_allowed_types(key, value)[0] if node.type == VariantType.Null else node.type
    if variant_type in _FLOAT_TYPES:
        value = float(value)
    elif variant_type == VariantType.DateTime and isinstance(value, str):
        value = datetime.fromisoformat(value)
    return ua.Variant(value, variant_type)


def compute_next_heartbeat(node: Variable, last: Any) -> Any:
    """Return the value after `last`: a wrapping counter, a toggled Boolean or the time."""
    if node.type == VariantType.Boolean:
        return not last
    if node.type == VariantType.DateTime:
        return datetime.now(UTC)
    max_value = _MAX_EXACT_INTEGER.get(node.type, _MAX_EXACT_INTEGER[VariantType.Int32])
    return int(last or 0) + 1 if 0 <= (last or 0) < max_value else 0


def _get_allowed_types(key: str, value: object) -> tuple[VariantType, ...]:
    role = classify_key(key)
    return (
        (VariantType.String,)
        if role == "value" and isinstance(value, str)
        else _WRITABLE_TYPES[role]
    )
