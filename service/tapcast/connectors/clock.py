"""Convert between datetimes and Tapcast timestamps (microseconds since the Unix epoch)."""

from datetime import UTC, datetime, timedelta

_EPOCH = datetime.fromtimestamp(0, UTC)


def from_datetime(timestamp: datetime) -> int:
    return (timestamp - _EPOCH) // timedelta.resolution


def to_datetime(time: int) -> datetime:
    return _EPOCH + timedelta(microseconds=time)


def get_current_time() -> int:
    return from_datetime(datetime.now(UTC))
