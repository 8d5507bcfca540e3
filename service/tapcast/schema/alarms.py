"""Stored alarm types. Timestamps are server time unless stated otherwise."""

from dataclasses import dataclass, field
from typing import Literal

from tapcast.schema.censoring import Qualifier
from tapcast.schema.prediction_result import StoredReason

AlarmKind = Literal["limit_high", "limit_low", "silent", "bad", "overdue", "low_skill"]
# `superseded`: the condition can no longer be evaluated, because its inputs, limit or lab result
# changed.
ClearReason = Literal["normal", "stopped", "superseded"]
NotificationKind = Literal["raised", "confirmed", "cleared"]


@dataclass(frozen=True)
class AlarmCondition:
    """The condition that triggers an alarm. There is one alarm per kind and target."""

    kind: AlarmKind
    target: str | None = None
    time: int | None = None  # forecast time, sample time or latest reading time
    horizon: int | None = None
    actual: bool = False  # True if a lab result violates the limit; False for a forecast
    value: float | None = None
    limit: float | None = None
    probability: float | None = None
    reasons: list[StoredReason] = field(default_factory=list)
    sample_id: str | None = None  # of the lab result; its `time` is None until its reading arrives
    qualifier: Qualifier | None = None  # of a censored lab result

    @property
    def as_of(self) -> int | None:
        """The time of the readings or the sample behind the condition's values."""
        return None if self.time is None else self.time - (self.horizon or 0)

    @property
    def alarm_key(self) -> str:
        return make_alarm_key(self.kind, self.target)


def make_alarm_key(kind: AlarmKind, target: str | None = None) -> str:
    return f"{kind}:{target or ''}"


@dataclass(frozen=True)
class Alarm:
    """One alarm and its lifecycle state."""

    number: int  # `raised_at` in milliseconds, incremented until unique
    raised_at: int
    initial_condition: AlarmCondition
    updated_condition: AlarmCondition | None = None  # the latest, if it has changed
    confirmed_at: int | None = None  # when a lab result confirmed the forecast violation
    cleared_at: int | None = None
    cleared_as: ClearReason | None = None
    acknowledged_at: int | None = None
    acknowledged_by: str | None = None
    note: str | None = None
    delivered: dict[str, int] = field(default_factory=dict)  # notification count by receiver
    confirmed_condition: AlarmCondition | None = None  # at `confirmed_at`

    @property
    def condition(self) -> AlarmCondition:
        return self.updated_condition or self.initial_condition

    @property
    def notifications(self) -> list[tuple[NotificationKind, int]]:
        """The kind and timestamp of each notification generated so far."""
        transitions: list[tuple[NotificationKind, int | None]] = [
            ("raised", self.raised_at),
            ("confirmed", self.confirmed_at),
            ("cleared", self.cleared_at),
        ]
        return [(kind, at) for kind, at in transitions if at is not None]

    def format_id(self, sensor: str) -> str:
        return f"{sensor}-{self.number}"


@dataclass(frozen=True)
class AlarmList:
    """A sensor's active and recently cleared alarms, oldest first."""

    alarms: list[Alarm] = field(default_factory=list)
    # first delivery attempt time by receiver
    receivers: dict[str, int] = field(default_factory=dict)

    @property
    def active(self) -> list[Alarm]:
        return [alarm for alarm in self.alarms if alarm.cleared_at is None]
