"""Routes to list and acknowledge alarms."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import APIRouter, Path, Query, Request, Response

from tapcast.api.routes.dependencies import BLOCKING, get_author, get_runtime, to_json_response
from tapcast.errors import BadInputError, NotFoundError
from tapcast.schema.alarms import Alarm, AlarmKind, ClearReason
from tapcast.schema.censoring import Qualifier
from tapcast.schema.events import AlarmAcknowledged
from tapcast.schema.reasons import Reason
from tapcast.schema.spec import Spec
from tapcast.schema.times import format_duration, format_time
from tapcast.sensor.alarms.messages import describe_condition
from tapcast.sensor.sensor import Sensor

router = APIRouter(prefix="/v1/alarms", tags=["Alarms"])

State = Literal["standing", "cleared"]
_ALARM_ID = re.compile(r"(\w[\w.-]{0,99})-([0-9]{1,18})")


@dataclass(frozen=True)
class ShownAlarm:
    """An alarm. `actual` is true if a lab result, not a prediction, is past the limit.

    `as_of` is the time of the readings or the sample behind its values.
    """

    id: str
    sensor: str
    kind: AlarmKind
    target: str | None
    state: State
    message: str
    message_zh: str
    actual: bool
    horizon: str | None
    time: str | None
    value: float | None
    limit: float | None
    probability: float | None
    reasons: list[Reason]
    raised_at: str
    cleared_at: str | None
    cleared_as: ClearReason | None
    acknowledged_at: str | None
    acknowledged_by: str | None
    note: str | None
    as_of: str | None
    confirmed_at: str | None
    sample_id: str | None
    qualifier: Qualifier | None


@dataclass(frozen=True)
class Alarms:
    alarms: list[ShownAlarm]


@router.get("", response_model=Alarms, dependencies=BLOCKING)
def list_alarms(
    request: Request,
    sensor: Annotated[str, Query(description="List only this sensor's alarms.")] = "",
    state: State | None = None,
    limit: Annotated[int, Query(ge=0, le=10_000, description="Of cleared alarms.")] = 200,
) -> Response:
    """List all standing alarms, then the recently cleared ones, each group newest first."""
    entries = get_runtime(request).alarms.list_alarms(sensor or None)
    active = [entry for entry in entries if entry[1].cleared_at is None and state != "cleared"]
    cleared = [
        entry for entry in entries if entry[1].cleared_at is not None and state != "standing"
    ]
    active.sort(key=lambda entry: -entry[1].raised_at)
    cleared.sort(key=lambda entry: -(entry[1].cleared_at or 0))
    return to_json_response(
        Alarms([_serialize_alarm(*entry) for entry in active + cleared[:limit]])
    )


@router.post("/{alarm}/acknowledge", name="acknowledge", response_model=ShownAlarm)
async def acknowledge_alarm(
    request: Request, alarm: Annotated[str, Path(description="The alarm's id.")]
) -> Response:
    """Acknowledge an alarm, as the person named in `by`.

    The alarm stays `standing` until its condition ends. Only the first acknowledgement is kept,
    but a lab result that confirms a likely breach needs a new one.
    """
    author = get_author(request)
    if not (match := _ALARM_ID.fullmatch(alarm)):
        raise NotFoundError(f"there is no alarm {alarm[:130]!r}")
    if not author.by.strip():
        raise BadInputError("by: an acknowledgement needs a name, as in ?by=NAME")
    name, number = match[1], int(match[2])

    def apply_acknowledgement(sensor: Sensor, now: int) -> ShownAlarm:
        sensor.require_current_etags(author.if_match)
        sensor.apply(AlarmAcknowledged(number, author.by, author.note, now))
        return _serialize_alarm(name, sensor.annunciator.find_alarm(number), sensor.spec)

    return to_json_response(await get_runtime(request).update_sensor(name, apply_acknowledgement))


def _serialize_alarm(sensor: str, alarm: Alarm, spec: Spec | None) -> ShownAlarm:
    condition = alarm.condition
    return ShownAlarm(
        alarm.format_id(sensor),
        sensor,
        condition.kind,
        condition.target,
        "standing" if alarm.cleared_at is None else "cleared",
        describe_condition(condition, spec, "en"),
        describe_condition(condition, spec, "zh"),
        condition.actual,
        None if condition.horizon is None else format_duration(condition.horizon),
        _format_optional_time(condition.time),
        condition.value,
        condition.limit,
        condition.probability,
        condition.reasons,
        format_time(alarm.raised_at),
        _format_optional_time(alarm.cleared_at),
        alarm.cleared_as,
        _format_optional_time(alarm.acknowledged_at),
        alarm.acknowledged_by,
        alarm.note,
        _format_optional_time(condition.as_of),
        _format_optional_time(alarm.confirmed_at),
        condition.sample_id or None,
        condition.qualifier,
    )


def _format_optional_time(time: int | None) -> str | None:
    return None if time is None else format_time(time)
