"""Time-weighted means of predictions, with the fraction of each period that they cover."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import TypedDict

from tapcast.audit.effective_intervals import iter_effective_intervals
from tapcast.audit.period_boundaries import PeriodLocator
from tapcast.audit.predictions import (
    HistoryGroup,
    HistoryItem,
    PredictionHistory,
    get_live_interval,
    list_reason_codes,
    select_target_items,
)
from tapcast.audit.results import is_usable
from tapcast.schema.spec import Spec
from tapcast.schema.times import format_time, parse_time
from tapcast.store.base import OPEN_END, OPEN_START

NO_PREDICTION = "no_prediction"  # the reason code for time without a prediction
_MAX_EMPTY_PERIODS = 1000  # a longer run of empty periods is skipped


class Means(TypedDict):
    """One target's time-weighted means over a period."""

    value: float | None
    lower: float | None
    upper: float | None
    valid_share: float
    good_share: float
    lab_mean: float | None
    lab_results: int
    reasons: list[str]
    model_versions: list[str]


class Period(TypedDict):
    """The means of each target from `time` to `until`."""

    time: str
    until: str
    targets: dict[str, Means]


@dataclass
class _PeriodSums:
    covered: int = 0  # microseconds
    valid: float = 0.0
    good: float = 0.0
    value: float = 0.0
    lower: float = 0.0
    upper: float = 0.0
    results: list[float] = field(default_factory=list)
    reasons: set[str] = field(default_factory=set)
    versions: dict[str | None, None] = field(default_factory=dict)  # in the order of first use

    def add(self, items: list[HistoryItem], target: str, duration: int) -> None:
        """Add the simultaneous predictions `items`, dividing `duration` equally among them."""
        self.covered += duration
        item_duration = duration / len(items)
        for item in items:
            self.reasons.update(list_reason_codes(item, target))
            self.versions[item["model_version"]] = None
            estimate = item["targets"][target]
            if interval := get_live_interval(item, target):
                value, lower, upper = interval
                self.valid += item_duration
                self.good += item_duration * (estimate["status"] == "good")
                self.value += item_duration * value
                self.lower += item_duration * lower
                self.upper += item_duration * upper

    def compute_means(self, length: int) -> Means:
        return {
            "value": self.value / self.valid if self.valid else None,
            "lower": self.lower / self.valid if self.valid else None,
            "upper": self.upper / self.valid if self.valid else None,
            "valid_share": round(self.valid / length, 6),
            "good_share": round(self.good / length, 6),
            "lab_mean": statistics.fmean(self.results) if self.results else None,
            "lab_results": len(self.results),
            "reasons": sorted(self.reasons) + [NO_PREDICTION] * (self.covered < length),
            "model_versions": list(filter(None, self.versions)),
        }


class PeriodMeans:
    """Accumulates predictions and lab results into periods, keyed by start time."""

    def __init__(self, spec: Spec, periods: PeriodLocator) -> None:
        self._targets, self._periods = list(spec.targets), periods
        self.open_periods: dict[int, dict[str, _PeriodSums]] = defaultdict(
            lambda: defaultdict(_PeriodSums)
        )

    def add(self, group: HistoryGroup, until: int) -> None:
        time = group.time
        while time < until:
            start, end = self._periods(time)
            for name in self._targets:
                if items := select_target_items(group, name):
                    self.open_periods[start][name].add(items, name, min(until, end) - time)
            time = end
        for result in chain.from_iterable(item["results"] for item in group.items):
            if is_usable(result):
                start, _ = self._periods(parse_time(result["time"]))
                self.open_periods[start][result["target"]].results.append(result["value"])

    def close_period(self, start: int) -> Period:
        """Remove the period at `start`, and return its means."""
        _, end = self._periods(start)
        sums = {name: _PeriodSums() for name in self._targets} | self.open_periods.pop(start, {})
        means = {name: target_sums.compute_means(end - start) for name, target_sums in sums.items()}
        return {"time": format_time(start), "until": format_time(end), "targets": means}


def iter_period_means(
    history: PredictionHistory, spec: Spec, periods: PeriodLocator, start: int, end: int
) -> Iterator[HistoryGroup[Period]]:
    """Yield the means of each whole period that overlaps [start, end), within the data's range."""
    first = start if start == OPEN_START else periods(start)[0]
    means = PeriodMeans(spec, periods)
    next_start: int | None = None  # of the next period to yield

    def flush_periods(before: int) -> Iterator[HistoryGroup[Period]]:
        nonlocal next_start
        while means.open_periods and next_start is not None and next_start < min(before, end):
            _, following = periods(next_start)
            earliest_open = min(means.open_periods)
            if earliest_open - next_start > _MAX_EMPTY_PERIODS * (following - next_start):
                next_start = earliest_open
                continue
            item = means.close_period(next_start)
            if next_start >= first:
                yield HistoryGroup(next_start, [item])
            next_start = following

    for group, until in iter_effective_intervals(history, first):
        current, _ = periods(group.time)
        next_start = current if next_start is None else next_start
        means.add(group, until)
        yield from flush_periods(current)
        if next_start >= end:
            return
    yield from flush_periods(OPEN_END)
