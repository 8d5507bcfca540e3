"""Sparse robust LS-SVR (Guo and others): kind `sparse-robust`.

Sparse: going through the samples in order, xᵢ joins the basis B if its image is far enough from
the span of those before it,

    min over λ of ‖φ(xᵢ) - Σ λⱼ φ(xⱼ)‖²  =  k(xᵢ, xᵢ) - k_Bᵀ K_BB⁻¹ k_B  ≥  ε

All samples are then fitted with w in the span of B, by a system of size |B| + 1:

    minimise ‖w‖² + γ Σ θᵢ (yᵢ - b - w·φ(xᵢ))²

Robust: the weights θ start at 1, and are set by IGG III from the residuals until they are stable.
In a time series a real change has a large residual too, so only a spike loses weight (our choice).

Our choices are k0 and k1, the bound on |B|, and that the basis is a parameter: like the scaling,
it is chosen again at each tuning run, while the weights and w follow every sample.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import ClassVar

import numpy as np

from tapcast_solvers.ablations import Ablations
from tapcast_solvers.contract import Estimate, Model, ParameterError, SolverStats
from tapcast_solvers.linalg.basis import Subspace, select_bounded_basis
from tapcast_solvers.linalg.dispersion import compute_trimmed_std
from tapcast_solvers.linalg.reduced import ReducedSystem, add_bias_column
from tapcast_solvers.models.common.checks import check_count, check_range
from tapcast_solvers.models.common.kernel_kind import DEFAULT_PENALTY, KernelKind
from tapcast_solvers.models.common.mapping import MappedWindow, Rows, to_nested_tuples
from tapcast_solvers.models.common.scaling import Scaling
from tapcast_solvers.samples import Floats, Ints, Layout, Samples
from tapcast_solvers.splits import get_splitter
from tapcast_solvers.tuning.grid import Axis, Point, SearchResult, search_coarse_to_fine
from tapcast_solvers.tuning.validation import ValidationSet

# With no ε given, the basis is at most this large, which keeps reweighting quick.
DEFAULT_BASIS_SIZE = 80
MIN_EPSILON = 1e-8  # where the search for ε starts, in the kernel's units
MAX_ERROR = 4.0  # times the target's std; caps down-weighted errors in a search
CLIP = 15.0  # standard deviations: a feature further out is not extrapolated along
MIN_WEIGHT = 1e-6  # replaces a weight of 0, which would mean infinite noise


@dataclass(frozen=True)
class SparseParameters:
    """The features' scaling, γ, σ², and the basis with the ε that chose it."""

    scaling: Scaling
    penalty: float
    sigma2: float
    epsilon: float
    basis: Rows  # standardised
    in_time: bool  # True for a time series, where neighbours can confirm a result


