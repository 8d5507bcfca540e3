"""The margin set of an ε-insensitive SVR: the samples whose coefficients are free to move."""

import numpy as np

from tapcast_solvers.linalg.saddle import SaddleMatrix
from tapcast_solvers.samples import Floats

# Relative to k(x, x). It keeps duplicate rows solvable, and affects the steps but not the optimum.
RIDGE = 1e-7
# The inverse is rebuilt when its relative residual exceeds this.
MAX_DRIFT = 1e-3


class MarginSet:
    """The window's kernel matrix, with the members' rows first so that a step reads one block."""

    _saddle: SaddleMatrix

    def __init__(self, kernel_matrix: Floats) -> None:
        self._matrix = kernel_matrix
        self._slots = np.arange(len(kernel_matrix))  # of each row
        self._row_by_slot = self._slots.copy()
        self._signs = np.zeros(len(kernel_matrix))
        self._resize(0)

    def __len__(self) -> int:
        return len(self.members)

    def __contains__(self, slot: int) -> bool:
        return bool(self._row_by_slot[slot] < len(self))

    def get_row(self, slot: int) -> Floats:
        """Return the kernel values between `slot`, which need not be a member, and every slot."""
        row: Floats = self._matrix[self._row_by_slot[slot]]
        return row

    def set_row(self, slot: int, row: Floats) -> None:
        self._matrix[self._row_by_slot[slot]], self._matrix[:, slot] = row, row[self._slots]

    def add_slots(self, count: int) -> None:
        new = np.arange(count) + len(self._slots)
        self._slots = np.append(self._slots, new)
        self._row_by_slot = np.append(self._row_by_slot, new)
        self._matrix = np.pad(self._matrix, (0, count))
        self._signs = np.pad(self._signs, (0, count))
        self._resize(len(self))

    def add(self, slot: int, sign: float) -> None:
        """Add `slot` to the set. Its coefficient keeps `sign` while it is a member."""
        row = self.get_row(slot)
        ridge = RIDGE * max(float(row[slot]), 1.0)  # a linear kernel is 0 at the origin
        if len(self):
            self._saddle.append(row[self.members], row[slot] + ridge, ridge)
        else:
            self._saddle = SaddleMatrix(lambda *_: np.zeros((1, 1)), row[[slot]] + ridge)
        self._swap(int(self._row_by_slot[slot]), len(self))
        self._signs[len(self)] = sign
        self._resize(len(self) + 1)

    def remove(self, slot: int) -> None:
        row_index, last = int(self._row_by_slot[slot]), len(self) - 1
        if last:
            self._saddle.remove(row_index)
        self._swap(row_index, last)
        self._signs[row_index] = self._signs[last]
        self._resize(last)

    def solve(self, total: float, values: Floats) -> tuple[float, Floats]:
        """Return b and d such that Kd + b = `values` on the members and Σd = `total`."""
        rhs = np.concatenate([[total], values])
        x, drift = self._saddle.solve(rhs)
        if drift > MAX_DRIFT:
            self._saddle.invert()
            x, _ = self._saddle.solve(rhs)
        step = x[1:]
        return float(x[0]), step + (total - step.sum()) / len(step)

    def _swap(self, one: int, other: int) -> None:
        slots = self._slots
        slots[one], slots[other] = slots[other], slots[one]
        self._row_by_slot[slots[one]], self._row_by_slot[slots[other]] = one, other
        self._matrix[one], self._matrix[other] = self._matrix[other], self._matrix[one].copy()

    def _resize(self, size: int) -> None:
        self.members, self.signs = self._slots[:size], self._signs[:size]
        self.rows = self._matrix[:size]
