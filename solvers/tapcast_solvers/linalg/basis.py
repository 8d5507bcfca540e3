"""Selects a sparse basis whose images approximately span all points in a kernel's feature space."""

import numpy as np
from scipy.linalg import solve_triangular

from tapcast_solvers.linalg.kernels import Kernel
from tapcast_solvers.linalg.saddle import factorise
from tapcast_solvers.samples import Floats, Ints

# Relative to k(x, x). A smaller distance from the span is rounding error.
MIN_DISTANCE = 1e-9
# Of `max_size`. With many features, a slightly larger ε can leave a single point.
MIN_FILL_FRACTION = 0.75


def select_basis(kernel: Kernel, points: Floats, epsilon: float, max_size: int) -> Ints:
    """Select the first point, then each with k(x, x) - k_Bᵀ K_BB⁻¹ k_B ≥ ε, up to `max_size`.

    This is a Cholesky factorisation that skips small pivots, in O(n |B|²).
    """
    distances = kernel.compute_diagonal(points)
    needed = np.maximum(epsilon, MIN_DISTANCE * distances)
    factor = np.empty((min(max_size, len(points)), len(points)))
    chosen = [0]
    while len(chosen) < len(factor):
        latest, rank = chosen[-1], len(chosen) - 1
        later = slice(latest, None)
        column = kernel(points[latest, None], points[later])[0]
        column -= factor[:rank, latest] @ factor[:rank, later]
        factor[rank, later] = column / np.sqrt(max(distances[latest], MIN_DISTANCE**2))
        distances[later] -= np.square(factor[rank, later])
        independent = distances[later] >= needed[later]
        if not independent.any():
            break
        chosen.append(latest + int(independent.argmax()))
    return np.array(chosen, dtype=np.int64)


def select_bounded_basis(
    kernel: Kernel, points: Floats, epsilon: float, max_size: int
) -> tuple[Ints, float]:
    """Return a basis of at most `max_size` points and its ε: `epsilon`, increased if necessary."""
    chosen = select_basis(kernel, points, epsilon, max_size + 1)
    if len(chosen) <= max_size:
        return chosen, epsilon
    # Bisect in logarithm. No point is further from the span than from the origin.
    low, high = epsilon, 2 * float(kernel.compute_diagonal(points).max())
    chosen = chosen[:1]
    while len(chosen) < MIN_FILL_FRACTION * max_size and high > 1.01 * low:
        middle = (low * high) ** 0.5
        trial = select_basis(kernel, points, middle, max_size + 1)
        if len(trial) <= max_size:
            chosen, high = trial, middle
        else:
            low = middle
    return chosen, high


class Subspace:
    """Orthonormal coordinates in the span of a basis: L⁻¹ k_B(x), where LLᵀ = K_BB."""

    def __init__(self, kernel: Kernel, basis: Floats) -> None:
        self._kernel, self._basis = kernel, basis
        matrix = kernel(basis, basis)
        # Points taken in order can each pass the test, and yet be nearly dependent together.
        np.fill_diagonal(matrix, matrix.diagonal() + MIN_DISTANCE * (1 + matrix.diagonal().max()))
        self._whitening = solve_triangular(factorise(matrix), np.eye(len(basis)), lower=True).T

    def compute_coordinates(self, points: Floats) -> Floats:
        coordinates: Floats = self._kernel(points, self._basis) @ self._whitening
        return coordinates
