"""Compares a target's lab results with one limit.

A breach is open until it is corrected or withdrawn, or until a result that was both sampled and
received later is inside the limit.
"""

import math
from dataclasses import dataclass
from itertools import compress, groupby

import numpy as np

from tapcast.schema.alarms import AlarmCondition
from tapcast.schema.batch import NO_TIME
from tapcast.schema.censoring import CensoredValue
from tapcast.schema.times import EARLIEST, LATEST, MINUTE
from tapcast.sensor.timeseries.arrivals import Arrival
from tapcast.sensor.timeseries.history import History
from tapcast.sensor.timeseries.sampling_interval import compute_median_gap
from tapcast_solvers.samples import Bools, Floats, Ints

# History that is sent one result at a time must not raise an alarm for each breach. A result is
# taken for such a backlog if it is later than this many lab intervals plus the margin.
_BACKLOG_LAB_INTERVALS, _BACKLOG_MARGIN, BACKLOG_ON_DELAY = 2, 10 * MINUTE, MINUTE
_RECENT_ROW_COUNT = 16  # of results, which are searched before all the others


@dataclass(frozen=True)
class Limit:
    """A high or low limit. A censored result is compared as a range."""

    value: float
    is_high: bool

    def is_breached_by(self, result: Arrival) -> bool:
        """Return True if every value that `result` may have is past the limit."""
        low, high = _get_range(result)
        return low > self.value if self.is_high else high < self.value

    def is_satisfied_by(self, result: Arrival, margin: float = 0.0) -> bool:
        """Return True if every value that `result` may have is inside the limit by `margin`."""
        low, high = _get_range(result)
        return high <= self.value - margin if self.is_high else low >= self.value + margin


