"""The history interface for computing features. It exposes no data after a cut-off."""

from typing import Protocol

from tapcast_solvers.samples import Floats


class Past(Protocol):
    """The history of m samples or queries, each as of its own cut-off.

    Ages count steps back from the cut-off, with shape (k,) or (m, k). Gaps are forward-filled, and
    times before an input's first value are back-filled. An input that is bad or stale at the
    cut-off is NaN throughout.
    """

    @property
    def step(self) -> float:
        """The mean time between lab results, in seconds."""

    @property
    def times(self) -> Floats:
        """(m,) the times to predict for, in seconds since 1970."""

    def get_values_at(self, ages: Floats) -> Floats:
        """Return the (m, k, inputs) forward-filled values at `ages`."""

    def compute_means(self, start_ages: Floats, end_ages: Floats) -> Floats:
        """Return the (m, k, inputs) time-weighted means between the ages `start_ages` and
        `end_ages`.
        """

    def get_results(self, count: int) -> tuple[Floats, Floats]:
        """Return (m, count) values and ages of the latest available results, latest first; NaN if
        none.
        """
