"""Per-sensor metrics, rebuilt at each scrape so that a deleted sensor's series disappear."""

from collections.abc import Iterator
from itertools import product
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from tapcast.api.alarm_metrics import ALARM_FAMILIES, Sample, iter_alarm_samples
from tapcast.runtime.activity import ItemKind
from tapcast.runtime.runtime import Runtime
from tapcast.runtime.views import SensorView
from tapcast.schema.prediction import (
    STATUSES,
    HorizonPrediction,
    Prediction,
    TargetForecast,
    TargetPrediction,
    Verdict,
)
from tapcast.schema.times import SECOND, parse_time
from tapcast.sensor.scoring.skill import Skill
from tapcast.sensor.summary import Summary

_TARGET = ("target",)
_HORIZON = ("target", "horizon")
_OUTCOMES = ("accepted", "corrected", "duplicate", "waiting", "rejected")
_FAMILIES: dict[str, tuple[tuple[str, ...], str]] = {
    "sensor_damaged": ((), "1 if the sensor's stored data cannot be read"),
    "items_total": (("kind", "outcome"), "Readings and lab results, by write outcome"),
    "rejected_items_total": (("kind", "reason"), "Items rejected in whole or in part"),
    "waiting_results": ((), "Lab results that wait for their readings"),
    "tuning": ((), "1 while a tuning run is due or under way"),
    "last_reading_age_seconds": ((), "Age of the latest reading"),
    "last_result_age_seconds": (_TARGET, "Age of the latest lab result's sample"),
    "result_interval_seconds": (
        _TARGET,
        "Typical interval between lab results, if more are expected",
    ),
    "lab_delay_seconds": (_TARGET, "Time from a sample to its result, as the model assumes"),
    "prediction": (_TARGET, "Latest predicted value, in the target's unit"),
    "prediction_lower": (_TARGET, "Lower end of the 90% interval"),
    "prediction_upper": (_TARGET, "Upper end of the 90% interval"),
    "prediction_status": ((*_TARGET, "status"), "1 for the latest prediction's status"),
    "prediction_reasons": (("reason",), "Status reasons of the latest prediction"),
    "last_result": (_TARGET, "Latest lab result, in the target's unit"),
    "window_samples": (_TARGET, "Samples in the training window"),
    "scored_results": (_TARGET, "Lab results in the rolling scores"),
    "rmse": (_TARGET, "Rolling RMSE, in the target's unit"),
    "last_result_rmse": (_TARGET, "Rolling RMSE of repeating the last result"),
    "hit_rate_ratio": (_TARGET, "Rolling fraction of predictions within the tolerance"),
    "coverage_ratio": (_TARGET, "Rolling fraction of results inside the interval"),
    "skill_ratio": (_TARGET, "1 - MSE / MSE of repeating the last result"),
    "forecast": (_HORIZON, "Latest predicted value at each of several horizons"),
    "forecast_lower": (_HORIZON, "Lower end of the horizon's 90% interval"),
    "forecast_upper": (_HORIZON, "Upper end of the horizon's 90% interval"),
    "forecast_status": ((*_HORIZON, "status"), "1 for the status at the horizon"),
    "forecast_scored_results": (_HORIZON, "Lab results in the horizon's rolling scores"),
    "forecast_rmse": (_HORIZON, "Rolling RMSE at the horizon, in the target's unit"),
    "forecast_coverage_ratio": (
        _HORIZON,
        "Rolling fraction of results inside the horizon's interval",
    ),
    "forecast_gain_ratio": (_HORIZON, "Rolling gain at the horizon over the best simple baseline"),
    "forecast_verdict": (
        (*_HORIZON, "verdict"),
        "1 for the horizon's verdict against the best simple baseline",
    ),
    "left_out_results": (_TARGET, "Lab results of that period that are excluded from the scores"),
    "baseline_rmse": (_TARGET, "Rolling RMSE of the best simple baseline"),
    "gain_ratio": (_TARGET, "1 - RMSE / RMSE of the best simple baseline"),
    "gain_lower_ratio": (_TARGET, "Lower end of the gain's interval"),
    "gain_upper_ratio": (_TARGET, "Upper end of the gain's interval"),
    "verdict": ((*_TARGET, "verdict"), "1 for the verdict against the best simple baseline"),
    **ALARM_FAMILIES,
    "solves_total": (_TARGET, "Queries solved"),
    "minres_iterations_total": (_TARGET, "MINRES iterations"),
    "minres_residual_ratio": (_TARGET, "Relative residual of the latest solve"),
    "solver_fallbacks_total": (_TARGET, "Solves that fell back to Cholesky"),
    "kkt_updates_total": (_TARGET, "Incremental updates of the KKT system"),
    "kkt_rebuilds_total": (_TARGET, "Full rebuilds of the KKT system"),
}


