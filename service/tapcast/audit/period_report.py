"""A live sensor's statistics for a period, streamed from its audit record."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

from tapcast.audit.averages import Period, PeriodMeans
from tapcast.audit.effective_intervals import iter_effective_intervals
from tapcast.audit.model_versions import find_model_record
from tapcast.audit.period_availability import Availability, AvailabilityAccumulator, Excursions
from tapcast.audit.period_boundaries import make_standard_time_locator
from tapcast.audit.period_changes import PeriodChanges, summarize_changes
from tapcast.audit.period_results import (
    Accuracy,
    LabExcursions,
    ReferenceRuns,
    RunAudit,
    ScoreAccumulator,
)
from tapcast.audit.predictions import PredictionHistory
from tapcast.audit.results import read_joined_results
from tapcast.audit.validity import ResultValidity
from tapcast.errors import BadInputError, NotFoundError
from tapcast.schema.spec import Spec
from tapcast.schema.times import DAY, HOUR, format_duration, format_time, parse_duration
from tapcast.store.base import OPEN_START, Store

MAX_PERIOD = 366 * DAY
MAX_RUNS = 200
OTHER_HORIZON = "other_horizon"  # exclusion reason: predicted at an earlier spec's horizon
_DEFAULT_PERIOD = 31 * DAY  # maximum length when no start is given


@dataclass(frozen=True)
class BeyondLimits:
    """Predicted and measured excursions beyond the current spec's limits."""

    limit_low: float | None
    limit_high: float | None
    predicted: Excursions
    lab: LabExcursions


@dataclass(frozen=True)
class TargetReport:
    """One target's statistics at the first horizon; `accuracy` has an entry per horizon."""

    unit: str | None
    tolerance: float | None
    availability: Availability
    beyond_limits: BeyondLimits
    accuracy: list[Accuracy]
    audit: RunAudit | None


@dataclass(frozen=True)
class PeriodReport:
    """All that is reported of a sensor from `time` to `until`."""

    sensor: str
    time: str
    until: str
    made_at: str
    timezone: str | None
    record_begins: str | None
    record_ends: str | None
    targets: dict[str, TargetReport]
    hours: list[Period]  # as `…/history?average=1h` gives them
    changes: PeriodChanges


def build_period_report(
    store: Store,
    name: str,
    spec: Spec,
    validity: ResultValidity,
    requested_range: tuple[int, int],
    now: int,
    runs: Sequence[str],
) -> PeriodReport:
    """Build the report for `requested_range`, either end of which may be open. This blocks."""
    if len(runs) > MAX_RUNS:
        raise BadInputError(f"runs: must have at most {MAX_RUNS} entries, got {len(runs)}")
    history = PredictionHistory(store, name, validity)
    extent = history.find_time_range()
    start, end = _resolve_time_range(*requested_range, extent, now)
    references = ReferenceRuns(runs, spec.timezone)
    lab = {target: LabExcursions(0, 0, []) for target in spec.targets}
    scores = {
        target: {horizon: ScoreAccumulator() for horizon in spec.horizons}
        for target in spec.targets
    }
    later_horizons = {horizon: format_duration(horizon) for horizon in spec.horizons[1:]}
    get_first_horizon = cache(partial(_find_first_horizon, store, name, spec.horizon))
    for joined in read_joined_results(store, name, validity, start, end):
        result, first_score = joined.result, joined.scores.get(None)
        if (target := result["target"]) not in scores:
            continue
        lab[target].add(result, spec.targets[target])
        references.add(result, first_score)
        # First-horizon scores do not record their horizon, so look it up by model version.
        if first_score and get_first_horizon(first_score["model_version"]) != spec.horizon:
            scores[target][spec.horizon].exclude(OTHER_HORIZON)
        else:
            scores[target][spec.horizon].add(result, first_score)
        for horizon, horizon_text in later_horizons.items():
            scores[target][horizon].add(result, joined.scores.get(horizon_text))
    audits = {target: references.compute_audit(target) for target in spec.targets}
    accumulators, hours = _accumulate_time_statistics(history, spec, start, end)
    targets = {
        target: TargetReport(
            target_spec.unit,
            target_spec.tolerance,
            accumulators[target].compute_availability(),
            BeyondLimits(
                target_spec.limit_low,
                target_spec.limit_high,
                accumulators[target].excursions,
                lab[target],
            ),
            _compute_accuracies(target, target_spec.tolerance, scores[target]),
            audits[target],
        )
        for target, target_spec in spec.targets.items()
    }
    return PeriodReport(
        sensor=name,
        time=format_time(start),
        until=format_time(end),
        made_at=format_time(now),
        timezone=spec.timezone,
        record_begins=format_time(extent[0]) if extent else None,
        record_ends=format_time(extent[1]) if extent else None,
        targets=targets,
        hours=hours,
        changes=summarize_changes(store, name, start, end),
    )


def _compute_accuracies(
    target: str, tolerance: float | None, scores_by_horizon: dict[int, ScoreAccumulator]
) -> list[Accuracy]:
    accuracies = []
    for horizon, scores in scores_by_horizon.items():
        horizon_text = format_duration(horizon)
        subject = f"{target}, {horizon_text} ahead," if horizon else target
        accuracies.append(scores.compute_accuracy(subject, horizon_text, tolerance))
    return accuracies


def _find_first_horizon(store: Store, name: str, current_horizon: int, version: str) -> int:
    try:
        horizons = find_model_record(store, name, version)["spec"]["horizon"]
    except NotFoundError:
        return current_horizon
    return parse_duration(horizons[0] if isinstance(horizons, list) else horizons)


def _resolve_time_range(
    start: int, end: int, extent: tuple[int, int] | None, now: int
) -> tuple[int, int]:
    """Resolve open ends and validate the period. It ends by `now`: the future is not downtime."""
    if start == OPEN_START:
        start = _choose_default_start(min(end, now), extent)
    if start >= end:
        raise BadInputError("from: must be before to")
    if start >= now:
        raise BadInputError("from: must be in the past")
    end = min(end, now)
    if end - start > MAX_PERIOD:
        raise BadInputError(f"from, to: a report covers at most {MAX_PERIOD // DAY} days")
    return start, end


def _choose_default_start(end: int, extent: tuple[int, int] | None) -> int:
    """Return the start of the last 31 days on record before `end`.

    If that is over MAX_PERIOD before `end`, or there is no record, return 31 days before `end`.
    """
    if extent and extent[0] < end:
        start = max(extent[0], min(extent[1] + 1, end) - _DEFAULT_PERIOD)
        if end - start <= MAX_PERIOD:
            return start
    return end - _DEFAULT_PERIOD


def _accumulate_time_statistics(
    history: PredictionHistory, spec: Spec, start: int, end: int
) -> tuple[dict[str, AvailabilityAccumulator], list[Period]]:
    hourly = make_standard_time_locator(HOUR, spec.timezone)
    hours = range(hourly(start)[0], hourly(end - 1)[1], HOUR)
    means = PeriodMeans(spec, hourly)
    accumulators = {
        target: AvailabilityAccumulator(target, target_spec, start, end)
        for target, target_spec in spec.targets.items()
    }
    for group, until in iter_effective_intervals(history, hours.start):
        if group.time >= hours.stop:
            break
        means.add(group, until)
        for accumulator in accumulators.values():
            accumulator.add(group, until)
    return accumulators, [means.close_period(hour) for hour in hours]
