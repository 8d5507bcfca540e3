"""Validation strategies: walk-forward for time series, leave-one-out for unordered data."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from tapcast.backtesting import lags
from tapcast.backtesting.arrivals import count_available_results
from tapcast.backtesting.jobs import ProgressCallback
from tapcast.backtesting.parallel_replay import ParallelReplay
from tapcast.backtesting.trace import Trace
from tapcast.errors import BadInputError, TooLargeError
from tapcast.schema.audit import SCORE, select_records
from tapcast.schema.batch import Batch
from tapcast.schema.events import ReadingsArrived, ResultsArrived
from tapcast.schema.limits import MAX_WINDOW
from tapcast.schema.spec import Spec
from tapcast.schema.times import LATEST
from tapcast.sensor.predictor.tuning import run_tuning
from tapcast.sensor.scoring import baselines
from tapcast.sensor.scoring.current_results import CurrentResults
from tapcast.sensor.sensor import Sensor
from tapcast.tables.option_names import format_option
from tapcast_solvers.samples import Floats, Ints

DurationFormatter = Callable[[int], str]

_VALIDITY_UPDATE_INTERVAL = 500  # in results; the sensor discards old results and readings


class Validation(ABC):
    """The parts of a backtest that differ between time-series and cross-sectional data."""

    validation_fraction: ClassVar[float]  # of a window, on which `tune` validates
    importance_fraction: ClassVar[float]  # of a window, on which drop-column importance is scored

    @abstractmethod
    def apply_defaults(self, spec: Spec) -> Spec:
        """Return `spec` with defaults for values that only a live sensor can measure."""

    @abstractmethod
    def prepare_replay_spec(
        self, spec: Spec, result_count: int, freeze_after: int | None
    ) -> Spec: ...

    @abstractmethod
    def load(self, sensor: Sensor, readings: Batch, results: Batch) -> None:
        """Send the whole history at once."""

    @abstractmethod
    def fill_traces(
        self,
        traces: list[Trace],
        sensor: Sensor,
        history: tuple[Batch, Batch],
        freeze_after: int,
        advance: ProgressCallback,
        cores: int,
    ) -> None:
        """Predict each result of the readings and results in `history`."""

    @abstractmethod
    def compute_baselines(self, results: Floats, available_counts: Ints, window: int) -> Floats:
        """Return baseline predictions for the last `len(available_counts)` of `results`.

        `available_counts` holds the number of results available for each prediction.
        """

    @abstractmethod
    def list_assumptions(self, spec: Spec, describe_duration: DurationFormatter) -> list[str]: ...

    @abstractmethod
    def format_caveat(self, spec: Spec, target: str, scored_count: int) -> str:
        """Return the qualification to print with a score, or ""."""

    @abstractmethod
    def build_lag_grid(self, step: int, interval: int, sample_count: int) -> Ints:
        """Return the lags at which inputs are correlated with the target.

        `step` is the lab interval, and `interval` the sampling interval of the readings.
        """

    @abstractmethod
    def format_lag(self, lag: int, describe_duration: DurationFormatter) -> str | None:
        """Return the text for an input's best `lag`, or None if lags are undefined."""

    @abstractmethod
    def estimate_autocorrelation(self, values: Floats) -> float:
        """Return the correlation between consecutive `values`, for prewhitening."""


