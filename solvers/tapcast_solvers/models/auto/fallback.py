"""Corrects a prediction using the model's errors on the latest results.

When the inputs are uninformative, the prediction is blended with three baselines: the last result,
its exponential mean and the window's mean. Relative to the model's weight of 1, each has the weight

    PRIOR · (model MAE / baseline MAE) ^ SHARPNESS

over past forecasts with the same lead as the query. If the plant has made a step change that the
drift terms do not follow, a bias update with a dead band adds it.
"""

from functools import cache

import numpy as np

from tapcast_solvers.models.auto.warp import Warp
from tapcast_solvers.samples import Floats, Samples

MAX_RESULTS = 128
MIN_RESULTS = 8  # with fewer, no baseline is blended in
PRIOR_WEIGHT = 0.1  # the weight of a baseline that has done just as well as the model
SHARPNESS = 7  # a baseline with 28% less error than the model gets the model's weight
MAE_FLOOR = 1e-3  # added to each MAE, relative to the target's std
SMOOTHING_RATE = 0.15  # weight of the latest result in the exponential mean
MIN_RUN_LENGTH = 5  # results that make a step change; a shorter excursion usually reverts
DEAD_BAND = 20.0  # run length times its smallest recent error, in standard deviations
FADE_OUT_STEPS = 32, 64  # steps since the newest result, between which the corrections fade out


class Fallback:
    """The corrections for one window."""

    def __init__(self, window: Samples, factor: Floats, innovations: Floats, warp: Warp) -> None:
        """Outliers in `window` are already corrected. See `SlidingSystem.compute_innovations`."""
        self._factor, self._innovations, self._warp = factor, innovations, warp
        count, size = len(innovations), len(window)
        self._y, self._latest_time = window.y[-count:], float(window.t[-1])
        self._warped = warp.apply(self._y)
        self._smoother = _build_smoothing_matrix()[:count, :count]
        means = window.y.cumsum()[-count:] / np.arange(size - count + 1, size + 1)
        self._baselines = np.array([self._y, self._smoother @ self._y, means])  # after each result
        self._bias = self._estimate_bias()
        self._weights_by_lead: dict[int, Floats] = {}

    def blend(self, values: Floats, t: float) -> Floats:
        """Return the model's `values` for time `t`, bias-corrected and blended with the
        baselines.
        """
        baseline_weights = self._interpolate_weights(t)
        model_values = values + self._bias * self._compute_fade_factor(t)
        blended: Floats = (
            1 - baseline_weights.sum()
        ) * model_values + baseline_weights @ self._baselines[:, -1]
        return blended

    def compute_influence(self, model_influence: Floats, t: float) -> Floats:
        """Return each sample's weight in the blend, in time order, ignoring the bias update."""
        last, smoothed, mean = self._interpolate_weights(t)
        influence: Floats = (1 - last - smoothed - mean) * model_influence + mean / len(
            model_influence
        )
        influence[-len(self._y) :] += smoothed * self._smoother[-1]
        influence[-1] += last
        return influence

    def _compute_fade_factor(self, t: float) -> float:
        return min(
            max(
                (FADE_OUT_STEPS[1] - (t - self._latest_time))
                / (FADE_OUT_STEPS[1] - FADE_OUT_STEPS[0]),
                0.0,
            ),
            1.0,
        )

    def _interpolate_weights(self, t: float) -> Floats:
        """Return the three baselines' weights at `t`, interpolated so that they are continuous in
        `t`.
        """
        lead, fraction = divmod(max(t - self._latest_time, 1.0), 1)
        baseline_weights = self._compute_weights(int(lead))
        if fraction:
            baseline_weights = baseline_weights + fraction * (
                self._compute_weights(int(lead) + 1) - baseline_weights
            )
        return baseline_weights * self._compute_fade_factor(t)

    def _compute_weights(self, lead: int) -> Floats:
        """Return the baselines' weights for a forecast `lead` results ahead."""
        if len(self._y) - lead < MIN_RESULTS:
            return np.zeros(len(self._baselines))
        if lead not in self._weights_by_lead:
            rows = np.arange(lead, len(self._y))
            unavailable = rows - np.arange(lead)[:, None]  # the results that each forecast lacks
            band = self._factor[rows, unavailable]
            warped = self._warped[lead:] - (band * self._innovations[unavailable]).sum(axis=0)
            model_values, _ = self._warp.compute_moments(warped, np.square(band).sum(axis=0))
            errors = (
                np.concatenate([model_values[None], self._baselines[:, :-lead]]) - self._y[lead:]
            )
            losses = np.abs(errors).sum(axis=1) / len(rows) + MAE_FLOOR * self._warp.spread
            weights = PRIOR_WEIGHT * (losses[0] / losses[1:]) ** SHARPNESS
            self._weights_by_lead[lead] = weights / (1 + weights.sum())
        return self._weights_by_lead[lead]

    def _estimate_bias(self) -> float:
        """Return the bias implied by a sustained run of same-sign errors, or 0 within the dead
        band.
        """
        latest_first = self._innovations[::-1]
        signed_errors = latest_first * np.sign(latest_first[0])
        # The run length is net of occasional errors of the opposite sign.
        area = float(signed_errors[:MIN_RUN_LENGTH].min() * np.sign(signed_errors).cumsum().max())
        if area <= DEAD_BAND:
            return 0.0
        deviation = np.median(self._factor.diagonal())
        offset = np.median(latest_first[:3]) * deviation * (1 - (DEAD_BAND / area) ** SHARPNESS)
        return float(self._y[-1] - self._warp.invert(self._warped[-1:] - offset)[0])


@cache
def _build_smoothing_matrix() -> Floats:
    """Return a matrix whose row i holds the weights of the exponential mean of values 0 to i."""
    weights = np.tril(
        (1 - SMOOTHING_RATE) ** np.subtract.outer(np.arange(MAX_RESULTS), np.arange(MAX_RESULTS))
    )
    smoother: Floats = weights / weights.sum(axis=1, keepdims=True)
    return smoother
