"""Chart data for a report, downsampled to a bounded size."""

from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from tapcast.reports.report_data import ReportData, TargetReportData
from tapcast.schema.times import HOUR, SECOND
from tapcast.sensor.scoring.baselines import IMPERATIVE_PHRASES, NAMES
from tapcast_solvers import metrics
from tapcast_solvers.samples import Floats, Ints

_LATEST_POINT_COUNT = 150
_MAX_SCATTER_POINTS = 2000
_TREND_POINTS = 250
_MAX_PERIODS = 30
_MIN_PERIOD_SIZE = 25  # results; fewer give a score that is mostly noise

_TREND_KEYS = ("actual", "predicted", "lower", "upper")


def build_chart_series(report_data: ReportData, target: TargetReportData) -> dict[str, Any]:
    scored, count = target.pairs, len(target.times)
    rows = np.arange(count)

    def get_x_values(groups: list[Ints]) -> list[Any]:
        return [
            _to_axis_value(report_data, int(target.times[group[len(group) // 2]]))
            for group in groups
        ]

    def build_trend(groups: list[Ints]) -> dict[str, Any]:
        means = {
            key: [getattr(scored, key)[group].mean() for group in groups] for key in _TREND_KEYS
        }
        return {
            "x": get_x_values(groups),
            **{key: _round_values(values) for key, values in means.items()},
        }

    periods = np.array_split(rows, np.clip(count // _MIN_PERIOD_SIZE, 1, _MAX_PERIODS))
    scatter_rows = np.linspace(0, count - 1, min(count, _MAX_SCATTER_POINTS)).astype(int)
    return {
        "limits": [target.spec.limit_low, target.spec.limit_high],
        "latest": build_trend(list(rows[-_LATEST_POINT_COUNT:, None])),
        "history": build_trend(np.array_split(rows, min(count, _TREND_POINTS))),
        "scatter": {
            "actual": _round_values(scored.actual[scatter_rows]),
            "predicted": _round_values(scored.predicted[scatter_rows]),
        },
        "periods": {"x": get_x_values(periods), **_compute_period_scores(target, periods)},
        "horizons": _list_horizon_gains(report_data, target),
    }


def _compute_period_scores(target: TargetReportData, periods: list[Ints]) -> dict[str, Any]:
    """Return each period's RMSE and coverage, with the RMSE of the overall best baseline."""
    column = target.models[0].assessment.comparison.column
    period_pairs = [target.pairs[rows] for rows in periods]
    return {
        "rmse": [metrics.compute_rmse(pairs.actual, pairs.predicted) for pairs in period_pairs],
        "baseline": IMPERATIVE_PHRASES[NAMES[column]].capitalize(),
        "baseline_rmse": [
            metrics.score_predictions(pairs.actual, pairs.baselines[:, column], pairs.last).rmse
            for pairs in period_pairs
        ],
        "coverage": [
            metrics.score_intervals(pairs.actual, pairs.lower, pairs.upper).coverage
            for pairs in period_pairs
        ],
    }


def _list_horizon_gains(report_data: ReportData, target: TargetReportData) -> list[dict[str, Any]]:
    unit = SECOND if report_data.row_numbered else HOUR
    return [
        {"x": horizon / unit, "name": entry.name, **vars(gain)}
        for horizon, entry in sorted(target.horizons.items())
        if (gain := entry.assessment.comparison.gain)
    ]


def _to_axis_value(report_data: ReportData, time: int) -> int | str:
    """Return `time` as a row number, or as local time in the report's zone."""
    if report_data.row_numbered:
        return time // SECOND
    timestamp = datetime.fromtimestamp(time / SECOND, ZoneInfo(report_data.zone or "UTC"))
    return f"{timestamp:%Y-%m-%d %H:%M:%S}"


def _round_values(values: Floats | list[float]) -> list[float]:
    return [float(f"{value:.7g}") for value in values]
