"""Tunes sensors in the background, one at a time."""

import threading
import time
from dataclasses import dataclass, replace

import structlog

from tapcast.background.backoff import Backoff
from tapcast.background.periodic import PeriodicTask
from tapcast.errors import ConflictError, CorruptDataError, NotFoundError, UnavailableError
from tapcast.runtime.cache import SensorCache
from tapcast.runtime.handle import SensorHandle
from tapcast.runtime.worker import WorkerError, WorkerProcess
from tapcast.sensor.predictor.tuning import run_tuning
from tapcast.sensor.sensor import Sensor

_MAX_DELAY_SECONDS = 60.0  # so that continuous bulk writes cannot postpone tuning forever
_RETRY_SECONDS = 1.0  # after the store was unavailable, or if the sensor is due again
_FAILURE_BACKOFF = Backoff(initial_seconds=1.0, max_seconds=3600.0, factor=4)
_MAX_STORE_ATTEMPTS = 10  # to log a finished run's results, `_RETRY_SECONDS` apart

log = structlog.get_logger()


@dataclass
class _TuningRequest:
    """A queued tuning run. Times are on the monotonic clock."""

    created_at: float
    start_at: float
    force: bool = False
    postponed: bool = False
    failure_count: int = 0


class Tuner:
    """Queues sensors that are due, tunes each in the worker process, and logs the outcome."""

    def __init__(self, cache: SensorCache) -> None:
        self._cache = cache
        self._worker = WorkerProcess()
        self._requests: dict[str, _TuningRequest] = {}
        self._running_sensor: str | None = None
        self._lock = threading.Lock()  # guards the two above
        self._task = PeriodicTask("tapcast-tuner", self._tune_next_sensor, self._get_next_delay)

    def start(self) -> None:
        self._task.start()

    def schedule_tuning(
        self, name: str, delay: float, *, postpone: bool = False, force: bool = False
    ) -> None:
        """Schedule tuning within `delay` seconds or, with `postpone`, no sooner than that."""
        now = time.monotonic()
        with self._lock:
            request = self._requests.setdefault(name, _TuningRequest(now, now + delay))
            if force:
                request.start_at, request.force = now, True
            elif request.failure_count or request.force:
                return
            elif postpone:
                request.start_at = min(now + delay, request.created_at + _MAX_DELAY_SECONDS)
                request.postponed = True
            elif not request.postponed:
                request.start_at = min(now + delay, request.start_at)
        self._task.notify()

    def schedule_if_due(self, handle: SensorHandle, *, bulk: bool = False) -> None:
        """Schedule tuning if the sensor is due. With `bulk`, wait for further bulk writes."""
        if handle.state is not None and handle.state.sensor.tuning_due:
            self.schedule_tuning(
                handle.name,
                self._cache.limits.bulk_debounce_seconds if bulk else 0.0,
                postpone=bulk,
            )

    def is_busy(self, name: str) -> bool:
        """Return True if the sensor is being tuned, or a forced run is queued."""
        with self._lock:
            return name == self._running_sensor or (
                name in self._requests and self._requests[name].force
            )

    def cancel_tuning(self, name: str) -> None:
        with self._lock:
            self._requests.pop(name, None)

    def close(self) -> None:
        self._task.stop()
        self._worker.close()

    def _get_next_delay(self) -> float | None:
        """Return the seconds until the earliest request starts, or None if there is none."""
        with self._lock:
            start_at = min((request.start_at for request in self._requests.values()), default=None)
        return None if start_at is None else start_at - time.monotonic()

    def _tune_next_sensor(self) -> None:
        with self._lock:
            name = min(self._requests, key=lambda name: self._requests[name].start_at, default=None)
            if name is None or self._requests[name].start_at > time.monotonic():
                return
            self._running_sensor, request = name, self._requests.pop(name)
        try:
            self._tune_sensor(name, request.force)
        except NotFoundError, CorruptDataError, ConflictError:
            pass  # it was deleted, corrupted or frozen meanwhile
        except UnavailableError:
            self._schedule_retry(name, request, _RETRY_SECONDS)
        except Exception as error:
            if self._task.is_stopped:
                return
            self._cache.metrics.tuning_runs.labels("failed").inc()
            expected = isinstance(error, WorkerError)
            log.error("tuning failed", sensor=name, cause=str(error), exc_info=not expected)
            request.failure_count += 1
            delay = _FAILURE_BACKOFF.compute_delay(request.failure_count)
            self._schedule_retry(name, request, delay)
        finally:
            with self._lock:
                self._running_sensor = None

    def _schedule_retry(self, name: str, request: _TuningRequest, delay: float) -> None:
        with self._lock:
            request.force |= name in self._requests and self._requests[name].force
            request.start_at = time.monotonic() + delay
            self._requests[name] = request

    def _tune_sensor(self, name: str, force: bool) -> None:
        job, creation_id = self._cache.submit(
            name,
            lambda handle: (
                handle.run_query(lambda sensor, now: sensor.create_tuning_jobs(now, force=force)),
                handle.load_state().position.creation_id,
            ),
        ).result()
        if job is None:
            return
        with self._cache.metrics.tuning_seconds.time():
            outcomes = self._worker.call(run_tuning, job, self._cache.limits.tuning_seconds)
        self._cache.metrics.tuning_runs.labels("finished").inc()

        def apply_outcomes(sensor: Sensor, now: int) -> bool:
            for outcome in outcomes:
                sensor.apply_command(replace(outcome, at=now))
            return sensor.tuning_due

        def store_outcomes(handle: SensorHandle) -> bool:
            # The sensor may have been deleted, and another made under its name.
            return handle.load_state().position.creation_id == creation_id and handle.update(
                apply_outcomes
            )

        # Retry, so that a brief overload does not discard the whole run.
        for attempts_left in reversed(range(_MAX_STORE_ATTEMPTS)):
            try:
                if self._cache.submit(name, store_outcomes).result():
                    self.schedule_tuning(name, _RETRY_SECONDS)
                return
            except UnavailableError:
                if not attempts_left or self._task.wait_for_stop(_RETRY_SECONDS):
                    raise
