"""Coarse-to-fine grid search (Fan and others), and its use for an LS-SVR's γ and σ².

Scoring by closed-form errors on the training samples, and logarithmic grids, are our choice.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np

from tapcast_solvers.linalg.kernels import Kernel, compute_squared_norms
from tapcast_solvers.samples import Floats, Layout, Samples
from tapcast_solvers.tuning.validation import ValidationSet

Point = tuple[float, ...]

REFINEMENTS = 3  # times that the grid's spacing is halved
PENALTY_RANGE = (0.1, 1e5)  # the range of γ
# The range of σ², in multiples of the mean ‖x‖², which for standardised features is their number.
WIDTH_RANGE = (0.1, 1e3)


@dataclass(frozen=True)
class Axis:
    """A positive range, whose coarse grid is evenly spaced in logarithm."""

    low: float
    high: float
    points: int = 5

    @classmethod
    def from_setting(cls, value: float | None, low: float, high: float) -> Axis:
        """Return an axis from `low` to `high`, or the single point `value` if it is set."""
        return cls(low, high) if value is None else cls(value, value, 1)

    def get_value(self, position: float) -> float:
        """Return the value at `position`, which runs from 0 to `points - 1`."""
        return float(self.low * (self.high / self.low) ** (position / max(self.points - 1, 1)))


@dataclass(frozen=True)
class SearchResult:
    """The outcome of a grid search. A lower score is better."""

    trials: dict[Point, float]  # every point's score, in the order tried

    @property
    def best(self) -> Point:
        return min(self.trials, key=self.trials.__getitem__)


def search_coarse_to_fine(score: Callable[[Point], float], axes: Sequence[Axis]) -> SearchResult:
    """Minimise on a coarse grid, then on ever finer ones round the best point so far.

    The first axis changes slowest.
    """
    scores: dict[Point, float] = {}

    def to_point(positions: Point) -> Point:
        return tuple(
            axis.get_value(position) for axis, position in zip(axes, positions, strict=True)
        )

    grid: list[Sequence[float]] = [range(axis.points) for axis in axes]
    for level in range(1, REFINEMENTS + 2):
        for positions in product(*grid):
            if positions not in scores:
                scores[positions] = score(to_point(positions))
        best, step = min(scores, key=scores.__getitem__), 0.5**level
        grid = [
            [
                near
                for near in (position - step, position, position + step)
                if 0 <= near <= axis.points - 1
            ]
            for axis, position in zip(axes, best, strict=True)
        ]
    return SearchResult({to_point(positions): value for positions, value in scores.items()})


def search_lssvr(
    scaled: Samples,
    layout: Layout,
    kernel: Callable[[float], Kernel],
    sigma2: float | None = None,
    penalty: float | None = None,
) -> SearchResult:
    """Grid-search (σ², γ) by validation RMSE. A given `sigma2` or `penalty` stays fixed.

    Needs two or more samples.
    """
    validation = ValidationSet.from_window(scaled, layout)
    points = validation.samples.x
    size = float(compute_squared_norms(points).mean()) or 1.0

    @lru_cache(maxsize=1)
    def compute_kernel_matrix(width: float) -> Floats:
        return kernel(width)(points, points)

    def score(point: Point) -> float:
        errors = validation.compute_errors(compute_kernel_matrix(point[0]), 1 / point[1])
        return float(np.sqrt(np.mean(np.square(errors))))

    widths = Axis.from_setting(sigma2, WIDTH_RANGE[0] * size, WIDTH_RANGE[1] * size)
    return search_coarse_to_fine(score, [widths, Axis.from_setting(penalty, *PENALTY_RANGE)])
