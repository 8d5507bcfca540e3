"""Detects lab results that neither the inputs nor the neighbouring results explain.

With G the inverse of the system and α = Gy, a sample's standardised leave-one-out error is αᵢ /
√Gᵢᵢ. The candidate with the largest error gets extra variance, G gets a rank-one update, and the
search repeats. An outlier therefore does not make its neighbours look like outliers.

That error cannot distinguish an outlier from the start of an excursion. In a time series, a result
is a candidate only if later results revert, or if it is as extreme as a misplaced decimal point.
"""

from dataclasses import dataclass

import numpy as np

from tapcast_solvers.linalg.dispersion import compute_running_median, estimate_robust_std
from tapcast_solvers.linalg.system import SlidingSystem
from tapcast_solvers.models.auto.warp import Warp
from tapcast_solvers.samples import Floats

OUTLIER_THRESHOLD = 6.0  # standardised leave-one-out error
DECIMAL_SHIFT_RATIO = 4.0  # this ratio to the running median may be a misplaced decimal point
GROSS_RANGES = 2.0  # so may a deviation of this many times the running median's range
VARIANCE_EXPONENT = 8  # the power of the error that an outlier's variance grows with
MAX_EXCESS = 5.5  # times OUTLIER_THRESHOLD; the weight is already nil, and more loses precision
MIN_SAMPLES_PER_OUTLIER = 10  # at most one sample in this many is an outlier


@dataclass(frozen=True)
class Outliers:
    """Outlier corrections, in the system's order and warped units; 0 for other samples."""

    variances: Floats  # to add to each sample's noise
    offsets: Floats  # estimated error of each result


def compute_candidate_deviations(y: Floats, errors: Floats, warp: Warp) -> Floats:
    """Return each outlier candidate's warped deviation from the running median, and 0 for others.

    `errors` are the leave-one-out errors of `y`.
    """
    level = compute_running_median(y)
    differences = y - level
    gross = np.abs(differences) > (1 - 1 / DECIMAL_SHIFT_RATIO) * np.maximum(
        np.abs(y), np.abs(level)
    )
    gross |= np.abs(differences) > GROSS_RANGES * np.ptp(level)
    spike = compute_running_median(errors) * errors < errors**2 / 2  # else those around it agree
    # The last two may start an excursion, unless the last has reverted at least halfway.
    spike[-1] = False
    spike[-2] &= differences[-1] * differences[-2] < differences[-2] ** 2 / 2
    return np.where(gross | spike, warp.apply(y) - warp.apply(level), 0.0)


def find_outliers(system: SlidingSystem, deviations: Floats | None) -> Outliers:
    """Find the outliers among candidates with nonzero `deviations`, which are in the system's
    order.

    If `deviations` is None, as for cross-sectional data, every sample is a candidate.
    """
    count = len(system.y)
    residuals, loo_variances = system.compute_leave_one_out()
    alpha, diagonal, variances = residuals / loo_variances, 1 / loo_variances, np.zeros(count)
    downdates = np.empty((0, count))  # each row's outer product is subtracted from G
    for _ in range(count // MIN_SAMPLES_PER_OUTLIER):
        standardized_errors = np.abs(alpha) / np.sqrt(diagonal) * (variances == 0)
        excess = standardized_errors / OUTLIER_THRESHOLD
        if deviations is not None:
            # The edge of a step has a large error too, but does not deviate from the running
            # median.
            excess *= deviations * np.sign(alpha) > np.abs(alpha) / diagonal / 2
        row = int(excess.argmax())
        # In a smooth series one outlier inflates every residual, so re-estimate the scale.
        if excess[row] <= 1 or excess[row] <= estimate_robust_std(standardized_errors):
            break
        column = system.get_inverse_column(row) - downdates[:, row] @ downdates
        variances[row] = (min(excess[row], MAX_EXCESS) ** VARIANCE_EXPONENT - 1) / diagonal[row]
        update_factor = variances[row] / (1 + variances[row] * diagonal[row])
        alpha -= update_factor * alpha[row] * column
        diagonal = np.maximum(diagonal - update_factor * column**2, 1e-12)
        downdates = np.vstack([downdates, np.sqrt(update_factor) * column])
    return Outliers(variances, variances * alpha)
