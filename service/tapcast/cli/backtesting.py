"""The implementation of `tapcast backtest`, separate because it is slow to import."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from tapcast.backtesting.output import to_json_text
from tapcast.backtesting.output_paths import check_output_paths
from tapcast.errors import BadInputError
from tapcast.library import backtesting
from tapcast.tables.options import FileOptions


@dataclass(frozen=True)
class BacktestRequest:
    """The command's options."""

    options: FileOptions
    freeze_after: str | None
    tolerance: float | None
    as_json: bool
    out: Path | None
    report: Path | None
    audit: bool


def run_backtest_command(request: BacktestRequest) -> None:
    options = request.options
    check_output_paths(options.paths, {"--out": request.out, "--report": request.report})
    if request.audit and not request.report:
        raise BadInputError("--audit adds a table to the report; give --report too")
    error_console = Console(stderr=True)
    with Progress(
        console=error_console,
        transient=True,
        disable=not error_console.is_terminal,
        redirect_stdout=False,
    ) as progress:
        result = backtesting.run_backtest(
            options,
            request.freeze_after,
            request.tolerance,
            lambda summary: None if request.as_json else print(summary, flush=True),
            lambda name, total: partial(progress.advance, progress.add_task(name, total=total)),
        )
    if request.as_json:
        print(to_json_text(result.to_dict()))
    else:
        result.show()
    if request.out:
        result.to_csv(request.out)
    if request.report:
        result.report(request.report, audit=request.audit)
