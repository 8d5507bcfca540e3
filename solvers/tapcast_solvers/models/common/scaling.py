"""Standardising features, without amplifying rounding noise."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tapcast_solvers.linalg.dispersion import RESOLUTION
from tapcast_solvers.samples import NO_INPUT, Bools, Floats, Layout

# In standard deviations: beyond any training sample, but small enough to avoid overflow.
DEFAULT_CLIP = 100.0
# A value this many trimmed ranges from the median is an outlier, and is ignored when scaling.
OUTLIER_RANGES = 20.0


@dataclass(frozen=True)
class Scaling:
    """z = (x - centre) * gain. A feature that never varied has gain 0, so it is ignored."""

    centre: tuple[float, ...]
    gain: tuple[float, ...]

    @classmethod
    def from_features(cls, x: Floats, layout: Layout) -> Self:
        """Compute means and standard deviations (ddof = 1), ignoring missing values and
        outliers.
        """
        present = _mask_inliers(x, layout)
        counts = present.sum(axis=0)
        values = np.where(present, x, 0.0)
        size = np.abs(values).max(axis=0, initial=1e-100)
        values /= size  # so that no square overflows
        centre = values.sum(axis=0) / np.maximum(counts, 1)
        squares = np.square((values - centre) * present).sum(axis=0)
        deviation = size * np.sqrt(squares / np.maximum(counts - 1, 1))
        varies = deviation > RESOLUTION * _compute_max_by_input(size, layout)
        gain = np.divide(1, deviation, out=np.zeros_like(deviation), where=varies)
        return cls(tuple((centre * size).tolist()), tuple(gain.tolist()))

    @cached_property
    def _arrays(self) -> tuple[Floats, Floats]:
        return np.array(self.centre), np.array(self.gain)

    @cached_property
    def varying_count(self) -> int:
        """The number of non-constant features, at least 1. It equals the mean of ‖z‖²."""
        return max(sum(gain > 0 for gain in self.gain), 1)

    def apply(self, x: Floats, clip: float = DEFAULT_CLIP) -> Floats:
        """Standardise one row or many. A missing feature takes its mean, which is 0."""
        centre, gain = self._arrays
        with np.errstate(over="ignore", invalid="ignore"):
            z: Floats = (x - centre) * gain
        z[np.isnan(z)] = 0
        return z.clip(-clip, clip, out=z)

    def compute_missing_fraction(self, x: Floats) -> float:
        """Return the fraction of the non-constant features that are missing in the row `x`.

        Models add this fraction of the target's variance to their predictive variance.
        """
        return int(np.count_nonzero(self._arrays[1][np.isnan(x)])) / self.varying_count


def _mask_inliers(x: Floats, layout: Layout) -> Bools:
    """Return a mask of the values in `x` that are present and not outliers.

    One spike affects many rows of a long mean, so the range of an input's first feature is used.
    """
    present = np.isfinite(x)
    if not len(x):
        return present
    sorted_values = np.sort(np.where(present, x, np.nan), axis=0)
    last = np.maximum(present.sum(axis=0) - 1, 0)
    trim = (last + 1) // 50
    low, median, high = np.take_along_axis(
        sorted_values, np.array([trim, last // 2, last - trim]), axis=0
    )
    _, firsts, members = np.unique(layout.inputs, return_index=True, return_inverse=True)
    with np.errstate(over="ignore", invalid="ignore"):
        trimmed_range = np.where(
            np.equal(layout.inputs, NO_INPUT), high - low, (high - low)[firsts[members]]
        )
        inliers: Bools = present & (
            (np.abs(x - median) <= OUTLIER_RANGES * trimmed_range) | (trimmed_range == 0)
        )
    return inliers


def _compute_max_by_input(size: Floats, layout: Layout) -> Floats:
    """Return, per feature, the largest `size` among the features of the same input.

    A difference of readings is near 0, but has the rounding error of the readings.
    """
    inputs = np.array(layout.inputs, dtype=np.int64)
    largest = np.zeros(inputs.max(initial=0) + 1)
    np.maximum.at(largest, inputs[inputs != NO_INPUT], size[inputs != NO_INPUT])
    return np.where(inputs == NO_INPUT, size, largest[inputs])
