"""One target's recorded predictions and lab results, downsampled by min/max for plotting."""

from dataclasses import dataclass
from operator import attrgetter

from tapcast.audit.effective_intervals import iter_effective_intervals
from tapcast.audit.predictions import PredictionHistory, get_valid_interval
from tapcast.audit.results import LabResult, is_usable
from tapcast.schema.prediction import Status
from tapcast.schema.times import format_time, parse_time


@dataclass(frozen=True)
class TrendPrediction:
    """A prediction as issued. `joined` is false after an outage or a `bad` prediction."""

    time: str
    value: float
    lower: float
    upper: float
    status: Status
    joined: bool


@dataclass(frozen=True)
class TrendResult:
    """A lab result that is neither withdrawn nor out of range."""

    time: str
    id: str | None
    value: float
    suspect: bool


@dataclass(frozen=True)
class Trend:
    """Points to plot. If `thinned`, each time bucket has only its minimum and maximum."""

    predictions: list[TrendPrediction]
    results: list[TrendResult]
    thinned: bool
    stands_until: str | None  # when the last prediction expires


type _PredictionFields = tuple[float, float, Status]  # lower, upper, status


@dataclass(frozen=True)
class _Point[Fields]:
    time: int
    value: float
    segment: int  # number of line breaks before this point
    fields: Fields


class _DownsampledSeries[Fields]:
    """Keeps all points up to `max_points`, and beyond that each time bucket's extremes."""

    def __init__(self, start: int, end: int, max_points: int) -> None:
        self._start, self._max_points = start, max_points
        self._bucket_width = (end - start) // (max_points // 2) + 1
        self._buckets: dict[int, list[_Point[Fields]]] = {}
        self._count = 0

    @property
    def is_downsampled(self) -> bool:
        return self._count > self._max_points

    def add(self, point: _Point[Fields]) -> None:
        self._count += 1
        bucket_index = (point.time - self._start) // self._bucket_width
        self._buckets.setdefault(bucket_index, []).append(point)
        if self.is_downsampled:
            self._buckets[bucket_index] = _find_extremes(self._buckets[bucket_index])

    def get_points(self) -> list[_Point[Fields]]:
        buckets = (
            _find_extremes(bucket) if self.is_downsampled else bucket
            for bucket in self._buckets.values()
        )
        return sorted((point for bucket in buckets for point in bucket), key=attrgetter("time"))


def _find_extremes[Fields](points: list[_Point[Fields]]) -> list[_Point[Fields]]:
    low, high = (select(points, key=attrgetter("value")) for select in (min, max))
    return [low] if low is high else [low, high]


def _compute_upper_quartile(gaps: list[int]) -> int:
    """Return the upper quartile of `gaps`.

    Sample times are irregular, so using the median would break the line at every longer gap.
    """
    return sorted(gaps)[3 * (len(gaps) - 1) // 4]


def build_trend(
    history: PredictionHistory, target: str, start: int, end: int, max_points: int
) -> Trend:
    """Return up to `max_points` predictions, and as many lab results, in [`start`, `end`)."""
    prediction_series = _DownsampledSeries[_PredictionFields](start, end, max_points)
    result_series = _DownsampledSeries[LabResult](start, end, max_points)
    segment, valid_until = 0, None
    for group, until in iter_effective_intervals(history, start, _compute_upper_quartile):
        if group.time >= end:
            break
        for item in group.items:
            for result in item["results"]:
                time = parse_time(result["time"])
                if is_usable(result) and result["target"] == target and start <= time < end:
                    result_series.add(_Point(time, result["value"], 0, result))
            if (predicted := item["targets"].get(target)) is None:
                continue
            if (interval := get_valid_interval(predicted)) is None:
                valid_until = None
                continue
            segment += valid_until is None or valid_until < group.time
            valid_until = until
            if group.time >= start:
                value, lower, upper = interval
                fields = lower, upper, predicted["status"]
                prediction_series.add(_Point(group.time, value, segment, fields))
    points = prediction_series.get_points()
    segments = [None, *(point.segment for point in points)]
    return Trend(
        [
            _to_trend_prediction(point, point.segment == segment)
            for point, segment in zip(points, segments, strict=False)
        ],
        [_to_trend_result(point) for point in result_series.get_points()],
        prediction_series.is_downsampled or result_series.is_downsampled,
        None if valid_until is None else format_time(valid_until),
    )


def _to_trend_prediction(point: _Point[_PredictionFields], joined: bool) -> TrendPrediction:
    return TrendPrediction(format_time(point.time), point.value, *point.fields, joined)


def _to_trend_result(point: _Point[LabResult]) -> TrendResult:
    fields = point.fields
    return TrendResult(fields["time"], fields["id"], point.value, fields["suspect"])
