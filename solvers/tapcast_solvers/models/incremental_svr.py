"""KKT-gated incremental SVR (Xia, Xu and Jing): kind `incremental-svr`.

    minimise ½‖w‖² + C Σ max(|yᵢ - f(xᵢ)| - ε, 0)        f(x) = b + Σ βᵢ k(x, xᵢ)

The KKT conditions put each sample outside the margin (β = 0, |residual| ≤ ε), on it
(0 < |β| < C, |residual| = ε) or inside it (|β| = C, |residual| ≥ ε). A new sample that meets them
with β = 0 changes nothing. Any other moves samples between the three sets until all do.

The paper states this for classifiers, in batches. The exact regression form, removal from the
window, the variance and the way to C and ε are our choices.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from tapcast_solvers.ablations import Ablations
from tapcast_solvers.contract import Estimate, Model, SolverStats
from tapcast_solvers.linalg.active_set import ActiveSetSvr
from tapcast_solvers.linalg.dispersion import compute_std, estimate_noise_variance
from tapcast_solvers.linalg.kernels import multiply_kernel
from tapcast_solvers.models.common.checks import check_range
from tapcast_solvers.models.common.kernel_kind import KernelKind
from tapcast_solvers.models.common.scaling import Scaling
from tapcast_solvers.samples import Floats, Ints, Layout, Samples
from tapcast_solvers.tuning.grid import SearchResult

# Before any search, C and ε are these multiples of the target's standard deviation.
INITIAL_PENALTY, INITIAL_EPSILON = 10.0, 0.1
# After a search, ε is this multiple of the LS-SVR's RMSE.
EPSILON_RMSE_RATIO = 0.4


@dataclass(frozen=True)
class SvrParameters:
    """The features' scaling, C, σ² and ε."""

    scaling: Scaling
    penalty: float
    sigma2: float
    epsilon: float


@dataclass(frozen=True)
class IncrementalSvr(KernelKind[SvrParameters]):
    """ε-insensitive SVR. `penalty` (C) and `epsilon` are in the target's units."""

    name: ClassVar[str] = "incremental-svr"
    parameters_type: ClassVar[type] = SvrParameters
    max_penalty: ClassVar[float] = 1e60  # as units may be of any size

    epsilon: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("epsilon", self.epsilon, 0, self.max_penalty)

    @property
    def is_tunable(self) -> bool:
        return super().is_tunable or self.epsilon is None

    def prepare(self, window: Samples, layout: Layout) -> SvrParameters:
        scaling, target_std = Scaling.from_features(window.x, layout), compute_std(window.y)
        penalty = self.penalty or INITIAL_PENALTY * target_std
        epsilon = INITIAL_EPSILON * target_std if self.epsilon is None else self.epsilon
        return SvrParameters(scaling, penalty, self._get_initial_sigma2(scaling), epsilon)

    def with_search_result(self, search: SearchResult) -> Self:
        """Derive C and ε from an LS-SVR search, since the SVR's errors have no closed form.

        Its coefficients are γ times its residuals, so a typical one gives C.
        """
        (sigma2, gamma), error = search.best, search.trials[search.best]
        penalty = self.penalty or max(gamma * error, 1 / self.max_penalty)
        epsilon = EPSILON_RMSE_RATIO * error if self.epsilon is None else self.epsilon
        return replace(self, sigma2=sigma2, penalty=penalty, epsilon=epsilon)

    def get_search_ranges(self, window: Samples, layout: Layout) -> dict[str, tuple[float, float]]:
        target_std = compute_std(window.y)
        svr_ranges = {
            "penalty": (0.01 * target_std, 1e3 * target_std),
            "epsilon": (0.01 * target_std, target_std),
        }
        return super().get_search_ranges(window, layout) | svr_ranges

    def create_model(self, parameters: SvrParameters, stats: SolverStats) -> IncrementalSvrModel:
        return IncrementalSvrModel(self, parameters, stats)

    @property
    def _fixed_gamma(self) -> None:
        return None


class IncrementalSvrModel(Model):
    """Predicts from an `ActiveSetSvr` that is updated as the window changes."""

    def __init__(self, kind: IncrementalSvr, parameters: SvrParameters, stats: SolverStats) -> None:
        self._parameters, self._stats = parameters, stats
        self._kernel = kind.create_base_kernel(parameters.sigma2)
        self.svr = ActiveSetSvr(self._kernel, parameters.penalty, parameters.epsilon, stats)

    @property
    def system_count(self) -> int:
        return 2  # the kernel matrix, and that of a margin which may grow to the whole window

    def fit(self, window: Samples) -> None:
        self.svr.fit(window.keys, self._parameters.scaling.apply(window.x), window.y)

    def update(self, window: Samples, added: Samples, removed: Ints) -> bool:
        points = self._parameters.scaling.apply(added.x)
        return self.svr.update(added.keys, points, added.y, removed)

    def predict(self, x: Floats, t: float) -> Estimate:
        """Predict for `x`. Only margin samples have influence; small changes to others have no
        effect.
        """
        svr, scaling = self.svr, self._parameters.scaling
        point = scaling.apply(x[None])
        row = self._kernel(point, svr.points)[0]
        members, influence, distance = svr.margin.members, np.empty(0), 0.0
        if len(members):
            offset, influence = svr.margin.solve(1.0, row[members])
            distance = self._kernel.compute_diagonal(point)[0] - influence @ row[members] - offset
        noise = self._estimate_noise()
        # The LS-SVR that matches C has γ = C / √noise, and so a kernel of height γ times noise.
        function_variance = (
            max(float(distance), 0) * self._parameters.penalty * noise**0.5 / svr.target_std**2
        )
        variance = (
            noise
            + (min(function_variance, 1) + scaling.compute_missing_fraction(x)) * svr.target_std**2
        )
        self._stats.solves += 1
        value = svr.bias + float(row @ svr.coefficients)
        return Estimate(value, variance, svr.keys[members], influence)

    def predict_ablations(self, x: Floats, t: float, ablations: Ablations) -> Floats:
        svr, scaled = self.svr, self._parameters.scaling.apply
        return svr.bias + ablations.evaluate(
            lambda x: multiply_kernel(self._kernel, scaled(x), svr.points, svr.coefficients)
        )

    def get_sizes(self) -> dict[str, int]:
        support, margin = int(np.count_nonzero(self.svr.coefficients)), len(self.svr.margin)
        outside = int(self.svr.occupied.sum()) - support
        return {"outside": outside, "margin": margin, "inside": support - margin}

    def _estimate_noise(self) -> float:
        """Estimate the noise variance by GCV, with one degree of freedom per margin sample."""
        return estimate_noise_variance(
            self.svr.residuals, len(self.svr.margin), self.svr.target_std
        )
