"""The `tapcast` command. Each subcommand's module imports lazily, to keep --help fast."""

import gc
import sys
from importlib import import_module

import typer

from tapcast.cli.console import StrictCommand, escape_unprintable
from tapcast.errors import TapcastError

COMMANDS = ("demo", "serve", "connect", "backtest", "load", "tune", "report", "export", "restore")
_GC_THRESHOLD = 20_000  # the default threshold slows start-up


def main() -> None:
    gc.set_threshold(_GC_THRESHOLD)
    escape_unprintable()
    app = typer.Typer(
        help="A streaming soft sensor: the lab's number now, and when not to trust it.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(lambda: None)
    for name in COMMANDS:
        app.command(name, cls=StrictCommand)(import_module(f"{__name__}.{name}").run_command)
    try:
        app()
    except TapcastError as error:
        print(f"tapcast: {' '.join(str(error).splitlines())}", file=sys.stderr)
        sys.exit(2)
