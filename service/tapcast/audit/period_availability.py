"""Availability and limit excursions of one target's predictions over a period."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

from tapcast.audit.averages import NO_PREDICTION
from tapcast.audit.predictions import (
    HistoryGroup,
    get_live_interval,
    list_reason_codes,
    select_target_items,
)
from tapcast.schema.spec import TargetSpec
from tapcast.schema.times import SECOND, format_time

MAX_LISTED_ITEMS = 2000  # per list; totals include the unlisted entries

Side = Literal["low", "high"]


@dataclass(frozen=True)
class ReasonTime:
    """The total time for which exactly this set of reasons was active."""

    reasons: tuple[str, ...]
    seconds: float
    share: float  # of the period


@dataclass(frozen=True)
class Availability:
    """The fractions of a period with a live value that was not `bad`, and that was `good`."""

    share: float
    good_share: float
    downtime_seconds: float
    downtime: list[ReasonTime]
    uncertain: list[ReasonTime]


@dataclass
class Excursion:
    """An unbroken time in which the prediction was beyond a limit."""

    side: Side
    time: str
    until: str
    seconds: float
    extreme: float


@dataclass
class Excursions:
    """The count and duration of a period's excursions, and the first MAX_LISTED_ITEMS."""

    count: int
    seconds: float
    items: list[Excursion]


def find_exceeded_limit(spec: TargetSpec, value: float) -> Side | None:
    if spec.limit_high is not None and value > spec.limit_high:
        return "high"
    return "low" if spec.limit_low is not None and value < spec.limit_low else None


class AvailabilityAccumulator:
    """Accumulates history groups in time order, clipped to [start, end)."""

    def __init__(self, target: str, spec: TargetSpec, start: int, end: int) -> None:
        self._target, self._spec, self._start, self._end = target, spec, start, end
        self._covered, self._good = 0, 0.0  # microseconds
        self._downtime: dict[tuple[str, ...], float] = defaultdict(float)
        self._uncertain: dict[tuple[str, ...], float] = defaultdict(float)
        self._latest_excursions: dict[Side, tuple[Excursion, int]] = {}  # each with its end
        self.excursions = Excursions(0, 0.0, [])

    def add(self, group: HistoryGroup, until: int) -> None:
        start, end = max(group.time, self._start), min(until, self._end)
        if start >= end or not (items := select_target_items(group, self._target)):
            return
        self._covered += end - start
        duration = (end - start) / len(items)
        for item in items:
            interval = get_live_interval(item, self._target)
            if interval and item["targets"][self._target]["status"] == "good":
                self._good += duration
            else:
                totals = self._uncertain if interval else self._downtime
                totals[tuple(sorted(list_reason_codes(item, self._target)))] += duration
            if interval and (side := find_exceeded_limit(self._spec, value := interval[0])):
                self._record_excursion(side, value, start, end, duration / SECOND)

    def compute_availability(self) -> Availability:
        length = self._end - self._start
        downtime = self._downtime | {(NO_PREDICTION,): length - self._covered}

        def rank_reasons(durations: dict[tuple[str, ...], float]) -> list[ReasonTime]:
            times = (
                ReasonTime(reasons, duration / SECOND, duration / length)
                for reasons, duration in durations.items()
            )
            return sorted(
                (entry for entry in times if entry.seconds), key=lambda entry: -entry.seconds
            )

        return Availability(
            share=(self._good + sum(self._uncertain.values())) / length,
            good_share=self._good / length,
            downtime_seconds=sum(downtime.values()) / SECOND,
            downtime=rank_reasons(downtime),
            uncertain=rank_reasons(self._uncertain),
        )

    def _record_excursion(
        self, side: Side, value: float, start: int, end: int, seconds: float
    ) -> None:
        excursion, ended = self._latest_excursions.get(side, (None, start))
        if excursion is None or ended < start:
            excursion = Excursion(side, format_time(start), "", 0.0, value)
            self.excursions.count += 1
            if self.excursions.count <= MAX_LISTED_ITEMS:
                self.excursions.items.append(excursion)
        excursion.until, excursion.seconds = format_time(end), excursion.seconds + seconds
        excursion.extreme = (
            max(excursion.extreme, value) if side == "high" else min(excursion.extreme, value)
        )
        self.excursions.seconds += seconds
        self._latest_excursions[side] = excursion, end
