"""Extra predictive variance for lab results whose timestamp may not be the sample time."""

import numpy as np

from tapcast.schema.parameters import SamplingPlan
from tapcast.sensor.timeseries.history import History, UsableResults

_RECENT_RESULT_COUNT = 200  # used to estimate the target's change over one lab delay
_RECENT_STEPS = 3  # lab intervals before the latest result in which a repeat counts


def compute_polling_variance(
    history: History, target: str, results: UsableResults, plan: SamplingPlan
) -> float:
    """Return the variance of `target`'s change over one lab delay if it is polled, else 0.

    A polled tag changes when the lab reports, one lab delay after sampling. Unless the spec sets
    `stamped`, the model may lag the target by that delay, and scores cannot reveal it because the
    results lag equally.
    """
    ranges = history.results.repeat_ranges.get(target)
    if not ranges or history.spec.targets[target].stamped or not plan.lab_delay:
        return 0.0
    if ranges[-1].until < results.times[-1] - _RECENT_STEPS * plan.step:
        return 0.0
    steps, values = plan.lab_delay / plan.step, results.values[-_RECENT_RESULT_COUNT:]
    lag = min(max(round(steps), 1), len(values) - 1)
    return min(steps, 1) * float(np.square(values[lag:] - values[:-lag]).mean())
