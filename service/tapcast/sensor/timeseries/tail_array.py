"""An array that keeps only its last rows in memory and recomputes the others on demand."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray


class TailArray:
    """Indexed like the full array. Accessing a row before `first_row` calls `load_full_array`."""

    def __init__(
        self, tail: NDArray[Any], first_row: int, load_full_array: Callable[[], NDArray[Any]]
    ) -> None:
        self._tail, self._first_row, self._load_full_array = tail, first_row, load_full_array
        self.shape = first_row + len(tail), *tail.shape[1:]

    def __getitem__(self, index: Any) -> Any:
        rows, *columns = index if isinstance(index, tuple) else (index,)
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(self.shape[0])
            oldest = start
            tail_rows = slice(start - self._first_row, max(stop - self._first_row, 0))
        else:
            oldest = rows.min(initial=self._first_row) if isinstance(rows, np.ndarray) else rows
            tail_rows = rows - self._first_row
        return (
            self._tail[tail_rows, *columns]
            if oldest >= self._first_row
            else self._load_full_array()[index]
        )
