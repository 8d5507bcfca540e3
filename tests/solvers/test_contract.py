"""The contract of every model kind. Each kind in the registry is tested."""

from dataclasses import fields, replace
from functools import cache

import numpy as np
import pytest
from pydantic import TypeAdapter

from tapcast_solvers.ablations import Ablations
from tapcast_solvers.contract import Kind, ParameterError, SolverStats
from tapcast_solvers.kinds import KINDS
from tapcast_solvers.samples import NO_INPUT, Layout, Samples

INPUTS, SIZE, GAP = 3, 80, 2.0
# Relative to the target's std. An ε-insensitive SVR is only ever solved to a tolerance.
AGREEMENT = dict.fromkeys(KINDS, 1e-6) | {"incremental-svr": 1e-3}

every_kind = pytest.mark.parametrize("name", KINDS)
both_orders = pytest.mark.parametrize("ordered", [True, False], ids=["ordered", "calibration"])


def build_layout(name, ordered):
    return KINDS[name]().build_layout(INPUTS, GAP) if ordered else Layout.from_inputs(INPUTS)


def simulate(layout, count=200):
    rng = np.random.default_rng(0)
    x = rng.normal(5, 1, (count, len(layout.inputs)))
    x[9::10] = x[8::10]
    y = 10 + x[:, 0] + np.sin(x[:, 1]) + 0.1 * rng.normal(size=count)
    return replace(Samples.from_arrays(x, y), t=np.cumsum(rng.uniform(0.5, 1.5, count)))


@cache
def tune_kind(name, ordered):
    kind, layout = KINDS[name](), build_layout(name, ordered)
    samples = simulate(layout)
    return kind, kind.tune(samples[:SIZE], layout, None), samples


def create_synced_model(kind, parameters, window):
    model = kind.create_model(parameters, SolverStats())
    model.sync_window(window)
    return model


def assert_sound(estimate, window):
    assert np.isfinite(estimate.value)
    assert 0 < estimate.variance < np.inf
    assert np.isfinite(estimate.influence).all()
    assert len(estimate.influence) == len(estimate.keys)
    assert set(estimate.keys) <= set(window.keys)


@every_kind
def test_is_registered_by_its_name(name):
    assert KINDS[name].name == name


@every_kind
@both_orders
def test_fits_a_smooth_function_with_calibrated_variance(name, ordered):
    kind, parameters, samples = tune_kind(name, ordered)
    values, variances = kind.forecast(parameters, samples[:140], build_layout(name, ordered), 40)
    errors = samples.y[100:140] - values
    assert np.sqrt(np.mean(errors**2)) < 0.5 * samples.y.std()
    assert 0.1 < np.mean(errors**2 / variances) < 10


@every_kind
@both_orders
def test_predictions_do_not_depend_on_update_order(name, ordered):
    kind, parameters, samples = tune_kind(name, ordered)
    rng = np.random.default_rng(1)
    model, window = kind.create_model(parameters, SolverStats()), samples[:1]
    for new in range(1, 170):
        withdrawn = rng.choice(window.keys) if new % 7 == 0 else -1
        window = samples[np.append(window.keys[window.keys != withdrawn], new)[-60:]]
        seen = window
        if new % 11 == 0:  # a correction, which is taken back at the next step
            wrong = np.arange(len(window)) == len(window) // 2
            seen = replace(window, keys=window.keys + 1000 * wrong, y=window.y + 3 * wrong)
        model.sync_window(seen)
        if new % 4 == 1:
            query = samples.x[new + 1], samples.t[new + 1]
            slid, fresh = (
                model.predict(*query),
                create_synced_model(kind, parameters, seen).predict(*query),
            )
            assert_sound(slid, seen)
            assert slid.value == pytest.approx(fresh.value, abs=AGREEMENT[name] * samples.y.std())
            assert slid.variance == pytest.approx(fresh.variance, rel=100 * AGREEMENT[name])


@every_kind
def test_predict_does_not_change_state(name):
    kind, parameters, samples = tune_kind(name, True)
    window = samples[np.arange(SIZE)]
    model = create_synced_model(kind, parameters, window)
    query = samples.x[SIZE].copy()
    first = model.predict(query, samples.t[SIZE])
    for other in (query * 50, np.full_like(query, np.nan), samples.x[0]):
        model.predict(other, samples.t[-1])
    again = model.predict(query, samples.t[SIZE])
    assert (again.value, again.variance) == (first.value, first.variance)
    np.testing.assert_array_equal(query, samples.x[SIZE])


