"""Query and prediction types, in the shape that the HTTP API uses."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from tapcast.schema.reasons import BAD_STATUS_CODES, Reason

Status = Literal["good", "uncertain", "bad"]
STATUSES: tuple[Status, ...] = ("good", "uncertain", "bad")
Verdict = Literal["better", "level", "worse"]  # significance test outcome against a reference


@dataclass(frozen=True)
class Query:
    """A prediction request. The default is the latest reading with no overrides."""

    now: int | None = None  # server time, used to detect stale inputs
    # what-if overrides; None marks an input bad
    values: Mapping[str, float | str | None] | None = None
    explain: bool = False
    time: int | None = None  # predict from the readings up to here, not from the newest
    id: str = ""  # with `time`: which of several readings of that time


@dataclass(frozen=True)
class Influence:
    """A past sample, and its weight in a prediction."""

    id: str | None
    time: str
    value: float
    weight: float


@dataclass(frozen=True)
class Explanation:
    """Input contributions and influential samples. They show association, not causation."""

    contributions: dict[str, float]  # how far each input moves the value, against its average
    samples: list[Influence]  # the past samples that counted most


@dataclass(frozen=True)
class TargetPrediction:
    """One target's value and 90% interval."""

    value: float | None
    lower: float | None
    upper: float | None
    status: Status
    probability_below: float | None = None  # of a lab result under `limit_low`
    probability_above: float | None = None  # of a lab result over `limit_high`
    explanation: Explanation | None = None


@dataclass(frozen=True)
class HorizonPrediction:
    """One target's value and 90% interval at one horizon, with a status of its own."""

    horizon: str
    for_time: str | None
    value: float | None
    lower: float | None
    upper: float | None
    status: Status
    probability_below: float | None
    probability_above: float | None
    reasons: list[Reason]
    verdict: Verdict  # recent performance against the best simple baseline


@dataclass(frozen=True, kw_only=True)
class TargetForecast(TargetPrediction):
    """A target's prediction for a sensor with several horizons. Top-level values are the first
    horizon's.
    """

    forecast: list[HorizonPrediction]


@dataclass(frozen=True)
class Prediction:
    """All targets' predictions for one reading. `status` is the worst at the first horizon."""

    sensor: str
    id: str | None
    time: str | None
    for_time: str | None
    model_version: str
    status: Status
    reasons: list[Reason]
    targets: dict[str, TargetPrediction | TargetForecast]


def derive_status(reasons: Iterable[Reason], target: str) -> Status:
    codes = {reason.code for reason in reasons if reason.target in (None, target)}
    return "bad" if codes & BAD_STATUS_CODES else "uncertain" if codes else "good"


def get_worst_status(statuses: Iterable[Status]) -> Status:
    return max(statuses, key=STATUSES.index)
