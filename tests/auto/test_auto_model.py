from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

from tapcast_solvers.contract import Kind, SolverStats
from tapcast_solvers.metrics import compute_rmse
from tapcast_solvers.models.auto import Auto
from tapcast_solvers.models.auto.fallback import FADE_OUT_STEPS
from tapcast_solvers.models.auto.model import LOCALITY
from tapcast_solvers.models.auto.warp import Warp
from tapcast_solvers.samples import Layout, Samples

AUTO = Auto()
LAYOUT = Layout.from_inputs(3, ordered=True)
TRAINING_COUNT = 250


def simulate_plant(drift, noise):
    """Simulate a plant whose second input mostly repeats the first, and whose third has no
    effect.
    """
    shocks = np.random.default_rng(1).normal(size=(TRAINING_COUNT + 100, 5))
    x = shocks[:, :3].copy()
    x[:, 1] = x[:, 0] + 0.3 * x[:, 1]
    smooth_noise = lfilter([0.01], [1, -1.85, 0.86], shocks[:, 3])
    return Samples.from_arrays(
        x, 20 + 2 * x[:, 0] + np.sin(x[:, 0]) + drift * smooth_noise + noise * shocks[:, 4]
    )


@pytest.fixture(scope="module", params=[(0, 0.2), (5, 0.01)], ids=["noisy", "smooth"])
def tuned(request):
    samples = simulate_plant(*request.param)
    return samples, AUTO.tune(samples[:TRAINING_COUNT], LAYOUT, None)


def compute_forecasts(parameters, samples):
    """Forecast with the per-query model rather than the closed form."""
    return Kind.forecast(AUTO, parameters, samples, LAYOUT, len(samples) - TRAINING_COUNT)[0]


def fit_model(parameters, samples):
    model = AUTO.create_model(parameters, SolverStats())
    model.sync_window(samples[:TRAINING_COUNT])
    return model


def test_a_query_matches_a_dense_locally_weighted_solve():
    """Long enough after the last result for the fall-back to have faded."""
    samples = simulate_plant(1, 0.2)
    samples = replace(samples, t=samples.t + FADE_OUT_STEPS[1] * (samples.t >= TRAINING_COUNT))
    parameters = AUTO.prepare(samples[:TRAINING_COUNT], LAYOUT)
    parameters = replace(parameters, warp=parameters.warp.with_power(1.0))
    kernel, z = parameters.kernel, parameters.scaling.apply(samples.x[: TRAINING_COUNT + 1])
    squares = 3 * np.square(z[:, None] - z) @ kernel.radial
    apart = np.abs(samples.t[: TRAINING_COUNT + 1, None] - samples.t[: TRAINING_COUNT + 1])
    trend, quick, slow = (apart / time for time in kernel.drift_times)
    k = (
        (z * kernel.linear) @ z.T
        + kernel.height * (1 + np.sqrt(squares)) * np.exp(-np.sqrt(squares))
        + kernel.drifts[0] * (1 + trend) * np.exp(-trend)
        + kernel.drifts[1] * np.exp(-quick)
        + kernel.drifts[2] * np.exp(-slow)
    )
    weights = 1 - LOCALITY + LOCALITY * np.exp(-squares[-1, :-1] / squares[-1, :-1].mean())
    ones = np.ones((1, TRAINING_COUNT))
    saddle = np.block([[0, ones], [ones.T, k[:-1, :-1] + np.diag(parameters.noise / weights)]])
    bias, *alpha = np.linalg.solve(saddle, np.r_[0, samples.y[:TRAINING_COUNT]])

    estimate = fit_model(parameters, samples).predict(
        samples.x[TRAINING_COUNT], samples.t[TRAINING_COUNT]
    )

    assert estimate.value == pytest.approx(bias + k[-1, :-1] @ alpha, abs=1e-6 * samples.y.std())


@pytest.mark.slow
def test_tuning_beats_the_defaults(tuned):
    samples, parameters = tuned
    defaults = AUTO.prepare(samples[:TRAINING_COUNT], LAYOUT)
    actual = samples.y[TRAINING_COUNT:]
    model_error, plain = (
        compute_rmse(actual, compute_forecasts(item, samples)) for item in (parameters, defaults)
    )
    assert model_error < 0.95 * plain


