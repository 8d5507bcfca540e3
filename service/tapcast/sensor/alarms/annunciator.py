"""Turns conditions into alarms: the on-delay, clearing, acknowledgement and the audit record."""

from bisect import bisect_left
from dataclasses import dataclass, field, replace

from tapcast.errors import NotFoundError
from tapcast.schema import events
from tapcast.schema.alarms import Alarm, AlarmCondition, AlarmList, ClearReason, make_alarm_key
from tapcast.schema.prediction_result import PredictionResult
from tapcast.schema.spec import Spec
from tapcast.schema.times import DAY, MINUTE, SECOND
from tapcast.sensor.alarms.breaches import BACKLOG_ON_DELAY
from tapcast.sensor.alarms.conditions import (
    Conditions,
    detect_input_fault,
    evaluate_conditions,
    get_limits,
    is_conclusive,
)
from tapcast.sensor.alarms.messages import describe_condition
from tapcast.sensor.audit_trail import AuditTrail
from tapcast.sensor.modes import select_mode
from tapcast.sensor.registry.predictor_set import PredictorSet

AlarmEvent = events.AlarmsChanged | events.AlarmAcknowledged | events.NotificationsDelivered

MAX_CLEARED_ALARMS = 100  # alarms; the audit record keeps the rest
_MAX_RECEIVERS = 100  # each edit of an address makes a new one
_MAX_SEARCH_DURATION = 400 * DAY  # search limit for the time at which inputs become stale
_REFRESH_INTERVAL = MINUTE  # between updates of an alarm's values, as each stores the alarm list
_UNKNOWN_PREFIX = "unknown:"  # of the `pending` key of an active alarm that cannot be evaluated
_INPUT_FAULT_KEYS = make_alarm_key("silent"), make_alarm_key("bad")


@dataclass
class AlarmState:
    """The persisted alarm state of a sensor."""

    alarm_list: AlarmList = field(default_factory=AlarmList)
    pending: dict[str, int] = field(default_factory=dict)  # on-delay start by alarm key


