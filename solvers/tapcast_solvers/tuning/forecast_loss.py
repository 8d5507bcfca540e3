"""A kernel's forecast loss on a window, and its gradient, for about the cost of an inverse.

Take samples in time order, H = LLᵀ and z = L⁻¹y. Forecasting sample i from the first kᵢ leaves

    the error  eᵢ = Σ Lᵢⱼ zⱼ    with variance  vᵢ = Σ Lᵢⱼ²,    both over kᵢ ≤ j ≤ i

With kᵢ = i and normal errors, -Σ log p(eᵢ) is the Bayesian evidence. A sensor forecasts across the
lab delay, so the loss also takes kᵢ as the results known in time, and Student's t for the errors.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import get_lapack_funcs

from tapcast_solvers.samples import Bools, Floats, Ints

BLOCK_SIZE = 100  # rows of L taken at once
# One-step errors say more about the kernel's shape, and keep the forecasts' loss from overfitting.
ONE_STEP_WEIGHT = 0.15


@dataclass(frozen=True)
class Loss:
    """The forecast loss of a window, with its gradients."""

    value: float
    by_matrix: Floats  # the gradient with respect to the upper triangle of H; 0 below it
    by_targets: Floats


class WindowForecasts:
    """The forecasts of a whole window from one factor of H, in the precision of `matrix`.

    Reads the upper triangle of `matrix`, overwrites it, and raises LinAlgError if H is not
    positive definite.
    """

    def __init__(self, matrix: Floats, y: Floats) -> None:
        routines: Any = get_lapack_funcs(("potrf", "trtrs", "sygst"), (matrix,))
        potrf, self._trtrs, self._sygst = routines
        self._factor, failed_row = potrf(matrix.T, lower=1, overwrite_a=1)
        if failed_row:
            raise np.linalg.LinAlgError("the kernel is not positive definite")
        self._z = self._trtrs(self._factor, y, lower=1)[0]

    def compute_errors(self, available_counts: Ints) -> tuple[Floats, Floats]:
        """Return the errors e and variances v. `available_counts` is k, and must be
        non-decreasing.
        """
        errors, variances = np.empty((2, len(available_counts)), self._z.dtype)
        for rows, columns, _, band in self._iter_bands(available_counts):
            errors[rows], variances[rows] = band @ self._z[columns], np.square(band).sum(axis=1)
        return errors, variances

    def compute_loss(self, available_counts: Ints, degrees_of_freedom: float) -> Loss:
        """Return -Σ log p(eᵢ) and its gradients, for Student's t errors with
        `degrees_of_freedom`.
        """
        z, count = self._z, len(available_counts)
        value, by_z = 0.0, np.zeros_like(z)
        inner = np.zeros((count, count), z.dtype)  # Lᵀ ∂loss/∂L, of which the lower half counts
        for weight, first in (
            (ONE_STEP_WEIGHT, np.arange(count)),
            (1 - ONE_STEP_WEIGHT, available_counts),
        ):
            errors, variances = self.compute_errors(first)
            squares = errors**2 / variances
            terms = np.log(variances) + (degrees_of_freedom + 1) * np.log1p(
                squares / degrees_of_freedom
            )
            value += weight * float(terms.sum(dtype=np.float64)) / 2
            robust_weights = (degrees_of_freedom + 1) / (degrees_of_freedom + squares)
            by_error = weight * robust_weights * errors / variances
            by_std = weight * (1 - robust_weights * squares) / variances
            for rows, columns, unavailable, band in self._iter_bands(first):
                by_band = np.outer(by_error[rows], z[columns]) * unavailable
                inner[columns, columns] += band.T @ (by_band + by_std[rows, None] * band)
                by_z[columns] += by_error[rows] @ band
        inner -= np.outer(by_z, z)
        by_targets = self._trtrs(self._factor, by_z, lower=1, trans=1)[0]
        return Loss(value, self._compute_cholesky_adjoint(inner), by_targets)

    def _iter_bands(self, available_counts: Ints) -> Iterator[tuple[slice, slice, Bools, Floats]]:
        """Yield blocks of L, with zeros in the columns of the available samples."""
        for start in range(0, len(available_counts), BLOCK_SIZE):
            stop = min(start + BLOCK_SIZE, len(available_counts))
            rows, columns = slice(start, stop), slice(available_counts[start], stop)
            unavailable = np.arange(available_counts[start], stop) >= available_counts[rows, None]
            yield rows, columns, unavailable, self._factor[rows, columns] * unavailable

    def _compute_cholesky_adjoint(self, inner: Floats) -> Floats:
        """Return the Cholesky adjoint, ½ L⁻ᵀ P L⁻¹, folded on to the upper triangle.

        P is the lower half of `inner`, mirrored.
        """
        # LAPACK offers U⁻ᵀ P U⁻¹ for an upper U, which L becomes with its order reversed.
        reverse = np.s_[::-1, ::-1]
        upper = self._sygst(inner[reverse], self._factor[reverse], lower=0, overwrite_a=1)[0]
        gradient: Floats = np.triu(upper[reverse].T)
        np.fill_diagonal(gradient, gradient.diagonal() / 2)
        return gradient
