"""Rendering of `ReportData` as an HTML page with charts."""

from tapcast.backtesting.feature_importance.drop_column import NEGLIGIBLE_RMSE_INCREASE
from tapcast.reports import series
from tapcast.reports.html import render_page
from tapcast.reports.report_data import ReportData
from tapcast_solvers import metrics

_MIN_CHART_POINTS = 2


def render_report(report_data: ReportData) -> str:
    targets = report_data.targets
    charted_targets = [target for target in targets if len(target.times) >= _MIN_CHART_POINTS]
    return render_page(
        "report.html",
        report=report_data,
        negligible_rmse_increase=NEGLIGIBLE_RMSE_INCREASE,
        series={
            target_data.name: series.build_chart_series(report_data, target_data)
            for target_data in charted_targets
        },
        audits={
            target_data.name: metrics.compute_audit(
                target_data.pairs.actual, target_data.pairs.predicted
            )
            for target_data in targets
            if report_data.audit
        },
    )
