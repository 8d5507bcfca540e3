"""Detects gross errors: lab values far from all earlier ones that no later value has confirmed.

The classification depends only on the series, not on the order or batching of its arrival.
"""

import numpy as np

from tapcast_solvers.samples import Bools, Floats

_REFERENCE_SIZE = 300  # latest accepted values, without repeats, that define the reference range
_FENCE = 3.0  # a value this many reference ranges outside the range is gross
_INITIAL_COUNT = 16  # first values, without repeats, which are compared with one another
_INITIAL_FENCE = 12.0  # for the initial values, in interquartile ranges
_MIN_DISTINCT_VALUES = 5  # needed before the range is meaningful
_MIN_CONFIRMATIONS, _CONFIRMATION_WINDOW = 2, 4  # later values needed, and how many are checked
_MIN_CONFIRMING_FRACTION = 0.25  # of the outlier's deviation, on the same side
_CONSTANT_RUN_LENGTH = 10  # equal values that confirm themselves; a failed probe also repeats


class GrossResultDetector:
    """Classifies one target's values, caching the outcome so that only new values are processed."""

    def __init__(self) -> None:
        self._values: Floats = np.empty(0)
        self._gross: Bools = np.empty(0, np.bool_)
        # whether each value is in the reference set
        self._in_reference: Bools = np.empty(0, np.bool_)

    def mask_unconfirmed(self, values: Floats) -> Bools:
        """Return a mask of the `values` that are unconfirmed gross errors."""
        shared = min(len(values), len(self._values))
        start = int(np.argmax(np.append(values[:shared] != self._values[:shared], True)))
        if start == len(values) == len(self._values):
            return self._gross
        # Recent classifications depend on later values, but appended values can only confirm.
        recent = max(start - _CONSTANT_RUN_LENGTH, 0)
        if start < len(self._values) or self._gross[recent:].any():
            start = recent
        gross, in_reference = np.zeros((2, len(values)), np.bool_)
        gross[:start], in_reference[:start] = self._gross[:start], self._in_reference[:start]
        if np.count_nonzero(in_reference) <= 2 * _INITIAL_COUNT:
            start = _classify_initial_values(values, gross, in_reference)
        _classify_values(values, start, gross, in_reference)
        self._values, self._gross, self._in_reference = values, gross, in_reference
        return gross


class NullGrossResultDetector(GrossResultDetector):
    """Accepts every value. Without a time order, no later value can confirm an outlier."""

    def mask_unconfirmed(self, values: Floats) -> Bools:
        return np.zeros(len(values), np.bool_)


def _classify_initial_values(values: Floats, gross: Bools, in_reference: Bools) -> int:
    """Classify the initial values by their interquartile range, in place. Return their count."""
    gross[:] = in_reference[:] = False
    changes = np.flatnonzero(np.diff(values, prepend=np.nan) != 0)[:_INITIAL_COUNT]
    in_reference[changes] = True
    stop = int(changes[-1]) + 1 if len(changes) == _INITIAL_COUNT else len(values)
    if len(levels := np.unique(values[changes])) >= _MIN_DISTINCT_VALUES:
        quarter = len(levels) // 4
        low, high = levels[quarter], levels[-1 - quarter]
        outside = np.maximum(values[:stop] - high, low - values[:stop])
        for row in np.flatnonzero(outside > _INITIAL_FENCE * (high - low)).tolist():
            _classify_outlier(values, row, high if values[row] > high else low, gross, in_reference)
    return stop


def _classify_values(values: Floats, start: int, gross: Bools, in_reference: Bools) -> None:
    recent = slice(max(start - 2 * _REFERENCE_SIZE, 0), start)
    if np.count_nonzero(in_reference[recent]) < _REFERENCE_SIZE:
        recent = slice(start)
    accepted = values[recent][in_reference[recent]][-_REFERENCE_SIZE:].tolist()
    for row, value in enumerate(values[start:].tolist(), start):
        in_reference[row] = not accepted or value != accepted[-1]
        # A value inside the fence of a subset is inside the fence of the whole set.
        if in_reference[row] and _find_exceeded_bound(value, accepted[-8:]) is not None:
            bound = _find_exceeded_bound(value, accepted[-_REFERENCE_SIZE:])
            if bound is not None and len(set(accepted[-_REFERENCE_SIZE:])) >= _MIN_DISTINCT_VALUES:
                _classify_outlier(values, row, bound, gross, in_reference)
        if in_reference[row]:
            accepted.append(value)


def _find_exceeded_bound(value: float, accepted: list[float]) -> float | None:
    """Return the minimum or maximum of `accepted` if `value` is beyond its fence, else None."""
    low, high = min(accepted, default=value), max(accepted, default=value)
    if max(value - high, low - value) <= _FENCE * (high - low):
        return None
    return high if value > high else low


def _classify_outlier(
    values: Floats, row: int, bound: float, gross: Bools, in_reference: Bools
) -> None:
    """Classify the outlier at `row` by its neighbours.

    A constant run is accepted for training, but never joins the reference set.
    """
    value, later = values[row], values[row + 1 : row + 1 + _CONFIRMATION_WINDOW]
    confirming_values = later[(later - bound) / (value - bound) >= _MIN_CONFIRMING_FRACTION]
    in_reference[row] = (
        len(confirming_values) >= _MIN_CONFIRMATIONS and (confirming_values != value).any()
    )
    around = values[max(row - _CONSTANT_RUN_LENGTH + 1, 0) : row + _CONSTANT_RUN_LENGTH] == value
    max_run_length = np.bincount(np.cumsum(~around), around).max()
    gross[row] = not in_reference[row] and max_run_length < _CONSTANT_RUN_LENGTH
