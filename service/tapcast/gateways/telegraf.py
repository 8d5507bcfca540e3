"""Telegraf's JSON serializer, batched or not:

{"metrics": [{"name": "opcua", "tags": {}, "fields": {"temp": 1.5}, "timestamp": 1767225600}]}
"""

import re

from tapcast.errors import BadInputError
from tapcast.gateways import line_protocol
from tapcast.gateways.measurements import MeasurementConverter
from tapcast.gateways.payload import check_count, read_json
from tapcast.gateways.points import (
    NANOSECONDS,
    ParserOptions,
    Points,
    Precision,
    Time,
    try_parse_timestamp,
)
from tapcast.schema.times import LATEST

# A measurement may start with a bracket too, as in `[plc]furnace`.
_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*+(?:{|\[\s*+[]{])")


def parse_payload(body: bytes, options: ParserOptions) -> Points:
    if not _JSON_START.match(body):  # Telegraf sends line protocol unless it is told otherwise
        return line_protocol.parse_payload(body, options)
    message = read_json(body, errors="replace")
    if isinstance(message, dict):
        message = [message] if "fields" in message else message.get("metrics")
    if not isinstance(message, list):
        raise BadInputError('a Telegraf message is an object with "metrics" or with "fields"')
    check_count(len(message), "metrics")
    measurements = MeasurementConverter(options)
    previous_timestamp: object = None
    time: Time = options.now
    for index, metric in enumerate(message):
        if not (
            isinstance(metric, dict)
            and isinstance(fields := metric.get("fields"), dict)
            and isinstance(labels := metric.get("tags") or {}, dict)
            and isinstance(name := metric.get("name", ""), str)
        ):
            measurements.points.reject(index, "bad_item", "a metric has a name, tags and fields")
            continue
        if (raw_timestamp := metric.get("timestamp")) != previous_timestamp:
            unit = options.precision or _infer_time_unit(raw_timestamp)
            previous_timestamp = raw_timestamp
            time = (
                options.now if raw_timestamp is None else try_parse_timestamp(raw_timestamp, unit)
            )
        pairs = tuple(zip(labels, map(str, labels.values()), strict=True))
        measurements.add_measurement(index, name, pairs, fields, time)
    return measurements.points


def _infer_time_unit(timestamp: object) -> Precision:
    """Infer the unit from the magnitude, as `json_timestamp_units` is not in the payload."""
    if not isinstance(timestamp, int | float):
        return "s"
    return next(
        (unit for unit, size in NANOSECONDS.items() if timestamp * size < LATEST * 1000), "ns"
    )
