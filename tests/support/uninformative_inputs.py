"""Backtests of simulated targets that the inputs say nothing about."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from tapcast.backtesting.backtest import BacktestPlan
from tapcast.tables.dataset import read_dataset
from tapcast.tables.options import FileOptions

KINDS = {"noise": lambda shocks: shocks, "random walk": np.cumsum}


def compute_verdict(kind: str, seed: int, count: int) -> str:
    """Return the verdict for two white-noise inputs and two spuriously correlated random walks."""
    shocks = np.random.default_rng(seed).normal(size=(5, count))
    inputs = dict(zip("abcd", [*shocks[:2], *shocks[2:4].cumsum(axis=1)], strict=True))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "history.csv"
        pl.DataFrame(inputs | {"y": 100 + KINDS[kind](shocks[4])}).write_csv(path)
        options = FileOptions(path, targets=("y",), lab_delay="1")
        backtest = BacktestPlan.from_options(read_dataset(options), options).run()
    return backtest.evaluations[0].result.verdict
