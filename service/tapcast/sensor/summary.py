"""Builds a sensor's summary without running its models."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tapcast.schema.batch import NO_TIME
from tapcast.schema.censoring import format_result_value
from tapcast.schema.prediction import Prediction, Status
from tapcast.schema.reasons import Reason, ReasonCode
from tapcast.schema.times import format_duration, format_time
from tapcast.sensor.etags import compute_result_etag
from tapcast.sensor.predictor.predictor import Predictor, TargetHealth
from tapcast.sensor.registry.predictor_set import PredictorSet
from tapcast.sensor.scoring.skill import Skill
from tapcast.sensor.timeseries.history import History
from tapcast.sensor.timeseries.rows import RowKey

_MAX_LISTED_PENDING_RESULTS = 100


@dataclass(frozen=True)
class Counts:
    """Counts of the data that a sensor has received."""

    readings: int
    lab_results: int
    waiting: int
    window: int  # of the target with the most samples


@dataclass(frozen=True)
class InputHealth:
    """One input's newest value, and what is wrong with it."""

    value: float | str | None  # the last good one; a category's may be text
    time: str | None  # of the last report
    in_model: bool
    problems: list[ReasonCode]


@dataclass(frozen=True)
class Health:
    """The newest prediction's status, and the state of each input and target."""

    status: Status
    reasons: list[Reason]
    last_reading_time: str | None
    inputs: dict[str, InputHealth]
    targets: dict[str, TargetHealth]


@dataclass(frozen=True)
class WaitingResult:
    """A lab result whose readings have not come."""

    id: str | None
    time: str | None
    values: dict[str, float | str]  # text if censored
    ambiguous: bool  # its id was reused and no new reading arrived in time
    etags: dict[str, str] = field(default_factory=dict)  # by target


@dataclass(frozen=True)
class ExclusionSummary:
    """An exclusion in force."""

    id: str
    input: str | None
    start: str
    end: str | None
    note: str


@dataclass(frozen=True)
class HorizonSummary:
    """Each target's scores and training data summary at one horizon."""

    horizon: str
    skill: dict[str, Skill]
    targets: dict[str, TargetHealth]


@dataclass(frozen=True)
class Summary:
    """A sensor's description."""

    name: str
    spec: dict[str, Any]
    model_version: str
    counts: Counts
    skill: dict[str, Skill]
    tuning: bool
    health: Health
    waiting: list[WaitingResult]  # the newest of them
    exclusions: list[ExclusionSummary]
    horizons: list[HorizonSummary] = field(
        default_factory=list, kw_only=True
    )  # empty with one horizon
    etag: str = field(default="", kw_only=True)


def summarise(
    live: PredictorSet, latest: Prediction, now: int, *, tuning: bool, etag: str
) -> Summary:
    history, spec = live.history, live.spec
    predictors, latest_time = live.get_at_horizon(spec.horizon), history.readings.latest_time
    targets = {name: item.get_health() for name, item in predictors.items()}
    waiting = _collect_pending_results(history, predictors)
    ambiguous = {(NO_TIME, item) for item in history.results.find_ambiguous_ids(history.readings)}
    totals = history.readings.count, history.results.count
    return Summary(
        latest.sensor,
        spec.to_json(),
        latest.model_version,
        Counts(*totals, len(waiting), max(target.window for target in targets.values())),
        {name: item.get_skill() for name, item in predictors.items()},
        tuning,
        Health(
            latest.status,
            latest.reasons,
            None if latest_time is None else format_time(latest_time),
            _summarise_inputs(history, predictors, now),
            targets,
        ),
        [
            WaitingResult(
                item_id or None,
                None if time == NO_TIME else format_time(time),
                values,
                (time, item_id) in ambiguous,
                {
                    name: compute_result_etag(name, time, item_id, value)
                    for name, value in values.items()
                },
            )
            for (time, item_id), values in list(waiting.items())[-_MAX_LISTED_PENDING_RESULTS:]
        ],
        [
            ExclusionSummary(
                item.id,
                item.input,
                format_time(item.start),
                None if item.end is None else format_time(item.end),
                item.note,
            )
            for item in history.exclusions.values()
        ],
        horizons=[
            _summarise_horizon(horizon, live.get_at_horizon(horizon))
            for horizon in spec.horizons
            if len(spec.horizons) > 1
        ],
        etag=etag,
    )


def _summarise_horizon(horizon: int, predictors: Mapping[str, Predictor]) -> HorizonSummary:
    return HorizonSummary(
        format_duration(horizon),
        {name: predictor.get_skill() for name, predictor in predictors.items()},
        {name: predictor.get_health() for name, predictor in predictors.items()},
    )


def _collect_pending_results(
    history: History, predictors: Mapping[str, Predictor]
) -> dict[RowKey, dict[str, float | str]]:
    waiting: dict[RowKey, dict[str, float | str]] = {}
    untimed = history.results.get_pending()
    for name, predictor in predictors.items():
        values = untimed.select_columns((name,))[:, 0].tolist()
        by_id = {
            (NO_TIME, item_id): value for item_id, value in zip(untimed.ids, values, strict=True)
        }
        for key, value in (predictor.get_pending_results() | by_id).items():
            if value == value:
                table = history.results.untimed if key[0] == NO_TIME else history.results.rows
                qualifier = table.get_qualifier(key, name)
                waiting.setdefault(key, {})[name] = format_result_value(value, qualifier)
    return waiting


def _summarise_inputs(
    history: History, predictors: Mapping[str, Predictor], now: int
) -> dict[str, InputHealth]:
    readings = history.readings
    plans = [predictor.parameters.plan for predictor in predictors.values() if predictor.parameters]
    used = {name for plan in plans for name in plan.inputs}
    problems: dict[str | None, dict[ReasonCode, None]] = {}
    for predictor in predictors.values():
        for reason in predictor.list_input_faults(now):
            problems.setdefault(reason.input, {})[reason.code] = None
    health = {}
    for name, (value, time) in readings.get_latest_values().items():
        formatted_time = None if time is None else format_time(time)
        health[name] = InputHealth(value, formatted_time, name in used, [*problems.get(name, ())])
    return health
