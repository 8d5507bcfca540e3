"""The predictor for one target, horizon and model."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np
from pydantic_core import to_json

from tapcast.schema.events import TuningCompleted
from tapcast.schema.frozen import FrozenSamples
from tapcast.schema.parameters import Parameters
from tapcast.schema.prediction import Explanation
from tapcast.schema.prediction_result import Forecast, PredictionResult
from tapcast.schema.reasons import Reason
from tapcast.schema.spec import Spec
from tapcast.schema.times import EARLIEST, SECOND, format_time
from tapcast.sensor.checks.check_names import Check
from tapcast.sensor.checks.registry import list_input_faults, run_checks
from tapcast.sensor.checks.snapshot import Snapshot
from tapcast.sensor.modes import select_mode
from tapcast.sensor.predictor import effects
from tapcast.sensor.predictor.features import SharedMeans
from tapcast.sensor.predictor.fit import FitState
from tapcast.sensor.predictor.forecasting import (
    RawForecast,
    ResolvedQuery,
    calibrate_forecast,
    compute_raw_forecast,
)
from tapcast.sensor.predictor.freezing import FrozenState, FrozenTrainingSet
from tapcast.sensor.predictor.schedule import TuningSchedule
from tapcast.sensor.predictor.scorer import ScorerState
from tapcast.sensor.predictor.training_set import Window
from tapcast.sensor.predictor.tuning import PlannedWindow, TuningJob
from tapcast.sensor.scoring.score_history import Score
from tapcast.sensor.scoring.skill import Skill
from tapcast.sensor.timeseries import changes
from tapcast.sensor.timeseries.history import History
from tapcast.sensor.timeseries.rows import RowKey
from tapcast_solvers.contract import SolverStats
from tapcast_solvers.samples import Bools, Ints

# By the server's clock a reading may be this old on arrival, as gateways flush about every 10 s.
_MAX_DELIVERY_DELAY = 15 * SECOND


@dataclass
class PredictorState:
    """The persisted state of a predictor."""

    kind_version: int
    revision: int = 0  # the sensor's, when the spec or the parameters were last set
    fit: FitState = field(default_factory=FitState)
    scoring: ScorerState = field(default_factory=ScorerState)
    upgraded: bool = False  # an upgrade replaced the model, which is not yet confirmed
    frozen: FrozenState = field(default_factory=FrozenState)


@dataclass(frozen=True)
class PredictorCheckpoint:
    """The state needed to restore a predictor's earlier parameters."""

    kind_version: int
    parameters: Parameters | None
    schedule: TuningSchedule
    frozen: FrozenState


@dataclass(frozen=True)
class TargetHealth:
    """A summary of a predictor's training data."""

    window: int
    last_result: float | None
    last_result_time: str | None
    step_seconds: float | None
    lab_delay_seconds: float | None
    tuned: bool
    sizes: dict[str, int]  # counts particular to the model kind


