"""One predictor's training samples: the latest lab results joined to their features."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from tapcast.schema.parameters import SamplingPlan
from tapcast.schema.spec import Spec
from tapcast.schema.times import EARLIEST, HOUR, LATEST
from tapcast.sensor.cache import Cache
from tapcast.sensor.predictor import auxiliary_targets
from tapcast.sensor.predictor.alignment import AlignedTimes, Alignment
from tapcast.sensor.predictor.features import HistoryView, SharedMeans, SignalView
from tapcast.sensor.predictor.indicators import (
    compute_recency_features,
    encode_one_hot,
    select_labels,
)
from tapcast.sensor.timeseries.changes import ChangeSet
from tapcast.sensor.timeseries.coverage import (
    LOOKBACK_FRACTIONS,
    GrossReadingDetector,
)
from tapcast.sensor.timeseries.history import History, UsableResults
from tapcast.sensor.timeseries.rows import RowKey
from tapcast_solvers.samples import NO_INPUT, Bools, Floats, Ints, Layout, Samples

_HYSTERESIS = 0.2  # the lab interval or delay is kept until it changes by this fraction
_MIN_INPUT_FRACTION = 0.1  # fraction of the window's samples in which a new input needs a value
_SPARE_SAMPLES = 8  # extra older samples, to fill the window when later results are excluded
_STEPS_TO_CONFIRM = (2, 4, 8)  # a gross value is trained on only if present at all these lags
_MAX_LOOKBACK_STEPS = 32  # by the longest feature
_BUCKETS_PER_STEP = 4  # defines the coarsest grid on which features stay accurate


@dataclass(frozen=True)
class Window:
    """Samples, oldest first, with the time and id of each one's lab result."""

    times: Ints
    ids: list[str]
    samples: Samples

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def result_keys(self) -> list[RowKey]:
        return list(zip(self.times.tolist(), self.ids, strict=True))

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.samples.keys.tobytes()).hexdigest()[:16]

    def get_latest(self, count: int, before: int = LATEST) -> Window:
        stop = int(self.times.searchsorted(before))
        rows = slice(max(stop - count, 0), stop)
        return Window(self.times[rows], self.ids[rows], self.samples[rows])


