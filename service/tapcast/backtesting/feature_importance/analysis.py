"""Per-input analysis for one target: sign, lag, availability and drop-column importance."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from tapcast.backtesting.feature_importance.drop_column import (
    Advice,
    DropResult,
    compute_drop_importance,
)
from tapcast.backtesting.lags import Association, find_associations
from tapcast.backtesting.result import EvaluatedReplay
from tapcast.backtesting.validation import select_validation
from tapcast.schema.batch import Batch
from tapcast.schema.formulas import parse_formula
from tapcast.schema.parameters import Parameters
from tapcast.schema.spec import InputSpec, Spec
from tapcast.sensor.modes import select_mode
from tapcast.sensor.predictor.features import HistoryView
from tapcast.sensor.predictor.training_set import TrainingSet
from tapcast.sensor.scoring.significance import MIN_PAIRS
from tapcast_solvers.linalg.threads import limit_blas_threads
from tapcast_solvers.models.auto import Auto
from tapcast_solvers.samples import Floats

_MAX_SAMPLES = 600  # the latest ones; each fit is O(n³)
_MIN_SAMPLES = 20


@dataclass(frozen=True)
class InputImportance:
    """An entry of `inputs` in `--json`. A field is None if undefined or data is insufficient."""

    target: str
    input: str
    usable: float | None  # fraction of all readings with a valid value
    available: float | None = None  # fraction of the latest samples with a fresh value
    sign: Literal["up", "down"] | None = None  # direction of the target as the input rises
    lag: str | None = None  # before the sample, as `--horizon` takes it
    correlation: float | None = None  # partial correlation at that lag
    clear: bool = False  # whether the correlation is statistically significant
    cost: float | None = None  # relative RMSE increase without the input
    cost_lower: float | None = None
    cost_upper: float | None = None
    dropped_with: int = 0  # number of other inputs in its drop group
    scored: int = 0  # number of results used to estimate the cost
    advice: Advice = "unclear"
    against_effect: bool = False


def analyze_inputs(
    evaluation: EvaluatedReplay, readings: Batch, format_lag: Callable[[int], str]
) -> list[InputImportance]:
    """Analyse each input of the replayed sensor; return them by descending cost of removal."""
    sensor, target = evaluation.replay.sensor, evaluation.result.target
    spec, predictor = sensor.spec, sensor.predictors[target]
    importance_by_name = {
        name: InputImportance(target, name, _compute_usable_fraction(readings, name, input_spec))
        for name, input_spec in spec.inputs.items()
    }
    if predictor.parameters is None:
        return list(importance_by_name.values())
    with limit_blas_threads():
        analyzer = _InputAnalyzer(evaluation, predictor.parameters)
        if len(analyzer.samples) < _MIN_SAMPLES:
            return list(importance_by_name.values())
        wrong_sign_inputs = predictor.find_inputs_against_effect()
        association_by_name = analyzer.compute_associations()
        ranked = sorted(
            importance_by_name,
            key=lambda n: (
                -abs(association_by_name[n].correlation) if n in association_by_name else -1
            ),
        )
        dropped = analyzer.compute_drop_results(
            ranked, {name for name in association_by_name if association_by_name[name].is_covariate}
        )
    for name, available in analyzer.compute_availability().items():
        importance = replace(
            importance_by_name[name], available=available, against_effect=name in wrong_sign_inputs
        )
        if importance.usable is None:
            importance = replace(importance, usable=available)
        if (association := association_by_name.get(name)) and association.correlation:
            lag = analyzer.validation.format_lag(
                spec.horizon + int(analyzer.lags[association.lag]), format_lag
            )
            importance = replace(
                importance,
                lag=lag,
                correlation=association.correlation,
                clear=association.is_significant,
            )
            importance = replace(importance, sign="up" if association.correlation > 0 else "down")
        if drop_result := dropped.get(name):
            cost = drop_result.cost
            importance = replace(
                importance, cost=cost.value, cost_lower=cost.lower, cost_upper=cost.upper
            )
            importance = replace(
                importance, dropped_with=drop_result.group_size - 1, scored=analyzer.scored_count
            )
            importance = replace(importance, advice=drop_result.advice)
        importance_by_name[name] = importance
    return sorted(
        importance_by_name.values(),
        key=lambda entry: (entry.advice == "could_go", -(entry.cost or 0)),
    )


class _InputAnalyzer:
    """Analyses a target's latest samples with the `auto` model, which is the fastest to refit."""

    def __init__(self, evaluation: EvaluatedReplay, parameters: Parameters) -> None:
        sensor, self._kind, self._plan = evaluation.replay.sensor, Auto(), parameters.plan
        self._spec, self._readings = sensor.spec, sensor.history.readings
        is_auto = parameters.tuned and self._spec.model == self._kind
        self._tuned = parameters.to_kind_parameters(self._kind) if is_auto else None
        learning = self._spec.model_copy(update={"model": self._kind, "frozen": False})
        alignment = select_mode(learning).alignment(self._readings, learning.horizon)
        self._training = training = TrainingSet(
            sensor.history, learning, evaluation.result.target, alignment
        )
        window = training.get_window(self._plan).get_latest(_MAX_SAMPLES)
        max_ages = training.resolve_max_ages(self._plan.max_ages)
        self._aligned_times = training.alignment.join(window.times, window.ids, max_ages)
        self.samples, self.scored_count = window.samples, 0
        self.validation = select_validation(self._spec)
        interval = self._readings.estimate_interval()
        self.lags = self.validation.build_lag_grid(self._plan.step, interval, len(window))

    def compute_availability(self) -> dict[str, float]:
        fractions = self._aligned_times.fresh.mean(axis=0).tolist()
        return dict(zip(self._readings.inputs, fractions, strict=True))

    def compute_associations(self) -> dict[str, Association]:
        training, plan, names = self._training, self._plan, self._plan.numeric_inputs
        bridged = training.get_gross_detector(plan).replace_gross_values()
        view = HistoryView(
            self._readings, training.usable, plan, self._aligned_times, None, bridged
        )
        x = np.empty((len(names), len(self.samples), len(self.lags)))
        for lag_index, lag in enumerate(self.lags):
            x[:, :, lag_index] = view.get_values_at(np.array([lag / plan.step]))[:, 0].T
        input_associations = find_associations(
            x, self.samples.y, self.validation.estimate_autocorrelation
        )
        return dict(zip(names, input_associations, strict=True))

    def compute_drop_results(
        self, names: list[str], significant_inputs: set[str]
    ) -> dict[str, DropResult]:
        kind, samples, layout = self._kind, self.samples, self._training.build_layout(self._plan)
        parameters = self._tuned or kind.tune(samples, layout, None)
        count = round(len(samples) * self.validation.importance_fraction)
        feature_input_index = self._training.get_feature_input_index(self._plan)
        is_finite = np.isfinite(samples.x)
        means = np.where(is_finite, samples.x, 0).sum(axis=0) / np.maximum(is_finite.sum(axis=0), 1)

        def compute_errors_without(removed_inputs: Collection[str]) -> Floats:
            # Replace the removed inputs' features with their means, so the fit ignores them.
            is_removed = np.isin(
                feature_input_index,
                [self._readings.column_by_name[name] for name in removed_inputs],
            )
            window = replace(samples, x=np.where(is_removed, means, samples.x))
            return samples.y[-count:] - kind.forecast(parameters, window, layout, count)[0]

        self.scored_count = int(np.isfinite(compute_errors_without(())).sum())
        if self.scored_count < MIN_PAIRS:
            return {}
        return compute_drop_importance(
            names,
            compute_errors_without,
            _map_dependents(self._spec),
            significant_inputs,
            select_mode(self._spec).baselines.compute_margin,
        )


def _compute_usable_fraction(readings: Batch, name: str, input_spec: InputSpec) -> float | None:
    """Return the fraction of `readings` with a valid value of `name`; None for a formula."""
    if name not in readings.names or not len(readings):
        return None
    values, (low, high) = readings.values[:, readings.names.index(name)], input_spec.valid_range
    valid = (values >= low) & (values <= high) | bool(input_spec.category)
    return float(np.mean(np.isfinite(values) & valid))


def _map_dependents(spec: Spec) -> dict[str, list[str | None]]:
    """Map each input to the formulas that use it, plus None for an `effect` or `running_when`."""
    dependents: dict[str, list[str | None]] = defaultdict(list)
    for name, input_spec in spec.inputs.items():
        for operand in parse_formula(input_spec.formula).operands if input_spec.formula else ():
            dependents[operand].append(name)
        if input_spec.effect or (spec.running_when and spec.running_when.input == name):
            dependents[name].append(None)
    return dict(dependents)