class Predictor:
    """Predicts one target at one horizon.

    It owns its parameters, window, model, intervals, scores and tuning schedule.
    It shares the history with the other predictors, and receives the change set of each write.
    """

    def __init__(
        self,
        history: History,
        spec: Spec,
        target: str,
        stats: SolverStats,
        state: PredictorState | None = None,
    ) -> None:
        """`spec` has one horizon."""
        self.target, self.solver_stats, self._history = target, stats, history
        self._build_components(
            spec, state or PredictorState(spec.model.version), is_restored=state is not None
        )
        if self._state.kind_version != self._spec.model.version:
            self.reset(upgraded=True)
        self._ensure_samples_frozen()
        self._scored_lab_delays = self._get_lab_delays()

    def _build_components(
        self, spec: Spec, state: PredictorState, *, is_restored: bool = False
    ) -> None:
        self._spec, self._state = spec, state
        self._mode = mode = select_mode(spec)
        policy = mode.update_policy
        self._alignment = mode.alignment(self._history.readings, spec.horizon)
        self._training, state.frozen = policy.create_training_set(
            self._history, spec, self.target, self._alignment, state.frozen
        )
        self._scorer = policy.scorer_class(
            self._training,
            state.scoring,
            mode.checks,
            mode.baselines,
            mode.target_range,
            is_restored=is_restored,
        )
        delays = state.scoring.score_history.delays
        self._fit = policy.fit_class(
            self._training, mode.checks, state.fit, delays, self.solver_stats
        )

    def reset(self, *, upgraded: bool = False) -> None:
        """Discard the parameters and scores, keeping the data."""
        version, scoring = self._spec.model.version, self._scorer.create_empty_state()
        frozen = FrozenState(self._state.frozen.until)
        self._initialize(
            PredictorState(version, self.revision, FitState(), scoring, upgraded, frozen)
        )

    def _initialize(self, state: PredictorState) -> None:
        self._build_components(self._spec, state)
        self._fit.apply_spec_change(self._spec)
        self._freeze_samples()

    def _freeze_samples(self) -> None:
        """Freeze the training samples if the model is frozen and their selection rules have
        changed.
        """
        if self.parameters:
            self._training.store_window(self.parameters.plan)

    def _ensure_samples_frozen(self) -> None:
        if self.frozen_samples is None:
            self._freeze_samples()

    # Changing the model

    def create_checkpoint(self) -> PredictorCheckpoint:
        state = self._state
        schedule, frozen = replace(state.fit.schedule), replace(state.frozen)
        return PredictorCheckpoint(state.kind_version, self.parameters, schedule, frozen)

    def restore_checkpoint(self, checkpoint: PredictorCheckpoint) -> None:
        """Restore `checkpoint`. If its parameters differ, clear the scores so a replay recomputes
        them.
        """
        if checkpoint.kind_version != self._spec.model.version:
            self.reset(upgraded=True)
            return
        old = self._state.scoring
        fit = FitState(checkpoint.parameters, None, replace(checkpoint.schedule))
        same = to_json(self.parameters) == to_json(checkpoint.parameters)
        state = PredictorState(
            checkpoint.kind_version, self.revision, fit, old, False, checkpoint.frozen
        )
        self._build_components(self._spec, state)
        if not same:
            self._clear_scores()
        self._initialize(state)

    def _clear_scores(self) -> None:
        """Clear the scores and intervals, but keep pending predictions so later results are
        scored.
        """
        pending = self._state.scoring.score_history.pending
        self._state.scoring = self._scorer.create_empty_state()
        self._state.scoring.score_history.pending = pending
        self._build_components(self._spec, self._state)

    def activate(
        self, parameters: Parameters | None, samples: FrozenSamples | None, kind_version: int
    ) -> None:
        """Restore an earlier version's `parameters` and `samples`, and suspend tuning
        temporarily.
        """
        frozen = FrozenState()
        if parameters and samples:
            frozen.until = int(samples.times[-1])
            training = FrozenTrainingSet(
                self._history, self._spec, self.target, self._alignment, frozen
            )
            training.store_samples(parameters.plan, samples)
        count = self._training.count_training_results()
        schedule = TuningSchedule.create_pinned(count) if parameters else TuningSchedule()
        self.restore_checkpoint(PredictorCheckpoint(kind_version, parameters, schedule, frozen))

    def copy_pending_predictions(self, old: Predictor) -> None:
        """Copy `old`'s pending predictions, so later results are scored against what was
        displayed.
        """
        new_history = self._state.scoring.score_history
        old_history = old.save().scoring.score_history
        new_history.pending = old_history.pending
        new_history.recorded_until = old_history.scored_until

    def save(self) -> PredictorState:
        return self._state

    def copy(self) -> Predictor:
        state = deepcopy(self._state)
        return Predictor(self._history, self._spec, self.target, self.solver_stats, state)

    # Event handlers

    def apply_spec(self, spec: Spec, revision: int) -> None:
        old, old_mode, self._state.revision = self._spec, self._mode, revision
        self._build_components(spec, self._state)
        if (old.model, old_mode.alignment, old.horizon) != (
            spec.model,
            self._mode.alignment,
            spec.horizon,
        ):
            self.reset()
        else:
            if old.to_modelling_json(with_update_policy=False) != spec.to_modelling_json(
                with_update_policy=False
            ):
                self._state.fit.schedule.pinned_until = 0
            policy_changed = old_mode.update_policy is not self._mode.update_policy
            if self._fit.apply_spec_change(old, policy_changed=policy_changed):
                self._clear_scores()
            self._freeze_samples()

    def clear_scores_of_window(self, old_window: int) -> None:
        """Clear the scores if the spec's `window` selects other samples than `old_window` did."""
        smaller, larger = sorted((old_window, self._spec.window))
        if smaller < min(larger, len(self._training.usable.times)):
            self._clear_scores()

    def apply_change(self, change: changes.ChangeSet) -> bool:
        """Invalidate the caches, score new results and rescale if due. Return True if `change` was
        a bulk write of results.
        """
        self._training.apply_change(change)
        match change.cause:
            case changes.ReadingsMerged() as merged:
                if self._fit.update_for_readings(merged):
                    self._ensure_samples_frozen()
            case changes.ResultsMerged() as merged_results:
                return self._add_results(merged_results)
            case changes.ResultsWithdrawn(values):
                self._remove_results(values[self.target])
            case changes.RepeatsRemoved(self.target, repeats):
                if self._training.is_dominated_by(len(repeats)):
                    self._state.scoring.score_history.delays.clear()
                    self.reset()
                else:
                    self._remove_results(repeats)
            case changes.ExclusionsChanged():
                self._fit.update_scaling(0, rescale=True)  # excluded data must not affect it
                self._freeze_samples()
        return False

    def _add_results(self, merged: changes.ResultsMerged) -> bool:
        """Score this target's `merged` results and rescale if due. Return True for a bulk write."""
        fit = self._fit
        if not (results := merged.results[self.target]):
            fit.extend_plan()
            return False
        scored_count = self._scorer.score_results(results, fit.max_ages, merged.latest_reading_time)
        rescale = merged.ends_bulk or any(
            fit.is_extreme_value(self.target, result.previous_value) for result in results
        )
        return fit.update_scaling(len(results) - scored_count, rescale=rescale)

    def _remove_results(self, values: list[float]) -> None:
        for value in values:
            self._fit.update_scaling(1, rescale=self._fit.is_extreme_value(self.target, value))
            self._freeze_samples()

    def update_scores(self) -> list[Score]:
        """Update the scores after a change or a new spec. Return those that are new or changed."""
        self._sync_lab_delays()
        return self._scorer.update_scores()

    def _sync_lab_delays(self) -> None:
        """Discard replayed scores if a lab delay changed, as they may have used results too
        early.
        """
        before, now = self._scored_lab_delays, self._get_lab_delays()
        self._scored_lab_delays = now
        if any(before.get(name, delay) != delay for name, delay in now.items()):
            self._state.scoring = self._scorer.create_state_without_replayed()
            self._build_components(self._spec, self._state)

    def _get_lab_delays(self) -> dict[str, int | None]:
        """Return the declared or estimated lab delays of this target and its auxiliary targets."""
        if self.parameters is None:
            return {}
        plan = self.parameters.plan
        auxiliary_delays = {name: self._spec.get_lab_delay(name) for name in plan.informers}
        return auxiliary_delays | {self.target: plan.lab_delay}

    def record_issued(self, result: PredictionResult, forecast: Forecast, at: int) -> None:
        self._scorer.record_issued(result, forecast, at)

    def apply_tuning_result(self, run: TuningCompleted, revision: int) -> bool:
        """Apply `run`. If it came from another version of the kind, reset instead and
        return False.
        """
        self._state.revision = revision
        if run.kind_version != self._spec.model.version:
            self.reset(upgraded=True)
            return False
        self._state.upgraded &= Check.UNCONFIRMED_MODEL in self._mode.checks
        self._fit.apply_tuning_result(run)
        self._freeze_samples()
        return True

    def score_replayed(self, run: TuningCompleted, model_version: str) -> list[Score]:
        if run.reference_digest:
            self._state.scoring = self._scorer.create_reference_state(run.reference_digest)
            self._build_components(self._spec, self._state)
        gap = self._fit.plan.lab_delay + self._spec.horizon
        scores = self._scorer.score_replayed(run, gap, self._fit.max_ages, model_version)
        return scores + self.update_scores()

    def confirm(self) -> bool:
        """Confirm the model refitted by an upgrade. Return False if none awaited confirmation."""
        upgraded, self._state.upgraded = self._state.upgraded, False
        return upgraded

    def drop_model(self) -> None:
        """Drop the fitted model, so that the next query refits it."""
        self._fit.drop_model()

    def skip_replay(self) -> None:
        """Leave unscored the results that had no prediction."""
        self._state.scoring.score_history.unscored.clear()

    # Prediction

    def estimate(self, query: ResolvedQuery) -> RawForecast:
        return compute_raw_forecast(self._create_snapshot(query))

    def forecast(
        self, query: ResolvedQuery, raw: RawForecast | None = None
    ) -> tuple[Forecast, Explanation | None]:
        """Return the forecast and its explanation. Pass `raw` if `estimate(query)` is already
        computed.
        """
        return self._compute_forecast(self._create_snapshot(query), raw)

    def forecast_what_if(self, query: ResolvedQuery) -> tuple[Forecast, Explanation | None]:
        """Forecast with overrides, withholding the value if it contradicts a declared effect."""
        snapshot = self._create_snapshot(query, lambda other: self.forecast(other)[0].value)
        return self._compute_forecast(snapshot)

    def _compute_forecast(
        self, snapshot: Snapshot, raw: RawForecast | None = None
    ) -> tuple[Forecast, Explanation | None]:
        raw = raw or compute_raw_forecast(snapshot)
        forecast = calibrate_forecast(snapshot, raw)
        return forecast, None if forecast.value is None else raw.explanation

    def find_inputs_against_effect(self) -> list[str]:
        """Return the inputs whose modelled effect mostly contradicts their declared effect."""
        return effects.find_inputs_against_effect(self._training, self._fit)

    def check_stale_inputs(self, now: int) -> list[Reason]:
        """Return the reasons caused by inputs that are stale at server time `now`."""
        snapshot = self._create_server_time_snapshot(now)
        return run_checks("server_time", snapshot) if snapshot else []

    def list_input_faults(self, now: int) -> list[Reason]:
        """Return all input faults at server time `now`, regardless of the model's sensitivity."""
        snapshot = self._create_server_time_snapshot(now)
        return list_input_faults(snapshot) if snapshot else []

    def _create_server_time_snapshot(self, now: int) -> Snapshot | None:
        readings = self._history.readings
        if readings.latest_time is None:
            return None
        row, cutoff = len(readings.rows) - 1, max(now, readings.latest_time)
        query = ResolvedQuery(row, cutoff, None, False, SharedMeans(), _MAX_DELIVERY_DELAY)
        return self._create_snapshot(query)

    def _create_snapshot(
        self,
        query: ResolvedQuery,
        predict_value: Callable[[ResolvedQuery], float | None] | None = None,
    ) -> Snapshot:
        return Snapshot(
            self._training, self._fit, self._scorer, query, self._state.upgraded, predict_value
        )

    # Describing

    @property
    def horizon(self) -> int:
        return self._spec.horizon

    @property
    def parameters(self) -> Parameters | None:
        return self._state.fit.parameters

    @property
    def frozen_samples(self) -> FrozenSamples | None:
        return self._state.frozen.samples

    @property
    def training_count(self) -> int:
        return self._state.fit.schedule.training_count

    @property
    def revision(self) -> int:
        return self._state.revision

    @property
    def nbytes(self) -> int:
        return self._fit.nbytes + self._scorer.nbytes

    @property
    def oldest_needed_time(self) -> int:
        return self._fit.oldest_needed_time

    def get_window(self) -> Window:
        return self._fit.get_window()

    def needs_finer_grid(self, times: Ints, grid: int) -> Bools:
        return self._training.needs_finer_grid(times, grid)

    def find_results_without_readings(self, times: Ints, ids: list[str]) -> Bools:
        """Return a mask of the results at `times` that have no readings to join."""
        fresh = self._alignment.join(times, ids, self._fit.max_ages).fresh
        return self._alignment.mask_awaiting_readings(times, ids) | ~fresh.any(axis=1)

    def get_pending_results(self) -> dict[RowKey, float]:
        """Return timestamped results with no readings yet, except those too old for the window."""
        usable = self._training.usable
        joined = self.get_window().result_keys if self.parameters else []
        full = len(joined) == self._spec.window
        start = int(usable.times.searchsorted(joined[0][0])) if full else 0
        keys = zip(usable.times[start:].tolist(), self._training.get_ids(start), strict=True)
        pending = dict(zip(keys, usable.values[start:].tolist(), strict=True))
        for key in joined:
            pending.pop(key, None)
        times = np.array([time for time, _ in pending], np.int64)
        return dict(
            compress(
                pending.items(),
                self.find_results_without_readings(times, [name for _, name in pending]),
            )
        )

    def get_skill(self) -> Skill:
        return self._scorer.get_skill()

    def get_scores(self) -> list[Score]:
        """Return the scores that `get_skill` uses, oldest first."""
        return self._scorer.get_scores()

    def get_health(self) -> TargetHealth:
        parameters, (time, value) = self.parameters, self._scorer.get_latest_result()
        return TargetHealth(
            self._fit.sample_count,
            value,
            None if time == EARLIEST else format_time(time),
            parameters.plan.step / SECOND if parameters else None,
            parameters.plan.lab_delay / SECOND if parameters else None,
            self._fit.is_tuned,
            self._fit.get_sizes(),
        )

    # Tuning

    @property
    def tuning_due(self) -> bool:
        """Whether a search or replay is due. A frozen sensor only runs one due when it was
        frozen.
        """
        if self.parameters is None:
            return False
        return self._fit.search_due or self._mode.replay.is_due(
            len(self._scorer.get_unscored_keys()),
            self._state.scoring.reference_digest,
            self.get_window,
        )

    def build_best_window(self) -> PlannedWindow | None:
        return self._fit.build_best_window()

    def create_tuning_job(self, now: int, *, force: bool) -> TuningJob | None:
        if self.parameters is None or not (force or self.tuning_due):
            return None
        search, unscored = self._fit.prepare_search(force=force), self._scorer.get_unscored_keys()
        return TuningJob(
            self.target, self.revision, self._spec, search, self._mode.replay, unscored, now
        )
