"""Manages one predictor's parameters, their rescaling and tuning, and the fitted model."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tapcast.schema.events import TuningCompleted
from tapcast.schema.parameters import Parameters, SamplingPlan
from tapcast.schema.spec import Spec
from tapcast.schema.times import LATEST
from tapcast.sensor.cache import Cache
from tapcast.sensor.checks import input_sensitivity
from tapcast.sensor.checks.check_names import Check
from tapcast.sensor.checks.input_profile import RECENT_SAMPLES, InputDynamics, InputProfile
from tapcast.sensor.checks.input_sensitivity import InputSensitivity
from tapcast.sensor.checks.result_checks import WARM_UP_RESULTS
from tapcast.sensor.predictor.schedule import TuningSchedule
from tapcast.sensor.predictor.training_set import TrainingSet, Window
from tapcast.sensor.predictor.tuning import PlannedWindow, SearchStart
from tapcast.sensor.timeseries.changes import ReadingsMerged
from tapcast_solvers.contract import Model, SolverStats
from tapcast_solvers.linalg.saddle import estimate_system_bytes
from tapcast_solvers.samples import Bools, Floats, Ints

_SPARE_STEPS = 8  # for results that come out of order, or further apart than usual


@dataclass
class FitState:
    """The persisted state of a `Fit`. The window and the model are rebuilt from it."""

    parameters: Parameters | None = None
    profile: InputProfile | None = None
    schedule: TuningSchedule = field(default_factory=TuningSchedule)


class Fit:
    """Keeps the parameters consistent with the training set. `delays` are observed lab delays."""

    def __init__(
        self,
        training: TrainingSet,
        checks: frozenset[Check],
        state: FitState,
        delays: list[int],
        stats: SolverStats,
    ) -> None:
        self.state, self._training, self._delays, self._stats = state, training, delays, stats
        self.checks = checks
        self._spec, self._readings = training.spec, training.history.readings
        self._model = Cache[Model]()  # `Model.sync_window` updates it from the sample keys
        self._max_ages = Cache[Ints]()
        self._used_inputs = Cache[Bools]()
        self._sensitivity = Cache[InputSensitivity]()
        if state.profile is None:  # it is derived from the window
            self._update_profile()

    @property
    def plan(self) -> SamplingPlan:
        assert self.state.parameters is not None
        return self.state.parameters.plan

    @property
    def max_ages(self) -> Ints:
        if self.state.parameters is None:
            return self._training.resolve_max_ages(self._readings.estimate_max_ages(LATEST))
        max_ages = self.plan.max_ages
        return self._max_ages.get(max_ages, lambda: self._training.resolve_max_ages(max_ages))

    @property
    def age_floor(self) -> int:
        return self._readings.compute_age_floor(self.plan.step if self.state.parameters else 0)

    @property
    def used_inputs(self) -> Bools:
        """A mask of the history's inputs that are in the model."""
        inputs = self.plan.inputs if self.state.parameters else tuple(self._spec.inputs)
        return self._used_inputs.get(inputs, lambda: np.isin(self._readings.inputs, inputs))

    @property
    def sample_count(self) -> int:
        return len(self.get_window()) if self.state.parameters else 0

    @property
    def nbytes(self) -> int:
        model, sensitivity = self._model.value, self._sensitivity.value
        x, systems = self._training.cached_features, model.system_count if model else 1
        checks = self.state.profile.precision.nbytes if self.state.profile else 0
        checks += sensitivity.nbytes if sensitivity else 0
        # Beside the window, each system holds its features scaled.
        return (1 + systems) * x.nbytes + systems * estimate_system_bytes(len(x)) + checks

    @property
    def oldest_needed_time(self) -> int:
        """The oldest reading time that a query or a new result normally needs."""
        if self.state.parameters is None:
            return LATEST
        steps = max(self._training.get_lookback_steps(self.plan), RECENT_SAMPLES) + _SPARE_STEPS
        return (
            self._get_earliest_new_sample_time()
            - self._spec.horizon
            - round(steps * self.plan.step)
        )

    def _get_earliest_new_sample_time(self) -> int:
        """Return the earliest sample time that the next lab result normally has."""
        return min(
            self._training.alignment.watermark - self.plan.lab_delay,
            self._training.usable.get_latest()[0],
        )

    def get_sizes(self) -> dict[str, int]:
        return self._model.value.get_sizes() if self._model.value else {}

    def get_window(self, before: int = LATEST) -> Window:
        """Return the latest samples before `before`. Requires parameters."""
        return self._training.get_window(self.plan, before)

    def get_model(self, window: Window) -> Model:
        """Return the model, synchronised with the non-empty `window`."""
        model = self._model.get(None, lambda: self._create_model(self._stats))
        model.sync_window(window.samples)
        return model

    def drop_model(self) -> None:
        self._model.clear()

    def get_sensitivity(self) -> InputSensitivity | None:
        """Return the input sensitivity as of the last profile update, or None with too
        little data.
        """
        if (profile := self.state.profile) is None or Check.INPUT_SENSITIVITY not in self.checks:
            return None
        window = self.get_window(profile.until + 1).get_latest(input_sensitivity.MAX_SAMPLES)
        if len(window) < WARM_UP_RESULTS:
            return None
        keys = window.samples.keys.tobytes()
        return self._sensitivity.get(keys, lambda: self._compute_sensitivity(window, profile))

    def _compute_sensitivity(self, window: Window, profile: InputProfile) -> InputSensitivity:
        model = self._create_model(SolverStats())
        model.sync_window(window.samples)
        input_values = self._get_input_values(window).clip(profile.low, profile.high)
        feature_input_index = self._training.get_feature_input_index(self.plan)
        gap = self._training.build_layout(self.plan).gap
        auxiliary_indices = self._training.get_auxiliary_feature_indices(self.plan)
        return InputSensitivity(
            model, window.samples, feature_input_index, input_values, gap, auxiliary_indices
        )

    def get_recent_inputs(self) -> Floats:
        """Return the (samples, inputs) input values at the most recent samples."""
        return self._get_input_values(self.get_window().get_latest(RECENT_SAMPLES))

    def _get_input_values(self, window: Window) -> Floats:
        rows = self._training.alignment.find_reading_rows(window.times, window.ids)
        return np.where(
            self._readings.is_category, 0.0, self._readings.get_forward_filled().value[rows]
        )

    def _create_model(self, stats: SolverStats) -> Model:
        return self._spec.model.create_model(self._get_kind_parameters(), stats)

    def _get_kind_parameters(self) -> Any:
        assert self.state.parameters is not None
        return self.state.parameters.to_kind_parameters(self._spec.model)

    def apply_spec_change(self, old: Spec, *, policy_changed: bool = False) -> bool:
        """Update the state after a spec change that keeps the model kind.

        `policy_changed` is True if `old` had another update policy.
        Return True if the input set changed, which discards the parameters.
        """
        spec, state = self._spec, self.state
        if replaced := bool(
            state.parameters
            and (self._has_redefined_inputs(old) or self._needs_other_features(old))
        ):
            state.parameters = None
            state.schedule.restart()
        delay = spec.get_lab_delay(self._training.target)
        if state.parameters and delay not in (None, self.plan.lab_delay):
            state.parameters = _replace_plan_fields(state.parameters, lab_delay=delay)
            state.schedule.request_search()
        if tuple(old.inputs) != tuple(spec.inputs):
            state.profile = None
        state.schedule.advance(self._training.count_training_results())
        data_changed = self._has_training_data_changed(old, policy_changed=policy_changed)
        if data_changed:
            state.schedule.request_search()
        if data_changed or state.parameters is None:
            self._rescale()
        elif state.profile is None:
            self._update_profile()
        self.extend_plan()
        return replaced

    def _has_training_data_changed(self, old: Spec, *, policy_changed: bool) -> bool:
        """Return True if the spec selects other training data than `old` did."""
        return policy_changed or _has_data_filter_changed(old, self._spec, self._training.target)

    def _has_redefined_inputs(self, old: Spec) -> bool:
        """Return True if an input of the model was removed or redefined since `old`."""
        return any(
            _get_input_definition(old, name) != _get_input_definition(self._spec, name)
            for name in self.plan.inputs
        )

    def _needs_other_features(self, old: Spec) -> bool:
        """Return True if an auxiliary target was removed, or a new input has enough history."""
        if set(self.plan.informers) - self._spec.get_auxiliary_delays(self._training.target).keys():
            return True
        added = self._spec.inputs.keys() - old.inputs.keys()
        best = self._build_best_plan() if added else None
        return best is not None and not added.isdisjoint(best.inputs)

    def update_scaling(self, changed_count: int, *, rescale: bool) -> bool:
        """Rescale if it is due or `rescale` is set. Return True if this was a bulk write.

        `changed_count` is the number of results that the event affected, excluding those scored
        live.
        """
        schedule, training_count = self.state.schedule, self._training.count_training_results()
        if bulk := rescale or schedule.is_bulk(changed_count, training_count, self._spec.window):
            schedule.request_search()
        is_eager = (
            not self.state.parameters
            or training_count <= self._training.alignment.rescale_every_result_until
        )
        if schedule.advance(training_count) or bulk or (is_eager and changed_count):
            self._rescale()
        else:
            self.extend_plan()
        return bulk

    def update_for_readings(self, merged: ReadingsMerged) -> bool:
        """Rescale if the `merged` readings make it due. Return False if they affect no result."""
        alignment, results = self._training.alignment, self._training.history.results.training_rows
        if not len(results) or results.times[-1] < alignment.get_first_affected_time(
            merged.joined_since
        ):
            return False
        values = results.get_column(self._training.target)
        count = alignment.count_backfilled_results(
            results.times, values, merged.first_time, merged.last_time
        )
        self.update_scaling(
            count, rescale=any(self.is_extreme_value(*old) for old in merged.replaced)
        )
        return True

    def extend_plan(self) -> None:
        """Add a new label or auxiliary target to the plan as soon as it has enough samples."""
        parameters = self.state.parameters
        if not parameters or (parameters.tuned and self.search_due):
            return
        best = self._build_best_plan() if self._training.has_unplanned_features(self.plan) else None
        if best and best.has_features_missing_from(self.plan):
            self._rescale()

    def is_extreme_value(self, name: str, value: float) -> bool:
        """Return True if a corrected or withdrawn `value` was extreme enough to distort the
        scaling.
        """
        if not np.isfinite(value):
            return False
        if name == self._training.target:
            recent_values = self._training.usable.values[-self._spec.window :]
            return bool(
                len(recent_values)
                and abs(value - np.median(recent_values)) > 2 * np.ptp(recent_values)
            )
        profile, column = self.state.profile, self._readings.column_by_name[name]
        return bool(profile and not profile.low[column] <= value <= profile.high[column])

    @property
    def is_tuned(self) -> bool:
        return bool(self.state.parameters and self.state.parameters.tuned)

    @property
    def search_due(self) -> bool:
        return self._spec.model.is_tunable and self.state.schedule.is_due

    def build_best_window(self) -> PlannedWindow | None:
        """Return the window for the plan that suits the current data; None if no result has
        readings.
        """
        plan = self._build_best_plan()
        return self._build_planned_window(plan) if plan else None

    def prepare_search(self, *, force: bool) -> SearchStart:
        """Return the starting parameters and windows for a tuning run."""
        parameters, schedule = self.state.parameters, self.state.schedule
        assert parameters is not None
        should_search = self._spec.model.is_tunable and (force or schedule.is_due)
        if candidate := self.build_best_window() if should_search else None:
            # Use the current lab delay, so the old parameters cannot win by seeing results too
            # early.
            parameters = _replace_plan_fields(parameters, lab_delay=candidate.plan.lab_delay)
        counts = schedule.training_count, schedule.requested if should_search else None
        changed = parameters != self.state.parameters
        return SearchStart(
            parameters, changed, self._build_planned_window(parameters.plan), candidate, *counts
        )

    def apply_tuning_result(self, run: TuningCompleted) -> None:
        self.state.schedule.finish(run)
        if run.parameters:
            self._set_parameters(run.parameters)

    def _build_planned_window(self, plan: SamplingPlan) -> PlannedWindow:
        training = self._training
        return PlannedWindow(
            plan,
            training.build_layout(plan),
            training.get_window(plan),
            training.build_held_out_window(plan),
        )

    def _build_best_plan(self) -> SamplingPlan | None:
        return self._training.build_best_plan(
            self.plan if self.state.parameters else None, self._delays
        )

    def _set_parameters(self, parameters: Parameters) -> None:
        old, self.state.parameters = self.state.parameters, parameters
        if not (old and old.model == parameters.model):
            self._clear_models()

    def _clear_models(self) -> None:
        self._model.clear()
        self._sensitivity.clear()

    def _rescale(self) -> None:
        """Update the plan, scaling and input profile, without a parameter search."""
        if self.state.parameters and self.state.schedule.is_pinned:
            self._update_profile()
            return
        plan, old = self._build_best_plan(), self.state.parameters
        if plan is None:
            return
        if old and old.tuned:
            differs = (plan.inputs, plan.lab_delay) != (old.plan.inputs, old.plan.lab_delay)
            if differs or plan.has_features_missing_from(old.plan):
                self.state.schedule.request_search()
            if _has_max_age_changed(old.plan, plan):
                self._set_parameters(_replace_plan_fields(old, max_ages=plan.max_ages))
            if plan.plausible != old.plan.plausible and self.state.parameters:
                self._set_parameters(
                    _replace_plan_fields(self.state.parameters, plausible=plan.plausible)
                )
        elif len(window := self._training.get_window(plan)):
            kind_parameters = self._spec.model.prepare(
                window.samples, self._training.build_layout(plan)
            )
            self._set_parameters(
                Parameters.from_kind_parameters(plan, kind_parameters, tuned=False)
            )
        self._update_profile()

    def _update_profile(self) -> None:
        if not self.sample_count:
            return
        window, alignment, readings = self.get_window(), self._training.alignment, self._readings
        aligned = alignment.join(window.times, window.ids, self.max_ages)
        values = readings.get_forward_filled().value[aligned.rows]
        usable = aligned.fresh & ~self._training.get_gross_detector(self.plan).mask_gross(values)
        usable &= ~readings.is_category  # labels have no range
        dynamics, min_count = InputDynamics.create_unbounded(len(readings.inputs)), 2
        if Check.INPUT_DYNAMICS in self.checks:
            dynamics = InputDynamics.from_readings(readings, int(aligned.rows[-1]), self.plan.step)
            min_count = min(max(len(window), 5), 10)
        until = int(window.times[-1])
        self.state.profile = InputProfile.from_values(
            until, values, usable, dynamics, min_count=min_count
        )
        self._sensitivity.clear()


def _replace_plan_fields(parameters: Parameters, **changes: Any) -> Parameters:
    return replace(parameters, plan=replace(parameters.plan, **changes))


def _get_input_definition(spec: Spec, name: str) -> tuple[str | None, bool] | None:
    """Return input `name`'s (formula, is category), or None if `spec` has no such input."""
    input_spec = spec.inputs.get(name)
    return None if input_spec is None else (input_spec.formula, bool(input_spec.category))


def _has_max_age_changed(old: SamplingPlan, new: SamplingPlan) -> bool:
    return any(not 0.5 < old.max_ages.get(name, 0) / age < 2 for name, age in new.max_ages.items())


def _has_data_filter_changed(old: Spec, new: Spec, target: str) -> bool:
    """Return True if `running_when` or a valid range differs between the `old` and `new` specs."""
    before, after = ({**spec.inputs, **spec.targets} for spec in (old, new))
    names = before.keys() & {target, *new.inputs}
    return old.running_when != new.running_when or any(
        before[name].valid_range != after[name].valid_range for name in names
    )
