"""One target's pending predictions and scored results."""

import bisect
import math
from dataclasses import dataclass, field
from typing import Literal

from tapcast.schema.audit import SCORE, Record, ScoreBody, format_sample_key
from tapcast.schema.limits import MAX_WINDOW
from tapcast.schema.prediction import Status
from tapcast.schema.times import EARLIEST, format_time
from tapcast.sensor.scoring.baselines import LAST

# Validity of a scored result. `unfit` is out of range, excluded, withdrawn or during a stop.
ResultValidity = Literal["counted", "unconfirmed", "unfit"]

MAX_SCORES = 500  # scores that can still be recomputed after a correction or withdrawal
# newer results that may precede a late one before its prediction is dropped
_MAX_LATE_RESULTS = 200
_MAX_PENDING = 4_000  # predictions; beyond this, older ones are subsampled
_RECENT_PENDING_COUNT = 1_000  # latest predictions, never subsampled


@dataclass(frozen=True, slots=True)
class IssuedPrediction:
    """A prediction issued for one target and time."""

    time: int
    id: str
    value: float
    lower: float
    upper: float
    predictive_std: float
    available_until: int  # sample time of the latest result available when predicting
    status: Status
    model_version: str
    issued_at: int
    source: Literal["live", "replay"]


@dataclass(frozen=True, slots=True)
class Score:
    """A lab result, and the prediction that it is scored against."""

    time: int
    id: str
    actual: float
    issued: IssuedPrediction
    calibrates: bool = False  # whether it is used for interval calibration
    validity: ResultValidity = "counted"
    baselines: tuple[float, ...] = ()  # one for each of baselines.NAMES, if any result was known

    @property
    def last(self) -> float | None:
        """The current value of the latest result that was available when the prediction was
        made.
        """
        return self.baselines[LAST] if self.baselines else None

    def is_equivalent(self, other: Score) -> bool:
        """Return True if `other` has the same validity and, within rounding, the same baselines."""
        return (
            self.validity == other.validity
            and len(self.baselines) == len(other.baselines)
            and all(map(math.isclose, self.baselines, other.baselines, strict=True))
        )


@dataclass
class ScoreHistory:
    """Predictions that await their result, and the newest scores."""

    pending: list[IssuedPrediction] = field(default_factory=list)  # by time
    scores: list[Score] = field(default_factory=list)  # by sample time, counted or not
    delays: list[int] = field(default_factory=list)  # of live results
    unscored: list[tuple[int, str]] = field(default_factory=list)  # with no prediction, by time
    recorded_until: int = EARLIEST  # an earlier model's scores stay in the audit record

    @property
    def scored_until(self) -> int:
        """The newest sample time that this model or an earlier one has scored."""
        return max([self.recorded_until, *(score.time for score in self.scores[-1:])])

    def add_pending(self, issued: IssuedPrediction) -> None:
        bisect.insort(self.pending, issued, key=_get_time)
        if len(self.pending) > _MAX_PENDING:
            old, latest_time = self.pending[:-_RECENT_PENDING_COUNT], self.pending[-1].time
            # Subsample on a logarithmic age scale.
            spaced = {
                int(128 * math.log(latest_time - prediction.time + 1)): prediction
                for prediction in old
            }
            self.pending[:-_RECENT_PENDING_COUNT] = list(spaced.values())[-_MAX_PENDING // 2 :]

    def find_prediction(self, time: int, item_id: str, max_age: int) -> IssuedPrediction | None:
        """Return the latest prediction within `max_age` before `time`. Ties prefer `item_id`."""
        stop = bisect.bisect_right(self.pending, time, key=_get_time)
        if not stop or time - self.pending[stop - 1].time > max_age:
            return None
        same_time = self.pending[bisect.bisect_left(self.pending, time, key=_get_time) : stop]
        id_matches = (issued for issued in reversed(same_time) if issued.id == item_id)
        return next(id_matches, self.pending[stop - 1])

    def add_score(self, score: Score, delay: int | None) -> None:
        bisect.insort(self.scores, score, key=_get_time)
        if len(self.scores) > _MAX_LATE_RESULTS:
            oldest = self.scores[-_MAX_LATE_RESULTS].issued.time
            del self.pending[: bisect.bisect_left(self.pending, oldest, key=_get_time)]
        if delay is not None:
            self.delays[:] = [*self.delays[-_MAX_LATE_RESULTS:], delay]

    def find_score_index(self, time: int) -> int:
        """Return the index of the first score at or after `time`."""
        return bisect.bisect_left(self.scores, time, key=_get_time)

    def has_scored(self, time: int, item_id: str) -> bool:
        same_time = self.scores[self.find_score_index(time) : self.find_score_index(time + 1)]
        return any(score.id == item_id for score in same_time)

    def add_unscored(self, keys: list[tuple[int, str]]) -> None:
        """Record the `keys` of results that had no prediction, for a replay to score."""
        if keys:
            self.unscored = sorted(self.unscored + keys)[-MAX_WINDOW:]


def _get_time(item: IssuedPrediction | Score) -> int:
    return item.time


def build_score_record(target: str, score: Score) -> Record[ScoreBody]:
    issued = score.issued
    body: ScoreBody = {
        "id": score.id or None,
        "time": format_time(score.time),
        "target": target,
        "value": issued.value,
        "lower": issued.lower,
        "upper": issued.upper,
        "status": issued.status,
        "last": score.last,
        "baselines": list(score.baselines),
        "scored": score.validity == "counted",
        "available_until": issued.available_until,
        "for_time": format_time(issued.time),
        "issued_at": format_time(issued.issued_at),
        "source": issued.source,
        "model_version": issued.model_version,
    }
    return Record(SCORE, score.time, format_sample_key(score.id, target), body)
