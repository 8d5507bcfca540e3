"""Tracks the live model, its challenger and previous specs."""

from dataclasses import dataclass, replace

import numpy as np
from pydantic_core import to_jsonable_python

from tapcast.errors import NotFoundError
from tapcast.schema import events
from tapcast.schema.spec import Spec, StoredSpec
from tapcast.schema.times import format_duration
from tapcast.sensor.audit_trail import AuditTrail
from tapcast.sensor.modes import select_mode
from tapcast.sensor.predictor.predictor import Predictor, PredictorCheckpoint
from tapcast.sensor.registry.challenger import Challenger, SavedChallenger
from tapcast.sensor.registry.challenger_comparison import BYTES_PER_PAIR
from tapcast.sensor.registry.data_events import DataEvent, DataEventHandler
from tapcast.sensor.registry.predictor_set import PredictorSet
from tapcast.sensor.registry.versions import ModelVersion, VersionAlias
from tapcast.sensor.timeseries.rows import WriteOutcomes

_MAX_RETIRED_SPECS = 8  # their parameters are restored if the spec is set again

ModelEvent = (
    events.SpecChanged
    | events.VersionActivated
    | events.TuningCompleted
    | events.ModelConfirmed
    | events.ChallengerChanged
    | events.ChallengerPromoted
    | events.ChallengerEvent
)


@dataclass(frozen=True)
class RetiredSpec:
    """A previous spec, with its predictors' checkpoints from when it was replaced."""

    spec: StoredSpec
    checkpoints: dict[str, PredictorCheckpoint]  # by label


