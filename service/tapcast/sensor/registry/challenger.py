"""A second model that receives the live model's data and is scored against it on the same
results.
"""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from tapcast.errors import BadInputError
from tapcast.schema import events
from tapcast.schema.audit import Record
from tapcast.schema.batch import Batch
from tapcast.schema.packing import pack, unpack
from tapcast.schema.prediction import Query
from tapcast.schema.prediction_result import PredictionResult
from tapcast.schema.spec import InputSpec, Spec, StoredSpec, parse_spec
from tapcast.sensor.audit_trail import AuditState, AuditTrail
from tapcast.sensor.ingest import batch_writer
from tapcast.sensor.ingest.validation import validate_batch
from tapcast.sensor.modes import create_history
from tapcast.sensor.predictor.predictor import PredictorState
from tapcast.sensor.registry.challenger_comparison import ChallengerComparison, PairedScores
from tapcast.sensor.registry.data_events import DataEvent, DataEventHandler
from tapcast.sensor.registry.predictor_set import PredictorSet
from tapcast.sensor.timeseries.history import SavedHistory
from tapcast.sensor.timeseries.rows import WriteOutcome, WriteOutcomes
from tapcast_solvers.samples import Bools

# Spec keys that must match, so both models predict the same results under the same
# operating settings.
_SHARED_KEYS = ("targets", "horizon", "ordered", "timezone", "alarms")


@dataclass(frozen=True)
class SavedChallenger:
    spec: StoredSpec
    history: SavedHistory
    predictors: dict[str, PredictorState]
    comparison: ChallengerComparison


def build_challenger_spec(live: Spec, changes: object) -> Spec:
    """Return the `live` spec with `changes` applied. Inputs in both keep their other settings."""
    if not isinstance(changes, dict):
        raise BadInputError('expected the spec keys that differ, such as {"window": 2000}')
    if not live.ordered:
        raise BadInputError(
            "ordered: must be true to start a challenger, which needs live predictions"
        )
    live_document = live.to_json()
    document: dict[str, Any] = live_document | changes
    inputs = document["inputs"]
    if isinstance(inputs, list) and all(isinstance(name, str) for name in inputs):
        inputs = {name: {} for name in inputs}
    if isinstance(inputs, dict):
        document["inputs"] = {
            name: live_document["inputs"].get(name, {}) | input_spec
            if isinstance(input_spec, dict)
            else input_spec
            for name, input_spec in inputs.items()
        }
    spec = parse_spec(document)
    for key in _SHARED_KEYS:
        if (actual := spec.to_json().get(key)) != (expected := live_document.get(key)):
            raise BadInputError(
                f"{key}: must equal the live spec's in a challenger: expected {expected!r:.200}, "
                f"got {actual!r:.200}"
            )
    for name in spec.inputs.keys() & live.inputs.keys():
        if (tag := spec.inputs[name].tag) != (live_tag := live.inputs[name].tag):
            raise BadInputError(
                f"inputs.{name}.tag: expected the live spec's {live_tag!r}, got {tag!r}; to use "
                "another tag, add an input with a new name"
            )
        if (unit := spec.inputs[name].unit) != (live_unit := live.inputs[name].unit):
            raise BadInputError(
                f"inputs.{name}.unit: expected the live spec's {live_unit!r}, got {unit!r}"
            )
    if spec == live:
        raise BadInputError("a challenger must differ from the live spec")
    return spec