class Annunciator:
    """One sensor's alarm state machine. `evaluate` computes events, and `apply` changes the
    state.
    """

    def __init__(self, sensor: str, state: AlarmState, audit: AuditTrail) -> None:
        self.state, self._sensor, self._audit = state, sensor, audit

    def evaluate(
        self, live: PredictorSet, latest: PredictionResult | None, now: int
    ) -> events.AlarmsChanged | None:
        """Return the alarm changes implied by the `latest` prediction at `now`, or None."""
        settings = live.spec.alarm_settings
        before = {alarm.condition.alarm_key: alarm for alarm in self.state.alarm_list.active}
        active = {
            alarm_key: a for alarm_key, a in before.items() if _is_enabled(a.condition, live.spec)
        }
        active_conditions = {alarm_key: alarm.condition for alarm_key, alarm in active.items()}
        kinds = select_mode(live.spec).alarm_kinds
        conditions = evaluate_conditions(live, kinds, latest, now, active_conditions)
        changed = [
            replace(alarm, cleared_at=now, cleared_as="superseded")
            for alarm_key, alarm in before.items()
            if alarm_key not in active
        ]
        for alarm_key, alarm in list(active.items()):
            if alarm_key in conditions.retracted:
                del active[alarm_key]
                clear_reason = _get_clear_reason(alarm_key, conditions)
                changed.append(
                    replace(alarm, cleared_at=now, cleared_as=clear_reason or "superseded")
                )
        pending: dict[str, int] = {}
        number = max(
            [now // 1000, *(alarm.number + 1 for alarm in self.state.alarm_list.alarms[-1:])]
        )
        for alarm_key, condition in conditions.triggered.items():
            since = self.state.pending.get(alarm_key, now)
            if condition.kind in settings.ignore:
                continue
            if alarm_key in active:
                continue
            if alarm_key in before or now - since >= conditions.delays.get(
                alarm_key, settings.on_delay
            ):
                changed.append(Alarm(number + len(changed), now, condition))
            else:
                pending[alarm_key] = since
        input_fault_pending = any(alarm_key in pending for alarm_key in _INPUT_FAULT_KEYS)
        for alarm_key, alarm in active.items():
            clear_reason = _get_clear_reason(alarm_key, conditions)
            since = self.state.pending.get(_UNKNOWN_PREFIX + alarm_key, now)
            if current := conditions.triggered.get(alarm_key, conditions.sustaining.get(alarm_key)):
                changed += _update_alarm(alarm, current, now)
            elif clear_reason == "superseded" and (
                input_fault_pending
                or (alarm.condition.limit is not None and now - since < settings.on_delay)
            ):
                pending[_UNKNOWN_PREFIX + alarm_key] = since  # a brief fault does not clear it
            elif clear_reason:
                changed.append(replace(alarm, cleared_at=now, cleared_as=clear_reason))
        if not changed and pending == self.state.pending:
            return None
        return events.AlarmsChanged(changed, pending, now)

    def find_next_change_time(
        self, live: PredictorSet, latest: PredictionResult | None, now: int
    ) -> int:
        """Return the earliest time at which an alarm could change without a write."""
        if self.evaluate(live, latest, now):
            return now
        on_delay = live.spec.alarm_settings.on_delay
        delays = on_delay, max(on_delay, BACKLOG_ON_DELAY)
        ends = (since + delay for since in self.state.pending.values() for delay in delays)
        due = min((end for end in ends if end > now), default=now + _MAX_SEARCH_DURATION)
        if latest is None:
            return due

        def get_state_at(at: int) -> tuple[object, ...]:
            current_result = live.add_staleness_reasons(latest, at)
            fault = detect_input_fault(live, current_result)
            return fault and fault.kind, [
                (forecast.status == "bad", is_conclusive(forecast))
                for forecast in current_result.forecasts
            ]

        present, times = get_state_at(now), range(now, due, SECOND)
        if get_state_at(due) == present:
            return due
        return now + SECOND * bisect_left(times, True, key=lambda at: get_state_at(at) != present)

    def find_alarm(self, number: int) -> Alarm:
        for alarm in self.state.alarm_list.alarms:
            if alarm.number == number:
                return alarm
        raise NotFoundError(
            f"sensor {self._sensor!r} has no active or recently cleared alarm {number}"
        )

    def apply(self, event: AlarmEvent, spec: Spec) -> bool:
        match event:
            case events.AlarmsChanged():
                self.state.pending = event.pending
                previous = {alarm.number: alarm for alarm in self.state.alarm_list.active}
                for alarm in event.alarms:
                    if not alarm.cleared_as and _is_refresh(previous.get(alarm.number), alarm):
                        continue
                    transition = (
                        "cleared"
                        if alarm.cleared_as
                        else "updated"
                        if alarm.updated_condition
                        else "raised"
                    )
                    extra_fields = {"cleared_as": alarm.cleared_as} if alarm.cleared_as else {}
                    self._record_transition(event.at, transition, alarm, spec, **extra_fields)
                self._store_alarms(event.alarms)
            case events.AlarmAcknowledged():
                if (alarm := self.find_alarm(event.number)).acknowledged_at is not None:
                    return False
                at, by, note = event.at, event.by, event.note or None
                self._store_alarms(
                    [replace(alarm, acknowledged_at=at, acknowledged_by=by, note=note)]
                )
                self._record_transition(at, "acknowledged", alarm, spec, by=by, note=note)
            case events.NotificationsDelivered():
                return self._on_delivered(event)
        return True

    def _on_delivered(self, event: events.NotificationsDelivered) -> bool:
        before, receiver, counts = self.state.alarm_list, event.receiver, dict(event.counts)
        receivers = before.receivers | {receiver: before.receivers.get(receiver, event.at)}
        alarms = [
            replace(alarm, delivered=alarm.delivered | {receiver: counts[alarm.number]})
            if counts.get(alarm.number, 0) > alarm.delivered.get(receiver, 0)
            else alarm
            for alarm in before.alarms
        ]
        self.state.alarm_list = AlarmList(alarms, dict([*receivers.items()][-_MAX_RECEIVERS:]))
        return self.state.alarm_list != before

    def _store_alarms(self, changed: list[Alarm]) -> None:
        if not changed:
            return
        alarms = {alarm.number: alarm for alarm in [*self.state.alarm_list.alarms, *changed]}
        cleared = sorted((a.cleared_at, n) for n, a in alarms.items() if a.cleared_at is not None)
        for _, number in cleared[:-MAX_CLEARED_ALARMS]:
            del alarms[number]
        self.state.alarm_list = replace(self.state.alarm_list, alarms=[*alarms.values()])

    def _record_transition(
        self, at: int, transition: str, alarm: Alarm, spec: Spec, **fields: object
    ) -> None:
        subject = {"kind": alarm.condition.kind, "target": alarm.condition.target}
        message = describe_condition(alarm.condition, spec, "en")
        self._audit.record_change(
            at,
            f"alarm {transition}",
            alarm=alarm.format_id(self._sensor),
            **subject,
            message=message,
            **fields,
        )


def _is_enabled(condition: AlarmCondition, spec: Spec) -> bool:
    """Return True if `spec` still enables this alarm kind with the same limit."""
    if condition.kind in spec.alarm_settings.ignore:
        return False
    if condition.limit is None:
        return True
    target_spec = spec.targets.get(condition.target or "")
    return target_spec is not None and condition.limit == get_limits(target_spec)[condition.kind]


def _update_alarm(alarm: Alarm, condition: AlarmCondition, now: int) -> list[Alarm]:
    """Return `[alarm]` with the current `condition`, or `[]` if it needs no update."""
    displayed = alarm.condition
    if condition == displayed:
        return []
    updated = replace(alarm, updated_condition=condition)
    if condition.actual and not displayed.actual:
        if alarm.confirmed_at is None:
            updated = replace(updated, confirmed_at=now, confirmed_condition=condition)
        return [replace(updated, acknowledged_at=None, acknowledged_by=None, note=None)]
    is_due = (condition.as_of or 0) - (displayed.as_of or 0) >= _REFRESH_INTERVAL
    if displayed.limit is None:
        causes = [[(item.code, item.input) for item in c.reasons] for c in (displayed, condition)]
        return [updated] if is_due and causes[0] != causes[1] else []
    return [updated] if is_due or displayed.actual or _is_earlier(condition, displayed) else []


def _is_earlier(new: AlarmCondition, old: AlarmCondition) -> bool:
    return (new.horizon or 0) < (old.horizon or 0)


def _is_refresh(previous: Alarm | None, alarm: Alarm) -> bool:
    """Return True if `alarm` only has newer values than `previous`, which is not audited."""
    if previous is None:
        return False
    old, new = previous.condition, alarm.condition
    if new.actual:  # neither a confirmation nor a correction
        return old.actual and (new.time, new.sample_id or "") != (old.time, old.sample_id or "")
    return not _is_earlier(new, old)


def _get_clear_reason(alarm_key: str, conditions: Conditions) -> ClearReason | None:
    """Return why the alarm clears, or None if it stays active."""
    if alarm_key in conditions.triggered or alarm_key in conditions.sustained:
        return None
    if alarm_key not in conditions.suppressed:
        return "normal"
    return "stopped" if conditions.stopped else "superseded"