@every_kind
def test_sliding_changes_neither_an_earlier_window_nor_an_earlier_estimate(name):
    kind, parameters, samples = tune_kind(name, True)
    window = samples[np.arange(SIZE)]
    model = create_synced_model(kind, parameters, window)
    estimate = model.predict(samples.x[SIZE], samples.t[SIZE])
    arrays = [window.keys, window.x, window.t, window.y, estimate.keys, estimate.influence]
    copies = [array.copy() for array in arrays]
    model.sync_window(samples[1 : SIZE + 1])
    model.predict(samples.x[SIZE + 1], samples.t[SIZE + 1])
    assert all(map(np.array_equal, arrays, copies, strict=True))


@every_kind
@both_orders
def test_ablations_use_the_local_fit_of_the_query(name, ordered):
    kind, parameters, samples = tune_kind(name, ordered)
    model, x, t = (
        create_synced_model(kind, parameters, samples[:SIZE]),
        samples.x[SIZE],
        samples.t[SIZE],
    )
    rows = np.vstack([x, x + 0.2 * (samples.x[SIZE:] - x), x])
    rows[-1, 0] = np.nan
    means, feature_input_index = x + 0.2 * (samples.x[0] - x), np.arange(len(x)) % 4 - 1
    values = model.predict_ablations(x, t, Ablations(rows, means, feature_input_index, 4))
    assert values[0, 0] == pytest.approx(model.predict(x, t).value, abs=1e-5)
    rows[-1, 0] = samples.x[:SIZE, 0].mean()
    queries = [
        [row, *(np.where(feature_input_index == at, means, row) for at in range(4))] for row in rows
    ]
    expected = [[model.predict(query, t).value for query in query_rows] for query_rows in queries]
    np.testing.assert_allclose(values, expected, atol=0.05)
    np.testing.assert_allclose(values[:, 4], values[:, 0], atol=1e-9)  # it has no features


@every_kind
def test_cached_estimate_is_invalidated_by_new_query_or_window(name):
    kind, parameters, samples = tune_kind(name, True)
    model = create_synced_model(kind, parameters, samples[:SIZE])
    for start, row, later in (0, 1, 0), (0, 1, 0), (0, 1, 9), (0, 2, 9), (1, 2, 9):
        model.sync_window(samples[start : SIZE + start])
        x, t = samples.x[SIZE + row], samples.t[SIZE + 2] + later
        assert model.predict_cached(x, t).value == model.predict(x, t).value


@every_kind
def test_frozen_prediction_depends_only_on_inputs(name):
    (kind, parameters, samples), layout = tune_kind(name, True), build_layout(name, True)
    frozen = kind.freeze(parameters, samples[:SIZE], layout)
    assert kind.freeze(frozen, samples[:SIZE], layout) == frozen
    model, later = create_synced_model(kind, frozen, samples[:SIZE]), samples[SIZE:]
    soon = [model.predict(x, later.t[0]).value for x in later.x]
    others = np.where(np.equal(layout.inputs, NO_INPUT), -3, later.x)
    np.testing.assert_allclose(soon, [model.predict(x, 1e4).value for x in others], rtol=1e-9)
    assert np.std(soon - later.y) < 0.6 * later.y.std()


@every_kind
@both_orders
def test_parameters_and_settings_survive_json(name, ordered):
    kind, parameters, samples = tune_kind(name, ordered)
    settings, stored = TypeAdapter(type(kind)), TypeAdapter(kind.parameters_type)
    assert settings.validate_json(settings.dump_json(kind)) == kind
    before = create_synced_model(kind, parameters, samples[:SIZE]).predict(
        samples.x[-1], samples.t[-1]
    )
    restored = stored.validate_json(stored.dump_json(parameters))
    assert restored == parameters
    after = create_synced_model(kind, restored, samples[:SIZE]).predict(
        samples.x[-1], samples.t[-1]
    )
    assert (after.value, after.variance) == (before.value, before.variance)


