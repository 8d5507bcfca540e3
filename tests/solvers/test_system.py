import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from tapcast_solvers.contract import SolverStats
from tapcast_solvers.linalg import saddle
from tapcast_solvers.linalg.kernels import Rbf
from tapcast_solvers.linalg.solvers import SOLVERS
from tapcast_solvers.linalg.system import NOISE_FLOOR, SlidingSystem
from tests.support.dense import compute_rbf_kernel, predict_dense

NONE = np.zeros(0, dtype=np.int64)


class RoughKernel:
    """Linear, Matérn 3/2 and a drift in the last column, which is time."""

    def __call__(self, a, b):
        distance = cdist(a[:, :-1], b[:, :-1]) / 3
        drift = np.exp(-np.abs(a[:, -1:] - b[:, -1]) / 5)
        return 0.1 * a[:, :-1] @ b[:, :-1].T + (1 + distance) * np.exp(-distance) + 0.1 * drift

    def compute_diagonal(self, a):
        return 0.1 * np.square(a[:, :-1]).sum(axis=1) + 1.1


@pytest.fixture(params=["double", "single"])
def precision(request, monkeypatch):
    """Large systems iterate in single precision."""
    if request.param == "single":
        monkeypatch.setattr(saddle, "LARGE_SYSTEM_SIZE", 0)
    return request.param


