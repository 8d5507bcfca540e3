"""Redis key names, and the encoding of log positions and audit rows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from urllib.parse import quote

from tapcast.errors import CorruptDataError
from tapcast.store.base import LogEntry, LogPosition, Row

NAMES_KEY, METADATA_KEY = "tapcast:{catalog}:names", "tapcast:{catalog}:about"
_TIME_OFFSET = 2**63  # microseconds added in a row's id, so that times before 1970 sort first


def get_sensor_key(name: str, suffix: str) -> str:
    """Return a sensor's Redis key. The hash tag puts all its keys on one Cluster node."""
    return f"tapcast:sensor:{{{quote(name)}}}:{suffix}"


def get_staging_keys(name: str, creation_id: str) -> tuple[str, str]:
    return get_sensor_key(name, f"index:{creation_id}"), get_sensor_key(
        name, f"records:{creation_id}"
    )


def locate_snapshot(name: str, position: LogPosition) -> tuple[str, str]:
    """Return the hash key and the field that store the snapshot at `position`."""
    return get_sensor_key(name, "snapshots"), f"{position.sequence}:{position.token}"


def encode_row_id(kind: str, time: int, row_key: str) -> bytes:
    """Return a row id whose byte order matches the order by `time` and `row_key`."""
    return f"{kind}:{time + _TIME_OFFSET:016x}{row_key}".encode()


def encode_rows(rows: Sequence[Row]) -> Iterator[bytes]:
    """Yield each row's id, followed by its value."""
    for row in rows:
        yield encode_row_id(row.kind, row.time, row.key)
        yield b"%d:%b" % (row.written, row.body)


def decode_row(kind: str, encoded_id: bytes, value: bytes) -> Row:
    encoded_key = encoded_id[len(kind) + 1 :]
    written, _, body = value.partition(b":")
    return Row(
        kind,
        int(encoded_key[:16], 16) - _TIME_OFFSET,
        encoded_key[16:].decode(),
        int(written),
        body,
    )


def decode_position(creation_id: bytes, sequence: bytes, token: bytes) -> LogPosition:
    return LogPosition(creation_id.decode(), int(sequence), token.decode())


def decode_entry(creation_id: str, encoded_id: bytes, fields: list[bytes]) -> LogEntry:
    previous, token, payload = fields[1::2]
    sequence = int(encoded_id.partition(b"-")[0])
    return LogEntry.from_stored(creation_id, sequence, previous.decode(), token.decode(), payload)


@contextmanager
def translate_decode_errors(description: str) -> Iterator[None]:
    try:
        yield
    except ValueError, TypeError, AttributeError:
        raise CorruptDataError(f"{description} cannot be read") from None
