"""`tapcast report`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from tapcast.cli.service_options import Url
lazy from tapcast.client import Client


def run_command(
    sensor: str,
    file: Path,
    start: Annotated[
        str | None, Option("--from", help="With no offset, in the sensor's timezone.")
    ] = None,
    end: Annotated[str | None, Option("--to", help="Not included.")] = None,
    runs: Annotated[
        list[str] | None, Option(help="Reference runs: ids or times of lab results, with commas.")
    ] = None,
    url: Url = None,
) -> None:
    """Save a live sensor's report for a period, as HTML, or as JSON if FILE ends in .json."""
    with Client(url) as client:
        client.save_report(sensor, file, start, end, runs=runs or ())
    print(f"Saved the report of {sensor} to {file}.")
