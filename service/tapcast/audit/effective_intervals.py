"""The time for which each recorded prediction was in effect, and the outages between them."""

import statistics
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

from tapcast.audit.predictions import HistoryGroup, HistoryItem, PredictionHistory
from tapcast.schema.times import DAY, MINUTE, parse_time
from tapcast.store.base import OPEN_END, OPEN_START

_NEIGHBOURS = 5  # predictions on each side, used to estimate the typical interval
_OUTAGE_FACTOR = 2.5  # a gap of more typical intervals than this is an outage
_MAX_EFFECTIVE_DURATION = DAY  # of a single prediction


IntervalEstimator = Callable[[list[int]], int]  # estimates the typical interval from nearby gaps


def iter_effective_intervals(
    history: PredictionHistory,
    start: int,
    estimate_interval: IntervalEstimator = statistics.median_low,
) -> Iterator[tuple[HistoryGroup, int]]:
    """Yield (group, end time) pairs, beginning shortly before `start`."""
    return _assign_end_times(
        history.iter_groups(history.find_lookback_start(4 * _NEIGHBOURS, start), OPEN_END),
        estimate_interval,
    )


def _assign_end_times(
    groups: Iterable[HistoryGroup], estimate_interval: IntervalEstimator
) -> Iterator[tuple[HistoryGroup, int]]:
    """Pair each group with its end time: the next prediction's, unless an outage intervenes."""
    previous_times: deque[int] = deque(maxlen=_NEIGHBOURS)
    pending_groups: deque[HistoryGroup] = deque()

    def pop_oldest() -> tuple[HistoryGroup, int]:
        group = pending_groups.popleft()
        if not _has_prediction(group):
            return group, group.time
        next_times = [
            later_group.time for later_group in pending_groups if _has_prediction(later_group)
        ]
        gaps = [
            later - earlier
            for earlier, later in pairwise([*previous_times, group.time, *next_times])
        ]
        typical_interval = estimate_interval(gaps) if gaps else MINUTE
        gap = next_times[0] - group.time if next_times else typical_interval
        previous_times.append(group.time)
        # The record keeps about one prediction a minute, so a shorter gap is no outage.
        duration = (
            gap if gap <= _OUTAGE_FACTOR * max(typical_interval, MINUTE) else typical_interval
        )
        return group, group.time + min(duration, _MAX_EFFECTIVE_DURATION)

    for group in _clear_superseded_predictions(groups):
        pending_groups.append(group)
        if len(pending_groups) > _NEIGHBOURS:
            yield pop_oldest()
    while pending_groups:
        yield pop_oldest()


def _clear_superseded_predictions(groups: Iterable[HistoryGroup]) -> Iterator[HistoryGroup]:
    """Clear predictions known only from a score, if a recorded one was in effect instead.

    A result sampled during a plant stop is scored against an earlier, superseded prediction.
    """
    latest_time, recording_interval = OPEN_START, 0  # of the recorded predictions

    def is_in_effect(item: HistoryItem, time: int) -> bool:
        if item["time"] or not item["targets"]:
            return True
        live_until = latest_time + (recording_interval if item["source"] == "replay" else 0)
        return min(parse_time(item["for_time"]), time) > live_until

    for group in groups:
        if any(item["time"] for item in group.items):
            recording_interval = (
                0
                if latest_time == OPEN_START
                else min(group.time - latest_time, _MAX_EFFECTIVE_DURATION)
            )
            latest_time = group.time
        items: list[HistoryItem] = [
            item if is_in_effect(item, group.time) else {**item, "targets": {}}
            for item in group.items
        ]
        yield HistoryGroup(group.time, items)


def _has_prediction(group: HistoryGroup) -> bool:
    return any(item["targets"] for item in group.items)
