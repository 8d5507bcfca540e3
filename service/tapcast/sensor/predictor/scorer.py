"""Scores lab results against earlier predictions, and calibrates the intervals.

Issued predictions are immutable. Everything else is derived from the current results, so a
corrected, withdrawn or excluded value has no remaining effect.
"""

import itertools
from dataclasses import dataclass, field, replace

import numpy as np

from tapcast.schema.events import TuningCompleted
from tapcast.schema.prediction import Status
from tapcast.schema.prediction_result import Forecast, PredictionResult
from tapcast.schema.times import EARLIEST, LATEST
from tapcast.sensor.cache import Cache
from tapcast.sensor.checks.check_names import Check
from tapcast.sensor.checks.registry import run_residual_checks
from tapcast.sensor.checks.residual_checks import ResidualWarnings
from tapcast.sensor.checks.snapshot import RECENT_RESULT_COUNT, ResidualSnapshot
from tapcast.sensor.predictor.intervals import ConformalIntervals
from tapcast.sensor.predictor.target_range import BoundedInterval, TargetRange
from tapcast.sensor.predictor.training_set import TrainingSet
from tapcast.sensor.scoring.assessment import PredictionPairs
from tapcast.sensor.scoring.baselines import Baselines
from tapcast.sensor.scoring.current_results import (
    CurrentResults,
    find_latest_before,
    get_sample_times,
    get_usable_value,
)
from tapcast.sensor.scoring.score_history import MAX_SCORES, IssuedPrediction, Score, ScoreHistory
from tapcast.sensor.scoring.skill import SKILL_WINDOW, Skill, compute_skill, to_score_array
from tapcast.sensor.timeseries.changes import ChangedResult
from tapcast.sensor.timeseries.history import UsableResults
from tapcast_solvers.samples import Ints

_BYTES_PER_PREDICTION = 300  # pending
_BYTES_PER_SCORE = 600


type ResultMatch = tuple[ChangedResult, bool, IssuedPrediction | None]  # bool: it is trainable


@dataclass
class ScorerState:
    """The persisted state of a `Scorer`."""

    intervals: ConformalIntervals = field(default_factory=ConformalIntervals)
    # before the oldest retained score
    interval_checkpoint: ConformalIntervals = field(default_factory=ConformalIntervals)
    score_history: ScoreHistory = field(default_factory=ScoreHistory)
    warnings: ResidualWarnings = field(default_factory=ResidualWarnings)
    reference_digest: str = ""  # of the cross-sectional samples behind the scores
    # All scores must be recomputed, because the spec, model or lab delay that they used has
    # changed.
    needs_recompute: bool = False


@dataclass(frozen=True)
class ResultsView:
    """Data derived from the history, cached until the results change."""

    revision: int  # of the training set
    training_results: UsableResults
    current_results: CurrentResults
    sample_times: Ints
    range: TargetRange


