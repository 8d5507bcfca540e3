"""Least-squares support vector regression: kinds `global` and `local`.

With kernel matrix K, penalty γ and sample weights θ, the KKT conditions are

    [ 0   1ᵀ ] [b]   [0]
    [ 1   H  ] [α] = [y]        H = K + diag(1 / (γθ))        f(x) = b + Σ αᵢ k(x, xᵢ)

`global` has θ = 1. `local` (Lin and Wang, 2014) solves again for each query q, with
θᵢ = max(exp(-‖xᵢ - q‖² / σ²), 1e-6); that form of the weight is our choice.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tapcast_solvers.ablations import Ablations
from tapcast_solvers.contract import Estimate, Model, SolverStats
from tapcast_solvers.linalg.kernels import Kernel, Rbf, multiply_kernel
from tapcast_solvers.linalg.solvers import DEFAULT_SOLVER, SOLVERS
from tapcast_solvers.linalg.system import SlidingSystem
from tapcast_solvers.models.common.checks import check_choice
from tapcast_solvers.models.common.kernel_kind import DEFAULT_PENALTY, KernelKind
from tapcast_solvers.models.common.scaling import Scaling
from tapcast_solvers.samples import Floats, Ints, Layout, Samples

MIN_WEIGHT = 1e-6  # θ of a sample wholly unlike the query, which keeps its noise finite


@dataclass(frozen=True)
class LssvrParameters:
    """The features' scaling, γ and σ²."""

    scaling: Scaling
    penalty: float
    sigma2: float


@dataclass(frozen=True)
class Global(KernelKind[LssvrParameters]):
    """One LS-SVR for the whole window. `penalty` and `sigma2` are searched unless given."""

    name: ClassVar[str] = "global"
    parameters_type: ClassVar[type] = LssvrParameters

    solver: str = DEFAULT_SOLVER

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("solver", self.solver, SOLVERS)

    def prepare(self, window: Samples, layout: Layout) -> LssvrParameters:
        scaling = Scaling.from_features(window.x, layout)
        return LssvrParameters(
            scaling, self.penalty or DEFAULT_PENALTY, self._get_initial_sigma2(scaling)
        )

    def create_model(self, parameters: LssvrParameters, stats: SolverStats) -> Model:
        return GlobalModel(
            self.create_base_kernel(parameters.sigma2), parameters, stats, self.solver
        )


@dataclass(frozen=True)
class Local(Global):
    """An LS-SVR solved for each query, with samples weighted by their similarity to it."""

    name: ClassVar[str] = "local"

    def create_model(self, parameters: LssvrParameters, stats: SolverStats) -> Model:
        return LocalModel(
            self.create_base_kernel(parameters.sigma2), parameters, stats, self.solver
        )


class GlobalModel(Model):
    """One system for the whole window, in which every sample has the same weight."""

    def __init__(
        self,
        kernel: Kernel,
        parameters: LssvrParameters,
        stats: SolverStats,
        solver: str = DEFAULT_SOLVER,
    ) -> None:
        self._parameters = parameters
        self._noise = 1 / parameters.penalty
        self._system = SlidingSystem(kernel, stats, solver)

    def fit(self, window: Samples) -> None:
        self._system.fit(window.keys, self._to_points(window.x), window.y, self._noise)
        self._estimate_kernel_variance()

    def update(self, window: Samples, added: Samples, removed: Ints) -> bool:
        points = self._to_points(added.x)
        updated = self._system.update(added.keys, points, added.y, self._noise, removed)
        if updated:
            self._estimate_kernel_variance()
        return updated

    def predict(self, x: Floats, t: float) -> Estimate:
        point = self._to_points(x[None])
        column = self._system.kernel(point, self._system.points)[0]
        result = self._system.solve(point[0], self._compute_extra_noise(point, column), column)
        variance = self._kernel_variance * (result.variance + self._noise)
        variance += (
            self._parameters.scaling.compute_missing_fraction(x) * self._system.target_std**2
        )
        return Estimate(result.value, variance, self._system.keys, result.influence)

    def predict_ablations(self, x: Floats, t: float, ablations: Ablations) -> Floats:
        point, kernel, points = self._to_points(x[None]), self._system.kernel, self._system.points
        bias, alpha = self._system.compute_coefficients(
            self._compute_extra_noise(point, kernel(point, points)[0])
        )
        return bias + ablations.evaluate(
            lambda x: multiply_kernel(kernel, self._to_points(x), points, alpha)
        )

    def _to_points(self, x: Floats) -> Floats:
        """Convert the feature rows `x` to kernel inputs."""
        return self._parameters.scaling.apply(x)

    def _compute_extra_noise(self, point: Floats, column: Floats) -> Floats | None:
        return None

    def _estimate_kernel_variance(self) -> None:
        """Estimate the unitless kernel's variance, in target units, from leave-one-out errors."""
        residuals, variances = self._system.compute_leave_one_out()
        # The target's std acts as one extra error, which matters only in a tiny window.
        prior = self._system.target_std**2 / (len(residuals) * (1 + self._noise))
        self._kernel_variance = (float(residuals @ (residuals / variances)) + prior) / len(
            residuals
        )


class LocalModel(GlobalModel):
    """Adds noise, for each query, to the samples that are unlike it."""

    def _compute_extra_noise(self, point: Floats, column: Floats) -> Floats:
        rbf, system = Rbf(self._parameters.sigma2), self._system
        similarity = column if system.kernel == rbf else rbf(point, system.points)[0]
        weights: Floats = np.maximum(similarity, MIN_WEIGHT)
        return system.noise * (1 / weights - 1)
