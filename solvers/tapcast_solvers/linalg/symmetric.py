"""A symmetric matrix that gains and loses rows in place."""

from typing import Self

import numpy as np
from scipy.linalg.blas import dsymv, dsyr, ssymv

from tapcast_solvers.linalg.kernels import BLOCK_SIZE
from tapcast_solvers.samples import Floats, Ints

# Spare rows, so that appending seldom copies the matrix.
SPARE_ROWS = 16


class SymmetricMatrix:
    """The lower triangle of the leading `size` rows of `array`.

    BLAS copies a slice, so it is given the whole array, and vectors padded with zeros.
    """

    def __init__(self, array: Floats, size: int) -> None:
        self.array, self.size = array, size
        # BLAS wants Fortran order, in which the lower triangle of a C array is the upper one.
        self._is_lower = array.flags.f_contiguous
        self._stored = array if self._is_lower else array.T

    @classmethod
    def create_pair(cls, size: int) -> tuple[Self, Self]:
        """Return two zero matrices that share one array, a triangle each. The first is in Fortran
        order.
        """
        capacity = (size // SPARE_ROWS + 1) * SPARE_ROWS
        cells = capacity * (capacity + 1)  # a column more, so that each has its own diagonal
        # Products are a tenth faster when each column starts on a 64-byte cache line.
        memory = np.zeros(cells + 8)
        start = -memory.ctypes.data % 64 // 8
        both = memory[start : start + cells].reshape((capacity, capacity + 1), order="F")
        return cls(both[:, :-1], size), cls(both[:, 1:].T, size)

    def _pad_vector(self, vector: Floats) -> Floats:
        padded = np.zeros(len(self.array))
        padded[: self.size] = vector
        return padded

    @property
    def lower(self) -> Floats:
        """A view. What lies above its diagonal is the other matrix of the pair."""
        return self.array[: self.size, : self.size]

    def multiply(self, vector: Floats) -> Floats:
        product: Floats = dsymv(1.0, self._stored, self._pad_vector(vector), lower=self._is_lower)
        return product[: self.size]

    def add_outer(self, factor: float, vector: Floats) -> None:
        dsyr(factor, self._pad_vector(vector), a=self._stored, lower=self._is_lower, overwrite_a=1)

    def get_row(self, index: int) -> Floats:
        return np.concatenate([self.array[index, :index], self.array[index : self.size, index]])

    def get_block(self, rows: Ints, columns: Ints) -> Floats:
        """Return the `rows` by `columns` submatrix. Valid only for the second matrix of a pair."""
        # Of an entry and its mirror image, the one in the lower triangle comes last in memory.
        capacity, across = len(self.array), rows[:, None]
        flat_indices = np.maximum(across * capacity + columns, across + columns * capacity)
        block: Floats = self.array.take(flat_indices)
        return block

    def append(self, row: Floats) -> None:
        """Append `row`, which ends with its diagonal entry. There must be spare capacity."""
        self.size += 1
        self.lower[-1] = row

    def remove(self, index: int) -> None:
        """Remove row and column `index`, replacing them with the last ones."""
        last = self.lower[-1].copy()
        last[index] = last[-1]
        self.size -= 1
        self.array[index, :index] = last[:index]
        self.array[index : self.size, index] = last[index:-1]


class SinglePrecisionCopy:
    """A `SymmetricMatrix` in single precision, whose products read half as much memory.

    The diagonal stays in double, as it would cause most of the rounding.
    """

    def __init__(self, capacity: int) -> None:
        self._array = np.zeros((capacity, capacity), np.float32)
        self._diagonal: Floats = np.empty(0)

    def __len__(self) -> int:
        return len(self._array)

    def copy_from(self, matrix: SymmetricMatrix) -> None:
        for start in range(0, matrix.size, BLOCK_SIZE):
            stop = min(start + BLOCK_SIZE, matrix.size)
            block = self._array[start:stop, :stop]
            block[:] = matrix.array[start:stop, :stop]
            block += 1e-20  # so that none is a subnormal number, which is very slow
        self._diagonal = matrix.lower.diagonal().copy()
        np.fill_diagonal(self._array, 0)

    def multiply(self, vector: Floats) -> Floats:
        padded = np.zeros(len(self._array), np.float32)
        padded[: len(vector)] = vector
        product: Floats = self._diagonal * vector + ssymv(1.0, self._array.T, padded)[: len(vector)]
        return product
