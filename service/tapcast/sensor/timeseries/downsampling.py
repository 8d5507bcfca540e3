"""Downsamples old readings to time-weighted means on fixed grids, to bound memory.

The latest rows stay raw. Older rows form one tier per grid. When a tier exceeds its size by one
chunk, its oldest chunk moves to the next tier. Only row counts trigger this, so batching has no
effect.
"""

from collections.abc import Callable

import numpy as np

from tapcast.schema.batch import BAD
from tapcast.schema.limits import MAX_MAGNITUDE
from tapcast.schema.times import EARLIEST, LATEST, SECOND
from tapcast.sensor.timeseries.rows import UNCHANGED, Rows
from tapcast_solvers.samples import Bools, Floats, Ints

RAW_ROW_COUNT = 20_000  # latest rows, never downsampled
_TIER_ROW_COUNT = 4_000  # kept on each grid
_CHUNK_SIZE = 4_000  # rows downsampled at once
# The last grid is one bucket: of the oldest rows only each input's last value remains.
GRIDS = (*(8**power * SECOND for power in range(6)), LATEST - EARLIEST)

# (times, grid) -> the rows that the window needs on a finer grid than that
ProtectedRowsFunction = Callable[[Ints, int], Bools]
# Called with (names, times, cells) of raw rows just before they are downsampled.
DownsampleCallback = Callable[[tuple[str, ...], Ints, Floats], None]


def downsample(
    rows: Rows,
    tier_boundaries: list[int],
    valid: tuple[Floats, Floats],
    protected: ProtectedRowsFunction,
    on_downsample: DownsampleCallback,
) -> tuple[int, int] | None:
    """Downsample `rows` in place and advance `tier_boundaries`. Return the changed time range."""
    if len(rows) < RAW_ROW_COUNT + _CHUNK_SIZE:
        return None
    changed: list[int] = []
    tier = len(GRIDS) - 1
    while tier >= 0:
        start = int(rows.times.searchsorted(tier_boundaries[tier]))
        stop = int(rows.times.searchsorted(tier_boundaries[tier - 1])) if tier else len(rows)
        if stop - start < (_TIER_ROW_COUNT if tier else RAW_ROW_COUNT) + _CHUNK_SIZE:
            tier -= 1
            continue
        # Advance past the chunk's last time, so rows with equal times cannot stall the loop.
        tier_boundaries[tier] = int(rows.times[start + _CHUNK_SIZE - 1]) + 1
        stop = int(rows.times.searchsorted(tier_boundaries[tier]))
        if not tier:
            on_downsample(rows.names, rows.times[start:stop], rows.values[start:stop])
        last_tier = tier == len(GRIDS) - 1
        changed += _downsample_range(
            rows, 0 if last_tier else start, stop, GRIDS[tier], valid, protected
        )
        tier += not last_tier
    if not changed:
        return None
    rows.prune_previous_values()
    return min(changed), max(changed)


def _downsample_range(
    rows: Rows,
    start: int,
    stop: int,
    grid: int,
    valid: tuple[Floats, Floats],
    protected: ProtectedRowsFunction,
) -> list[int]:
    times, cells = rows.times[start:stop], rows.values[start:stop]
    is_protected, bucket = protected(times, grid), (times - EARLIEST) // grid
    ends = np.flatnonzero(
        np.r_[(bucket[1:] != bucket[:-1]) | is_protected[1:] | is_protected[:-1], True]
    )
    if len(ends) == len(times):
        return []
    time_range = [int(times[0]), int(times[-1])]
    starts = np.r_[0, ends[:-1] + 1]
    until = np.minimum(np.r_[times[1:], times[-1] + 1], EARLIEST + (bucket + 1) * grid)
    values = compute_bucket_values(cells, (until - times).astype(np.float64), starts, ends, valid)
    # A bucket takes its last reading's timestamp, so earlier cut-offs cannot see it.
    rows.replace_rows(start, stop, times[ends], [rows.ids[start + end] for end in ends], values)
    return time_range


def compute_bucket_values(
    cells: Floats, durations: Floats, starts: Ints, ends: Ints, valid: tuple[Floats, Floats]
) -> Floats:
    """Return each bucket's time-weighted mean, or its last value where a mean does not apply."""
    # A column removed from the spec may contain label codes, which must not be averaged.
    low, high = np.full(cells.shape[1], -BAD), np.full(cells.shape[1], MAX_MAGNITUDE)
    low[: len(valid[0])], high[: len(valid[1])] = valid
    rows = np.arange(len(cells))[:, None]
    reported = np.maximum.accumulate(np.where(cells > UNCHANGED, rows, -1), axis=0)
    filled = np.where(reported >= 0, np.take_along_axis(cells, reported, axis=0), np.nan)
    usable = (filled >= low) & (filled <= high)
    last = np.where(usable[ends], filled[ends], 0.0)
    weights = usable * durations[:, None]
    # Offsets from the last value keep a constant input exactly constant.
    offsets = np.where(usable, filled, 0.0) - np.repeat(last, ends - starts + 1, axis=0)
    total = np.maximum(np.add.reduceat(weights, starts), 1.0)
    means = last + np.add.reduceat(weights * offsets, starts) / total
    has_value = reported[ends] >= starts[:, None]
    # A value with no report in the next bucket, such as a set point, is not averaged.
    next_has_value = np.vstack([has_value[1:], np.zeros_like(has_value[:1])])
    values = np.where(usable[ends] & next_has_value, means, filled[ends])
    has_heartbeat = np.logical_or.reduceat(cells == UNCHANGED, starts)
    return np.where(has_value, values, np.where(has_heartbeat, UNCHANGED, np.nan))
