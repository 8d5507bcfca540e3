from dataclasses import astuple

import numpy as np
import pytest

from tapcast_solvers.metrics import compute_audit, score_intervals, score_predictions

NAN = np.nan


def test_scores_of_a_worked_example():
    actual = np.array([1.0, 2, 0, 4, 9])
    scores = score_predictions(
        actual, np.array([2.0, 2, 1, 2, NAN]), np.array([NAN, 1, 2, 2, 4]), 1
    )
    assert astuple(scores) == pytest.approx((4, 1.5**0.5, 1, 0, 0.5, 0.75, 2 / 3, 1 - 5 / 9))


def test_a_decimal_tie_is_a_hit():
    actual, predicted = np.array([0.4, 0.8, 1000.2, 0.4]), np.array([0.3, 0.7, 1000.1, 0.2999])
    assert score_predictions(actual, predicted, actual, 0.1).hit_rate == 0.75


def test_scores_that_do_not_exist_are_none():
    zeros, nothing = np.zeros(2), np.full(2, NAN)
    assert astuple(score_predictions(zeros, nothing, zeros, 1)) == (0, *[None] * 7)
    assert astuple(score_predictions(zeros, zeros, zeros)) == (2, 0, 0, 0, *[None] * 4)
    assert astuple(score_intervals(zeros, nothing, nothing)) == (0, None, None, None)
    assert compute_audit(zeros, nothing) is None
    flat = compute_audit(zeros, zeros)
    assert (flat.relative_accuracy, flat.f_ratio, flat.correlation) == (None, None, None)


def test_interval_score_penalises_width_and_misses():
    scores = score_intervals(np.array([2.0, 3, 9]), np.array([0, 0, NAN]), np.array([2, 2, NAN]))
    assert astuple(scores) == pytest.approx((2, 0.5, 2, 12))


def test_an_audit_of_nine_runs_uses_the_tabulated_t_and_f():
    reference = np.arange(96.0, 105)
    table = compute_audit(reference, reference - np.array([1, 1, 1, 1, 2, 3, 3, 3, 3]))
    assert (table.mean_difference, table.deviation, table.reads_low) == (2, 1, True)
    assert table.relative_accuracy == pytest.approx((2 + 2.306 / 3) / 100, abs=1e-6)
    assert table.f_critical == pytest.approx(3.438, abs=1e-3)
    assert table.f_ratio == pytest.approx(28 / 60)
    assert not compute_audit(reference, reference + 2).reads_low
