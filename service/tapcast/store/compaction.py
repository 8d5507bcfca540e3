"""Audit rows of one sensor and kind, stored as uncompacted rows and compressed blocks.

Writes store uncompacted rows. Compaction later moves them into blocks, which never overlap. An
uncompacted row overrides a compacted row with the same key. Readers take no lock: they read
uncompacted rows first and then blocks in key order, so a row that is compacted meanwhile is still
returned exactly once.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

import structlog

from tapcast.errors import CorruptDataError
from tapcast.store.base import (
    BLOCK_SUFFIX,
    OPEN_END,
    OPEN_START,
    Row,
    RowKey,
    Store,
    generate_token,
)
from tapcast.store.blocks import from_block, to_blocks

_COMPACTION_BATCH_SIZE = 1000  # rows per transaction, which blocks other writers
_FIRST_KEY = RowKey(OPEN_START, "")
# Every change to a sensor's blocks replaces this row, so that one of two racing replicas fails.
_REVISION_KIND = "packing"

log = structlog.get_logger()


class AuditTable:
    """Reads, compacts and expires a sensor's rows of one kind.

    A corrupt block raises CorruptDataError. With `skip_damaged`, it is skipped and left as is.
    """

    def __init__(self, store: Store, name: str, kind: str, *, skip_damaged: bool = False) -> None:
        self._store, self._name, self._kind, self._skip_damaged = store, name, kind, skip_damaged
        self._compact_from = _FIRST_KEY  # advanced past corrupt blocks, whose rows are skipped

    def read_first(self, start: RowKey, end: int, limit: int) -> list[Row]:
        """Return up to `limit` rows from `start`, with times before `end`."""
        uncompacted = self._store.read_rows(self._name, self._kind, start, end, limit)
        compacted = itertools.islice(self._iter_forward(start, RowKey(end, "")), limit)
        return _merge_rows(compacted, uncompacted)[:limit]

    def read_last(self, start: int, end: RowKey, limit: int) -> list[Row]:
        """Return up to `limit` rows before `end`, with times from `start`, newest first."""
        uncompacted = self._store.read_last_rows(self._name, self._kind, start, end, limit)
        compacted = itertools.islice(self._iter_backward(start, end), limit)
        return _merge_rows(compacted, uncompacted)[::-1][:limit]

    def compact_rows(self) -> bool:
        """Compact one batch of rows. Return False if there were none, or on a write conflict."""
        revision = self._read_revision()
        uncompacted = self._store.read_rows(
            self._name, self._kind, self._compact_from, OPEN_END, _COMPACTION_BATCH_SIZE
        )
        if not uncompacted:
            return False
        target_blocks = self._find_block_from(uncompacted[0].row_key)
        if target_blocks:
            uncompacted = [row for row in uncompacted if row.row_key <= target_blocks[0].row_key]
            if not (compacted := self._decompress_block(target_blocks[0])):
                self._compact_from = _get_key_after(target_blocks[0])
                return True
        else:
            target_blocks = self._find_blocks_before(OPEN_START, uncompacted[0].row_key, 1)
            compacted = self._decompress_block(target_blocks[0]) if target_blocks else []
        return self._replace_with_blocks(
            revision,
            uncompacted + target_blocks if compacted else uncompacted,
            _merge_rows(compacted, uncompacted),
        )

    def delete_expired_rows(self, cutoff: int) -> None:
        """Delete compacted rows whose `time` and `written` are both before `cutoff`."""
        start = _FIRST_KEY
        while start.time < cutoff:
            revision = self._read_revision()
            if not (blocks := self._find_block_from(start)):
                return
            if blocks[0].written < cutoff:
                rows = self._decompress_block(blocks[0])
                retained = [row for row in rows if max(row.time, row.written) >= cutoff]
                if len(retained) < len(rows) and not self._replace_with_blocks(
                    revision, blocks, retained
                ):
                    continue
            start = _get_key_after(blocks[0])

    def _iter_forward(self, start: RowKey, end: RowKey) -> Iterator[Row]:
        while start < end and (blocks := self._find_block_from(start)):
            rows = self._decompress_block(blocks[0])
            yield from (row for row in rows if start <= (row.time, row.key) < end)
            start = _get_key_after(blocks[0])

    def _decompress_block(self, block: Row) -> list[Row]:
        """Return the block's rows, or an empty list for a corrupt block that is skipped."""
        try:
            return from_block(block)
        except CorruptDataError as error:
            if not self._skip_damaged:
                raise
            log.warning("corrupt audit records were skipped", sensor=self._name, cause=str(error))
            return []

    def _iter_backward(self, start: int, end: RowKey) -> Iterator[Row]:
        start_key = RowKey(start, "")
        while end > start_key:
            earlier_blocks = self._find_blocks_before(start, end, 2)
            split_key = _get_key_after(earlier_blocks[1]) if len(earlier_blocks) == 2 else start_key
            yield from reversed(list(self._iter_forward(split_key, end)))
            end = split_key

    def _find_block_from(self, row_key: RowKey) -> list[Row]:
        """Return a list of the first block that ends at or after `row_key`, or an empty list."""
        return self._store.read_rows(self._name, self._kind + BLOCK_SUFFIX, row_key, OPEN_END, 1)

    def _find_blocks_before(self, start: int, end: RowKey, limit: int) -> list[Row]:
        return self._store.read_last_rows(self._name, self._kind + BLOCK_SUFFIX, start, end, limit)

    def _read_revision(self) -> list[Row]:
        return self._store.read_rows(self._name, _REVISION_KIND, _FIRST_KEY, OPEN_END, 1)

    def _replace_with_blocks(self, revision: list[Row], old: list[Row], rows: list[Row]) -> bool:
        new = [_create_revision_row(), *to_blocks(rows)]
        return self._store.swap_rows(self._name, [*revision, *old], new)


class RestoreCompactor:
    """Compacts rows during a restore, so that it needs no more space than the final data."""

    def __init__(self) -> None:
        self._end_key_by_kind: dict[str, RowKey] = {}  # the end of each kind's blocks

    def compact_rows(self, rows: Sequence[Row]) -> list[Row]:
        """Return the rows to stage: blocks, and any out-of-order rows uncompacted."""
        staged = [_create_revision_row()]
        for kind, run in itertools.groupby(rows, attrgetter("kind")):
            ordered = _merge_rows([], run)
            if ordered[0].row_key >= self._end_key_by_kind.get(kind, _FIRST_KEY):
                self._end_key_by_kind[kind] = _get_key_after(ordered[-1])
                ordered = to_blocks(ordered)
            else:
                # they would shadow later compacted rows
                self._end_key_by_kind[kind] = RowKey(OPEN_END, "")
            staged += ordered
        return staged


def _merge_rows(compacted: Iterable[Row], uncompacted: Iterable[Row]) -> list[Row]:
    row_by_key = {(row.time, row.key): row for row in itertools.chain(compacted, uncompacted)}
    return [row_by_key[row_key] for row_key in sorted(row_by_key)]


def _get_key_after(row: Row) -> RowKey:
    return RowKey(row.time, row.key + "\0")


def _create_revision_row() -> Row:
    return Row(_REVISION_KIND, 0, "", 0, generate_token().encode())
