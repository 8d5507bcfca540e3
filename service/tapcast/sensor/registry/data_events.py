"""Applies the events that change data: to the history, its predictors and the audit record."""

import numpy as np

from tapcast.schema import events
from tapcast.schema.audit import UnscoredCause, add_score_horizon, build_result_record
from tapcast.schema.batch import NO_TIME, Batch
from tapcast.schema.censoring import CensoredValue, format_result_value
from tapcast.schema.times import format_time
from tapcast.sensor.audit_trail import AuditTrail
from tapcast.sensor.predictor.predictor import Predictor
from tapcast.sensor.registry.predictor_set import PredictorSet
from tapcast.sensor.scoring.score_history import Score, build_score_record
from tapcast.sensor.timeseries.changes import ResultsMerged
from tapcast.sensor.timeseries.rows import MergeResult, RowKey, Rows, WriteOutcome, WriteOutcomes

DataEvent = (
    events.ReadingsArrived
    | events.QuarantineChanged
    | events.ResultsArrived
    | events.RepeatsDetected
    | events.ResultWithdrawn
    | events.ExclusionAdded
    | events.ExclusionLifted
)


class DataEventHandler:
    """Keeps a set of predictors consistent with its history. It has no persisted state."""

    def __init__(self, predictors: PredictorSet, audit: AuditTrail) -> None:
        self.predictors, self._history, self._audit = predictors, predictors.history, audit
        self.last_write_was_bulk = False

    def apply(self, event: DataEvent) -> WriteOutcomes | bool:
        outcomes = self._dispatch(event)
        self.update_scores()
        return outcomes

    def update_scores(self) -> None:
        """Update and record every predictor's scores. Call after any change to the history
        or spec.
        """
        for predictor in self.predictors:
            self.record_scores(predictor, predictor.update_scores())

    def _dispatch(self, event: DataEvent) -> WriteOutcomes | bool:
        match event:
            case events.ReadingsArrived():
                return self._on_readings(event)
            case events.QuarantineChanged():
                self._history.readings.quarantine.apply(event)
            case events.ResultsArrived():
                return self._on_results(event)
            case events.RepeatsDetected():
                return self._on_repeats_detected(event)
            case events.ResultWithdrawn():
                return self._on_withdrawn(event)
            case events.ExclusionAdded():
                if not (change := self._history.add_exclusion(event.exclusion)):
                    return False
                self.predictors.apply_change(change)
                self._audit.record_exclusion(event.at, "exclusion added", event.exclusion)
            case events.ExclusionLifted():
                exclusion, change = self._history.remove_exclusion(event.id)
                self.predictors.apply_change(change)
                self._audit.record_exclusion(event.at, "exclusion lifted", exclusion)
        return True

    def record_scores(self, predictor: Predictor, scores: list[Score]) -> None:
        records = [build_score_record(predictor.target, score) for score in scores]
        for record, score in zip(records, scores, strict=True):
            if score.validity != "counted":
                record.body["cause"] = self._find_unscored_cause(score)
        if predictor.horizon != self._history.spec.horizon:
            records = [add_score_horizon(record, predictor.horizon) for record in records]
        self._audit.records += records

    def _find_unscored_cause(self, score: Score) -> UnscoredCause:
        if score.validity == "unconfirmed":
            return "gross"
        return "other" if self._history.is_running_at(np.array([score.time]))[0] else "stopped"

    def _on_readings(self, event: events.ReadingsArrived) -> WriteOutcomes:
        readings = self._history.readings
        merged, change = self._history.merge_readings(event, self.predictors.needs_finer_grid)
        if change is None:
            return merged.outcomes
        self._audit.record_corrections(
            event.at, "reading corrected", event.batch, merged.replaced, readings.labels
        )
        self.predictors.apply_change(change)
        if released := self._history.results.release_matched(readings):
            self._merge_results(released, events.ResultsArrived(released, event.at))
        return merged.outcomes

    def _on_results(self, event: events.ResultsArrived) -> WriteOutcomes:
        results, readings = self._history.results, self._history.readings
        batch = event.batch if event.resolved else results.assign_times(event.batch, readings)
        tables = results.rows, results.untimed
        withdrawn = [(table, _find_withdrawn_names(table, batch)) for table in tables]
        outcomes = self._store_results(batch, event)
        for table, names_by_key in withdrawn:
            for key, names in names_by_key.items():
                if values := _get_stored_values(table, key, names):
                    self._record_sample_change(event.at, "lab result restored", key, values)
        return outcomes

    def _store_results(self, batch: Batch, event: events.ResultsArrived) -> WriteOutcomes:
        results, readings = self._history.results, self._history.readings
        outcomes, untimed = np.zeros(len(batch), np.int8), batch.times == NO_TIME
        self.last_write_was_bulk = False
        if untimed.any():
            merged = results.add_pending(batch[untimed], readings)
            outcomes[untimed] = merged.outcomes
            self._record_arrivals(batch[untimed], merged, event.at)
            batch = batch[~untimed]
        if len(batch):
            merged = self._merge_results(batch, event)
            outcomes[~untimed] = merged.outcomes
            self._record_arrivals(batch, merged, event.at)
        return outcomes

    def _record_arrivals(self, batch: Batch, merged: MergeResult, at: int) -> None:
        history = self._history
        history.results.record_arrivals(
            batch, merged.changed, history.spec, at, is_live=history.readings.has_been_live
        )

    def _merge_results(self, batch: Batch, event: events.ResultsArrived) -> MergeResult:
        merged, change = self._history.merge_results(
            batch, event.latest_reading_time, ends_bulk=event.ends_bulk
        )
        self._audit.record_corrections(
            event.at,
            "lab result corrected",
            batch,
            merged.replaced,
            self._history.readings.labels,
            merged.replaced_qualifiers,
        )
        assert isinstance(change.cause, ResultsMerged)
        for name, results in change.cause.results.items():
            for result in results:
                self._record_result(name, (result.time, result.id), result.value, event.at)
        self.last_write_was_bulk = self.predictors.apply_change(change)
        if trimmed := self._history.trim_results():
            self.predictors.apply_change(trimmed)
        return merged

    def _on_repeats_detected(self, event: events.RepeatsDetected) -> WriteOutcomes:
        """Remove polling repeats. The outcome is CORRECTED if stored results were removed."""
        removed, change = self._history.remove_repeats(event)
        for key, value in removed.items():
            self._record_result(event.target, key, value, event.at, withdrawn=True)
            self._audit.records[-1].body["collapsed"] = True
        if change:
            self.predictors.apply_change(change)
        return np.array([WriteOutcome.CORRECTED if removed else WriteOutcome.ACCEPTED], np.int8)

    def _on_withdrawn(self, event: events.ResultWithdrawn) -> bool:
        withdrawn, change = self._history.withdraw_results(event)
        for (time, item_id), values in withdrawn.items():
            self._record_sample_change(event.at, "lab result withdrawn", (time, item_id), values)
            for name in self._history.spec.targets:
                if time != NO_TIME and name in values:
                    self._record_result(
                        name, (time, item_id), values[name], event.at, withdrawn=True
                    )
        self.predictors.apply_change(change)
        return bool(withdrawn)

    def _record_sample_change(
        self, at: int, change: str, key: RowKey, values: dict[str, float]
    ) -> None:
        time, item_id = key
        formatted_time = None if time == NO_TIME else format_time(time)
        results = self._history.results
        table = results.untimed if time == NO_TIME else results.rows
        formatted_values = {
            name: format_result_value(value, table.get_qualifier(key, name))
            for name, value in values.items()
        }
        self._audit.record_change(
            at, change, id=item_id or None, time=formatted_time, values=formatted_values
        )

    def _record_result(
        self, target: str, key: RowKey, value: float, at: int, *, withdrawn: bool = False
    ) -> None:
        low, high = self._history.spec.targets[target].valid_range
        valid = low <= value <= high
        record = build_result_record(target, *key, value, at, valid=valid, withdrawn=withdrawn)
        if qualifier := self._history.results.rows.get_qualifier(key, target):
            record.body["qualifier"] = qualifier
            record.body["reporting_limit"] = CensoredValue.from_substitute(
                qualifier, value
            ).reporting_limit
        self._audit.records.append(record)


def _find_withdrawn_names(table: Rows, batch: Batch) -> dict[RowKey, list[str]]:
    """Return the withdrawn targets of each row of `table` that `batch` addresses."""
    if not table.previous_values:
        return {}
    return {
        key: [name for name in names if not _get_stored_values(table, key, [name])]
        for key in zip(batch.times.tolist(), batch.ids, strict=True)
        if (names := table.previous_values.get(key))
    }


def _get_stored_values(table: Rows, key: RowKey, names: list[str]) -> dict[str, float]:
    """Return the finite values of the columns `names` in the row `key`."""
    if (row := table.find(*key)) is None:
        return {}
    cells = zip(table.names, table.values[row].tolist(), strict=True)
    return {name: value for name, value in cells if name in names and np.isfinite(value)}
