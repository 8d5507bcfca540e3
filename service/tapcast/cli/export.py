"""`tapcast export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from tapcast.cli.service_options import Url
lazy from tapcast.client import Client


def run_command(
    sensor: str,
    file: Path,
    url: Url = None,
    skip_damaged: Annotated[
        bool, Option("--skip-damaged", help="Leave out damaged audit records.")
    ] = False,
) -> None:
    """Save a sensor, with all of its data and records, to a file."""
    with Client(url) as client:
        client.export(sensor, file, skip_damaged=skip_damaged)
    print(f"Saved {sensor} to {file} ({file.stat().st_size:,} bytes).")
