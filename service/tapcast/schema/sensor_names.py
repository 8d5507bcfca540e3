"""Sensor name validation."""

import re

from tapcast.errors import BadInputError

_NAME_PATTERN = re.compile(r"\w[\w.-]{0,99}")


def check_name(name: str) -> None:
    """Raise BadInputError unless `name` is safe to use in URLs, store keys and file names."""
    if not _NAME_PATTERN.fullmatch(name):
        raise BadInputError(
            f"{name[:110]!r} cannot be a sensor's name: use up to 100 letters or digits of any "
            "script, with _, and after the first, . or -"
        )