def test_the_closed_form_is_near_the_local_forecasts(tuned):
    samples, parameters = tuned
    closed, local = (
        AUTO.forecast(parameters, samples, LAYOUT, 100)[0],
        compute_forecasts(parameters, samples),
    )
    assert compute_rmse(closed, local) < 0.25 * compute_rmse(samples.y[TRAINING_COUNT:], local)


@pytest.mark.slow
def test_wrong_results_cost_little_more_than_missing_ones(tuned):
    samples, parameters = tuned
    y, wrong = samples.y.copy(), np.array([40, 120, 200, 260, 290, 291, 320, 322])
    y[wrong] *= [10, 0.1, 10, 10, 10, 10, 0.1, 0.1]
    spoilt = replace(samples, y=y)
    errors = (
        compute_forecasts(AUTO.tune(spoilt[:TRAINING_COUNT], LAYOUT, None), spoilt)
        - samples.y[TRAINING_COUNT:]
    )
    true = ~np.isin(samples.keys, wrong)
    rest, count = samples[true], true[TRAINING_COUNT:].sum()
    without = Kind.forecast(AUTO, parameters, rest, LAYOUT, count)[0]
    assert compute_rmse(errors[true[TRAINING_COUNT:]], 0) < 1.3 * compute_rmse(
        without, rest.y[-count:]
    )


@pytest.mark.parametrize("size", [-8, 2, 30])
def test_a_real_step_is_followed_after_five_results(tuned, size):
    samples, parameters = tuned
    stepped = replace(samples, y=samples.y + size * (samples.t >= TRAINING_COUNT))
    errors = (compute_forecasts(parameters, stepped) - stepped.y[TRAINING_COUNT:])[5:]
    assert abs(errors[:5].mean()) < 0.15 * abs(size)
    # What is left of a step within two deviations of the noise is the drift terms' to follow.
    assert compute_rmse(errors, 0) < max(0.15 * abs(size), 2 * 0.2)


def test_transient_excursion_is_not_treated_as_a_step(tuned):
    samples, parameters = tuned
    y = samples.y.copy()
    y[TRAINING_COUNT : TRAINING_COUNT + 6] += 8
    errors = compute_forecasts(parameters, replace(samples, y=y)) - y[TRAINING_COUNT:]
    assert compute_rmse(errors[12:], 0) < 0.8


@pytest.mark.slow
def test_the_start_of_an_excursion_is_followed_at_once():
    samples = simulate_plant(5, 0.01)
    parameters, y = AUTO.tune(samples[:TRAINING_COUNT], LAYOUT, None), samples.y.copy()
    y[TRAINING_COUNT:] += 3  # tens of deviations, yet no slipped decimal point
    moved = compute_forecasts(parameters, replace(samples, y=y)) - compute_forecasts(
        parameters, samples
    )
    assert (moved[1:5] > 2).all()


@pytest.mark.parametrize("factor", [10, 0.1, 0, -1])
@pytest.mark.parametrize("run", [1, 2])
def test_decimal_shift_in_latest_results_is_ignored(tuned, factor, run):
    samples, parameters = tuned
    y = samples.y.copy()
    y[TRAINING_COUNT - run : TRAINING_COUNT] *= factor
    model = fit_model(parameters, replace(samples, y=y))
    assert model.predict(samples.x[TRAINING_COUNT], TRAINING_COUNT).value == pytest.approx(
        y[TRAINING_COUNT], abs=0.6
    )


def test_uninformative_inputs_fall_back_to_baselines():
    samples = simulate_plant(0, 0.2)
    parameters, y = AUTO.tune(samples[:120], LAYOUT, None), samples.y.copy()
    y[120:] = np.random.default_rng(3).normal(20, 0.5, len(y) - 120)
    samples = replace(samples, y=y)
    alone = compute_rmse(AUTO.forecast(parameters, samples, LAYOUT, 100)[0], y[TRAINING_COUNT:])
    assert (
        compute_rmse(compute_forecasts(parameters, samples), y[TRAINING_COUNT:])
        < 1.15 * 0.5
        < alone / 1.5
    )


