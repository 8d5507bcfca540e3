"""The kernel of `auto`, between standardised features z at times t:

    k = Σ lⱼ zⱼ z'ⱼ + h M(√(3 Σ rⱼ (zⱼ - z'ⱼ)²)) + Σ cₘ Dₘ(|t - t'| / τₘ)        M(a) = (1 + a) e⁻ᵃ

The sum over m is the plant's drift. D is M for the first term, which carries a trend forward,
and e⁻ᵃ for the others. A point is a row [z, t, 3 Σ rⱼ zⱼ²].
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from tapcast_solvers.ablations import Ablations
from tapcast_solvers.linalg.kernels import iter_upper_blocks
from tapcast_solvers.samples import Floats

# Beyond this, products of e⁻ᵃ are subnormal numbers in single precision, which are very slow.
MAX_DISTANCE = 25.0

# From ∂loss/∂K to ∂loss/∂log of l, r, h, c and τ.
Gradient = Callable[[Floats], Floats]


@dataclass(frozen=True)
class PlantKernel:
    """The kernel defined above. Heights are fractions of the warped target's variance."""

    linear: tuple[float, ...]  # l
    radial: tuple[float, ...]  # r
    height: float  # h
    drifts: tuple[float, ...]  # c; empty for cross-sectional data
    drift_times: tuple[float, ...]  # τ, in steps

    @cached_property
    def weights(self) -> Floats:
        """(2, features) l and r."""
        return np.array([self.linear, self.radial])

    def build_points(self, z: Floats, t: Floats) -> Floats:
        points = np.empty((len(z), z.shape[1] + 2), order="F")
        points[:, :-2], points[:, -2], points[:, -1] = z, t, 3 * (np.square(z) @ self.weights[1])
        return points

    def __call__(self, a: Floats, b: Floats) -> Floats:
        return self.compute_from_distances(a, b, self.compute_squared_distances(a, b))

    def compute_diagonal(self, a: Floats) -> Floats:
        values: Floats = np.square(a[:, :-2]) @ self.weights[0] + (self.height + sum(self.drifts))
        return values

    def compute_squared_distances(self, a: Floats, b: Floats) -> Floats:
        """Return the (len(a), len(b)) matrix of 3 Σ rⱼ (zⱼ - z'ⱼ)²."""
        squares: Floats = np.multiply(a[:, :-2], -6 * self.weights[1], dtype=a.dtype) @ b[:, :-2].T
        squares += a[:, -1:]
        squares += b[:, -1]
        return np.maximum(squares, 0, out=squares)

    def compute_from_distances(self, a: Floats, b: Floats, squares: Floats) -> Floats:
        """Return the kernel matrix, given the precomputed squared distances `squares`."""
        return self._sum_terms(a, b, self._compute_terms(a, b, squares))

    def evaluate_ablations(self, ablations: Ablations, b: Floats, alpha: Floats) -> Floats:
        """Return kernel(·, b) @ α at each of `ablations`, in one pass over b for each point.

        Only the features are ablated, so the drift terms are the same for all.
        """
        (linear, radial), z = self.weights, b[:, :-2]
        rows, means = ablations.rows[:, :-2], ablations.means[:-2]
        squares = self.compute_squared_distances(ablations.rows, b)
        members = ablations.replacement_matrix
        values = (members @ ((means - rows) * (linear * (alpha @ z))).T).T
        norms = (members @ (3 * radial * (means**2 - rows**2)).T).T
        shifts = csr_array(members, copy=True)
        for index, row in enumerate(rows):
            shifts.data = (-6 * radial * (means - row))[members.indices]
            shifted = shifts @ z.T
            shifted += norms[index, :, None]
            shifted += squares[index]
            distances = np.sqrt(shifted.clip(0, MAX_DISTANCE**2, out=shifted), out=shifted)
            values[index] += _KernelTerm(self.height, distances, smooth=True).values @ alpha
        unablated = self.compute_from_distances(ablations.rows, b, squares) @ alpha
        ablated: Floats = values + (unablated - values[:, 0])[:, None]
        return ablated

    def compute_with_gradient(self, points: Floats) -> tuple[Floats, Gradient]:
        """Return the upper triangle of the kernel matrix, and a function that backpropagates
        through it.
        """
        matrix, blocks = np.zeros((len(points), len(points)), points.dtype), []
        for rows, columns in iter_upper_blocks(len(points)):
            a, b = points[rows], points[columns]
            terms = self._compute_terms(a, b, self.compute_squared_distances(a, b))
            matrix[rows, columns] = self._sum_terms(a, b, terms)
            blocks.append((rows, columns, terms))

        def compute_gradient(by_matrix: Floats) -> Floats:
            parts = [
                self._compute_block_gradient(
                    points[rows], points[columns], terms, by_matrix[rows, columns].copy()
                )
                for rows, columns, terms in blocks
            ]
            total: Floats = np.sum(parts, axis=0)
            return total

        return matrix, compute_gradient

    def _compute_terms(self, a: Floats, b: Floats, squares: Floats) -> list[_KernelTerm]:
        distances = np.sqrt(np.minimum(squares, MAX_DISTANCE**2))
        separation = np.abs(a[:, -2:-1] - b[:, -2])
        return [_KernelTerm(self.height, distances, smooth=True)] + [
            _KernelTerm(
                height, np.minimum(separation * (1 / time), MAX_DISTANCE), smooth=index == 0
            )
            for index, (height, time) in enumerate(zip(self.drifts, self.drift_times, strict=True))
        ]

    def _sum_terms(self, a: Floats, b: Floats, terms: list[_KernelTerm]) -> Floats:
        matrix: Floats = np.multiply(a[:, :-2], self.weights[0], dtype=a.dtype) @ b[:, :-2].T
        for term in terms:
            matrix += term.values
        return matrix

    def _compute_block_gradient(
        self, a: Floats, b: Floats, terms: list[_KernelTerm], by_block: Floats
    ) -> Floats:
        (linear, radial), za, zb = self.weights, a[:, :-2], b[:, :-2]
        by_linear = np.einsum("ij,ij->j", za, by_block @ zb)
        weighted_decay = by_block * terms[0].decay
        separation = weighted_decay.sum(axis=1) @ np.square(za) + weighted_decay.sum(
            axis=0
        ) @ np.square(zb)
        by_radial = np.einsum("ij,ij->j", za, weighted_decay @ zb) - separation / 2
        by_heights = [np.vdot(by_block, term.values) for term in terms]
        by_times = [np.vdot(by_block, term.compute_length_derivative()) for term in terms[1:]]
        return np.hstack([linear * by_linear, 3 * radial * by_radial, by_heights, by_times])


class _KernelTerm:
    """height · e⁻ᵃ, or height · (1 + a) e⁻ᵃ if smooth."""

    def __init__(self, height: float, distances: Floats, *, smooth: bool) -> None:
        self._distances, self._smooth = distances, smooth
        self.decay = np.negative(distances)
        np.exp(self.decay, out=self.decay)
        self.decay *= height
        self.values = self.decay
        if smooth:
            self.values = self.decay * distances
            self.values += self.decay

    def compute_length_derivative(self) -> Floats:
        """Return the derivative with respect to the log of the length scale."""
        slope = self.decay * self._distances
        if self._smooth:
            slope *= self._distances
        return slope
