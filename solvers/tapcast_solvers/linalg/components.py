"""Kernel principal components (Schölkopf, Smola and Müller, 1998)."""

import numpy as np
from scipy.linalg import eigh

from tapcast_solvers.linalg.kernels import Kernel
from tapcast_solvers.samples import Floats

# Relative to the kernel matrix's trace. A smaller eigenvalue is rounding error or negative.
MIN_EIGENVALUE = 1e-11


class KernelComponents:
    """The leading eigenvectors of K - 1ₙK - K1ₙ + 1ₙK1ₙ, where 1ₙ has entries 1/n.

    Keeps `count` of them, or else the fewest that explain `variance_fraction` of the variance.
    """

    def __init__(
        self,
        kernel: Kernel,
        points: Floats,
        count: int | None = None,
        variance_fraction: float = 1.0,
    ) -> None:
        self._kernel, self._points = kernel, points
        matrix = kernel(points, points)
        min_eigenvalue = MIN_EIGENVALUE * float(np.abs(matrix.diagonal()).sum())
        self._means: Floats = matrix.mean(axis=0)
        values, vectors = eigh(self._center_rows(matrix), overwrite_a=True, driver="evd")
        values = values[values > min_eigenvalue][::-1]
        if count is None:
            count = int(np.searchsorted(values.cumsum(), variance_fraction * values.sum())) + 1
        values = values[:count]
        self._axes = vectors[:, ::-1][:, : len(values)] / np.sqrt(values)
        self.variances: Floats = values / len(points)

    def compute_scores(self, points: Floats) -> Floats:
        """Return (len(points), components) scores, centring `points` with the training means."""
        scores: Floats = self._center_rows(self._kernel(points, self._points)) @ self._axes
        return scores

    def _center_rows(self, rows: Floats) -> Floats:
        rows -= self._means
        rows -= rows.mean(axis=1, keepdims=True)
        return rows
