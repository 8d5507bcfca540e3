"""Ablation queries, which replace one input at a time to measure a model's sensitivity to it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from tapcast_solvers.samples import Floats, Ints


@dataclass(frozen=True)
class Ablations:
    """Each of `rows` unchanged, then with each input's features in turn replaced by their
    `means`.
    """

    rows: Floats  # (rows, features)
    means: Floats
    feature_input_index: Ints  # or NO_INPUT
    input_count: int

    @cached_property
    def replacement_matrix(self) -> csr_array:
        """Shape (1 + input_count, features); 1 where a feature is replaced."""
        counts = np.bincount(self.feature_input_index + 1, minlength=1 + self.input_count)
        feature_indices = np.argsort(self.feature_input_index, kind="stable")[counts[0] :]
        edges = np.concatenate([[0], counts.cumsum() - counts[0]])
        return csr_array(
            (np.ones(len(feature_indices)), feature_indices, edges),
            (1 + self.input_count, len(self.feature_input_index)),
        )

    def evaluate(self, function: Callable[[Floats], Floats]) -> Floats:
        """Apply `function` to the ablations of each row. Return shape (rows, 1 + input_count)."""
        replaced = self.replacement_matrix.toarray() > 0
        return np.array([function(np.where(replaced, self.means, row)) for row in self.rows])
