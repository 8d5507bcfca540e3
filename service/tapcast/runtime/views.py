"""Cached summaries of all sensors, for the metrics and the overview page. Never solves."""

import threading
import time
from bisect import bisect_left
from contextlib import suppress
from dataclasses import dataclass, field, replace

import structlog

from tapcast.errors import CorruptDataError, NotFoundError, UnavailableError
from tapcast.runtime.activity import RecentRejection
from tapcast.runtime.cache import SensorCache
from tapcast.runtime.catalog import Catalog
from tapcast.runtime.handle import SensorHandle
from tapcast.runtime.tuner import Tuner
from tapcast.schema.packing import pack, unpack
from tapcast.schema.prediction import Prediction
from tapcast.schema.spec import Spec
from tapcast.schema.times import DAY, HOUR, SECOND
from tapcast.sensor.sensor import Sensor
from tapcast.sensor.summary import Summary
from tapcast.store.base import LogPosition
from tapcast_solvers.contract import SolverStats

_REFRESH_TIMEOUT_SECONDS = 1.0  # sensors not refreshed in time keep their cached view
_LOCK_TIMEOUT_SECONDS = 0.05  # maximum wait for a busy sensor
_PUBLISHED_TTL_SECONDS = 30.0  # how long other replicas use a published description
# The replica that receives a sensor's writes should tune it, so read-only replicas wait.
_TUNING_DELAY = 30.0  # seconds

log = structlog.get_logger()


@dataclass(frozen=True)
class SensorView:
    """One sensor's last observed state, with this process's counters for it."""

    name: str
    spec: Spec | None
    summary: Summary | None = None  # None if corrupt, or not refreshed since startup
    prediction: Prediction | None = None
    corruption_error: str | None = None
    # The rest count from the start of this process.
    items: dict[tuple[str, str], int] = field(default_factory=dict)  # by kind and outcome
    rejected: dict[tuple[str, str], int] = field(default_factory=dict)  # by kind and code
    recent_rejections: list[RecentRejection] = field(default_factory=list)  # newest first
    solver_stats: dict[str, SolverStats] = field(default_factory=dict)


@dataclass(frozen=True)
class _Description:
    """A sensor's summary and prediction at one log position, shared between replicas."""

    position: LogPosition
    summary: Summary
    prediction: Prediction


@dataclass(frozen=True)
class _CachedView:
    view: SensorView
    description: _Description | None = None
    valid_until: int = 0  # when the description expires without new data; 0 if unknown


