"""Converts a model's standard deviation to a 90% interval by adaptive conformal calibration.

A score is an error divided by the predictive standard deviation. Each score is divided by the scale
of recent scores, so a volatile period widens the interval immediately. The interval's ends are
quantiles of these ratios, at a level that rises after a miss and falls after a hit.
"""

import bisect
import math
from dataclasses import dataclass, field, replace
from statistics import NormalDist
from typing import Self

from tapcast.schema.times import LATEST

COVERAGE = 0.9
_MAX_RATIOS = 1000
_MAX_SCALES = 64  # results that may come between a prediction and its own
_LEVEL_RATE = 0.003  # the miss rate's step for each result
_FAST_RATE = 0.12  # each score's weight in the fast average
_SLOW_RATE = 0.005  # and in the slow one
_RISING_WEIGHT = 0.7  # of the fast average while it is the larger, as a miss costs more than width
_MAX_SCORE_RATIO = 4.0  # times the fast scale, to limit the effect of one bad lab result
# The maximum ratio of each scale to recent errors.
_MAX_FAST_SCALE_RATIO = 1.5
_MAX_SLOW_SCALE_RATIO = 4.0
_OUTLIER_RATIO = 6.0  # two consecutive ratios above this indicate a wrong scale, not heavy tails
_MAX_RUN_LENGTH = 8  # of equal results; longer runs, as at a detection limit, are uninformative
_MIN_ABS_SCORE = 0.001  # standard deviations
_NORMAL_MEAN_ABS_ERROR = math.sqrt(2 / math.pi)  # the mean size of a standard normal error
# Initial ratios, gradually replaced by observed ones.
_PRIOR_RATIOS = [1.2 * NormalDist().inv_cdf((rank * 9 % 20 + 0.5) / 20) for rank in range(20)]


@dataclass
class ConformalIntervals:
    """Calibration state: past errors as multiples of their predictive standard deviations."""

    ratios: list[float] = field(default_factory=lambda: list(_PRIOR_RATIOS))  # oldest first
    sorted_ratios: list[float] = field(default_factory=lambda: sorted(_PRIOR_RATIOS))
    fast_scale: float = _NORMAL_MEAN_ABS_ERROR
    slow_scale: float = _NORMAL_MEAN_ABS_ERROR
    miss_rate: float = 1 - COVERAGE
    recent_error: float = 0.0  # EWMAs of the error and standard deviation, in target units
    recent_std: float = 0.0
    last_result: float | None = None
    run_length: int = 0  # consecutive results equal to `last_result`
    scales: list[tuple[int, float]] = field(default_factory=list)  # after each result, by its time

    def copy(self) -> Self:
        return replace(
            self,
            ratios=self.ratios.copy(),
            sorted_ratios=self.sorted_ratios.copy(),
            scales=self.scales.copy(),
        )

    def compute_interval(
        self, value: float, predictive_std: float, available_until: int = LATEST
    ) -> tuple[float, float]:
        """Return (lower, upper), using the scale from results sampled up to `available_until`."""
        unit = predictive_std * self._get_scale_at(available_until)
        tail = min(max(self.miss_rate, 0.01), 0.3) / 2
        # Keep the value inside its interval, however skewed the errors are.
        low = min(self._compute_quantile(tail), -0.1)
        high = max(self._compute_quantile(1 - tail), 0.1)
        return value + low * unit, value + high * unit

    def compute_probability_below(self, limit: float, value: float, predictive_std: float) -> float:
        rank = bisect.bisect_left(
            self.sorted_ratios, (limit - value) / (predictive_std * self._compute_scale())
        )
        return (rank + 0.5) / (len(self.sorted_ratios) + 1)

    def update(
        self,
        actual: float,
        value: float,
        predictive_std: float,
        *,
        covered: bool,
        times: tuple[int, int] = (0, LATEST),
    ) -> None:
        """Update with one scored result. `times` is (its time, its prediction's
        `available_until`).
        """
        self.run_length = self.run_length + 1 if actual == self.last_result else 1
        self.last_result = actual
        if covered and self.run_length > _MAX_RUN_LENGTH:
            self._update_scales(
                _NORMAL_MEAN_ABS_ERROR, predictive_std
            )  # decay towards a scale of 1
            return
        score = (actual - value) / predictive_std
        # With a long lab delay, the current scale includes errors unknown at prediction time.
        ratio = score / self._get_scale_at(times[1])
        if min(abs(ratio), abs(self.ratios[-1])) < _OUTLIER_RATIO:
            self.ratios.append(ratio)
            bisect.insort(self.sorted_ratios, ratio)
        if len(self.ratios) > _MAX_RATIOS:
            del self.sorted_ratios[bisect.bisect_left(self.sorted_ratios, self.ratios.pop(0))]
        abs_score = min(max(abs(score), _MIN_ABS_SCORE), _MAX_SCORE_RATIO * self.fast_scale)
        self._update_scales(abs_score, predictive_std)
        if not self.scales or times[0] >= self.scales[-1][0]:
            self.scales = [*self.scales[-_MAX_SCALES:], (times[0], self._compute_scale())]
        self.miss_rate += _LEVEL_RATE * (1 - COVERAGE - (not covered))
        self.miss_rate = min(max(self.miss_rate, -0.05), 0.35)

    def _update_scales(self, abs_score: float, predictive_std: float) -> None:
        self.fast_scale += _FAST_RATE * (abs_score - self.fast_scale)
        self.slow_scale += max(_SLOW_RATE, 1 / len(self.ratios)) * (abs_score - self.slow_scale)
        self.recent_error += _FAST_RATE * (abs_score * predictive_std - self.recent_error)
        self.recent_std += _FAST_RATE * (predictive_std - self.recent_std)
        # Once tuning has raised a far too small standard deviation, stop compensating for it.
        needed = self.recent_error / self.recent_std
        self.fast_scale = min(
            self.fast_scale, max(_MAX_FAST_SCALE_RATIO * needed, _NORMAL_MEAN_ABS_ERROR)
        )
        self.slow_scale = min(
            self.slow_scale, max(_MAX_SLOW_SCALE_RATIO * needed, _NORMAL_MEAN_ABS_ERROR)
        )

    def _compute_scale(self) -> float:
        # The fast scale alone is too noisy, so blend it with the slow one.
        weight = _RISING_WEIGHT if self.fast_scale > self.slow_scale else 0.5
        return (
            self.slow_scale
            * math.pow(self.fast_scale / self.slow_scale, weight)
            / _NORMAL_MEAN_ABS_ERROR
        )

    def _get_scale_at(self, time: int) -> float:
        available_count = bisect.bisect_right(self.scales, time, key=lambda pair: pair[0])
        return (
            self._compute_scale()
            if available_count == len(self.scales)
            else self.scales[max(available_count - 1, 0)][1]
        )

    def _compute_quantile(self, probability: float) -> float:
        position = min(
            max(probability * (len(self.sorted_ratios) + 1) - 1, 0), len(self.sorted_ratios) - 1
        )
        low = self.sorted_ratios[math.floor(position)]
        high = self.sorted_ratios[math.ceil(position)]
        return low + (high - low) * (position % 1)
