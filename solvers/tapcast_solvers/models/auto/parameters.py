"""The tuned parameters of `auto`, and the conversion of samples to system rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tapcast_solvers.models.auto.kernel import PlantKernel
from tapcast_solvers.models.auto.warp import Warp
from tapcast_solvers.models.common.scaling import Scaling
from tapcast_solvers.samples import Floats

CLIP = 8.0  # standard deviations


@dataclass(frozen=True)
class AutoParameters:
    """The stored parameters of `auto`. With a window, they determine every prediction."""

    scaling: Scaling
    warp: Warp
    kernel: PlantKernel
    noise: float  # 1/γ, as a fraction of the warped target's variance
    position: tuple[float, ...]  # where the search ended; zeros before the first
    frozen: bool = False  # queries are then taken to be long after the window, whatever their time

    @cached_property
    def explained(self) -> Floats:
        """Each feature's part of the kernel's weights."""
        explained: Floats = self.kernel.weights.sum(axis=0)
        return explained

    def build_points(self, x: Floats, t: Floats) -> Floats:
        return self.kernel.build_points(self.scaling.apply(x, CLIP), t)

    def compute_noise_variances(self, x: Floats) -> Floats:
        """Return each row's noise variance, including the variance that its missing features
        explain.
        """
        noises: Floats = self.noise + np.isnan(x) @ self.explained
        return noises
