"""Choose the timestamp at which a bad-quality value takes effect.

A failed instrument's timestamp is unreliable: Telegraf repeats that of the last good value, and
Kepware may send 0. Using it could overwrite a valid reading, or let a newer reading hide the
failure.
"""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass

import numpy as np

from tapcast.gateways.points import UNTIMED
from tapcast.schema.batch import BAD
from tapcast.schema.times import EARLIEST, LATEST
from tapcast_solvers.samples import Floats, Ints


@dataclass(frozen=True)
class TimedValues:
    """One input's timestamps and values, which may include BAD."""

    times: Ints
    values: Floats

    def get_sorted_times(self, *, bad: bool) -> list[int]:
        return sorted(self.times[(self.values == BAD) == bad].tolist())


def resolve_failure_times(
    incoming: TimedValues,
    stored: TimedValues,
    *,
    sent_at: int,
    latest_time: int,
    has_good_values: bool,
) -> Ints:
    """Return the timestamps at which to store `incoming`. Only those of BAD values change.

    `incoming` is in payload order. `sent_at` and `has_good_values` describe the whole payload.
    `latest_time` is the time of the sensor's latest reading.
    """
    incoming_good = incoming.get_sorted_times(bad=False)
    stored_bad = stored.get_sorted_times(bad=True)
    good_times = {*incoming_good, *stored.get_sorted_times(bad=False)}
    last_good = max(good_times, default=EARLIEST)
    is_backlog = has_good_values and sent_at < last_good
    times, next_good = incoming.times.tolist(), LATEST
    for index, value in reversed(list(enumerate(incoming.values.tolist()))):
        time = times[index]
        if value != BAD:
            next_good = time
            continue
        if time == UNTIMED:
            time = sent_at if next_good == LATEST else next_good - 1
        recovery_time = _get_time_or_max(incoming_good, bisect_right(incoming_good, time))
        recorded_time = _get_time_or_max(stored_bad, bisect_left(stored_bad, time))
        if time > last_good or (time not in good_times and (is_backlog or recovery_time < LATEST)):
            times[index] = time
        elif recorded_time < recovery_time:  # a resend, which must not record a second failure
            times[index] = recorded_time
        elif recovery_time < LATEST:
            times[index] = recovery_time - 1
        else:
            times[index] = time + 1 if is_backlog else max(last_good + 1, sent_at, latest_time)
    return np.array(times, np.int64)


def _get_time_or_max(times: list[int], start: int) -> int:
    return times[start] if start < len(times) else LATEST
