"""A weighted LS-SVR query as SciPy would best do it, given the kernel matrix in advance."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.linalg.blas import dsymv
from scipy.sparse.linalg import LinearOperator, minres

from tapcast_solvers.linalg.kernels import Kernel
from tapcast_solvers.linalg.minres import Operator
from tapcast_solvers.samples import Floats


class CachedKernel:
    def __init__(self, kernel: Kernel, points: Floats, y: Floats) -> None:
        self._kernel, self._points, self._mean = kernel, points, y.mean()
        self._sides = np.asfortranarray(np.column_stack([np.ones(len(y)), y - self._mean]))
        self._matrix = np.asfortranarray(kernel(points, points))
        self._work = np.empty_like(self._matrix)

    def compute_column(self, point: Floats) -> Floats:
        return self._kernel(point[None], self._points)[0]

    def solve_cholesky(self, column: Floats, noise: Floats) -> float:
        np.copyto(self._work, self._matrix)
        np.fill_diagonal(self._work, self._matrix.diagonal() + noise)
        factor = cho_factor(self._work, lower=True, overwrite_a=True, check_finite=False)
        eta, nu = cho_solve(factor, self._sides, check_finite=False).T
        bias = nu.sum() / eta.sum()
        return float(self._mean + bias + column @ (nu - bias * eta))

    def solve_plain_minres(self, column: Floats, noise: Floats, tolerance: float) -> float:
        """Predict by MINRES on the unscaled saddle-point system."""

        def multiply(x: Floats) -> Floats:
            return np.concatenate([[x[1:].sum()], x[0] + self._matrix @ x[1:] + noise * x[1:]])

        x = _solve_minres(multiply, self._sides[:, 1], tolerance)
        return float(self._mean + x[0] + column @ x[1:])

    def solve_tuned_minres(self, column: Floats, noise: Floats, tolerance: float) -> float:
        """Predict by MINRES, with rows scaled by `noise` and a symmetric matrix product."""
        scale = 1 / np.sqrt(noise)

        def multiply(x: Floats) -> Floats:
            alpha = scale * x[1:]
            rows = x[1:] + scale * (x[0] + dsymv(1.0, self._matrix, alpha, lower=1))
            return np.concatenate([[alpha.sum()], rows])

        x = _solve_minres(multiply, scale * self._sides[:, 1], tolerance)
        return float(self._mean + x[0] + column @ (scale * x[1:]))


def _solve_minres(multiply: Operator, targets: Floats, tolerance: float) -> Floats:
    operator = LinearOperator((len(targets) + 1,) * 2, multiply, dtype=np.float64)
    return minres(operator, np.append(0, targets), rtol=tolerance)[0]
