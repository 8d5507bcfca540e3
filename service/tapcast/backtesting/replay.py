"""Replay of a dataset through one sensor, which predicts and validates each result."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tapcast.backtesting.arrivals import shift_to_sample_times
from tapcast.backtesting.jobs import ProgressCallback
from tapcast.backtesting.trace import Trace
from tapcast.backtesting.validation import require_online_spec, select_validation
from tapcast.schema.events import SpecChanged
from tapcast.schema.spec import Spec
from tapcast.schema.times import EARLIEST, LATEST
from tapcast.sensor.sensor import Sensor
from tapcast.tables.dataset import Dataset
from tapcast.tables.option_names import format_option
from tapcast_solvers.contract import SolverStats
from tapcast_solvers.linalg.threads import limit_blas_threads
from tapcast_solvers.samples import Bools


@dataclass(frozen=True)
class ReplayResult:
    """The result of replaying a dataset with one model at one horizon."""

    spec: Spec  # as requested
    freeze_after: int | None
    traces: dict[str, Trace]
    sensor: Sensor  # in its final state
    solver: dict[str, SolverStats]  # by target
    sizes: dict[str, dict[str, int]]  # by target
    seconds: float

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the sensor as a snapshot, because pickling would unshare its array views."""
        return vars(self) | {"sensor": self.sensor.to_snapshot()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, sensor=Sensor.restore(state["sensor"]))

    def get_evaluated_mask(self, target: str) -> Bools:
        """Return a mask of `target`'s results after `freeze_after`, or of all if that is None."""
        start = EARLIEST if self.freeze_after is None else self.freeze_after
        return self.traces[target].times > start

    def get_scored_mask(self, target: str) -> Bools:
        """Return a mask of the evaluated results that are valid and have a prediction."""
        trace = self.traces[target]
        return self.get_evaluated_mask(target) & trace.counted & np.isfinite(trace.predicted)


def replay_dataset(
    dataset: Dataset,
    spec: Spec,
    *,
    freeze_after: int | None = None,
    targets: Sequence[str] = (),
    advance: ProgressCallback = lambda: None,
    cores: int = 1,
) -> ReplayResult:
    """Replay `dataset` at the spec's first horizon, calling `advance` per lab result.

    If `targets` is given, only those are predicted; the others remain available as features.
    """
    started, targets = time.perf_counter(), targets or [*spec.targets]
    sensor = _create_sensor(prepare_replay_spec(dataset, spec, freeze_after))
    sensor.live.idle_targets = spec.targets.keys() - targets
    spec, validation = spec.with_horizon(spec.horizon), select_validation(spec)
    results = shift_to_sample_times(dataset.results, spec)
    traces = {name: Trace.create_empty(results, name) for name in targets}
    until = LATEST if freeze_after is None else freeze_after
    with limit_blas_threads():
        history = dataset.readings, results
        validation.fill_traces([*traces.values()], sensor, history, until, advance, cores)
    sizes = {name: sensor.predictors[name].get_health().sizes for name in targets}
    seconds = time.perf_counter() - started
    return ReplayResult(spec, freeze_after, traces, sensor, sensor.solver_stats, sizes, seconds)


def prepare_replay_spec(dataset: Dataset, spec: Spec, freeze_after: int | None) -> Spec:
    """Return the spec for the replay's sensor. Raise an error if it cannot be replayed."""
    advice = f"use {format_option('freeze_after')} in a backtest"
    require_online_spec(spec, f"a frozen sensor is not trained; {advice}")
    result_count = len(shift_to_sample_times(dataset.results, spec))
    return select_validation(spec).prepare_replay_spec(
        spec.with_horizon(spec.horizon), result_count, freeze_after
    )


def load_sensor(dataset: Dataset, spec: Spec) -> Sensor:
    """Return an untuned sensor that holds all of `dataset`."""
    validation = select_validation(spec)
    sensor = _create_sensor(validation.apply_defaults(spec))
    validation.load(sensor, dataset.readings, shift_to_sample_times(dataset.results, spec))
    return sensor


def _create_sensor(spec: Spec) -> Sensor:
    sensor = Sensor("backtest")
    sensor.apply(SpecChanged(spec, 0))
    return sensor
