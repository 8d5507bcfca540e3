"""Ridge regression with a free bias, reweighted by IGG III: a sparse LS-SVR's reduced system.

    (ΦᵀΘΦ + diag(0, 1/γ, ..., 1/γ)) [b; w] = ΦᵀΘy

Φ has a column of ones and then each sample's coordinates, and Θ holds the weights.
"""

from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dpotrs, dtrtri

from tapcast_solvers.linalg.dispersion import (
    compute_running_median,
    compute_std,
    compute_trimmed_std,
    estimate_noise_variance,
    estimate_robust_std,
)
from tapcast_solvers.linalg.saddle import factorise
from tapcast_solvers.linalg.system import NOISE_FLOOR
from tapcast_solvers.samples import Floats

# Reweighting stops once the fit moves by less than this fraction of the residual std.
CONVERGENCE_TOLERANCE = 0.02
MAX_ROUNDS = 20  # of reweighting
# Relative to the target's std. Identical rows can make the residual std 0.
MIN_DEVIATION = 1e-3
# The same for a time series, which may be mostly flat, so real changes would look like outliers.
MIN_TIME_SERIES_DEVIATION = 0.8


def compute_igg3_weights(u: Floats, k0: float, k1: float) -> Floats:
    """IGG III: 1 up to k0 deviations, (k0/u)((k1 - u)/(k1 - k0))² up to k1, then 0."""
    u = u.clip(k0, k1)
    return k0 / u * np.square((k1 - u) / (k1 - k0))


def add_bias_column(coordinates: Floats) -> Floats:
    return np.column_stack([np.ones(len(coordinates)), coordinates])


class ReducedSystem:
    """The fit to one window. It starts from weights of 1, so it depends on no earlier fit."""

    def __init__(
        self,
        design: Floats,
        y: Floats,
        penalty: float,
        limits: tuple[float, float] | None,
        *,
        is_time_series: bool,
    ) -> None:
        """`design` is Φ. `limits` are IGG III's k0 and k1, or None for plain least squares.

        If `is_time_series`, each residual is capped at the result's distance from the
        running median.
        """
        self._design, self._median = design, float(np.median(y))
        self._targets = y - self._median
        self.target_std = compute_std(y)
        self._normal = design.T @ design
        mean_square = self._normal.diagonal()[1:].sum() / len(y)
        self.noise = max(1 / penalty, NOISE_FLOOR * float(mean_square))
        self._normal.flat[len(self._normal) + 1 :: len(self._normal) + 1] += self.noise
        self._solve(np.ones(len(y)))
        self.rounds, self._residual_limits = 1, np.full(len(y), np.inf)
        min_deviation, residual_caps = MIN_DEVIATION * self.target_std, np.full(len(y), np.inf)
        if limits and is_time_series:
            min_deviation = MIN_TIME_SERIES_DEVIATION * compute_trimmed_std(y)
            residual_caps = np.abs(y - compute_running_median(y))
        while limits and self.rounds < MAX_ROUNDS:
            before, abs_residuals = self.residuals, np.abs(self.residuals)
            deviation = max(estimate_robust_std(abs_residuals), min_deviation)
            self._solve(
                compute_igg3_weights(np.minimum(abs_residuals, residual_caps) / deviation, *limits)
            )
            self.rounds += 1
            self._residual_limits = np.where(self.weights < 1, limits[1] * deviation, np.inf)
            change = self.residuals - before
            if change @ change <= len(y) * (CONVERGENCE_TOLERANCE * deviation) ** 2:
                break

    def predict_rows(self, rows: Floats) -> Floats:
        """Return the predicted values for design `rows`."""
        values: Floats = self._median + rows @ self._coefficients
        return values

    def solve_query(self, row: Floats) -> tuple[float, float, Floats]:
        """Return the value, the leverage and each sample's influence for one design `row`."""
        solution, _ = dpotrs(self._factor, row, lower=1)
        value = self._median + float(row @ self._coefficients)
        return value, float(row @ solution), self.weights * (self._design @ solution)

    @cached_property
    def variance(self) -> float:
        """The noise variance, with down-weighted residuals clipped to the rejection threshold."""
        inverse = np.tril(dtrtri(self._factor, lower=1)[0])[:, 1:]
        degrees_of_freedom = len(self._normal) - self.noise * float(np.square(inverse).sum())
        residuals = self.residuals.clip(-self._residual_limits, self._residual_limits)
        return estimate_noise_variance(residuals, degrees_of_freedom, self.target_std)

    def _solve(self, weights: Floats) -> None:
        # Most weights stay at 1, so downdate the normal matrix instead of recomputing it.
        downweighted = np.flatnonzero(weights < 1)
        removed_rows = self._design[downweighted] * np.sqrt(1 - weights[downweighted, None])
        self._factor = factorise((self._normal - removed_rows.T @ removed_rows).T)
        self._coefficients, _ = dpotrs(
            self._factor, (weights * self._targets) @ self._design, lower=1
        )
        self.weights = weights
        self.residuals: Floats = self._targets - self._design @ self._coefficients
