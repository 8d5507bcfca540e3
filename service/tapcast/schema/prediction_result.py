"""The internal, stored form of a prediction, and its conversion to the HTTP response body."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Self

from pydantic import PlainSerializer, PlainValidator

from tapcast.schema.prediction import (
    Explanation,
    HorizonPrediction,
    Prediction,
    Status,
    TargetForecast,
    TargetPrediction,
    Verdict,
    derive_status,
    get_worst_status,
)
from tapcast.schema.reasons import Reason
from tapcast.schema.times import format_duration, format_time

_Number = float | None
# The code is stored as plain text, so renaming a code does not make stored data unreadable.
StoredReason = Annotated[
    Reason,
    PlainValidator(lambda stored: Reason(*stored)),
    PlainSerializer(lambda reason: [reason.code, reason.message, reason.input, reason.target]),
]


@dataclass(frozen=True)
class Forecast:
    """One predictor's output. If `value` is None, `status` is bad and `reasons` gives the cause."""

    target: str
    horizon: int
    status: Status
    reasons: list[StoredReason]
    value: float | None = None
    lower: float | None = None
    upper: float | None = None
    predictive_std: float = 0.0  # the model's own standard deviation, before calibration
    probability_below: float | None = None
    probability_above: float | None = None
    verdict: Verdict = "level"

    @property
    def response_fields(self) -> tuple[_Number, _Number, _Number, Status, _Number, _Number]:
        probabilities = self.probability_below, self.probability_above
        return self.value, self.lower, self.upper, self.status, *probabilities

    def with_reasons(self, extra_reasons: Sequence[Reason]) -> Self:
        reasons = [*_index_by_subject([*self.reasons, *extra_reasons]).values()]
        status = get_worst_status([self.status, derive_status(extra_reasons, self.target)])
        return replace(self, status=status, reasons=reasons)


@dataclass(frozen=True)
class PredictionResult:
    """The forecasts of all predictors for one reading."""

    time: int | None  # the readings' cut-off; None before any reading
    id: str
    model_version: str
    forecasts: list[Forecast]

    @property
    def statuses(self) -> list[Status]:
        return [forecast.status for forecast in self.forecasts]

    def with_reasons(self, extra_reasons: Sequence[Sequence[Reason]]) -> Self:
        """Return a copy with `extra_reasons[i]` added to forecast i."""
        if not any(extra_reasons):
            return self
        forecasts = [
            forecast.with_reasons(reasons)
            for forecast, reasons in zip(self.forecasts, extra_reasons, strict=True)
        ]
        return replace(self, forecasts=forecasts)

    def to_prediction(
        self, sensor: str, explanations: Mapping[str, Explanation | None] | None = None
    ) -> Prediction:
        """Convert to the API type. The top-level status and reasons cover only the first
        horizon.
        """
        horizon = self.forecasts[0].horizon
        first = [forecast for forecast in self.forecasts if forecast.horizon == horizon]
        targets = {
            forecast.target: self._build_target_prediction(
                forecast, (explanations or {}).get(forecast.target)
            )
            for forecast in first
        }
        times = self._format_time(0), self._format_time(horizon)
        status = get_worst_status(forecast.status for forecast in first)
        return Prediction(
            sensor,
            self.id or None,
            *times,
            self.model_version,
            status,
            _merge_reasons(first),
            targets,
        )

    def _build_target_prediction(
        self, first: Forecast, explanation: Explanation | None
    ) -> TargetPrediction:
        target_forecasts = [
            forecast for forecast in self.forecasts if forecast.target == first.target
        ]
        if len(target_forecasts) == 1:
            return TargetPrediction(*first.response_fields, explanation)
        entries = [
            HorizonPrediction(
                format_duration(forecast.horizon),
                self._format_time(forecast.horizon),
                *forecast.response_fields,
                forecast.reasons,
                forecast.verdict,
            )
            for forecast in target_forecasts
        ]
        return TargetForecast(*first.response_fields, explanation, forecast=entries)

    def _format_time(self, horizon: int) -> str | None:
        return None if self.time is None else format_time(self.time + horizon)


def _merge_reasons(forecasts: list[Forecast]) -> list[Reason]:
    """Deduplicate the reasons. A reason that only some targets have is listed once per target."""
    reasons_by_target = {
        forecast.target: _index_by_subject(forecast.reasons) for forecast in forecasts
    }
    reasons = [
        reason
        if all(key in other for other in reasons_by_target.values())
        else replace(reason, target=target)
        for target, target_reasons in reasons_by_target.items()
        for key, reason in target_reasons.items()
    ]
    return [*_index_by_subject(reasons).values()]


def _index_by_subject(reasons: Iterable[Reason]) -> dict[tuple[str | None, ...], Reason]:
    return {(reason.code, reason.input, reason.target): reason for reason in reasons}
