"""Baselines that predict from lab results alone. A model is compared with the best of them."""

import functools
from abc import ABC, abstractmethod
from typing import Literal

import numpy as np

from tapcast.sensor.scoring.significance import (
    MarginFunction,
    compute_autocorrelated_margin,
    compute_independent_margin,
)
from tapcast_solvers.samples import Floats, Ints

BaselineName = Literal["last", "smoothed", "mean"]

# Each baseline is an exponentially weighted mean of the window's results, with this decay rate.
_DECAY_RATES = (1.0, 0.6, 0.3, 0.1, 0.03, 0.0)
NAMES: tuple[BaselineName, ...] = ("last", "smoothed", "smoothed", "smoothed", "smoothed", "mean")
LABELS = tuple(
    f"{name}_{rate}" if name == "smoothed" else name
    for name, rate in zip(NAMES, _DECAY_RATES, strict=True)
)
LAST = NAMES.index("last")
GERUND_PHRASES: dict[BaselineName, str] = {
    "last": "repeating the last result",
    "smoothed": "smoothing the last results",
    "mean": "taking the results' mean",
}
IMPERATIVE_PHRASES: dict[BaselineName, str] = {
    "last": "repeat the last result",
    "smoothed": "smooth the last results",
    "mean": "take the results' mean",
}


class Baselines(ABC):
    """The baselines with which a predictor's scores are compared."""

    compute_margin: MarginFunction  # of the significance test

    @abstractmethod
    def predict(self, results: Floats, available_counts: Ints, window: int) -> tuple[float, ...]:
        """Return the baselines to store with one score, or () if there are none.

        `available_counts` holds one number: how many of `results` its prediction could use.
        """

    @abstractmethod
    def evaluate(self, actual: Floats, stored: Floats) -> Floats:
        """Return (m, len(NAMES)) baselines for the scored results `actual`, given the `stored`
        ones.
        """


class MovingAverageBaselines(Baselines):
    """Exponentially weighted means of the results that were available to each prediction."""

    compute_margin = staticmethod(compute_autocorrelated_margin)

    def predict(self, results: Floats, available_counts: Ints, window: int) -> tuple[float, ...]:
        if not available_counts[0]:
            return ()
        return tuple(compute_baselines(results, available_counts, window)[0].tolist())

    def evaluate(self, actual: Floats, stored: Floats) -> Floats:
        return stored


class LeaveOneOutBaselines(Baselines):
    """The mean of all other scored results. It changes with every score, so it is not stored."""

    compute_margin = staticmethod(compute_independent_margin)

    def predict(self, results: Floats, available_counts: Ints, window: int) -> tuple[float, ...]:
        return ()

    def evaluate(self, actual: Floats, stored: Floats) -> Floats:
        return compute_leave_one_out_baselines(actual)


def compute_baselines(results: Floats, available_counts: Ints, window: int) -> Floats:
    """Return (len(available_counts), len(NAMES)) baseline predictions.

    Row i uses the first `available_counts[i]` results, and is NaN if that count is 0.
    """
    weights, totals = _compute_weights(window)
    rows = np.full((len(available_counts), len(NAMES)), np.nan)
    for row, stop in enumerate(available_counts.tolist()):
        if count := min(stop, window):
            last = results[stop - 1]  # subtracted first, so equal results give an exact value
            sums = weights[:, window - count :] @ (results[stop - count : stop] - last)
            rows[row] = last + sums / totals[count - 1]
    return rows


def compute_leave_one_out_baselines(results: Floats) -> Floats:
    """Return baselines for unordered `results`: only the leave-one-out mean; other columns
    are NaN.
    """
    rows = np.full((len(results), len(NAMES)), np.nan)
    if len(results) > 1:
        rows[:, NAMES.index("mean")] = (results.sum() - results) / (len(results) - 1)
    return rows


def find_best_baseline(actual: Floats, rows: Floats) -> int:
    """Return the column of `rows` with the least squared error. Hindsight favours the baseline."""
    squares = np.square(rows - actual[:, None])
    present = squares == squares
    return int(np.where(present.any(axis=0), squares.sum(axis=0, where=present), np.inf).argmin())


@functools.lru_cache(16)
def _compute_weights(window: int) -> tuple[Floats, Floats]:
    """Return the (rates, window) weights, latest last, and their (window, rates) cumulative
    sums.
    """
    by_age = (1 - np.array(_DECAY_RATES))[:, None] ** np.arange(window)
    by_age[by_age < 1e-30] = 0  # subnormal numbers are slow
    return by_age[:, ::-1].copy(), by_age.cumsum(axis=1).T
