"""The backtest plan and its results. This module does no I/O."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import Any

from tapcast.backtesting.feature_importance.analysis import InputImportance, analyze_inputs
from tapcast.backtesting.jobs import ProgressCallback, count_usable_cores, run_jobs
from tapcast.backtesting.replay import prepare_replay_spec, replay_dataset
from tapcast.backtesting.result import EvaluatedReplay, evaluate_replay
from tapcast.backtesting.validation import select_validation
from tapcast.errors import BadInputError
from tapcast.schema.spec import Spec, parse_spec
from tapcast.schema.times import SECOND, format_duration, format_time
from tapcast.tables.dataset import Dataset, make_spec
from tapcast.tables.option_names import format_option
from tapcast.tables.options import FileOptions
from tapcast.tables.transform.time_range import parse_time_option

PREDICTION_COLUMNS = (
    *("time", "target", "actual", "predicted", "lower", "upper", "last", "status", "reasons"),
    *("id", "model", "horizon", "baseline", "scored"),
)


@dataclass(frozen=True)
class BacktestPlan:
    """The validated dataset and specs to replay."""

    dataset: Dataset
    specs: list[Spec]  # one for each model, with all the horizons
    freeze_after: int | None

    @classmethod
    def from_options(
        cls,
        dataset: Dataset,
        options: FileOptions,
        *,
        freeze_after: str | None = None,
        tolerance: float | None = None,
    ) -> BacktestPlan:
        specs = [
            make_spec(dataset, options, kind) for kind in dict.fromkeys(options.models) or [None]
        ]
        if tolerance is not None:
            specs = [_with_tolerance(spec, tolerance) for spec in specs]
        return cls(dataset, specs, _parse_freeze_time(dataset, freeze_after))

    def describe_duration(self, length: int) -> str:
        rows = length // SECOND
        return (
            f"{rows} row{'s' * (rows != 1)}"
            if self.dataset.row_numbered
            else format_duration(length)
        )

    def run(
        self, start_progress: Callable[[str], ProgressCallback] = lambda _: lambda: None
    ) -> Backtest:
        """Replay and score every spec at every horizon.

        `start_progress` takes each replay's label, and returns a callback to call per result.
        """
        # Horizons have independent predictors, so replaying each separately gives equal results.
        specs = [spec.with_horizon(horizon) for spec in self.specs for horizon in spec.horizons]
        for spec in specs:
            # validate here, so errors use the caller's option names
            prepare_replay_spec(self.dataset, spec, self.freeze_after)
        cores, targets = count_usable_cores(len(self.dataset.results)), [*self.specs[0].targets]
        # Each replay reads the whole history, so partition the targets only to fill idle cores.
        partition_count = min(max(cores // len(specs), 1), len(targets))
        # a single job gets all cores
        jobs, cores_per_job = [], cores if len(specs) * partition_count == 1 else 1
        for spec, job_targets in product(
            specs, [targets[first::partition_count] for first in range(partition_count)]
        ):
            name = spec.model.name + (
                f" for {', '.join(job_targets)}" if partition_count > 1 else ""
            )
            job = partial(
                replay_dataset,
                self.dataset,
                spec,
                freeze_after=self.freeze_after,
                targets=job_targets,
                cores=cores_per_job,
            )
            jobs.append((job, start_progress(self._format_horizon_label(name, spec.horizon))))
        replays = run_jobs(jobs, cores)
        seconds = dict.fromkeys((spec.model.name for spec in specs), 0.0)
        for replay_result in replays:
            seconds[replay_result.spec.model.name] += replay_result.seconds
        evaluations = [
            evaluate_replay(
                replay_result,
                target,
                self.format_duration_option(horizon),
                self._format_horizon_label(target, horizon),
            )
            for target in targets
            for horizon in self.specs[0].horizons
            for replay_result in replays
            if replay_result.spec.horizon == horizon and target in replay_result.traces
        ]
        return Backtest(self, evaluations, self._list_assumptions(evaluations), seconds)

    def format_duration_option(self, horizon: int) -> str:
        """Format `horizon` as a value for `--horizon`."""
        return str(horizon // SECOND) if self.dataset.row_numbered else format_duration(horizon)

    def _format_horizon_label(self, name: str, horizon: int) -> str:
        has_multiple_horizons = len(self.specs[0].horizons) > 1
        return (
            f"{name}, {self.describe_duration(horizon)} ahead,"
            if has_multiple_horizons and horizon
            else name
        )

    def _list_assumptions(self, evaluations: list[EvaluatedReplay]) -> list[str]:
        spec = self.specs[0]
        lines = select_validation(spec).list_assumptions(spec, self.describe_duration)
        if any(spec.horizons):
            lines.append(
                f"each prediction is made {', '.join(map(self.describe_duration, spec.horizons))} "
                "ahead"
            )
        if (frozen := self.freeze_after) is not None:
            timestamp = (
                f"row {frozen // SECOND}" if self.dataset.row_numbered else format_time(frozen)
            )
            lines.append(
                f"no result after {timestamp} is learnt, and only those are scored; "
                "the baselines go on using them"
            )
        tolerances = {
            evaluation.result.target: evaluation.result.tolerance
            for evaluation in reversed(evaluations)
        }
        return lines + [
            f"a hit on {name} is an error within {tolerances[name]:g}; give "
            f"{format_option('tolerance')}"
            for name, target in spec.targets.items()
            if target.tolerance is None
        ]


@dataclass(frozen=True)
class Backtest:
    """The results of running a `BacktestPlan`."""

    plan: BacktestPlan
    evaluations: list[EvaluatedReplay]  # by target, then horizon, then model
    assumptions: list[str]
    seconds: dict[str, float]  # for each model

    @cached_property
    def inputs(self) -> list[InputImportance]:
        """The feature importance for each target at the first horizon. Slow, so computed lazily."""
        firsts = {entry.result.target: entry for entry in reversed(self.evaluations)}
        readings, format_lag = self.plan.dataset.readings, self.plan.format_duration_option
        return [
            entry
            for target in self.plan.specs[0].targets
            for entry in analyze_inputs(firsts[target], readings, format_lag)
        ]

    def to_document(self) -> dict[str, Any]:
        """Return the document that `--json` prints."""
        return {
            "read": self.plan.dataset.summary,
            "assumed": self.assumptions,
            "results": [evaluation.result for evaluation in self.evaluations],
            "inputs": self.inputs,
            "seconds": self.seconds,
        }

    def iter_prediction_rows(self) -> Iterator[tuple[Any, ...]]:
        """Yield PREDICTION_COLUMNS for each lab result, target, horizon and model, in time
        order.
        """
        traces = [
            evaluation.replay.traces[evaluation.result.target] for evaluation in self.evaluations
        ]
        scored = [
            evaluation.replay.get_scored_mask(evaluation.result.target)
            for evaluation in self.evaluations
        ]
        order = sorted(
            (result_index, trace_index, row)
            for trace_index, trace in enumerate(traces)
            for row, result_index in enumerate(trace.result_indices.tolist())
        )
        for _, trace_index, row in order:
            evaluated, trace = self.evaluations[trace_index], traces[trace_index]
            columns = (trace.actual, trace.predicted, trace.lower, trace.upper, trace.last)
            timestamp = int(trace.times[row])
            yield (
                timestamp // SECOND if self.plan.dataset.row_numbered else format_time(timestamp),
                trace.target,
                *(_to_optional_float(column[row]) for column in columns),
                trace.statuses[row],
                " | ".join(
                    f"{code}:{input_name}" if input_name else code
                    for code, input_name in trace.reasons[row]
                ),
                trace.ids[row],
                evaluated.result.model,
                evaluated.result.horizon,
                _to_optional_float(trace.baselines[row, evaluated.assessment.comparison.column]),
                bool(scored[trace_index][row]),
            )


def _to_optional_float(value: float) -> float | None:
    return None if math.isnan(value) else float(value)


def _with_tolerance(spec: Spec, tolerance: float) -> Spec:
    document = spec.to_json()
    for target in document["targets"].values():
        target["tolerance"] = tolerance
    return parse_spec(document)


def _parse_freeze_time(dataset: Dataset, text: str | None) -> int | None:
    if text is None:
        return None
    freeze_time = parse_time_option(
        text, "freeze_after", dataset.zone, row_numbered=dataset.row_numbered
    )
    if not dataset.results.times[0] <= freeze_time < dataset.results.times[-1]:
        message = f"{text} is not between the first and last lab results"
        raise BadInputError(f"{format_option('freeze_after')}: {message}")
    return freeze_time
