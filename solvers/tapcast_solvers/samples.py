"""Training samples and their feature layout."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

NO_INPUT = -1  # in `Layout.inputs`: a feature not derived from an input, such as time of day


@dataclass(frozen=True)
class Samples:
    """Lab results joined to the features of their times, oldest first."""

    keys: Ints  # (n,) unique; a sample that changes gets a new key
    x: Floats  # (n, features) unscaled; NaN where a feature is missing
    t: Floats  # (n,) sample times in steps, from any origin
    y: Floats  # (n,)

    @classmethod
    def from_arrays(cls, x: Floats, y: Floats) -> Self:
        """Build samples from `x` and `y`, with rows one step apart."""
        keys = np.arange(len(y), dtype=np.int64)
        return cls(keys, x, keys.astype(np.float64), y)

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: slice | Ints | Bools) -> Samples:
        return Samples(self.keys[rows], self.x[rows], self.t[rows], self.y[rows])


def select_evenly_spaced(count: int, max_count: int) -> Ints:
    """Return at most `max_count` evenly spaced indices in range(count)."""
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(np.int64)


@dataclass(frozen=True)
class Layout:
    """Describes the columns of `Samples.x`, and the samples' time structure."""

    inputs: tuple[int, ...]  # each feature's input index, or NO_INPUT
    groups: tuple[int, ...]  # features made the same way share a group
    ordered: bool  # False for cross-sectional data, whose rows are independent
    gap: float = 0.0  # lab delay plus horizon, in steps

    @classmethod
    def from_inputs(cls, input_count: int, *, ordered: bool = False, gap: float = 0.0) -> Self:
        """Return a layout with one feature per input."""
        return cls(tuple(range(input_count)), (0,) * input_count, ordered, gap)

    @classmethod
    def from_blocks(cls, input_count: int, block_count: int, extra_count: int, gap: float) -> Self:
        """Return an ordered layout: `block_count` groups of one feature per input, then
        `extra_count` more.
        """
        groups = (
            tuple(block for block in range(block_count) for _ in range(input_count))
            + (block_count,) * extra_count
        )
        return cls(
            tuple(range(input_count)) * block_count + (NO_INPUT,) * extra_count, groups, True, gap
        )

    def with_extra_group(self, inputs: tuple[int, ...]) -> Self:
        """Return a copy with a group of current-value columns appended, one per entry of `inputs`.

        Such groups are numbered from -1 downwards, because the kind's own current values are group
        0.
        """
        groups = (min((0, *self.groups)) - 1,) * len(inputs)
        return replace(self, inputs=self.inputs + inputs, groups=self.groups + groups)
