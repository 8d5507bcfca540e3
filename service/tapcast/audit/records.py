"""Convert audit records to and from store rows, and read them in pages."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tapcast.errors import NotFoundError
from tapcast.schema.audit import CHANGE, MODEL, PREDICTION, RESULT, SCORE, Record, RecordKind
from tapcast.schema.codec import decode_records, encode_record
from tapcast.store.base import OPEN_END, OPEN_START, Row, RowKey, Store, make_not_found_error
from tapcast.store.compaction import AuditTable

# A model record is looked up by version alone, so all share one timestamp. They never expire,
# because a new prediction can come from a model of any age.
MODEL_TIME = 0
EXPIRING_KINDS = (PREDICTION, RESULT, SCORE, CHANGE)
KINDS = (*EXPIRING_KINDS, MODEL)
ROW_BATCH_SIZE = 1000  # read or written in one call to the store


@dataclass(frozen=True)
class RecordPage[Body]:
    """One page of audit records of one kind."""

    records: list[Record[Body]]
    next: RowKey | None  # pass it as `cursor` for the next page


def to_row(record: Record[Any], now: int) -> Row:
    time = MODEL_TIME if record.kind == MODEL else int(record.time)
    return Row(record.kind, time, record.key, now, encode_record(record.body))


def read_page[Body](
    store: Store,
    name: str,
    kind: RecordKind[Body],
    start: int = OPEN_START,
    end: int = OPEN_END,
    cursor: RowKey | None = None,
    limit: int = ROW_BATCH_SIZE,
    newest_first: bool = False,
) -> RecordPage[Body]:
    """Read one page of records in [`start`, `end`). Blocks, but takes no sensor lock."""
    start_key, end_key, table = RowKey(start, ""), RowKey(end, ""), AuditTable(store, name, kind)
    if newest_first:
        rows = table.read_last(start, min(end_key, cursor or end_key), limit + 1)
        next_cursor = rows[limit - 1].row_key if len(rows) > limit else None
    else:
        rows = table.read_first(max(start_key, cursor or start_key), end, limit + 1)
        next_cursor = rows[limit].row_key if len(rows) > limit else None
    if not rows and store.get_head(name) is None:
        raise make_not_found_error(name)
    return RecordPage(_to_records(kind, rows[:limit]), next_cursor)


def read_records[Body](
    store: Store,
    name: str,
    kind: RecordKind[Body],
    start: int = OPEN_START,
    end: int = OPEN_END,
    *,
    newest_first: bool = False,
) -> Iterator[Record[Body]]:
    """Yield all records of `kind` in [`start`, `end`), reading them page by page."""
    cursor: RowKey | None = None
    while True:
        page = read_page(store, name, kind, start, end, cursor, newest_first=newest_first)
        yield from page.records
        if (cursor := page.next) is None:
            return


def find_model(store: Store, name: str, key: str) -> Record[Any]:
    """Return the record of kind MODEL with `key`, or raise NotFoundError."""
    rows = AuditTable(store, name, MODEL).read_first(RowKey(MODEL_TIME, key), MODEL_TIME + 1, 1)
    if not rows or rows[0].key != key:
        raise make_model_not_found_error(name, key)
    return _to_records(MODEL, rows)[0]


def make_model_not_found_error(name: str, version: str) -> NotFoundError:
    return NotFoundError(f"sensor {name!r:.210} has no model version {version!r:.60}")


def scan_rows(
    store: Store, name: str, kind: str, *, skip_damaged: bool = False
) -> Iterator[list[Row]]:
    """Yield all undecoded rows of `kind`, in batches of `ROW_BATCH_SIZE`."""
    start, table = RowKey(OPEN_START, ""), AuditTable(store, name, kind, skip_damaged=skip_damaged)
    while rows := table.read_first(start, OPEN_END, ROW_BATCH_SIZE + 1):
        yield rows[:ROW_BATCH_SIZE]
        if len(rows) <= ROW_BATCH_SIZE:
            return
        start = rows[-1].row_key


def _to_records[Body](kind: RecordKind[Body], rows: list[Row]) -> list[Record[Body]]:
    bodies = decode_records(kind, (row.body for row in rows))
    return [Record(kind, row.time, row.key, body) for row, body in zip(rows, bodies, strict=True)]
