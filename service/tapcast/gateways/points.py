"""The output of all gateway parsers: values by tag and time, with bad quality marked."""

from dataclasses import dataclass, field
from typing import Literal

from tapcast.errors import BadInputError
from tapcast.gateways.node_field_cache import NodeFieldCache
from tapcast.gateways.payload import check_count
from tapcast.gateways.quality import Scheme, is_good
from tapcast.schema.batch import BAD, Rejection, RejectionCode
from tapcast.schema.items import find_value_error
from tapcast.schema.labels import find_label_error
from tapcast.schema.limits import MAX_CLOCK_LEAD, MAX_MAGNITUDE
from tapcast.schema.times import EARLIEST, LATEST, parse_time

Precision = Literal["s", "ms", "us", "ns"]
NANOSECONDS: dict[Precision, int] = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
UNTIMED = 0  # the time of a value that its source never read, as Kepware writes it

# A time in microseconds, or the error from parsing it.
Time = int | BadInputError

_REPLACEMENT_CHARACTER = "\ufffd"  # stands for bytes that were not UTF-8


@dataclass(frozen=True)
class ParserOptions:
    """Parser inputs that are not part of the payload."""

    now: int  # for points that have no time
    quality: Scheme = "auto"
    precision: Precision | None = None
    source: str = ""
    field_cache: NodeFieldCache = field(default_factory=NodeFieldCache)


class Points:
    """Parallel lists with one entry per value. A series is one instrument, with its tags."""

    def __init__(self, options: ParserOptions) -> None:
        self._scheme = options.quality
        self._good_text = object()  # caches the source's text for good quality
        self.tags: list[tuple[str, ...]] = []  # of each series, simplest first
        self.series: list[int] = []
        self.times: list[int] = []  # UNTIMED only for a value that is BAD
        self.values: list[float] = []
        self.indices: list[int] = []  # each value's item or line in the payload
        # By value index: why it is BAD although not flagged. Reported only if a sensor uses it.
        self.faults: dict[int, str] = {}
        self.texts: dict[int, str] = {}  # of those, texts that are valid category labels
        self.rejected: list[Rejection] = []
        self.published_at: int | None = None  # if the payload has a timestamp
        self._now = options.now
        self._encoding_errors: dict[int, str] = {}  # the series with a tag that was not UTF-8

    @property
    def sent_at(self) -> int:
        """When the source was last known to be alive. For a backlog, its latest timestamp."""
        if self.published_at is not None:
            return self.published_at
        latest = self._now + MAX_CLOCK_LEAD
        return max(filter(latest.__ge__, self.times), default=UNTIMED) or self._now

    def add_series(self, tags: tuple[str, ...]) -> int:
        if invalid_tag := next((tag for tag in tags if _REPLACEMENT_CHARACTER in tag), None):
            self._encoding_errors[len(self.tags)] = (
                f"{invalid_tag!r:.60} is not UTF-8; send tags in UTF-8"
            )
        self.tags.append(tags)
        check_count(len(self.tags), "different tags")
        return len(self.tags) - 1

    def reject(self, index: int, code: RejectionCode, reason: str) -> None:
        """Record the rejection of item `index`, once however many values it has."""
        if not self.rejected or self.rejected[-1].index != index:
            self.rejected.append(Rejection(index, code, reason))

    def add(self, index: int, series: int, time: Time, value: object, quality: object) -> None:
        if series in self._encoding_errors:  # different tags could decode to the same text
            self.reject(index, "bad_item", self._encoding_errors[series])
            return
        good = quality is True or quality == self._good_text
        if not (good and type(value) is float and abs(value) <= MAX_MAGNITUDE):
            value = self._validate_value(value, quality)
        if isinstance(time, BadInputError):
            if value != BAD:
                self.reject(index, "bad_time", f"{self.tags[series][0][:60]}: {time}")
                return
            self.texts.pop(len(self.values), None)
            time = UNTIMED  # keep the failure, although its timestamp is invalid
        elif time == UNTIMED and value != BAD:
            time = self.published_at or self._now
        self.series.append(series)
        self.times.append(time)
        self.values.append(value)
        self.indices.append(index)

    def _validate_value(self, value: object, quality: object) -> float:
        good = self._scheme == "none" or is_good(quality, self._scheme)
        if good and isinstance(quality, str):
            self._good_text = quality
        if good is None:
            self.faults[len(self.values)] = (
                f"quality {quality!r:.40} is unclear, so the value is taken as bad; "
                "name its scheme with ?quality=boolean, opc-da, opc-ua, ignition or hj212"
            )
        if not good or value is None:
            return BAD
        number = _coerce_number(value)
        if fault := find_value_error(number):
            self.faults[len(self.values)] = fault
            if (
                isinstance(value, str)
                and not find_label_error(value)
                and _REPLACEMENT_CHARACTER not in value
            ):
                self.texts[len(self.values)] = value
            return BAD
        return float(number)  # type: ignore[arg-type]


def _coerce_number(value: object) -> object:
    """Convert a boolean or a numeric string to float. Return other values unchanged."""
    if isinstance(value, bool) or (isinstance(value, str) and "_" not in value):
        try:
            return float(value)
        except ValueError:
            pass
    return value


def try_parse_timestamp(timestamp: object, unit: Precision) -> Time:
    """Parse a count of `unit` since 1970, or RFC 3339 text. Errors are returned, not raised."""
    try:
        return _to_microseconds(timestamp, unit)
    except BadInputError as error:
        return error.with_traceback(None)


def _to_microseconds(timestamp: object, unit: Precision) -> int:
    if isinstance(timestamp, str):
        if not (timestamp.isdecimal() and len(timestamp) < 20):
            return parse_time(timestamp)
        timestamp = int(timestamp)
    if isinstance(timestamp, bool) or not isinstance(timestamp, int | float):
        raise BadInputError(f"time: {timestamp!r:.40} is not a timestamp")
    nanoseconds = timestamp * NANOSECONDS[unit]
    if not EARLIEST * 1000 <= nanoseconds <= LATEST * 1000:
        raise BadInputError(
            f"time: {timestamp!r:.40} {unit} is not between the years 1900 and 2200"
        )
    return nanoseconds // 1000 if isinstance(nanoseconds, int) else round(nanoseconds / 1000)