@pytest.mark.slow
@pytest.mark.parametrize("walk", [False, True], ids=["noise", "random walk"])
def test_uninformative_inputs_match_the_ideal_baseline(walk):
    shocks = np.random.default_rng(4).normal(size=(TRAINING_COUNT + 100, 4))
    samples = Samples.from_arrays(
        shocks[:, :3], 100 + (shocks[:, 3].cumsum() if walk else shocks[:, 3])
    )
    predicted = compute_forecasts(AUTO.tune(samples[:TRAINING_COUNT], LAYOUT, None), samples)
    assert compute_rmse(predicted, samples.y[TRAINING_COUNT:]) < 1.03 * compute_rmse(
        shocks[TRAINING_COUNT:, 3], 0
    )


@pytest.mark.slow
def test_the_value_never_jumps_as_the_last_result_ages(tuned):
    samples, parameters = tuned
    model = fit_model(parameters, samples)
    values = [
        model.predict(np.ones(3), t).value
        for t in np.arange(TRAINING_COUNT, TRAINING_COUNT + 80, 0.1)
    ]
    assert np.abs(np.diff(values, 2)).max() < 0.005


@pytest.mark.slow
def test_correlated_input_compensates_for_missing_input_with_larger_variance():
    samples = simulate_plant(0, 0.2)
    model = fit_model(AUTO.tune(samples[:TRAINING_COUNT], LAYOUT, None), samples)
    queries = samples[TRAINING_COUNT:]
    whole = [model.predict(x, TRAINING_COUNT) for x in queries.x]
    missing = [model.predict(np.r_[np.nan, x[1:]], TRAINING_COUNT) for x in queries.x]
    assert (
        compute_rmse(np.array([item.value for item in missing]), queries.y) < 0.4 * queries.y.std()
    )
    assert all(a.variance > b.variance for a, b in zip(missing, whole, strict=True))


def test_variance_grows_with_age_and_with_unfamiliar_inputs():
    samples = simulate_plant(5, 0.01)
    model = fit_model(AUTO.tune(samples[:TRAINING_COUNT], LAYOUT, None), samples)
    by_age = [model.predict(np.zeros(3), TRAINING_COUNT + age).variance for age in (0, 3, 30)]
    assert by_age[0] < by_age[1] < by_age[2]
    assert model.predict(np.array([5.0, -5, 5]), TRAINING_COUNT).variance > 1.5 * by_age[0]


@pytest.mark.parametrize("needed", [False, True])
def test_when_frozen_seasonal_features_stay_only_if_needed(needed):
    layout = AUTO.build_layout(1, 0.0)
    x = np.random.default_rng(2).normal(size=(TRAINING_COUNT, len(layout.inputs)))
    long_mean = layout.groups.index(5)
    samples = Samples.from_arrays(
        x, x[:, 0] + np.sin(9e3 * x[:, 1]) + (3 if needed else 0.4) * x[:, long_mean]
    )
    live = AUTO.tune(samples, layout, None)
    moved = np.eye(x.shape[1])[long_mean]

    def compute_effect(parameters, t):
        model = fit_model(parameters, samples)
        return model.predict(moved, t).value - model.predict(0 * moved, t).value

    assert compute_effect(live, TRAINING_COUNT) > 0.2
    assert compute_effect(live, 5000) == pytest.approx(
        compute_effect(live, TRAINING_COUNT), abs=0.1
    )
    frozen = compute_effect(AUTO.freeze(live, samples, layout), TRAINING_COUNT)
    assert frozen == pytest.approx(compute_effect(live, TRAINING_COUNT) if needed else 0, abs=0.1)


@pytest.mark.parametrize("power", [0.3, 0.7, 1.0])
def test_warp_is_monotonic_and_invertible_outside_its_window(power):
    warp = Warp.from_targets(np.arange(1.0, 100)).with_power(power)
    y = np.linspace(-500, 500, 1001)
    assert (np.diff(warp.apply(y)) > 0).all()
    np.testing.assert_allclose(warp.invert(warp.apply(y)), y, atol=1e-9)


@pytest.mark.slow
def test_one_outlier_reading_does_not_disable_its_input():
    samples = simulate_plant(0, 0.2)
    x = samples.x.copy()
    x[100, 0] = 99_999
    spoilt = replace(samples, x=x)
    predicted = compute_forecasts(AUTO.tune(spoilt[:TRAINING_COUNT], LAYOUT, None), spoilt)
    assert compute_rmse(predicted, samples.y[TRAINING_COUNT:]) < 0.3
