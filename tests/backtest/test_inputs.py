"""Feature importance, on simulated plants with known signs, lags and useless inputs."""

import numpy as np
import polars as pl
import pytest

import tapcast
from tapcast.backtesting.feature_importance.drop_column import compute_drop_importance
from tests.support.ground_truth_plant import SIGNS_AND_LAGS, TWINS, USEFUL, USELESS, simulate_plant


def index_by_input(result):
    return {row["input"]: row for row in result.inputs.to_dicts()}


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "model"), [(0, "auto"), (1, "global")])
def test_signs_lags_and_useless_inputs_are_found(seed, model):
    result = tapcast.backtest(simulate_plant(seed), "y", lab_delay="1h", model=model)
    row_by_input = index_by_input(result)
    assert result.to_dict()["inputs"] == list(row_by_input.values())
    for name, expected in SIGNS_AND_LAGS.items():
        assert (
            row_by_input[name]["sign"],
            row_by_input[name]["lag"],
            row_by_input[name]["clear"],
        ) == (*expected, True)
    assert [row_by_input[name]["advice"] for name in USEFUL] == ["keep"] * 3
    assert sorted(row_by_input[name]["advice"] for name in TWINS) == [
        "could_go",
        "stands_in",
    ]
    for name in USELESS:
        assert (row_by_input[name]["advice"], row_by_input[name]["clear"]) == ("could_go", False)
    assert (row_by_input["gappy"]["usable"], row_by_input["fuel"]["usable"]) == (
        pytest.approx(0.7, abs=0.05),
        1,
    )


@pytest.mark.slow
def test_required_inputs_are_retained_and_wrong_effect_sign_is_reported(tmp_path):
    inputs = {
        "water": {"effect": {"y": "up"}},
        "idle": {},
        "fuel": {},
        "mix": {"formula": "fuel + 0 * idle"},
        "gappy": {"effect": {"y": "up"}},
        "hole": {"category": True},
    }
    history = simulate_plant(2, 120).with_columns(hole=np.resize(["a", "b"], 360))
    result = tapcast.backtest(
        history, "y", lab_delay="1h", horizon="10min", spec={"inputs": inputs}
    )
    row_by_input = index_by_input(result)
    assert row_by_input["water"]["against_effect"] and row_by_input["water"]["lag"] == "20min"
    assert row_by_input["gappy"]["advice"] != "could_go" and row_by_input["hole"]["sign"] is None
    if row_by_input["mix"]["advice"] != "could_go":
        assert "could_go" not in (row_by_input["fuel"]["advice"], row_by_input["idle"]["advice"])
    result.report(tmp_path / "report.html")
    assert "down ▲ against its declared effect" in (tmp_path / "report.html").read_text("utf-8")


def test_a_calibration_has_signs_and_no_lags_and_few_results_give_no_advice():
    a, b, noise = np.random.default_rng(0).normal(size=(3, 40))
    rows = pl.DataFrame({"a": a, "b": b, "flat": np.resize([1.0], 40), "y": 0.1 * noise - a})
    row_by_input = index_by_input(
        tapcast.backtest(rows, "y", inputs=["a", "b", "flat"], unordered=True)
    )
    assert (row_by_input["a"]["sign"], row_by_input["a"]["lag"], row_by_input["a"]["advice"]) == (
        "down",
        None,
        "keep",
    )
    assert (row_by_input["flat"]["sign"], row_by_input["flat"]["cost"]) == (
        None,
        pytest.approx(0, abs=1e-6),
    )
    few = index_by_input(tapcast.backtest(rows[:12], "y", unordered=True))["a"]
    assert (few["usable"], few["cost"], few["advice"]) == (1, None, "unclear")


def test_500_inputs_need_few_fits_and_the_important_input_is_found():
    names, trials = [f"x{at}" for at in range(500)], []
    noise, *parts = np.random.default_rng(0).normal(size=(3, 400))
    useful = dict(zip(["x0", "x377"], parts, strict=True))

    def compute_errors_without(removed_inputs):
        trials.append(removed_inputs)
        return noise + sum(part for name, part in useful.items() if name in removed_inputs)

    dropped = compute_drop_importance(
        names, compute_errors_without, {"x9": ["x0"], "x10": ["x11"], "x400": [None]}, {"x5"}
    )
    retained = {name: entry.advice for name, entry in dropped.items() if entry.advice != "could_go"}
    assert retained.pop("x5") == "unclear"
    assert retained == {"x0": "keep", "x377": "keep", "x9": "needed", "x400": "needed"}
    assert len(trials) <= 100
