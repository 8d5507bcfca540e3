from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.stats import multivariate_normal

from tapcast_solvers.models.auto import Auto
from tapcast_solvers.models.auto.search import FIRST_STEP, Objective, SearchSpace
from tapcast_solvers.samples import Layout, Samples
from tapcast_solvers.tuning.acceptance import Incumbent, propose
from tapcast_solvers.tuning.forecast_loss import WindowForecasts
from tapcast_solvers.tuning.schedule import is_tuning_due

COUNT = 130  # more than one block
LAYOUT = Layout.from_inputs(2, ordered=True, gap=4.0)


@pytest.fixture
def system():
    random = np.random.default_rng(0)
    roots = random.normal(size=(COUNT, 20))
    return roots @ roots.T / 20 + np.eye(COUNT), random.normal(size=COUNT)


@pytest.fixture
def samples():
    random = np.random.default_rng(0)
    x = random.normal(size=(COUNT, 2))
    return Samples.from_arrays(x, np.exp(x[:, 0] / 2 + 0.1 * random.normal(size=COUNT)))


def test_forecast_errors_match_dense_solves(system):
    matrix, y = system
    available_counts = np.maximum(np.arange(COUNT) - 7, 0)
    errors, variances = WindowForecasts(matrix.copy(), y).compute_errors(available_counts)
    for row, stop in enumerate(available_counts):
        weights = np.linalg.solve(matrix[:stop, :stop], matrix[:stop, row])
        assert errors[row] == pytest.approx(y[row] - weights @ y[:stop])
        assert variances[row] == pytest.approx(matrix[row, row] - weights @ matrix[:stop, row])


def test_one_step_ahead_with_normal_errors_the_loss_is_the_evidence(system):
    matrix, y = system
    loss = WindowForecasts(matrix.copy(), y).compute_loss(np.arange(COUNT), degrees_of_freedom=1e9)
    evidence = multivariate_normal(cov=matrix).logpdf(y)
    assert loss.value == pytest.approx(-evidence - COUNT / 2 * np.log(2 * np.pi))


def test_gradient_matches_finite_differences(samples):
    x = samples.x.copy()
    x[::9, 0] = np.nan
    samples = replace(samples, x=x)
    space = SearchSpace(samples, LAYOUT)
    objective = Objective(space, samples, np.maximum(np.arange(COUNT) - 3, 0))
    position = np.random.default_rng(1).normal(0, 0.3, len(space.origin))
    ahead, behind = (
        approx_fprime(position, lambda at: objective(at)[0], step) for step in (0.01, -0.01)
    )
    gradient = objective(position)[1] / FIRST_STEP
    np.testing.assert_allclose(gradient, (ahead + behind) / 2, rtol=0.02, atol=0.05)


@dataclass(frozen=True)
class FixedParametersKind(Auto):
    """A kind whose `tune` returns `tuned_parameters` and records the samples that it receives."""

    tuned_parameters: object
    received_keys: list

    def tune(self, window, layout, start):
        self.received_keys.extend(window.keys)
        return self.tuned_parameters


@pytest.fixture
def good_and_bad(samples):
    good = Auto().tune(samples, LAYOUT, None)
    return good, replace(good, noise=1e3)


def test_better_parameters_are_accepted_on_holdout_results(samples, good_and_bad):
    good, bad = good_and_bad
    kind = FixedParametersKind(good, [])
    proposal = propose(kind, samples, LAYOUT, Incumbent(bad, samples, LAYOUT))
    assert (proposal.parameters, proposal.converged) == (good, False)
    assert max(kind.received_keys) < COUNT - 10


def test_worse_parameters_are_rejected(samples, good_and_bad):
    good, bad = good_and_bad
    proposal = propose(
        FixedParametersKind(bad, []), samples, LAYOUT, Incumbent(good, samples, LAYOUT)
    )
    assert (proposal.parameters, proposal.converged) == (None, True)


def test_run_without_change_has_converged(samples, good_and_bad):
    good, _ = good_and_bad
    assert propose(
        FixedParametersKind(good, []), samples, LAYOUT, Incumbent(good, samples, LAYOUT)
    ).converged


@pytest.mark.parametrize(
    ("tuned_at", "converged_run_count", "next_run"),
    [(0, 0, 16), (100, 0, 150), (100, 5, 150), (5000, 0, 5300), (5000, 1, 5600), (5000, 99, 6200)],
)
def test_tuning_backs_off_with_result_count_and_convergence(
    tuned_at, converged_run_count, next_run
):
    assert not is_tuning_due(tuned_at, next_run - 1, converged_run_count)
    assert is_tuning_due(tuned_at, next_run, converged_run_count)