@dataclass(frozen=True)
class SparseRobust(KernelKind[SparseParameters]):
    """An LS-SVR on a few basis samples, which gives wrong lab results no weight."""

    name: ClassVar[str] = "sparse-robust"
    parameters_type: ClassVar[type] = SparseParameters
    version: ClassVar[int] = 2

    epsilon: float | None = None
    max_basis: int = 200  # ε is raised until the basis is no larger
    robust: bool = True
    k0: float = 1.5
    k1: float = 3.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("epsilon", self.epsilon)
        check_count("max_basis", self.max_basis, 1, 2000)
        # With less, the better half of the samples could lose weight too.
        check_range("k0", self.k0, low=0.7)
        check_range("k1", self.k1)
        if not isinstance(self.robust, bool):
            raise ParameterError(f"robust must be true or false, not {self.robust!r}")
        if self.k1 <= self.k0:
            raise ParameterError(f"k1 must be above k0, which is {self.k0:g}, not {self.k1!r}")

    @property
    def limits(self) -> tuple[float, float] | None:
        return (self.k0, self.k1) if self.robust else None

    def prepare(self, window: Samples, layout: Layout) -> SparseParameters:
        scaling = Scaling.from_features(window.x, layout)
        sigma2 = self._get_initial_sigma2(scaling)
        basis, epsilon = self._select_basis(scaling.apply(window.x, CLIP), sigma2)
        penalty = self.penalty or DEFAULT_PENALTY
        is_time_series = get_splitter(layout).is_time_series
        return SparseParameters(
            scaling, penalty, sigma2, epsilon, to_nested_tuples(basis), is_time_series
        )

    def search(self, window: Samples, layout: Layout) -> SearchResult:
        """Grid-search the reweighted fit, capping the errors of down-weighted results."""
        scaled = replace(window, x=Scaling.from_features(window.x, layout).apply(window.x, CLIP))
        validation = ValidationSet.from_window(scaled, layout)
        points, y = validation.samples.x, validation.samples.y
        cap = MAX_ERROR * compute_trimmed_std(y)

        @lru_cache(maxsize=1)
        def build_reduced_design(sigma2: float) -> tuple[Floats, Floats]:
            subspace = Subspace(
                self.create_base_kernel(sigma2), self._select_basis(points, sigma2)[0]
            )
            coordinates = subspace.compute_coordinates(points)
            return add_bias_column(coordinates), coordinates @ coordinates.T

        def score(point: Point) -> float:
            design, matrix = build_reduced_design(point[0])
            system = ReducedSystem(
                design, y, point[1], self.limits, is_time_series=get_splitter(layout).is_time_series
            )
            noise = system.noise / np.maximum(system.weights, MIN_WEIGHT)
            errors = validation.compute_errors(matrix, noise)
            downweighted = system.weights[-len(errors) :] < 1
            return float(
                np.sqrt(np.mean(np.where(downweighted, errors.clip(-cap, cap), errors) ** 2))
            )

        ranges = self.get_search_ranges(window, layout)
        widths = Axis.from_setting(self.sigma2, *ranges["sigma2"])
        return search_coarse_to_fine(
            score, [widths, Axis.from_setting(self.penalty, *ranges["penalty"])]
        )

    def get_search_ranges(self, window: Samples, layout: Layout) -> dict[str, tuple[float, float]]:
        return super().get_search_ranges(window, layout) | {"epsilon": (1e-6, 0.3)}

    def create_model(self, parameters: SparseParameters, stats: SolverStats) -> SparseRobustModel:
        return SparseRobustModel(self, parameters, stats)

    def _select_basis(self, points: Floats, sigma2: float) -> tuple[Floats, float]:
        max_size = self.max_basis if self.epsilon else min(self.max_basis, DEFAULT_BASIS_SIZE)
        kernel = self.create_base_kernel(sigma2)
        chosen, epsilon = select_bounded_basis(
            kernel, points, self.epsilon or MIN_EPSILON, max_size
        )
        return points[chosen], epsilon


class SparseRobustModel(Model):
    """Fits and reweights the reduced system afresh whenever the window changes."""

    system: ReducedSystem

    def __init__(
        self, kind: SparseRobust, parameters: SparseParameters, stats: SolverStats
    ) -> None:
        self._parameters, self._stats = parameters, stats
        self._limits = kind.limits
        self._kernel = kind.create_base_kernel(parameters.sigma2)
        self._subspace = Subspace(self._kernel, np.array(parameters.basis))

    def fit(self, window: Samples) -> None:
        self._designs = MappedWindow(self._build_design)
        self._stats.rebuilds += 1
        self._solve(window)

    def update(self, window: Samples, added: Samples, removed: Ints) -> bool:
        self._stats.updates += len(added) + len(removed)
        self._solve(window)
        return True

    def predict(self, x: Floats, t: float) -> Estimate:
        scaling, system = self._parameters.scaling, self.system
        row = self._build_design(x[None])[0]
        value, leverage, influence = system.solve_query(row)
        outside = self._kernel.compute_diagonal(scaling.apply(x[None], CLIP))[0] - row[1:] @ row[1:]
        variance = system.variance * (1 + leverage)
        # Add variance for the query's component outside the basis, up to the target's variance.
        extra_fraction = (
            system.variance * max(float(outside), 0) / system.noise / system.target_std**2
        )
        variance += (
            min(extra_fraction, 1) + scaling.compute_missing_fraction(x)
        ) * system.target_std**2
        self._stats.solves += 1
        return Estimate(value, variance, self._keys, influence)

    def predict_ablations(self, x: Floats, t: float, ablations: Ablations) -> Floats:
        return ablations.evaluate(lambda x: self.system.predict_rows(self._build_design(x)))

    def get_sizes(self) -> dict[str, int]:
        rejected = np.count_nonzero(self.system.weights == 0)
        return {"basis": len(self._parameters.basis), "rejected": int(rejected)}

    def _build_design(self, x: Floats) -> Floats:
        return add_bias_column(
            self._subspace.compute_coordinates(self._parameters.scaling.apply(x, CLIP))
        )

    def _solve(self, window: Samples) -> None:
        self._keys, design = window.keys, self._designs(window).x
        self.system = ReducedSystem(
            design,
            window.y,
            self._parameters.penalty,
            self._limits,
            is_time_series=self._parameters.in_time,
        )
        self._stats.iterations += self.system.rounds
