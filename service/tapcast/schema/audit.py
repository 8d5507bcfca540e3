"""The audit record's entries, and the type of each kind's body.

Bodies are TypedDicts because they are stored and served as JSON, key for key: a `NotRequired` key
that a record lacks is absent from responses too. They also define the OpenAPI schemas.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from pydantic import GetPydanticSchema, with_config
from pydantic.json_schema import SkipJsonSchema

from tapcast.schema.censoring import Qualifier
from tapcast.schema.events import Event
from tapcast.schema.prediction import Status, TargetPrediction
from tapcast.schema.reasons import Reason
from tapcast.schema.times import format_duration, format_time

Json = dict[str, Any]
Source = Literal["live", "replay"]
UnscoredCause = Literal["gross", "stopped", "other"]


def _use_schema_of(source_type: type) -> GetPydanticSchema:
    """Return an annotation for the JSON form of `source_type`, which OpenAPI then refers to."""
    return GetPydanticSchema(lambda _, handler: handler.generate_schema(source_type))


class ReasonFields(TypedDict):
    """The keys of a serialised `Reason` that queries read."""

    code: str
    target: str | None


class EstimateFields(TypedDict):
    """The keys of a serialised `TargetPrediction` or `TargetForecast` that queries read."""

    value: float | None
    lower: float | None
    upper: float | None
    status: Status
    probability_below: NotRequired[float | None]
    probability_above: NotRequired[float | None]
    forecast: NotRequired[list[HorizonFields]]


class HorizonFields(EstimateFields):
    """The keys of a serialised `HorizonPrediction` that queries read."""

    horizon: str
    for_time: str | None
    reasons: list[ReasonFields]


class PredictionFields(TypedDict):
    """The keys that a prediction record shares with a history item."""

    sensor: str
    id: str | None
    time: str | None
    for_time: str
    reasons: list[Annotated[ReasonFields, _use_schema_of(Reason)]]
    targets: dict[str, Annotated[EstimateFields, _use_schema_of(TargetPrediction)]]


class PredictionBody(PredictionFields):
    """A serialised `Prediction`, as issued."""

    model_version: str
    status: Status
    issued_at: str
    source: Source


class AuthorFields(TypedDict, total=False):
    """The keys that `Author.attach_to` adds."""

    by: str
    note: str


class SampleFields(TypedDict):
    """The keys that identify one target of one sample."""

    id: str | None
    time: str
    target: str


class ResultBody(SampleFields, AuthorFields):
    """One target's lab result, in its current state."""

    value: float
    received_at: str
    withdrawn: bool
    out_of_range: bool
    # Of a censored result such as "<0.1", whose `value` is the number that is learnt and scored.
    qualifier: NotRequired[Qualifier | None]
    reporting_limit: NotRequired[float | None]
    # Withdrawn as a polled repeat of one value. No response includes such a result.
    collapsed: NotRequired[SkipJsonSchema[bool]]


class Predicted(TypedDict):
    """The prediction that a lab result was scored against."""

    value: float
    lower: float
    upper: float
    status: Status
    last: float | None
    baselines: NotRequired[list[float]]  # in the order of the CSV's columns
    for_time: str
    issued_at: str
    source: Source
    model_version: str
    horizon: NotRequired[str]  # absent for the first horizon


class ScoreBody(SampleFields, Predicted):
    """One predictor's prediction for a lab result."""

    # Whether the result counted when this was written; default True. `ResultValidity` updates it.
    scored: NotRequired[bool]
    cause: NotRequired[UnscoredCause]  # present if `scored` is False
    available_until: NotRequired[int]  # sample time of the latest result in the baselines


@with_config(extra="allow")
class Change(AuthorFields):
    """A change to a sensor. Its other keys depend on `change`."""

    at: str
    change: str
    spec: NotRequired[Json]


