"""Measures a model's sensitivity to each input by ablation."""

from dataclasses import dataclass

import numpy as np

from tapcast_solvers.ablations import Ablations
from tapcast_solvers.contract import Model
from tapcast_solvers.samples import NO_INPUT, Bools, Floats, Ints, Samples, select_evenly_spaced

MAX_SAMPLES = 400  # latest samples, to which the probed model is fitted
_PROBE_COUNT = 40  # samples at which each input is ablated
_MAX_CACHED_PATTERNS = 64  # of missing inputs
_RIDGE = 1e-3  # for each sample, on standardised columns

# A fault lowers the status once its variance exceeds the smaller of these two fractions.
_EXPLAINED_FRACTION = 0.2  # of the variance explained by the inputs
_NOISE_FRACTION = 0.5  # of the predictive variance with no missing input
_BAD_STATUS_FRACTION = 0.5  # of the explained variance; above this the status is bad


@dataclass(frozen=True)
class AuxiliaryEffect:
    """The linearised effect of one auxiliary target's features on the prediction."""

    slopes: Floats
    nonlinear_variance: float
    explained_variance: float
    variance_threshold: float  # above which a missing result lowers the status

    def compute_variance(self, feature_errors: Floats | None) -> float:
        """Return the variance due to (n, features) typical errors, or to absent features if
        None.
        """
        if feature_errors is None:
            return self.explained_variance
        return float(np.square(feature_errors @ self.slopes).mean()) + self.nonlinear_variance


