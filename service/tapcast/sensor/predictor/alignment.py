"""Aligns lab results with readings and predictions, in time series and cross-sectional data."""

import bisect
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import compress
from typing import Any, ClassVar

import numpy as np

from tapcast.schema.parameters import SamplingPlan
from tapcast.schema.times import EARLIEST, LATEST
from tapcast.sensor.scoring.score_history import IssuedPrediction, ScoreHistory
from tapcast.sensor.timeseries.coverage import estimate_plausible_range
from tapcast.sensor.timeseries.readings import Readings
from tapcast.sensor.timeseries.rows import RowKey
from tapcast.sensor.timeseries.staleness import compute_max_ages
from tapcast_solvers.contract import Kind
from tapcast_solvers.past import Past
from tapcast_solvers.samples import Bools, Floats, Ints, Layout

_MIN_DELAY_COUNT = 5  # live results, before their median is taken for the lab delay

type _Bounds = tuple[float, float]


@dataclass(frozen=True)
class AlignedTimes:
    """Times to predict for, each joined to the readings at its cut-off."""

    times: Ints
    cutoffs: Ints
    rows: Ints  # in the readings, or -1
    fresh: Bools  # (m, inputs of the spec)

    def __getitem__(self, selection: slice | Ints | Bools) -> AlignedTimes:
        return AlignedTimes(*(array[selection] for array in vars(self).values()))


class Alignment(ABC):
    """Strategy for joining lab results to readings at one horizon and computing their features."""

    min_samples: ClassVar[int]  # for a first prediction
    rescale_every_result_until: ClassVar[float]  # a count of training results
    # Time constants of the features for a change of label, in lab intervals.
    label_decay_steps: ClassVar[Floats]

    def __init__(self, readings: Readings, horizon: int) -> None:
        self.readings, self.horizon = readings, horizon

    @property
    @abstractmethod
    def watermark(self) -> int:
        """The latest sample time whose readings are known to have arrived."""

    @abstractmethod
    def find_reading_rows(self, times: Ints, ids: list[str]) -> Ints:
        """Return the reading row that each result joins, or -1."""

    @abstractmethod
    def align_times(
        self, times: Ints, rows: Ints, max_ages: Ints, *, age_floor: int | None = None
    ) -> AlignedTimes:
        """Pair `times` with their cut-offs, reading `rows` and input freshness.

        With `age_floor`, the staleness threshold is shortened to it for a source that has recently
        sped up.
        """

    @abstractmethod
    def mask_awaiting_readings(self, times: Ints, ids: list[str]) -> Bools:
        """Return a mask of the results whose reading has not arrived yet."""

    @abstractmethod
    def get_first_affected_time(self, readings_since: int) -> int:
        """Return the earliest sample time affected by a change to readings from
        `readings_since`.
        """

    @abstractmethod
    def count_backfilled_results(self, times: Ints, values: Floats, first: int, last: int) -> int:
        """Return how many results count as changed by new readings from time `first` to `last`."""

    @abstractmethod
    def build_layout(self, kind: Kind[Any], plan: SamplingPlan) -> Layout: ...

    @abstractmethod
    def compute_features(self, kind: Kind[Any], past: Past) -> Floats: ...

    @abstractmethod
    def get_window_end(self, cutoff: int) -> int:
        """Return the sample time before which results may be used by a query at `cutoff`."""

    @abstractmethod
    def match_predictions(
        self, score_history: ScoreHistory, results: list[RowKey], max_age: int
    ) -> list[IssuedPrediction | None]:
        """Return the pending prediction against which each of `results` is scored, or None."""

    @abstractmethod
    def estimate_lab_delay(self, observed_delays: list[int]) -> int:
        """Return the lab delay to use if the spec declares none."""

    @abstractmethod
    def estimate_plausible_range(self, values: Floats, old: _Bounds | None) -> _Bounds | None:
        """Return the range outside which an input's reading is a gross error, or None for
        no limit.
        """

    def filter_with_readings(self, results: list[RowKey]) -> list[RowKey]:
        """Return those of the sorted `results` whose readings have arrived."""
        return results[: bisect.bisect_right(results, self.watermark, key=lambda key: key[0])]

    def join(self, times: Ints, ids: list[str], max_ages: Ints) -> AlignedTimes:
        return self.align_times(times, self.find_reading_rows(times, ids), max_ages)


