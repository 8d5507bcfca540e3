"""`tapcast load`."""

from typing import Annotated

import typer

from tapcast.cli.file_options import with_file_options
from tapcast.cli.service_options import Url
from tapcast.tables.options import FileOptions
lazy from tapcast.cli.loading import load_history
lazy from tapcast.client import Client


@with_file_options
def run_command(
    sensor: Annotated[str, typer.Argument(metavar="SENSOR", help="Created if it is new.")],
    options: FileOptions,
    url: Url = None,
) -> None:
    """Send a history to a running service. Running it again doubles nothing."""
    with Client(url) as client:
        load_history(client, sensor, options)
