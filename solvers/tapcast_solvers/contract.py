"""The interface of a model kind: its features, model and tuner."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from tapcast_solvers.ablations import Ablations
from tapcast_solvers.past import Past
from tapcast_solvers.samples import Floats, Ints, Layout, Samples
from tapcast_solvers.splits import get_splitter

# A frozen dataclass of numbers, strings, tuples and such dataclasses, so that it stores as JSON.


class ParameterError(ValueError):
    """An invalid setting. The message starts with the setting's name."""


@dataclass
class SolverStats:
    """Running totals of numerical work, which outlive any one model."""

    solves: int = 0
    iterations: int = 0
    fallbacks: int = 0
    residual: float = 0.0  # of the newest solve, relative
    updates: int = 0
    rebuilds: int = 0
    untouched: int = 0  # samples that met the KKT conditions with no update

    def clear(self) -> None:
        vars(self).update(vars(SolverStats()))

    def add(self, later: SolverStats) -> None:
        totals = {name: count + vars(later)[name] for name, count in vars(self).items()}
        vars(self).update(totals, residual=later.residual if later.solves else self.residual)


@dataclass(frozen=True)
class Estimate:
    """A model's prediction for one query, in the target's units. Always finite."""

    value: float
    variance: float  # predictive variance of a lab result, including noise; above 0
    keys: Ints  # the samples behind `influence`, in any order
    influence: Floats  # each sample's weight in `value`


class Model(ABC):
    """A model fitted to (parameters, window). Predictions do not depend on the order of updates."""

    _window_keys: Ints | None = None
    _cached_estimate: tuple[tuple[bytes, float], Estimate] | None = None

    @abstractmethod
    def fit(self, window: Samples) -> None:
        """Fit from scratch to a non-empty `window`."""

    @abstractmethod
    def predict(self, x: Floats, t: float) -> Estimate:
        """Predict for features `x`, which may contain NaN, at time `t` in steps."""

    @abstractmethod
    def predict_ablations(self, x: Floats, t: float, ablations: Ablations) -> Floats:
        """Return the (rows, 1 + inputs) values of `ablations`, using the local fit for `x`.

        A NaN feature takes its mean.
        """

    def update(self, window: Samples, added: Samples, removed: Ints) -> bool:
        """Update incrementally to `window`, or return False if `fit` would be cheaper."""
        return False

    @property
    def system_count(self) -> int:
        """The number of window-sized linear systems held, for memory estimates."""
        return 1

    def get_sizes(self) -> dict[str, int]:
        """Return kind-specific counts, such as the number of support vectors."""
        return {}

    def predict_cached(self, x: Floats, t: float) -> Estimate:
        """Return `predict(x, t)`, cached until the query changes or `sync_window` changes the
        samples.
        """
        if self._cached_estimate is None or self._cached_estimate[0] != (x.tobytes(), t):
            self._cached_estimate = (x.tobytes(), t), self.predict(x, t)
        return self._cached_estimate[1]

    def sync_window(self, window: Samples) -> None:
        """Bring the model up to date with `window`, by `update` if possible and otherwise
        by `fit`.
        """
        before, self._window_keys = self._window_keys, None
        if before is None or not np.array_equal(before, window.keys):
            self._cached_estimate = None
            if before is None or not self.update(window, *_diff_window(before, window)):
                self.fit(window)
        self._window_keys = window.keys


def _diff_window(before: Ints, window: Samples) -> tuple[Samples, Ints]:
    """Return the samples added to `window` and the keys removed, relative to the keys `before`."""
    removed_count = int((before == window.keys[0]).argmax())
    retained_count = len(before) - removed_count
    # the window slid forward: the common case
    if np.array_equal(before[removed_count:], window.keys[:retained_count]):
        return window[retained_count:], before[:removed_count]
    added = window[~np.isin(window.keys, before, assume_unique=True)]
    return added, before[~np.isin(before, window.keys, assume_unique=True)]


class Kind[P](ABC):
    """A model kind. Subclasses are frozen dataclasses whose fields are the user's settings."""

    name: ClassVar[str]
    parameters_type: ClassVar[type]
    # Increment when the meaning of stored parameters changes, for example with new features.
    version: ClassVar[int] = 1

    @property
    @abstractmethod
    def is_tunable(self) -> bool:
        """Whether the settings leave anything for `tune` to find."""

    @abstractmethod
    def build_layout(self, input_count: int, gap: float) -> Layout:
        """Describe the columns of `compute_features`. Cross-sectional data uses
        `Layout.from_inputs`.
        """

    @abstractmethod
    def compute_features(self, past: Past) -> Floats:
        """Return (m, features). Each row depends only on data up to its own cut-off."""

    @abstractmethod
    def prepare(self, window: Samples, layout: Layout) -> P:
        """Return scaling and default parameters for a non-empty `window`, without a search."""

    @abstractmethod
    def tune(self, window: Samples, layout: Layout, start: P | None) -> P:
        """Search for parameters deterministically, warm-starting from `start` if given."""

    @abstractmethod
    def create_model(self, parameters: P, stats: SolverStats) -> Model:
        """Return an unfitted model that records its work in `stats`."""

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """Return a copy of this kind with `settings` replaced."""
        return replace(self, **settings)  # type: ignore[type-var]

    def freeze(self, parameters: P, window: Samples, layout: Layout) -> P:
        """Adapt `parameters` for a model that will never be trained beyond `window`.

        Its predictions then depend only on input features, not on time or past results. The call is
        deterministic and idempotent.
        """
        return parameters

    def forecast(
        self, parameters: P, window: Samples, layout: Layout, count: int
    ) -> tuple[Floats, Floats]:
        """Return out-of-sample values and variances for the latest `count` samples.

        An ordered sample is predicted from those at least `layout.gap` older, and a cross-sectional
        one from all the others; NaN if there are none. A kind may override this with a closed form.
        """
        model = self.create_model(parameters, SolverStats())
        values, variances = np.full((2, count), np.nan)
        for index, row in enumerate(range(len(window) - count, len(window))):
            training = window[get_splitter(layout).get_training_rows(window, row)]
            if len(training):
                model.sync_window(training)
                estimate = model.predict(window.x[row], float(window.t[row]))
                values[index], variances[index] = estimate.value, estimate.variance
        return values, variances
