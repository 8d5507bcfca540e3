"""The training set, fit and scorer of a frozen predictor.

Its samples are unaffected by downsampling, corrections and backfills.
"""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
from pydantic_core import to_json

from tapcast.schema.frozen import FrozenSamples
from tapcast.schema.parameters import SamplingPlan
from tapcast.schema.spec import Spec
from tapcast.schema.times import EARLIEST, LATEST
from tapcast.sensor.cache import Cache
from tapcast.sensor.predictor.alignment import AlignedTimes, Alignment
from tapcast.sensor.predictor.features import SharedMeans
from tapcast.sensor.predictor.fit import Fit
from tapcast.sensor.predictor.scorer import ResultMatch, ResultsView, Scorer
from tapcast.sensor.predictor.training_set import TrainingSet, Window
from tapcast.sensor.scoring.score_history import Score
from tapcast.sensor.scoring.skill import SKILL_WINDOW
from tapcast.sensor.timeseries.history import History, UsableResults
from tapcast_solvers.contract import Model
from tapcast_solvers.samples import NO_INPUT, Floats, Samples


@dataclass
class FrozenState:
    """The persisted state of a frozen training set."""

    until: int = LATEST  # no result sampled later belongs to it
    samples: FrozenSamples | None = None
    plan: SamplingPlan | None = None  # used to build the samples
    selection_digest: str = ""  # of the rules that selected the samples


class FrozenTrainingSet(TrainingSet):
    """Serves the samples from `store_window` until a spec change, exclusion or withdrawal."""

    def __init__(
        self, history: History, spec: Spec, target: str, alignment: Alignment, state: FrozenState
    ) -> None:
        self._state = state
        super().__init__(history, spec, target, alignment)

    def _get_auxiliary_delays(self) -> dict[str, int]:
        return {}

    def is_dominated_by(self, removed_count: int) -> bool:
        return False

    def _read_usable_results(self) -> UsableResults:
        usable = super()._read_usable_results()
        if (stop := usable.times.searchsorted(self._state.until, "right")) == len(usable.times):
            return usable
        return UsableResults(*(array[:stop] for array in vars(usable).values()))

    def get_window(self, plan: SamplingPlan, before: int = LATEST) -> Window:
        """Return the frozen samples, ignoring `before`, if they were built with `plan`."""
        frozen_samples = self._state.samples
        if frozen_samples is None or plan != self._state.plan:
            return super().get_window(plan, before)
        samples = Samples(
            frozen_samples.keys,
            frozen_samples.x,
            frozen_samples.times / plan.step,
            frozen_samples.y,
        )
        return Window(frozen_samples.times, frozen_samples.ids, samples)

    @property
    def cached_features(self) -> Floats:
        return self._state.samples.x if self._state.samples else super().cached_features

    def compute_features(
        self,
        plan: SamplingPlan,
        aligned: AlignedTimes,
        current_values: Floats | None = None,
        shared: SharedMeans | None = None,
    ) -> Floats:
        """Compute features. For a query, non-input features are NaN, as they would vary
        with time.
        """
        x = super().compute_features(plan, aligned, current_values, shared)
        return x if current_values is None else self._mask_non_input_features(plan, x)

    def build_held_out_window(self, plan: SamplingPlan) -> Window | None:
        table, training_times = self.history.results.rows, self.get_window(plan).times
        usable = self.history.get_usable_results(self.target, table)
        later = np.flatnonzero(usable.times > training_times.max(initial=EARLIEST))[-SKILL_WINDOW:]
        times, ids = usable.times[later], [table.ids[row] for row in usable.rows[later].tolist()]
        aligned = self.alignment.join(times, ids, self.resolve_max_ages(plan.max_ages))
        inputs = [self.history.readings.column_by_name[name] for name in plan.inputs]
        ready = aligned.fresh[:, inputs].any(axis=1) & ~self.alignment.mask_awaiting_readings(
            times, ids
        )
        if not ready.any():
            return None
        times, later = times[ready], later[ready]
        x = self._mask_non_input_features(plan, self.compute_features(plan, aligned[ready]))
        samples = Samples(later, x, times / plan.step, usable.values[later])
        return Window(times, list(compress(ids, ready.tolist())), samples)

    def _mask_non_input_features(self, plan: SamplingPlan, x: Floats) -> Floats:
        return np.where(np.array(self.build_layout(plan).inputs) == NO_INPUT, np.nan, x)

    def store_window(self, plan: SamplingPlan) -> None:
        state = self._state
        if state.samples and state.selection_digest == self._compute_selection_digest(plan):
            return
        self._window.clear()
        window = super().get_window(plan)
        samples = window.samples
        frozen_samples = FrozenSamples(window.times, window.ids, samples.keys, samples.x, samples.y)
        self.store_samples(plan, frozen_samples if len(window) else None)

    def store_samples(self, plan: SamplingPlan, samples: FrozenSamples | None) -> None:
        self._state.samples = samples
        self._state.plan = plan
        self._state.selection_digest = self._compute_selection_digest(plan)

    def _compute_selection_digest(self, plan: SamplingPlan) -> str:
        training_rows = self.history.results.training_rows
        times = training_rows.times[np.isfinite(training_rows.get_column(self.target))]
        times = times[times <= self._state.until]
        latest_time = int(times.max(initial=0))
        exclusions = [
            (exclusion.input, exclusion.start, exclusion.end)
            for exclusion in self.history.exclusions.values()
            if exclusion.start <= latest_time
        ]
        rules = plan, self.spec.to_modelling_json(), exclusions, len(times)
        return hashlib.sha256(to_json(rules)).hexdigest()[:16]


class FrozenFit(Fit):
    """Once it has parameters, new results change neither the scaling nor the plan."""

    @cached_property
    def _frozen_parameters(self) -> Cache[Any]:
        return Cache()

    def get_model(self, window: Window) -> Model:
        self._get_kind_parameters()  # drops the model if the samples have changed
        return super().get_model(window)

    def update_scaling(self, changed_count: int, *, rescale: bool) -> bool:
        return not self.state.parameters and super().update_scaling(changed_count, rescale=rescale)

    def extend_plan(self) -> None:
        pass

    def _get_kind_parameters(self) -> Any:
        samples = self.get_window().samples
        get_online_parameters = super()._get_kind_parameters

        def freeze_parameters() -> Any:
            self.drop_model()
            layout = self._training.build_layout(self.plan)
            return self._spec.model.freeze(get_online_parameters(), samples, layout)

        return self._frozen_parameters.get(samples.keys.tobytes(), freeze_parameters)

    def _clear_models(self) -> None:
        super()._clear_models()
        self._frozen_parameters.clear()

    def _get_earliest_new_sample_time(self) -> int:
        return self._training.alignment.watermark - self.plan.lab_delay

    def _has_training_data_changed(self, old: Spec, *, policy_changed: bool) -> bool:
        return super()._has_training_data_changed(old, policy_changed=False)

    def _needs_other_features(self, old: Spec) -> bool:
        return False


class FrozenScorer(Scorer):
    """Scores new results, but uses them for neither the intervals, the lab delay nor a replay."""

    def _record_matches(self, matches: list[ResultMatch], latest_reading_time: int | None) -> None:
        for result, _, issued in matches:
            if issued:
                self._add_score(Score(result.time, result.id, result.value, issued), None)

    def _find_first_changed_time(self, before: ResultsView | None, view: ResultsView) -> int:
        time = super()._find_first_changed_time(before, view)
        if before is None:
            return time
        return min(time, before.training_results.find_first_difference(view.training_results))
