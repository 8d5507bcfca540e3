"""A Box-Cox transform of the target, whose errors often grow with its level."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tapcast_solvers.linalg.dispersion import compute_std
from tapcast_solvers.samples import Floats

OFFSET = 0.1  # of the median: keeps the slope finite at 0
TRIM_FRACTION = 0.03  # clipped at each end, so outliers do not set the scale

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
_WEIGHTS /= _WEIGHTS.sum()


@dataclass(frozen=True)
class Warp:
    """Standardises a target: a power of y + shift from 0 to `top`, and straight lines beyond.

    Without the upper line, the inverse would blow up every extrapolation. The slope is 1 / spread
    at the geometric mean whatever the power, so likelihoods compare with no Jacobian.
    """

    centre: float
    spread: float
    shift: float  # 0 for a target that may be negative, whose power stays 1
    top: float
    power: float = 1.0

    @classmethod
    def from_targets(cls, y: Floats) -> Self:
        low, median, high = np.quantile(
            y, [TRIM_FRACTION, 0.5, 1 - TRIM_FRACTION], method="nearest"
        ).tolist()
        trimmed = y.clip(low, high) if low < high else y
        std = compute_std(trimmed)
        if low < 0 or median <= 0:
            return cls(float(trimmed.mean()), std, 0.0, 0.0)
        shift, top = OFFSET * median, float(y.max())
        centre = float(np.exp(np.log(y.clip(0, top) + shift).mean())) - shift
        return cls(centre, std, shift, top)

    def with_power(self, power: float) -> Self:
        return replace(self, power=power) if self.shift else self

    def apply(self, y: Floats) -> Floats:
        if self.power == 1:
            return (y - self.centre) / self.spread
        unit, within = self.centre + self.shift, y.clip(0, self.top)
        ratio = (within + self.shift) / unit
        curve = unit * (ratio**self.power - 1) / self.power
        warped: Floats = (curve + (y - within) * ratio ** (self.power - 1)) / self.spread
        return warped

    def invert(self, warped: Floats) -> Floats:
        if self.power == 1:
            return self.centre + warped * self.spread
        unit, power = self.centre + self.shift, self.power
        curve = 1 + warped * (self.spread * power / unit)
        within = curve.clip((self.shift / unit) ** power, ((self.top + self.shift) / unit) ** power)
        y: Floats = unit * within ** (1 / power) * (1 + (curve / within - 1) / power) - self.shift
        return y

    def compute_moments(self, means: Floats, variances: Floats) -> tuple[Floats, Floats]:
        """Return the target's means and variances, given those of normally distributed warped
        values.
        """
        values = self.invert(means[:, None] + np.sqrt(variances)[:, None] * _NODES)
        mean = values @ _WEIGHTS
        return mean, np.maximum(np.square(values - mean[:, None]) @ _WEIGHTS, 1e-300)
