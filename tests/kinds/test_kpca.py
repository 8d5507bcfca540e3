import numpy as np
import pytest
from sklearn.decomposition import KernelPCA

from tapcast_solvers.contract import ParameterError, SolverStats
from tapcast_solvers.linalg.components import KernelComponents
from tapcast_solvers.linalg.kernels import Rbf, Sigmoid
from tapcast_solvers.metrics import compute_rmse
from tapcast_solvers.models.kpca import Kpca
from tapcast_solvers.models.lssvr import Global
from tapcast_solvers.samples import Layout, Samples
from tests.support.dense import compute_rbf_kernel, predict_dense
from tests.support.reference_problems import (
    compute_kernel_pca_difference,
    compute_tuned_rmse,
    simulate_mackey_glass,
)

POINTS = np.random.default_rng(0).normal(size=(100, 4))
SAMPLES = Samples.from_arrays(POINTS, np.sin(POINTS[:, 0]) + POINTS[:, 1])


@pytest.mark.parametrize("kernel", ["rbf", "polynomial", "sigmoid"])
def test_scores_match_scikit_learn_up_to_sign(kernel):
    assert compute_kernel_pca_difference(kernel, POINTS[:80], POINTS) < 1e-9


def test_share_selects_minimum_components_for_the_variance_fraction():
    variances = KernelPCA(kernel="rbf", gamma=1 / 8).fit(POINTS).eigenvalues_ / len(POINTS)
    retained_variances = KernelComponents(Rbf(8), POINTS, variance_fraction=0.9).variances
    np.testing.assert_allclose(retained_variances, variances[: len(retained_variances)])
    assert retained_variances[:-1].sum() < 0.9 * variances.sum() <= retained_variances.sum()


def test_components_with_negative_eigenvalues_are_dropped():
    centring = np.eye(100) - 1 / 100
    values = np.linalg.eigvalsh(centring @ np.tanh(1 + POINTS @ POINTS.T) @ centring)
    assert values.min() < -1
    retained_variances = KernelComponents(Sigmoid(1), POINTS, count=100).variances * 100
    np.testing.assert_allclose(retained_variances, values[values > 1e-9][::-1])


def test_the_model_is_an_lssvr_on_the_scores():
    kind = Kpca(penalty=20, sigma2=8, components=10)
    parameters = kind.prepare(SAMPLES[:99], Layout.from_inputs(4))
    model = kind.create_model(parameters, SolverStats())
    model.sync_window(SAMPLES[:99])
    points = (POINTS - POINTS[:99].mean(axis=0)) / POINTS[:99].std(axis=0, ddof=1)
    scores = KernelPCA(10, kernel="rbf", gamma=1 / 8).fit(points[:99]).transform(points)
    scores *= np.sqrt(points[:99].var(axis=0).sum() / scores[:99].var(axis=0).sum())
    matrix = compute_rbf_kernel(scores, scores, 8)
    expected = predict_dense(matrix[:99, :99], 1 / 20, SAMPLES.y[:99], matrix[99, :99])
    assert model.predict(POINTS[99], 0).value == pytest.approx(expected, abs=1e-6)
    assert model.get_sizes() == {"components": 10}


@pytest.mark.parametrize("kernel", Kpca.kernels)
def test_every_kernel_learns_from_a_few_landmarks(kernel):
    kind = Kpca(kernel=kernel, max_landmarks=40)
    assert len(kind.prepare(SAMPLES, Layout.from_inputs(4)).landmarks) == 40
    assert compute_tuned_rmse(kind, SAMPLES[:80], SAMPLES[80:]) < 0.4 * SAMPLES.y.std()


@pytest.mark.slow
@pytest.mark.parametrize("noise", [0, 0.2])
def test_it_predicts_mackey_glass_about_as_well_as_the_plain_model(noise):
    training, truth = simulate_mackey_glass(noise, count=250)
    kpca_rmse, plain = (
        compute_tuned_rmse(kind, training, truth, gap=6) for kind in (Kpca(), Global())
    )
    assert kpca_rmse < min(1.1 * plain, 0.5 * compute_rmse(truth.y, truth.x[:, 0]))


@pytest.mark.parametrize(
    ("settings", "name"),
    [({"components": 5, "share": 0.9}, "share"), ({"components": 301}, "components")],
)
def test_conflicting_settings_are_rejected_by_name(settings, name):
    with pytest.raises(ParameterError, match=f"^{name}"):
        Kpca(**settings)
