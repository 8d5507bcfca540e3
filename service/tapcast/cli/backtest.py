"""`tapcast backtest`"""

from pathlib import Path
from typing import Annotated

import typer

from tapcast.cli.file_options import with_file_options
from tapcast.tables.options import FileOptions
lazy from tapcast.cli.backtesting import BacktestRequest, run_backtest_command


@with_file_options
def run_command(
    options: FileOptions,
    freeze_after: Annotated[
        str | None, typer.Option(metavar="TIME", help="Train on no result sampled after this time.")
    ] = None,
    tolerance: Annotated[
        float | None, typer.Option(metavar="ERROR", help="The largest error that is a hit.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON and nothing else.")] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Write every prediction.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write a report with charts.")
    ] = None,
    audit: Annotated[
        bool, typer.Option("--audit", help="Add the emissions audit table to the report.")
    ] = False,
) -> None:
    """Replay a history in time order through the service's engine, and score it."""
    run_backtest_command(
        BacktestRequest(options, freeze_after, tolerance, as_json, out, report, audit)
    )
