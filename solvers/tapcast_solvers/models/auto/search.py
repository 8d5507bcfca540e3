"""The search for `auto`'s parameters: L-BFGS on the forecasts' loss plus a normal prior.

The search moves a position whose entries are each standard normal a priori. A feature's log weight
is the sum of three: an overall level, one for its group and one for its input. So a few dozen
numbers set hundreds of weights, and each is backed by many features.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag
lazy from scipy.optimize import minimize

from tapcast_solvers.contract import SolverStats
from tapcast_solvers.models.auto.kernel import PlantKernel
from tapcast_solvers.models.auto.model import AutoModel
from tapcast_solvers.models.auto.parameters import AutoParameters
from tapcast_solvers.models.auto.warp import Warp
from tapcast_solvers.models.common.scaling import Scaling
from tapcast_solvers.samples import Floats, Ints, Layout, Samples
from tapcast_solvers.splits import get_splitter
from tapcast_solvers.tuning.forecast_loss import WindowForecasts
from tapcast_solvers.tuning.validation import ValidationSet

# Priors are log-normal. Variances are fractions of the warped target's variance.
WEIGHT_SUM_PRIORS = 0.2, 0.1  # the centres of the sums of l and of r
CURRENT_VALUE_WEIGHT = 8.0  # relative to each of the input's other features
# Standard deviations of a log weight's parts: that of all features, of a group and of an input.
OVERALL_STD, GROUP_STD, INPUT_STD = 2.0, 1.5, 0.6
# Each pair is a centre, and the standard deviation of the log.
HEIGHT, NOISE = (0.2, 3.0), (0.1, 3.0)  # h and 1/γ, which are variances
DRIFTS = (0.05, 3.0), (0.07, 2.0), (0.05, 2.0)  # variances of the smooth, quick and slow drifts
DRIFT_TIMES = (3.0, 1.5), (10.0, 1.0), (200.0, 1.0)  # their τ, in steps
LOG_RANGE = -25.0, 9.0  # of any parameter's log, so that single precision holds it
MIN_NOISE = 1e-4  # a variance that keeps the system solvable
MIN_POWER = 0.3  # of the warp: about a cube root

DEGREES_OF_FREEDOM = 10.0  # degrees of freedom of the errors' t distribution
COLD_STEPS, WARM_STEPS = 30, 12  # L-BFGS iterations, from the priors and from the last position
# A warm run moves this fraction of the way to the optimum, to average out one window's noise.
WARM_STEP_FRACTION = 2 / 3
FIRST_STEP = 0.2  # L-BFGS starts with a step of length 1, which is too large for a warm start
JITTER = 2e-6  # of the diagonal, for a factorisation in single precision


class SearchSpace:
    """Turns positions into parameters for one window."""

    def __init__(self, window: Samples, layout: Layout) -> None:
        self._scaling = Scaling.from_features(window.x, layout)
        self._warp = Warp.from_targets(window.y)
        self._features = len(layout.inputs)
        shared = np.column_stack(
            [
                np.full(self._features, OVERALL_STD),
                GROUP_STD * _encode_one_hot(layout.groups),
                INPUT_STD * _encode_one_hot(layout.inputs),
            ]
        )
        drifts = DRIFTS + DRIFT_TIMES if get_splitter(layout).is_time_series else ()
        centres, stds = np.array([HEIGHT, *drifts, NOISE]).T
        fractions = np.where(np.array(layout.groups) <= 0, CURRENT_VALUE_WEIGHT, 1.0)
        fractions /= max(fractions @ np.sign(self._scaling.gain), 1)
        weights = np.outer(WEIGHT_SUM_PRIORS, fractions).ravel()
        self._centres = np.log(np.concatenate([weights, centres]))
        self.loadings = block_diag(shared, shared, np.diag(stds))
        self.origin = np.zeros(self.loadings.shape[1] + 1)  # the last entry sets the power

    def to_parameters(self, position: Floats) -> AutoParameters:
        values = np.exp((self._centres + self.loadings @ position[:-1]).clip(*LOG_RANGE))
        linear, radial, rest = np.split(values, [self._features, 2 * self._features])
        drifts, times = (tuple(half.tolist()) for half in np.split(rest[1:-1], 2))
        kernel = PlantKernel(
            tuple(linear.tolist()), tuple(radial.tolist()), float(rest[0]), drifts, times
        )
        warp = self._warp.with_power(float(1 - (1 - MIN_POWER) * (1 - np.tanh(position[-1])) / 2))
        noise = MIN_NOISE + float(rest[-1])
        return AutoParameters(self._scaling, warp, kernel, noise, tuple(position.tolist()))


def optimize_parameters(
    window: Samples, layout: Layout, start: AutoParameters | None
) -> AutoParameters:

    # Once glibc has freed a block this large, it reuses the n² temporaries rather than map each
    # afresh, which took a third of the time.
    np.empty(31 << 20, np.uint8)
    validation = ValidationSet.from_window(window, layout)
    samples = validation.samples
    available_counts = (
        np.arange(len(samples))
        if validation.available_counts is None
        else validation.available_counts
    )
    space = SearchSpace(window, layout)
    position, steps, fraction = space.origin, COLD_STEPS, 1.0
    if start is not None and len(start.position) == len(position) and any(start.position):
        position, steps, fraction = np.array(start.position), WARM_STEPS, WARM_STEP_FRACTION
    objective = Objective(
        space, _correct_outliers(samples, space.to_parameters(position)), available_counts
    )
    result = minimize(  # type: ignore[call-overload]
        lambda scaled: objective(scaled * FIRST_STEP),
        position / FIRST_STEP,
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": steps, "maxfun": steps + 3, "maxcor": COLD_STEPS},
    )
    return space.to_parameters(position + fraction * (result.x * FIRST_STEP - position))


class Objective:
    """The loss at a position, and its gradient times FIRST_STEP."""

    def __init__(self, space: SearchSpace, samples: Samples, available_counts: Ints) -> None:
        self._space, self._samples, self._available_counts = space, samples, available_counts
        self._times = samples.t - samples.t[-1]
        self._missing = np.isnan(samples.x)

    def __call__(self, position: Floats) -> tuple[float, Floats]:
        parameters, samples = self._space.to_parameters(position), self._samples
        points: Any = parameters.build_points(samples.x, self._times).astype(np.float32)
        matrix, through_kernel = parameters.kernel.compute_with_gradient(points)
        np.fill_diagonal(
            matrix, matrix.diagonal() * (1 + JITTER) + parameters.compute_noise_variances(samples.x)
        )
        matrix += 1  # the bias
        targets = parameters.warp.apply(samples.y)
        try:
            loss = WindowForecasts(matrix, targets.astype(np.float32)).compute_loss(
                self._available_counts, DEGREES_OF_FREEDOM
            )
        except np.linalg.LinAlgError:
            return 1e6 + float(position @ position), position
        by_noises = loss.by_matrix.diagonal()
        by_logs = np.append(
            through_kernel(loss.by_matrix), (parameters.noise - MIN_NOISE) * by_noises.sum()
        )
        weights = parameters.kernel.weights
        by_logs[: weights.size] += (weights * (by_noises @ self._missing)).ravel()
        perturbed = self._space.to_parameters(np.append(position[:-1], position[-1] + 1e-5)).warp
        by_power = loss.by_targets @ (perturbed.apply(samples.y) - targets) / 1e-5
        gradient = np.append(by_logs @ self._space.loadings, by_power) + position
        return loss.value + float(position @ position) / 2, gradient * FIRST_STEP


def _correct_outliers(samples: Samples, parameters: AutoParameters) -> Samples:
    """Return `samples` with outliers moved to the values that the other samples predict."""
    model = AutoModel(parameters, SolverStats())
    model.fit(samples)
    return replace(samples, y=model.correct_outliers())


def _encode_one_hot(labels: tuple[int, ...]) -> Floats:
    """Return the (features, distinct labels) one-hot matrix of `labels`."""
    memberships: Floats = (np.array(labels)[:, None] == np.unique(labels)).astype(np.float64)
    return memberships
