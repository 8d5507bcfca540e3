"""The real cases, replayed through the service's own engine."""

import argparse
import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from tapcast.backtesting.replay import replay_dataset
from tapcast.backtesting.trace import Trace
from tapcast.schema.spec import Spec
from tapcast.tables.dataset import Dataset, make_spec, read_dataset
from tapcast.tables.options import FileOptions
from tapcast_solvers.metrics import compute_rmse
from tapcast_solvers.samples import Floats
from tests.support.data import DATA


@dataclass(frozen=True)
class Case:
    name: str
    history: Dataset
    spec: Spec
    scored: int  # number of latest results that are scored
    recorded: dict[str, float]  # each peer's RMSE, as listed with the data
    recorded_hits: dict[str, float]  # the same for hit rates; silicon only

    @cached_property
    def actual(self) -> Floats:
        return self.history.results.values[:, 0]

    @cached_property
    def trace(self) -> Trace:
        return self.run()

    def run(self, freeze_after: int | None = None) -> Trace:
        (trace,) = replay_dataset(
            self.history, self.spec, freeze_after=freeze_after
        ).traces.values()
        return trace

    def compute_rmse(self, predicted: Floats) -> float:
        return compute_rmse(self.actual[-self.scored :], predicted[-self.scored :])

    def with_results(self, values: Floats) -> Self:
        results = replace(self.history.results, values=values[:, None])
        return replace(self, history=replace(self.history, results=results))


def fill_withheld_predictions(trace: Trace) -> Floats:
    """Return the predictions, with the last available result where one was withheld."""
    return np.where(np.isnan(trace.predicted), trace.last, trace.predicted)


def compute_geometric_mean(values: list[float]) -> float:
    return float(np.exp(np.mean(np.log(values))))


def build_case_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--cases", nargs="+", metavar="NAME", help="default: all")
    return parser


def load_cases(names: list[str] | None) -> list[Case]:
    entries = {entry["name"]: entry for entry in json.loads((DATA / "cases.json").read_text())}
    return [_load_case(entries[name]) for name in names or entries]


def _load_case(entry: dict) -> Case:
    options = FileOptions(
        DATA / "cases" / entry["file"],
        targets=(entry["target"],),
        lab=DATA / "cases" / entry["lab"] if "lab" in entry else None,
        lab_delay=entry.get("lab_delay", "0"),
        horizon=entry.get("horizon"),
    )
    history = read_dataset(options)
    present = np.isfinite(history.results.values[:, 0])
    history = replace(history, results=history.results[present])
    hits = {
        peer: rate for peer, rate in entry.get("hit_rate", {}).items() if peer in entry["peers"]
    }
    spec = make_spec(history, options)
    return Case(entry["name"], history, spec, entry["scored"], entry["peers"], hits)
