"""The sensor export format, in JSON lines: header, snapshot, audit records and checksum.

{"tapcast_export": 1, "sensor": "bf1", "exported_at": "...", "spec": {...}}
{"state": "<base64>"}                                           one or more
{"kind": "result", "time": 0, "key": "", "written": 0, "body": {...}}
{"sha256": "<of all lines above>"}

An export that encounters corrupt records ends in {"error": "<the cause>"}, with no checksum.
"""

import base64
import hashlib
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any

from pydantic import Base64Bytes, BaseModel, Field, PositiveInt, ValidationError
from pydantic_core import from_json, to_json

from tapcast.audit.records import KINDS, ROW_BATCH_SIZE, scan_rows
from tapcast.errors import BadInputError, CorruptDataError, TooLargeError, UnavailableError
from tapcast.runtime.recovery import translate_decode_errors
from tapcast.schema.codec import decode_record, encode_record
from tapcast.schema.packing import FORMAT
from tapcast.schema.spec import Spec, format_validation_error
from tapcast.schema.times import format_time
from tapcast.sensor.sensor import Sensor
from tapcast.store.base import OPEN_END, OPEN_START, LogPosition, Row, Store
from tapcast.store.compaction import RestoreCompactor

_STATE_BYTES_PER_LINE = 3 << 16  # a multiple of 3, so that base64 needs no padding
_MAX_LINE_BYTES = 16 << 20  # bytes
_MAX_STATE_BYTES = 1 << 30  # bytes

_Time = Annotated[int, Field(gt=OPEN_START, lt=OPEN_END)]


class _Header(BaseModel):
    tapcast_export: PositiveInt
    sensor: str


class _StateChunk(BaseModel):
    state: Base64Bytes


class _Record(BaseModel):
    kind: Annotated[str, Field(pattern=f"^({'|'.join(KINDS)})$")]
    time: _Time
    key: str
    written: _Time
    body: dict[str, Any]


def encode_export(
    name: str, spec: Spec, state: bytes, records: Iterable[list[Row]], now: int
) -> Iterator[bytes]:
    """Yield the chunks of an export file. `records` are batches sorted by kind, time and key."""
    checksum = hashlib.sha256()
    header = {
        "tapcast_export": FORMAT,
        "sensor": name,
        "exported_at": format_time(now),
        "spec": spec.to_json(),
    }
    for chunk in _encode_lines(header, state, records):
        checksum.update(chunk)
        yield chunk
    yield to_json({"sha256": checksum.hexdigest()}) + b"\n"


def export_sensor(
    store: Store,
    name: str,
    creation_id: str,
    spec: Spec,
    state: bytes,
    now: int,
    *,
    skip_damaged: bool,
) -> Iterator[bytes]:
    """Yield the chunks of a stored sensor's export.

    The export may include records written after the snapshot `state` was taken.
    """

    def iter_row_batches() -> Iterator[list[Row]]:
        for kind in KINDS:
            yield from scan_rows(store, name, kind, skip_damaged=skip_damaged)
        head = store.get_head(name)
        if head is None or head.creation_id != creation_id:
            raise UnavailableError(f"{name!r} was deleted while it was being exported")

    try:
        yield from encode_export(name, spec, state, iter_row_batches(), now)
    except CorruptDataError as error:  # too late for an HTTP status
        workaround = (
            "to export the readable records, give --skip-damaged (over HTTP, ?skip_damaged=true)"
        )
        yield to_json({"error": f"{error}; {workaround}"}) + b"\n"
        raise


def with_sensor_name(row: Row, name: str) -> Row:
    """Return `row` with its `sensor` field set to `name`. Only prediction rows have one."""
    if row.kind != "prediction":
        return row
    body = encode_record(decode_record(row.kind, row.body) | {"sensor": name})
    return Row(row.kind, row.time, row.key, row.written, body)


def _encode_lines(
    header: dict[str, Any], state: bytes, records: Iterable[list[Row]]
) -> Iterator[bytes]:
    yield to_json(header) + b"\n"
    for start in range(0, len(state), _STATE_BYTES_PER_LINE):
        yield b'{"state":"%b"}\n' % base64.b64encode(state[start : start + _STATE_BYTES_PER_LINE])
    for rows in records:
        yield b"".join(
            b'{"kind":"%b","time":%d,"key":%b,"written":%d,"body":%b}\n'
            % (row.kind.encode(), row.time, to_json(row.key), row.written, row.body)
            for row in rows
        )


