"""The sensor state machine, shared by the service, backtests and recovery."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from tapcast.errors import ConflictError, CorruptDataError
from tapcast.schema import events
from tapcast.schema.audit import Author, Changes
from tapcast.schema.batch import Batch
from tapcast.schema.packing import pack, unpack
from tapcast.schema.prediction import Prediction, Query
from tapcast.schema.prediction_result import PredictionResult
from tapcast.schema.spec import Spec, StoredSpec
from tapcast.sensor.alarms.annunciator import AlarmState, Annunciator
from tapcast.sensor.audit_trail import AuditState, AuditTrail
from tapcast.sensor.etags import compute_etag, is_current_result_etag, is_result_etag
from tapcast.sensor.ingest import batch_writer
from tapcast.sensor.ingest.batch_writer import Receipt
from tapcast.sensor.modes import create_history, select_mode
from tapcast.sensor.predictor.predictor import Predictor, PredictorState
from tapcast.sensor.predictor.tuning import TuningJob
from tapcast.sensor.registry.challenger import Challenger, SavedChallenger
from tapcast.sensor.registry.model_registry import ModelRegistry, RetiredSpec
from tapcast.sensor.registry.predictor_set import PredictorSet, RawForecasts
from tapcast.sensor.registry.versions import ModelVersion, VersionAlias
from tapcast.sensor.summary import Summary, summarise
from tapcast.sensor.timeseries.history import History, SavedHistory
from tapcast.sensor.timeseries.rows import WriteOutcomes
from tapcast_solvers.contract import SolverStats
from tapcast_solvers.samples import Bools, Ints

__all__ = ["Receipt", "Sensor"]

# The events that change the sensor's etag. Data and automatic tuning do not.
_SETTINGS_EVENTS = frozenset(
    {
        events.SpecChanged,
        events.VersionActivated,
        events.ModelConfirmed,
        events.ChallengerChanged,
        events.ChallengerPromoted,
        events.ExclusionAdded,
        events.ExclusionLifted,
    }
)


@dataclass(frozen=True)
class Snapshot:
    """A sensor's whole state, as it is stored."""

    name: str
    spec: StoredSpec
    history: SavedHistory
    predictors: dict[str, PredictorState]  # by label
    revision: int
    latest: PredictionResult | None
    audit: AuditState
    retired: list[RetiredSpec] = field(default_factory=list)
    challenger: SavedChallenger | None = None
    alarms: AlarmState = field(default_factory=AlarmState)
    version_alias: VersionAlias | None = None
    settings_changed_at: int = 0