class ModelRegistry:
    """Applies model events, and forwards data events to each model's handler."""

    def __init__(
        self,
        live: PredictorSet,
        audit: AuditTrail,
        revision: int = 0,
        retired: list[RetiredSpec] | None = None,
        challenger: SavedChallenger | None = None,
    ) -> None:
        self.data_handler, self._audit = DataEventHandler(live, audit), audit
        self.revision = revision  # counts spec changes and tuning runs of both models
        self.retired = retired or []
        self.challenger = Challenger.restore(challenger, live) if challenger else None

    @property
    def live(self) -> PredictorSet:
        return self.data_handler.predictors

    @property
    def nbytes(self) -> int:
        if self.challenger is None:
            return self.live.nbytes
        pairs = sum(map(len, self.challenger.comparison.pairs.values()))
        return self.live.nbytes + self.challenger.predictors.nbytes + BYTES_PER_PAIR * pairs

    def require_challenger(self) -> Challenger:
        if self.challenger is None:
            raise NotFoundError("the sensor has no challenger")
        return self.challenger

    def resolve_event(self, event: events.Event) -> events.Event | None:
        """Return the event to log for the requested `event`, or None if it is stale."""
        if isinstance(event, events.TuningCompleted):
            predictor = self._find_tuned_predictor(event)
            return event if predictor and predictor.revision == event.revision else None
        if isinstance(event, events.ResultWithdrawn):
            self.live.history.results.validate_withdrawal(event)
        if isinstance(event, events.SpecChanged | events.VersionActivated):
            event = replace(event, rescores_window=True)
        if isinstance(event, events.VersionActivated):
            if (spec := event.spec.with_operating_settings(self.live.spec)) != event.spec:
                return replace(event, spec=spec, version_spec=event.spec)
        elif isinstance(event, events.ChallengerPromoted):
            challenger_spec = self.require_challenger().predictors.spec
            if (spec := challenger_spec.with_operating_settings(self.live.spec)) != challenger_spec:
                return replace(event, spec=spec)
        elif isinstance(event, events.SpecChanged):
            if self.challenger and self.challenger.predictors.spec == event.spec:
                return events.ChallengerPromoted(event.at)
            return replace(event, restores_previous=self._find_retired_spec(event.spec) is not None)
        return event

    def is_live_model_event(self, event: events.Event) -> bool:
        if isinstance(event, events.TuningCompleted):
            return self._find_tuned_predictor(event) is self.live.get(event.target, event.horizon)
        return not isinstance(event, events.ChallengerChanged | events.AuditNoteAdded)

    def apply(self, event: ModelEvent | DataEvent) -> WriteOutcomes | bool:
        match event:
            case events.SpecChanged():
                return self._on_spec(event)
            case events.VersionActivated():
                return self._on_activated(event)
            case events.TuningCompleted():
                self._on_tuning_completed(event)
            case events.ModelConfirmed():
                if not sum(predictor.confirm() for predictor in self.live):
                    return False
                self._record_change(event.at, "model confirmed")
            case events.ChallengerChanged():
                return self._on_challenger_changed(event.spec, event.at)
            case events.ChallengerPromoted():
                self._on_promoted(event.spec, event.at)
            case events.ChallengerEvent():
                return self.require_challenger().apply(event.inner_event)
            case _:
                return self._on_data(event)
        return True

    def _on_data(self, event: DataEvent) -> WriteOutcomes | bool:
        start = len(self._audit.records)
        outcomes = self.data_handler.apply(event)
        if self.challenger and np.any(outcomes):
            self.challenger.apply_shared_event(event, self.live, self._audit.records[start:])
        return outcomes

    def _on_spec(self, event: events.SpecChanged) -> bool:
        if self.revision and self.live.spec == event.spec:
            return False
        earlier = self._find_retired_spec(event.spec) if event.restores_previous else None
        self._apply_spec(event.spec, event.at, rescores_window=event.rescores_window)
        for label, predictor in self.live.get_by_label().items():
            if earlier:
                predictor.restore_checkpoint(earlier.checkpoints[label])
        self.data_handler.update_scores()
        self._audit.record_change(event.at, "spec", spec=event.spec.to_json())
        return True

    def _on_activated(self, event: events.VersionActivated) -> bool:
        before = self.live.version.name
        if (
            ModelVersion(event.version_spec or event.spec, event.parameters, event.training).name
            == before
        ):
            return False
        self._apply_spec(event.spec, event.at, rescores_window=event.rescores_window)
        for label, predictor in self.live.get_by_label().items():
            predictor.activate(
                event.parameters[label], event.training.get(label), event.kind_version
            )
        if event.version_spec:
            self.live.version_alias = VersionAlias(self.live.version.name, event.version_spec)
        self.data_handler.update_scores()
        self._record_change(
            event.at, "version activated", replaced=before, spec=event.spec.to_json()
        )
        return True

    def _apply_spec(self, spec: Spec, at: int, *, rescores_window: bool) -> None:
        old_window = self.live.spec.window
        if self.revision and spec != self.live.spec:
            self._archive_spec(spec)
            self._on_challenger_changed(None, at)  # the challenger depends on the old spec
        self.revision += 1
        self.live.apply_spec(spec, self.revision)
        for predictor in self.live if rescores_window else ():
            predictor.clear_scores_of_window(old_window)

    def _archive_spec(self, new: Spec) -> None:
        old, policy = self.live.spec, select_mode(new).update_policy
        retained = [
            item
            for item in self.retired
            if item.spec.to_modelling_json() != new.to_modelling_json()
            and policy.is_checkpoint_retained(select_mode(item.spec).update_policy)
        ]
        checkpoints = {
            label: item.create_checkpoint() for label, item in self.live.get_by_label().items()
        }
        is_fitted = any(item.parameters for item in checkpoints.values())
        if (
            is_fitted
            and select_mode(old).update_policy is policy
            and old.to_modelling_json() != new.to_modelling_json()
        ):
            retained.append(RetiredSpec(old, checkpoints))
        self.retired = retained[-_MAX_RETIRED_SPECS:]

    def _find_retired_spec(self, spec: Spec) -> RetiredSpec | None:
        if select_mode(spec).update_policy is not select_mode(self.live.spec).update_policy:
            return None
        return next(
            (
                retired
                for retired in self.retired
                if retired.spec.to_modelling_json() == spec.to_modelling_json()
            ),
            None,
        )

    def _find_tuned_predictor(self, run: events.TuningCompleted) -> Predictor | None:
        """Return the predictor that `run` tuned. The live model and challenger never share a
        revision.
        """
        challenger_predictor = self.challenger and self.challenger.predictors.get(
            run.target, run.horizon
        )
        return (
            challenger_predictor
            if challenger_predictor and challenger_predictor.revision == run.revision
            else self.live.get(run.target, run.horizon)
        )

    def _on_tuning_completed(self, run: events.TuningCompleted) -> None:
        predictor = self._find_tuned_predictor(run)
        assert predictor is not None
        self.revision += 1
        if not predictor.apply_tuning_result(run, self.revision):
            return
        if predictor not in self.live:
            predictor.score_replayed(run, self.require_challenger().predictors.version.name)
            return
        if run.parameters:
            later = predictor.horizon != self.live.spec.horizon
            horizon = {"horizon": format_duration(predictor.horizon)} if later else {}
            self._record_change(run.at, "parameters adopted", target=run.target, **horizon)
        self.data_handler.record_scores(
            predictor, predictor.score_replayed(run, self.live.version.name)
        )

    def _on_challenger_changed(self, spec: Spec | None, at: int) -> bool:
        if spec == (self.challenger and self.challenger.predictors.spec):
            return False
        if self.challenger:
            self._audit.record_change(
                at, "challenger ended", targets=self._serialize_challenger_scores()
            )
            ended = self.challenger.predictors.history.readings
            self.live.history.readings.copy_inputs_from(
                ended, self.challenger.get_extra_inputs(self.live.spec)
            )
            self.challenger = None
        if spec:
            self.revision += 1
            self.challenger = Challenger.start(self.live, spec, self.revision, at)
            self._audit.record_change(at, "challenger started", spec=spec.to_json())
        return True

    def _on_promoted(self, spec: Spec | None, at: int) -> None:
        new, old = self.require_challenger().predictors, self.live
        if spec:
            self.revision += 1
            new.apply_spec(spec, self.revision)
        fields = {
            "replaced": old.version.name,
            "spec": new.spec.to_json(),
            "targets": self._serialize_challenger_scores(),
        }
        self._archive_spec(new.spec)
        readings = new.history.readings
        missing_inputs = [name for name in old.spec.inputs if name not in readings.rows.names]
        readings.copy_inputs_from(old.history.readings, missing_inputs)
        for label, predictor in new.get_by_label().items():
            predictor.copy_pending_predictions(old.get_by_label()[label])
        self.data_handler, self.challenger = DataEventHandler(new, self._audit), None
        self._record_change(at, "challenger promoted", **fields)

    def _serialize_challenger_scores(self) -> object:
        return to_jsonable_python(
            self.require_challenger().compute_scores(self.live, self.live.spec.horizon)
        )

    def _record_change(self, at: int, change: str, **fields: object) -> None:
        self._audit.record_change(at, change, **fields, model_version=self.live.version.name)
