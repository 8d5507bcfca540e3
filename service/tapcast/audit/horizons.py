"""Prediction history for any of a sensor's horizons, in the format of the first horizon's."""

from collections.abc import Iterator

from tapcast.audit.predictions import PredictionHistory
from tapcast.audit.validity import ResultValidity
from tapcast.errors import BadInputError
from tapcast.schema.audit import EstimateFields, HorizonFields, PredictionBody, Record
from tapcast.schema.prediction import get_worst_status
from tapcast.schema.spec import Spec
from tapcast.schema.times import format_duration, format_time, parse_duration
from tapcast.store.base import OPEN_END, OPEN_START, Store


class _LaterHorizonHistory(PredictionHistory):
    """The history of a later horizon, whose predictions are stored in the first's records."""

    def __init__(
        self, store: Store, name: str, validity: ResultValidity, first: int, horizon: int
    ) -> None:
        super().__init__(store, name, validity)
        self._horizon_text, self._shift = format_duration(horizon), horizon - first

    def _read_predictions(self, start: int, end: int) -> Iterator[Record[PredictionBody]]:
        time_range = (min(max(time - self._shift, OPEN_START), OPEN_END) for time in (start, end))
        return filter(None, map(self._to_horizon_record, super()._read_predictions(*time_range)))

    def _to_horizon_record(self, record: Record[PredictionBody]) -> Record[PredictionBody] | None:
        time = record.time + self._shift
        for_time = format_time(time)
        entries = {
            target: entry
            for target, prediction in record.body["targets"].items()
            for entry in prediction.get("forecast", ())
            if entry["horizon"] == self._horizon_text and entry["for_time"] == for_time
        }
        if not entries:
            return None
        body: PredictionBody = {
            **record.body,
            "for_time": for_time,
            "status": get_worst_status(entry["status"] for entry in entries.values()),
            "reasons": [
                {**reason, "target": target}
                for target, entry in entries.items()
                for reason in entry["reasons"]
            ],
            "targets": {target: _to_estimate(entry) for target, entry in entries.items()},
        }
        return Record(record.kind, time, record.key, body)


def _to_estimate(entry: HorizonFields) -> EstimateFields:
    return {
        "value": entry["value"],
        "lower": entry["lower"],
        "upper": entry["upper"],
        "status": entry["status"],
        "probability_below": entry["probability_below"],
        "probability_above": entry["probability_above"],
    }


def open_horizon_history(
    store: Store, name: str, spec: Spec, horizon: int, validity: ResultValidity
) -> PredictionHistory:
    if horizon == spec.horizon:
        return PredictionHistory(store, name, validity)
    return _LaterHorizonHistory(store, name, validity, spec.horizon, horizon)


def parse_horizon(text: str, spec: Spec) -> int:
    try:
        horizon = parse_duration(text) if text else spec.horizon
    except BadInputError as error:
        raise BadInputError(f"horizon: {error}") from None
    if horizon not in spec.horizons:
        available = ", ".join(map(format_duration, spec.horizons))
        raise BadInputError(
            f"horizon: must be one of the sensor's horizons ({available}), got "
            f"{format_duration(horizon)}"
        )
    return horizon
