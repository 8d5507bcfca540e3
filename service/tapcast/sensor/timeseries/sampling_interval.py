"""Estimates the sampling interval of readings or lab results."""

import numpy as np

from tapcast_solvers.samples import Ints

_RECENT_GAP_COUNT = 32


def compute_median_gap(times: Ints, min_count: int = 1) -> int | None:
    """Return the median of the recent nonzero gaps in `times`, or None if there are under
    `min_count`.
    """
    gaps = np.diff(times[-_RECENT_GAP_COUNT - 1 :])
    gaps = np.sort(gaps[gaps > 0])
    return int(gaps[len(gaps) // 2]) if len(gaps) >= min_count else None
