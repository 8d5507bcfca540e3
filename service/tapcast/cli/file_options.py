"""Adds the options of `FileOptions` to every command that reads a history."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from tapcast.tables.option_names import format_option
from tapcast.tables.options import OPTION_DEFINITIONS, FileOptions


def with_file_options(command: Callable[..., None]) -> Callable[..., None]:
    """Turn a command's `options: FileOptions` parameter into FILE and the file options."""
    files, *file_options = map(_build_parameter, OPTION_DEFINITIONS)
    parameters = [
        files if name == "options" else parameter.replace(kind=parameter.KEYWORD_ONLY)
        for name, parameter in inspect.signature(command).parameters.items()
    ] + file_options

    @functools.wraps(command)
    def run_with_options(**arguments: Any) -> None:
        option_values = {name: arguments.pop(name) for name in OPTION_DEFINITIONS}
        command(options=FileOptions(**option_values), **arguments)

    run_with_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_with_options.__annotations__ = {
        parameter.name: parameter.annotation for parameter in parameters
    }
    return run_with_options


def _build_parameter(name: str) -> inspect.Parameter:
    definition = OPTION_DEFINITIONS[name]
    text_type, metavar, help = definition.text_type, definition.metavar, definition.help
    parameter = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY)
    if name == "files":
        argument = typer.Argument(metavar=metavar, help=help)
        return parameter.replace(annotation=Annotated[text_type, argument])
    option = typer.Option(format_option(name), metavar=metavar, help=help, show_default=False)
    if text_type is bool:
        return parameter.replace(annotation=Annotated[bool, option], default=False)
    return parameter.replace(annotation=Annotated[text_type | None, option], default=None)
