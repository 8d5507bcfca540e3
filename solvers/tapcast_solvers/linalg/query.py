"""One query's linear system and its convergence test."""

import numpy as np

from tapcast_solvers.linalg.saddle import SaddleMatrix
from tapcast_solvers.samples import Floats

# Relative to the target's std. It bounds a sum of absolute errors, most of which is then corrected.
TOLERANCE = 1e-6
MAX_ROUNDING_FACTOR = 1e4  # times TOLERANCE, for single-precision rounding


class QuerySystem:
    """A solver's input: S + D, the window's saddle matrix plus one query's diagonal.

    Vectors have the saddle matrix's rows, the bias first, unless marked (n,).
    """

    def __init__(
        self,
        saddle: SaddleMatrix,
        noise: Floats,
        extra: Floats,
        inverse_diagonal: Floats,
        coefficients: Floats,
        target_std: float,
    ) -> None:
        """`noise` (n,) is already in S, and `extra` ≥ 0 is the diagonal of D.

        The rest are of S alone: its inverse's diagonal, 0 for the bias; and [b; α].
        """
        self.saddle, self.extra, self._coefficients = saddle, extra, coefficients
        self.use_single_precision = saddle.is_large  # allowed in iterations
        self.precision: Floats = 1 / (noise + extra[1:])  # (n,) γθ
        # The fraction of its α that a sample would keep if it alone were down-weighted.
        self.damping: Floats = 1 / (1 + extra * inverse_diagonal)
        # A residual r is accepted once |r|·error_weights ≤ 1. The value's error is r times the
        # query's own [b; α], so this estimates their magnitudes, assuming that a down-weighted
        # sample may be mispredicted by one `target_std`.
        sizes = np.abs(coefficients) / target_std + (1 - self.damping) * inverse_diagonal
        sizes[0] += 1
        self.error_weights: Floats = sizes * self.damping / TOLERANCE

    def multiply(self, x: Floats) -> Floats:
        return self.saddle.matrix.multiply(x) + self.extra * x

    def multiply_inverse(self, x: Floats) -> Floats:
        """Return Gx, in the precision of the iterations."""
        return (
            self.saddle.get_single_precision_inverse().multiply(x)
            if self.use_single_precision
            else self.saddle.inverse.multiply(x)
        )

    def compute_correction(self, residual: Floats) -> float:
        """Return the approximate correction to the predicted value for `residual`."""
        return float(residual @ (self.damping * self._coefficients))

    def check_residual(self, residual: Floats) -> float | None:
        """Return the value's correction if `residual` is within tolerance, else None.

        Single precision leaves a residual r that is large only where it matters least. As r·α(q) =
        r·α - (DGr)·α(q), and the first term is known, DGr can be tested instead.
        """
        if (error_bound := np.abs(residual) @ self.error_weights) <= 1:
            return self.compute_correction(residual)
        if self.use_single_precision and error_bound <= MAX_ROUNDING_FACTOR:
            remainder = self.extra * self.multiply_inverse(residual)
            if np.abs(remainder) @ self.error_weights <= 1:
                return float(residual @ self._coefficients) - self.compute_correction(remainder)
        return None
