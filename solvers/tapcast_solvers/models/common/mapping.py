"""Feature maps that are expensive to compute from the standardised features."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tapcast_solvers.linalg.kernels import Kernel
from tapcast_solvers.samples import Floats, Samples

FeatureMap = Callable[[Floats], Floats]  # rows to rows
Rows = tuple[tuple[float, ...], ...]


def to_nested_tuples(points: Floats) -> Rows:
    """Convert `points` to nested tuples, the form stored in parameters."""
    return tuple(map(tuple, points.tolist()))


@dataclass(frozen=True)
class MappedKernel:
    """k(map(x), map(x'))"""

    map: FeatureMap
    kernel: Kernel

    def __call__(self, a: Floats, b: Floats) -> Floats:
        mapped = self.map(a)
        return self.kernel(mapped, mapped if b is a else self.map(b))

    def compute_diagonal(self, a: Floats) -> Floats:
        return self.kernel.compute_diagonal(self.map(a))


class MappedWindow:
    """Applies a feature map to successive windows, caching the result per sample."""

    def __init__(self, map_rows: FeatureMap) -> None:
        self._map = map_rows
        self._last: Samples | None = None

    def __call__(self, window: Samples) -> Samples:
        if self._last is None:
            rows = self._map(window.x)
        else:
            keys = self._last.keys
            order = keys.argsort(kind="stable")
            indices = order[np.searchsorted(keys, window.keys, sorter=order) % len(keys)]
            rows, new = self._last.x[indices], keys[indices] != window.keys
            rows[new] = self._map(window.x[new])
        self._last = replace(window, x=rows)
        return self._last
