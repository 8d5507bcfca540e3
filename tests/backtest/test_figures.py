"""Every backtest metric can be recomputed from the output rows, and none is biased."""

import json
import re
from collections import Counter

import numpy as np
import polars as pl
import pytest
from scipy import stats

from tapcast.simulator import STACK, table
from tests.support.data import require_real_data
from tests.support.server import run_tapcast
from tests.support.uninformative_inputs import KINDS, compute_verdict

pytestmark = pytest.mark.slow


def run_backtest(directory, history, *options, spec=None):
    history.write_csv(directory / "history.csv")
    (directory / "spec.json").write_text(json.dumps(spec or {}))
    options = ("backtest", "history.csv", "--spec", "spec.json", *options)
    done = run_tapcast(*options, "--json", "--out", "rows.csv", cwd=directory)
    assert done.returncode == 0, done.stderr
    assert done.stdout.isascii()
    return json.loads(done.stdout), pl.read_csv(directory / "rows.csv", infer_schema_length=None)


def compute_rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


def compute_gain(errors, reference):
    """Compute the gain and its interval as docs/trust.md defines them."""
    count, model_mse, reference_mse = len(errors), np.mean(errors**2), np.mean(reference**2)
    terms = np.arange(1, int(0.4 * count ** (2 / 3)) + 1)
    waves = np.sqrt(2 / count) * np.cos(np.pi * np.outer(terms, np.arange(count) + 0.5) / count)
    error = compute_rms(waves @ (errors**2 - reference**2)) / np.sqrt(count)
    margin = (
        stats.t.ppf(0.985, len(terms))
        * error
        * np.log(model_mse / reference_mse)
        / (model_mse - reference_mse)
    )
    ends = 1 - np.sqrt(model_mse / reference_mse * np.exp([0, margin, -margin]))
    return dict(zip(("value", "lower", "upper"), ends, strict=True))


def compute_scores(actual, predicted, last, tolerance):
    errors = predicted - actual
    return {
        "count": len(errors),
        "rmse": compute_rms(errors),
        "mae": np.abs(errors).mean(),
        "bias": errors.mean(),
        "relative_error": np.abs(errors / actual).mean(),
        "hit_rate": np.mean(np.abs(errors) <= tolerance + 1e-9),
        "direction": np.mean((np.sign(predicted - last) == np.sign(actual - last))[actual != last]),
        "skill": 1 - (compute_rms(errors) / compute_rms(last - actual)) ** 2,
    }


@pytest.mark.parametrize("frozen", [False, True])
def test_every_printed_metric_can_be_recomputed_from_the_rows(tmp_path, frozen):
    history = table(STACK, 700).rename({"nox": "氮氧化物"})
    highest = history["so2"].drop_nulls().sort()[-4]
    spec = {"targets": {"so2": {"valid_max": highest}, "氮氧化物": {}}, "model": {"kind": "global"}}
    options = ["--lab-delay", "30min", "--lab-delay", "so2=3h", "--horizon", "0", "--horizon", "2h"]
    options += ["--freeze-after", str(history["time"][300])] if frozen else []
    document, rows = run_backtest(tmp_path, history, *options, spec=spec)
    printed = run_tapcast("backtest", "history.csv", "--spec", "spec.json", *options, cwd=tmp_path)
    assert (tmp_path / "rows.csv").read_bytes().startswith(b"\xef\xbb\xbftime,")
    if frozen:
        rows = rows.filter(pl.col("time") > re.search(r"after (\S+Z)", str(document["assumed"]))[1])
    pairs = [(entry["target"], entry["horizon"]) for entry in document["results"]]
    assert pairs == [(target, horizon) for target in spec["targets"] for horizon in ("0s", "2h")]
    for reported in document["results"]:
        target_rows = rows.filter(target=reported["target"], horizon=reported["horizon"])
        names = ("actual", "predicted", "lower", "upper", "last", "baseline")
        actual, value, lower, upper, last, simple = (
            target_rows.filter("scored").select(names).to_numpy().T
        )
        assert reported["scores"] == pytest.approx(
            compute_scores(actual, value, last, reported["tolerance"])
        )
        assert reported["last"] == pytest.approx(
            compute_scores(actual, last, last, reported["tolerance"])
        )
        assert reported["baseline"]["rmse"] == pytest.approx(compute_rms(simple - actual))
        assert reported["baseline"]["rmse"] <= reported["last"]["rmse"]
        assert len(set(last)) > len(last) / 3
        gain = compute_gain(value - actual, simple - actual)
        assert reported["gain"] == pytest.approx(gain)
        side = "better" if gain["lower"] > 0 else "worse" if gain["upper"] < 0 else "level"
        assert reported["verdict"] == side
        misses = np.maximum(lower - actual, 0) + np.maximum(actual - upper, 0)
        width, coverage = np.mean(upper - lower), np.mean(misses == 0)
        figures = [len(actual), coverage, width, width + 20 * misses.mean()]
        assert list(reported["intervals"].values()) == pytest.approx(figures)
        assert (reported["results"], reported["withheld"]) == (
            len(target_rows),
            target_rows["predicted"].null_count(),
        )
        assert reported["statuses"] == Counter(target_rows["status"])
        beyond = (target_rows["actual"] > highest).sum() if reported["target"] == "so2" else 0
        assert reported["left_out"].get("out_of_range", 0) == beyond
        reasons = [entry.split(" | ") for entry in target_rows["reasons"].drop_nulls() if entry]
        codes = Counter(code for row in reasons for code in {entry.split(":")[0] for entry in row})
        assert reported["reasons"] == codes
        for code, inputs in reported["reason_inputs"].items():
            assert all(
                sum(f"{code}:{name}" in row for row in reasons) == n for name, n in inputs.items()
            )
            assert f"{code} {codes[code]} ({next(iter(inputs))} " in printed.stdout
        reported_scores = reported["scores"]
        good = reported["statuses"].get("good", 0) / len(target_rows)
        cells = [
            f"{len(actual)}",
            f"{reported_scores['rmse']:.4g}",
            f"{reported_scores['mae']:.4g}",
        ]
        cells += [f"{fraction:.1%}" for fraction in (reported_scores["hit_rate"], coverage, good)]
        assert " ".join(["global", *cells]) in " ".join(printed.stdout.split())
        assert reported["sentence"] in printed.stdout
        assert f": {side}, " in reported["sentence"]
        assert f"({compute_rms(simple - actual):.4g})" in reported["sentence"]
        assert f"{gain['lower']:.0%} to {gain['upper']:.0%}" in reported["sentence"]


