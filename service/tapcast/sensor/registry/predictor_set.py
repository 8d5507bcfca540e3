"""One spec's predictors, one for each target and horizon, and the history that they share."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from tapcast.schema.items import check_what_if
from tapcast.schema.prediction import Explanation, Query
from tapcast.schema.prediction_result import Forecast, PredictionResult
from tapcast.schema.reasons import build_reason
from tapcast.schema.spec import Spec
from tapcast.sensor.cache import Cache
from tapcast.sensor.modes import select_mode
from tapcast.sensor.predictor.features import SharedMeans
from tapcast.sensor.predictor.forecasting import RawForecast, ResolvedQuery
from tapcast.sensor.predictor.predictor import Predictor, PredictorState
from tapcast.sensor.predictor.tuning import TuningJob
from tapcast.sensor.registry.versions import ModelVersion, VersionAlias
from tapcast.sensor.timeseries.changes import ChangeSet
from tapcast.sensor.timeseries.history import History
from tapcast_solvers.contract import SolverStats
from tapcast_solvers.samples import Bools, Ints

_NO_READINGS = build_reason("no_readings")

RawForecasts = dict[tuple[str, int], RawForecast]  # by target and horizon


class PredictorSet:
    """Iterates by target, then by horizon. Each predictor sees a spec with only its own horizon."""

    def __init__(
        self,
        history: History,
        states: Mapping[str, PredictorState],
        solver_stats: dict[str, SolverStats] | None = None,
    ) -> None:
        """`states` come from `save`. If they are empty, call `apply_spec` next."""
        self.history, spec = history, history.spec
        self.solver_stats = solver_stats or defaultdict(SolverStats)  # by target
        self.idle_targets: set[str] = set()  # skipped here; another replay handles them
        self.version_alias: VersionAlias | None = None
        self._aliased_version = Cache[ModelVersion]()
        self._version = Cache[ModelVersion]()  # hashing its name is slow
        self._predictors = {
            (target, horizon): self._create_predictor(target, horizon, states[label])
            for label, (target, horizon) in spec.predictor_labels.items()
            if states
        }

    def __iter__(self) -> Iterator[Predictor]:
        return iter(self._predictors.values())

    def iter_active(self) -> Iterator[Predictor]:
        return (predictor for predictor in self if predictor.target not in self.idle_targets)

    @property
    def spec(self) -> Spec:
        return self.history.spec

    def get(self, target: str, horizon: int | None = None) -> Predictor | None:
        """Return the predictor for `target` at `horizon`, by default the first, or None."""
        return self._predictors.get((target, self.spec.horizon if horizon is None else horizon))

    def get_at_horizon(self, horizon: int) -> dict[str, Predictor]:
        """Return the predictors at `horizon`, by target."""
        return {target: self._predictors[target, horizon] for target in self.spec.targets}

    def get_by_label(self) -> dict[str, Predictor]:
        return {label: self._predictors[key] for label, key in self.spec.predictor_labels.items()}

    def save(self) -> dict[str, PredictorState]:
        return {label: predictor.save() for label, predictor in self.get_by_label().items()}

    def apply_spec(self, spec: Spec, revision: int) -> None:
        self.version_alias = None
        self.history.configure(spec, select_mode(spec).result_policy)
        self._predictors = {
            key: self._predictors.get(key) or self._create_added_predictor(*key)
            for key in spec.predictor_labels.values()
        }
        for (_, horizon), predictor in self._predictors.items():
            predictor.apply_spec(spec.with_horizon(horizon), revision)

    def _create_added_predictor(self, target: str, horizon: int) -> Predictor:
        # Copy another horizon's predictor, which has the lab delays and the recorded scores.
        sibling = next((predictor for predictor in self if predictor.target == target), None)
        return sibling.copy() if sibling else self._create_predictor(target, horizon, None)

    def _create_predictor(
        self, target: str, horizon: int, state: PredictorState | None
    ) -> Predictor:
        spec = self.spec.with_horizon(horizon)
        return Predictor(self.history, spec, target, self.solver_stats[target], state)

    def on_issued(self, result: PredictionResult, at: int) -> None:
        for forecast in result.forecasts:
            self._predictors[forecast.target, forecast.horizon].record_issued(result, forecast, at)

    def needs_finer_grid(self, times: Ints, grid: int) -> Bools:
        return functools.reduce(
            np.logical_or, (predictor.needs_finer_grid(times, grid) for predictor in self)
        )

    def apply_change(self, change: ChangeSet) -> bool:
        """Pass `change` to all predictors. Return True if it was a bulk write at the first
        horizon.
        """
        bulk_horizons = [predictor.horizon for predictor in self if predictor.apply_change(change)]
        return self.spec.horizon in bulk_horizons

    def compact(self) -> bool:
        return self.history.readings.evict_forward_filled(
            min(predictor.oldest_needed_time for predictor in self)
        )

    def predict(
        self, query: Query, estimates: RawForecasts | None = None
    ) -> tuple[PredictionResult, dict[str, Explanation | None]]:
        """Return all forecasts for `query`, and the first horizon's explanations by target."""
        if (resolved := self._resolve_query(query)) is None:
            return self.build_empty_result(), {}
        forecasts, explanations = [], {}
        for predictor in self.iter_active():
            predictor_query = resolved
            if query.explain and predictor.horizon != self.spec.horizon:
                predictor_query = replace(resolved, explain=False)
            raw = (estimates or {}).get((predictor.target, predictor.horizon))
            forecast, explanation = (
                predictor.forecast_what_if(predictor_query)
                if predictor_query.overrides
                else predictor.forecast(predictor_query, raw)
            )
            forecasts.append(forecast)
            if predictor_query.explain:
                explanations[predictor.target] = explanation
        item_id = self.history.readings.latest_id if query.time is None else query.id
        return PredictionResult(
            resolved.cutoff, item_id, self.version.name, forecasts
        ), explanations

    def estimate(self, query: Query) -> RawForecasts:
        """Compute the slow part of `predict`, reusable by a sensor with the same data and
        version.
        """
        if (resolved := self._resolve_query(query)) is None:
            return {}
        return {
            (predictor.target, predictor.horizon): predictor.estimate(resolved)
            for predictor in self.iter_active()
        }

    def _resolve_query(self, query: Query) -> ResolvedQuery | None:
        """Locate `query`'s reading and validate its overrides. Return None if there is no
        reading.
        """
        readings, overrides = self.history.readings, check_what_if(query.values, self.spec)
        cutoff, item_id = (
            (readings.latest_time, readings.latest_id)
            if query.time is None
            else (query.time, query.id)
        )
        if (
            cutoff is None
            or (row := int(readings.find_rows_at(np.array([cutoff]), [item_id])[0])) < 0
        ):
            return None
        return ResolvedQuery(row, cutoff, overrides, query.explain, SharedMeans())

    def build_empty_result(self) -> PredictionResult:
        forecasts = [Forecast(*key, "bad", [_NO_READINGS]) for key in self._predictors]
        return PredictionResult(None, "", self.version.name, forecasts)

    def add_staleness_reasons(self, result: PredictionResult, now: int) -> PredictionResult:
        """Return `result` with reasons added for inputs that are stale at server time `now`."""
        return result.with_reasons(
            [
                self._predictors[forecast.target, forecast.horizon].check_stale_inputs(now)
                for forecast in result.forecasts
            ]
        )

    @property
    def version(self) -> ModelVersion:
        labelled = self.get_by_label().items()
        current = ModelVersion(
            self.spec,
            {label: predictor.parameters for label, predictor in labelled},
            {
                label: samples
                for label, predictor in labelled
                if (samples := predictor.frozen_samples)
            },
        )
        version = self._version.get(current, lambda: current)
        if (alias := self.version_alias) and alias.name == version.name:
            return self._aliased_version.get(alias, lambda: replace(version, spec=alias.spec))
        return version

    @property
    def tuning_due(self) -> bool:
        return any(predictor.tuning_due for predictor in self)

    def create_tuning_jobs(self, now: int, *, force: bool) -> list[TuningJob]:
        return [
            job
            for predictor in self.iter_active()
            if (job := predictor.create_tuning_job(now, force=force))
        ]

    @property
    def nbytes(self) -> int:
        return self.history.nbytes + sum(predictor.nbytes for predictor in self)
