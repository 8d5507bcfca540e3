"""Kernel principal components, then an LS-SVR on their scores: kind `kpca`.

With the centred kernel matrix K̃ = K - 1ₙK - K1ₙ + 1ₙK1ₙ and its leading eigenpairs (λⱼ, vⱼ),

    sⱼ(x) = vⱼ·k̃(x) / √λⱼ        f(x) = b + Σ αᵢ k(s(x), s(xᵢ))

where k̃(x) is centred with the training means. Leaving out the small components filters noise.

Our choices: the scores are scaled to the features' total variance, so that one σ² serves both
kernels; and the components come from landmarks, samples spread evenly over the window, which are
a parameter. Like the scaling they are chosen again at each tuning run, while the LS-SVR slides.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tapcast_solvers.contract import ParameterError, SolverStats
from tapcast_solvers.linalg.components import KernelComponents
from tapcast_solvers.linalg.kernels import POSITIVE_KERNELS, Kernel, Linear
from tapcast_solvers.models.common.checks import check_count, check_range
from tapcast_solvers.models.common.kernel_kind import DEFAULT_PENALTY, KernelKind
from tapcast_solvers.models.common.mapping import MappedKernel, Rows, to_nested_tuples
from tapcast_solvers.models.common.scaling import Scaling
from tapcast_solvers.models.lssvr import GlobalModel, LssvrParameters
from tapcast_solvers.samples import Floats, Layout, Samples, select_evenly_spaced

DEFAULT_VARIANCE_FRACTION = 0.999  # explained by the components
MAX_LANDMARKS = 2000  # the eigendecomposition is O(n³) in this


@dataclass(frozen=True)
class KpcaParameters(LssvrParameters):
    """The LS-SVR parameters, plus the landmark samples that define the components."""

    landmarks: Rows  # standardised


@dataclass(frozen=True)
class Kpca(KernelKind[KpcaParameters]):
    """An LS-SVR on a count of `components`, or on those that hold a `share` of the variance."""

    name: ClassVar[str] = "kpca"
    parameters_type: ClassVar[type] = KpcaParameters
    kernels: ClassVar[tuple[str, ...]] = (*POSITIVE_KERNELS, "sigmoid")

    components: int | None = None
    share: float | None = None
    max_landmarks: int = 300

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("max_landmarks", self.max_landmarks, 2, MAX_LANDMARKS)
        check_count("components", self.components, 1, self.max_landmarks)
        check_range("share", self.share, 0.01, 1)
        if self.components and self.share:
            raise ParameterError("share cannot be given together with components")

    def prepare(self, window: Samples, layout: Layout) -> KpcaParameters:
        scaling = Scaling.from_features(window.x, layout)
        landmarks = to_nested_tuples(self._select_landmarks(scaling.apply(window.x)))
        return KpcaParameters(
            scaling, self.penalty or DEFAULT_PENALTY, self._get_initial_sigma2(scaling), landmarks
        )

    def create_model(self, parameters: KpcaParameters, stats: SolverStats) -> KpcaModel:
        projection = Projection(self, np.array(parameters.landmarks), parameters.sigma2)
        return KpcaModel(projection, parameters, stats)

    def _select_landmarks(self, points: Floats) -> Floats:
        return points[select_evenly_spaced(len(points), self.max_landmarks)]

    def _create_search_kernel(self, points: Floats, sigma2: float) -> Kernel:
        projection = Projection(self, self._select_landmarks(points), sigma2)
        return MappedKernel(projection, projection.kernel)


class Projection:
    """Maps standardised features to the points that the LS-SVR's `kernel` compares."""

    def __init__(self, kind: Kpca, landmarks: Floats, sigma2: float) -> None:
        self.kernel = kind.create_base_kernel(sigma2)
        self.components = KernelComponents(
            self.kernel, landmarks, kind.components, kind.share or DEFAULT_VARIANCE_FRACTION
        )
        variance = float(self.components.variances.sum())
        self._score_scale = np.sqrt(landmarks.var(axis=0).sum() / variance) if variance else 1.0
        self._positive_part: KernelComponents | None = None
        if kind.kernel not in POSITIVE_KERNELS:
            # An LS-SVR needs a positive semi-definite kernel, so drop the second kernel's negative
            # part.
            self._positive_part = KernelComponents(self.kernel, self(landmarks))
            self.kernel = Linear(1.0)

    def __call__(self, points: Floats) -> Floats:
        scores: Floats = self._score_scale * self.components.compute_scores(points)
        return self._positive_part.compute_scores(scores) if self._positive_part else scores


class KpcaModel(GlobalModel):
    """A global LS-SVR whose points are component scores."""

    def __init__(
        self, projection: Projection, parameters: KpcaParameters, stats: SolverStats
    ) -> None:
        super().__init__(projection.kernel, parameters, stats)
        self.projection = projection

    def get_sizes(self) -> dict[str, int]:
        return {"components": len(self.projection.components.variances)}

    def _to_points(self, x: Floats) -> Floats:
        return self.projection(super()._to_points(x))
