"""`tapcast connect`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from tapcast.cli.service_options import Url
lazy from tapcast.connectors.check import check_connections
lazy from tapcast.connectors.config_file import read_config
lazy from tapcast.connectors.process import run_connector
lazy from tapcast.logs import configure_logs


def run_command(
    file: Annotated[Path, Argument(help="A TOML file of [[opcua]] and [[sql]] tables.")],
    url: Url = None,
    check: Annotated[
        bool,
        Option("--check", help="Try every address, node and query, name each fault, and stop."),
    ] = False,
    state: Annotated[
        Path | None,
        Option(
            help="The directory for the spool and certificates. Default: FILE's name with .state."
        ),
    ] = None,
    metrics: Annotated[
        str | None, Option(metavar="[HOST:]PORT", help="Serve Prometheus metrics here.")
    ] = None,
) -> None:
    """Feed a service from OPC UA and a LIMS, and write predictions back."""
    config = read_config(file)
    state = (state or file.with_suffix(".state")).absolute()
    configure_logs("info")
    if check:
        raise Exit(0 if check_connections(config, url, state) else 1)

    run_connector(config, url, state, metrics)