class ExportReader:
    """Parses an export incrementally, and passes its audit rows to `on_rows` in batches."""

    def __init__(self, on_rows: Callable[[list[Row]], object], new_name: str | None = None) -> None:
        self.name: str | None = None  # `new_name` or the exported name; set by the header
        self._on_rows, self._new_name, self._old_name = on_rows, new_name, ""
        self._checksum = hashlib.sha256()
        self._partial_line = bytearray()
        self._line_count = 0
        self._state = bytearray()
        self._rows: list[Row] = []
        self._is_complete = False

    def feed(self, chunk: bytes) -> None:
        self._partial_line += chunk
        if b"\n" in chunk:
            *lines, self._partial_line = self._partial_line.split(b"\n")
            self._read_lines(lines)
        if len(self._partial_line) > _MAX_LINE_BYTES:
            raise TooLargeError("this is not a Tapcast export: a line is too long")

    def finish(self) -> tuple[Sensor, bytes]:
        """Verify the export, flush the remaining rows, and return the sensor and its snapshot."""
        self._read_lines([self._partial_line])
        if not self._is_complete:
            raise BadInputError("the export is truncated: its checksum line is missing")
        self._flush_rows()
        snapshot = bytes(self._state)
        try:
            with translate_decode_errors("the export's state"):
                sensor = Sensor.restore(snapshot)
        except CorruptDataError as error:
            raise BadInputError(str(error)) from None
        if sensor.name != self._old_name:
            raise BadInputError(f"the export's state belongs to sensor {sensor.name!r:.210}")
        if self._new_name:
            sensor.name = self._new_name
            snapshot = sensor.to_snapshot()
        return sensor, snapshot

    def _read_lines(self, lines: Iterable[bytearray]) -> None:
        for raw_line in lines:
            self._line_count += 1
            if line := bytes(raw_line).rstrip():  # copying as text may have added carriage returns
                try:
                    self._process_line(from_json(line, allow_inf_nan=False))
                except (ValueError, CorruptDataError) as error:
                    message = (
                        format_validation_error(error)
                        if isinstance(error, ValidationError)
                        else error
                    )
                    raise BadInputError(
                        f"line {self._line_count} is not valid in a Tapcast export: {message}"
                    ) from None
                self._checksum.update(line + b"\n")

    def _process_line(self, line: object) -> None:
        if not isinstance(line, dict) or self._is_complete:
            raise ValueError("expected a JSON object, and no lines after the checksum")
        if self.name is None:
            header = _Header.model_validate(line)
            if header.tapcast_export > FORMAT:
                raise BadInputError(
                    f"the export is in format {header.tapcast_export}, and this version of "
                    f"Tapcast reads up to format {FORMAT}: upgrade Tapcast"
                )
            self.name, self._old_name = self._new_name or header.sensor, header.sensor
        elif "sha256" in line:
            if line["sha256"] != self._checksum.hexdigest():
                raise BadInputError("the export has been altered: its checksum does not match")
            self._is_complete = True
        elif "error" in line:
            raise BadInputError(f"the export ended with an error: {line['error']!s:.300}")
        elif "state" in line:
            self._state += _StateChunk.model_validate(line).state
            if len(self._state) > _MAX_STATE_BYTES:
                raise TooLargeError("the export's state is larger than 1 GiB")
        else:
            record = _Record.model_validate(line)
            body = encode_record(decode_record(record.kind, to_json(record.body)))
            row = Row(record.kind, record.time, record.key, record.written, body)
            self._rows.append(with_sensor_name(row, self._new_name) if self._new_name else row)
            if len(self._rows) >= ROW_BATCH_SIZE:
                self._flush_rows()

    def _flush_rows(self) -> None:
        if self._rows:
            self._on_rows(self._rows)
            self._rows = []


class ExportImporter(ExportReader):
    """Imports an export into a store. Rows are staged, and invisible until installed."""

    def __init__(self, store: Store, new_name: str | None = None) -> None:
        super().__init__(self._store_staged_rows, new_name)
        self.position = LogPosition.create_initial().advance()
        self._store, self._compactor, self._has_staged_rows = store, RestoreCompactor(), False

    def discard_staged_rows(self) -> None:
        if self.name is not None and self._has_staged_rows:
            self._store.discard_staged_rows(self.name, self.position.creation_id)

    def _store_staged_rows(self, rows: list[Row]) -> None:
        assert self.name is not None
        self._has_staged_rows = True
        self._store.store_staged_rows(
            self.name, self.position.creation_id, self._compactor.compact_rows(rows)
        )
