"""Views of the history from which a model kind computes features, with no data after the
cut-off.
"""

import numpy as np
from scipy.sparse import csr_array

from tapcast.schema.parameters import SamplingPlan
from tapcast.schema.times import SECOND
from tapcast.sensor.predictor.alignment import AlignedTimes
from tapcast.sensor.timeseries.coverage import LOOKBACK_FRACTIONS
from tapcast.sensor.timeseries.history import UsableResults
from tapcast.sensor.timeseries.readings import Readings
from tapcast_solvers.samples import Floats, Ints

_ROUNDING_TOLERANCE = 1e-11  # relative error of a mean over many equal values
_MAX_WEIGHTS_PER_CHUNK = 500_000  # readings times means, to bound the memory

# Means at one cut-off, keyed by their time ranges and shared by all predictors of a query.
SharedMeans = dict[bytes, Floats]


class HistoryView:
    """The history as a `tapcast_solvers.past.Past`, as of each cut-off in `aligned`."""

    def __init__(
        self,
        readings: Readings,
        results: UsableResults,
        plan: SamplingPlan,
        aligned: AlignedTimes,
        current_values: Floats | None,
        values: Floats | None = None,
        shared: SharedMeans | None = None,
    ) -> None:
        """`values` overrides the forward-filled values, and `current_values` those at the
        cut-off.
        """
        self._results = results
        self._plan = plan
        self._aligned = aligned
        self._current_values = current_values
        self._filled, self._row_times = readings.get_forward_filled(), readings.rows.times
        self._values = self._filled.value if values is None else values
        self._shared_means = {} if shared is None else shared
        self._cutoffs, self._last_rows = aligned.cutoffs[:, None], aligned.rows[:, None]
        names = plan.numeric_inputs
        every_input = names == readings.inputs
        self._columns = (
            slice(None) if every_input else [readings.column_by_name[name] for name in names]
        )

    @property
    def step(self) -> float:
        return self._plan.step / SECOND

    @property
    def times(self) -> Floats:
        return self._aligned.times / SECOND

    def get_values_at(self, ages: Floats) -> Floats:
        rows = self._find_rows(self._convert_ages_to_times(ages))
        values = self._values[self._filled.last_running_index[rows]]
        if self._current_values is not None:
            values[rows == self._last_rows] = self._current_values
        return self._mask_unusable(values, ages)

    def compute_means(self, start_ages: Floats, end_ages: Floats) -> Floats:
        starts, ends = np.broadcast_arrays(
            self._convert_ages_to_times(start_ages), self._convert_ages_to_times(end_ages)
        )
        if (key := starts.tobytes() + ends.tobytes()) not in self._shared_means:
            self._shared_means[key] = self._compute_all_means(starts, ends)
        return self._mask_unusable(self._shared_means[key], start_ages + end_ages)

    def _compute_all_means(self, starts: Ints, ends: Ints) -> Floats:
        first, last = self._find_rows(starts).ravel(), self._find_rows(ends).ravel()
        first = np.minimum(first, last)
        starts, shape, ends = starts.ravel(), ends.shape, ends.ravel()
        means = np.empty((len(first), self._values.shape[1]))
        stride = max(_MAX_WEIGHTS_PER_CHUNK // int((last - first).max(initial=0) + 1), 1)
        for chunk in (slice(at, at + stride) for at in range(0, len(first), stride)):
            means[chunk] = self._compute_chunk_means(
                starts[chunk], ends[chunk], first[chunk], last[chunk]
            )
        # Scaling would amplify the rounding error in a constant input's mean.
        last_values = self._values[self._filled.last_running_index[last]]
        np.copyto(
            means,
            last_values,
            where=np.abs(means - last_values) <= _ROUNDING_TOLERANCE * np.abs(last_values),
        )
        return means.reshape(*shape, means.shape[1])

    def get_results(self, count: int) -> tuple[Floats, Floats]:
        latest = np.minimum(self._cutoffs - self._plan.lab_delay, self._aligned.times[:, None] - 1)
        rows = self._results.times.searchsorted(latest, "right") - 1 - np.arange(count)
        if not len(self._results.times):
            return np.full(rows.shape, np.nan), np.full(rows.shape, np.nan)
        filled_rows = np.maximum(rows, 0)
        ages = (self._cutoffs - self._results.times[filled_rows]) / self._plan.step
        return np.where(rows < 0, np.nan, self._results.values[filled_rows]), np.where(
            rows < 0, np.nan, ages
        )

    def _convert_ages_to_times(self, ages: Floats) -> Ints:
        durations = np.rint(np.fmax(ages, 0.0) * self._plan.step).astype(np.int64)
        times: Ints = self._cutoffs - durations
        return times

    def _find_rows(self, times: Ints) -> Ints:
        rows = self._row_times.searchsorted(times, "right") - 1
        within: Ints = np.maximum(np.minimum(rows, self._last_rows), 0)
        return within

    def _compute_chunk_means(self, starts: Ints, ends: Ints, first: Ints, last: Ints) -> Floats:
        counts = last - first + 1
        edges = np.concatenate([[0], counts.cumsum()])
        rows = np.arange(edges[-1]) + np.repeat(first - edges[:-1], counts)
        since = self._row_times[rows]
        since[edges[:-1]] = starts
        until = np.concatenate([since[1:], since[:1]])
        # an empty range gives the last value
        until[edges[1:] - 1] = np.maximum(ends, starts + 1)
        weights = (until - since) / np.repeat(np.maximum(ends - starts, 1), counts)
        filled_rows = self._filled.last_running_index[rows]
        values = self._values[(oldest := filled_rows.min()) :]
        matrix = csr_array(
            (weights, filled_rows - oldest, edges.astype(np.int32)), (len(first), len(values))
        )
        means: Floats = matrix @ values
        return means

    def _mask_unusable(self, values: Floats, ages: Floats) -> Floats:
        usable = self._aligned.fresh[:, None, :] & ~np.isnan(ages)[..., None]
        return np.where(usable, values, np.nan)[..., self._columns]


class SignalView:
    """A `Past` over an arbitrary signal, sampled at `LOOKBACK_FRACTIONS * lookback_steps`.

    Features are linear in the readings, so the features of a fault signal give its effect on each
    feature. `max_age` records the largest age requested.
    """

    def __init__(self, plan: SamplingPlan, signal: Floats, lookback_steps: float) -> None:
        self.step, self.times, self.max_age = plan.step / SECOND, np.zeros(1), 0.0
        self._signal, self._ages = signal, LOOKBACK_FRACTIONS * lookback_steps
        areas = (signal[1:] + signal[:-1]) * (np.diff(self._ages) / 2)[:, None]
        self._sums = np.vstack([0 * signal[0], areas.cumsum(axis=0)])

    def get_values_at(self, ages: Floats) -> Floats:
        return self._interpolate(self._signal, ages)

    def compute_means(self, start_ages: Floats, end_ages: Floats) -> Floats:
        sums = self._interpolate(self._sums, start_ages) - self._interpolate(self._sums, end_ages)
        return sums / np.maximum(start_ages - end_ages, 1e-9).reshape(1, -1, 1)

    def get_results(self, count: int) -> tuple[Floats, Floats]:
        return np.zeros((1, count)), np.zeros((1, count))

    def _interpolate(self, rows: Floats, ages: Floats) -> Floats:
        self.max_age = max(self.max_age, float(ages.max(initial=0)))
        position = np.interp(ages.ravel(), self._ages, np.arange(len(LOOKBACK_FRACTIONS)))
        low, high = rows[np.floor(position).astype(int)], rows[np.ceil(position).astype(int)]
        between: Floats = (low + (high - low) * (position % 1)[:, None])[None]
        return between
