"""Writes a sensor's audit records."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from pydantic_core import to_jsonable_python

from tapcast.schema.audit import (
    CHANGE,
    MODEL,
    PREDICTION,
    SERVED_KEY,
    Activation,
    Change,
    PredictionBody,
    Record,
)
from tapcast.schema.batch import Batch
from tapcast.schema.censoring import Qualifier, format_result_value
from tapcast.schema.events import Exclusion
from tapcast.schema.prediction import Prediction
from tapcast.schema.times import MINUTE, format_time
from tapcast.sensor.timeseries.categories import LabelTexts


@dataclass
class AuditState:
    """The persisted counters of an `AuditTrail`."""

    serial: int = 0  # makes keys unique among records with equal times
    recorded_minute: int = 0  # of the latest prediction on record
    version: str = ""  # the latest model version on record


class AuditTrail:
    """Buffers audit records until they are stored with their events."""

    def __init__(self, state: AuditState) -> None:
        self.state = state
        self.records: list[Record[Any]] = []

    def record_change(self, at: int, change: str, **fields: Any) -> None:
        body = cast(Change, {"at": format_time(at), "change": change, **fields})
        self.records.append(Record(CHANGE, at, self._generate_key(), body))

    def record_served_version(self, at: int, version: str) -> None:
        if version != self.state.version:
            self.state.version = version
            body = Activation(at=format_time(at), model_version=version)
            self.records.append(Record(MODEL, at, SERVED_KEY + self._generate_key(), body))

    def record_corrections(
        self,
        at: int,
        change: str,
        batch: Batch,
        replaced: list[tuple[int, str, float]],
        labels: LabelTexts,
        old_qualifiers: Mapping[tuple[int, str], Qualifier] = frozendict(),
    ) -> None:
        corrections = []
        for item, name, old in replaced:
            values = {"old": old, "new": float(batch.values[item, batch.names.index(name)])}
            key_fields = {"id": batch.ids[item] or None, "time": format_time(batch.times[item])}
            formatted = {
                key: labels.decode(name, value) if np.isfinite(value) else None
                for key, value in values.items()
            }
            qualifiers = {
                "old": old_qualifiers.get((item, name)),
                "new": batch.get_qualifier(item, name),
            }
            for key, qualifier in qualifiers.items():
                if qualifier:
                    formatted[key] = format_result_value(values[key], qualifier)
            corrections.append({**key_fields, "name": name, **formatted})
        if corrections:
            self.record_change(at, change, corrections=corrections)

    def record_exclusion(self, at: int, change: str, exclusion: Exclusion) -> None:
        end = None if exclusion.end is None else format_time(exclusion.end)
        time_range = {"from": format_time(exclusion.start), "to": end}
        self.record_change(
            at, change, id=exclusion.id, input=exclusion.input, note=exclusion.note, **time_range
        )

    def record_prediction(
        self, at: int, time: int, for_time: int, prediction: Prediction, *, differs: bool
    ) -> None:
        """Record at most one prediction per minute, plus each that `differs` in id or status."""
        if differs or time // MINUTE != self.state.recorded_minute:
            self.state.recorded_minute = time // MINUTE
            body: PredictionBody = to_jsonable_python(prediction)
            body["issued_at"], body["source"] = format_time(at), "live"
            self.records.append(Record(PREDICTION, for_time, self._generate_key(), body))

    def _generate_key(self) -> str:
        self.state.serial += 1
        return f"{self.state.serial:012}"
