"""Metrics for a set of predictions, shared by live sensors, backtests and reports."""

from dataclasses import dataclass

import numpy as np

from tapcast.schema.prediction import Verdict
from tapcast.sensor.scoring import baselines
from tapcast.sensor.scoring.significance import (
    Gain,
    MarginFunction,
    classify_gain,
    compute_autocorrelated_margin,
    compute_gain,
)
from tapcast_solvers import metrics
from tapcast_solvers.samples import Bools, Floats, Ints

_ROUNDING_TOLERANCE = (
    1e-6  # of the largest result; a smaller error is the solver's, not the model's
)


@dataclass(frozen=True)
class PredictionPairs:
    """Lab results in time order, each with its prediction and its baselines."""

    actual: Floats
    predicted: Floats
    lower: Floats
    upper: Floats
    baselines: Floats  # (results, baselines.NAMES); NaN where no result was known

    @classmethod
    def from_array(cls, cells: Floats) -> PredictionPairs:
        """Build from rows of (actual, predicted, lower, upper, *baselines), flat or 2-D."""
        table = cells.reshape(-1, 4 + len(baselines.NAMES))
        return cls(table[:, 0], table[:, 1], table[:, 2], table[:, 3], table[:, 4:])

    def __len__(self) -> int:
        return len(self.actual)

    def __getitem__(self, selection: slice | Ints | Bools) -> PredictionPairs:
        return PredictionPairs(*(array[selection] for array in vars(self).values()))

    @property
    def last(self) -> Floats:
        return self.baselines[:, baselines.LAST]


@dataclass(frozen=True)
class Baseline:
    """The best simple baseline on some results."""

    name: baselines.BaselineName
    rmse: float


@dataclass(frozen=True)
class Comparison:
    """Predictions against the best baseline. With no baseline or few results there is no gain."""

    column: int  # of `PredictionPairs.baselines`
    baseline: Baseline | None
    gain: Gain | None
    verdict: Verdict


@dataclass(frozen=True)
class Assessment:
    """Model and baseline metrics, computed on the same lab results."""

    scores: metrics.Scores
    intervals: metrics.IntervalScores
    last: metrics.Scores  # of repeating the last result
    best: metrics.Scores  # of the best baseline
    comparison: Comparison

    @property
    def baselines(self) -> dict[baselines.BaselineName, metrics.Scores]:
        """The metrics of the last-result baseline and the best baseline, where they have any
        results.
        """
        rows = {baselines.NAMES[baselines.LAST]: self.last}
        rows[baselines.NAMES[self.comparison.column]] = self.best
        return {name: scores for name, scores in rows.items() if scores.count}


def compare_with_baseline(
    pairs: PredictionPairs, compute_margin: MarginFunction = compute_autocorrelated_margin
) -> Comparison:
    column = baselines.find_best_baseline(pairs.actual, pairs.baselines)
    has_baseline = ~np.isnan(pairs.baselines[:, column])
    if not has_baseline.any():
        return Comparison(column, None, None, classify_gain(None))
    actual, baseline_values = pairs.actual[has_baseline], pairs.baselines[has_baseline, column]
    errors = np.array([pairs.predicted[has_baseline], baseline_values]) - actual
    errors[np.abs(errors) <= _ROUNDING_TOLERANCE * np.abs(actual).max()] = 0
    improvement = compute_gain(errors[0], errors[1], compute_margin)
    baseline = Baseline(baselines.NAMES[column], metrics.compute_rmse(actual, baseline_values))
    return Comparison(column, baseline, improvement, classify_gain(improvement))


def assess_predictions(
    pairs: PredictionPairs,
    tolerance: float | None,
    compute_margin: MarginFunction = compute_autocorrelated_margin,
) -> Assessment:
    def score(predicted: Floats) -> metrics.Scores:
        return metrics.score_predictions(pairs.actual, predicted, pairs.last, tolerance)

    comparison = compare_with_baseline(pairs, compute_margin)
    return Assessment(
        score(pairs.predicted),
        metrics.score_intervals(pairs.actual, pairs.lower, pairs.upper),
        score(pairs.last),
        score(pairs.baselines[:, comparison.column]),
        comparison,
    )
