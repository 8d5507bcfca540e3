from dataclasses import replace

import numpy as np
import pytest

from tapcast_solvers.contract import ParameterError, SolverStats
from tapcast_solvers.linalg.basis import select_basis, select_bounded_basis
from tapcast_solvers.linalg.kernels import Linear, Rbf
from tapcast_solvers.linalg.reduced import compute_igg3_weights
from tapcast_solvers.models.lssvr import Global
from tapcast_solvers.models.sparse_robust import SparseRobust
from tapcast_solvers.samples import Layout, Samples
from tests.support.dense import compute_rbf_kernel, predict_dense
from tests.support.reference_problems import compute_tuned_rmse, simulate_sinc_with_outliers

POINTS = np.random.default_rng(0).normal(size=(150, 2))
WINDOW = Samples.from_arrays(
    POINTS, np.sin(POINTS[:, 0]) + POINTS[:, 1] + np.random.default_rng(1).normal(0, 0.1, 150)
)


def fit_model(kind, window=WINDOW):
    parameters = kind.prepare(window, Layout.from_inputs(2))
    model = kind.create_model(parameters, SolverStats())
    model.sync_window(window)
    return model, parameters


@pytest.mark.parametrize("epsilon", [0.5, 1e-2, 1e-4])
def test_a_sample_joins_the_basis_if_it_is_far_from_the_span_of_those_before(epsilon):
    points = np.repeat(POINTS[:75], 2, axis=0)
    matrix, expected = compute_rbf_kernel(points, points, 3), [0]
    for row in range(1, len(points)):
        column = matrix[expected, row]
        if 1 - column @ np.linalg.solve(matrix[np.ix_(expected, expected)], column) >= epsilon:
            expected.append(row)
    assert select_basis(Rbf(3), points, epsilon, 150).tolist() == expected


def test_a_linear_kernel_needs_one_sample_for_each_feature():
    assert len(select_basis(Linear(1), POINTS, 1e-12, 150)) == 2


@pytest.mark.parametrize("features", [2, 400])
@pytest.mark.parametrize("most", [1, 5, 30])
def test_epsilon_is_raised_until_the_basis_just_fits(most, features):
    points, kernel = np.random.default_rng(0).normal(size=(150, features)), Rbf(2 * features)
    chosen, epsilon = select_bounded_basis(kernel, points, 1e-6, most)
    assert chosen.tolist() == select_basis(kernel, points, epsilon, 150).tolist()
    assert 0.75 * most <= len(chosen) <= most


def test_igg3_keeps_then_shrinks_then_rejects():
    weights = compute_igg3_weights(np.array([0, 1.5, 2, 3, 1e9]), 1.5, 3)
    np.testing.assert_allclose(weights, [1, 1, (1.5 / 2) * (1 / 1.5) ** 2, 0, 0])


def test_with_every_sample_in_the_basis_and_no_weights_it_is_the_full_model():
    model, parameters = fit_model(SparseRobust(penalty=10, sigma2=0.5, epsilon=1e-12, robust=False))
    points = parameters.scaling.apply(POINTS)
    query = np.array([0.3, -0.2])
    column = compute_rbf_kernel(parameters.scaling.apply(query)[None], points, 0.5)[0]
    expected = predict_dense(compute_rbf_kernel(points, points, 0.5), 0.1, WINDOW.y, column)
    assert model.predict(query, 0).value == pytest.approx(expected, abs=1e-6)


def test_the_fit_solves_the_weighted_problem_and_its_weights_are_stable():
    y = WINDOW.y + 5 * (WINDOW.keys % 15 == 0)
    model, parameters = fit_model(
        SparseRobust(penalty=50, sigma2=4, epsilon=0.01), replace(WINDOW, y=y)
    )
    basis, weights = np.array(parameters.basis), model.system.weights
    design = np.column_stack(
        [np.ones(150), compute_rbf_kernel(parameters.scaling.apply(POINTS), basis, 4)]
    )
    penalty = np.pad(compute_rbf_kernel(basis, basis, 4) / 50, (1, 0))
    hat = design @ np.linalg.solve(design.T * weights @ design + penalty, design.T * weights)
    estimate = model.predict(POINTS[7], 0)
    assert estimate.value == pytest.approx(hat[7] @ y, abs=1e-6)
    np.testing.assert_allclose(estimate.influence, hat[7], atol=1e-6)
    sizes = np.abs(y - hat @ y)
    assert (
        np.abs(compute_igg3_weights(sizes / (1.4826 * np.median(sizes)), 1.5, 3) - weights).mean()
        < 0.01
    )
    assert not weights[::15].any()
    assert model.get_sizes() == {"basis": len(basis), "rejected": (weights == 0).sum()}
    assert len(basis) < 150 / 4


@pytest.mark.parametrize("seed", range(3))
def test_with_a_tenth_of_results_wrong_it_halves_the_plain_models_error(seed):
    training, truth = simulate_sinc_with_outliers(seed)
    assert compute_tuned_rmse(SparseRobust(), training, truth) < 0.5 * compute_tuned_rmse(
        Global(), training, truth
    )


def test_time_series_excursion_keeps_its_weight_and_spike_is_downweighted():
    y = WINDOW.y + 10
    y[60:66] += 6
    y[100] *= 10
    kind, window = SparseRobust(penalty=10, sigma2=8), replace(WINDOW, y=y)
    model = kind.create_model(
        kind.prepare(window, Layout.from_inputs(2, ordered=True)), SolverStats()
    )
    model.sync_window(window)
    assert np.median(model.system.weights[60:66]) == 1
    assert not fit_model(kind, window)[0].system.weights[60:66].any()  # as a calibration would
    assert model.system.weights[100] == 0


def test_limits_in_the_wrong_order_are_rejected_by_name():
    with pytest.raises(ParameterError, match=r"^k1 must be above k0"):
        SparseRobust(k0=3, k1=2)
