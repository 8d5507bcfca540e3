"""Collection of a backtest's results into the data for its HTML report."""

from collections import defaultdict
from pathlib import Path

from tapcast.audit.score_text import EXCLUSION_DESCRIPTIONS, format_reason_counts
from tapcast.backtesting.backtest import Backtest
from tapcast.backtesting.feature_importance.analysis import InputImportance
from tapcast.backtesting.result import EvaluatedReplay
from tapcast.reports.backtest_page import render_report
from tapcast.reports.report_data import (
    Exclusion,
    NamedAssessment,
    ReportData,
    Source,
    TargetReportData,
)
from tapcast.tables.summary import TableSummary, format_count, format_truncated_list

_MAX_LISTED_NAMES = 200


def write_report(path: Path, backtest: Backtest, *, audit: bool = False) -> None:
    """Write the HTML report to `path`, with the audit table if `audit` or the model was frozen."""
    dataset, spec = backtest.plan.dataset, backtest.plan.specs[0]
    tables = dataset.summary.tables
    table_assumptions = dict.fromkeys(text for table in tables for text in table.assumptions)
    report_data = ReportData(
        targets=[
            _build_target_data(
                [entry for entry in backtest.evaluations if entry.result.target == name],
                backtest.inputs,
            )
            for name in spec.targets
        ],
        sources=[Source(table.source, table.rows, _list_exclusions(table)) for table in tables],
        assumptions=[*backtest.assumptions, *table_assumptions],
        warnings=dataset.summary.warnings,
        is_time_series=spec.ordered,
        row_numbered=dataset.row_numbered,
        zone=dataset.zone,
        audit=audit or backtest.plan.freeze_after is not None,
    )
    path.write_text(render_report(report_data), encoding="utf-8")


def _build_target_data(
    evaluations: list[EvaluatedReplay], inputs: list[InputImportance]
) -> TargetReportData:
    replay, first = evaluations[0].replay, evaluations[0].result
    trace, rows = replay.traces[first.target], replay.get_scored_mask(first.target)
    horizons = {
        entry.replay.spec.horizon: NamedAssessment(
            entry.result.horizon, entry.result.sentence, entry.assessment
        )
        for entry in evaluations
        if entry.result.model == first.model
    }
    return TargetReportData(
        name=first.target,
        spec=replay.spec.targets[first.target],
        times=trace.times[rows],
        pairs=trace.pairs[rows],
        models=[
            NamedAssessment(entry.result.model, entry.result.sentence, entry.assessment)
            for entry in evaluations
            if entry.result.horizon == first.horizon
        ],
        tolerance=first.tolerance,
        statuses=first.statuses,
        reasons=format_reason_counts(first.reasons, first.reason_inputs),
        horizons=horizons if len(horizons) > 1 else {},
        left_out=[
            Exclusion(format_count(n, "result"), EXCLUSION_DESCRIPTIONS[reason])
            for reason, n in first.left_out.items()
        ],
        against_effect=replay.sensor.predictors[first.target].find_inputs_against_effect(),
        inputs=[entry for entry in inputs if entry.target == first.target],
    )


def _list_exclusions(table: TableSummary) -> list[Exclusion]:
    columns, cells = defaultdict(list), defaultdict(list)
    for name, reason in table.columns_left_out.items():
        columns[reason].append(name)
    for entry in table.cells_left_out:
        cells[entry.reason].append(f"{entry.count:,} in {entry.column}")
    return [
        *(Exclusion(format_count(rows.count, "row"), rows.reason) for rows in table.rows_left_out),
        *(
            Exclusion(f"Columns: {format_truncated_list(names, _MAX_LISTED_NAMES)}", reason)
            for reason, names in columns.items()
        ),
        *(
            Exclusion(f"Cells: {format_truncated_list(column_counts, _MAX_LISTED_NAMES)}", reason)
            for reason, column_counts in cells.items()
        ),
    ]