class Challenger:
    """A candidate model with its own history, so its inputs and ranges cannot affect live
    output.
    """

    def __init__(self, predictors: PredictorSet, comparison: ChallengerComparison) -> None:
        self.predictors, self.comparison = predictors, comparison
        self._audit = AuditTrail(AuditState())  # only its scores are read, and none is stored
        self._data_handler = DataEventHandler(predictors, self._audit)

    @classmethod
    def start(cls, live: PredictorSet, spec: Spec, revision: int, at: int) -> Self:
        """Create a challenger from a copy of `live`'s data, without its parameters or scores."""
        saved = SavedChallenger(
            live.spec, live.history.save(), live.save(), ChallengerComparison(at)
        )
        copy = unpack(pack(saved, SavedChallenger), SavedChallenger, lambda _, same: same)
        challenger = cls.restore(copy, live)
        challenger.predictors.apply_spec(spec, revision)
        for predictor in challenger.predictors:
            predictor.reset()
        return challenger

    @classmethod
    def restore(cls, saved: SavedChallenger, live: PredictorSet) -> Self:
        history = create_history(saved.spec, saved.history)
        return cls(PredictorSet(history, saved.predictors, live.solver_stats), saved.comparison)

    def save(self) -> SavedChallenger:
        predictors = self.predictors
        return SavedChallenger(
            predictors.spec, predictors.history.save(), predictors.save(), self.comparison
        )

    # Commands

    def get_extra_inputs(self, live: Spec) -> dict[str, InputSpec]:
        """Return the challenger's inputs that the `live` spec lacks."""
        return {
            n: input_spec
            for n, input_spec in self.predictors.spec.inputs.items()
            if n not in live.inputs
        }

    def write(
        self, sensor: batch_writer.WritableSensor, batch: Batch, now: int, source: str
    ) -> batch_writer.Receipt:
        """Write the challenger-only inputs to the challenger, and the rest of `batch` to
        `sensor`.
        """
        extra_names = tuple(
            name
            for name, input_spec in self.get_extra_inputs(sensor.history.spec).items()
            if not input_spec.formula
        )
        if not extra_names:
            return batch_writer.ingest_batch(sensor, batch, now, source)
        validated = validate_batch(self.predictors.history, batch, now, source)
        readings = _select_columns(validated.readings, extra_names)
        if not self.predictors.history.readings.is_heartbeat_source(source):
            readings = readings[~_is_blank(readings)]
        arrived = events.ReadingsArrived(readings, source, now)
        event = events.ChallengerEvent(arrived, now)
        outcomes = sensor.apply(event).tolist() if len(arrived.batch) else []
        live_batch = _select_columns(
            batch, tuple(name for name in batch.names if name not in extra_names)
        )
        challenger_only = _is_blank(live_batch) & ~_is_blank(batch)
        receipt = batch_writer.ingest_batch(sensor, live_batch[~challenger_only], now, source)
        indices = set(batch.indices[challenger_only].tolist())
        counts = Counter(
            outcome
            for index, outcome in zip(arrived.batch.indices.tolist(), outcomes, strict=True)
            if index in indices
        )
        return replace(
            receipt,
            accepted=receipt.accepted + counts[WriteOutcome.ACCEPTED],
            corrected=receipt.corrected + counts[WriteOutcome.CORRECTED],
            duplicates=receipt.duplicates + counts[WriteOutcome.DUPLICATE],
            rejected=receipt.rejected + [r for r in validated.rejected if r.index in indices],
        )

    def issue_prediction(self, live: PredictionResult, now: int) -> events.ChallengerEvent:
        """Return an event with the challenger's prediction for the same reading as `live`."""
        result, _ = self.predictors.predict(Query(time=live.time, id=live.id))
        return events.ChallengerEvent(events.PredictionIssued(result, now), now)

    def has_missing_forecast(self, live: PredictorSet) -> bool:
        """Return True if the challenger lacks a value for the latest reading where `live`
        has one.
        """
        challenger_forecasts, live_forecasts = (
            item.predict(Query())[0].forecasts for item in (self.predictors, live)
        )
        predicted_keys = {
            (item.target, item.horizon) for item in live_forecasts if item.value is not None
        }
        return any(
            item.value is None and (item.target, item.horizon) in predicted_keys
            for item in challenger_forecasts
        )

    def compute_scores(self, live: PredictorSet, horizon: int) -> dict[str, PairedScores]:
        """Return the paired scores at `horizon`, by target."""
        return {
            target: self.comparison.compute_scores(label, target, live.history)
            for label, (target, label_horizon) in live.spec.predictor_labels.items()
            if label_horizon == horizon
        }

    # Event application

    def apply(
        self, event: events.ReadingsArrived | events.PredictionIssued
    ) -> WriteOutcomes | bool:
        """Apply an event that concerns only the challenger."""
        if isinstance(event, events.PredictionIssued):
            self.predictors.on_issued(event.result, event.at)
            return True
        outcomes = self._data_handler.apply(event)
        self._audit.records.clear()
        return outcomes

    def apply_shared_event(
        self, event: DataEvent, live: PredictorSet, live_records: list[Record[Any]]
    ) -> None:
        """Apply an `event` that `live` has applied, and pair its scores with `live_records`."""
        if isinstance(event, events.ExclusionAdded | events.ExclusionLifted):
            # Keep exclusions of inputs that the challenger lacks too, in case it is promoted.
            change = self.predictors.history.set_exclusions(dict(live.history.exclusions))
            self.predictors.apply_change(change)
            for predictor in self.predictors:
                predictor.update_scores()
            return
        self._data_handler.apply(event)
        self.comparison.add_pairs(self._audit.records, live_records)
        self._audit.records.clear()


def _is_blank(batch: Batch) -> Bools:
    return np.asarray(np.isnan(batch.values).all(axis=1))


def _select_columns(batch: Batch, names: tuple[str, ...]) -> Batch:
    return replace(batch, names=names, values=batch.select_columns(names))