class ModelRecord(TypedDict):
    """The spec and parameters behind a model version."""

    model_version: str
    adopted_at: str
    spec: Json
    parameters: Json
    training: NotRequired[dict[str, str]]  # a frozen model's sample digests, by predictor label
    kind_version: NotRequired[int]  # default 1


class Activation(AuthorFields):
    """The time at which a model version began to serve."""

    at: str
    model_version: str


class RecordKind[Body](str):
    """The stored name of a kind of record. `Body` is the type of that kind's bodies."""

    __slots__ = ()


PREDICTION = RecordKind[PredictionBody]("prediction")
RESULT = RecordKind[ResultBody]("result")
SCORE = RecordKind[ScoreBody]("score")
CHANGE = RecordKind[Change]("change")
# The key selects the body: a version name has a `ModelRecord`, or see the prefixes below.
MODEL = RecordKind[Any]("model")
SERVED_KEY = "served:"  # an `Activation`
TRAINING_KEY = "training:"  # a frozen version's `FrozenSamples`


@dataclass(frozen=True, slots=True)
class Record[Body]:
    """An entry of the audit record. A later one with the same kind, time and key replaces it."""

    kind: RecordKind[Body]
    time: int
    key: str
    body: Body


def select_records[Body](
    records: Iterable[Record[Any]], kind: RecordKind[Body]
) -> Iterator[Record[Body]]:
    return (record for record in records if record.kind == kind)


@dataclass(frozen=True)
class Author:
    """The author of a change, their free-text note, and the etags of the state that they read."""

    by: str = ""
    note: str = ""
    if_match: tuple[str, ...] = ()  # a precondition of the change; it is not recorded

    def __bool__(self) -> bool:
        return bool(self.by or self.note)

    def attach_to(self, record: Record[Any]) -> Record[Any]:
        """Return `record` with `by` and `note` added if it is a change, result or served-version
        record.
        """
        if record.kind not in (CHANGE, RESULT) and not record.key.startswith(SERVED_KEY):
            return record
        body = dict(record.body)
        if self.note and body.get("note"):  # an exclusion has a note of its own
            body["exclusion_note"] = body["note"]
        fields = {"by": self.by, "note": self.note}
        return replace(record, body=body | {key: text for key, text in fields.items() if text})


NO_AUTHOR = Author()


@dataclass
class Changes:
    """The events of one write and their audit records, which are stored together."""

    events: list[Event] = field(default_factory=list)
    records: list[Record[Any]] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.events)


def format_sample_key(item_id: str, target: str) -> str:
    """Return the key of a result or score record. The length prefix makes it unambiguous."""
    return f"{len(item_id)}:{item_id}:{target}"


def build_result_record(
    target: str, time: int, item_id: str, value: float, at: int, *, valid: bool, withdrawn: bool
) -> Record[ResultBody]:
    body: ResultBody = {
        "id": item_id or None,
        "time": format_time(time),
        "target": target,
        "value": value,
        "received_at": format_time(at),
        "withdrawn": withdrawn,
        "out_of_range": not valid,
    }
    return Record(RESULT, time, format_sample_key(item_id, target), body)


def add_score_horizon(score: Record[ScoreBody], horizon: int) -> Record[ScoreBody]:
    """Return a copy of `score` with `horizon` in its key and body, for horizons after the first."""
    horizon_text = format_duration(horizon)
    body: ScoreBody = {**score.body, "horizon": horizon_text}
    return Record(SCORE, score.time, f"+{horizon_text}:{score.key}", body)


def is_suspect(actual: float, value: float, lower: float, upper: float) -> bool:
    """Return True if `actual` is far outside the interval, or looks like a misplaced
    decimal point.
    """
    scaled_error = (actual - value) / max(
        upper - value if actual > value else value - lower, 1e-300
    )
    is_decimal_shift = (
        any(lower <= actual * factor <= upper for factor in (10, 0.1)) and actual * lower > 0
    )
    return abs(scaled_error) > 3 or (is_decimal_shift and abs(scaled_error) > 1.25)
