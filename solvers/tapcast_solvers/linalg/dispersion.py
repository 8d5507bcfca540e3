"""Dispersion estimates for targets and residuals."""

import math

import numpy as np

from tapcast_solvers.samples import Floats

# The ratio of a normal variable's standard deviation to its median absolute deviation.
MAD_TO_DEVIATION = 1.4826
# Control systems store single precision, so a smaller relative change is rounding.
RESOLUTION = 1e-7
TRIM_FRACTION = 0.05  # clipped at each end


def compute_std(y: Floats) -> float:
    """Return the sample standard deviation of `y`, with a small positive floor."""
    centered = y - y.sum() / len(y)
    deviation = math.sqrt(centered @ centered / max(len(y) - 1, 1))
    return max(deviation, RESOLUTION * (float(np.abs(y).max()) or 1.0), 1e-100)


def compute_trimmed_std(y: Floats) -> float:
    """Return the standard deviation of `y` with its extremes clipped, to resist outliers."""
    sorted_values, cut = np.sort(y), round(TRIM_FRACTION * (len(y) - 1))
    low, high = sorted_values[cut], sorted_values[-1 - cut]
    return compute_std(y.clip(low, high) if low < high else y)


def estimate_robust_std(abs_residuals: Floats) -> float:
    """Return 1.4826 times the median of `abs_residuals`. It is 0 if over half of them are 0."""
    middle = len(abs_residuals) // 2
    return MAD_TO_DEVIATION * float(np.partition(abs_residuals, middle)[middle])


def compute_running_median(values: Floats) -> Floats:
    """Return the running median of width 5, which preserves steps but removes 1- or 2-point
    spikes.
    """
    if len(values) < 5:
        return np.full(len(values), np.sort(values)[len(values) // 2])
    # A sorting network: the least and the greatest of four cannot be the median of five.
    lows, highs = np.minimum(values[:-1], values[1:]), np.maximum(values[:-1], values[1:])
    one, other = np.maximum(lows[:-3], lows[2:-1]), np.minimum(highs[:-3], highs[2:-1])
    medians = values[4:].clip(np.minimum(one, other), np.maximum(one, other))
    return np.concatenate([medians[:1], medians[:1], medians, medians[-1:], medians[-1:]])


def estimate_noise_variance(
    residuals: Floats, degrees_of_freedom: float, target_std: float
) -> float:
    """Estimate the noise variance of a fit by generalised cross-validation.

    `target_std` acts as one extra residual, which matters only with few residual degrees of
    freedom.
    """
    residual_dof = max(len(residuals) - degrees_of_freedom, 0)
    squares = float(residuals @ residuals) + target_std**2 / (1 + residual_dof)
    return min(squares / (1 + residual_dof**2 / len(residuals)), target_std**2)
