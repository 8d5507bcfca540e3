import multiprocessing
import subprocess
import sys
import time

import polars as pl
import pytest

from tapcast.backtesting import backtest, parallel_replay
from tapcast.backtesting.jobs import run_jobs
from tapcast.errors import BadInputError
from tapcast.sensor.predictor import predictor
from tapcast.simulator import FURNACE, table
from tapcast.tables.dataset import read_dataset
from tapcast.tables.options import FileOptions

pytestmark = pytest.mark.slow

SCRIPT = """
import tapcast
from tapcast.backtesting import backtest
from tapcast.simulator import FURNACE, table

print("once")
backtest.count_usable_cores = lambda _: 2
result = tapcast.backtest(table(FURNACE, 300), "si", lab_delay="1h", horizon=["0s", "1h"])
print(len(result.scores))
"""


def test_targets_partitioned_across_cores_equal_one_sensor(tmp_path, monkeypatch):
    path = tmp_path / "furnace.csv"
    quick = (pl.col("si") * 2 + pl.col("coal_rate") / 100).alias("quick")
    table(FURNACE, steps=500).with_columns(quick).write_csv(path)
    options = FileOptions(path, targets=("si", "quick"), lab_delay=("si=2h", "quick=10min"))
    plan = backtest.BacktestPlan.from_options(read_dataset(options), options)

    def run(cores):
        steps = []
        monkeypatch.setattr(backtest, "count_usable_cores", lambda _: cores)
        done = plan.run(lambda name: lambda: steps.append(name))
        assert len(steps) == cores * len(plan.dataset.results)
        return done

    one, two = run(1), run(2)
    assert two.evaluations[0].replay.sensor.predictors["si"].parameters.plan.informers == ("quick",)
    assert [*two.iter_prediction_rows()] == [*one.iter_prediction_rows()]
    assert [entry.result for entry in two.evaluations] == [
        entry.result for entry in one.evaluations
    ]
    assert two.assumptions == one.assumptions
    assert [entry.cost for entry in two.inputs] == pytest.approx(
        [entry.cost for entry in one.inputs]
    )


@pytest.mark.parametrize(
    ("cores", "model", "freeze_after"),
    [(2, "auto", None), (3, "auto", "2024-01-17"), (2, "incremental-svr", None)],
)
def test_parallel_replay_equals_single_core_replay(
    cores, model, freeze_after, tmp_path, monkeypatch
):
    row, path = pl.int_range(pl.len()), tmp_path / "furnace.csv"
    table(FURNACE, steps=3000).filter(~row.is_between(1300, 1400)).with_columns(
        pl.when(~row.is_between(900, 1000)).then("coal_rate"),
        pl.when(row % 700 == 5).then(32767).otherwise("blast_temp").alias("blast_temp"),
        pl.col("si") * pl.when(row % 311 < 6).then(10).otherwise(1),
    ).write_csv(path)
    options = FileOptions(path, targets="si", lab_delay="90min", models=model, window=120)
    plan = backtest.BacktestPlan.from_options(
        read_dataset(options), options, freeze_after=freeze_after
    )
    estimate, asked = predictor.compute_raw_forecast, []
    monkeypatch.setattr(parallel_replay, "_MIN_CHUNK_SIZE", 70)
    monkeypatch.setattr(
        predictor,
        "compute_raw_forecast",
        lambda *arguments: asked.append(1) or estimate(*arguments),
    )

    def run(cores):
        asked.clear()
        monkeypatch.setattr(backtest, "count_usable_cores", lambda _: cores)
        return plan.run(), len(asked)

    (one, alone), (several, helped) = run(1), run(cores)
    assert [*several.iter_prediction_rows()] == [*one.iter_prediction_rows()]
    assert several.evaluations[0].result == one.evaluations[0].result
    assert helped <= alone - 140


def test_a_script_needs_no_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    ran = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True)
    assert (ran.stdout.split(), ran.stderr) == ([b"once", b"2"], b"")


def test_an_error_stops_the_other_jobs():
    def fail(advance):
        raise BadInputError("no good")

    def run_forever(advance):
        while True:
            advance()
            time.sleep(0.01)

    before = set(multiprocessing.active_children())
    with pytest.raises(BadInputError, match="no good"):
        run_jobs([(run_forever, lambda: None), (fail, lambda: None)], 2)
    assert set(multiprocessing.active_children()) <= before
