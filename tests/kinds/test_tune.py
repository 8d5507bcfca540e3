import json
import subprocess
import sys

import numpy as np
import pytest

from tapcast.schema.spec import parse_spec
from tapcast_solvers.samples import Layout, Samples
from tapcast_solvers.tuning import nsga2
from tests.support.server import run_tapcast, start_server


@pytest.fixture
def file(tmp_path):
    rng = np.random.default_rng(0)
    u = rng.normal(size=(60, 2))
    y = np.sin(u[:, 0]) + 0.5 * u[:, 1] + rng.normal(0, 0.05, 60)
    path = tmp_path / "plant.csv"
    np.savetxt(path, np.c_[u, y], "%.4f", ",", header="flow,温度,si", comments="", encoding="utf-8")
    return path


def run_tune(file, *args):
    return run_tapcast("tune", file, "--target", "si", *args)


@pytest.mark.slow
def test_nsga2_prints_a_front_and_a_spec_that_the_service_accepts(file, tmp_path):
    done = run_tune(file, "--method", "nsga2", "--lab-delay", "2", "--out", tmp_path / "spec.json")
    report, printed = done.stdout.split("Spec:\n")
    assert "Pareto front" in report
    assert "correlation" in report
    assert "repeating the last result" in report
    assert "Generation 1 of" in done.stderr
    spec = json.loads(printed)
    assert spec == json.loads((tmp_path / "spec.json").read_text(encoding="utf-8"))
    assert spec["model"].keys() == {"kind", "penalty", "sigma2", "epsilon"}
    assert spec["model"]["kind"] == "sparse-robust"
    with start_server(f"sqlite:///{tmp_path}/store.db") as server:
        assert server.http.put("/v1/sensors/s", json=spec).status_code == 201


@pytest.mark.slow
def test_the_grid_spec_is_its_best_point_and_backtests_to_the_same_error(file, tmp_path):
    spec = tmp_path / "spec.json"
    result = json.loads(
        run_tune(file, "--method", "grid", "--unordered", "--json", "--out", spec).stdout
    )
    best, model = result["trials"][0], result["spec"]["model"]
    assert model["kind"] == "global"
    assert (model["sigma2"], model["penalty"]) == pytest.approx(
        (best["sigma2"], best["gamma"]), 0.01
    )
    assert result["check"]["rmse"] == pytest.approx(best["rmse"], 0.01)
    backtest = json.loads(run_tapcast("backtest", file, "--spec", spec, "--json").stdout)
    assert backtest["results"][0]["scores"]["rmse"] == pytest.approx(best["rmse"], 0.01)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["auto", "kpca", "incremental-svr"])
def test_a_kinds_own_tuner_is_the_default(file, kind):
    result = json.loads(run_tune(file, "--model", kind, "--json").stdout)
    model = parse_spec(result["spec"]).model
    assert (model.name, model.is_tunable) == (kind, kind == "auto")
    assert result["check"]["rmse"] < 0.5 * result["check"]["last_rmse"]


@pytest.mark.slow
def test_settings_that_the_spec_gives_are_kept(file, tmp_path):
    spec = tmp_path / "spec.toml"
    spec.write_text('[model]\nkind = "local"\npenalty = 7\nlags = 0')
    result = json.loads(run_tune(file, "--method", "nsga2", "--spec", spec, "--json").stdout)
    assert (
        result["spec"]["model"] | {"kind": "local", "penalty": 7, "lags": 0}
        == result["spec"]["model"]
    )
    assert result["spec"]["model"]["sigma2"] in [trial["sigma2"] for trial in result["trials"]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--method", "grid", "--model", "auto"], "auto has only its own tuner"),
        (["--target", "flow"], "give one --target"),
        (["--method", "nsga2", "--lab-delay", "100"], "--lab-delay"),
        (["--out", "plant.csv"], "already named"),
    ],
)
def test_untunable_input_is_rejected_with_one_line_error(file, args, message):
    done = run_tapcast("tune", file, "--target", "si", *args, cwd=file.parent)
    assert done.returncode == 2
    assert message in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr


@pytest.mark.slow
def test_without_pymoo_the_extra_is_named(file):
    script = "import sys; sys.modules['pymoo'] = None; from tapcast.cli import main; main()"
    command = [sys.executable, "-c", script, "tune", file, "--target", "si", "--method", "nsga2"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert "tapcast[nsga2]" in done.stderr


def test_pareto_front_matches_analytic_front_and_is_deterministic():
    def evaluate(settings):
        a, b = np.log10([settings["a"], settings["b"]])
        return nsga2.Trial(settings, 1 + a**2 + b**2, 1 - ((a - 1) ** 2 + b**2 + 1) / 100, {})

    ranges = {"a": (1e-3, 1e3), "b": (1e-3, 1e3)}
    front = nsga2.find_pareto_front(ranges, evaluate, lambda *_: None)
    assert front == nsga2.find_pareto_front(ranges, evaluate, lambda *_: None)
    assert len(front) > 3
    assert (np.diff([(item.rmse, item.correlation) for item in front], axis=0) > 0).all()
    assert front[0].rmse < 1.1
    assert front[-1].correlation > 0.989


def test_fold_trains_only_on_results_available_before_the_gap():
    window = Samples.from_arrays(np.zeros((60, 1)), np.zeros(60))
    folds = nsga2.build_folds(window, Layout.from_inputs(1, ordered=True, gap=4))
    assert [(training.t[-1], unseen.t[0]) for training, unseen in folds] == [
        (26, 30),
        (36, 40),
        (46, 50),
    ]
