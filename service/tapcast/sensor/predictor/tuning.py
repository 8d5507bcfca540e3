"""Tuning runs: each takes a job with a copy of the window, and returns a `TuningCompleted`
event.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from tapcast.schema.events import ReplayedPrediction, TuningCompleted
from tapcast.schema.parameters import Parameters, SamplingPlan
from tapcast.schema.spec import Spec
from tapcast.schema.times import EARLIEST
from tapcast.sensor.predictor.replay import ReplayPolicy
from tapcast.sensor.predictor.training_set import Window
from tapcast_solvers.contract import SolverStats
from tapcast_solvers.samples import Layout
from tapcast_solvers.tuning.acceptance import Incumbent, Proposal, propose

_MIN_SAMPLES_TO_TUNE = 5

_ProposeFunction = Callable[..., Proposal[Any]]  # `propose`, or a caching wrapper


@dataclass(frozen=True)
class PlannedWindow:
    """A window, and the plan and layout that its samples follow."""

    plan: SamplingPlan
    layout: Layout
    window: Window
    held_out: Window | None = None  # a frozen model's later samples


@dataclass(frozen=True)
class SearchStart:
    """The incumbent parameters and the training windows for a search."""

    parameters: Parameters  # those in use, with the current lab delay
    delay_changed: bool
    current: PlannedWindow
    candidate: PlannedWindow | None  # None: only replay
    training_count: int
    requested: int | None


@dataclass(frozen=True)
class TuningJob:
    """All that one predictor's run needs, so that it can be sent to another process."""

    target: str
    revision: int
    spec: Spec
    search: SearchStart
    replay: ReplayPolicy
    unscored: list[tuple[int, str]]  # the results to replay
    at: int


def run_tuning(jobs: list[TuningJob], propose: _ProposeFunction = propose) -> list[TuningCompleted]:
    """Run `jobs`. This is slow, and needs no access to the sensor."""
    return [_run_job(job, propose) for job in jobs]


def _run_job(job: TuningJob, propose: _ProposeFunction) -> TuningCompleted:
    kind, search, converged = job.spec.model, job.search, True
    best, kind_parameters = search.current, search.parameters.to_kind_parameters(kind)
    new_parameters = search.parameters if search.delay_changed else None
    if (new := search.candidate) and len(new.window) >= _MIN_SAMPLES_TO_TUNE:
        # A model that lacks a label or an auxiliary target is replaced, whatever its score.
        has_incumbent = search.parameters.tuned and not new.plan.has_features_missing_from(
            best.plan
        )
        old = (
            Incumbent(kind_parameters, best.window.samples, best.layout) if has_incumbent else None
        )
        proposal = propose(kind, new.window.samples, new.layout, old)
        converged = proposal.converged
        if proposal.parameters is not None:
            best, kind_parameters = new, proposal.parameters
            new_parameters = Parameters.from_kind_parameters(new.plan, kind_parameters, tuned=True)
    until, reference_digest = job.unscored[-1][0] if job.unscored else EARLIEST, ""
    if job.replay.needs_full_replay(len(best.window)):
        job, reference_digest = replace(job, unscored=best.window.result_keys), best.window.digest
    replayed = _replay_window(job, kind_parameters, best) + _predict_held_out(
        job, kind_parameters, best
    )
    outcome = new_parameters, converged, search.training_count, search.requested, replayed, until
    return TuningCompleted(
        job.target, job.revision, kind.version, *outcome, job.at, job.spec.horizon, reference_digest
    )


def _replay_window(
    job: TuningJob, kind_parameters: Any, planned: PlannedWindow
) -> list[ReplayedPrediction]:
    window, keys, unscored = planned.window, planned.window.result_keys, set(job.unscored)
    rows = range(job.replay.get_first_index(len(keys)), len(keys))
    if (first := next((row for row in rows if keys[row] in unscored), None)) is None:
        return []
    values, variances = job.spec.model.forecast(
        kind_parameters, window.samples, planned.layout, len(keys) - first
    )
    return [
        ReplayedPrediction(*key, value, math.sqrt(variance))
        for key, value, variance in zip(
            keys[first:], values.tolist(), variances.tolist(), strict=True
        )
        if key in unscored and math.isfinite(value) and 0 < variance < math.inf
    ]


def _predict_held_out(
    job: TuningJob, kind_parameters: Any, planned: PlannedWindow
) -> list[ReplayedPrediction]:
    """Predict a frozen model's held-out results, which a replay of its window does not cover."""
    kind, training_samples, held_out = job.spec.model, planned.window.samples, planned.held_out
    if not (held_out and job.unscored and len(training_samples)):
        return []
    model = kind.create_model(
        kind.freeze(kind_parameters, training_samples, planned.layout), SolverStats()
    )
    model.sync_window(training_samples)
    estimates = map(model.predict, held_out.samples.x, held_out.samples.t.tolist(), strict=True)
    return [
        ReplayedPrediction(time, item_id, float(estimate.value), math.sqrt(estimate.variance))
        for time, item_id, estimate in zip(
            held_out.times.tolist(), held_out.ids, estimates, strict=True
        )
        if math.isfinite(estimate.value) and 0 < estimate.variance < math.inf
    ]
