import csv
import json
from dataclasses import replace

import numpy as np
import pytest

from tapcast.backtesting.backtest import BacktestPlan
from tapcast.backtesting.replay import replay_dataset
from tapcast.schema.times import HOUR
from tapcast.simulator import FURNACE, STACK, table
from tapcast.tables.dataset import make_spec, read_dataset
from tapcast.tables.options import FileOptions
from tapcast_solvers.kinds import KINDS
from tests.support.data import require_real_data
from tests.support.server import run_tapcast, start_server

pytestmark = pytest.mark.slow

HORIZONS = [0, 2]


@pytest.fixture(scope="module")
def furnace(tmp_path_factory):
    path = tmp_path_factory.mktemp("simulated") / "furnace.csv"
    table(FURNACE, steps=600).write_csv(path)
    return path


def read_rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("kind", "delay", "horizon"),
    [
        ("auto", 0, 0),
        *(("auto", 1, horizon) for horizon in HORIZONS),
        *((kind, 2, 1) for kind in KINDS if kind != "auto"),
    ],
)
def test_scrambling_future_data_changes_no_prediction(furnace, kind, delay, horizon):
    several = HORIZONS if delay == 1 else [horizon]
    spans = {"lab_delay": f"si={delay}h", "horizon": [f"{entry}h" for entry in several]}
    options = FileOptions(furnace, targets=("si",), window=50, models=kind, **spans)
    history = read_dataset(options)
    readings, results = history.readings, history.results

    def compute_trace(history):
        return (
            BacktestPlan.from_options(history, options)
            .run()
            .evaluations[several.index(horizon)]
            .replay.traces["si"]
        )

    honest = compute_trace(history)
    random = np.random.default_rng(0)
    for row in (20, 71):
        time = results.times[row]
        cutoff = time - horizon * HOUR
        hidden = (results.times >= time) | (results.times + delay * HOUR > cutoff)
        scrambled = {
            name: replace(
                batch,
                values=np.where(mask[:, None], random.random(batch.values.shape), batch.values),
            )
            for name, batch, mask in (
                ("readings", readings, readings.times > cutoff),
                ("results", results, hidden),
            )
        }
        trace = compute_trace(replace(history, **scrambled))
        for column in ("predicted", "lower", "upper", "baselines", "statuses"):
            actual_values, reference_values = (
                getattr(entry, column)[: row + 1] for entry in (honest, trace)
            )
            np.testing.assert_array_equal(actual_values, reference_values)
        assert np.isfinite(honest.predicted[row])
        assert honest.predicted[row + 1] != trace.predicted[row + 1]


def test_results_after_the_freeze_change_nothing(furnace):
    options = FileOptions(furnace, targets=("si",), lab_delay="1h")
    history = read_dataset(options)
    results, spec = history.results, make_spec(history, options)
    zeroed = replace(
        results, values=np.where(np.arange(len(results))[:, None] > 60, 0, results.values)
    )
    first, second = (
        replay_dataset(entry, spec, freeze_after=int(results.times[60])).traces["si"]
        for entry in (history, replace(history, results=zeroed))
    )
    np.testing.assert_array_equal(first.predicted, second.predicted)
    np.testing.assert_array_equal(first.upper, second.upper)
    assert np.ptp(first.predicted[62:]) > 0


def test_json_and_csv_outputs_agree(tmp_path):
    table(STACK, steps=600).rename({"nox": "=nox"}).write_csv(source := tmp_path / "stack.csv")
    targets = ("--target", "so2", "--target", "=nox")
    done = run_tapcast("backtest", source, *targets, "--json", "--out", tmp_path / "out.csv")
    assert done.returncode == 0, done.stderr
    document, rows = json.loads(done.stdout), read_rows(tmp_path / "out.csv")
    assert "optimistic" in document["assumed"][0]
    assert [row["time"] for row in rows] == sorted(row["time"] for row in rows)
    assert [row["target"] for row in rows[:2]] == ["so2", "'=nox"]
    so2 = [row for row in rows if row["target"] == "so2"]
    assert [row["last"] for row in so2[1:]] == [row["actual"] for row in so2[:-1]]
    errors = [float(row["predicted"]) - float(row["actual"]) for row in so2 if row["predicted"]]
    verdict = document["results"][0]
    assert (verdict["results"], verdict["withheld"]) == (len(so2), 5)
    assert verdict["scores"]["rmse"] == pytest.approx(np.sqrt(np.mean(np.square(errors))))


def test_several_models_share_one_table(furnace):
    done = run_tapcast("backtest", furnace, "--target", "si", "--model", "local", "--model", "kpca")
    starts = [
        line.split()[0]
        for line in done.stdout.splitlines()
        if line.startswith(" ") and line.strip()
    ]
    assert [word for word in starts if word in ("local", "kpca", "repeat")] == [
        "local",
        "kpca",
        "repeat",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--target", "sii"], "si"),
        (["--target", "si", "--freeze-after", "soon"], "--freeze-after"),
        (["--target", "si", "--model", "forest"], "forest"),
        (["--target", "si", "--horizon", "1h,60min"], "twice"),
        (["--target", "si", "--horizon", "1h,"], "--horizon"),
        (["--target", "si", "--lab-delay", "1h", "--lab-delay", "2h"], "twice"),
        (["--target", "si", "--lab-delay", "sj=1h"], "sj"),
        (["--target", "si", "--audit"], "--report"),
        (["--target", "si", "--out", "furnace.csv"], "already named"),
        (["--target", "si", "--out", "no/such/folder.csv"], "existing directory"),
    ],
)
def test_bad_input_exits_with_one_line(furnace, arguments, message):
    done = run_tapcast("backtest", furnace, *arguments, cwd=furnace.parent)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert message in done.stderr


def test_service_matches_backtest_before_and_after_sigkill(tmp_path):
    source, lines = tmp_path / "taps.csv", require_real_data("cases/furnace-2021.csv").read_text()
    source.write_text("\n".join(lines.splitlines()[:1001]))
    spec = {
        "model": {"kind": "local", "penalty": 1, "sigma2": 36},
        "timezone": "UTC",
        "window": 300,
    }
    (tmp_path / "spec.json").write_text(json.dumps(spec))
    options = ("--target", "SI", "--spec", tmp_path / "spec.json", "--out", tmp_path / "out.csv")
    assert run_tapcast("backtest", source, *options).returncode == 0
    expected = [float(row["predicted"] or "nan") for row in read_rows(tmp_path / "out.csv")]
    taps, served = read_rows(source), []
    inputs = [name for name in taps[0] if name not in ("time", "SI")]
    with start_server(f"sqlite:///{tmp_path}/tapcast.db") as server:
        server.http.put("/v1/sensors/bf1", json=spec | {"inputs": inputs, "targets": ["SI"]})
        for number, tap in enumerate(taps):
            if number in (200, 700):
                server.kill()
                server.start()
            values = {name: float(tap[name]) for name in inputs}
            reading = {"id": number, "time": tap["time"], "values": values}
            receipt = server.http.post("/v1/sensors/bf1/readings", json=reading).json()
            served.append(receipt["prediction"]["targets"]["SI"]["value"])
            result = {"id": number, "values": {"SI": float(tap["SI"])}}
            assert server.http.post("/v1/sensors/bf1/lab-results", json=result).json()["accepted"]
    np.testing.assert_allclose(
        np.array(served, float), expected, rtol=0, atol=1e-6 * np.nanstd(expected)
    )
