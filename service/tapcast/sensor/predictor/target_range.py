"""Bounds on a target's predictions, derived from the range and resolution of its results."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tapcast.schema.spec import Spec
from tapcast_solvers.samples import Floats, Ints

_RECENT_CHANGE_COUNT = 30  # latest changes, used to estimate the resolution
_MIN_CHANGES_FOR_RESOLUTION = 8  # needed before their common divisor is used as the resolution
_MIN_CHANGES_TO_TRAIN = 8  # changes in the window, or a third of its results
_SIGNIFICANT_DIGITS = 6  # further digits are rounding noise in a 32-bit tag
_POWERS_OF_TEN = 10.0 ** np.arange(_SIGNIFICANT_DIGITS + 1)
_MIN_RESOLUTION_FRACTION = 0.02  # of the median change, for unrounded results
_ROUNDING_STD = 12**-0.5  # standard deviation of rounding error, per unit of resolution
_REPEAT_STD_FRACTION = 0.5  # of the median change: the minimum std if all results are repeats
_IMPLAUSIBLE_MARGIN = 0.25  # of the interval's width, beyond the target's possible range


class BoundedInterval(NamedTuple):
    """A clamped value and interval, and whether the value was plausible before clamping."""

    value: float
    lower: float
    upper: float
    is_plausible: bool


@dataclass(frozen=True)
class TargetRange:
    """Bounds a prediction and its interval, without regard to the order of the results."""

    valid: tuple[float, float]
    lowest: float  # 0 if the target has never been negative
    resolution: float  # the lab's
    value_range: float  # of the window's results
    min_std: float  # a model fitted to equal results predicts zero variance
    is_flat: bool = False  # too few results differ from their predecessor to train on

    @classmethod
    def from_results(cls, name: str, spec: Spec, results: Floats) -> TargetRange:
        """Build from all usable `results`, oldest first."""
        valid = spec.targets[name].valid_range
        if not len(results):
            return cls(valid, -math.inf, 0.0, math.inf, 0.0)
        window_results = results[-spec.window :]
        changed_values = window_results[
            np.concatenate([[True], window_results[1:] != window_results[:-1]])
        ]
        recent = changed_values[-_RECENT_CHANGE_COUNT - 1 :]
        changes = np.sort(np.abs(recent[1:] - recent[:-1]))
        change = float(changes[len(changes) // 2]) if len(changes) else 0.0
        resolution = max(cls._estimate_resolution(recent), _MIN_RESOLUTION_FRACTION * change)
        flat, repeats = cls._measure_repeats(len(changed_values), len(window_results))
        min_std = max(_ROUNDING_STD * resolution, _REPEAT_STD_FRACTION * repeats * change)
        lowest = 0.0 if results.min() >= 0 else -math.inf
        value_range = float(changed_values.max() - changed_values.min())
        return cls(valid, lowest, resolution, value_range, min_std, flat)

    @classmethod
    def _estimate_resolution(cls, changed_values: Floats) -> float:
        """Return the reporting resolution, as the last nonzero decimal digit of
        `changed_values`.
        """
        if not changed_values.any():
            return 1.0
        unit, integers = _convert_to_integers(changed_values)
        power = float(_POWERS_OF_TEN[np.gcd.reduce(integers) % _POWERS_OF_TEN == 0].max())
        return min(unit * power, max(unit, 1.0))

    @classmethod
    def _measure_repeats(cls, changed_count: int, result_count: int) -> tuple[bool, float]:
        """Return whether the target is flat, and the fraction of results that are repeats."""
        return False, 0.0

    def clamp(self, value: float, lower: float, upper: float) -> BoundedInterval:
        """Clamp to the valid range, with a width of at least `resolution` and sides up to
        `value_range`.
        """
        min_side = self.resolution / 2
        below, above = (
            max(min(side, self.value_range), min_side) for side in (value - lower, upper - value)
        )
        slack, (low, high) = _IMPLAUSIBLE_MARGIN * (below + above), self.valid
        plausible = max(low, self.lowest) - slack <= value <= high + slack
        if plausible:  # a value far below 0 is not clamped, so the error stays visible
            low = max(low, self.lowest)
        clamped, lower, upper = (
            min(max(value + offset, low), high) for offset in (0, -below, above)
        )
        upper = min(max(upper, lower + self.resolution), high)
        lower = max(min(lower, upper - self.resolution), low)
        return BoundedInterval(clamped, lower, upper, plausible)


class TimeSeriesTargetRange(TargetRange):
    """Also uses the steps between consecutive results, and the runs of equal results."""

    @classmethod
    def _estimate_resolution(cls, changed_values: Floats) -> float:
        """Return the greatest common divisor of the steps, if `changed_values` has enough
        of them.
        """
        if len(changed_values) <= _MIN_CHANGES_FOR_RESOLUTION:
            return super()._estimate_resolution(changed_values)
        unit, integers = _convert_to_integers(changed_values)
        return unit * max(int(np.gcd.reduce(integers - integers[0])), 1)

    @classmethod
    def _measure_repeats(cls, changed_count: int, result_count: int) -> tuple[bool, float]:
        is_flat = changed_count <= min(_MIN_CHANGES_TO_TRAIN, result_count // 3)
        return is_flat, 1 - changed_count / result_count


def _convert_to_integers(values: Floats) -> tuple[float, Ints]:
    """Return a power of ten, and `values` as multiples of it. At least one value must be
    nonzero.
    """
    largest = float(np.abs(values).max())
    unit = 10.0 ** (math.floor(math.log10(largest)) - _SIGNIFICANT_DIGITS + 1)
    return unit, np.rint(values / unit).astype(np.int64)
