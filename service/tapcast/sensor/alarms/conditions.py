"""Evaluates a sensor's alarm conditions at one time, with at most one per alarm key."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from tapcast.schema.alarms import AlarmCondition, AlarmKind, make_alarm_key
from tapcast.schema.batch import NO_TIME
from tapcast.schema.prediction_result import Forecast, PredictionResult
from tapcast.schema.reasons import Reason, ReasonCode
from tapcast.schema.spec import TargetSpec
from tapcast.sensor.alarms.breaches import Limit, TargetResults
from tapcast.sensor.registry.predictor_set import PredictorSet

_MAX_REASONS = 5  # per condition; a sensor may have hundreds of inputs
_ALARM_KIND_BY_REASON: dict[ReasonCode, AlarmKind] = {
    "overdue_results": "overdue",
    "low_skill": "low_skill",
}
# With one of these, an input that matters is not measured, so the forecast cannot end an alarm.
_INPUT_FAILURE_CODES: frozenset[ReasonCode] = frozenset(
    {"missing_input", "stale_input", "bad_input", "invalid_input", "excluded_input", "stuck_input"}
)


@dataclass
class Conditions:
    """Evaluated conditions by alarm key. An active alarm whose key is absent has returned to
    normal.
    """

    kinds: frozenset[AlarmKind]  # conditions of other kinds are not added
    stopped: bool = False
    triggered: dict[str, AlarmCondition] = field(default_factory=dict)  # can raise an alarm
    delays: dict[str, int] = field(default_factory=dict)  # overrides of the on-delay
    sustained: set[str] = field(default_factory=set)  # keeps an active alarm from clearing
    suppressed: set[str] = field(default_factory=set)  # not evaluable, due to a fault or stop
    # the current values of a sustained alarm
    sustaining: dict[str, AlarmCondition] = field(default_factory=dict)
    retracted: set[str] = field(default_factory=set)  # its lab result is no longer valid

    def add(self, condition: AlarmCondition) -> None:
        if condition.kind in self.kinds:
            self.triggered.setdefault(condition.alarm_key, condition)


def evaluate_conditions(
    live: PredictorSet,
    kinds: frozenset[AlarmKind],
    prediction: PredictionResult | None,
    now: int,
    active: Mapping[str, AlarmCondition],
) -> Conditions:
    """Evaluate the conditions of `kinds`, from the latest `prediction` as of server time `now`."""
    conditions = Conditions(kinds)
    if not kinds:
        return conditions
    latest = (
        live.add_staleness_reasons(prediction, now)
        if prediction
        else PredictionResult(None, "", "", [])
    )
    conditions.stopped = any(_find_reason(forecast, "stopped") for forecast in latest.forecasts)
    if fault := detect_input_fault(live, latest):
        conditions.add(fault)
    if conditions.stopped or fault:
        conditions.suppressed.add(make_alarm_key("bad"))
    for target, target_spec in live.spec.targets.items():
        forecasts = [forecast for forecast in latest.forecasts if forecast.target == target]
        forecasts.sort(key=lambda forecast: forecast.horizon)
        _add_result_conditions(conditions, forecasts)
        if target_spec.limit_high is None and target_spec.limit_low is None:
            continue
        limits = get_limits(target_spec)
        active_by_kind = {kind: active.get(make_alarm_key(kind, target)) for kind in limits}
        results = TargetResults(live.history, target, [*filter(None, active_by_kind.values())])
        for kind, limit in limits.items():
            if limit is not None:
                checker = _LimitChecker(live, kind, target, limit, conditions)
                outcome = checker.add_results(results, forecasts, now, active_by_kind[kind])
                if outcome != "open":
                    checker.add_forecasts(
                        forecasts,
                        latest.time or now,
                        active_by_kind[kind],
                        has_lab_evidence=outcome == "ended",
                    )
    return conditions


def get_limits(target: TargetSpec) -> dict[AlarmKind, float | None]:
    return {"limit_high": target.limit_high, "limit_low": target.limit_low}


def detect_input_fault(live: PredictorSet, latest: PredictionResult) -> AlarmCondition | None:
    """Return a `silent` or `bad` condition, or None. Stops and unfitted predictors do not count."""
    bad = [
        item
        for item in latest.forecasts
        if item.status == "bad" and item.horizon == live.spec.horizon
    ]
    if len(bad) == len(live.spec.targets) and all(map(_is_silent, bad)):
        return AlarmCondition("silent", time=latest.time)
    faulty = [
        item
        for item in bad
        if not _find_reason(item, "stopped")
        and live.get_at_horizon(item.horizon)[item.target].parameters
    ]
    if not faulty:
        return None
    reasons = list(dict.fromkeys(reason for item in faulty for reason in item.reasons))
    reasons.sort(key=lambda reason: reason.input is not None)
    input_reasons = [item for item in reasons if item.code not in _ALARM_KIND_BY_REASON]
    return AlarmCondition("bad", time=latest.time, reasons=input_reasons[:_MAX_REASONS])


def is_conclusive(forecast: Forecast) -> bool:
    """Return True if `forecast` can be evidence that its target is inside a limit."""
    return forecast.status != "bad" and not any(
        reason.code in _INPUT_FAILURE_CODES for reason in forecast.reasons
    )


def _is_silent(forecast: Forecast) -> bool:
    return bool(_find_reason(forecast, "no_inputs") and _find_reason(forecast, "stale_input"))


def _find_reason(forecast: Forecast, code: ReasonCode) -> Reason | None:
    return next((reason for reason in forecast.reasons if reason.code == code), None)


def _add_result_conditions(conditions: Conditions, forecasts: list[Forecast]) -> None:
    """Add `overdue` and `low_skill` conditions. They trigger only if the sensor is otherwise
    working.
    """
    for forecast in forecasts:
        for reason in forecast.reasons:
            if (kind := _ALARM_KIND_BY_REASON.get(reason.code)) is None:
                continue
            alarm_key = make_alarm_key(kind, forecast.target)
            if kind == "overdue" and conditions.stopped:
                conditions.suppressed.add(alarm_key)
            elif forecast.status == "bad" or _find_reason(forecast, "restarting"):
                conditions.sustained.add(alarm_key)
            else:
                horizon = forecast.horizon if kind == "low_skill" else None
                conditions.add(
                    AlarmCondition(kind, forecast.target, horizon=horizon, reasons=[reason])
                )


class _LimitChecker:
    """Adds the conditions for one limit. A lab result takes precedence, then the earliest
    horizon.
    """

    def __init__(
        self, live: PredictorSet, kind: AlarmKind, target: str, limit: float, conditions: Conditions
    ) -> None:
        self._live, self._kind, self._target, self._conditions = live, kind, target, conditions
        self._limit, self._settings = Limit(limit, kind == "limit_high"), live.spec.alarm_settings
        self._alarm_key = make_alarm_key(kind, target)

    def add_results(
        self,
        results: TargetResults,
        forecasts: list[Forecast],
        now: int,
        active: AlarmCondition | None,
    ) -> Literal["open", "ended"] | None:
        """Add the condition of an open breach.

        Return "open" if lab results raise or sustain the alarm, "ended" if a later result has ended
        the breach in `active`, and otherwise None.
        """
        conditions, limit = self._conditions, self._limit
        if breach := results.find_open_breach(limit, now, active):
            conditions.add(
                AlarmCondition(
                    self._kind,
                    self._target,
                    None if breach.time == NO_TIME else breach.time,
                    actual=True,
                    value=breach.value,
                    limit=limit.value,
                    sample_id=breach.id,
                    qualifier=breach.qualifier,
                )
            )
            conditions.delays[self._alarm_key] = results.compute_on_delay(
                breach, now, self._settings.on_delay
            )
            return "open"
        if active is None or not active.actual:
            return None
        breach = results.find_alarm_result(limit, active)
        if breach is None or not results.is_ended(breach, limit):
            conditions.retracted.add(self._alarm_key)
            return None
        if results.is_ended(breach, limit, self._compute_deadband(forecasts)):
            return "ended"
        conditions.sustained.add(self._alarm_key)
        return "open"

    def add_forecasts(
        self,
        forecasts: list[Forecast],
        time: int,
        active: AlarmCondition | None,
        *,
        has_lab_evidence: bool,
    ) -> None:
        """Add the condition of a likely breach, and whether the forecasts can rule one out."""
        conditions, threshold = self._conditions, self._settings.limit_probability
        conclusive = []
        for forecast in forecasts:
            probability = (
                forecast.probability_above if self._limit.is_high else forecast.probability_below
            )
            if probability is None or forecast.status == "bad":
                predictor = self._live.get(self._target, forecast.horizon)
                # A horizon that is not fitted yet matters only if it has raised the alarm.
                if (predictor and predictor.parameters) or (
                    active and active.horizon == forecast.horizon
                ):
                    conclusive.append(False)
                continue
            conclusive.append(is_conclusive(forecast))
            if probability < threshold * (1 - self._settings.deadband):
                continue
            key_fields = self._kind, self._target, time + forecast.horizon, forecast.horizon
            reasons = forecast.reasons[:_MAX_REASONS]
            condition = AlarmCondition(
                *key_fields, False, forecast.value, self._limit.value, probability, reasons
            )
            if probability >= threshold:
                conditions.add(condition)
            else:
                conditions.sustained.add(self._alarm_key)
                conditions.sustaining.setdefault(self._alarm_key, condition)
        if not (has_lab_evidence or (conclusive and all(conclusive))):
            conditions.suppressed.add(self._alarm_key)

    def _compute_deadband(self, forecasts: list[Forecast]) -> float:
        """Return how far inside the limit a lab result must be to clear the alarm."""
        if not forecasts or forecasts[0].upper is None or forecasts[0].lower is None:
            return 0.0
        return self._settings.deadband * (forecasts[0].upper - forecasts[0].lower) / 2
