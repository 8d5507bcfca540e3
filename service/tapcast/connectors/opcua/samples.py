"""Convert OPC UA data values to plain values with timestamps."""

import math
from typing import NamedTuple

from asyncua import ua

from tapcast.connectors.clock import from_datetime
from tapcast.connectors.opcua.session import is_good
from tapcast.connectors.spool import Value
from tapcast.schema.limits import MAX_CLOCK_LEAD, MAX_NAME_LENGTH


class Sample(NamedTuple):
    """One value of a tag. It is None unless its quality is good."""

    time: int  # by the source's clock
    tag: str
    value: Value
    received_at: int  # when the server received it, by the server's clock


def to_sample(tag: str, data: ua.DataValue, now: int) -> Sample:
    """Convert `data` to a sample. The server time `now` replaces a missing or invalid time."""
    received_at = _convert_timestamp(data.ServerTimestamp, now) or now
    value = _convert_value(data.to_python()) if is_good(data.StatusCode) else None
    return Sample(
        _convert_timestamp(data.SourceTimestamp, now) or received_at, tag, value, received_at
    )


def _convert_timestamp(timestamp: ua.DateTime | None, now: int) -> int | None:
    time = from_datetime(timestamp) if timestamp else 0
    return time if 0 < time <= now + MAX_CLOCK_LEAD else None


def _convert_value(value: object) -> Value:
    if isinstance(value, str):  # Tapcast parses it as a number or a label
        return value[: MAX_NAME_LENGTH + 1]
    return float(value) if isinstance(value, int | float) and math.isfinite(value) else None
