"""A live sensor's period report as one HTML file."""

from datetime import datetime
from typing import Any, Final
from zoneinfo import ZoneInfo

from tapcast.audit.period_availability import find_exceeded_limit
from tapcast.audit.period_report import PeriodReport
from tapcast.reports.html import render_page
from tapcast.schema.spec import Spec

_MIN_CHART_POINTS = 3  # hours with a mean
_CHART_KEYS: Final = ("value", "lower", "upper", "lab_mean")


def render_period(report: PeriodReport, spec: Spec) -> str:
    zone = ZoneInfo(report.timezone or "UTC")

    def to_local_time(time: str) -> datetime:
        return datetime.fromisoformat(time).astimezone(zone)

    def format_local_time(time: str) -> str:
        timestamp = to_local_time(time)
        text = f"{timestamp:%Y-%m-%d %H:%M:%S}".removesuffix(":00")
        repeated = timestamp.replace(fold=0).utcoffset() != timestamp.replace(fold=1).utcoffset()
        return f"{text} {timestamp:%Z}" if repeated else text

    x_labels = [f"{to_local_time(hour['time']):%Y-%m-%d %H:%M}" for hour in report.hours]
    begins, ends = report.record_begins, report.record_ends
    return render_page(
        "report_period.html",
        report=report,
        series={name: _build_chart_series(report, name, x_labels) for name in report.targets},
        begins_late=begins and to_local_time(report.time) < to_local_time(begins),
        ends_before_period=ends and to_local_time(ends) < to_local_time(report.time),
        find_exceeded_limit=lambda name, mean: (
            mean is not None and find_exceeded_limit(spec.targets[name], mean)
        ),
        format_local_time=format_local_time,
        format_seconds=_format_seconds,
    )


def _build_chart_series(
    report: PeriodReport, target: str, x_labels: list[str]
) -> dict[str, Any] | None:
    means = [hour["targets"][target] for hour in report.hours]
    if sum(hourly_mean["value"] is not None for hourly_mean in means) < _MIN_CHART_POINTS:
        return None
    limits = report.targets[target].beyond_limits
    columns = {key: [hourly_mean[key] for hourly_mean in means] for key in _CHART_KEYS}
    return {"limits": [limits.limit_low, limits.limit_high], "hours": {"x": x_labels, **columns}}


def _format_seconds(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.2g} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours:,} h {minutes:02} min" if hours else f"{minutes} min"
