"""An LS-SVR's out-of-sample errors, from one Cholesky factor H = LLᵀ."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg.lapack import dtrtri, dtrtrs

from tapcast_solvers.linalg.saddle import factorise
from tapcast_solvers.linalg.system import NOISE_FLOOR
from tapcast_solvers.samples import Floats, Ints, Layout, Samples
from tapcast_solvers.splits import get_splitter

# More samples barely move the best parameters, and each trial costs their cube.
MAX_SAMPLES = 1000


@dataclass(frozen=True)
class ValidationSet:
    """Leave-one-out for cross-sectional samples, and forecasts across the gap for ordered ones.

    Leave-one-out would be optimistic for ordered samples, because neighbours in time leak the
    target.
    """

    samples: Samples
    available_counts: Ints | None  # how many of the oldest samples each may be forecast from

    @classmethod
    def from_window(cls, window: Samples, layout: Layout) -> Self:
        splits = get_splitter(layout)
        window = splits.limit_samples(window, MAX_SAMPLES)
        available_counts = splits.count_available(window)
        # A window that is not much longer than the gap holds too few forecasts to go by.
        return cls(
            window,
            available_counts
            if available_counts is not None and available_counts[len(available_counts) // 2]
            else None,
        )

    def compute_errors(self, kernel_matrix: Floats, noise: Floats | float) -> Floats:
        """Return actual minus predicted for each scored sample."""
        matrix = kernel_matrix.T.copy(order="F")
        diagonal = kernel_matrix.diagonal()
        np.fill_diagonal(matrix, diagonal + np.maximum(noise, NOISE_FLOOR * diagonal))
        factor, y = factorise(matrix), self.samples.y
        sides = np.column_stack([np.ones(len(y)), y - y.mean()])
        ones, targets = dtrtrs(factor, sides, lower=1)[0].T
        if self.available_counts is None:
            return _compute_leave_one_out_errors(factor, ones, targets)
        return _compute_forward_errors(factor, ones, targets, self.available_counts)


def _compute_leave_one_out_errors(factor: Floats, ones: Floats, targets: Floats) -> Floats:
    """Return αᵢ / Gᵢᵢ, with G the saddle matrix's inverse. `ones` is L⁻¹1, and `targets` is
    L⁻¹y.
    """
    inverse = np.tril(dtrtri(factor, lower=1, overwrite_c=1)[0])
    total = ones @ ones
    alpha = (targets - ones * (ones @ targets) / total) @ inverse
    errors: Floats = alpha / (np.square(inverse).sum(axis=0) - np.square(ones @ inverse) / total)
    return errors


def _compute_forward_errors(
    factor: Floats, ones: Floats, targets: Floats, available_counts: Ints
) -> Floats:
    """Return forward-chaining errors. The first m columns of L model the first m samples."""
    # The earliest forecasts come from far fewer samples than any real one will.
    rows = np.flatnonzero(available_counts >= available_counts[-1] / 4)
    first = available_counts[rows]
    bias = (np.cumsum(ones * targets) / np.cumsum(ones * ones))[first - 1]
    errors = np.zeros(len(rows))
    for back in range(int((rows - first).max()) + 1):
        columns = np.maximum(rows - back, 0)
        terms = factor[rows, columns] * (targets[columns] - bias * ones[columns])
        errors += terms * (rows - back >= first)
    return errors
