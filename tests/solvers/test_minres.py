import numpy as np
import pytest

from tapcast_solvers.linalg.minres import solve_minres


def generate_indefinite_system(seed, size=40):
    rng = np.random.default_rng(seed)
    basis = np.linalg.qr(rng.normal(size=(size, size)))[0]
    eigenvalues = rng.uniform(0.5, 5, size) * rng.choice([-1, 1], size)
    return basis * eigenvalues @ basis.T, rng.uniform(0.2, 5, size), rng.normal(size=size)


@pytest.mark.parametrize("seed", range(5))
def test_solves_an_indefinite_system(seed):
    matrix, weights, rhs = generate_indefinite_system(seed)
    original_rhs = rhs.copy()
    solution = solve_minres(
        lambda v: (matrix @ v, v), lambda r: weights * r, original_rhs, 1e-11, 500
    )
    np.testing.assert_allclose(solution.x, np.linalg.solve(matrix, rhs), atol=1e-9)
    np.testing.assert_array_equal(original_rhs, rhs)


def test_returns_solution_transformed_by_second_product_output():
    matrix, _, rhs = generate_indefinite_system(0)
    solution = solve_minres(lambda v: (matrix @ v, v.cumsum()), np.copy, rhs, 1e-11, 500)
    np.testing.assert_allclose(solution.x, np.linalg.solve(matrix, rhs).cumsum(), atol=1e-9)


def test_stops_at_its_limit_and_reports_the_residual_there():
    matrix, weights, rhs = generate_indefinite_system(0)
    solution = solve_minres(lambda v: (matrix @ v, v), lambda r: weights * r, rhs, 0, 7)
    residual = rhs - matrix @ solution.x
    assert solution.iterations == 7
    assert solution.residual == pytest.approx(np.sqrt(residual @ (weights * residual)))


def test_an_exact_preconditioner_needs_one_iteration():
    diagonal = np.logspace(0, 8, 30)
    solution = solve_minres(
        lambda v: (diagonal * v, v), lambda r: r / diagonal, np.ones(30), 1e-12, 50
    )
    assert solution.iterations == 1
    np.testing.assert_allclose(solution.x, 1 / diagonal)


def test_zero_rhs_or_matrix_gives_zero():
    assert not solve_minres(lambda v: (v.copy(), v), np.copy, np.zeros(3), 0, 9).x.any()
    singular = solve_minres(lambda v: (0 * v, v), np.copy, np.ones(3), 1e-9, 9)
    assert not singular.x.any()
    assert singular.residual > 1
