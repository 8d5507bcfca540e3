"""Metrics for one model, target and horizon. All can be recomputed from the `--out` rows."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from tapcast.audit.score_text import format_score_summary
from tapcast.backtesting.replay import ReplayResult
from tapcast.backtesting.validation import select_validation
from tapcast.schema.prediction import Verdict
from tapcast.sensor.modes import select_mode
from tapcast.sensor.scoring.assessment import Assessment, Baseline, assess_predictions
from tapcast.sensor.scoring.significance import Gain
from tapcast_solvers import metrics
from tapcast_solvers.contract import SolverStats


@dataclass(frozen=True)
class TargetResult:
    """An entry of `results` in `--json`. With `freeze_after`, it covers only later results."""

    model: str
    target: str
    horizon: str
    results: int
    withheld: int  # results for which the service would have had no value
    left_out: dict[str, int]  # results that do not count, by cause
    tolerance: float
    scores: metrics.Scores
    last: metrics.Scores  # of repeating the last known result, on the same rows
    baseline: Baseline | None
    gain: Gain | None
    verdict: Verdict
    intervals: metrics.IntervalScores
    statuses: dict[str, int]
    reasons: dict[str, int]
    reason_inputs: dict[str, dict[str, int]]  # for each reason, the inputs that it named
    solver: SolverStats
    sizes: dict[str, int]
    sentence: str


@dataclass(frozen=True)
class EvaluatedReplay:
    """A replay with its assessment and summary for one target."""

    replay: ReplayResult
    assessment: Assessment
    result: TargetResult


def evaluate_replay(
    replay: ReplayResult, target: str, horizon: str, subject: str
) -> EvaluatedReplay:
    """Score `target` in `replay`. `horizon` is display text; `subject` starts the summary."""
    spec, trace = replay.spec, replay.traces[target]
    rows = np.flatnonzero(replay.get_evaluated_mask(target)).tolist()
    tolerance = _resolve_tolerance(replay, target)
    pairs = trace.pairs[replay.get_scored_mask(target)]
    assessment = assess_predictions(pairs, tolerance, select_mode(spec).baselines.compute_margin)
    reasons = [trace.reasons[row] for row in rows]
    inputs: dict[str, dict[str, int]] = defaultdict(dict)
    for (code, name), count in Counter(reason for row in reasons for reason in row).most_common():
        if name is not None:
            inputs[code][name] = count
    caveat = select_validation(spec).format_caveat(spec, target, assessment.scores.count)
    result = TargetResult(
        model=spec.model.name,
        target=target,
        horizon=horizon,
        results=len(rows),
        withheld=int(np.isnan(trace.predicted[rows]).sum()),
        left_out=_count_exclusions(replay, target, rows),
        tolerance=tolerance,
        scores=assessment.scores,
        last=assessment.last,
        baseline=assessment.comparison.baseline,
        gain=assessment.comparison.gain,
        verdict=assessment.comparison.verdict,
        intervals=assessment.intervals,
        statuses=dict(Counter(trace.statuses[row] for row in rows)),
        reasons=dict(Counter(code for row in reasons for code in dict(row)).most_common()),
        reason_inputs=dict(inputs),
        solver=replay.solver[target],
        sizes=replay.sizes[target],
        sentence=format_score_summary(
            subject, assessment.scores.rmse, assessment.comparison, caveat
        ),
    )
    return EvaluatedReplay(replay, assessment, result)


def _resolve_tolerance(replay: ReplayResult, target: str) -> float:
    """Return the spec's tolerance, or a round number near the RMS change between results."""
    if spec_tolerance := replay.spec.targets[target].tolerance:
        return spec_tolerance
    trace = replay.traces[target]
    changes = np.diff(trace.actual[trace.counted])
    if not changes.any():
        return 1.0
    change = 1.25 * float(np.sqrt(np.mean(changes**2)))
    decade = math.floor(math.log10(change))
    return max(size for lead in (1, 2, 5) if (size := float(f"{lead}e{decade}")) <= change * 1.001)


def _count_exclusions(replay: ReplayResult, target: str, rows: list[int]) -> dict[str, int]:
    trace, (low, high) = replay.traces[target], replay.spec.targets[target].valid_range

    def classify_exclusion(row: int) -> str:
        if trace.validities[row] == "unconfirmed":
            return "unconfirmed"
        return "stopped" if low <= trace.actual[row] <= high else "out_of_range"

    return dict(
        Counter(classify_exclusion(row) for row in rows if trace.validities[row] != "counted")
    )
