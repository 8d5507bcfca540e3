"""`tapcast tune`"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from tapcast.cli.file_options import with_file_options
from tapcast.tables.options import FileOptions
lazy from tapcast.backtesting.tune import run_tune_command


@with_file_options
def run_command(
    options: FileOptions,
    method: Annotated[
        Literal["grid", "nsga2"] | None,
        typer.Option(
            help="grid: coarse to fine, by default for --model global. nsga2: for RMSE and "
            "correlation, by default for --model sparse-robust. Default: the kind's own tuner."
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON and nothing else.")] = False,
    out: Annotated[Path | None, typer.Option(metavar="FILE.json", help="Write the spec.")] = None,
) -> None:
    """Search a model's parameters on a history, and print a spec that the service accepts."""
    run_tune_command(options, method, as_json=as_json, out=out)
