"""The predictions that a sensor made for each lab result of a replay."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tapcast.schema.batch import Batch
from tapcast.schema.prediction import Prediction, Status
from tapcast.schema.reasons import ReasonCode
from tapcast.sensor.scoring import baselines
from tapcast.sensor.scoring.assessment import PredictionPairs
from tapcast.sensor.scoring.current_results import CurrentResults
from tapcast.sensor.scoring.score_history import ResultValidity
from tapcast_solvers.samples import Bools, Floats, Ints


@dataclass(frozen=True)
class Trace:
    """One entry for each lab result of a target, in time order. NaN where there was no value."""

    target: str
    result_indices: Ints  # rows of the dataset's results
    times: Ints
    ids: list[str]
    actual: Floats
    predicted: Floats
    lower: Floats
    upper: Floats
    baselines: Floats  # (results, baselines.NAMES)
    statuses: list[Status]
    reasons: list[list[tuple[ReasonCode, str | None]]]  # each with its input
    validities: list[ResultValidity]  # as classified by the sensor

    @classmethod
    def create_empty(cls, results: Batch, target: str) -> Self:
        values = results.select_columns((target,))[:, 0]
        result_indices = np.flatnonzero(np.isfinite(values))
        count = len(result_indices)
        ids = [results.ids[result_index] for result_index in result_indices.tolist()]
        predicted, lower, upper = np.full((3, count), np.nan)
        baseline_values = np.full((count, len(baselines.NAMES)), np.nan)
        result_fields = (
            target,
            result_indices,
            results.times[result_indices],
            ids,
            values[result_indices],
        )
        return cls(
            *result_fields,
            predicted,
            lower,
            upper,
            baseline_values,
            ["bad"] * count,
            [[]] * count,
            ["unfit"] * count,
        )

    @property
    def last(self) -> Floats:
        """The latest result that was available for each prediction."""
        return self.baselines[:, baselines.LAST]

    @property
    def counted(self) -> Bools:
        return np.array([validity == "counted" for validity in self.validities], np.bool_)

    @property
    def pairs(self) -> PredictionPairs:
        return PredictionPairs(self.actual, self.predicted, self.lower, self.upper, self.baselines)

    def record_prediction(self, result_index: int, prediction: Prediction) -> None:
        row = int(self.result_indices.searchsorted(result_index))
        if row < len(self.result_indices) and self.result_indices[row] == result_index:
            target_prediction = prediction.targets[self.target]
            self.predicted[row], self.lower[row] = target_prediction.value, target_prediction.lower
            self.upper[row], self.statuses[row] = target_prediction.upper, target_prediction.status
            target_reasons = [
                reason for reason in prediction.reasons if reason.target in (None, self.target)
            ]
            self.reasons[row] = [(reason.code, reason.input) for reason in target_reasons]

    def record_validities(self, results: CurrentResults, rows: range) -> None:
        for row in rows:
            self.validities[row] = results.classify_result(int(self.times[row]), self.ids[row])[0]
