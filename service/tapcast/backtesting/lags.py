"""The lag and sign of each input's strongest partial correlation with a target.

Plain cross-correlation is misleading for autocorrelated, collinear signals. Both sides are
therefore prewhitened with an AR(1) filter (Cochrane and Orcutt, 1949), and the most significant
inputs are used as covariates, each at its own best lag.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from tapcast.schema.times import MINUTE, SECOND
from tapcast_solvers.samples import Floats, Ints

_SIGNIFICANCE_LEVEL = 0.03  # over all inputs and lags, by Bonferroni correction
_MAX_COVARIATES = 10
_SAMPLES_PER_COVARIATE = 10
_COLLINEARITY_THRESHOLD = 0.9  # a covariate this correlated with an input would mask it
_CLIP = 4.0  # standard deviations; limits the influence of spikes
_EPSILON = 1e-9  # of a sum of squares, below which a series is constant
_MAX_LAG = 32  # in lab intervals; equals the model's look-back
_LAGS_PER_LAB_INTERVAL = 12
_ROUNDED_TO_MINUTES = 5 * MINUTE  # longer sampling intervals are rounded to minutes
_LINEAR_LAG_COUNT, _GEOMETRIC_LAG_COUNT = 24, 24  # sizes of the two parts of the lag grid


@dataclass(frozen=True)
class Association:
    """An input's correlation with the target, at the lag where its magnitude is largest."""

    lag: int  # index into the lag grid
    correlation: float  # partial, after prewhitening
    is_significant: bool
    is_covariate: bool = False  # significant, and chosen as a covariate by forward selection


def build_lag_grid(step: int, interval: int, sample_count: int) -> Ints:
    """Return multiples of the sampling `interval`, spaced linearly and then geometrically.

    `step` is the lab interval.
    """
    # Irregular readings would give lags such as 1651s.
    resolution = MINUTE if interval > _ROUNDED_TO_MINUTES else SECOND if interval > SECOND else 1
    interval = round(interval / resolution) * resolution
    unit = interval * -(-step // (_LAGS_PER_LAB_INTERVAL * interval))
    max_lag = max(min(_MAX_LAG, sample_count // 4) * step // unit, 1)
    linear_lags = np.arange(min(_LINEAR_LAG_COUNT, max_lag) + 1)
    geometric_lags = (
        np.geomspace(linear_lags[-1], max_lag, _GEOMETRIC_LAG_COUNT).round().astype(np.int64)
    )
    return np.union1d(linear_lags, geometric_lags) * unit


def find_associations(
    x: Floats, y: Floats, estimate_autocorrelation: Callable[[Floats], float]
) -> list[Association]:
    """Return each input's best lag. `x` is (inputs, samples, lags), NaN where missing.

    `x` is standardised in place. `estimate_autocorrelation` gives the prewhitening coefficient.
    """
    for input_values in x:
        input_values[:] = _standardize(input_values)
    y = _standardize(y[:, None])[:, 0]
    initial = estimate_autocorrelation(y)
    search = _CovariateSearch(x, y, initial)
    if (refined := estimate_autocorrelation(search.compute_residuals())) != initial:
        search = _CovariateSearch(x, y, refined)
    return [search.find_best_lag(input_index) for input_index in range(len(x))]


class _CovariateSearch:
    """Forward selection of covariates, on series filtered as v(t) - `autocorrelation` v(t-1)."""

    def __init__(self, x: Floats, y: Floats, autocorrelation: float) -> None:
        self._x, self._y, self._autocorrelation = x, y, autocorrelation
        self._covariates: dict[int, int] = {}  # lag index by input index
        for _ in range(min(_MAX_COVARIATES, len(x), len(y) // _SAMPLES_PER_COVARIATE)):
            basis = self._compute_basis(self._covariates)
            candidates = {
                index: self._compute_partial_correlation(index, basis)
                for index in range(len(x))
                if index not in self._covariates
            }
            input_index = max(candidates, key=lambda index: abs(candidates[index].correlation))
            if not candidates[input_index].is_significant:
                break
            self._covariates[input_index] = candidates[input_index].lag
        for input_index in self._covariates:
            self._covariates[input_index] = self.find_best_lag(input_index).lag

    def find_best_lag(self, input_index: int) -> Association:
        def is_collinear(other: int, lag: int) -> bool:
            correlations = self._x[other, :, lag] @ self._x[input_index] / len(self._y)
            return other == input_index or bool(
                np.abs(correlations).max() > _COLLINEARITY_THRESHOLD
            )

        others = {
            other: lag for other, lag in self._covariates.items() if not is_collinear(other, lag)
        }
        association = self._compute_partial_correlation(input_index, self._compute_basis(others))
        return replace(
            association, is_covariate=association.is_significant and input_index in self._covariates
        )

    def compute_residuals(self) -> Floats:
        columns = self._build_design_matrix(self._covariates)
        slopes = np.linalg.lstsq(
            self._apply_prewhitening(columns), self._apply_prewhitening(self._y)
        )[0]
        residuals: Floats = self._y - columns @ slopes
        return residuals

    def _compute_partial_correlation(self, input_index: int, basis: Floats) -> Association:
        x, y = self._apply_prewhitening(self._x[input_index]), self._apply_prewhitening(self._y)
        x, y = x - basis @ (basis.T @ x), y - basis @ (basis.T @ y)
        correlations = y @ x / np.sqrt((np.square(x).sum(axis=0) + _EPSILON) * (y @ y + _EPSILON))
        lag = int(np.abs(correlations).argmax())
        value, degrees_of_freedom = float(correlations[lag]), len(y) - basis.shape[1] - 1
        critical_t = float(
            stdtrit(degrees_of_freedom, _SIGNIFICANCE_LEVEL / (2 * len(self._x) * x.shape[1]))
        )
        return Association(
            lag, value, value**2 * degrees_of_freedom > critical_t**2 * (1 - value**2)
        )

    def _build_design_matrix(self, covariates: dict[int, int]) -> Floats:
        return np.column_stack(
            [np.ones(len(self._y)), *(self._x[i, :, k] for i, k in covariates.items())]
        )

    def _compute_basis(self, covariates: dict[int, int]) -> Floats:
        basis: Floats = np.linalg.qr(
            self._apply_prewhitening(self._build_design_matrix(covariates))
        )[0]
        return basis

    def _apply_prewhitening(self, series: Floats) -> Floats:
        return series[1:] - self._autocorrelation * series[:-1] if self._autocorrelation else series


def _standardize(columns: Floats) -> Floats:
    """Return clipped z-scores of `columns`, with 0 for missing values."""
    is_finite = np.isfinite(columns)
    counts = np.maximum(is_finite.sum(axis=0), 1)
    means = np.where(is_finite, columns, 0).sum(axis=0) / counts
    centred = np.where(is_finite, columns - means, 0)
    stds = np.sqrt(np.square(centred).sum(axis=0) / counts)
    varies = stds > _EPSILON * np.abs(means)
    scaled: Floats = (centred / np.where(varies, stds, np.inf)).clip(-_CLIP, _CLIP)
    return scaled


def estimate_autocorrelation(series: Floats) -> float:
    centred = series - series.mean()
    return max(float(centred[1:] @ centred[:-1] / (centred @ centred + _EPSILON)), 0.0)
