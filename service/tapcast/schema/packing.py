"""Serialises typed values as a header, JSON and raw array bytes, without pickle."""

import functools
import math
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainSerializer, PlainValidator, SerializationInfo, TypeAdapter, ValidationInfo
from pydantic_core import from_json, to_json

from tapcast.errors import CorruptDataError
from tapcast.schema.migrations import UPGRADES, Upgrade

FORMAT = len(UPGRADES) + 1
get_type_adapter: Callable[[Any], TypeAdapter[Any]] = functools.cache(TypeAdapter)
UpgradeStep = Callable[[Upgrade, Any], Any]  # calls the `Upgrade` method for the data type
_HEADER = struct.Struct("<HII")  # format, CRC-32 of the rest, length of the JSON


def _serialize_array(array: NDArray[Any], info: SerializationInfo) -> list[Any]:
    raw = info.context
    assert isinstance(raw, bytearray)
    descriptor = [array.dtype.str, array.shape, len(raw)]
    raw += array.tobytes()
    return descriptor


def _deserialize_array(descriptor: list[Any], info: ValidationInfo) -> NDArray[Any]:
    """Read [dtype, shape, offset], or [dtype, values] for an array that a migration created."""
    if len(descriptor) == 2:
        return np.array(descriptor[1], descriptor[0])
    dtype, shape, offset = descriptor
    raw = info.context
    assert isinstance(raw, memoryview)
    return np.frombuffer(raw, dtype, math.prod(shape), offset).reshape(shape).copy()


Array = Annotated[
    NDArray[Any], PlainValidator(_deserialize_array), PlainSerializer(_serialize_array)
]


def pack(value: object, as_type: Any) -> bytes:
    raw = bytearray()
    tree = get_type_adapter(as_type).dump_python(value, context=raw)
    text = to_json(tree, inf_nan_mode="constants")
    checksum = zlib.crc32(raw, zlib.crc32(text))
    return b"".join([_HEADER.pack(FORMAT, checksum, len(text)), text, raw])


def unpack(data: bytes, as_type: Any, step: UpgradeStep) -> Any:
    with translate_decode_errors():
        version, checksum, length = _HEADER.unpack_from(data)
        body = memoryview(data)[_HEADER.size :]
        if zlib.crc32(body) != checksum:
            raise CorruptDataError("stored data does not match its checksum")
        tree = apply_upgrades(from_json(bytes(body[:length])), version, step)
        return get_type_adapter(as_type).validate_python(tree, context=body[length:])


def apply_upgrades(tree: Any, version: int, step: UpgradeStep) -> Any:
    """Upgrade the JSON `tree` from format `version` to the current format."""
    if not 1 <= version <= FORMAT:
        raise CorruptDataError(
            f"stored data has format {version}; this release reads up to {FORMAT}"
        )
    for upgrade in UPGRADES[version - 1 :]:
        tree = step(upgrade, tree)
    return tree


@contextmanager
def translate_decode_errors(description: str = "stored data") -> Iterator[None]:
    """Re-raise parsing and validation errors as CorruptDataError."""
    try:
        yield
    except (struct.error, ValueError, TypeError, KeyError, AttributeError) as error:
        raise CorruptDataError(f"{description} cannot be read: {error}") from None
