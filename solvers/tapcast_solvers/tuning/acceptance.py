"""Accepts tuned parameters unless they are clearly worse than the incumbent's on held-out
results.
"""

from dataclasses import dataclass

import numpy as np

from tapcast_solvers.contract import Kind
from tapcast_solvers.samples import Layout, Samples

HOLDOUT_DIVISOR = 8  # one sample in this many
MAX_HOLDOUT_SAMPLES = 60  # samples
# The allowed ratio of new to old error. A small holdout cannot resolve a smaller difference, and
# parameters from a newer window are preferred.
MAX_ERROR_RATIO = 1.1
# A run has converged if it moves the forecasts by less than this fraction of their errors.
CONVERGENCE_FRACTION = 0.2


@dataclass(frozen=True)
class Incumbent[P]:
    """The parameters in use, and the same samples with features as built for them."""

    parameters: P
    window: Samples
    layout: Layout


@dataclass(frozen=True)
class Proposal[P]:
    """The outcome of a tuning run."""

    parameters: P | None  # None keeps the old
    converged: bool  # no better, or barely moved


def propose[P](
    kind: Kind[P], window: Samples, layout: Layout, incumbent: Incumbent[P] | None
) -> Proposal[P]:
    """Tune, and keep the outcome only if it passes the test against `incumbent`."""
    if incumbent is None:
        return Proposal(kind.tune(window, layout, None), converged=False)
    start = incumbent.parameters if incumbent.layout.inputs == layout.inputs else None
    count = min(min(len(window), len(incumbent.window)) // HOLDOUT_DIVISOR, MAX_HOLDOUT_SAMPLES)
    if count == 0:
        return Proposal(None, converged=True)
    candidate = kind.tune(window[:-count], layout, start)
    new, _ = kind.forecast(candidate, window, layout, count)
    old, _ = kind.forecast(incumbent.parameters, incumbent.window, incumbent.layout, count)
    scored = np.isfinite(old) & np.isfinite(new)
    actual, new, old = window.y[-count:][scored], new[scored], old[scored]
    # Absolute errors, since one wrong lab result would decide a sum of squares.
    old_error, new_error = np.abs(actual - old).sum(), np.abs(actual - new).sum()
    if not scored.any() or new_error > MAX_ERROR_RATIO * old_error:
        return Proposal(None, converged=True)
    converged = new_error > old_error or np.abs(new - old).sum() <= CONVERGENCE_FRACTION * old_error
    return Proposal(candidate, converged=bool(converged))
