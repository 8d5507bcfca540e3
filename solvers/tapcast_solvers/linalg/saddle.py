"""The KKT matrix of an LS-SVR with its inverse, both updated in O(n²).

    S = [ 0   1ᵀ ]      G = S⁻¹      Row 0 belongs to the bias, and row i + 1 to sample i.
        [ 1   H  ]

Rounding error accumulates in G, so every solution from G is checked against S.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.linalg import LinAlgError
from scipy.linalg.lapack import dpotrf, dpotri

from tapcast_solvers.linalg.kernels import iter_upper_blocks
from tapcast_solvers.linalg.symmetric import SinglePrecisionCopy, SymmetricMatrix
from tapcast_solvers.samples import Floats

# Sample count above which the matrices exceed the CPU cache, so products are memory-bound.
LARGE_SYSTEM_SIZE = 2_000


def estimate_system_bytes(sample_count: int) -> int:
    """Return the bytes for S and G, plus a single-precision copy of G in a large system."""
    return (12 if sample_count >= LARGE_SYSTEM_SIZE else 8) * sample_count**2


def factorise(matrix: Floats, *, lower: bool = True, clean: bool = False) -> Floats:
    """Return the Cholesky factor of one triangle, in place if that is in Fortran order.

    The other triangle stays, unless `clean`.
    """
    factor, failed_row = dpotrf(matrix, lower=lower, clean=clean, overwrite_a=1)
    if failed_row:
        raise LinAlgError("the kernel is not positive definite")
    return np.asarray(factor)


class SaddleMatrix:
    """The saddle matrix S and its inverse G, updated together as samples come and go."""

    def __init__(self, block: Callable[[slice, slice], Floats], diagonal: Floats) -> None:
        """`block(rows, columns)` gives part of H, apart from its `diagonal`."""
        count = len(diagonal)
        self.matrix, self.inverse = SymmetricMatrix.create_pair(count + 1)
        self._single: SinglePrecisionCopy | None = None
        self._single_is_stale = True
        self.matrix.lower[1:, 0] = 1
        inner = self.matrix.lower[1:, 1:]
        for rows, columns in iter_upper_blocks(count):
            inner[columns, rows] = block(rows, columns).T
        np.fill_diagonal(inner, diagonal)
        self.invert()

    def invert(self) -> None:
        """Rebuild G from S, in O(n³)."""
        # With the identity around H, LAPACK can work on the whole array in place.
        array = self.inverse.array
        array[:, 0] = array[self.inverse.size :] = 0
        np.fill_diagonal(array, 1)
        source, copy = self.matrix.lower, self.inverse.lower
        for row in range(1, len(copy)):
            copy[row, 1 : row + 1] = source[row, 1 : row + 1]
        dpotri(factorise(array.T, lower=False), overwrite_c=1)
        array[0, 0] = 0
        border = self.inverse.multiply(self.matrix.get_row(0))
        total = border.sum()
        border[0] = -1
        self._add_to_inverse(-1 / total, border)

    @property
    def is_large(self) -> bool:
        return self.matrix.size > LARGE_SYSTEM_SIZE

    def get_single_precision_inverse(self) -> SinglePrecisionCopy:
        """Return G in single precision, copying it lazily after each change."""
        if self._single is None or len(self._single) < self.inverse.size:
            self._single = SinglePrecisionCopy(len(self.inverse.array))
        if self._single_is_stale:
            self._single.copy_from(self.inverse)
            self._single_is_stale = False
        return self._single

    def solve(self, rhs: Floats) -> tuple[Floats, float]:
        """Return S⁻¹ rhs after one refinement step, and the relative residual before refinement.

        The step is never skipped: without it, each `append` amplifies the errors in G.
        """
        x = self.inverse.multiply(rhs)
        residual = rhs - self.matrix.multiply(x)
        drift = math.sqrt((residual @ residual) / (rhs @ rhs or 1))
        return x + self.inverse.multiply(residual), drift

    def copy_inner_block(self, extra: Floats) -> Floats:
        """Return the lower triangle of H + diag(extra), as a new array in Fortran order."""
        matrix = self.matrix.lower[1:, 1:].copy(order="F")
        matrix.T.reshape(-1)[:: len(matrix) + 1] += extra
        return matrix

    def append(self, column: Floats, diagonal: float, noise: float) -> float:
        """Add a sample with kernel `column` and H entry `diagonal`, which includes `noise`.

        Return the relative residual of G in that update.
        """
        border = np.concatenate([[1.0], column])
        x, drift = self.solve(border)
        # Only rounding can take the Schur complement below the noise.
        complement = max(diagonal - float(border @ x), noise)
        if self.matrix.size == len(self.matrix.array):
            self._expand_capacity()
        self.matrix.append(np.append(border, diagonal))
        self.inverse.append(np.zeros(len(border) + 1))
        self._add_to_inverse(1 / complement, np.append(x, -1.0))
        return drift

    def remove(self, sample: int) -> Floats:
        """Replace `sample` with the last one, and return its row of the old G. One must remain."""
        row = self.inverse.get_row(sample + 1)
        self._add_to_inverse(-1 / row[sample + 1], row)
        self.inverse.remove(sample + 1)
        self.matrix.remove(sample + 1)
        return row

    def _add_to_inverse(self, factor: float, vector: Floats) -> None:
        self.inverse.add_outer(factor, vector)
        self._single_is_stale = True

    def _expand_capacity(self) -> None:
        matrix, inverse = SymmetricMatrix.create_pair(self.matrix.size)
        matrix.lower[:], inverse.lower[:] = self.matrix.lower, self.inverse.lower
        self.matrix, self.inverse = matrix, inverse
