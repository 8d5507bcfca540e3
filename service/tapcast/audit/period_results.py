"""Statistics of a period's lab results: accuracy, limit excursions and reference runs."""

import math
from array import array
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from tapcast.audit.averages import NO_PREDICTION
from tapcast.audit.period_availability import MAX_LISTED_ITEMS, Side, find_exceeded_limit
from tapcast.audit.results import get_invalid_flag, is_scored, is_usable
from tapcast.audit.score_text import format_score_summary
from tapcast.errors import BadInputError
from tapcast.schema.audit import ResultBody, ScoreBody
from tapcast.schema.prediction import Status, Verdict
from tapcast.schema.spec import TargetSpec
from tapcast.schema.times import format_time, parse_time
from tapcast.sensor.scoring.assessment import Baseline, PredictionPairs, assess_predictions
from tapcast.sensor.scoring.baselines import NAMES
from tapcast.sensor.scoring.significance import Gain
from tapcast_solvers import metrics

_NO_BASELINES = (math.nan,) * len(NAMES)


@dataclass(frozen=True)
class Accuracy:
    """The accuracy for one target at one horizon, compared with the best baseline."""

    horizon: str
    sentence: str
    scored: int
    replayed: int  # of those scored; the rest are live
    compared: int  # of those scored, the ones with a baseline on record
    left_out: dict[str, int]
    scores: metrics.Scores
    coverage: float | None
    baseline: Baseline | None
    gain: Gain | None
    verdict: Verdict


class ScoreAccumulator:
    """Accumulates one target's results, in time order, with their scored predictions."""

    def __init__(self) -> None:
        self._cells, self._replayed = array("d"), 0
        self._excluded_counts: Counter[str] = Counter()

    def add(self, result: ResultBody, score: ScoreBody | None) -> None:
        if score is None or not is_scored(result, score):
            self.exclude(_find_exclusion_reason(result, score) or "not_counted")
            return
        self._replayed += score["source"] != "live"
        self._cells.extend((result["value"], score["value"], score["lower"], score["upper"]))
        self._cells.extend(score.get("baselines") or _NO_BASELINES)

    def exclude(self, reason: str) -> None:
        self._excluded_counts[reason] += 1

    def compute_accuracy(self, subject: str, horizon: str, tolerance: float | None) -> Accuracy:
        pairs = PredictionPairs.from_array(np.frombuffer(self._cells))
        assessment = assess_predictions(pairs, tolerance)
        return Accuracy(
            horizon=horizon,
            sentence=format_score_summary(subject, assessment.scores.rmse, assessment.comparison)
            if len(pairs)
            else f"{subject} has no scored lab result in this period.",
            scored=len(pairs),
            replayed=self._replayed,
            compared=assessment.best.count,
            left_out=dict(self._excluded_counts),
            scores=assessment.scores,
            coverage=assessment.intervals.coverage,
            baseline=assessment.comparison.baseline,
            gain=assessment.comparison.gain,
            verdict=assessment.comparison.verdict,
        )


@dataclass(frozen=True)
class LabExcursion:
    """A lab result beyond a limit."""

    side: Side
    time: str
    id: str | None
    value: float


@dataclass
class LabExcursions:
    """How many of a period's `results` were beyond a limit, and the first of those."""

    results: int
    count: int
    items: list[LabExcursion]

    def add(self, result: ResultBody, spec: TargetSpec) -> None:
        if not is_usable(result):
            return
        self.results += 1
        if side := find_exceeded_limit(spec, result["value"]):
            self.count += 1
            if self.count <= MAX_LISTED_ITEMS:
                self.items.append(LabExcursion(side, result["time"], result["id"], result["value"]))


@dataclass(frozen=True)
class Run:
    """A lab result that was chosen as a reference, and its prediction."""

    id: str | None
    time: str
    reference: float
    predicted: float | None
    status: Status | None
    source: str | None
    left_out: str | None  # why the statistics could not use it


@dataclass(frozen=True)
class RunAudit:
    """Reference runs and their audit statistics, which need two runs and are no certification."""

    runs: list[Run]
    statistics: metrics.Audit | None


class ReferenceRuns:
    """Collects the results selected as reference runs, by id or by sample time."""

    def __init__(self, names: Sequence[str], zone: str | None) -> None:
        self._runs_by_name: dict[str, dict[str, Run]] = {name: {} for name in names}  # by target
        self._name_by_time: dict[str, str] = {}
        for name in names:
            with suppress(BadInputError):
                if ":" in name:  # or an id such as 20240105 would be a date too
                    self._name_by_time[format_time(parse_time(name, zone))] = name

    def add(self, result: ResultBody, score: ScoreBody | None) -> None:
        result_names = {result["id"], self._name_by_time.get(result["time"], "")}
        for name in self._runs_by_name.keys() & result_names:
            run_by_target, reason = self._runs_by_name[name], _find_exclusion_reason(result, score)
            run = Run(
                id=result["id"],
                time=result["time"],
                reference=result["value"],
                predicted=score["value"] if score else None,
                status=score["status"] if score else None,
                source=score["source"] if score else None,
                left_out=reason,
            )
            earlier = run_by_target.get(result["target"])
            if earlier and earlier.left_out != "withdrawn" and reason != "withdrawn":
                raise BadInputError(f"runs: {name!r:.60} names several lab results in this period")
            if not earlier or reason != "withdrawn":
                run_by_target[result["target"]] = run

    def compute_audit(self, target: str) -> RunAudit | None:
        if missing := [
            name for name, run_by_target in self._runs_by_name.items() if not run_by_target
        ]:
            raise BadInputError(
                f"runs: no lab result in this period has the id or time {missing[0]!r:.60}"
            )
        chosen = {
            run_by_target[target]
            for run_by_target in self._runs_by_name.values()
            if target in run_by_target
        }
        runs = sorted(chosen, key=lambda run: (parse_time(run.time), run.id or ""))
        used = np.array([(run.reference, run.predicted) for run in runs if not run.left_out])
        return RunAudit(runs, metrics.compute_audit(*used.reshape(-1, 2).T)) if runs else None


def _find_exclusion_reason(result: ResultBody, score: ScoreBody | None) -> str | None:
    return get_invalid_flag(result) or (None if score else NO_PREDICTION)
