"""Compress consecutive audit rows into one block row. Row bodies are opaque."""

import itertools
import lzma
import math
import struct
from collections.abc import Sequence

import numpy as np

from tapcast.schema.packing import translate_decode_errors
from tapcast.store.base import BLOCK_SUFFIX, Row

# Uncompressed size of a block. Larger blocks compress little better, and are slower to read.
_BLOCK_BYTES = 256 << 10
_COMPRESSION_PRESET = 1  # compression level, from 0 to 9
_COUNT = struct.Struct("<I")
_INTEGERS_PER_ROW = 4  # its time, when it was written, and the lengths of its key and body


def to_blocks(rows: Sequence[Row]) -> list[Row]:
    """Compress sorted rows of one kind into blocks of equal size, to avoid tiny blocks."""
    sizes = np.array([len(row.body) + 1 for row in rows])
    midpoints, total = sizes.cumsum() - sizes / 2, max(int(sizes.sum()), 1)
    block_indices = midpoints * math.ceil(total / _BLOCK_BYTES) // total
    runs = itertools.groupby(zip(block_indices.tolist(), rows, strict=True), lambda pair: pair[0])
    return [_compress_rows([row for _, row in run]) for _, run in runs]


def _compress_rows(rows: Sequence[Row]) -> Row:
    """Compress `rows` into a block with the last row's key and the oldest `written` time."""
    keys = [row.key.encode() for row in rows]
    row_headers = np.array(
        [(r.time, r.written, len(key), len(r.body)) for r, key in zip(rows, keys, strict=True)],
        "<i8",
    )
    # Delta encoding and byte transposition produce long runs. Overflow cancels in the cumsum.
    deltas = np.diff(row_headers, axis=0, prepend=0).view(np.uint8).T.tobytes()
    raw = b"".join([_COUNT.pack(len(rows)), deltas, *keys, *(row.body for row in rows)])
    last, oldest = rows[-1], min(row.written for row in rows)
    return Row(
        last.kind + BLOCK_SUFFIX,
        last.time,
        last.key,
        oldest,
        lzma.compress(raw, preset=_COMPRESSION_PRESET),
    )


def from_block(block: Row) -> list[Row]:
    """Decompress `block` into its rows. Raises CorruptDataError if its checksum does not match."""
    kind = block.kind.removesuffix(BLOCK_SUFFIX)
    with translate_decode_errors(f"a block of {kind} records"):
        try:
            raw = lzma.decompress(block.body, lzma.FORMAT_XZ)
        except lzma.LZMAError as error:
            raise ValueError(error) from None
        (count,) = _COUNT.unpack_from(raw)
        deltas = np.frombuffer(raw, np.uint8, count * _INTEGERS_PER_ROW * 8, _COUNT.size)
        row_headers = deltas.reshape(-1, count).T.copy().view("<i8").cumsum(axis=0)
        times, written, key_lengths, body_lengths = row_headers.T.tolist()
        ends = itertools.accumulate(key_lengths + body_lengths, initial=_COUNT.size + deltas.size)
        fields = [raw[start:end] for start, end in itertools.pairwise(ends)]
        keys = map(bytes.decode, fields[:count])
        return list(map(Row, itertools.repeat(kind), times, keys, written, fields[count:]))