class Sensor:
    """One history and its predictors. The state is a function of the events applied.

    `write`, `apply_command` and `issue_prediction` generate events, and recovery replays them. Not
    thread-safe, even for queries, which fill caches. The first event must be a SpecChanged.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._optional_registry: ModelRegistry | None = None
        self._latest: PredictionResult | None = None
        self._audit = AuditTrail(AuditState())
        self.annunciator = Annunciator(name, AlarmState(), self._audit)
        self._events: list[events.Event] = []
        self._settings_changed_at = 0

    @property
    def _registry(self) -> ModelRegistry:
        if self._optional_registry is None:
            raise CorruptDataError(f"sensor {self.name!r} has no spec")
        return self._optional_registry

    @property
    def live(self) -> PredictorSet:
        return self._registry.live

    @property
    def challenger(self) -> Challenger | None:
        return self._registry.challenger

    @property
    def predictors(self) -> dict[str, Predictor]:
        """The live predictors at the first horizon, by target."""
        return self.live.get_at_horizon(self.spec.horizon)

    @property
    def history(self) -> History:
        return self.live.history

    @property
    def spec(self) -> Spec:
        return self.history.spec

    def require_challenger(self) -> Challenger:
        return self._registry.require_challenger()

    @property
    def write_spec(self) -> Spec:
        """The spec plus the challenger's extra inputs: every name that a write may contain."""
        extra_inputs = self.challenger and self.challenger.get_extra_inputs(self.spec)
        return (
            self.spec.model_copy(update={"inputs": self.spec.inputs | extra_inputs})
            if extra_inputs
            else self.spec
        )

    # Commands

    def write(self, batch: Batch, now: int, *, source: str = "readings") -> Receipt:
        """Store the readings and lab results in `batch`, and predict for the latest reading."""
        write = self.challenger.write if self.challenger else batch_writer.ingest_batch
        return write(self, batch, now, source)

    def apply_command(self, event: events.Event) -> None:
        """Apply an `event` that has no items, then refresh the latest prediction."""
        resolved = (
            self._optional_registry.resolve_event(event) if self._optional_registry else event
        )
        if resolved is None:
            return
        live = self._optional_registry is None or self._optional_registry.is_live_model_event(
            resolved
        )
        if self.apply(resolved).any() and live:
            self.record_version(event.at)
            if self.history.readings.latest_time is not None:
                self.refresh_prediction(event.at)

    def issue_prediction(
        self, query: Query, now: int, estimates: RawForecasts | None = None
    ) -> Prediction:
        """Predict and record the prediction, so that the next lab result is scored against it."""
        self.record_version(now)
        result, _ = self.live.predict(query, estimates)
        self.apply(events.PredictionIssued(result, now))
        if self.challenger:
            self.apply(self.challenger.issue_prediction(result, now))
        return result.to_prediction(self.name)

    def refresh_prediction(self, now: int) -> Prediction:
        """Recompute the latest prediction for display, without recording it for scoring."""
        self.record_version(now)
        result, _ = self.live.predict(Query())
        self.apply(events.PredictionRefreshed(result, now))
        return result.to_prediction(self.name)

    def record_version(self, now: int) -> bool:
        """Add the current model version to the audit record. Return False if it was already
        current.
        """
        if new := (version := self.version).name != self._audit.state.version:
            self._audit.records += [version.to_record(now), *version.to_training_records(now)]
            self.apply(events.VersionRecorded(version.name, now))
        return new

    def check_alarms(self, now: int) -> None:
        """Raise and clear alarms. The service does so after each change, and as time passes."""
        if event := self.annunciator.evaluate(self.live, self._latest, now):
            self.apply(event)

    @property
    def has_changes(self) -> bool:
        return bool(self._events)

    def attach_author(self, author: Author) -> None:
        """Attach `author` to the buffered audit records."""
        self._audit.records[:] = map(author.attach_to, self._audit.records)

    def drain_changes(self) -> Changes:
        """Return and clear the buffered state-changing events and their audit records."""
        changes = Changes(self._events, self._audit.records)
        self._events, self._audit.records = [], []
        return changes

    # Event application. An invalid event is rejected before it changes any state.

    def apply(self, event: events.Event) -> WriteOutcomes:
        """Apply `event`. Return each item's outcome, or one outcome for an event with no items."""
        outcomes = np.atleast_1d(np.asarray(self._dispatch(event), np.int8))
        if outcomes.any():
            self._events.append(event)
            if type(event) in _SETTINGS_EVENTS:
                self._settings_changed_at = event.at
        return outcomes

    def _dispatch(self, event: events.Event) -> WriteOutcomes | bool:
        match event:
            case events.PredictionIssued():
                return self._on_issued(event.result, event.at)
            case events.PredictionRefreshed():
                self._latest = event.result
            case events.VersionRecorded():
                self._audit.record_served_version(event.at, event.name)
            case events.AuditNoteAdded():
                self._audit.record_change(event.at, event.change)
            case (
                events.AlarmsChanged()
                | events.AlarmAcknowledged()
                | events.NotificationsDelivered()
            ):
                return self.annunciator.apply(event, self.spec)
            case events.SpecChanged() | events.VersionActivated():
                return self._on_spec(event)
            case _:
                return self._registry.apply(event)
        return True

    def _on_spec(self, event: events.SpecChanged | events.VersionActivated) -> WriteOutcomes | bool:
        new = event.spec
        if self._optional_registry is None:
            self._optional_registry = ModelRegistry(
                PredictorSet(create_history(new), {}), self._audit
            )
        elif (set(self.spec.targets), self.spec.horizons) != (set(new.targets), new.horizons):
            self._latest = None
        return self._optional_registry.apply(event)

    def _on_issued(self, result: PredictionResult, at: int) -> bool:
        if result.time is None:
            return False
        self.live.on_issued(result, at)
        before, self._latest = self._latest, result
        differs = before is None or (before.id, before.statuses) != (result.id, result.statuses)
        prediction, for_time = result.to_prediction(self.name), result.time + self.spec.horizon
        self._audit.record_prediction(at, result.time, for_time, prediction, differs=differs)
        return True

    # Queries, which do not change the state

    def predict(self, query: Query) -> Prediction:
        """Predict for `query`. Staleness is checked at `query.now`, except for a what-if."""
        result, explanations = self.live.predict(query)
        if query.now is not None and query.values is None:
            result = self.live.add_staleness_reasons(result, query.now)
        return result.to_prediction(self.name, explanations)

    def get_latest_prediction(self, now: int) -> Prediction:
        """Return the cached latest prediction with staleness checked at `now`. Never runs the
        model.
        """
        if self._latest is None:
            return self.live.build_empty_result().to_prediction(self.name)
        return self.live.add_staleness_reasons(self._latest, now).to_prediction(self.name)

    def describe(self, now: int) -> Summary:
        latest = replace(self.get_latest_prediction(now), model_version=self.version.name)
        return summarise(self.live, latest, now, tuning=self.tuning_due, etag=self.etag)

    @property
    def etag(self) -> str:
        """Identifies the spec, the activated version, the exclusions and the challenger."""
        exclusions = {key: vars(item) for key, item in self.history.exclusions.items()}
        settings = self.spec.to_json(), exclusions, self.challenger_etag
        return compute_etag(self.name, self._settings_changed_at, *settings)

    @property
    def challenger_etag(self) -> str | None:
        if (challenger := self.challenger) is None:
            return None
        started_at, spec = challenger.comparison.started_at, challenger.predictors.spec
        return compute_etag(self.name, started_at, spec.to_json())

    def require_current_etags(self, etags: Iterable[str]) -> None:
        """Raise ConflictError unless each is the current etag of the sensor, its challenger or one
        of its lab results.
        """
        for etag in etags:
            if is_result_etag(etag):
                subject, is_current = (
                    "the lab result",
                    is_current_result_etag(self.history.results, etag),
                )
            else:
                subject, is_current = (
                    "the sensor or its challenger",
                    etag in (self.etag, self.challenger_etag),
                )
            if not is_current:
                raise ConflictError(
                    f"if_match: {subject} has changed since the etag {etag[:60]!r} was read; read "
                    "it again before you retry"
                )

    def has_alarm_changes(self, now: int) -> bool:
        """Return True if `check_alarms(now)` would change anything."""
        return self.annunciator.evaluate(self.live, self._latest, now) is not None

    def find_next_alarm_time(self, now: int) -> int:
        """Return when an alarm could next change without a write. Slower than
        `has_alarm_changes`.
        """
        return self.annunciator.find_next_change_time(self.live, self._latest, now)

    def find_results_without_readings(self, times: Ints, ids: list[str]) -> Bools:
        """Return a mask of the lab results at `times` that have no readings to join."""
        return next(iter(self.live)).find_results_without_readings(times, ids)

    @property
    def last_write_was_bulk(self) -> bool:
        """Whether the last lab results were a bulk write."""
        return self._registry.data_handler.last_write_was_bulk

    @property
    def version(self) -> ModelVersion:
        return self.live.version

    @property
    def tuning_due(self) -> bool:
        return self.live.tuning_due or bool(
            self.challenger and self.challenger.predictors.tuning_due
        )

    def create_tuning_jobs(self, now: int, *, force: bool = False) -> list[TuningJob] | None:
        """Return the due jobs for `run_tuning`, or None. With `force`, include jobs that are not
        due.
        """
        if force:
            select_mode(self.spec).update_policy.validate_forced_tuning()
        jobs = self.live.create_tuning_jobs(now, force=force)
        if self.challenger and not jobs:  # the live model never waits for it
            jobs = self.challenger.predictors.create_tuning_jobs(now, force=False)
        return jobs or None

    @property
    def solver_stats(self) -> dict[str, SolverStats]:
        """By target, over all of its horizons."""
        return {name: self.live.solver_stats[name] for name in self.spec.targets}

    @property
    def memory_bytes(self) -> int:
        return self._registry.nbytes

    def compact(self) -> bool:
        """Free caches that only rescaling and tuning need. Return False if there were none."""
        freed = self.live.compact()
        return bool(self.challenger and self.challenger.predictors.compact()) or freed

    def to_snapshot(self, name: str = "") -> bytes:
        """Serialise the whole state, under `name` if one is given."""
        live = self.spec, self.history.save(), self.live.save(), self._registry.revision
        other_models = self._registry.retired, self.challenger.save() if self.challenger else None
        output_state, alarms = (self._latest, self._audit.state), self.annunciator.state
        return pack(
            Snapshot(
                name or self.name,
                *live,
                *output_state,
                *other_models,
                alarms=alarms,
                version_alias=self.live.version_alias,
                settings_changed_at=self._settings_changed_at,
            ),
            Snapshot,
        )

    @classmethod
    def restore(cls, data: bytes) -> Self:
        saved: Snapshot = unpack(data, Snapshot, lambda upgrade, old: upgrade.upgrade_snapshot(old))
        sensor = cls(saved.name)
        sensor._latest, sensor._audit = saved.latest, AuditTrail(saved.audit)
        sensor._settings_changed_at = saved.settings_changed_at
        sensor.annunciator = Annunciator(saved.name, saved.alarms, sensor._audit)
        live = PredictorSet(create_history(saved.spec, saved.history), saved.predictors)
        live.version_alias = saved.version_alias
        sensor._optional_registry = ModelRegistry(
            live, sensor._audit, saved.revision, saved.retired, saved.challenger
        )
        return sensor