def simulate_plant(count=150):
    rng = np.random.default_rng(0)
    x = rng.normal(size=count)
    return pl.DataFrame({"x": x, "y": 10 + x + 0.1 * rng.normal(size=count)})


def test_each_target_is_known_after_its_own_delay(tmp_path):
    history = simulate_plant().with_columns(z=pl.col("y").reverse())
    options = ("--target", "y", "--target", "z", "--lab-delay", "z=5", "--lab-delay", "2")
    document, rows = run_backtest(tmp_path, history, *options)
    for target, delay in (("y", 2), ("z", 5)):
        target_rows = rows.filter(target=target)
        assert target_rows["last"].equals(target_rows["actual"].shift(delay))
        assert target_rows["predicted"].null_count() == delay + 4
        assert (
            f"a lab result for {target} is known {delay} rows after its sample"
            in document["assumed"]
        )


def test_results_stamped_when_reported_are_moved_to_their_sample_time(tmp_path):
    late = simulate_plant().with_columns(pl.col("y").shift(3))
    spec = {"targets": {"y": {"lab_delay": "3s", "stamped": "reported"}}}
    (result,) = run_backtest(tmp_path, late, spec=spec)[0]["results"]
    assert result["scores"]["rmse"] < 0.4


def test_invalid_result_does_not_affect_tolerance_and_zero_delay_is_accepted(tmp_path):
    history = simulate_plant().with_columns(simulate_plant()["y"].scatter(80, 530))
    spec = {"targets": {"y": {"valid_max": 20}}}
    document, rows = run_backtest(tmp_path, history, "--lab-delay", "0", spec=spec)
    (result,) = document["results"]
    assert (result["tolerance"], result["left_out"]) == (1, {"out_of_range": 1})
    assert not rows["scored"][80]
    assert rows["last"].max() < 20
    assert "--lab-delay" not in json.dumps(document)


def test_baseline_excludes_results_from_plant_stops():
    source, spec = (require_real_data(f"faults/stopped_plant.{kind}") for kind in ("csv", "json"))
    (result,) = json.loads(run_tapcast("backtest", source, "--spec", spec, "--json").stdout)[
        "results"
    ]
    assert result["last"]["rmse"] == pytest.approx(0.325, abs=0.001)
    assert result["gain"]["value"] < 0
    assert result["verdict"] != "better"
    assert result["left_out"]["stopped"] > 0


@pytest.mark.parametrize("kind", KINDS)
def test_useless_inputs_are_not_called_better(kind):
    assert "better" not in [compute_verdict(kind, seed, 120) for seed in range(4)]
