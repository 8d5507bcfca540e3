"""The boundaries of averaging periods."""

import bisect
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from tapcast.schema.times import SECOND

# Returns the start and end of the period that contains a time.
type PeriodLocator = Callable[[int], tuple[int, int]]

_EPOCH = datetime(1970, 1, 1)


def make_standard_time_locator(length: int, zone: str | None) -> PeriodLocator:
    """Return a locator for periods of `length` in the standard time of `zone`, ignoring DST."""
    year, time_zone = datetime.now().year, ZoneInfo(zone) if zone else UTC
    offset = min(_get_utc_offset(datetime(year, month, 1, tzinfo=time_zone)) for month in (1, 7))

    def locate_period(time: int) -> tuple[int, int]:
        start = time - (time + offset) % length
        return start, start + length

    return locate_period


def make_shift_locator(length: int, origin: int, zone: str | None) -> PeriodLocator:
    """Return a locator for work shifts in local time, starting `origin` after midnight.

    A daylight-saving change lengthens or shortens one shift.
    """
    time_zone = ZoneInfo(zone) if zone else UTC

    def to_local_time(time: int) -> int:
        return time + _get_utc_offset(datetime.fromtimestamp(time // SECOND, time_zone))

    def to_utc_time(wall: int) -> int:
        """Return the first UTC time at which the local clock reaches or passes `wall`."""
        local = (_EPOCH + timedelta(microseconds=wall)).replace(tzinfo=time_zone)
        first, second = (wall - _get_utc_offset(local.replace(fold=fold)) for fold in (0, 1))
        if first <= second:
            return first
        return second + bisect.bisect_left(range(second, first), wall, key=to_local_time)

    def locate_period(time: int) -> tuple[int, int]:
        wall = to_local_time(time) - (to_local_time(time) - origin) % length
        while (end := to_utc_time(wall + length)) <= time:  # in an hour that is repeated
            wall += length
        return to_utc_time(wall), end

    return locate_period


def _get_utc_offset(timestamp: datetime) -> int:
    return (timestamp.utcoffset() or timedelta()) // timedelta(microseconds=1)
