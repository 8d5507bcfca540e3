"""A predictor's rolling metrics, as reported in the sensor summary."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tapcast.schema.prediction import Verdict
from tapcast.sensor.scoring.assessment import Baseline, PredictionPairs, assess_predictions
from tapcast.sensor.scoring.baselines import NAMES, Baselines
from tapcast.sensor.scoring.score_history import Score
from tapcast.sensor.scoring.significance import Gain
from tapcast_solvers.samples import Floats

SKILL_WINDOW = 200  # results
_NO_BASELINES = (math.nan,) * len(NAMES)


@dataclass(frozen=True)
class Skill:
    """Metrics over the latest scored results, compared with the best simple baseline."""

    scored: int
    live: int  # the rest are replayed history
    left_out: int = 0  # of the same period: out of range, unconfirmed, excluded or from a stop
    rmse: float | None = None
    mae: float | None = None
    bias: float | None = None  # predicted less actual
    hit_rate: float | None = None
    coverage: float | None = None
    last_rmse: float | None = None
    skill: float | None = None  # 1 - MSE / MSE of the last result
    baseline: Baseline | None = None
    gain: Gain | None = None  # against the baseline
    verdict: Verdict = "level"


def to_score_array(scores: Sequence[Score]) -> Floats:
    """Return one row per score, in the layout that `PredictionPairs.from_array` expects."""
    rows = [
        (score.actual, score.issued.value, score.issued.lower, score.issued.upper)
        + (score.baselines or _NO_BASELINES)
        for score in scores
    ]
    return np.array(rows, np.float64).reshape(len(rows), 4 + len(NAMES))


def compute_skill(
    scores: Sequence[Score], baselines: Baselines, tolerance: float | None, excluded_count: int
) -> Skill:
    pairs = PredictionPairs.from_array(to_score_array(scores))
    pairs = replace(pairs, baselines=baselines.evaluate(pairs.actual, pairs.baselines))
    assessment = assess_predictions(pairs, tolerance, baselines.compute_margin)
    return Skill(
        scored=len(scores),
        live=sum(score.issued.source == "live" for score in scores),
        left_out=excluded_count,
        rmse=assessment.scores.rmse,
        mae=assessment.scores.mae,
        bias=assessment.scores.bias,
        hit_rate=assessment.scores.hit_rate,
        coverage=assessment.intervals.coverage,
        last_rmse=assessment.last.rmse,
        skill=assessment.scores.skill,
        baseline=assessment.comparison.baseline,
        gain=assessment.comparison.gain,
        verdict=assessment.comparison.verdict,
    )
