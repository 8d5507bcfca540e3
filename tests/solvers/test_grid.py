from dataclasses import replace

import numpy as np
import pytest

from tapcast_solvers.linalg.kernels import Rbf
from tapcast_solvers.samples import Layout, Samples
from tapcast_solvers.tuning.grid import Axis, search_coarse_to_fine, search_lssvr
from tapcast_solvers.tuning.validation import ValidationSet
from tests.support.dense import compute_rbf_kernel, predict_dense

RNG = np.random.default_rng(0)
X = RNG.normal(size=(50, 2))
Y = 7 + np.sin(2 * X[:, 0]) + 0.1 * RNG.normal(size=50)
WINDOW = replace(Samples.from_arrays(X, Y), t=np.sort(RNG.integers(60, size=50)).astype(float))
MATRIX = compute_rbf_kernel(X, X, 3)


def compute_refit_error(row, training_rows):
    return Y[row] - predict_dense(
        MATRIX[training_rows][:, training_rows], 0.05, Y[training_rows], MATRIX[row, training_rows]
    )


def test_leave_one_out_matches_refitting():
    errors = ValidationSet.from_window(WINDOW, Layout.from_inputs(2)).compute_errors(MATRIX, 0.05)
    np.testing.assert_allclose(
        errors, [compute_refit_error(i, WINDOW.keys != i) for i in range(50)]
    )


@pytest.mark.parametrize("gap", [0, 1, 6.5])
def test_forward_errors_match_refitting_on_available_samples(gap):
    errors = ValidationSet.from_window(
        WINDOW, Layout.from_inputs(2, ordered=True, gap=gap)
    ).compute_errors(MATRIX, 0.05)
    t = WINDOW.t
    expected = [
        compute_refit_error(i, (t < t[i]) & (t + gap <= t[i])) for i in range(50 - len(errors), 50)
    ]
    assert len(errors) > 25
    np.testing.assert_allclose(errors, expected)


def test_finer_grids_close_in_on_the_minimum_and_try_no_point_twice():
    tried = []

    def score(point):
        tried.append(point)
        return np.log(point[0] / 23) ** 2 + np.log(point[1] / 5000) ** 2

    search = search_coarse_to_fine(
        score, [Axis(1, 1e4), Axis(1, 1e3), Axis.from_setting(0.3, 1, 2)]
    )
    assert search.best == (pytest.approx(23, rel=0.16), pytest.approx(1e3), 0.3)
    assert tried == list(search.trials)


def test_the_search_gets_near_the_noise():
    search = search_lssvr(WINDOW, Layout.from_inputs(2), Rbf)
    assert search.trials[search.best] < 0.25 < Y.std() / 2
