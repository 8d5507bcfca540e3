"""Argument parsing and output encoding shared by all commands."""

import codecs
import io
import json
import sys
from collections import Counter
from typing import Any

from typer.core import TyperCommand, TyperOption

from tapcast.errors import BadInputError


class StrictCommand(TyperCommand):
    """Rejects a repeated single-value option, of which Typer would keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, parsed_parameters = self.make_parser(ctx).parse_args(list(args))
        for parameter, count in Counter(parsed_parameters).items():
            if (
                count > 1
                and isinstance(parameter, TyperOption)
                and not (parameter.multiple or parameter.is_flag)
            ):
                raise BadInputError(
                    f"{parameter.opts[0]} is given {count} times, and takes one value"
                )
        return super().parse_args(ctx, args)


def escape_unprintable() -> None:
    """Make stdout and stderr write unencodable characters as JSON escapes instead of failing."""

    def escape(error: UnicodeError) -> tuple[str, int]:
        assert isinstance(error, UnicodeEncodeError)
        return json.dumps(error.object[error.start : error.end])[1:-1], error.end

    codecs.register_error("tapcast.escape", escape)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="tapcast.escape")