class TargetResults:
    """The results of one target that can raise or end a limit alarm."""

    def __init__(self, history: History, target: str, active: list[AlarmCondition]) -> None:
        """`active` holds the conditions of the target's active alarms."""
        self._history, self._target = history, target
        self._lab_delay = history.spec.get_lab_delay(target) or 0
        table = history.results.rows
        for start in (max(len(table) - _RECENT_ROW_COUNT, 0), 0):
            times = table.times[start:]
            self._recent_times = times[self._mask_valid(times, table.get_column(target)[start:])]
            if len(self._recent_times) > 1:
                break
        # The log lacks old results, so add the newest and those that the alarms refer to.
        self._results = list(history.results.arrivals.by_target.get(target, ()))
        alarm_times = (item.time for item in active if item.actual and item.time is not None)
        for time in {*self._recent_times[-1:].tolist(), *alarm_times}:
            logged_ids = {result.id for result in self._results if result.time == time}
            self._results[:0] = [
                Arrival(
                    time,
                    table.ids[row],
                    value,
                    table.get_qualifier((time, table.ids[row]), target),
                    is_history=True,
                )
                for row in table.find_rows_at(time)
                if table.ids[row] not in logged_ids
                and math.isfinite(value := float(table.get_column(target)[row]))
            ]

    def find_open_breach(
        self, limit: Limit, now: int, active: AlarmCondition | None
    ) -> Arrival | None:
        """Return the open breach that was received last, or None.

        A breach that the `active` lab alarm covers does not expire.
        """
        breaches = [
            result
            for result in filter(limit.is_breached_by, self._results)
            if result.is_fresh(now, self._lab_delay) or self._is_covered(result, active)
        ]
        return max(
            self._filter_valid(self._filter_open(breaches, limit)),
            key=lambda result: (result.write_number, result.latest_sample_time, result.id),
            default=None,
        )

    def find_alarm_result(self, limit: Limit, condition: AlarmCondition) -> Arrival | None:
        """Return the result in `condition`, or None if it is no longer a valid breach."""
        matches = [
            result
            for result in filter(limit.is_breached_by, self._results)
            if condition.time in (None, result.time) and condition.sample_id in (None, result.id)
        ]
        return next(reversed(self._filter_valid(matches)), None)

    def is_ended(self, breach: Arrival, limit: Limit, margin: float = 0.0) -> bool:
        """Return True if a later result than `breach` is inside `limit` by `margin`."""
        return not self._filter_open([breach], limit, margin)

    def compute_on_delay(self, breach: Arrival, now: int, on_delay: int) -> int:
        """Return how long `breach` must stay open to raise an alarm, given the spec's
        `on_delay`.
        """
        if breach.time == NO_TIME:
            return 0
        times = np.unique(self._recent_times)
        earlier = times[times < breach.time]
        gap = breach.time - int(earlier[-1]) if len(earlier) else 0
        first_received_at = self._history.results.arrivals.first_received_at
        if (
            times.max(initial=EARLIEST) <= breach.time < (first_received_at or LATEST)
            and now - breach.time - self._lab_delay > _BACKLOG_MARGIN + _BACKLOG_LAB_INTERVALS * gap
        ):
            return max(on_delay, BACKLOG_ON_DELAY)
        lab_interval = max(gap, compute_median_gap(times, 1) or 0)
        return on_delay if 0 < lab_interval <= on_delay else 0

    def _is_covered(self, result: Arrival, active: AlarmCondition | None) -> bool:
        if active is None or not active.actual:
            return False
        was_fresh = not result.is_history and result.is_fresh(result.received_at, self._lab_delay)
        return was_fresh or (active.time is not None and result.time >= active.time)

    def _filter_open(
        self, breaches: list[Arrival], limit: Limit, margin: float = 0.0
    ) -> list[Arrival]:
        """Return the `breaches` that no later result inside `limit` by `margin` has ended."""
        if not breaches:
            return []
        inside = self._filter_valid(
            [result for result in self._results if limit.is_satisfied_by(result, margin)]
        )
        # By write number: the latest sample time of the inside results of later writes.
        later_times, latest_time = {}, NO_TIME
        merged = [(result.write_number, result.time) for result in inside]
        merged += [(result.write_number, NO_TIME) for result in breaches]
        for write_number, group in groupby(sorted(merged, reverse=True), lambda pair: pair[0]):
            later_times[write_number] = latest_time
            latest_time = max(latest_time, next(group)[1])
        return [
            result
            for result in breaches
            if result.latest_sample_time
            >= (latest_time if result.is_history else later_times[result.write_number])
        ]

    def _filter_valid(self, results: list[Arrival]) -> list[Arrival]:
        if not results:
            return []
        low = self._history.spec.targets[self._target].valid_range[0]
        # A range is valid if any of it is, so take its value that is nearest to the valid range.
        values = [min(max(low, start), end) for start, end in map(_get_range, results)]
        times = np.array([result.latest_sample_time for result in results])
        is_timed = np.array([result.time != NO_TIME for result in results])
        return list(compress(results, self._mask_valid(times, np.array(values), is_timed)))

    def _mask_valid(self, times: Ints, values: Floats, is_timed: Bools | None = None) -> Bools:
        """Return a mask of the in-range results outside stops and the target's exclusions.

        This includes gross errors and other results that are excluded from training.
        """
        low, high = self._history.spec.targets[self._target].valid_range
        is_running = self._history.is_running_at(times)
        if is_timed is not None:
            is_running = is_running | ~is_timed
        valid: Bools = (values >= low) & (values <= high) & is_running
        for exclusion in self._history.exclusions.values():
            if exclusion.input == self._target:
                valid &= ~exclusion.contains(times)
        return valid


def _get_range(result: Arrival) -> tuple[float, float]:
    """Return the lowest and highest value that `result` may have."""
    if result.qualifier is None:
        return result.value, result.value
    limit = CensoredValue.from_substitute(result.qualifier, result.value).reporting_limit
    if result.qualifier == "<":
        return -math.inf, math.nextafter(limit, -math.inf)
    return math.nextafter(limit, math.inf), math.inf
