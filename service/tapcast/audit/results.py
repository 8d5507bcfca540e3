"""Lab results joined to the predictions that they were scored against, and which of them count."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, cast

from tapcast.audit.records import read_records
from tapcast.audit.validity import ResultValidity
from tapcast.schema.audit import (
    RESULT,
    SCORE,
    Predicted,
    Record,
    ResultBody,
    SampleFields,
    ScoreBody,
    is_suspect,
)
from tapcast.schema.censoring import format_result_value
from tapcast.sensor.etags import compute_result_etag
from tapcast.store.base import Store

type ScoresByHorizon = dict[str | None, ScoreBody]  # None is the first horizon

_SCORE_ONLY_KEYS = (*SampleFields.__required_keys__, "scored", "cause", "available_until")


class LabResult(ResultBody):
    """One target's lab result, with the prediction that it was scored against."""

    suspect: bool
    scored: bool
    predicted: Predicted | None
    gross: bool
    etag: str


def compute_record_etag(time: int, result: ResultBody) -> str:
    stored_value = format_result_value(float(result["value"]), result.get("qualifier"))
    value = None if result["withdrawn"] else stored_value
    return compute_result_etag(result["target"], time, result["id"] or "", value)


def get_invalid_flag(result: ResultBody) -> Literal["withdrawn", "out_of_range"] | None:
    """Return the flag that currently invalidates `result`, or None. Gross errors are valid."""
    if result["withdrawn"]:
        return "withdrawn"
    return "out_of_range" if result["out_of_range"] else None


def is_usable(result: ResultBody) -> bool:
    """Return True if `result` counts in means, trends and limit checks."""
    return get_invalid_flag(result) is None


def is_scored(result: ResultBody, score: ScoreBody) -> bool:
    """Return True if the pair counts in accuracy statistics."""
    return is_usable(result) and score.get("scored", True)


@dataclass(slots=True)
class JoinedResult:
    """A lab result, with its score at each horizon that has one, both in their current state."""

    time: int
    result: ResultBody
    scores: ScoresByHorizon
    is_gross: bool

    def to_lab_result(self, horizon: str | None = None) -> LabResult:
        """Convert to the API type at `horizon`, which is None for the first."""
        result, is_gross = self.result, self.is_gross
        suspect, scored, predicted = is_gross, False, None
        if score := self.scores.get(horizon):
            suspect |= is_suspect(result["value"], score["value"], score["lower"], score["upper"])
            scored, predicted = is_scored(result, score), _to_predicted(score)
        return {
            **result,
            "qualifier": result.get("qualifier"),
            "reporting_limit": result.get("reporting_limit"),
            "suspect": suspect,
            "scored": scored,
            "predicted": predicted,
            "gross": is_gross,
            "etag": compute_record_etag(self.time, result),
        }


def read_results(store: Store, name: str, start: int, end: int) -> Iterator[Record[ResultBody]]:
    """Yield the result records in [`start`, `end`), oldest first."""
    return drop_collapsed(read_records(store, name, RESULT, start, end))


def drop_collapsed(results: Iterable[Record[ResultBody]]) -> Iterator[Record[ResultBody]]:
    """Yield `results` without those later identified as repeats of one value."""
    return (record for record in results if not record.body.get("collapsed"))


def read_joined_results(
    store: Store, name: str, validity: ResultValidity, start: int, end: int
) -> Iterator[JoinedResult]:
    """Yield the results in [`start`, `end`) with their scores, oldest first."""
    results = read_results(store, name, start, end)
    return join_scores(results, read_records(store, name, SCORE, start, end), validity)


def join_scores(
    results: Iterable[Record[ResultBody]],
    scores: Iterator[Record[ScoreBody]],
    validity: ResultValidity,
) -> Iterator[JoinedResult]:
    """Merge-join `results` and `scores` on time, id and target. Both must be oldest first."""
    score, time = next(scores, None), None
    scores_by_sample: dict[tuple[str | None, str], ScoresByHorizon] = {}  # of those at `time`
    for record in results:
        if record.time != time:
            time, scores_by_sample = record.time, {}
            while score is not None and score.time <= time:
                if score.time == time:
                    body = score.body
                    sample_scores = scores_by_sample.setdefault((body["id"], body["target"]), {})
                    sample_scores[body.get("horizon")] = validity.update_score(score.time, body)
                score = next(scores, None)
        sample = record.body["id"], record.body["target"]
        yield JoinedResult(
            record.time,
            validity.update_result(record.body),
            scores_by_sample.get(sample, {}),
            validity.is_gross(record.time, record.body),
        )


def _to_predicted(score: ScoreBody) -> Predicted:
    fields = dict(score)
    for key in _SCORE_ONLY_KEYS:
        fields.pop(key, None)
    return cast(Predicted, fields)
