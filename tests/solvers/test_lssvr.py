from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics.pairwise import linear_kernel, polynomial_kernel, rbf_kernel, sigmoid_kernel

from tapcast_solvers.contract import SolverStats
from tapcast_solvers.linalg.kernels import make_kernel
from tapcast_solvers.metrics import compute_rmse
from tapcast_solvers.models.common.scaling import Scaling
from tapcast_solvers.models.lssvr import Global, Local
from tapcast_solvers.samples import NO_INPUT, Layout, Samples
from tests.support.data import require_real_data
from tests.support.dense import compute_rbf_kernel, predict_dense

REFERENCES = {
    "rbf": lambda a, b: rbf_kernel(a, b, gamma=1 / 4),
    "linear": lambda a, b: linear_kernel(a, b) / 4,
    "polynomial": lambda a, b: polynomial_kernel(a, b, degree=3, gamma=1 / 4),
    "sigmoid": lambda a, b: sigmoid_kernel(a, b, gamma=1 / 4),
}


def fit_model(kind, window, stats=None):
    model = kind.create_model(
        kind.prepare(window, Layout.from_inputs(window.x.shape[1])), stats or SolverStats()
    )
    model.sync_window(window)
    return model


def standardize(x, count):
    return (x - x[:count].mean(axis=0)) / x[:count].std(axis=0, ddof=1)


@pytest.mark.parametrize("name", REFERENCES)
def test_kernels_match_scikit_learn(name):
    x = np.random.default_rng(0).normal(size=(9, 3))
    kernel, expected = make_kernel(name, 4, degree=3), REFERENCES[name](x, x)
    np.testing.assert_allclose(kernel(x[:4], x), expected[:4])
    np.testing.assert_allclose(kernel.compute_diagonal(x), expected.diagonal())


@pytest.mark.parametrize("kernel", ["rbf", "linear", "polynomial"])
@pytest.mark.parametrize("kind", [Global, Local])
def test_predictions_match_the_equations(kind, kernel):
    x = np.random.default_rng(0).normal(100, 7, size=(61, 3))
    y, z = np.sin(x[:60, 0] / 7), standardize(x, 60)
    model = fit_model(
        kind(penalty=20, sigma2=4, kernel=kernel, degree=3), Samples.from_arrays(x[:60], y)
    )
    matrix = REFERENCES[kernel](z, z[:60])
    weights = np.maximum(compute_rbf_kernel(z[60:], z[:60], 4)[0], 1e-6) if kind is Local else 1
    expected = predict_dense(matrix[:60], 1 / (20 * weights), y, matrix[60])
    assert model.predict(x[60], 0).value == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize(("penalty", "sigma2"), [(1, 36), (1e4, 36), (100, 3), (10, 0.3)])
def test_sliding_local_predictions_on_furnace_data_match_a_dense_solve(penalty, sigma2):
    path = require_real_data("cases/furnace-2021.csv")
    table = np.loadtxt(path, delimiter=",", skiprows=1, usecols=[2, 4, 9, 16, 18, 19, 20])
    samples, z = Samples.from_arrays(table[:, :6], table[:, 6]), standardize(table[:, :6], 908)
    stats = SolverStats()
    model = fit_model(Local(penalty=penalty, sigma2=sigma2), samples[:908], stats)
    for new in range(913, 933, 5):
        window_rows = slice(new - 908, new)
        model.sync_window(samples[window_rows])
        column = compute_rbf_kernel(z[new][None], z[window_rows], sigma2)[0]
        noise = 1 / (penalty * np.maximum(column, 1e-6))
        expected = predict_dense(
            compute_rbf_kernel(z[window_rows], z[window_rows], sigma2),
            noise,
            samples.y[window_rows],
            column,
        )
        assert abs(model.predict(samples.x[new], 0).value - expected) < 5e-7 * samples.y.std()
    assert (stats.rebuilds, stats.fallbacks) == (1, 0)


