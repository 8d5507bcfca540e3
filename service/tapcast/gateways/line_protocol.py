r"""InfluxDB line protocol:

opcua,id=ns\=2;s\=BF1.T blast_temp=1180.5,Quality="OK (0x0)" 1767225600000000000

Written here because line-protocol-parser 2.0.1, the library for it, crashes the process on some
malformed lines. The patterns are possessive, so they take linear time on any text.
"""

import re
from collections.abc import Iterator

from tapcast.errors import BadInputError
from tapcast.gateways.measurements import Labels, MeasurementConverter
from tapcast.gateways.payload import MAX_VALUES, check_count
from tapcast.gateways.points import ParserOptions, Points, Time, try_parse_timestamp
from tapcast.schema.times import DAY

_MAX_LINE_LENGTH = 250_000  # characters
# a current time in another unit, read as ns, is below this
_MIN_NANOSECOND_TIME = 30 * DAY

# Outside a string, a backslash escapes only a space, a comma or `=`, and never another backslash.
_NAME = r"(?:[^ ,\n\\]++|\\[ ,=]?+)++"
_KEY = r"(?:[^ ,=\n\\]++|\\[ ,=]?+)++"
_VALUE = r'"(?:[^"\\]++|\\[\s\S])*+"|[^\s,"]++'
_PAIR = rf"{_KEY}=(?:{_VALUE})"
_LINE = re.compile(
    rf"[^\S\n]*+({_NAME}(?:,{_KEY}={_NAME})*+) ++({_PAIR}(?:,{_PAIR})*+)"
    r"(?: ++(-?[0-9]{1,19}))?+[^\S\n]*+"
)
_FIELD = re.compile(rf"({_KEY})=({_VALUE})")
_PART = re.compile(_NAME)
_LABEL = re.compile(rf"({_KEY})=(.*)")
_INTEGER = re.compile(r"-?[0-9]{1,20}[iu]")
_ESCAPE = re.compile(r"\\([ ,=])")
_STRING_ESCAPE = re.compile(r'\\(["\\])')
_BOOLEANS = dict.fromkeys(("t", "T", "true", "True", "TRUE"), True)
_BOOLEANS |= dict.fromkeys(("f", "F", "false", "False", "FALSE"), False)


def parse_payload(body: bytes, options: ParserOptions) -> Points:
    check_count(body.count(b"\n", 0, -1) + 1, "lines")
    check_count(body.count(b","), "values", MAX_VALUES)
    measurements = MeasurementConverter(options)
    parsed_keys: dict[str, tuple[str, Labels]] = {}
    previous_timestamp = None
    time: Time = options.now
    for index, line in _iter_lines(body.decode("utf-8-sig", "replace"), measurements.points):
        series_key, fields, raw_timestamp = line.groups()
        if raw_timestamp != previous_timestamp:
            previous_timestamp, time = raw_timestamp, _parse_timestamp(raw_timestamp, options)
        if series_key not in parsed_keys:
            parsed_keys[series_key] = _parse_series_key(series_key)
        measurements.add_measurement(index, *parsed_keys[series_key], _parse_fields(fields), time)
    return measurements.points


def _iter_lines(text: str, points: Points) -> Iterator[tuple[int, re.Match[str]]]:
    """Yield the index and match of each valid line. Quoted strings may contain newlines."""
    next_offset = consumed = scanned = 0  # offsets in `text`
    for index, line in enumerate(text.split("\n")):
        start, next_offset = next_offset, next_offset + len(line) + 1
        if start < consumed or line.lstrip()[:1] in ("", "#"):
            continue
        # Text already scanned after a stray quote is matched line by line, to keep linear time.
        match = _LINE.match(text, start, next_offset - 1 if start < scanned else len(text))
        end = match.end() if match else start
        scanned = max(scanned, end)
        if not match or text[end : end + 1] not in ("", "\n"):
            points.reject(index, "bad_item", f"{line.strip()[:60]!r} is not line protocol")
            continue
        consumed = end
        if end - start > _MAX_LINE_LENGTH:
            points.reject(
                index, "too_many", f"a line may have at most {_MAX_LINE_LENGTH:,} characters"
            )
        else:
            yield index, match


def _parse_timestamp(raw_timestamp: str | None, options: ParserOptions) -> Time:
    if raw_timestamp is None:
        return options.now
    time = try_parse_timestamp(int(raw_timestamp), options.precision or "ns")
    if options.precision is None and isinstance(time, int) and 0 < time < _MIN_NANOSECOND_TIME:
        return BadInputError(
            f"time: {raw_timestamp} ns is in January 1970; give its unit with ?precision="
        )
    return time


def _parse_series_key(text: str) -> tuple[str, Labels]:
    name, *labels = _PART.findall(text)
    pairs = (_LABEL.findall(label)[0] for label in labels)
    return _decode_escapes(name), tuple(
        (_decode_escapes(key), _decode_escapes(value)) for key, value in pairs
    )


def _parse_fields(text: str) -> dict[str, object]:
    fields: dict[str, object] = {}
    for key, value in _FIELD.findall(text):
        if "\\" in key:
            key = _decode_escapes(key)
        if value[0] == '"':
            fields[key] = _STRING_ESCAPE.sub(r"\1", value[1:-1]) if "\\" in value else value[1:-1]
        else:
            try:
                fields[key] = float(value)
            except ValueError:
                is_integer = _INTEGER.fullmatch(value)
                fields[key] = int(value[:-1]) if is_integer else _BOOLEANS.get(value, value)
    return fields


def _decode_escapes(text: str) -> str:
    return _ESCAPE.sub(r"\1", text)
