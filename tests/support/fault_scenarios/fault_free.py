"""Measure false alarms by backtesting the real cases with no injected fault."""

import subprocess

import polars as pl

from tapcast_solvers.metrics import score_intervals
from tests.support.data import DATA


def run_backtest(program, case, output_path):
    command = [program, "backtest", DATA / "cases" / case["file"], "--target", case["target"]]
    command += ["--lab-delay", case.get("lab_delay", "0"), "--out", output_path]
    if "lab" in case:
        command += ["--lab", DATA / "cases" / case["lab"]]
    if "horizon" in case:
        command += ["--horizon", case["horizon"]]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def compute_fault_free_metrics(case, output_path):
    """Return metrics of the case's scored results. `coverage` includes every status."""
    rows = pl.read_csv(output_path, infer_schema=False).tail(case["scored"])
    columns = rows.select("actual", "lower", "upper").cast(pl.Float64).to_numpy().T
    good = (rows["status"] == "good").to_numpy()
    intervals = score_intervals(*columns)
    return {
        "results": len(rows),
        "good": float(good.mean()),
        "coverage": intervals.coverage,
        "good_coverage": score_intervals(*columns[:, good]).coverage,
        "interval_score": intervals.score,
    }