class SensorMetrics(Collector):
    """Turns the runtime's views into Prometheus series."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def collect(self) -> Iterator[Metric]:
        families = {name: _create_family(name) for name in _FAMILIES}
        for view in self._runtime.list_views():
            alarms = iter_alarm_samples(
                view, self._runtime.alarms.repository.read_or_get_cached(view.name)
            )
            for name, labels, value in (*_iter_view_samples(view, self._runtime.clock()), *alarms):
                if value is not None:
                    families[name].add_metric((view.name, *labels), value)
        yield from families.values()


def _create_family(name: str) -> CounterMetricFamily | GaugeMetricFamily:
    labels, description = _FAMILIES[name]
    family = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    return family(f"tapcast_{name}", description, labels=("sensor", *labels))


def _iter_view_samples(view: SensorView, now: int) -> Iterator[Sample]:
    yield "sensor_damaged", (), view.corruption_error is not None
    if view.summary is None or view.prediction is None:
        return
    items = dict(view.items)
    for (kind, reason), count in view.rejected.items():
        items[kind, "rejected"] = items.get((kind, "rejected"), 0) + count
        yield "rejected_items_total", (kind, reason), count
    # Zeros too, or `increase` would miss the first rejection.
    for labels in (*product(get_args(ItemKind), _OUTCOMES), ("lab_result", "collapsed")):
        yield "items_total", labels, items.get(labels, 0)
    yield from _iter_summary_samples(view.summary, now)
    yield from _iter_prediction_samples(view.prediction)
    for target, stats in view.solver_stats.items():
        yield "solves_total", (target,), stats.solves
        yield "minres_iterations_total", (target,), stats.iterations
        yield "minres_residual_ratio", (target,), stats.residual
        yield "solver_fallbacks_total", (target,), stats.fallbacks
        yield "kkt_updates_total", (target,), stats.updates
        yield "kkt_rebuilds_total", (target,), stats.rebuilds


def _iter_summary_samples(summary: Summary, now: int) -> Iterator[Sample]:
    def compute_age(time: str | None) -> float | None:
        return None if time is None else (now - parse_time(time)) / SECOND

    expects_results = summary.spec["ordered"] and not summary.spec["frozen"]
    yield "waiting_results", (), summary.counts.waiting
    yield "tuning", (), summary.tuning
    yield "last_reading_age_seconds", (), compute_age(summary.health.last_reading_time)
    for target, health in summary.health.targets.items():
        skill = summary.skill[target]
        yield "last_result_age_seconds", (target,), compute_age(health.last_result_time)
        yield "result_interval_seconds", (target,), health.step_seconds if expects_results else None
        yield "lab_delay_seconds", (target,), health.lab_delay_seconds
        yield "last_result", (target,), health.last_result
        yield "window_samples", (target,), health.window
        yield "scored_results", (target,), skill.scored
        yield "rmse", (target,), skill.rmse
        yield "last_result_rmse", (target,), skill.last_rmse
        yield "hit_rate_ratio", (target,), skill.hit_rate
        yield "coverage_ratio", (target,), skill.coverage
        yield "skill_ratio", (target,), skill.skill
        yield from _iter_baseline_samples((target,), skill)
    for horizon_summary in summary.horizons:
        for target, skill in horizon_summary.skill.items():
            labels = target, horizon_summary.horizon
            yield "forecast_scored_results", labels, skill.scored
            yield "forecast_rmse", labels, skill.rmse
            yield "forecast_coverage_ratio", labels, skill.coverage
            yield "forecast_gain_ratio", labels, skill.gain.value if skill.gain else None
            for verdict in get_args(Verdict):
                yield "forecast_verdict", (*labels, verdict), verdict == skill.verdict


def _iter_baseline_samples(labels: tuple[str, ...], skill: Skill) -> Iterator[Sample]:
    yield "left_out_results", labels, skill.left_out
    if skill.baseline:
        yield "baseline_rmse", labels, skill.baseline.rmse
    if skill.gain:
        yield "gain_ratio", labels, skill.gain.value
        yield "gain_lower_ratio", labels, skill.gain.lower
        yield "gain_upper_ratio", labels, skill.gain.upper
    for verdict in get_args(Verdict):
        yield "verdict", (*labels, verdict), verdict == skill.verdict


def _iter_prediction_samples(prediction: Prediction) -> Iterator[Sample]:
    codes = [reason.code for reason in prediction.reasons]
    for code in dict.fromkeys(codes):
        yield "prediction_reasons", (code,), codes.count(code)
    for target, target_prediction in prediction.targets.items():
        yield from _iter_interval_samples("prediction", (target,), target_prediction)
        for entry in (
            target_prediction.forecast if isinstance(target_prediction, TargetForecast) else ()
        ):
            yield from _iter_interval_samples("forecast", (target, entry.horizon), entry)


def _iter_interval_samples(
    name: str, labels: tuple[str, ...], target_prediction: TargetPrediction | HorizonPrediction
) -> Iterator[Sample]:
    yield name, labels, target_prediction.value
    yield f"{name}_lower", labels, target_prediction.lower
    yield f"{name}_upper", labels, target_prediction.upper
    for status in STATUSES:
        yield f"{name}_status", (*labels, status), target_prediction.status == status
