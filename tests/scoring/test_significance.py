"""The paired comparison, on simulated errors."""

import numpy as np
import pytest
from scipy.signal import lfilter

from tapcast.sensor.scoring.significance import Gain, classify_gain, compute_gain

KINDS = [(0, 1000), (0.6, 1000), (0, 4), (0.4, 5)]  # autocorrelation, Student's degrees of freedom


def generate_noise(random, memory, freedom, count=200):
    shocks = random.standard_t(freedom, count) * np.sqrt(1 - 2 / freedom)
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], shocks)


def simulate_runs(kind, candidate, reference, count=200):
    """Simulate two models that share the lab noise, each with an independent error of the given
    size.
    """
    for seed in range(100):
        random = np.random.default_rng(seed)
        shared, first, second = (generate_noise(random, *kind, count) for _ in range(3))
        yield shared + candidate * first, shared + reference * second


@pytest.mark.parametrize("kind", [*KINDS, (0.9, 1000), (0, 2.5)])
@pytest.mark.parametrize("series", [0.3, 3])
def test_false_positive_rate_is_low_for_equal_models(kind, series):
    assert (
        sum(
            classify_gain(compute_gain(*pair)) == "better"
            for pair in simulate_runs(kind, series, series)
        )
        <= 5
    )


@pytest.mark.parametrize(
    ("kind", "count"), [(KINDS[0], 200), (KINDS[1], 300), (KINDS[2], 200), (KINDS[3], 200)]
)
def test_gain_of_15_percent_is_detected(kind, count):
    """Strongly autocorrelated errors hold less evidence, and need more than 200 results."""
    result = [
        any(
            classify_gain(compute_gain(candidate[:n], reference[:n])) == "better"
            for n in range(50, count + 1, 10)
        )
        for candidate, reference in simulate_runs(kind, 0, np.sqrt(1 / 0.85**2 - 1), count)
    ]
    assert sum(result) >= 80


@pytest.mark.parametrize("kind", KINDS)
def test_the_interval_seldom_overstates_the_true_gain(kind):
    """With heavy tails it understates more often, as 200 results may miss the rare large errors."""
    gains = [compute_gain(*pair) for pair in simulate_runs(kind, 0, 1)]
    assert sum(item.lower > 1 - 0.5**0.5 for item in gains) <= 2
    assert sum(item.upper < 1 - 0.5**0.5 for item in gains) <= (5 if kind[1] > 5 else 10)


def test_gain_is_relative_rmse_reduction_and_swapping_reverses_the_verdict():
    errors = generate_noise(np.random.default_rng(0), 0, 1000)
    assert compute_gain(0.6 * errors, errors).value == pytest.approx(0.4)
    assert classify_gain(compute_gain(0.6 * errors, errors)) == "better"
    assert classify_gain(compute_gain(errors, 0.6 * errors)) == "worse"


def test_one_huge_error_is_not_significant():
    candidate, reference = next(simulate_runs(KINDS[0], 1, 1))
    reference[70] = 1e200
    assert classify_gain(compute_gain(candidate, reference)) == "level"


def test_too_few_pairs_and_perfect_series_give_no_nan():
    zeros, ones = np.zeros(50), np.ones(50)
    assert compute_gain(np.r_[zeros[:9], np.full(41, np.nan)], ones) is None
    assert classify_gain(None) == "level"
    assert compute_gain(zeros, zeros) == Gain(0, 0, 0)
    assert classify_gain(compute_gain(ones, zeros)) == "worse"
    assert np.isfinite(compute_gain(ones, zeros).lower)


def test_rounding_alone_makes_no_model_better():
    errors = generate_noise(np.random.default_rng(0), 0, 1000)
    assert classify_gain(compute_gain(errors * (1 - 1e-7), errors)) == "level"
