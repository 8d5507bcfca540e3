"""Collection of all the options that a file needs into a single error."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tapcast.errors import BadInputError
from tapcast.tables.options import FileOptions


class MissingOptionError(BadInputError):
    """A table is ambiguous, and the user must give an option to resolve it.

    `trial_options` holds one resolution as FileOptions fields; a tuple extends the existing values.
    It is used only to continue reading and discover further missing options.
    """

    def __init__(self, message: str, **trial_options: Any) -> None:
        super().__init__(message)
        self.trial_options = trial_options

    def apply_trial_options(self, options: FileOptions) -> FileOptions:
        changes = {
            name: getattr(options, name) + value if isinstance(value, tuple) else value
            for name, value in self.trial_options.items()
        }
        return replace(options, **changes)


def read_or_report_missing_options[Read](
    read: Callable[[FileOptions], Read], options: FileOptions
) -> Read:
    """Return `read(options)`, or raise one BadInputError that lists every missing option."""
    messages: list[str] = []
    while True:
        try:
            result = read(options)
        except BadInputError as error:
            if not messages and not isinstance(error, MissingOptionError):
                raise
            if str(error) in messages:
                break
            messages.append(str(error))
            if not isinstance(error, MissingOptionError):
                break
            options = error.apply_trial_options(options)
        else:
            if not messages:
                return result
            break
    raise BadInputError(". Also, ".join(messages))
