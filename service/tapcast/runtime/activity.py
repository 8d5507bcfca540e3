"""In-memory counters of each sensor's activity since this process started."""

import dataclasses
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from tapcast.schema.times import format_time
from tapcast.sensor.sensor import Receipt, Sensor
from tapcast_solvers.contract import SolverStats

ItemKind = Literal["reading", "lab_result"]

_MAX_RECENT_REJECTIONS = 50  # for each sensor


@dataclass(frozen=True)
class RecentRejection:
    """A recently rejected reading or lab result."""

    at: str
    kind: ItemKind
    code: str
    reason: str


class ActivityCounters:
    """Counts of one sensor's items and solves. They persist when the sensor is unloaded."""

    def __init__(self) -> None:
        self.items: Counter[tuple[str, str]] = Counter()  # by kind and outcome
        self.rejected: Counter[tuple[str, str]] = Counter()  # by kind and code
        # Latest first.
        self.recent_rejections: deque[RecentRejection] = deque(maxlen=_MAX_RECENT_REJECTIONS)
        self._saved_solver_stats: dict[str, SolverStats] = {}

    def record_write(self, receipt: Receipt, kind: ItemKind, now: int) -> None:
        self.items[kind, "accepted"] += receipt.accepted
        self.items[kind, "corrected"] += receipt.corrected
        self.items[kind, "duplicate"] += receipt.duplicates
        self.items["lab_result", "collapsed"] += receipt.collapsed
        self.items[kind, "waiting"] += receipt.waiting
        self.rejected.update((kind, rejection.code) for rejection in receipt.rejected)
        self.recent_rejections.extendleft(
            RecentRejection(format_time(now), kind, rejection.code, rejection.reason)
            for rejection in receipt.rejected[-_MAX_RECENT_REJECTIONS:]
        )

    def save_solver_stats(self, sensor: Sensor) -> None:
        """Save the solver totals before `sensor` is unloaded, so that counters never decrease."""
        self._saved_solver_stats = self.get_solver_stats(sensor)

    def get_saved_solver_stats(self, targets: Iterable[str]) -> dict[str, SolverStats]:
        """Return the solver totals saved at the last unload, by target."""
        return {target: self._saved_solver_stats.get(target, SolverStats()) for target in targets}

    def get_solver_stats(self, sensor: Sensor) -> dict[str, SolverStats]:
        return {
            target: _sum_solver_stats(self._saved_solver_stats.get(target, SolverStats()), stats)
            for target, stats in sensor.solver_stats.items()
        }


def _sum_solver_stats(earlier: SolverStats, later: SolverStats) -> SolverStats:
    total = dataclasses.replace(earlier)
    total.add(later)
    return total