class InputSensitivity:
    """Target variance attributable to each input, in target units and the history's input order."""

    def __init__(
        self,
        model: Model,
        window: Samples,
        feature_input_index: Ints,
        input_values: Floats,
        gap: float,
        auxiliary_feature_indices: Ints,
    ) -> None:
        """`feature_input_index` maps features to inputs; `input_values` is (samples, inputs).

        `auxiliary_feature_indices` has one row for each auxiliary target.
        """
        present = np.isfinite(window.x)
        centre = np.where(present, window.x, 0).sum(axis=0) / np.maximum(present.sum(axis=0), 1)
        x = np.where(present, window.x - centre, 0.0)
        time = float(window.t[-1]) + max(gap, 1)
        probes = x[select_evenly_spaced(len(x), _PROBE_COUNT)]
        noise = model.predict(centre, time).variance
        ablations = Ablations(centre + probes, centre, feature_input_index, input_values.shape[1])
        values = model.predict_ablations(centre, time, ablations)
        self._feature_input_index = feature_input_index
        self._input_values = input_values
        self._slopes = np.zeros(len(feature_input_index))
        self._linear_effects = np.zeros(input_values.shape)  # per sample and input
        self._nonlinear_variance = np.zeros(
            input_values.shape[1]
        )  # of the rest of each input's effect
        for column in np.unique(feature_input_index[feature_input_index >= 0]):
            feature_mask = feature_input_index == column
            effect = values[:, 0] - values[:, 1 + column]
            self._slopes[feature_mask], self._nonlinear_variance[column] = _fit_ridge(
                probes[:, feature_mask], effect
            )
            self._linear_effects[:, column] = x[:, feature_mask] @ self._slopes[feature_mask]
        self.explained_variance: Floats = (
            self._linear_effects.var(axis=0) + self._nonlinear_variance
        )
        explained = float(self._linear_effects.sum(axis=1).var() + self._nonlinear_variance.sum())
        self.variance_threshold = min(_EXPLAINED_FRACTION * explained, _NOISE_FRACTION * noise)
        self.bad_variance_threshold = _BAD_STATUS_FRACTION * explained
        self.auxiliary_effects: list[AuxiliaryEffect] = []
        for indices in auxiliary_feature_indices:
            feature_groups = np.full(len(centre), NO_INPUT)
            feature_groups[indices] = 0
            ablations = Ablations(centre + probes, centre, feature_groups, 1)
            values = model.predict_ablations(centre, time, ablations)
            slopes, nonlinear_variance = _fit_ridge(probes[:, indices], values[:, 0] - values[:, 1])
            variance = float((x[:, indices] @ slopes).var()) + nonlinear_variance
            threshold = min(_EXPLAINED_FRACTION * (explained + variance), _NOISE_FRACTION * noise)
            self.auxiliary_effects.append(
                AuxiliaryEffect(slopes, nonlinear_variance, variance, threshold)
            )
        self._centre, self._missing_variance_cache = centre, dict[bytes, float]()

    @property
    def nbytes(self) -> int:
        return self._linear_effects.nbytes + self._input_values.nbytes

    def compute_missing_variance(self, missing: Bools) -> float:
        """Return the variance explained by the `missing` inputs that the others cannot recover."""
        if (key := missing.tobytes()) not in self._missing_variance_cache:
            if len(self._missing_variance_cache) >= _MAX_CACHED_PATTERNS:
                self._missing_variance_cache.clear()
            others = np.hstack([self._linear_effects[:, ~missing], self._input_values[:, ~missing]])
            _, residual_variance = _fit_ridge(others, self._linear_effects[:, missing].sum(axis=1))
            self._missing_variance_cache[key] = residual_variance + float(
                self._nonlinear_variance[missing].sum()
            )
        return self._missing_variance_cache[key]

    def impute_missing(self, x: Floats) -> Floats:
        """Return `x` with the features of missing inputs replaced by their window means."""
        return np.where(np.isnan(x) & (self._feature_input_index >= 0), self._centre, x)

    def compute_gap_variance(self, gap_fractions: Floats, steps: float) -> tuple[float, Floats]:
        """Return the total and per-input variance caused by forward-filling gaps of `steps`
        intervals.

        `gap_fractions` is each feature's change if every forward-filled value were off by one.
        """
        lag = int(
            np.clip(round(steps / 2), 1, len(self._input_values) // 2)
        )  # the mean age of a forward-filled value
        changes = (self._input_values[lag:] - self._input_values[:-lag]) * np.sqrt(
            min(steps / 2, 1)
        )
        errors = changes * self._sum_by_input(gap_fractions * self._slopes)
        features = np.maximum(self._sum_by_input(np.ones(len(gap_fractions))), 1)
        nonlinear_variance = (
            self._nonlinear_variance * (self._sum_by_input(np.abs(gap_fractions)) / features) ** 2
        )
        total = float(_estimate_robust_variance(errors.sum(axis=1)) + nonlinear_variance.sum())
        return total, _estimate_robust_variance(errors) + nonlinear_variance

    def compute_shift_variance(self, shifts: Floats) -> Floats:
        """Return, per input, the squared change in the prediction caused by the feature
        `shifts`.
        """
        return np.square(self._sum_by_input(shifts * self._slopes))

    def _sum_by_input(self, feature_values: Floats) -> Floats:
        has_input = self._feature_input_index >= 0
        return np.bincount(
            self._feature_input_index[has_input],
            feature_values[has_input],
            len(self._nonlinear_variance),
        ).astype(float)


def _estimate_robust_variance(errors: Floats) -> Floats:
    """Return the variance of a normal with the same 90% interval, which ignores rare grade
    changes.
    """
    variance: Floats = np.square(np.sort(np.abs(errors), axis=0)[len(errors) * 9 // 10] / 1.645)
    return variance


def _fit_ridge(x: Floats, y: Floats) -> tuple[Floats, float]:
    """Return ridge slopes and their residual variance, estimated by generalised
    cross-validation.
    """
    size = np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), np.inf)
    z, y = (x - x.mean(axis=0)) / size, y - y.mean()
    inverse = np.linalg.inv(z.T @ z + _RIDGE * len(y) * np.eye(len(size)))
    slopes = inverse @ (z.T @ y)
    free = 1 - (len(size) - _RIDGE * len(y) * np.trace(inverse)) / len(y)
    return slopes / size, min(float(np.square(y - z @ slopes).mean() / free**2), float(y.var()))
