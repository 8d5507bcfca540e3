"""The data that status checks read. Each part is computed on first use, at most once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tapcast.schema.batch import BAD
from tapcast.schema.reasons import Reason
from tapcast.sensor.scoring.assessment import Comparison, PredictionPairs, compare_with_baseline
from tapcast.sensor.scoring.score_history import Score
from tapcast.sensor.timeseries.coverage import LOOKBACK_FRACTIONS, Coverage
from tapcast.sensor.timeseries.flatlines import (
    FLATLINE_FACTOR,
    INFINITE_DURATION,
    Flatlines,
    detect_flatlines,
)
from tapcast.sensor.timeseries.staleness import find_max_change_interval
from tapcast_solvers.contract import Estimate
from tapcast_solvers.samples import Bools, Floats

if TYPE_CHECKING:  # these modules import this package
    from tapcast.sensor.predictor.fit import Fit
    from tapcast.sensor.predictor.forecasting import ResolvedQuery
    from tapcast.sensor.predictor.scorer import Scorer
    from tapcast.sensor.predictor.target_range import BoundedInterval
    from tapcast.sensor.predictor.training_set import TrainingSet, Window

RECENT_RESULT_COUNT = 30  # results checked for misses and bias


class Detection(NamedTuple):
    """One problem that a check has found."""

    reason: Reason
    # For an input with an anomalous value: its size in the input's standard deviations, infinite
    # if it must always be reported. None for an input with no valid value, and for other reasons.
    deviation: float | None = None


@dataclass(frozen=True)
class PastFaults:
    """Faults in the readings behind the lagged features."""

    unmeasured: Floats  # per feature, the fraction that no reading covers
    steps: float  # longest unmeasured duration of any input, in lab intervals
    excess: Floats  # per feature, the part due to values outside the training range


class StaleResult(NamedTuple):
    """An auxiliary target whose latest result is older than it was for the training samples."""

    target: str
    age: int | None  # at the cut-off; None if it has no usable result
    is_used: bool  # otherwise its features are NaN
    variance: float  # that the age adds to the prediction
    is_significant: bool  # a result is overdue, and `variance` exceeds the threshold


class QueryInputs:
    """The input values at a query's cut-off, with its what-if overrides applied."""

    def __init__(self, training: TrainingSet, fit: Fit, query: ResolvedQuery) -> None:
        self._readings = readings = training.history.readings
        self._row = query.row
        times = np.array([query.cutoff + training.spec.horizon])
        max_ages, age_floor = fit.max_ages, max(fit.age_floor, query.min_max_age)
        if query.min_max_age:
            max_ages = np.maximum(max_ages, query.min_max_age * readings.has_estimated_max_age)
        self.aligned = training.alignment.align_times(
            times, np.array([query.row]), max_ages, age_floor=age_floor
        )
        self.fresh: Bools = self.aligned.fresh[0]  # a view, so overrides reach `aligned` too
        self.overridden: Bools = np.zeros(len(self.fresh), np.bool_)
        self.overrides: dict[str, float] = {}  # includes the formulas of overridden operands
        if query.overrides:
            self._apply_overrides(query.overrides)
            for formula in readings.formulas:
                if self.overridden[formula.operands].any():
                    value = float(formula.evaluate(self.values, self.fresh))
                    self._apply_overrides({formula.name: value})
        self.live: Bools = self.fresh & ~self.overridden if self.overrides else self.fresh
        # On small arrays, count_nonzero is several times faster than any() and all().
        self.all_fresh = np.count_nonzero(self.fresh) == len(self.fresh)

    @cached_property
    def values(self) -> Floats:
        values: Floats = self._readings.get_forward_filled().value[self._row].copy()
        return values

    def _apply_overrides(self, overrides: dict[str, float]) -> None:
        columns = np.array([self._readings.column_by_name[name] for name in overrides])
        values = np.array([*overrides.values()])
        valid = self._readings.are_valid(values, columns)
        self.overrides |= overrides
        self.overridden[columns], self.fresh[columns] = True, valid
        self.values[columns[valid]] = values[valid]