class WalkForward(Validation):
    """Each result is predicted from only what would have been known by then."""

    validation_fraction = 0.5
    importance_fraction = 0.75  # the oldest samples have too little training data

    def apply_defaults(self, spec: Spec) -> Spec:
        """Return `spec` with a lab delay of 0 if it declares none."""
        return spec.model_copy(update={"lab_delay": spec.lab_delay or 0})

    def prepare_replay_spec(self, spec: Spec, result_count: int, freeze_after: int | None) -> Spec:
        return self.apply_defaults(spec)

    def load(self, sensor: Sensor, readings: Batch, results: Batch) -> None:
        # first, so that their readings are not downsampled
        sensor.apply(ResultsArrived(results, 0))
        sensor.apply(ReadingsArrived(readings, "readings", 0))

    def fill_traces(
        self,
        traces: list[Trace],
        sensor: Sensor,
        history: tuple[Batch, Batch],
        freeze_after: int,
        advance: ProgressCallback,
        cores: int,
    ) -> None:
        spec = sensor.spec
        results = history[1]
        replay = ParallelReplay(sensor, history, freeze_after)
        # By target: the number of trace rows whose validity is final.
        final_row_counts = dict.fromkeys(spec.targets, 0)

        def record_validities() -> None:
            for trace in traces:
                current_results = CurrentResults.from_history(sensor.history, trace.target)
                stop = int(
                    trace.times.searchsorted(current_results.get_latest_stored_time(), "right")
                )
                trace.record_validities(
                    current_results, range(final_row_counts[trace.target], stop)
                )
                final_row_counts[trace.target] = max(stop - _VALIDITY_UPDATE_INTERVAL, 0)

        with replay.start_workers(cores):
            for result_index in range(len(results)):
                prediction = replay.predict(result_index)
                sensor.drain_changes()
                for trace in traces:
                    trace.record_prediction(result_index, prediction)
                if result_index % _VALIDITY_UPDATE_INTERVAL == 0:
                    record_validities()
                advance()
        for _ in replay.arrivals.send_results(LATEST, sampled_before=LATEST):
            sensor.drain_changes()
        record_validities()
        for trace in traces:
            counted, gap = trace.counted, (spec.get_lab_delay(trace.target) or 0) + spec.horizon
            available_counts = count_available_results(trace.times[counted], trace.times, gap)
            trace.baselines[:] = self.compute_baselines(
                trace.actual[counted], available_counts, spec.window
            )

    def compute_baselines(self, results: Floats, available_counts: Ints, window: int) -> Floats:
        return baselines.compute_baselines(results, available_counts, window)

    def list_assumptions(self, spec: Spec, describe_duration: DurationFormatter) -> list[str]:
        def describe_delay(delay: int | None) -> str:
            if delay is None:
                return f"known at once, which is optimistic; give {format_option('lab_delay')}"
            return (
                f"known {describe_duration(delay)} after its sample" if delay else "known at once"
            )

        delays = {name: spec.get_lab_delay(name) for name in spec.targets}
        if len(shared := set(delays.values())) == 1:
            return [f"a lab result is {describe_delay(*shared)}"]
        return [
            f"a lab result for {name} is {describe_delay(delay)}" for name, delay in delays.items()
        ]

    def format_caveat(self, spec: Spec, target: str, scored_count: int) -> str:
        if spec.get_lab_delay(target) is not None:
            return ""
        return f"This assumes no lab delay, which is optimistic; give {format_option('lab_delay')}."

    def build_lag_grid(self, step: int, interval: int, sample_count: int) -> Ints:
        return lags.build_lag_grid(step, interval, sample_count)

    def format_lag(self, lag: int, describe_duration: DurationFormatter) -> str | None:
        return describe_duration(lag)

    def estimate_autocorrelation(self, values: Floats) -> float:
        return lags.estimate_autocorrelation(values)


class LeaveOneOut(Validation):
    """Each row of cross-sectional data is predicted from all the others."""

    validation_fraction = 1.0
    importance_fraction = 1.0

    def apply_defaults(self, spec: Spec) -> Spec:
        return spec

    def prepare_replay_spec(self, spec: Spec, result_count: int, freeze_after: int | None) -> Spec:
        if freeze_after is not None:
            raise BadInputError(f"{format_option('freeze_after')}: a calibration has no time order")
        if result_count > MAX_WINDOW:
            raise TooLargeError(f"a calibration has at most {MAX_WINDOW:,} rows")
        return spec.model_copy(update={"window": max(spec.window, result_count)})

    def load(self, sensor: Sensor, readings: Batch, results: Batch) -> None:
        sensor.apply(ReadingsArrived(readings, "readings", 0))
        sensor.apply(ResultsArrived(results, 0))

    def fill_traces(
        self,
        traces: list[Trace],
        sensor: Sensor,
        history: tuple[Batch, Batch],
        freeze_after: int,
        advance: ProgressCallback,
        cores: int,
    ) -> None:
        self.load(sensor, *history)
        for event in run_tuning(sensor.create_tuning_jobs(0, force=True) or []):
            sensor.apply(event)
        scores = {
            (record.body["target"], record.time, record.body["id"] or ""): record.body
            for record in select_records(sensor.drain_changes().records, SCORE)
        }
        for trace in traces:
            for row, key in enumerate(zip(trace.times.tolist(), trace.ids, strict=True)):
                if score := scores.get((trace.target, *key)):
                    trace.predicted[row], trace.lower[row] = score["value"], score["lower"]
                    trace.upper[row], trace.statuses[row] = score["upper"], score["status"]
            current_results = CurrentResults.from_history(sensor.history, trace.target)
            trace.record_validities(current_results, range(len(trace.ids)))
            counted = trace.counted
            trace.baselines[counted] = baselines.compute_leave_one_out_baselines(
                trace.actual[counted]
            )

    def compute_baselines(self, results: Floats, available_counts: Ints, window: int) -> Floats:
        return baselines.compute_leave_one_out_baselines(results)[-len(available_counts) :]

    def list_assumptions(self, spec: Spec, describe_duration: DurationFormatter) -> list[str]:
        return ["each row is predicted from all the others, with parameters chosen on all rows"]

    def format_caveat(self, spec: Spec, target: str, scored_count: int) -> str:
        return f"This is from leaving each of {scored_count:,} rows out in turn."

    def build_lag_grid(self, step: int, interval: int, sample_count: int) -> Ints:
        return np.zeros(1, np.int64)

    def format_lag(self, lag: int, describe_duration: DurationFormatter) -> str | None:
        return None

    def estimate_autocorrelation(self, values: Floats) -> float:
        return 0.0


def require_online_spec(spec: Spec, message: str) -> None:
    """Raise BadInputError with `message` if `spec` is frozen."""
    if spec.frozen:
        raise BadInputError(message)


def select_validation(spec: Spec) -> Validation:
    return WalkForward() if spec.ordered else LeaveOneOut()