class Scorer:
    """Maintains one predictor's score history and calibrated intervals."""

    def __init__(
        self,
        training: TrainingSet,
        state: ScorerState,
        checks: frozenset[Check],
        baselines: Baselines,
        target_range: type[TargetRange],
        *,
        is_restored: bool,
    ) -> None:
        """Unless `is_restored` is set, the next update recomputes all scores."""
        self._checks, self._baselines, self._target_range = checks, baselines, target_range
        self._training, self._state, self._score_history = training, state, state.score_history
        self._history, self._target = training.history, training.target
        self._alignment, self._spec = training.alignment, training.spec
        self._cached_view = Cache[ResultsView]()
        self._scored_view: ResultsView | None = None  # the view at the last score update
        self._added: list[Score] = []  # since the last score update
        self._skill = Cache[Skill]()
        # Array forms of the scores as of the last update, for fast access.
        self._score_array, self._is_counted = to_score_array([]), np.empty(0, np.bool_)
        self._uncounted: list[Score] = []
        state.needs_recompute |= not is_restored
        if not state.needs_recompute:
            self._scored_view = self._view
            self._update_arrays(0)

    @property
    def _view(self) -> ResultsView:
        return self._cached_view.get(self._training.revision, self._build_view)

    def _build_view(self) -> ResultsView:
        training_results, history, target = self._training.usable, self._history, self._target
        return ResultsView(
            self._training.revision,
            training_results,
            CurrentResults.from_history(history, target, training_results),
            get_sample_times(history, target),
            self._target_range.from_results(target, self._spec, training_results.values),
        )

    # Prediction

    @property
    def warnings(self) -> ResidualWarnings:
        return self._state.warnings

    @property
    def target_range(self) -> TargetRange:
        return self._view.range

    @property
    def score_count(self) -> int:
        return len(self._score_history.scores)

    def get_min_std(self) -> float:
        return self._view.range.min_std

    def compute_interval(self, value: float, predictive_std: float) -> BoundedInterval:
        return self._view.range.clamp(
            value, *self._state.intervals.compute_interval(value, predictive_std)
        )

    def compute_limit_probabilities(
        self, value: float, predictive_std: float
    ) -> tuple[float | None, float | None]:
        """Return the probabilities of a lab result below `limit_low` and above `limit_high`."""
        target = self._spec.targets[self._target]
        below = self._state.intervals.compute_probability_below
        return (
            None if target.limit_low is None else below(target.limit_low, value, predictive_std),
            None
            if target.limit_high is None
            else 1 - below(target.limit_high, value, predictive_std),
        )

    def get_scores(self) -> list[Score]:
        """Return the latest valid scores, oldest first."""
        return [score for score in self._score_history.scores if score.validity == "counted"][
            -SKILL_WINDOW:
        ]

    def get_latest_result(self) -> tuple[int, float | None]:
        """Return the time and value of the latest valid result, even if it is not trained on."""
        return self._view.current_results.counted.get_latest()

    def get_skill(self) -> Skill:
        return self._skill.get(self._training.revision, self._compute_skill)

    def _compute_skill(self) -> Skill:
        scores = self.get_scores()
        since = scores[0].time if len(scores) == SKILL_WINDOW else EARLIEST
        excluded_count = self._view.current_results.count_excluded(since)
        tolerance = self._spec.targets[self._target].tolerance
        return compute_skill(scores, self._baselines, tolerance, excluded_count)

    @property
    def nbytes(self) -> int:
        score_history = self._score_history
        return _BYTES_PER_PREDICTION * len(score_history.pending) + _BYTES_PER_SCORE * len(
            score_history.scores
        )

    # Pairing results with predictions

    def record_issued(self, result: PredictionResult, forecast: Forecast, at: int) -> None:
        if (
            result.time is None
            or forecast.value is None
            or forecast.lower is None
            or forecast.upper is None
        ):
            return
        time = result.time + forecast.horizon
        available_until = find_latest_before(self._view.sample_times, time)
        numbers = (
            forecast.value,
            forecast.lower,
            forecast.upper,
            forecast.predictive_std,
            available_until,
        )
        self._score_history.add_pending(
            IssuedPrediction(
                time, result.id, *numbers, forecast.status, result.model_version, at, "live"
            )
        )

    def score_results(
        self, results: list[ChangedResult], max_ages: Ints, latest_reading_time: int | None
    ) -> int:
        """Pair new `results` with predictions and return the match count. Call `update_scores`
        next.
        """
        low, high = self._spec.targets[self._target].valid_range
        new = [
            result
            for result in sorted(results, key=lambda result: (result.time, result.id))
            if not (
                low <= result.previous_value <= high
                or self._score_history.has_scored(result.time, result.id)
            )
        ]
        if not new:
            return 0
        times = np.array([result.time for result in new])
        values = np.array([result.value for result in new])
        trainable = self._history.is_trainable(self._target, times, values).tolist()
        keys = [(result.time, result.id) for result in new]
        predictions = self._alignment.match_predictions(
            self._score_history, keys, int(max_ages.max())
        )
        matches = [*zip(new, trainable, predictions, strict=True)]
        self._record_matches(matches, latest_reading_time)
        return sum(is_trainable for _, is_trainable, issued in matches if issued)

    def _record_matches(self, matches: list[ResultMatch], latest_reading_time: int | None) -> None:
        """Score the results that have a prediction, and queue the other trainable ones for
        replay.
        """
        missed = []
        for result, is_trainable, issued in matches:
            if issued:
                delay = None
                if is_trainable and latest_reading_time is not None:
                    delay = max(latest_reading_time - result.time, 0)
                self._add_score(
                    Score(result.time, result.id, result.value, issued, calibrates=True), delay
                )
            elif is_trainable:
                missed.append((result.time, result.id))
        self._score_history.add_unscored(missed)

    def score_replayed(
        self, run: TuningCompleted, gap: int, max_ages: Ints, version: str
    ) -> list[Score]:
        """Score `run`'s replayed predictions. Return the scores that the audit record lacks.

        `gap` is the lab delay plus the horizon.
        """
        view, score_history = self._view, self._score_history
        intervals = self._state.intervals.copy()
        times = np.array([replayed.time for replayed in run.replayed], np.int64)
        fresh = self._alignment.join(
            times, [replayed.id for replayed in run.replayed], max_ages
        ).fresh
        for replayed, all_inputs_fresh in zip(
            run.replayed, fresh.sum(axis=1) == fresh.shape[1], strict=True
        ):
            actual = self._get_training_value(replayed.time, replayed.id)
            is_training_sample = actual is not None
            if not is_training_sample:  # a frozen model is scored on later results too
                table = self._history.results.rows
                actual = get_usable_value(
                    table, view.current_results.counted, replayed.time, replayed.id
                )
            if actual is None or score_history.has_scored(replayed.time, replayed.id):
                continue  # it changed during the run
            predictive_std = max(replayed.predictive_std, self.get_min_std())
            available_until = find_latest_before(view.sample_times, replayed.time - max(gap - 1, 0))
            bounded = view.range.clamp(
                replayed.value,
                *intervals.compute_interval(replayed.value, predictive_std, available_until),
            )
            numbers = (bounded.value, bounded.lower, bounded.upper, predictive_std, available_until)
            status: Status = "good" if all_inputs_fresh else "uncertain"
            issued = IssuedPrediction(
                replayed.time, replayed.id, *numbers, status, version, run.at, "replay"
            )
            self._add_score(
                Score(replayed.time, replayed.id, actual, issued, calibrates=is_training_sample),
                None,
            )
            if is_training_sample:
                _update_intervals(intervals, actual, issued)
        tried = {key for key in self.get_unscored_keys() if key[0] <= run.replayed_until}
        score_history.unscored = [key for key in score_history.unscored if key not in tried]
        added = {(score.time, score.id) for score in self._added}
        return [score for score in self.update_scores() if (score.time, score.id) in added]

    def get_unscored_keys(self) -> list[tuple[int, str]]:
        """Return the keys of unscored results whose readings have arrived, for a replay."""
        return self._alignment.filter_with_readings(self._score_history.unscored)

    def create_empty_state(self) -> ScorerState:
        """Return the state for a new model: no scores, with the whole window queued for replay."""
        old, start = self._score_history, -self._spec.window
        keys = zip(
            self._training.usable.times[start:].tolist(), self._training.get_ids(start), strict=True
        )
        return ScorerState(
            score_history=ScoreHistory(
                delays=old.delays, unscored=[*keys], recorded_until=old.scored_until
            )
        )

    def create_state_without_replayed(self) -> ScorerState:
        """Return a state that keeps live scores and queues replayed ones again, for a new lab
        delay.
        """
        old = self._score_history
        replayed = [
            (score.time, score.id) for score in old.scores if score.issued.source == "replay"
        ]
        if not replayed:
            return self._state
        score_history = replace(
            old, scores=[score for score in old.scores if score.issued.source == "live"]
        )
        score_history.add_unscored(replayed)
        return ScorerState(score_history=score_history)

    def create_reference_state(self, digest: str) -> ScorerState:
        """Return the state for a replay of all cross-sectional samples, identified by `digest`.

        The first such replay keeps earlier audit scores, because an upgrade may have triggered it.
        """
        until = EARLIEST if self._state.reference_digest else self._score_history.scored_until
        score_history = ScoreHistory(unscored=self._score_history.unscored, recorded_until=until)
        return ScorerState(score_history=score_history, reference_digest=digest)

    def _add_score(self, score: Score, delay: int | None) -> None:
        self._score_history.add_score(score, delay)
        self._added.append(score)

    # Synchronising with the results

    def update_scores(self) -> list[Score]:
        """Recompute scores, intervals and warnings. Return the scores whose audit record is
        outdated.
        """
        view, before, scores = self._view, self._scored_view, self._score_history.scores
        if before and before.revision == view.revision and not self._added:
            return []
        added = {id(score) for score in self._added}
        first = self._score_history.find_score_index(self._find_first_changed_time(before, view))
        # Usually only the latest result is new, so the intervals update incrementally.
        is_incremental = before is not None and all(id(score) in added for score in scores[first:])
        outdated = []
        for index, old in enumerate(scores[first:], first):
            scores[index] = new = view.current_results.recompute_score(
                old, self._baselines, self._spec.window
            )
            if id(old) in added or not new.is_equivalent(old):
                outdated.append(new)
        if not is_incremental:
            self._state.intervals = self._state.interval_checkpoint.copy()
        self._calibrate(self._state.intervals, scores[first if is_incremental else 0 :])
        self._calibrate(self._state.interval_checkpoint, scores[:-MAX_SCORES])
        changed = first < len(scores)
        self._scored_view, self._added = view, []
        self._skill.clear()
        self._state.needs_recompute = False
        if changed:
            self._update_arrays(first)
        if changed and Check.RESIDUALS in self._checks:
            self._state.warnings = self._compute_warnings()
        return [score for score in outdated if score.time > self._score_history.recorded_until]

    def _update_arrays(self, first: int) -> None:
        """Update the array forms from score index `first`, and drop scores beyond MAX_SCORES."""
        scores = self._score_history.scores
        counts = np.array([score.validity == "counted" for score in scores[first:]], np.bool_)
        self._score_array = np.concatenate(
            [self._score_array[:first], to_score_array(scores[first:])]
        )[-MAX_SCORES:]
        self._is_counted = np.concatenate([self._is_counted[:first], counts])[-MAX_SCORES:]
        del scores[:-MAX_SCORES]
        self._uncounted = [scores[index] for index in (~self._is_counted).nonzero()[0].tolist()]

    def _compute_warnings(self) -> ResidualWarnings:
        latest = (
            score for score in reversed(self._score_history.scores) if score.validity != "unfit"
        )
        recent = [*itertools.islice(latest, RECENT_RESULT_COUNT)][::-1]
        counted = self._score_array[self._is_counted] if self._uncounted else self._score_array
        pairs = PredictionPairs.from_array(counted[-SKILL_WINDOW:])
        return run_residual_checks(ResidualSnapshot(self._target, pairs, recent), self._checks)

    def _find_first_changed_time(self, before: ResultsView | None, view: ResultsView) -> int:
        """Return the earliest sample time whose score may differ between `before` and `view`."""
        if before is None:
            return EARLIEST
        # A result that is uncounted in both views can still change the residual warnings.
        uncounted = (
            score.time
            for score in self._uncounted
            if view.current_results.classify_result(score.time, score.id, score.actual)
            != (score.validity, score.actual)
        )
        return min(
            before.current_results.counted.find_first_difference(view.current_results.counted),
            *(score.time for score in self._added),
            next(uncounted, LATEST),
        )

    def _calibrate(self, intervals: ConformalIntervals, scores: list[Score]) -> None:
        for score in scores:
            if (
                score.calibrates
                and (actual := self._get_training_value(score.time, score.id)) is not None
            ):
                _update_intervals(intervals, actual, score.issued)

    def _get_training_value(self, time: int, item_id: str) -> float | None:
        return get_usable_value(
            self._history.results.training_rows, self._view.training_results, time, item_id
        )


def _update_intervals(
    intervals: ConformalIntervals, actual: float, issued: IssuedPrediction
) -> None:
    covered, times = issued.lower <= actual <= issued.upper, (issued.time, issued.available_until)
    intervals.update(actual, issued.value, issued.predictive_std, covered=covered, times=times)
