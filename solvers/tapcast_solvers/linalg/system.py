"""The LS-SVR system of a sliding window: O(n²) for a sample in or out, and for a query.

A query q solves the saddle system for [1; k(q)] rather than [0; y]. The solution [μ; w] holds
each sample's influence, and gives the value w·y and the variance k(q, q) - w·k(q) - μ.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dtrtri

from tapcast_solvers.contract import SolverStats
from tapcast_solvers.linalg.dispersion import compute_std
from tapcast_solvers.linalg.kernels import Kernel
from tapcast_solvers.linalg.query import QuerySystem
from tapcast_solvers.linalg.saddle import SaddleMatrix, factorise
from tapcast_solvers.linalg.solvers import DEFAULT_SOLVER, Solver, choose_solver, solve_by_cholesky
from tapcast_solvers.samples import Floats, Ints

# Relative to k(x, x). With less noise, duplicate rows make inverse updates lose all precision.
NOISE_FLOOR = 1e-6
# The inverse is rebuilt when its residual exceeds both DRIFT_FLOOR and DRIFT_GROWTH times that of a
# fresh inverse.
DRIFT_FLOOR, DRIFT_GROWTH = 1e-9, 30.0
# While the inverse's residual is below this drift, [b; α] is updated in O(n), up to this many times
# before it is solved again.
MAX_INCREMENTAL_DRIFT, MAX_INCREMENTAL_UPDATES = 1e-11, 16
MAX_REFINEMENTS = 3  # tries of an iterative solver, each on the residual of the last

_CheckedSolution = tuple[Floats, Floats, float]  # (solution, true residual, value correction)


@dataclass(frozen=True)
class QueryResult:
    """The result of solving for one query."""

    value: float
    variance: float  # of the function at the query, without noise, in the kernel's units
    influence: Floats  # sums to 1, and influence @ y is the value


class SlidingSystem:
    """A window's system H = K + diag(noise), with a free bias, kept ready for queries.

    Arrays are in the order of `keys`, not of time.
    """

    keys: Ints
    points: Floats
    y: Floats
    noise: Floats
    target_std: float

    def __init__(self, kernel: Kernel, stats: SolverStats, solver: str = DEFAULT_SOLVER) -> None:
        self.kernel, self.stats, self._solver = kernel, stats, solver

    def fit(self, keys: Ints, points: Floats, y: Floats, noise: Floats | float) -> None:
        """Build the system from scratch for one or more samples."""
        diagonal = self.kernel.compute_diagonal(points)
        # In Fortran order, so that one feature's values lie together.
        self.keys, self.points, self.y = keys, points.copy(order="F"), y
        self.noise = np.maximum(noise, NOISE_FLOOR * diagonal)
        self._mean = 0.0
        self._coefficients = np.zeros(len(y) + 1)
        self._incremental_updates_left = 0
        self._saddle = SaddleMatrix(
            lambda rows, columns: self.kernel(points[rows], points[columns]),
            diagonal + self.noise,
        )
        self._reset_after_rebuild()

    def update(
        self, keys: Ints, points: Floats, y: Floats, noise: Floats | float, removed: Ints
    ) -> bool:
        """Add these samples and drop `removed`; or, where `fit` is cheaper, return False."""
        if len(keys) + len(removed) > 4 + len(self.keys) // 12 or len(removed) == len(self.keys):
            return False
        diagonal = self.kernel.compute_diagonal(points)
        noise = np.maximum(noise, NOISE_FLOOR * diagonal)
        removed_keys, is_accurate = removed.tolist(), len(keys) > 0
        # Copy, because estimates reference `keys` and the caller references the arrays given to
        # `fit`.
        self.keys, self.y = self.keys.copy(), self.y.copy()
        for row, point in enumerate(points):
            column = self.kernel(point[None], self.points)[0]
            is_accurate &= self._append(column, diagonal[row] + noise[row], noise[row], y[row])
            if removed_keys:
                self._replace_sample(removed_keys.pop(), keys[row], point, y[row], noise[row])
            else:
                self._append_sample(keys[row], point, y[row], noise[row])
        for key in removed_keys:
            self._replace_sample(key, self.keys[-1], self.points[-1], self.y[-1], self.noise[-1])
            self.keys, self.points = self.keys[:-1], self.points[:-1]
            self.y, self.noise = self.y[:-1], self.noise[:-1]
        self.stats.updates += len(keys) + len(removed)
        old_std = self.target_std
        self._incremental_updates_left -= 1
        self._update_target_statistics()
        # Solve again after removing a large outlier, whose rounding error would otherwise remain.
        is_incremental = (
            is_accurate and self._incremental_updates_left >= 0 and self.target_std > old_std / 2
        )
        if not (is_incremental or self._solve_targets() <= self._max_drift):
            self._saddle.invert()
            self._reset_after_rebuild()
        return True

    def solve(
        self, point: Floats, extra: Floats | None = None, column: Floats | None = None
    ) -> QueryResult:
        """Solve for `point`, with `extra` ≥ 0 added to each sample's noise for this query alone.

        `column` is the point's kernel with the samples, if the caller has it already.
        """
        rhs = np.ones(len(self.keys) + 1)
        rhs[1:] = self.kernel(point[None], self.points)[0] if column is None else column
        x, residual, value_correction = self._solve_checked(self._build_query_system(extra), rhs)
        # In the value and the variance, the residual cancels most of the error that is left in x.
        value = self._mean + value_correction + float(x @ self._targets)
        variance = float(self.kernel.compute_diagonal(point[None])[0] - x @ (rhs + residual))
        return QueryResult(value, max(variance, 0.0), x[1:])

    def compute_coefficients(self, extra: Floats | None = None) -> tuple[float, Floats]:
        """Return the bias b and the dual coefficients α, with `extra` added to the noise."""
        x = self._coefficients
        if extra is not None:
            x = (
                self.target_std
                * self._solve_checked(
                    self._build_query_system(extra), self._targets / self.target_std
                )[0]
            )
        return self._mean + float(x[0]), x[1:]

    def build_matrix(self, extra: Floats) -> Floats:
        """Return the upper triangle of H + diag(extra), as a new array."""
        return self._saddle.copy_inner_block(extra).T

    def compute_leave_one_out(self) -> tuple[Floats, Floats]:
        """Return the leave-one-out errors (actual minus predicted) and their variances."""
        if len(self.keys) == 1:
            return np.zeros(1), self._saddle.matrix.lower[1:, 1].copy()
        variances = 1 / self._inverse_diagonal[1:]
        return self._coefficients[1:] * variances, variances

    def get_inverse_column(self, slot: int) -> Floats:
        """Return dα/dy for the sample in `slot`: its column of the saddle matrix's inverse."""
        return self._saddle.inverse.get_row(slot + 1)[1:]

    def compute_innovations(self, slots: Ints, outlier_offsets: Floats) -> tuple[Floats, Floats]:
        """Return L and z, as in `tuning.forecast_loss`, for forecasting `slots` in turn from the
        rest.

        LLᵀ is their covariance given the rest, whose inverse is their block of the system's
        inverse. Their errors are Lz, after `outlier_offsets` are subtracted from the targets.
        """
        backwards = self._saddle.inverse.get_block(slots[::-1] + 1, slots[::-1] + 1)
        inverse = dtrtri(factorise(backwards.T, lower=False, clean=True), overwrite_c=1)[0]
        factor = inverse[::-1, ::-1].copy()
        outlier_rows = np.flatnonzero(outlier_offsets)
        adjustment = outlier_offsets[outlier_rows] @ self._saddle.inverse.get_block(
            outlier_rows + 1, slots + 1
        )
        return factor, (self._coefficients[slots + 1] - adjustment) @ factor

    def _append(self, column: Floats, diagonal: float, noise: float, y: float) -> bool:
        """Add a sample to the saddle matrix and to [b; α]. Return True if the inverse was
        accurate.
        """
        drift, x = self._saddle.append(column, diagonal, noise), self._coefficients
        prediction_error = y - self._mean - x[0] - column @ x[1:]
        self._coefficients = prediction_error * self._saddle.inverse.lower[-1]
        self._coefficients[:-1] += x
        return drift <= MAX_INCREMENTAL_DRIFT

    def _replace_sample(
        self, removed_key: int, key: int, point: Floats, y: float, noise: float
    ) -> None:
        """Move the last sample, given by the other arguments, into the slot of `removed_key`."""
        slot = int(np.flatnonzero(self.keys == removed_key)[0])
        row, x = self._saddle.remove(slot), self._coefficients
        x = x - row * (x[slot + 1] / row[slot + 1])
        x[slot + 1], self._coefficients = x[-1], x[:-1]
        self.keys[slot], self.points[slot], self.y[slot], self.noise[slot] = key, point, y, noise

    def _append_sample(self, key: int, point: Floats, y: float, noise: float) -> None:
        self.keys, self.points = np.append(self.keys, key), np.c_[self.points.T, point].T
        self.y, self.noise = np.append(self.y, y), np.append(self.noise, noise)

    def _reset_after_rebuild(self) -> None:
        self.stats.rebuilds += 1
        self._update_target_statistics()
        self._max_drift = max(DRIFT_FLOOR, DRIFT_GROWTH * self._solve_targets())

    def _update_target_statistics(self) -> None:
        """Recompute the mean, std and centred targets after the samples change. b is relative to
        the mean.
        """
        mean = float(self.y.sum()) / len(self.y)
        self._coefficients[0] += self._mean - mean
        self._mean, self.target_std = mean, compute_std(self.y)
        self._targets = np.concatenate([[0.0], self.y - mean])
        self._inverse_diagonal = np.maximum(self._saddle.inverse.lower.diagonal(), 0)

    def _solve_targets(self) -> float:
        """Find [b; α], and return the relative residual that the inverse left in it."""
        self._coefficients, drift = self._saddle.solve(self._targets)
        self._incremental_updates_left = (
            MAX_INCREMENTAL_UPDATES if drift <= MAX_INCREMENTAL_DRIFT else 0
        )
        return drift

    def _build_query_system(self, extra: Floats | None) -> QuerySystem:
        diagonal = np.zeros(len(self.keys) + 1)
        if extra is not None:
            diagonal[1:] = extra
        window_state = self._inverse_diagonal, self._coefficients, self.target_std
        return QuerySystem(self._saddle, self.noise, diagonal, *window_state)

    def _solve_checked(self, query: QuerySystem, rhs: Floats) -> _CheckedSolution:
        solver, max_iterations = choose_solver(self._solver, query)
        if solver is not solve_by_cholesky and (
            solved := self._iterate(solver, query, rhs, max_iterations)
        ):
            x, residual, value_correction = solved
        else:
            x, _ = solve_by_cholesky(query, rhs, max_iterations)
            residual = rhs - query.multiply(x)
            value_correction = query.compute_correction(residual)
        self.stats.solves += 1
        self.stats.residual = float((residual @ residual) / (rhs @ rhs or 1)) ** 0.5
        return x, residual, value_correction

    def _iterate(
        self, solver: Solver, query: QuerySystem, rhs: Floats, max_iterations: int
    ) -> _CheckedSolution | None:
        """Solve iteratively with refinement. If that fails, count a fallback and return None."""
        x, residual = np.zeros(len(rhs)), rhs
        for _ in range(MAX_REFINEMENTS):
            correction, iterations = solver(query, residual, max_iterations)
            self.stats.iterations += iterations
            x += correction
            residual = rhs - query.multiply(x)
            if (value_correction := query.check_residual(residual)) is not None:
                return x, residual, value_correction
            max_iterations, query.use_single_precision = max_iterations - iterations, False
            if max_iterations <= 0:
                break
        self.stats.fallbacks += 1
        return None
