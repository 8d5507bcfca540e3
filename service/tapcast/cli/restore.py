"""`tapcast restore`."""

from pathlib import Path
from typing import Annotated

import typer

from tapcast.cli.service_options import Url
lazy from tapcast.client import Client


def run_command(
    file: Path,
    name: Annotated[
        str | None, typer.Option(metavar="NEW", help="Default: its name in the file.")
    ] = None,
    url: Url = None,
) -> None:
    """Create the sensor in an exported file. One that exists is never overwritten."""
    with Client(url) as client:
        print(f"Restored {client.restore(file, name=name)}.")
