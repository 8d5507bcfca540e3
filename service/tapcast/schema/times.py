"""Timestamps and durations as integer microseconds. Timestamps count from the Unix epoch."""

import functools
import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from tapcast.errors import BadInputError

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
EARLIEST = (datetime(1900, 1, 1, tzinfo=UTC) - _EPOCH) // _MICROSECOND
LATEST = (datetime(2200, 1, 1, tzinfo=UTC) - _EPOCH) // _MICROSECOND

_UNITS = {"d": DAY, "h": HOUR, "min": MINUTE, "s": SECOND, "ms": 1000, "us": 1}
_UNIT_ALIASES = {**_UNITS, "m": MINUTE, "": SECOND}
_DURATION_PART_PATTERN = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,9})?) ?(d|h|min|ms|m|us|s|$) ?")
_MAX_DURATION = 3660 * DAY


def parse_time(text: str, zone: str | None = None) -> int:
    """Parse an RFC 3339 timestamp. One without an offset is interpreted in `zone`."""
    try:
        timestamp = datetime.fromisoformat(text.upper())
    except ValueError:
        raise BadInputError(f"time: {text[:60]!r} is not an RFC 3339 time") from None
    if timestamp.tzinfo is None:
        if zone is None:
            raise BadInputError(f"time: {text!r} has no offset, and the sensor has no timezone")
        timestamp = timestamp.replace(tzinfo=ZoneInfo(zone))
        if timestamp.utcoffset() != timestamp.replace(fold=1).utcoffset():
            raise BadInputError(
                f"time: {text!r} is repeated or skipped when the clocks change in {zone}; "
                "give its offset"
            )
    time = (timestamp - _EPOCH) // _MICROSECOND
    if not EARLIEST <= time <= LATEST:
        raise BadInputError(f"time: {text!r} is not between the years 1900 and 2200")
    return time


@functools.lru_cache(256)  # a prediction, its record and its score share a timestamp
def format_time(time: int) -> str:
    return (_EPOCH + timedelta(microseconds=int(time))).isoformat().replace("+00:00", "Z")


def parse_duration(text: str) -> int:
    """Parse a duration such as 45min, 1h30min or -2h. A bare number is seconds."""
    unsigned_text = text.strip().lower()
    sign = -1 if unsigned_text.startswith("-") else 1
    unsigned_text = unsigned_text.removeprefix("-" if sign < 0 else "+")
    parts = _DURATION_PART_PATTERN.findall(unsigned_text[:60])
    if (
        not parts
        or _DURATION_PART_PATTERN.sub("", unsigned_text)
        or (len(parts) > 1 and not parts[-1][1])
    ):
        raise BadInputError(f"{text[:60]!r} is not a duration such as 30s, 45min, 2h or 1d")
    duration = round(sum(float(number) * _UNIT_ALIASES[unit] for number, unit in parts))
    if duration > _MAX_DURATION:
        raise BadInputError(f"{text!r} is longer than ten years")
    return sign * duration


def format_duration(duration: int) -> str:
    """Format `duration` exactly, in the largest unit that divides it."""
    unit = next(unit for unit, size in _UNITS.items() if duration % size == 0) if duration else "s"
    return f"{duration // _UNITS[unit]}{unit}"


def format_approximate_duration(duration: int) -> str:
    """Format `duration` to one decimal place for a message, such as "2.5 h"."""
    unit = next((unit for unit in ("d", "h", "min") if duration >= 2 * _UNITS[unit]), "s")
    return f"{round(duration / _UNITS[unit], 1):g} {unit}"