def generate_samples(count, seed=0):
    """Every fifth row repeats the one before it, with a different target."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 4))
    x[4::5] = x[3:-1:5]
    return np.arange(count), x, 50 + np.sin(x[:, 0]) + x[:, 1] + 0.1 * rng.normal(size=count)


def fit_system(kernel, keys, x, y, noise, *solver):
    stats = SolverStats()
    system = SlidingSystem(kernel, stats, *solver)
    system.fit(keys, x, y, noise)
    return system, stats


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("orders", [1, 12])
def test_each_solver_matches_a_dense_solve_unaided(solver, orders, precision):
    keys, x, y = generate_samples(450 if orders == 1 else 200)
    system, stats = fit_system(Rbf(8), keys, x, y, 0.1, solver)
    rng = np.random.default_rng(1)
    for query in rng.normal(size=(3, 4)):
        noise = 0.1 * 10 ** rng.uniform(0, orders, len(y))
        result = system.solve(query, noise - 0.1)
        expected = predict_dense(
            compute_rbf_kernel(x, x, 8), noise, y, compute_rbf_kernel(query[None], x, 8)[0]
        )
        assert result.value == pytest.approx(expected, abs=5e-7 * y.std())
        assert result.influence @ y == pytest.approx(expected, rel=1e-6)
    assert (stats.solves, stats.fallbacks) == (3, 0)


@pytest.mark.parametrize("noise", [1e-5, 1e-2, 1])
def test_a_rough_kernel_with_local_weights_and_outliers_takes_few_iterations(noise, precision):
    keys, x, y = generate_samples(640)
    x = np.column_stack([x, keys])
    system, stats = fit_system(RoughKernel(), keys[:600], x[:600], y[:600], noise)
    rng = np.random.default_rng(2)
    for new in range(600, 640):
        row = slice(new, new + 1)
        extra = noise * rng.uniform(0, 9, 600) + 1e4 * (rng.random(600) < 0.02)
        result = system.solve(x[new], extra)
        if new % 10 == 9:
            window_rows = x[system.keys]
            matrix, column = (
                RoughKernel()(window_rows, window_rows),
                RoughKernel()(x[row], window_rows)[0],
            )
            expected = predict_dense(matrix, noise + extra, y[system.keys], column)
            assert result.value == pytest.approx(expected, abs=5e-7 * y.std())
            w = result.influence
            variance = RoughKernel().compute_diagonal(x[row])[0] - 2 * w @ column + w @ matrix @ w
            assert result.variance == pytest.approx(variance + (noise + extra) @ w**2, rel=1e-6)
        assert system.update(keys[row], x[row], y[row], noise, keys[new - 600 : new - 599])
    assert (stats.fallbacks, stats.rebuilds, stats.updates) == (0, 1, 80)
    assert 40 < stats.iterations < 40 * {"double": 25, "single": 30}[precision]


@pytest.mark.slow
@pytest.mark.parametrize("noise", [NOISE_FLOOR, 1e-3, 1])
@pytest.mark.parametrize("sigma2", [0.1, 8, 500])
def test_a_large_system_is_exact_as_it_grows_and_slides(noise, sigma2):
    size, rng = saddle.LARGE_SYSTEM_SIZE, np.random.default_rng(3)
    keys, x, y = generate_samples(size + 21)
    system, _ = fit_system(Rbf(sigma2), keys[: size - 1], x[: size - 1], y[: size - 1], noise)
    for start, stop, leaving in (size - 1, size, 0), (size, size + 20, 3):
        new = slice(start, stop)
        assert system.update(keys[new], x[new], y[new], noise, keys[:leaving])
        window_rows, extra = x[system.keys], noise * rng.uniform(0, 2, len(system.keys))
        column = compute_rbf_kernel(x[-1:], window_rows, sigma2)[0]
        expected = predict_dense(
            compute_rbf_kernel(window_rows, window_rows, sigma2),
            noise + extra,
            y[system.keys],
            column,
        )
        assert system.solve(x[-1], extra).value == pytest.approx(expected, abs=5e-7 * y.std())


def test_a_solve_that_fails_falls_back_and_is_counted():
    keys, x, y = generate_samples(300)
    system, stats = fit_system(Rbf(8), keys, x, y, 1e-6, "minres")
    expected = predict_dense(
        compute_rbf_kernel(x, x, 8), 1e-6, y, compute_rbf_kernel(x[:1] + 0.3, x, 8)[0]
    )
    assert system.solve(x[0] + 0.3).value == pytest.approx(expected, abs=1e-6 * y.std())
    assert stats.fallbacks == 1


def test_corrupt_inverse_gives_correct_result_and_is_rebuilt_at_next_update(precision):
    keys, x, y = generate_samples(51)
    system, stats = fit_system(Rbf(8), keys[:50], x[:50], y[:50], 0.1)
    inverse = system._saddle.inverse
    inverse.lower[np.tril_indices(inverse.size)] *= 1.5
    expected = predict_dense(
        compute_rbf_kernel(x[:50], x[:50], 8), 0.1, y[:50], compute_rbf_kernel(x[50:], x[:50], 8)[0]
    )
    assert system.solve(x[50]).value == pytest.approx(expected, abs=1e-9)
    system.update(keys[50:], x[50:], y[50:], 0.1, keys[:1])
    system.solve(x[0])
    assert (stats.fallbacks, stats.rebuilds) == (1, 2)


@pytest.mark.parametrize("outlier", [1e3, 1e15])
def test_removed_outlier_target_leaves_no_rounding_error(outlier):
    keys, x, y = generate_samples(60)
    y[40] = outlier
    system, _ = fit_system(Rbf(8), keys[:40], x[:40], y[:40], 0.1)
    for new in range(40, 60):
        row, leaving = slice(new, new + 1), keys[[40 if new == 45 else new - 40]]
        assert system.update(keys[row], x[row], y[row], 0.1, leaving)
        window_rows, (bias, alpha) = x[system.keys], system.compute_coefficients()
        column = compute_rbf_kernel(x[:1], window_rows, 8)[0]
        expected = predict_dense(
            compute_rbf_kernel(window_rows, window_rows, 8), 0.1, y[system.keys], column
        )
        assert bias + column @ alpha == pytest.approx(expected, abs=1e-9 * system.target_std)


@pytest.mark.slow
def test_50_000_slides_with_duplicates_and_the_least_noise_stay_exact():
    size, slides = 30, 50_000
    keys, x, y = generate_samples(size + slides + 1)
    system, stats = fit_system(Rbf(30), keys[:size], x[:size], y[:size], 0.0)
    for new in range(size, size + slides):
        row, window_rows = slice(new, new + 1), slice(new + 1 - size, new + 1)
        assert system.update(keys[row], x[row], y[row], 0.0, keys[row] - size)
        if new % 250 == 0:
            column = compute_rbf_kernel(x[new + 1][None], x[window_rows], 30)[0]
            expected = predict_dense(
                compute_rbf_kernel(x[window_rows], x[window_rows], 30),
                NOISE_FLOOR,
                y[window_rows],
                column,
            )
            assert abs(system.solve(x[new + 1]).value - expected) < 1e-6 * y.std()
    assert stats.rebuilds < slides / 20


@pytest.mark.parametrize("seed", range(4))
def test_any_mix_of_additions_and_removals_matches_refitting_without_each_sample(seed):
    rng = np.random.default_rng(seed)
    keys, x, y = generate_samples(400, seed)
    noise = rng.uniform(0.01, 1, 400)
    system, stats = fit_system(Rbf(4), keys[:1], x[:1], y[:1], noise[:1])
    window_keys, unused = {0}, 1
    for _ in range(100):
        added = keys[unused : unused + rng.integers(3)]
        removed = rng.permutation(sorted(window_keys))[
            : min(rng.choice([0, 0, 1, 2]), len(window_keys) - 1)
        ]
        assert system.update(added, x[added], y[added], noise[added], removed)
        window_keys, unused = window_keys - set(removed) | set(added), unused + len(added)
    assert sorted(system.keys) == sorted(window_keys)
    assert stats.rebuilds == 1
    residuals, variances = system.compute_leave_one_out()
    for slot, key in enumerate(system.keys):
        rest = np.delete(system.keys, slot)
        matrix, column = (
            compute_rbf_kernel(x[rest], x[rest], 4),
            compute_rbf_kernel(x[key][None], x[rest], 4)[0],
        )
        assert y[key] - residuals[slot] == pytest.approx(
            predict_dense(matrix, noise[rest], y[rest], column), abs=1e-9
        )
        other, _ = fit_system(Rbf(4), rest, x[rest], y[rest], noise[rest])
        assert variances[slot] == pytest.approx(other.solve(x[key]).variance + noise[key])
        assert system.get_inverse_column(slot) @ system.y == pytest.approx(
            residuals[slot] / variances[slot], abs=1e-8
        )


def test_rounding_does_not_build_up_under_a_nearly_flat_kernel():
    keys, x, y = generate_samples(500)
    system, stats = fit_system(Rbf(5000), keys[:300], x[:300], y[:300], 1e-3)
    for row in keys[300:, None]:
        system.update(row, x[row], y[row], 1e-3, row - 300)
    assert stats.rebuilds == 1


def test_a_bulk_change_is_left_to_fit():
    keys, x, y = generate_samples(100)
    system, _ = fit_system(Rbf(4), keys[:50], x[:50], y[:50], 0.1)
    assert not system.update(keys[50:], x[50:], y[50:], 0.1, NONE)
    assert len(system.keys) == 50


def test_memory_is_two_matrices_and_a_slide_or_query_makes_no_third():
    keys, x, y = generate_samples(801)
    tracemalloc.start()
    system, _ = fit_system(Rbf(36), keys[:800], x[:800], y[:800], 1.0)
    system.update(keys[800:], x[800:], y[800:], 1.0, keys[:1])
    system.solve(x[0], np.linspace(0, 1, 800))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 18 * 800**2


def test_a_system_holds_eight_bytes_for_each_pair_of_samples():
    count, rng = 400, np.random.default_rng(0)
    points, y = rng.normal(size=(count, 2)), rng.normal(size=count)
    system = SlidingSystem(Rbf(4.0), SolverStats())
    tracemalloc.start()
    system.fit(np.arange(count), points, y, 0.1)
    allocated_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 8 * count**2 < allocated_bytes < 9 * count**2
