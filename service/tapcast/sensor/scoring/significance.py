"""Tests whether one series of errors is significantly smaller than another on the same results.

This is the Diebold-Mariano test on squared errors. The variance of their mean difference comes
from its slowest cosine components (Lazarus, Lewis, Stock and Watson, 2018), which allows for
autocorrelation. A few huge errors raise that variance as much as the mean, so they decide nothing.
Unordered rows are independent, so they get a paired t-test, which no reordering changes.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.fft import dct
from scipy.special import exprel, stdtrit

from tapcast.schema.prediction import Verdict
from tapcast_solvers.samples import Floats

CONFIDENCE = 0.97  # of the gain's interval; above 95% to allow for repeated testing
MIN_PAIRS = 10
# Of the largest error. Series this close differ only by a solver's rounding.
_EQUALITY_TOLERANCE = 1e-3
_MIN_MSE_FRACTION = 1e-12  # of the two mean squares' sum, so that their ratio is finite

type MarginFunction = Callable[[Floats], float]


@dataclass(frozen=True)
class Gain:
    """1 - RMSE / the reference's RMSE, with its interval. 0.15 is 15% less error."""

    value: float
    lower: float
    upper: float


def compute_autocorrelated_margin(series: Floats) -> float:
    """Return the half-width of the confidence interval for the mean of a time series."""
    components = max(int(0.4 * len(series) ** (2 / 3)), 2)
    low_frequencies = dct(series, norm="ortho")[1 : components + 1]
    variance = low_frequencies @ low_frequencies / len(low_frequencies)
    return float(stdtrit(components, (1 + CONFIDENCE) / 2)) * math.sqrt(variance / len(series))


def compute_independent_margin(values: Floats) -> float:
    """Return the half-width of the confidence interval for the mean of independent `values`."""
    standard_error = math.sqrt(values.var(ddof=1) / len(values))
    return float(stdtrit(len(values) - 1, (1 + CONFIDENCE) / 2)) * standard_error


def compute_gain(
    errors: Floats,
    reference: Floats,
    compute_margin: MarginFunction = compute_autocorrelated_margin,
) -> Gain | None:
    """Return the relative RMSE improvement of `errors` over the paired errors in `reference`.

    Pairs with a NaN are skipped. Return None if fewer than MIN_PAIRS remain.
    """
    both = np.array([errors, reference])
    both = both.compress(np.isfinite(errors + reference), axis=1)
    if both.shape[1] < MIN_PAIRS:
        return None
    largest = np.abs(both).max()
    if np.abs(both[0] - both[1]).max() <= _EQUALITY_TOLERANCE * largest:
        return Gain(0.0, 0.0, 0.0)
    squares = np.square(both / largest)
    means = (squares.sum(axis=1) / both.shape[1]).tolist()
    candidate_mse, reference_mse = (max(mean, _MIN_MSE_FRACTION * sum(means)) for mean in means)
    log_ratio = math.log(candidate_mse / reference_mse)
    # Dividing by the logarithmic mean makes the interval exclude 0 exactly when the test rejects.
    margin = compute_margin(squares[0] - squares[1]) / (reference_mse * float(exprel(log_ratio)))
    return Gain(*(1 - math.exp((log_ratio + side * margin) / 2) for side in (0, 1, -1)))


def classify_gain(gain: Gain | None) -> Verdict:
    """Return `better` or `worse` if the interval of `gain` excludes 0, else `level`."""
    if gain is None or gain.lower <= 0 <= gain.upper:
        return "level"
    return "better" if gain.lower > 0 else "worse"
