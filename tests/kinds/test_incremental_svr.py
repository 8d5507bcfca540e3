import numpy as np
import pytest
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.svm import SVR

from tapcast_solvers.contract import SolverStats
from tapcast_solvers.linalg import active_set
from tapcast_solvers.models.incremental_svr import IncrementalSvr
from tapcast_solvers.samples import Layout, Samples

PEER_KERNELS = {"rbf": "rbf", "linear": "linear", "polynomial": "poly"}


def generate_problem(seed, count=120):
    """Generate a problem, often with repeated rows, tied results or an empty margin set."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, rng.integers(1, 5)))
    if rng.random() < 0.5:
        x = x.round() + rng.choice([0, 1e-9, 1e-4]) * x
    y = np.sin(x[:, 0]) + rng.choice([0, 0.1, 1]) * rng.normal(size=count)
    kind = IncrementalSvr(
        penalty=float(rng.choice([0.001, 0.1, 1, 30])),
        sigma2=float(rng.choice([0.36, 4, 100])),
        epsilon=float(rng.choice([0, 0.01, 0.3, 5])),
        kernel=str(rng.choice(["rbf", "rbf", "linear", "polynomial"])),
    )
    return kind, Samples.from_arrays(x, y.round() if rng.random() < 0.3 else y), rng


def fit_model(kind, samples):
    stats = SolverStats()
    parameters = kind.prepare(samples, Layout.from_inputs(samples.x.shape[1]))
    return kind.create_model(parameters, stats), parameters.scaling.apply(samples.x), stats


def compute_kernel_matrix(kind, a, b):
    if kind.kernel == "linear":
        return a @ b.T / kind.sigma2
    settings = {"gamma": 1 / kind.sigma2, "degree": 2, "coef0": 1}
    return pairwise_kernels(a, b, PEER_KERNELS[kind.kernel], filter_params=True, **settings)


def assert_kkt(kind, model, points, y):
    occupied = model.svr.occupied
    keys, beta = model.svr.keys[occupied], model.svr.coefficients[occupied]
    residuals = (
        y[keys] - model.svr.bias - compute_kernel_matrix(kind, points[keys], points[keys]) @ beta
    )
    outside, inside = beta == 0, np.abs(beta) == kind.penalty
    beyond = np.where(outside, np.abs(residuals), residuals * np.sign(beta)) - kind.epsilon
    assert abs(beta.sum()) < 1e-8
    assert (np.abs(beta) <= kind.penalty).all()
    assert (beyond[~inside] < 1e-6).all()
    assert (beyond[~outside] > -1e-6).all()
    margin = len(beta) - outside.sum() - inside.sum()
    assert model.get_sizes() == {"outside": outside.sum(), "margin": margin, "inside": inside.sum()}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_any_sequence_of_additions_and_removals_matches_libsvm(seed):
    kind, samples, rng = generate_problem(seed)
    model, points, stats = fit_model(kind, samples)
    occupied = np.zeros(len(samples), dtype=bool)
    for _ in range(100):
        changed = rng.choice(len(samples), rng.integers(1, 4))
        occupied[changed] = rng.random(len(changed)) < 0.6
        if occupied.any():
            model.sync_window(samples[occupied])
            assert_kkt(kind, model, points, samples.y)
    assert stats.fallbacks == 0
    assert stats.updates > 20 * stats.rebuilds
    peer = SVR(kernel="precomputed", C=kind.penalty, epsilon=kind.epsilon, tol=1e-6)
    peer.fit(compute_kernel_matrix(kind, points[occupied], points[occupied]), samples.y[occupied])
    expected = peer.predict(compute_kernel_matrix(kind, points, points[occupied]))
    np.testing.assert_allclose([model.predict(x, 0).value for x in samples.x], expected, atol=1e-3)


@pytest.fixture
def fitted():
    x = np.random.default_rng(0).normal(size=(61, 2))
    samples = Samples.from_arrays(x, np.sin(x[:, 0]) + x[:, 1])
    model, _, stats = fit_model(IncrementalSvr(penalty=10, sigma2=4, epsilon=0.1), samples)
    model.sync_window(samples[:60])
    return model, samples, stats


@pytest.mark.parametrize(("residual", "untouched"), [(0.09, 1), (-0.09, 1), (0.11, 0)])
def test_a_sample_within_the_tube_changes_nothing_and_is_counted(fitted, residual, untouched):
    model, samples, stats = fitted
    samples.y[60] = model.predict(samples.x[60], 0).value + residual
    coefficients, steps = model.svr.coefficients.copy(), stats.iterations
    model.sync_window(samples)
    assert stats.untouched == untouched
    assert (stats.iterations == steps) == bool(untouched)
    assert np.array_equal(model.svr.coefficients[:60], coefficients) == bool(untouched)


def test_influence_is_how_the_value_moves_with_each_result(fitted):
    model, samples, _ = fitted
    before = model.predict(samples.x[60], 0)
    nudges = 1e-5 * np.random.default_rng(1).normal(size=60)
    model.fit(Samples.from_arrays(samples.x[:60], samples.y[:60] + nudges))
    moved = model.predict(samples.x[60], 0).value - before.value
    assert moved == pytest.approx(before.influence @ nudges[before.keys], rel=0.01)


def test_outlier_influence_is_bounded_and_vanishes_on_removal(fitted):
    model, samples, _ = fitted
    query, values = samples.x[60], []
    clean = model.predict(query, 0).value
    for wrong in (100, 1e20):
        samples.y[60] = wrong
        model.sync_window(samples)
        values.append(model.predict(query, 0).value)
        model.sync_window(samples[:60])
        assert model.predict(query, 0).value == pytest.approx(clean, abs=1e-5)
    assert values[1] == pytest.approx(values[0], abs=1e-5)


def test_round_limit_counts_a_fallback_and_still_predicts(fitted, monkeypatch):
    model, samples, stats = fitted
    monkeypatch.setattr(active_set, "TOLERANCE", -1e9)
    monkeypatch.setattr(active_set, "MAX_ROUNDS_PER_SAMPLE", 2)
    model.sync_window(samples)
    assert stats.fallbacks == 2
    assert model.predict(samples.x[60], 0).value == pytest.approx(samples.y[60], abs=0.2)
