"""Paired comparison of a challenger's and the live model's predictions for the same lab results."""

import bisect
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tapcast.schema.audit import SCORE, Record, ScoreBody, select_records
from tapcast.schema.prediction import Verdict
from tapcast.schema.spec import format_predictor_label
from tapcast.schema.times import parse_duration
from tapcast.sensor.scoring.current_results import CurrentResults
from tapcast.sensor.scoring.significance import Gain, classify_gain, compute_gain
from tapcast.sensor.timeseries.history import History
from tapcast_solvers import metrics
from tapcast_solvers.samples import Floats

MAX_PAIRS = 2_000  # for each target and horizon
BYTES_PER_PAIR = 400
_PLANNED_PAIRS = 200  # at which the interval is least widened
_MIN_WIDENING = 1.05
_LATE_WIDENING = 0.4  # added to its square each time that the pairs grow by a factor of e

IntervalEstimate = tuple[float, float, float]  # value, lower, upper


@dataclass(frozen=True, slots=True)
class PredictionPair:
    time: int
    id: str
    live: IntervalEstimate
    challenger: IntervalEstimate | None  # None: the challenger had no value


@dataclass(frozen=True)
class IssuedAccuracy:
    """Accuracy metrics of one model's issued predictions."""

    rmse: float | None = None
    mae: float | None = None
    bias: float | None = None
    coverage: float | None = None


@dataclass(frozen=True)
class PairedScores:
    """The challenger against the live model, on the results that both predicted."""

    pairs: int
    unanswered: int  # results that only the live model had predicted
    live: IssuedAccuracy
    challenger: IssuedAccuracy
    gain: Gain | None
    verdict: Verdict


@dataclass
class ChallengerComparison:
    """Paired predictions by predictor label. Actual values are looked up when scoring."""

    started_at: int
    pairs: dict[str, list[PredictionPair]] = field(default_factory=dict)

    def add_pairs(self, challenger_records: list[Record[Any]], live: list[Record[Any]]) -> None:
        """Pair the live score records that one event produced for each model."""
        challenger_by_key = {
            (candidate.time, candidate.key): candidate
            for candidate in _select_live_scores(challenger_records)
        }
        for record in _select_live_scores(live):
            body, other = record.body, challenger_by_key.get((record.time, record.key))
            horizon_text = body.get("horizon")
            label = (
                format_predictor_label(body["target"], parse_duration(horizon_text))
                if horizon_text
                else body["target"]
            )
            pairs, item_id = self.pairs.setdefault(label, []), body["id"] or ""
            index = bisect.bisect_left(pairs, (record.time, item_id), key=_get_pair_key)
            is_paired = index < len(pairs) and _get_pair_key(pairs[index]) == (record.time, item_id)
            if not is_paired and (other or index):
                estimate = _get_interval_estimate(other) if other else None
                pairs.insert(
                    index,
                    PredictionPair(record.time, item_id, _get_interval_estimate(record), estimate),
                )
                del pairs[:-MAX_PAIRS]

    def compute_scores(self, label: str, target: str, history: History) -> PairedScores:
        pairs = self.pairs.get(label, [])
        results = CurrentResults.from_history(history, target)
        current_results = (results.classify_result(pair.time, pair.id) for pair in pairs)
        actual = np.array(
            [value if validity == "counted" else np.nan for validity, value in current_results]
        )
        valid = ~np.isnan(actual)
        both = valid & np.array([pair.challenger is not None for pair in pairs], np.bool_)
        estimates = [
            (pair.live, pair.challenger)
            for pair, is_paired in zip(pairs, both, strict=True)
            if is_paired
        ]
        live, challenger = np.array(estimates, np.float64).reshape(-1, 2, 3).transpose(1, 2, 0)
        actual = actual[both]
        improvement = compute_sequential_gain(challenger[0] - actual, live[0] - actual)
        totals = len(actual), int(np.count_nonzero(valid & ~both))
        return PairedScores(
            *totals,
            compute_accuracy(actual, *live),
            compute_accuracy(actual, *challenger),
            improvement,
            classify_gain(improvement),
        )


def compute_sequential_gain(errors: Floats, reference: Floats) -> Gain | None:
    """Return the gain, with its interval widened for sequential testing after every result.

    The interval starts wide, like the O'Brien-Fleming boundary, and widens slowly again after
    `_PLANNED_PAIRS`.
    """
    if (improvement := compute_gain(errors, reference)) is None:
        return None
    fraction = len(errors) / _PLANNED_PAIRS
    widening = _MIN_WIDENING * math.sqrt(
        1 / fraction if fraction < 1 else 1 + _LATE_WIDENING * math.log(fraction)
    )
    ratio = 1 - improvement.value  # the interval is symmetric in log(ratio)
    ends = (
        1 - ratio * ((1 - end) / ratio) ** widening
        for end in (improvement.lower, improvement.upper)
    )
    return Gain(improvement.value, *ends)


def compute_accuracy(actual: Floats, value: Floats, lower: Floats, upper: Floats) -> IssuedAccuracy:
    if not len(actual):
        return IssuedAccuracy()
    scores = metrics.score_predictions(actual, value, value)
    coverage = metrics.score_intervals(actual, lower, upper).coverage
    return IssuedAccuracy(scores.rmse, scores.mae, scores.bias, coverage)


def _select_live_scores(records: list[Record[Any]]) -> list[Record[ScoreBody]]:
    return [score for score in select_records(records, SCORE) if score.body["source"] == "live"]


def _get_interval_estimate(record: Record[ScoreBody]) -> IntervalEstimate:
    return record.body["value"], record.body["lower"], record.body["upper"]


def _get_pair_key(pair: PredictionPair) -> tuple[int, str]:
    return pair.time, pair.id