class TrainingSet:
    """Builds training windows from the history, caching the last one for incremental updates."""

    def __init__(self, history: History, spec: Spec, target: str, alignment: Alignment) -> None:
        self.history, self.spec, self.target, self.alignment = history, spec, target, alignment
        self.revision = 0  # of the last change set that could affect the results
        self._usable = Cache[UsableResults]()
        self._window = Cache[Window]()  # with the spare samples
        self._gross_detector = Cache[GrossReadingDetector]()
        self._lookback_steps = Cache[float]()
        self.auxiliary_targets = auxiliary_targets.AuxiliaryTargets(
            history, self._get_auxiliary_delays()
        )

    def _get_auxiliary_delays(self) -> dict[str, int]:
        return self.spec.get_auxiliary_delays(self.target)

    def apply_change(self, change: ChangeSet) -> None:
        """Invalidate the caches that `change` affects, including those keyed on `revision`."""
        self._gross_detector.invalidate_from(change.readings_since)
        since = self.alignment.get_first_affected_time(change.readings_since)
        stored_times = self.history.results.rows.times
        # A write for another target counts too: it may move rows, or change an auxiliary target.
        if change.results_since or since <= (stored_times[-1] if len(stored_times) else EARLIEST):
            self.revision = change.revision
            results_since = change.results_since.get(self.target, LATEST)
            self._window.invalidate_from(
                min(since, results_since, self.auxiliary_targets.refresh())
            )

    @property
    def usable(self) -> UsableResults:
        return self._usable.get(self.revision, self._refresh_usable_results)

    def _refresh_usable_results(self) -> UsableResults:
        """Read the usable results, and invalidate the samples whose confirmation has changed."""
        old, new = self._usable.value, self._read_usable_results()
        if old and not np.array_equal(old.unconfirmed_times, new.unconfirmed_times):
            both = np.r_[old.unconfirmed_times, new.unconfirmed_times]
            times, counts = np.unique(both, return_counts=True)
            self._window.invalidate_from(int(times[counts != 2].min(initial=LATEST)))
        return new

    def _read_usable_results(self) -> UsableResults:
        return self.history.get_usable_results(self.target)

    @property
    def cached_features(self) -> Floats:
        """The features that are held in memory."""
        window = self._window.value
        return np.empty(0) if window is None else window.samples.x

    def get_ids(self, start: int) -> list[str]:
        """Return the ids of the usable results from index `start`."""
        all_ids = self.history.results.training_rows.ids
        return [all_ids[row] for row in self.usable.rows[start:].tolist()]

    def resolve_max_ages(self, default_max_ages: Mapping[str, int]) -> Ints:
        return np.array(
            [
                default_max_ages.get(name, HOUR)
                if input_spec.max_age is None
                else input_spec.max_age
                for name, input_spec in self.history.spec.inputs.items()
            ]
        )

    def build_layout(self, plan: SamplingPlan) -> Layout:
        layout = self.alignment.build_layout(self.spec.model, plan)
        if plan.labels:
            feature_input_index = (
                plan.inputs.index(name) for name, labels in plan.labels.items() for _ in labels
            )
            layout = layout.with_extra_group(tuple(feature_input_index))
        decay_steps = self.alignment.label_decay_steps
        if changing := [plan.inputs.index(name) for name in plan.labels for _ in decay_steps]:
            layout = layout.with_extra_group(tuple(changing))
        if plan.informers:
            layout = layout.with_extra_group(
                (NO_INPUT,) * auxiliary_targets.FEATURE_COUNT * len(plan.informers)
            )
        return layout

    def get_feature_input_index(self, plan: SamplingPlan) -> Ints:
        """Return the history's input column for each feature, or NO_INPUT."""
        columns = [self.history.readings.column_by_name[name] for name in plan.inputs]
        return np.array([*columns, NO_INPUT])[np.array(self.build_layout(plan).inputs, np.int64)]

    def get_auxiliary_feature_indices(self, plan: SamplingPlan) -> Ints:
        """Return the (auxiliary targets, FEATURE_COUNT) indices of their features."""
        count, stop = auxiliary_targets.FEATURE_COUNT, len(self.build_layout(plan).inputs)
        return np.arange(stop - count * len(plan.informers), stop).reshape(-1, count)

    def get_lookback_steps(self, plan: SamplingPlan) -> float:
        """Return how many lab intervals the features look back."""

        def measure_lookback() -> float:
            view = SignalView(plan, np.zeros((len(LOOKBACK_FRACTIONS), 1)), 1.0)
            self.alignment.compute_features(self.spec.model, view)
            return view.max_age

        return self._lookback_steps.get(self.spec.model, measure_lookback)

    def get_gross_detector(self, plan: SamplingPlan) -> GrossReadingDetector:
        return self._gross_detector.get(
            plan.plausible,
            lambda: GrossReadingDetector(self.history.readings, plan.plausible),
            GrossReadingDetector.rewind_to,
        )

    def compute_features(
        self,
        plan: SamplingPlan,
        aligned: AlignedTimes,
        current_values: Floats | None = None,
        shared: SharedMeans | None = None,
    ) -> Floats:
        """Return (m, features) for training samples, or for a query if `current_values` is given.

        Past gross values are replaced by the last plausible value. One still present at the cut-off
        may be real, so a query uses it, but training uses it only once it has persisted.
        """
        readings, gross = self.history.readings, self.get_gross_detector(plan)
        view = partial(HistoryView, readings, self.usable, plan, aligned, current_values)
        extra_features = self._compute_extra_features(plan, aligned, current_values)

        def compute_from_view(past: HistoryView) -> Floats:
            kind_features = self.alignment.compute_features(self.spec.model, past)
            return np.hstack([kind_features, *extra_features]) if extra_features else kind_features

        x = compute_from_view(view(shared=shared))
        since = int(aligned.cutoffs.min()) - round(self.get_lookback_steps(plan) * plan.step)
        if not gross.has_gross_since(since):
            return x
        feature_input_index = self.get_feature_input_index(plan)
        filled_values = readings.get_forward_filled().value
        gross_at_cutoff = gross.mask_gross(filled_values[aligned.rows])[:, feature_input_index] & (
            feature_input_index != NO_INPUT
        )
        x = np.where(gross_at_cutoff, x, compute_from_view(view(gross.replace_gross_values(since))))
        for steps in _STEPS_TO_CONFIRM if current_values is None else ():
            rows = readings.rows.times.searchsorted(aligned.cutoffs - steps * plan.step)
            x[
                gross_at_cutoff
                & ~gross.mask_gross(filled_values[np.minimum(rows, aligned.rows)])[
                    :, feature_input_index
                ]
            ] = np.nan
        return x

    def _compute_extra_features(
        self, plan: SamplingPlan, aligned: AlignedTimes, current_values: Floats | None
    ) -> list[Floats]:
        readings, one_hot, changes = self.history.readings, [], []
        for name, labels in plan.labels.items():
            column, filled = readings.column_by_name[name], readings.get_forward_filled()
            filled_values = filled.value[aligned.rows, column]
            last_change_index = filled.last_change_index[aligned.rows, column]
            since = np.where(
                last_change_index > 0,
                aligned.cutoffs - readings.rows.times[last_change_index],
                np.inf,
            )
            if current_values is not None and current_values[column] != filled_values[0]:
                # A what-if changes the label at the cut-off.
                filled_values, since = current_values[[column]], np.zeros(1)
            one_hot.append(encode_one_hot(filled_values, aligned.fresh[:, column], labels))
            changes.append(
                compute_recency_features(
                    since / plan.step, aligned.fresh[:, column], self.alignment.label_decay_steps
                )
            )
        return (
            one_hot
            + changes
            + [self.auxiliary_targets.compute_features(name, aligned) for name in plan.informers]
        )

    def is_label_trained(self, plan: SamplingPlan, name: str, label: float) -> bool:
        """Return True if `label` of input `name` has a feature and a sample in the window."""
        if label not in plan.labels[name]:
            return False
        first = self.build_layout(plan).inputs.index(plan.inputs.index(name))
        return bool(
            (self.get_window(plan).samples.x[:, first + plan.labels[name].index(label)] == 1).any()
        )

    def has_unplanned_features(self, plan: SamplingPlan) -> bool:
        """Return True if the latest result has a label or an auxiliary target that `plan` lacks."""
        absent = [name for name in self.auxiliary_targets.delays if name not in plan.informers]
        if not ((plan.labels or absent) and len(times := self.usable.times[-1:])):
            return False
        readings, ids = self.history.readings, self.get_ids(len(self.usable.times) - 1)
        aligned = self.alignment.join(times, ids, self.resolve_max_ages(plan.max_ages))
        filled_values = readings.get_forward_filled().value[aligned.rows[0]]
        return any(
            filled_values[readings.column_by_name[n]] not in labels
            for n, labels in plan.labels.items()
        ) or any(
            np.isfinite(self.auxiliary_targets.compute_features(name, aligned)).any()
            for name in absent
        )

    def compute_signal_features(self, plan: SamplingPlan, signal: Floats | Bools) -> Floats:
        """Return the features of an input history equal to `signal` at `LOOKBACK_FRACTIONS`."""
        columns = [self.history.readings.column_by_name[name] for name in plan.numeric_inputs]
        view = SignalView(
            plan, signal[:, columns].astype(np.float64), self.get_lookback_steps(plan)
        )
        features = self.alignment.compute_features(self.spec.model, view)[0]
        return np.pad(features, (0, len(self.build_layout(plan).inputs) - len(features)))

    def get_window(self, plan: SamplingPlan, before: int = LATEST) -> Window:
        """Return the latest samples before `before`."""
        _ = self.usable  # may mark samples as stale
        build = partial(self._build_window, plan)
        return self._window.get(plan, build, build).get_latest(self.spec.window, before)

    def build_held_out_window(self, plan: SamplingPlan) -> Window | None:
        """Return samples after the window that are never trained on. Only a frozen set has any."""
        return None

    def store_window(self, plan: SamplingPlan) -> None:
        """Persist the window for `plan`, if later changes to the history must not affect it."""

    def is_dominated_by(self, removed_count: int) -> bool:
        """Return True if `removed_count` removed results outnumber those that remain to
        train on.
        """
        return removed_count > min(len(self.usable.times), self.spec.window // 2)

    def count_training_results(self) -> int:
        """Return the total number of results whose readings have arrived, including trimmed
        ones.
        """
        results, watermark = self.history.results, self.alignment.watermark
        times = results.training_rows.times
        if len(times) and times[-1] > watermark:
            watermark += self.history.readings.estimate_interval() - 1
        values = results.training_rows.get_column(self.target)[
            : times.searchsorted(watermark, "right")
        ]
        return results.dropped.get(self.target, 0) + int(np.count_nonzero(values == values))

    def build_best_plan(
        self, old: SamplingPlan | None, delays_seen: list[int]
    ) -> SamplingPlan | None:
        """Return the plan that suits the current data, or None if no result has readings."""
        readings, spec = self.history.readings, self.spec
        if not len(self.usable.times) or readings.latest_time is None:
            return None
        result_step = compute_mean_step(self.usable.times[-spec.window :])
        default_max_ages = readings.estimate_max_ages(
            int(self.usable.times[-1]) - spec.horizon,
            _apply_hysteresis(result_step, old.step if old else 0),
        )
        aligned, _, _ = self._join_results(
            self.resolve_max_ages(default_max_ages), [*readings.column_by_name.values()], 0
        )
        if not (count := len(aligned.times)):
            return None
        counts = dict(zip(readings.inputs, aligned.fresh.sum(axis=0).tolist(), strict=True))
        enough = min(_MIN_INPUT_FRACTION * count, max(counts.values()))
        inputs = tuple(
            name
            for name, fresh in counts.items()
            if fresh >= enough or (fresh and old and name in old.inputs)
        )
        step = compute_mean_step(aligned.times) or readings.estimate_interval()
        delay = spec.get_lab_delay(self.target)
        if delay is None:
            estimated_delay = self.alignment.estimate_lab_delay(delays_seen)
            delay = _apply_hysteresis(estimated_delay, old.lab_delay if old else 0)
        plausible, values = {}, readings.get_forward_filled().value[aligned.rows]
        labels = {}
        for name in inputs:
            input_values = values[
                aligned.fresh[:, readings.column_by_name[name]], readings.column_by_name[name]
            ]
            if spec.inputs[name].category:
                labels[name] = select_labels(input_values, old.labels.get(name, ()) if old else ())
            elif bounds := self.alignment.estimate_plausible_range(
                input_values, old.plausible.get(name) if old else None
            ):
                plausible[name] = bounds
        inputs = (*(name for name in inputs if name not in labels), *labels)
        step = _apply_hysteresis(step, old.step if old else 0)
        auxiliary_targets = self._select_auxiliary_targets(aligned, old)
        return SamplingPlan(
            inputs, step, delay, default_max_ages, plausible, labels, auxiliary_targets
        )

    def _select_auxiliary_targets(
        self, aligned: AlignedTimes, old: SamplingPlan | None
    ) -> tuple[str, ...]:
        """Return the auxiliary targets that have a result for enough of the `aligned` samples."""
        fractions = {
            name: np.isfinite(self.auxiliary_targets.compute_features(name, aligned)).mean()
            for name in self.auxiliary_targets.delays
        }
        return tuple(
            name
            for name, fraction in fractions.items()
            if fraction >= _MIN_INPUT_FRACTION or (fraction and old and name in old.informers)
        )

    def needs_finer_grid(self, times: Ints, grid: int) -> Bools:
        """Return a mask of the reading `times` that the window needs at finer resolution than
        `grid`.
        """
        window, spec = np.unique(self.usable.times[-self.spec.window :]), self.spec
        step = compute_mean_step(window)
        # Labels cannot be averaged, so keep the readings that supplied the samples' labels.
        labelling = np.isin(times, self.history.readings.find_label_times(window - spec.horizon))
        if not step or grid * _BUCKETS_PER_STEP <= step:
            return labelling
        # Long outages inside a window must not pin all their readings.
        following = window[np.minimum(window.searchsorted(times), len(window) - 1)]
        lookback = (
            _MAX_LOOKBACK_STEPS * step + spec.horizon + (spec.get_lab_delay(self.target) or 0)
        )
        return labelling | (times <= following) & (following - times <= lookback)

    def _join_results(
        self, max_ages: Ints, inputs: list[int], start: int
    ) -> tuple[AlignedTimes, list[str], Floats]:
        """Join the latest results from index `start` to readings, up to the window size plus
        spares.
        """
        size, usable = self.spec.window + _SPARE_SAMPLES, self.usable
        for first in (max(start, len(usable.times) - 2 * size), start):
            times, ids = usable.times[first:], self.get_ids(first)
            aligned = self.alignment.join(times, ids, max_ages)
            ready = aligned.fresh[:, inputs].any(axis=1) & ~self.alignment.mask_awaiting_readings(
                times, ids
            )
            if self.spec.running_when and ready.any():
                ready &= (
                    self.history.readings.get_forward_filled().last_stopped_index[aligned.rows]
                    != aligned.rows
                )
            chosen = np.flatnonzero(ready)[-size:]
            if len(chosen) == size or first == start:
                break
        return aligned[chosen], [ids[index] for index in chosen], usable.values[first:][chosen]

    def _build_window(
        self, plan: SamplingPlan, old: Window | None = None, since: int = LATEST
    ) -> Window:
        """Build the window with its spare samples, reusing those of `old` from before `since`."""
        size = self.spec.window + _SPARE_SAMPLES
        start = 0 if old is None else int(self.usable.times.searchsorted(since))
        inputs = [self.history.readings.column_by_name[name] for name in plan.inputs]
        aligned, ids, values = self._join_results(
            self.resolve_max_ages(plan.max_ages), inputs, start
        )
        times = aligned.times
        x = (
            self.compute_features(plan, aligned)
            if ids
            else np.empty((0, len(self.build_layout(plan).inputs)))
        )
        x = np.ascontiguousarray(x)  # so rounding in sums does not depend on memory layout
        new = Samples(_hash_samples(times, ids, values, x), x, times / plan.step, values)
        if old is None:
            return Window(times, ids, new)
        stop = int(old.times.searchsorted(since))
        if len(old) == size and stop + len(new) < size:  # older samples come back in
            return self._build_window(plan)
        reused = slice(max(stop + len(new) - size, 0), stop)
        parts = zip(vars(old.samples[reused]).values(), vars(new).values(), strict=True)
        samples = Samples(*(np.concatenate(pair) for pair in parts))
        return Window(np.concatenate([old.times[reused], times]), old.ids[reused] + ids, samples)


def _hash_samples(times: Ints, ids: list[str], values: Floats, x: Floats) -> Ints:
    """Return a content hash per sample, so a model can update only the samples that changed."""
    labels = zip(times.tolist(), ids, values.tolist(), strict=True)
    digests = [
        hashlib.sha1(repr(label).encode() + row.tobytes(), usedforsecurity=False).digest()[:8]
        for label, row in zip(labels, x, strict=True)
    ]
    return np.frombuffer(b"".join(digests), np.int64)


def _apply_hysteresis(new: int, old: int) -> int:
    return old if abs(new - old) <= _HYSTERESIS * old else new


def compute_mean_step(times: Ints) -> int:
    """Return the mean gap in `times` with outages capped, or 0 if there is no nonzero gap."""
    gaps = np.diff(times)
    if not gaps.any():
        return 0
    max_gap = 10 * np.quantile(gaps[gaps > 0], 0.9, method="lower")
    return max(round(float(np.minimum(gaps, max_gap).mean())), 1)
