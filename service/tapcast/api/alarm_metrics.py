"""Prometheus series for a sensor's alarms, limits and limit exceedance probabilities."""

from collections.abc import Iterator, Sequence
from typing import get_args

from tapcast.runtime.views import SensorView
from tapcast.schema.alarms import AlarmKind, AlarmList
from tapcast.schema.prediction import HorizonPrediction, TargetForecast, TargetPrediction
from tapcast.schema.times import format_duration

Sample = tuple[str, tuple[str, ...], float | None]  # name, labels after the sensor's, value

ALARM_FAMILIES: dict[str, tuple[tuple[str, ...], str]] = {
    "alarm": (("kind", "target"), "1 while the alarm is active"),
    "alarms_unacknowledged": ((), "Active alarms that are not acknowledged"),
    "limit": (("target", "side"), "Operating limit, in the target's unit"),
    "limit_probability_ratio": (
        ("target", "side", "horizon"),
        "Probability of a lab result beyond the limit",
    ),
}
_SENSOR_LEVEL_KINDS = ("silent", "bad")


def iter_alarm_samples(view: SensorView, alarm_list: AlarmList) -> Iterator[Sample]:
    if (spec := view.spec) is None:
        return
    active = {(alarm.condition.kind, alarm.condition.target or "") for alarm in alarm_list.active}
    for kind in get_args(AlarmKind):
        for target in [""] if kind in _SENSOR_LEVEL_KINDS else spec.targets:
            yield "alarm", (kind, target), (kind, target) in active
    yield (
        "alarms_unacknowledged",
        (),
        sum(active_alarm.acknowledged_at is None for active_alarm in alarm_list.active),
    )
    for target, target_spec in spec.targets.items():
        yield "limit", (target, "low"), target_spec.limit_low
        yield "limit", (target, "high"), target_spec.limit_high
    for target, prediction in view.prediction.targets.items() if view.prediction else ():
        for horizon, forecast in zip(
            spec.horizons, _list_horizon_predictions(prediction), strict=False
        ):
            if forecast.status != "bad":
                horizon_label = format_duration(horizon)
                yield (
                    "limit_probability_ratio",
                    (target, "low", horizon_label),
                    forecast.probability_below,
                )
                yield (
                    "limit_probability_ratio",
                    (target, "high", horizon_label),
                    forecast.probability_above,
                )


def _list_horizon_predictions(
    prediction: TargetPrediction,
) -> Sequence[TargetPrediction | HorizonPrediction]:
    if isinstance(prediction, TargetForecast):
        return prediction.forecast
    return [prediction]