class Snapshot:
    """One predictor's state at one query. Checks read it, and never modify it."""

    # Set by `forecasting` before the stage that reads them.
    estimate: Estimate | None = None  # None if the solve failed
    raw_value: float | None = None  # before clamping
    predictive_std = 0.0
    interval: BoundedInterval | None = None  # None if the value is withheld

    def __init__(
        self,
        training: TrainingSet,
        fit: Fit,
        scorer: Scorer,
        query: ResolvedQuery,
        is_upgraded: bool,
        predict_value: Callable[[ResolvedQuery], float | None] | None = None,
    ) -> None:
        """`predict_value` runs another query on the same predictor. Only a what-if has it."""
        self.training, self.fit, self.scorer, self.query = training, fit, scorer, query
        self.is_upgraded, self.predict_value = is_upgraded, predict_value
        self.target, self.spec = training.target, training.spec
        self.readings, self.profile = training.history.readings, fit.state.profile
        # The results of earlier checks, which `registry` appends.
        self.input_faults: list[Detection] = []
        self.detections: list[Detection] = []

    @cached_property
    def inputs(self) -> QueryInputs:
        return QueryInputs(self.training, self.fit, self.query)

    @cached_property
    def sample_count(self) -> int:
        return self.fit.sample_count

    @cached_property
    def window(self) -> Window:
        """The training window, excluding the result that is being predicted. Needs parameters."""
        end = self.training.alignment.get_window_end(self.query.cutoff)
        return self.fit.get_window(end) or self.fit.get_window()

    @cached_property
    def recent_inputs(self) -> Floats:
        """The (samples, inputs) values at the most recent samples. Needs parameters."""
        return self.fit.get_recent_inputs()

    @cached_property
    def is_stopped(self) -> bool:
        """Whether the spec's `running_when` rule is false."""
        if (rule := self.spec.running_when) is None:
            return False
        if (override := self.inputs.overrides.get(rule.input, BAD)) != BAD:
            return not rule.is_satisfied(override)
        row = self.query.row
        return int(self.readings.get_forward_filled().last_stopped_index[row]) == row

    @cached_property
    def usable_inputs(self) -> Bools:
        """A mask of the inputs that are fresh and in the model."""
        return self.inputs.fresh & self.fit.used_inputs

    @cached_property
    def can_predict(self) -> bool:
        """Whether there are parameters, a running plant and at least one usable input."""
        has_parameters = self.fit.state.parameters is not None
        return has_parameters and not self.is_stopped and bool(np.count_nonzero(self.usable_inputs))

    @cached_property
    def flatlines(self) -> Flatlines | None:
        """The flatlines of the live, polled inputs at the cut-off; None without a profile."""
        if (profile := self.profile) is None:
            return None
        readings, row = self.readings, self.query.row
        filled, times = readings.get_forward_filled(), readings.rows.times
        polled, threshold = self.inputs.live & readings.polled, profile.all_flatlined_after
        durations, stuck, joint_duration, all_flatlined = detect_flatlines(
            times,
            times[filled.last_report_index[row]],
            filled.last_change_index[row],
            polled,
            profile.stuck_after,
            threshold,
        )
        if self.fit.age_floor < joint_duration < threshold:
            # The source may have sped up since the profile was computed.
            change_interval = find_max_change_interval(readings, row, polled)
            all_flatlined = joint_duration > 2 * FLATLINE_FACTOR * change_interval
        if all_flatlined:
            stuck = profile.stuck_after < INFINITE_DURATION
        return Flatlines(durations, polled & stuck, joint_duration, all_flatlined)

    @cached_property
    def all_inputs_flatlined(self) -> bool:
        """Whether a prediction would be possible, but all inputs have flatlined together."""
        return bool(self.can_predict and self.flatlines and self.flatlines.all_flatlined)

    @cached_property
    def past_faults(self) -> PastFaults | None:
        """The faults in the model's look-back window, or None if it has none."""
        training, profile = self.training, self.profile
        if not profile or not (lookback_steps := training.get_lookback_steps(self.fit.plan)):
            return None
        plan, steps_back = self.fit.plan, LOOKBACK_FRACTIONS * lookback_steps
        past = Coverage.from_readings(
            self.readings,
            self.query.row,
            self.query.cutoff - np.rint(steps_back * plan.step).astype(np.int64),
            self.fit.max_ages,
            profile.stuck_after,
            profile.all_flatlined_after,
            training.get_gross_detector(plan),
        )
        unmeasured, excess = past.unmeasured & self.usable_inputs, np.zeros(past.values.shape)
        if self.inputs.overrides:
            unmeasured[0] &= ~self.inputs.overridden
        outside = profile.mask_out_of_range(past.values)
        if (
            np.count_nonzero(outside)
            and (outside := outside & ~past.unmeasured & self.usable_inputs).any()
        ):
            in_range = past.values.clip(*profile.compute_ranges(self.recent_inputs))
            excess = outside * (past.values - in_range)
        if not (np.count_nonzero(unmeasured) or np.count_nonzero(excess)):
            return None
        return PastFaults(
            training.compute_signal_features(plan, unmeasured),
            float(np.trapezoid(unmeasured, steps_back, axis=0).max()),
            training.compute_signal_features(plan, excess),
        )

    @cached_property
    def gap_variances(self) -> tuple[float, Floats] | None:
        """The total and per-input target variance due to `past_faults`, or None if there is
        none.
        """
        if (past := self.past_faults) and (sensitivity := self.fit.get_sensitivity()):
            return sensitivity.compute_gap_variance(past.unmeasured, past.steps)
        return None

    @cached_property
    def stale_results(self) -> list[StaleResult]:
        """The model's auxiliary targets whose latest result is older than usual."""
        if not (self.can_predict and self.fit.plan.informers):
            return []
        stale_results = []
        for index, name in enumerate(self.fit.plan.informers):
            staleness = self.training.auxiliary_targets.compute_staleness(
                name, self.inputs.aligned, self.window.times
            )
            if staleness and (sensitivity := self.fit.get_sensitivity()):
                effect = sensitivity.auxiliary_effects[index]
                variance = effect.compute_variance(staleness.feature_errors)
                is_significant = staleness.is_overdue and variance > effect.variance_threshold
                is_used = staleness.feature_errors is not None
                stale_results.append(
                    StaleResult(name, staleness.age, is_used, variance, is_significant)
                )
        return stale_results


@dataclass
class ResidualSnapshot:
    """One predictor's scores. They change with a lab result, and do not depend on a query."""

    target: str
    pairs: PredictionPairs  # of the counted results
    recent: list[Score]  # includes unconfirmed results, since a change of unit starts with those

    @cached_property
    def comparison(self) -> Comparison:
        return compare_with_baseline(self.pairs)

    @cached_property
    def median_width(self) -> float | None:
        """The median interval width, or None with too few results."""
        if len(self.pairs) < RECENT_RESULT_COUNT:
            return None
        return compute_upper_median(self.pairs.upper - self.pairs.lower)


def compute_upper_median(values: Floats) -> float:
    return float(np.sort(values)[len(values) // 2])
