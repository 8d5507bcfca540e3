"""Preconditioned MINRES (Paige and Saunders, 1975), for any symmetric system."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg.blas import daxpy, ddot

from tapcast_solvers.samples import Floats

# Returns a new array, which the solver may overwrite.
Operator = Callable[[Floats], Floats]
# Takes v to Av and Tv, for some square matrix T. The solver may overwrite both.
Product = Callable[[Floats], tuple[Floats, Floats]]


@dataclass(frozen=True)
class Solution:
    """The result of a MINRES solve."""

    x: Floats
    iterations: int
    # from the recurrence, which may underestimate it; callers check the true residual
    residual: float


def solve_minres(
    product: Product, precondition: Operator, rhs: Floats, tolerance: float, max_iterations: int
) -> Solution:
    """Solve Ax = rhs until √(rᵀP⁻¹r) ≤ `tolerance`, or for `max_iterations`.

    `product` applies A, which may be indefinite. `precondition` applies P⁻¹, which may not.
    The solution is given as Tx: where Tv is a by-product of Av, that saves applying T afterwards.
    """
    x, direction, older_direction, older_lanczos = np.zeros((4, len(rhs)))
    lanczos, basis = rhs, precondition(rhs)
    norm = residual = math.sqrt(ddot(lanczos, basis))
    older_norm = 1.0
    cosine = older_cosine = 1.0
    sine = older_sine = 0.0
    iterations = 0
    while abs(residual) > tolerance and iterations < max_iterations:
        iterations += 1

        # Lanczos: the next column of the tridiagonal matrix is (norm, diagonal, next_norm).
        basis *= 1 / norm
        next_lanczos, mapped = product(basis)
        next_lanczos = daxpy(older_lanczos, next_lanczos, a=-norm / older_norm)
        diagonal = ddot(basis, next_lanczos)
        next_lanczos = daxpy(lanczos, next_lanczos, a=-diagonal / norm)
        next_basis = precondition(next_lanczos)
        next_norm = math.sqrt(max(ddot(next_lanczos, next_basis), 0.0))

        # QR: the last two rotations act on that column, and a new one clears `next_norm`.
        two_above = older_sine * norm
        above = cosine * older_cosine * norm + sine * diagonal
        unrotated = cosine * diagonal - sine * older_cosine * norm
        pivot = math.hypot(unrotated, next_norm)
        if pivot == 0:  # A is singular
            break
        older_cosine, older_sine = cosine, sine
        cosine, sine = unrotated / pivot, next_norm / pivot

        step = daxpy(older_direction, daxpy(direction, mapped, a=-above), a=-two_above)
        step *= 1 / pivot
        x = daxpy(step, x, a=cosine * residual)
        residual *= -sine

        older_direction, direction = direction, step
        older_lanczos, lanczos, basis = lanczos, next_lanczos, next_basis
        older_norm, norm = norm, next_norm
    return Solution(x, iterations, abs(residual))