class ViewCache:
    """Caches a `SensorView` per sensor, refreshing as many as the timeout allows per call.

    A refresh neither caches a sensor nor keeps it loaded. An unloaded sensor's view comes from the
    cache, from the replica that has it loaded, or else from a temporary copy.
    """

    def __init__(self, cache: SensorCache, catalog: Catalog, tuner: Tuner) -> None:
        self._store, self._catalog, self._cache, self._tuner = cache.store, catalog, cache, tuner
        self._cached_views: dict[str, _CachedView] = {}
        self._refreshed_at: dict[str, float] = {}
        self._pending_descriptions: dict[str, bytes] = {}  # published at the end of a refresh
        self._refresh_lock = threading.Lock()

    def get_view(self, handle: SensorHandle) -> SensorView:
        """Return the up-to-date view of one sensor. The caller must hold `handle.lock`."""
        return handle.run_query(
            lambda sensor, now: self._build_view(
                handle, sensor.spec, sensor.describe(now), sensor.get_latest_prediction(now)
            )
        )

    def list_views(self, now: int) -> list[SensorView]:
        """Return all views, sorted by name. While the store is down, use in-memory state."""
        if self._refresh_lock.acquire(timeout=_REFRESH_TIMEOUT_SECONDS):
            try:
                self._refresh_views(now)
            finally:
                self._refresh_lock.release()
        cached_views = self._cached_views
        return [
            cached_views[name].view if name in cached_views else SensorView(name, spec)
            for name, spec in self._catalog.cached.specs.items()
        ]

    def _refresh_views(self, now: int) -> None:
        if not self._store.is_failing:
            with suppress(UnavailableError, CorruptDataError):
                self._catalog.get_snapshot()
        specs = self._catalog.cached.specs
        cached_views = {
            name: cached for name, cached in self._cached_views.items() if name in specs
        }
        self._refreshed_at = {name: self._refreshed_at.get(name, 0.0) for name in specs}
        deadline = time.monotonic() + _REFRESH_TIMEOUT_SECONDS
        for name in sorted(specs, key=self._refreshed_at.__getitem__):
            if time.monotonic() > deadline:
                break
            self._refreshed_at[name] = time.monotonic()
            try:
                with self._cache.lock_sensor(name, _LOCK_TIMEOUT_SECONDS) as handle:
                    if handle and (
                        refreshed := self._refresh_view(handle, cached_views.get(name), now)
                    ):
                        cached_views[name] = refreshed
            except UnavailableError, NotFoundError:
                continue
            except Exception as error:
                if not isinstance(error, CorruptDataError):
                    log.exception("building a sensor summary failed", sensor=name)
                cached_views[name] = _CachedView(
                    SensorView(name, specs[name], corruption_error=str(error))
                )
        self._cached_views = cached_views
        encoded_descriptions, self._pending_descriptions = self._pending_descriptions, {}
        if encoded_descriptions and not self._store.is_failing:
            with suppress(UnavailableError):
                self._store.put_with_ttl(encoded_descriptions, _PUBLISHED_TTL_SECONDS)

    def _refresh_view(
        self, handle: SensorHandle, cached: _CachedView | None, now: int
    ) -> _CachedView | None:
        if self._store.is_failing:
            state = handle.state
        elif handle.state is None and (
            unloaded_view := self._get_view_without_loading(handle, cached, now)
        ):
            return unloaded_view
        else:
            state = handle.read_state_without_caching()
        if state is None:
            return None
        sensor, previous = state.sensor, cached and cached.description
        if sensor.tuning_due:
            self._tuner.schedule_tuning(handle.name, _TUNING_DELAY)
        description = _Description(
            state.position, sensor.describe(now), sensor.get_latest_prediction(now)
        )
        valid_until = 0
        if handle.state and not (previous and previous.position == state.position):
            if self._store.is_shared:
                self._pending_descriptions[handle.name] = pack(description, _Description)
        elif cached and handle.state and now < cached.valid_until:
            valid_until = cached.valid_until
        else:
            valid_until = _find_next_status_change(sensor, now)
        view = self._build_view(handle, sensor.spec, description.summary, description.prediction)
        return _CachedView(view, description, valid_until)

    def _get_view_without_loading(
        self, handle: SensorHandle, cached: _CachedView | None, now: int
    ) -> _CachedView | None:
        head, spec = self._store.get_head(handle.name), self._catalog.cached.specs.get(handle.name)
        if head is None or spec is None:
            return None
        description, valid_until = (cached.description, cached.valid_until) if cached else (None, 0)
        if not (description and description.position == head and now < valid_until):
            description, valid_until = self._read_published_description(handle.name), 0
        if description is None or description.position.creation_id != head.creation_id:
            return None
        if cached and cached.description and description.position < cached.description.position:
            return None
        view = self._build_view(handle, spec, description.summary, description.prediction)
        return _CachedView(view, description, valid_until)

    def _read_published_description(self, name: str) -> _Description | None:
        with suppress(CorruptDataError):
            if encoded := self._store.get_shared_value(name):
                description: _Description = unpack(encoded, _Description, lambda _, old: old)
                return description
        return None

    def _build_view(
        self, handle: SensorHandle, spec: Spec, summary: Summary, prediction: Prediction
    ) -> SensorView:
        activity, state = handle.activity, handle.state
        return SensorView(
            handle.name,
            spec,
            replace(summary, tuning=True) if self._tuner.is_busy(handle.name) else summary,
            prediction,
            None,
            dict(activity.items),
            dict(activity.rejected),
            list(activity.recent_rejections),
            activity.get_solver_stats(state.sensor)
            if state
            else activity.get_saved_solver_stats(spec.targets),
        )


def _find_next_status_change(sensor: Sensor, now: int) -> int:
    """Return when the status reasons next change without new data.

    The result is at most a day after `now`, or an hour if the prediction changes with time.
    """

    def get_reasons_after(delay: int) -> list[tuple[str, str | None]]:
        return [
            (reason.code, reason.input)
            for reason in sensor.get_latest_prediction(now + delay).reasons
        ]

    max_delay = (
        DAY
        if sensor.get_latest_prediction(now + HOUR) == sensor.get_latest_prediction(now)
        else HOUR
    )
    current_reasons = get_reasons_after(0)
    if get_reasons_after(max_delay) == current_reasons:
        return now + max_delay
    delays = range(0, max_delay, SECOND)
    return (
        now
        + delays[
            bisect_left(
                delays, True, key=lambda offset: get_reasons_after(offset) != current_reasons
            )
            - 1
        ]
    )
