"""The locally weighted LS-SVR of `auto`, solved for each query."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tapcast_solvers.ablations import Ablations
from tapcast_solvers.contract import Estimate, Model, SolverStats
from tapcast_solvers.linalg.system import QueryResult, SlidingSystem
from tapcast_solvers.models.auto.fallback import MAX_RESULTS, MIN_RESULTS, Fallback
from tapcast_solvers.models.auto.outliers import (
    Outliers,
    compute_candidate_deviations,
    find_outliers,
)
from tapcast_solvers.models.auto.parameters import AutoParameters
from tapcast_solvers.samples import Bools, Floats, Ints, Samples
from tapcast_solvers.tuning.forecast_loss import WindowForecasts

LOCALITY = 0.4  # the weight that a sample loses by being wholly unlike the query
# Missing features with less than this fraction of the kernel's weights are imputed by their means.
MAX_IMPUTED_FRACTION = 0.02
FROZEN_QUERY_STEPS = 1e9  # steps; long enough for all drift terms to decay


@dataclass(frozen=True)
class _QuerySolution:
    """One query's solution, in warped units."""

    query: tuple[bytes, float]  # its features and time
    result: QueryResult
    variance: float  # with noise
    extra: Floats  # the noise that was added to each sample


class AutoModel(Model):
    """Solves the window's system for each query, down-weighting outliers."""

    def __init__(self, parameters: AutoParameters, stats: SolverStats) -> None:
        self._parameters, self._stats = parameters, stats
        self.system = SlidingSystem(parameters.kernel, stats)
        self._weight_fractions = parameters.explained / parameters.explained.sum()
        self._reduced_model: tuple[bytes, AutoModel] | None = None
        self._last_solution: _QuerySolution | None = None  # reused by `predict_ablations`

    def fit(self, window: Samples) -> None:
        self.system.fit(*self._to_system_rows(window))
        self._set_window(window)

    def update(self, window: Samples, added: Samples, removed: Ints) -> bool:
        updated = self.system.update(*self._to_system_rows(added), removed)
        if updated:
            self._set_window(window)
        return updated

    @property
    def system_count(self) -> int:
        return 1 if self._reduced_model is None else 2

    @cached_property
    def outliers(self) -> Outliers:
        y, parameters, deviations = self._window.y, self._parameters, None
        if parameters.kernel.drifts and len(y) > 1:
            deviations = np.empty(len(y))
            errors = self.system.compute_leave_one_out()[0][self._slots]
            deviations[self._slots] = compute_candidate_deviations(y, errors, parameters.warp)
        return find_outliers(self.system, deviations)

    def correct_outliers(self) -> Floats:
        """Return the window's targets in window order, with outliers moved to their expected
        values.
        """
        y, offsets = self._window.y.copy(), self.outliers.offsets[self._slots]
        rows = np.flatnonzero(offsets)
        y[rows] = self._parameters.warp.invert(self.system.y[self._slots[rows]] - offsets[rows])
        return y

    def compute_forward_errors(self, available_counts: Ints) -> tuple[Floats, Floats]:
        """Return warped errors and variances, predicting sample i from the first
        `available_counts[i]`.

        Valid only directly after `fit`.
        """
        system, outlier_variances = self.system, self.outliers.variances
        matrix = system.build_matrix(outlier_variances)
        matrix += 1  # the bias
        errors, variances = WindowForecasts(matrix, system.y).compute_errors(available_counts)
        return errors, np.maximum(variances - outlier_variances, system.noise)

    def predict(self, x: Floats, t: float) -> Estimate:
        missing = np.isnan(x)
        model = (
            self._get_reduced_model(missing)
            if missing @ self._weight_fractions > MAX_IMPUTED_FRACTION
            else self
        )
        return model._estimate(x, self._get_query_time(t))

    def predict_ablations(self, x: Floats, t: float, ablations: Ablations) -> Floats:
        t, parameters = self._get_query_time(t), self._parameters
        last = self._last_solution
        solution = last if last and last.query == (x.tobytes(), t) else self._solve(x, t)
        bias, alpha = self.system.compute_coefficients(solution.extra)
        both = np.vstack([ablations.rows, ablations.means])
        points = parameters.build_points(both, np.full(len(both), t))
        ablations = replace(ablations, rows=points[:-1], means=points[-1])
        warped = bias + parameters.kernel.evaluate_ablations(ablations, self.system.points, alpha)
        values, _ = parameters.warp.compute_moments(
            warped.ravel(), np.full(warped.size, solution.variance)
        )
        return (self._fallback.blend(values, t) if self._fallback else values).reshape(warped.shape)

    def _get_query_time(self, t: float) -> float:
        return float(self._window.t[-1]) + FROZEN_QUERY_STEPS if self._parameters.frozen else t

    def _to_system_rows(self, samples: Samples) -> tuple[Ints, Floats, Floats, Floats]:
        parameters = self._parameters
        points = parameters.build_points(samples.x, samples.t)
        return (
            samples.keys,
            points,
            parameters.warp.apply(samples.y),
            parameters.compute_noise_variances(samples.x),
        )

    def _set_window(self, window: Samples) -> None:
        self._window, self._last_solution = window, None
        self._slots = np.empty(len(window), np.int64)  # each sample's index in the system
        self._slots[window.keys.argsort()] = self.system.keys.argsort()
        for cached in "outliers", "_fallback":
            self.__dict__.pop(cached, None)

    @cached_property
    def _fallback(self) -> Fallback | None:
        # The oldest few results cannot be forecast, so they are not scored.
        count = min(len(self._window) - MIN_RESULTS, MAX_RESULTS)
        if self._parameters.frozen or not self._parameters.kernel.drifts or count <= MIN_RESULTS:
            return None
        factor, innovations = self.system.compute_innovations(
            self._slots[-count:], self.outliers.offsets
        )
        corrected = replace(self._window, y=self.correct_outliers())
        return Fallback(corrected, factor, innovations, self._parameters.warp)

    def _get_reduced_model(self, missing: Bools) -> AutoModel:
        """Return a model fitted without the `missing` features, so that the others compensate."""
        if self._reduced_model is None or self._reduced_model[0] != missing.tobytes():
            self._reduced_model = missing.tobytes(), AutoModel(self._parameters, self._stats)
        model = self._reduced_model[1]
        model.sync_window(replace(self._window, x=np.where(missing, np.nan, self._window.x)))
        return model

    def _estimate(self, x: Floats, t: float) -> Estimate:
        solution = self._last_solution = self._solve(x, t)
        result, warp = solution.result, self._parameters.warp
        values, variances = warp.compute_moments(
            np.array([result.value]), np.array([solution.variance])
        )
        influence = result.influence[self._slots]
        if fallback := self._fallback:
            values, influence = fallback.blend(values, t), fallback.compute_influence(influence, t)
        return Estimate(float(values[0]), float(variances[0]), self._window.keys, influence)

    def _solve(self, x: Floats, t: float) -> _QuerySolution:
        parameters, system, kernel = self._parameters, self.system, self._parameters.kernel
        point = parameters.build_points(x[None], np.array([t]))
        squares = kernel.compute_squared_distances(point, system.points)
        extra = (
            system.noise * (1 / _compute_local_weights(squares[0]) - 1) + self.outliers.variances
        )
        column = kernel.compute_from_distances(point, system.points, squares)[0]
        result = system.solve(point[0], extra, column)
        return _QuerySolution(
            (x.tobytes(), t),
            result,
            result.variance + float(parameters.compute_noise_variances(x)),
            extra,
        )


def _compute_local_weights(squares: Floats) -> Floats:
    """Return the weights θ, which decrease from 1 with the radial term's squared distance."""
    weights: Floats = 1 + LOCALITY * np.expm1(squares / -(squares.mean() + 1e-9))
    return weights