@every_kind
def test_tuning_repeats_exactly_cold_or_warm(name):
    kind, parameters, samples = tune_kind(name, True)
    layout = build_layout(name, True)
    assert kind.tune(samples[:SIZE], layout, None) == parameters
    later = samples[20 : SIZE + 20]
    assert kind.tune(later, layout, parameters) == kind.tune(later, layout, parameters)


@every_kind
@both_orders
def test_forecasts_match_out_of_sample_predictions(name, ordered):
    kind, parameters, samples = tune_kind(name, ordered)
    arguments = parameters, samples[:SIZE], build_layout(name, ordered), 10
    values, _ = kind.forecast(*arguments)
    # A closed form may leave out a query's weights, but may not see the future.
    np.testing.assert_allclose(values, Kind.forecast(kind, *arguments)[0], atol=0.2)


def with_column(window, values):
    x = window.x.copy()
    x[:, 0] = values
    return replace(window, x=x)


DEGENERATE = {
    "one sample": lambda w: w[:1],
    "two samples": lambda w: w[:2],
    "constant target": lambda w: replace(w, y=np.full(len(w), 0.3)),
    "zero target": lambda w: replace(w, y=np.zeros(len(w))),
    "negative target": lambda w: replace(w, y=-w.y),
    "huge units": lambda w: replace(w, x=w.x * 1e30, y=w.y * 1e30),
    "tiny units": lambda w: replace(w, x=w.x * 1e-30, y=w.y * 1e-30),
    "constant input": lambda w: with_column(w, 0.1),
    "nearly constant input": lambda w: with_column(w, 1000 + 1e-12 * w.y),
    "input that never reports": lambda w: with_column(w, np.nan),
    "no input reports": lambda w: replace(w, x=np.full_like(w.x, np.nan)),
    "identical features": lambda w: replace(w, x=np.ones_like(w.x)),
    "identical rows": lambda w: Samples(w.keys, np.ones_like(w.x), 0 * w.t, np.ones(len(w))),
    "one time": lambda w: replace(w, t=0 * w.t),
}


@every_kind
@both_orders
@pytest.mark.parametrize("case", DEGENERATE)
@pytest.mark.filterwarnings("error")
def test_degenerate_window_gives_a_finite_estimate(name, ordered, case):
    kind, layout = KINDS[name](), build_layout(name, ordered)
    samples = simulate(layout, 30)
    window = DEGENERATE[case](samples)
    stored = TypeAdapter(kind.parameters_type)
    for parameters in (kind.prepare(window, layout), kind.tune(window, layout, None)):
        assert stored.validate_json(stored.dump_json(parameters)) == parameters
        model = create_synced_model(kind, parameters, window)
        for query in (window.x[-1], samples.x[-1], samples.x[-1] * 1e200):
            estimate = model.predict(query, window.t[-1] + GAP)
            assert_sound(estimate, window)
            if np.ptp(window.y) == 0:
                assert estimate.value == pytest.approx(window.y[0], abs=1e-3)


@every_kind
def test_rounding_noise_in_an_input_is_not_amplified(name):
    kind, layout = KINDS[name](), Layout.from_inputs(INPUTS)
    samples = simulate(layout, 40)
    window = with_column(samples, 1000 + 1e-11 * samples.y)
    model = create_synced_model(kind, kind.prepare(window, layout), window)
    steady, nudged = (model.predict(np.array([u, 5, 5]), 0).value for u in (1000, 1000.001))
    assert nudged == pytest.approx(steady, abs=1e-3)


@every_kind
def test_a_missing_feature_widens_the_variance(name):
    kind, parameters, samples = tune_kind(name, False)
    window = with_column(samples[:SIZE], np.where(np.arange(SIZE) % 9, samples.x[:SIZE, 0], np.nan))
    model = create_synced_model(kind, parameters, window)
    whole, partial = (model.predict(np.array([u, 5, 5]), 0) for u in (5, np.nan))
    assert_sound(partial, window)
    assert partial.variance > whole.variance
    assert partial.value == pytest.approx(whole.value, abs=samples.y.std())


@pytest.mark.parametrize(
    ("name", "setting"),
    [(name, setting.name) for name, kind in KINDS.items() for setting in fields(kind)],
)
@pytest.mark.parametrize("value", [-1, np.nan, np.inf, "nonsense"])
def test_invalid_setting_is_rejected_by_name(name, setting, value):
    with pytest.raises(ParameterError, match=f"^{setting}"):
        KINDS[name](**{setting: value})