def test_colorimetry_gives_the_known_answer():
    table = np.loadtxt(require_real_data("cases/colorimetry.csv"), delimiter=",", skiprows=1)
    samples = Samples.from_arrays(table[:, 1:4], table[:, 0])
    held_out = np.isin(samples.keys + 1, [2, 6, 11, 13, 19, 24])
    model = fit_model(Global(penalty=10.4, sigma2=0.6), samples[~held_out])
    values = np.array([model.predict(x, 0).value for x in samples.x])
    assert round(compute_rmse(samples.y[held_out], values[held_out]), 3) == 2.703
    assert round(compute_rmse(samples.y, values), 3) == 2.796


def test_only_unset_settings_are_searched():
    x = np.random.default_rng(0).normal(size=(40, 2))
    window, layout = Samples.from_arrays(x, np.sin(x[:, 0])), Layout.from_inputs(2)
    half = Global(penalty=7)
    assert half.is_tunable
    assert half.tune(window, layout, None).penalty == 7
    assert half.tune(window, layout, None).sigma2 != half.prepare(window, layout).sigma2
    assert not replace(half, sigma2=3).is_tunable


class RampHistory:
    """One query whose two inputs stand at 10 and 20, and rise by 1 a step."""

    def get_values_at(self, ages):
        return (np.array([10, 20]) - ages[:, None])[None]

    def get_results(self, count):
        return -np.arange(1.0, count + 1)[None], np.zeros((1, count))


@pytest.mark.parametrize(
    ("settings", "features", "inputs"),
    [
        ({"lags": 0}, [10, 20], [0, 1]),
        ({"lags": 0, "result_lags": 2}, [10, 20, -1, -2], [0, 1, NO_INPUT, NO_INPUT]),
        ({"lags": 1}, [10, 20, 9, 19, -1], [0, 1, 0, 1, NO_INPUT]),
    ],
)
def test_lag_features_are_as_their_layout_says(settings, features, inputs):
    kind = Local(**settings)
    assert kind.compute_features(RampHistory()).tolist() == [features]
    assert list(kind.build_layout(2, 0).inputs) == inputs
    assert len(kind.build_layout(2, 0).groups) == len(inputs)


def test_scaling_skips_missing_values_and_ignores_the_rounding_in_a_difference():
    level = np.array([1000, 1002, np.nan, 1004])
    rounding = np.array([1e-13, -1e-13, 0, 2e-13])
    layout = Layout(inputs=(0, 0, 1), groups=(0, 1, 0), ordered=True)
    scaling = Scaling.from_features(np.column_stack([level, rounding, rounding]), layout)
    assert scaling.apply(np.array([1006, 5, np.nan])) == pytest.approx([2, 0, 0])
    assert scaling.gain[2] > 0
    assert scaling.compute_missing_fraction(np.array([1, np.nan, np.nan])) == 0.5


@pytest.mark.parametrize("kernel", ["rbf", "linear", "polynomial"])
@pytest.mark.parametrize("sigma2", [1e-4, 1e12])
@pytest.mark.parametrize("penalty", [1e-12, 1e12])
@pytest.mark.parametrize("kind", [Global, Local])
@pytest.mark.filterwarnings("error")
def test_the_most_extreme_settings_still_slide_exactly(kind, penalty, sigma2, kernel):
    x = np.random.default_rng(0).standard_t(3, size=(60, 3))
    x[5::5] = x[4:-1:5]
    samples = Samples.from_arrays(x, np.sin(np.arange(60)))
    settings = kind(penalty=penalty, sigma2=sigma2, kernel=kernel, degree=5)
    parameters = settings.prepare(samples, Layout.from_inputs(3))
    sliding, fresh = (settings.create_model(parameters, SolverStats()) for _ in range(2))
    for new in range(1, 59):
        sliding.sync_window(samples[:new][-30:])
    fresh.sync_window(samples[28:58])
    estimate = sliding.predict(x[59], 0)
    assert estimate.value == pytest.approx(fresh.predict(x[59], 0).value, rel=1e-6, abs=1e-6)
    assert 0 < estimate.variance < np.inf
