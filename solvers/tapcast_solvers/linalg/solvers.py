"""Ways to solve (S + D)x = rhs, where S is a saddle matrix and D a query's extra diagonal.

The first four are those that Lin and Wang (2014) compare; scaling each row by its noise, so that
tiny weights do no harm, is our choice. The last is ours, and the default.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.linalg.lapack import dpotrs
from scipy.sparse.linalg import LinearOperator, cg

from tapcast_solvers.linalg.minres import Operator, solve_minres
from tapcast_solvers.linalg.query import QuerySystem
from tapcast_solvers.linalg.saddle import factorise
from tapcast_solvers.samples import Floats

# The interpreter's overhead per iteration, as the equivalent number of matrix entries.
ITERATION_OVERHEAD = 450**2
MIN_ITERATIONS = 7  # that a solve by the cached inverse takes

# Takes a query, a right-hand side and a limit on iterations. Gives x and the iterations used.
Solver = Callable[[QuerySystem, Floats, int], tuple[Floats, int]]


def solve_by_cholesky(query: QuerySystem, rhs: Floats, max_iterations: int) -> tuple[Floats, int]:
    """Solve Hη = 1 and Hν = rhs by one Cholesky factorisation."""
    matrix = query.saddle.copy_inner_block(query.extra[1:])
    sides = np.empty((2, len(matrix)))
    sides[0], sides[1] = 1, rhs[1:]
    eta, nu = dpotrs(factorise(matrix), sides.T, lower=1, overwrite_b=1)[0].T
    return _solve_for_bias(eta, nu, rhs[0]), 0


def solve_by_cg(query: QuerySystem, rhs: Floats, max_iterations: int) -> tuple[Floats, int]:
    """Solve Hη = 1 and Hν = rhs by conjugate gradients."""
    scale, product, tolerance = _scale_system(query)
    eta, first = _run_conjugate_gradients(product, scale, tolerance, max_iterations)
    nu, second = _run_conjugate_gradients(product, scale * rhs[1:], tolerance, max_iterations)
    return _solve_for_bias(scale * eta, scale * nu, rhs[0]), first + second


def solve_by_null_space(query: QuerySystem, rhs: Floats, max_iterations: int) -> tuple[Floats, int]:
    """Conjugate gradients on ZᵀHZ, where the columns of Z span the vectors that sum to 0."""
    scale, product, tolerance = _scale_system(query)
    length = float(np.linalg.norm(scale))
    # Z is all but the first column of the reflection that turns the constraint on to an axis.
    householder = scale / length
    householder[0] += 1
    householder /= math.sqrt(householder[0])

    def apply_reflection(v: Floats) -> Floats:
        return v - float(householder @ v) * householder

    def expand(v: Floats) -> Floats:
        return apply_reflection(np.concatenate([[0.0], v]))

    target = scale * rhs[1:]
    x = scale * (rhs[0] / length**2)
    free, iterations = _run_conjugate_gradients(
        lambda v: apply_reflection(product(expand(v)))[1:],
        apply_reflection(target - product(x))[1:],
        tolerance,
        max_iterations,
    )
    x += expand(free)
    bias = scale @ (target - product(x)) / length**2
    return np.concatenate([[bias], scale * x]), iterations


def solve_by_minres(query: QuerySystem, rhs: Floats, max_iterations: int) -> tuple[Floats, int]:
    """MINRES on the saddle system, preconditioned by blockdiag(1ᵀP⁻¹1, P) with P the noise."""
    precision = query.precision
    weights = np.concatenate([[1 / precision.sum()], precision])
    tolerance = 1 / float(np.linalg.norm(query.error_weights / np.sqrt(weights)))
    solution = solve_minres(
        lambda v: (query.multiply(v), v), lambda r: weights * r, rhs, tolerance, max_iterations
    )
    return solution.x, solution.iterations


def solve_by_cached_minres(
    query: QuerySystem, rhs: Floats, max_iterations: int
) -> tuple[Floats, int]:
    """MINRES on the saddle system after preconditioning it with the cached G = S⁻¹.

    With R = √D and z = Rx, the system G(S + D)x = G rhs takes the symmetric form

        (I + RGR) z = RG rhs        x = G rhs - GRz

    An iteration costs one n² product. The kernel's large eigenvalues have cancelled, and scaling
    by the diagonal takes out most of what the weights add, however widely they range.
    """
    root, damping = np.sqrt(query.extra), query.damping
    x = query.saddle.inverse.multiply(rhs)  # always in double, as its terms all but cancel
    error_scale = math.sqrt(np.square(query.error_weights) @ (query.extra / damping))
    if error_scale == 0:
        return x, 0

    def multiply(z: Floats) -> tuple[Floats, Floats]:
        shift = query.multiply_inverse(root * z)
        return z + root * shift, shift

    solution = solve_minres(
        multiply, lambda r: damping * r, root * x, 1 / error_scale, max_iterations
    )
    return x - solution.x, solution.iterations


DEFAULT_SOLVER = "cached-minres"
SOLVERS: dict[str, Solver] = {
    "cg": solve_by_cg,
    "null-space": solve_by_null_space,
    "cholesky": solve_by_cholesky,
    "minres": solve_by_minres,
    DEFAULT_SOLVER: solve_by_cached_minres,
}


def choose_solver(name: str, query: QuerySystem) -> tuple[Solver, int]:
    """Return a solver and its iteration limit. For the default `name`, pick the cheapest by cost
    model.
    """
    count = len(query.precision)
    if name != DEFAULT_SOLVER or not np.count_nonzero(query.extra):
        return SOLVERS[name], 10 * (count + 1)
    # What one factorisation costs, in iterations.
    max_iterations = (count**3 // 9 + 3 * count**2) // (count**2 + ITERATION_OVERHEAD)
    if max_iterations < MIN_ITERATIONS:
        return solve_by_cholesky, max_iterations
    # Rules of thumb, fitted to iteration counts. The cached inverse helps while most samples keep
    # their influence, and is not needed once so few count that the noise dominates H.
    typical_damping = math.exp(np.log(query.damping).sum() / count)
    signal = float(query.saddle.matrix.lower.diagonal()[1:] @ query.precision)
    iterations: dict[Solver, float] = {
        solve_by_cached_minres: MIN_ITERATIONS / typical_damping,
        solve_by_minres: 4 * signal**0.4,
        solve_by_cholesky: max_iterations,
    }
    return min(iterations, key=iterations.__getitem__), max_iterations


def _scale_system(query: QuerySystem) -> tuple[Floats, Operator, float]:
    """Return s = √(γθ), the product with sHs = I + sKs, and a tolerance on its residual."""
    scale = np.sqrt(query.precision)

    def multiply(v: Floats) -> Floats:
        return scale * query.multiply(np.concatenate([[0.0], scale * v]))[1:]

    return scale, multiply, 1 / float(np.linalg.norm(query.error_weights[1:] / scale))


def _solve_for_bias(eta: Floats, nu: Floats, total: float) -> Floats:
    bias = (nu.sum() - total) / eta.sum()
    return np.concatenate([[bias], nu - bias * eta])


def _run_conjugate_gradients(
    product: Operator, rhs: Floats, tolerance: float, max_iterations: int
) -> tuple[Floats, int]:
    steps: list[None] = []
    x, _ = cg(
        LinearOperator((len(rhs), len(rhs)), product, dtype=np.float64),
        rhs,
        rtol=0,
        atol=min(tolerance, 1e-3 * float(np.linalg.norm(rhs))),
        maxiter=max_iterations,
        callback=lambda _: steps.append(None),
    )
    return x, len(steps)