class TimeSeriesAlignment(Alignment):
    """A result joins the forward-filled readings at its sample time minus the horizon."""

    min_samples = 5
    rescale_every_result_until = 32
    label_decay_steps = np.array([0.5, 2.0])

    @property
    def watermark(self) -> int:
        latest_time = self.readings.latest_time
        return EARLIEST if latest_time is None else latest_time + self.horizon

    def find_reading_rows(self, times: Ints, ids: list[str]) -> Ints:
        return self.readings.find_rows_at(times - self.horizon, ids)

    def align_times(
        self, times: Ints, rows: Ints, max_ages: Ints, *, age_floor: int | None = None
    ) -> AlignedTimes:
        cutoffs = times - self.horizon
        max_ages = compute_max_ages(self.readings, rows, cutoffs, max_ages, age_floor)
        return AlignedTimes(times, cutoffs, rows, self.readings.mask_fresh(rows, cutoffs, max_ages))

    def mask_awaiting_readings(self, times: Ints, ids: list[str]) -> Bools:
        lead = times - self.watermark
        ahead: Bools = lead > 0
        if ahead.any() and len(self.readings.rows):
            has_sample_id = np.array(ids, np.bool_) & bool(self.readings.rows.ids[-1])
            ahead &= has_sample_id | (lead >= self.readings.estimate_interval())
        return ahead

    def get_first_affected_time(self, readings_since: int) -> int:
        return readings_since

    def count_backfilled_results(self, times: Ints, values: Floats, first: int, last: int) -> int:
        """Count the finite `values` whose sample time minus the horizon is in [first, last]."""
        start, stop = times.searchsorted((first + self.horizon, last + self.horizon + 1))
        return int(np.isfinite(values[start:stop]).sum())

    def build_layout(self, kind: Kind[Any], plan: SamplingPlan) -> Layout:
        return kind.build_layout(
            len(plan.numeric_inputs), (plan.lab_delay + self.horizon) / plan.step
        )

    def compute_features(self, kind: Kind[Any], past: Past) -> Floats:
        return kind.compute_features(past)

    def get_window_end(self, cutoff: int) -> int:
        return cutoff + self.horizon

    def match_predictions(
        self, score_history: ScoreHistory, results: list[RowKey], max_age: int
    ) -> list[IssuedPrediction | None]:
        unmatched: list[IssuedPrediction | None] = [None] * len(results)
        if not score_history.pending:
            return unmatched
        times = np.array([time for time, _ in results], np.int64)
        awaiting = self.mask_awaiting_readings(times, [item_id for _, item_id in results])
        matches = []
        for (time, item_id), is_awaiting in zip(results, awaiting, strict=True):
            issued = score_history.find_prediction(time, item_id, max_age)
            if issued and (issued.time, issued.id) != (time, item_id):
                # Do not score a result against the previous sample's prediction.
                reading_row = self.readings.rows.find(time - self.horizon, item_id)
                issued = None if is_awaiting or (item_id and reading_row is not None) else issued
            matches.append(issued)
        # In a bulk load a few results follow a live prediction by chance, so require half to match.
        return matches if 2 * matches.count(None) <= len(matches) else unmatched

    def estimate_lab_delay(self, observed_delays: list[int]) -> int:
        return int(np.median(observed_delays)) if len(observed_delays) >= _MIN_DELAY_COUNT else 0

    def estimate_plausible_range(self, values: Floats, old: _Bounds | None) -> _Bounds | None:
        return estimate_plausible_range(values, old)


class CrossSectionalAlignment(Alignment):
    """A result joins only the reading with its id, or else with exactly its time."""

    min_samples = 2
    rescale_every_result_until = math.inf
    label_decay_steps = np.empty(0)

    @property
    def watermark(self) -> int:
        return LATEST if len(self.readings.rows) else EARLIEST

    def find_reading_rows(self, times: Ints, ids: list[str]) -> Ints:
        return self.readings.find_matching_rows(times, ids)

    def filter_with_readings(self, results: list[RowKey]) -> list[RowKey]:
        if not (results := super().filter_with_readings(results)):
            return []
        times, ids = zip(*results, strict=True)
        return list(compress(results, self.find_reading_rows(np.array(times), list(ids)) >= 0))

    def align_times(
        self, times: Ints, rows: Ints, max_ages: Ints, *, age_floor: int | None = None
    ) -> AlignedTimes:
        # A reference sample's reading may be timestamped after its result.
        cutoffs = self.readings.rows.times[rows] if len(self.readings.rows) else times
        return AlignedTimes(times, cutoffs, rows, self.readings.mask_reported(rows))

    def mask_awaiting_readings(self, times: Ints, ids: list[str]) -> Bools:
        return times > self.watermark

    def get_first_affected_time(self, readings_since: int) -> int:
        # Any result may have the id of a changed reading.
        return LATEST if readings_since == LATEST else EARLIEST

    def count_backfilled_results(self, times: Ints, values: Floats, first: int, last: int) -> int:
        return 1  # the number is unknown; one change suffices to rescale

    def build_layout(self, kind: Kind[Any], plan: SamplingPlan) -> Layout:
        return Layout.from_inputs(len(plan.numeric_inputs))

    def compute_features(self, kind: Kind[Any], past: Past) -> Floats:
        return past.get_values_at(np.zeros(1))[:, 0]

    def get_window_end(self, cutoff: int) -> int:
        return LATEST

    def match_predictions(
        self, score_history: ScoreHistory, results: list[RowKey], max_age: int
    ) -> list[IssuedPrediction | None]:
        return [None] * len(results)

    def estimate_lab_delay(self, observed_delays: list[int]) -> int:
        return 0

    def estimate_plausible_range(self, values: Floats, old: _Bounds | None) -> _Bounds | None:
        return None
