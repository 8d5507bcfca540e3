"""Uses the lab results of a target with a shorter lab delay as features of another target.

A sample uses only the results available at its cut-off, including for outlier detection. Later
results therefore cannot change it, and a correction recomputes it.
"""

from dataclasses import dataclass

import numpy as np

from tapcast.schema.times import LATEST
from tapcast.sensor.predictor.alignment import AlignedTimes
from tapcast.sensor.timeseries.history import History, UsableResults
from tapcast.sensor.timeseries.sampling_interval import compute_median_gap
from tapcast_solvers.samples import Bools, Floats, Ints

FEATURE_COUNT = 2  # per target: its latest result, and that minus the recent mean
_RECENT_COUNT = 4  # results
_REFERENCE_COUNT = 48  # latest results, used to estimate the range and interval
_MIN_RESULTS = 8  # needed before any result is used
_TRIM_COUNT = 2  # at each end of a full set, so two errors cannot mask each other
_FENCE = 1.0  # trimmed ranges outside the range: about 5 standard deviations
_MAX_AGE_INTERVALS = 4  # mean lab intervals after which the latest result is not used
_MIN_EXCESS_INTERVALS = 0.5  # beyond the usual age; a smaller excess is sampling jitter
_AGE_SAMPLE_COUNT = 200  # latest training samples, used to estimate the usual age


@dataclass(frozen=True)
class Staleness:
    """Describes a latest result that is older than it usually is for a training sample."""

    age: int | None  # at the cut-off; None if there is no valid result
    feature_errors: Floats | None  # (n, FEATURE_COUNT) typical for that age; None if it is not used
    is_overdue: bool  # a later result is normally available by the cut-off


class AuxiliaryTargets:
    """The auxiliary targets' results for one target."""

    def __init__(self, history: History, delays: dict[str, int]) -> None:
        self._history, self.delays = history, delays
        self._results = self._read_results()

    def _read_results(self) -> dict[str, UsableResults]:
        return {name: self._history.get_usable_results(name) for name in self.delays}

    def refresh(self) -> int:
        """Reload the results. Return the earliest time from which samples may have changed."""
        old, self._results = self._results, self._read_results()
        return min(
            (old[name].find_first_difference(self._results[name]) for name in old), default=LATEST
        )

    def compute_features(self, name: str, aligned: AlignedTimes) -> Floats:
        """Return (m, FEATURE_COUNT) features of target `name`; NaN where it has no recent valid
        result.
        """
        results = self._results.get(name)
        if results is None or len(results.times) < _MIN_RESULTS:
            return np.full((len(aligned.times), FEATURE_COUNT), np.nan)
        values, _, valid, is_fresh = _select_recent(results, self._get_deadlines(name, aligned))
        rank = valid.cumsum(axis=1)
        first, recent = valid & (rank == 1), valid & (rank <= _RECENT_COUNT)
        last = np.where(is_fresh, np.where(first, values, 0).sum(axis=1), np.nan)
        mean = np.where(recent, values, 0).sum(axis=1) / np.maximum(recent.sum(axis=1), 1)
        return np.column_stack([last, last - mean])

    def compute_staleness(
        self, name: str, query: AlignedTimes, sample_times: Ints
    ) -> Staleness | None:
        """Compare the age of `name`'s latest result at `query` with its median age at the training
        `sample_times`. Return None unless it is older by over _MIN_EXCESS_INTERVALS.
        """
        if (results := self._results.get(name)) is None:
            return None
        if len(results.times) < _MIN_RESULTS:
            return Staleness(None, None, is_overdue=True)
        deadlines = self._get_deadlines(name, query)
        values, times, valid, is_fresh = (row for (row,) in _select_recent(results, deadlines))
        values, times = values[valid][::-1], times[valid][::-1]
        age = int(query.cutoffs[0] - times[-1]) if len(times) else None
        if not is_fresh or (interval := compute_median_gap(times)) is None:
            return None if is_fresh else Staleness(age, None, is_overdue=True)
        sample_deadlines = sample_times[-_AGE_SAMPLE_COUNT:] - (query.times - deadlines)
        rows = results.times.searchsorted(sample_deadlines, "right") - 1
        waits = sample_deadlines - results.times[rows]
        waits = np.sort(waits[(rows >= 0) & (waits <= _MAX_AGE_INTERVALS * interval)])
        wait = int(deadlines[0] - times[-1])
        excess = (wait - (int(waits[len(waits) // 2]) if len(waits) else 0)) / interval
        if excess <= _MIN_EXCESS_INTERVALS:
            return None
        errors = _compute_feature_changes(values, excess)
        return Staleness(age, errors, is_overdue=wait >= interval)

    def _get_deadlines(self, name: str, aligned: AlignedTimes) -> Ints:
        """Return the latest sample time of `name` that is available at each cut-off."""
        return np.minimum(aligned.cutoffs - self.delays[name], aligned.times - 1)


def _select_recent(results: UsableResults, deadlines: Ints) -> tuple[Floats, Ints, Bools, Bools]:
    """Return the values, times and validity of the results up to each of `deadlines`, newest first,
    and a mask of the `deadlines` with a valid result within _MAX_AGE_INTERVALS.
    """
    rows = results.times.searchsorted(deadlines, "right")[:, None] - 1 - np.arange(_REFERENCE_COUNT)
    available, rows = rows >= 0, np.maximum(rows, 0)
    values, times = np.where(available, results.values[rows], np.nan), results.times[rows]
    counts = available.sum(axis=1, keepdims=True)
    gap = (times[:, :1] - times[:, -1:]) / np.maximum(counts - 1, 1)
    valid = _mask_inliers(values) & (counts >= _MIN_RESULTS)
    is_fresh = (valid & (deadlines[:, None] - times <= _MAX_AGE_INTERVALS * gap)).any(axis=1)
    return values, times, valid, np.asarray(is_fresh)


def _compute_feature_changes(values: Floats, intervals: float) -> Floats:
    """Return how the features of the series `values` have changed over `intervals` results.

    The variance of a change is taken to grow linearly within one interval.
    """
    count = min(_RECENT_COUNT, len(values) - 1)
    means = np.convolve(values, np.full(count, 1 / count), "valid")
    latest = values[count - 1 :]
    features = np.column_stack([latest, latest - means])
    lag = min(max(round(intervals), 1), len(features) // 2)
    changes: Floats = (features[lag:] - features[:-lag]) * np.sqrt(min(intervals, 1))
    return changes


def _mask_inliers(values: Floats) -> Bools:
    """Return a mask of the `values` that are neither NaN nor outliers within their row."""
    counts = np.isfinite(values).sum(axis=1, keepdims=True)
    trim, sorted_values = np.minimum(counts // _MIN_RESULTS, _TRIM_COUNT), np.sort(values, axis=1)
    low, high = (np.take_along_axis(sorted_values, at, axis=1) for at in (trim, counts - 1 - trim))
    margin = _FENCE * (high - low)
    inliers: Bools = (values >= low - margin) & (values <= high + margin)
    return inliers
