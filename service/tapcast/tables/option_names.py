"""Option names in errors and messages, as command-line flags or Python arguments."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tapcast.errors import BadInputError

# FileOptions fields whose user-facing name differs from the field name.
_ARGUMENTS = {
    "targets": "target",
    "models": "model",
    "categories": "category",
    "formulas": "formula",
}
_FLAGS = {**_ARGUMENTS, "start": "from", "end": "to"}
# their values are arbitrary text from a file
_QUOTED = {"time", "lab_time", "ignore", "block"}

_in_python = ContextVar("in_python", default=False)


class OptionError(BadInputError):
    """The value of the FileOptions field `option` cannot be used, for the reason `detail`."""

    def __init__(self, option: str, detail: str) -> None:
        super().__init__(option, detail)
        self.option, self.detail = option, detail
        self._message = f"{format_option(option)}: {detail}"

    def __str__(self) -> str:
        return self._message


@contextmanager
def attribute_errors_to(option: str) -> Iterator[None]:
    """Re-raise a BadInputError as an OptionError for the FileOptions field `option`."""
    try:
        yield
    except BadInputError as error:
        raise OptionError(option, str(error)) from None


@contextmanager
def use_python_option_names() -> Iterator[None]:
    """Format options as `date_order='dmy'` instead of `--date-order dmy` in this context."""
    token = _in_python.set(True)
    try:
        yield
    finally:
        _in_python.reset(token)


def get_field_name(argument: str) -> str:
    """Return the FileOptions field that the Python `argument` sets."""
    return next((field for field, name in _ARGUMENTS.items() if name == argument), argument)


def format_option(field: str, value: object = None) -> str:
    """Format the FileOptions `field`, and `value` if given, as the user would write them."""
    if _in_python.get():
        name = _ARGUMENTS.get(field, field)
        return name if value is None else f"{name}={value!r}"
    flag = "--" + _FLAGS.get(field, field).replace("_", "-")
    if value is None:
        return flag
    plain = field not in _QUOTED and re.fullmatch(r"[\w.,:/=+-]+", str(value))
    return f"{flag} {value}" if plain else f'{flag} "{value}"'
