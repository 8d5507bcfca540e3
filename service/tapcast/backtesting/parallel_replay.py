"""Parallel execution of one replay, with results identical to a single-core run.

Tuning and model estimates take most of the time, and do not depend on scores. Workers replay the
same history on their own sensors and precompute both for some chunks. The main sensor still applies
every event, and computes the intervals, statuses and scores.
"""

from collections.abc import Hashable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from tapcast.background.process_pool import ProcessPool
from tapcast.backtesting.arrivals import ArrivalFeeder
from tapcast.schema.batch import Batch
from tapcast.schema.prediction import Prediction
from tapcast.sensor.predictor.tuning import run_tuning
from tapcast.sensor.registry.predictor_set import RawForecasts
from tapcast.sensor.sensor import Sensor
from tapcast_solvers.contract import Kind, SolverStats
from tapcast_solvers.linalg.threads import limit_blas_threads
from tapcast_solvers.samples import Layout, Samples
from tapcast_solvers.tuning.acceptance import Incumbent, Proposal, propose

_MIN_CHUNK_SIZE = 500  # results; each chunk starts with a full refit
_MIN_CHUNKS = 4  # with fewer, worker start-up cancels the gain
_MAX_WORKERS = 3  # with more, the main process is the bottleneck
# A new predictor rescales more often if its results had no predictions. Workers therefore predict
# the warm-up results too, and estimate only above the minimum training count.
_WARM_UP_RESULTS, _MIN_TRAINING_COUNT = 128, 64

_Proposals = dict[Hashable, Proposal[Any]]


@dataclass
class _ChunkResult:
    """A worker's precomputed results for one chunk."""

    proposals: _Proposals = field(default_factory=dict)
    # with model version
    estimates: dict[int, tuple[str, RawForecasts]] = field(default_factory=dict)
    solver_stats: dict[str, SolverStats] = field(default_factory=dict)  # by target


class ParallelReplay:
    """Advances a sensor through a history, one lab result at a time."""

    def __init__(
        self, sensor: Sensor, history: tuple[Batch, Batch], freeze_after: int, chunk_size: int = 0
    ) -> None:
        """`chunk_size` is a number of results; 0 selects the default."""
        self._sensor, self._history, self._freeze_after = sensor, history, freeze_after
        self.arrivals = ArrivalFeeder(sensor, *history, freeze_after)
        self._chunk_size = chunk_size or max(_MIN_CHUNK_SIZE, sensor.spec.window // 2)
        self._chunk_starts = range(0, len(history[1]), self._chunk_size)
        self._futures: dict[int, list[Future[_ChunkResult]]] = {}  # by chunk start
        self._current_chunk = _ChunkResult()

    @contextmanager
    def start_workers(self, cores: int) -> Iterator[None]:
        """Run workers on up to `cores` - 1 cores. Enter this before the first prediction."""
        worker_count = min(cores - 1, _MAX_WORKERS)
        if not worker_count or len(self._chunk_starts) < _MIN_CHUNKS:
            yield
            return
        sensor = self._sensor.to_snapshot(), self._sensor.live.idle_targets
        replay_arguments = self._history, self._freeze_after, self._chunk_size
        with ExitStack() as stack:
            for worker_number in range(1, worker_count + 1):
                pool = stack.enter_context(
                    ProcessPool(1, _initialize_worker, *sensor, replay_arguments)
                )
                # The main process takes the last chunk, so that it ends with a fitted model.
                assigned_starts = self._chunk_starts[worker_number : -1 : worker_count + 1]
                for start in self._chunk_starts:
                    future = pool.submit(_process_chunk, start, start in assigned_starts)
                    # worker 1 supplies the tuning
                    if start in assigned_starts or (start and worker_number == 1):
                        self._futures.setdefault(start, []).append(future)
            yield

    def predict(self, result_index: int) -> Prediction:
        """Send the data before result `result_index` and issue its prediction. Call in order."""
        if result_index in self._chunk_starts:
            self._begin_chunk(result_index)
        query = self.arrivals.advance_to_result(result_index, self._tune)
        assert query.time is not None
        version, estimates = self._current_chunk.estimates.get(result_index, ("", {}))
        valid_estimates = estimates if version == self._sensor.version.name else {}
        return self._sensor.issue_prediction(query, query.time, valid_estimates)

    def process_chunk(self, start: int, should_estimate: bool) -> _ChunkResult:
        """In a worker, replay the chunk at `start`, with estimates if `should_estimate`."""
        sensor = self._sensor
        self._begin_chunk(start)
        for stats in sensor.solver_stats.values():
            stats.clear()
        should_estimate &= start >= _WARM_UP_RESULTS
        should_estimate &= all(
            entry.training_count > _MIN_TRAINING_COUNT for entry in sensor.live.iter_active()
        )
        for result_index in range(start, min(start + self._chunk_size, len(self._history[1]))):
            if result_index < _WARM_UP_RESULTS:
                self.predict(result_index)
                continue
            query = self.arrivals.advance_to_result(result_index, self._tune_unscored)
            if should_estimate:
                self._current_chunk.estimates[result_index] = (
                    sensor.version.name,
                    sensor.live.estimate(query),
                )
            sensor.drain_changes()
        if should_estimate:
            self._current_chunk.solver_stats = {
                name: replace(entry) for name, entry in sensor.solver_stats.items()
            }
        return self._current_chunk

    def _begin_chunk(self, start: int) -> None:
        """Load the workers' results, and force a refit so that rounding matches theirs."""
        for predictor in self._sensor.live:
            predictor.drop_model()
        self._current_chunk = _ChunkResult()
        for chunk in (future.result() for future in self._futures.pop(start, ())):
            self._current_chunk.proposals |= chunk.proposals
            self._current_chunk.estimates |= chunk.estimates
            for target, stats in chunk.solver_stats.items():
                self._sensor.solver_stats[target].add(stats)

    def _tune(self, now: int) -> None:
        for event in run_tuning(self._sensor.create_tuning_jobs(now) or [], self._propose):
            self._sensor.apply(event)

    def _tune_unscored(self, now: int) -> None:
        for predictor in self._sensor.live:
            predictor.skip_replay()
        self._tune(now)

    def _propose(
        self, kind: Kind[Any], window: Samples, layout: Layout, incumbent: Incumbent[Any] | None
    ) -> Proposal[Any]:
        key = (
            _compute_window_key(window),
            layout,
            incumbent
            and (incumbent.parameters, _compute_window_key(incumbent.window), incumbent.layout),
        )
        if key not in self._current_chunk.proposals:
            self._current_chunk.proposals[key] = propose(kind, window, layout, incumbent)
        return self._current_chunk.proposals[key]


def _compute_window_key(window: Samples) -> bytes:
    return window.keys.tobytes() + window.t.tobytes()


_worker_replay: ParallelReplay  # set only in a worker process


def _initialize_worker(
    snapshot: bytes, idle_targets: set[str], replay_arguments: tuple[tuple[Batch, Batch], int, int]
) -> None:
    global _worker_replay
    sensor = Sensor.restore(snapshot)
    sensor.live.idle_targets = idle_targets
    _worker_replay = ParallelReplay(sensor, *replay_arguments)


def _process_chunk(start: int, should_estimate: bool) -> _ChunkResult:
    with limit_blas_threads():
        return _worker_replay.process_chunk(start, should_estimate)
