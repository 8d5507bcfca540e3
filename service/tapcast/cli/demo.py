"""`tapcast demo`."""

from typing import Annotated

from typer import Option

lazy from tapcast.demo import run_demo


def run_command(
    port: Annotated[
        int | None, Option(min=0, max=65535, help="Default: 8000, or any free port if it is taken.")
    ] = None,
) -> None:
    """Serve a simulated furnace and a simulated stack, live. Nothing is kept."""
    run_demo(port)
