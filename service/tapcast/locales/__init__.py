"""The message catalogue of the pages and alarms. `zh.json` maps English text to Chinese."""

import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

Language = Literal["en", "zh"]


@functools.cache
def load_catalogue(language: Language) -> Mapping[str, str]:
    """Return the translations into `language`, by English text. English has none."""
    if language == "en":
        return frozendict()
    return frozendict(json.loads(Path(__file__).with_name(f"{language}.json").read_bytes()))


def translate(message: str, language: Language) -> str:
    """Return `message` in `language`, or unchanged if it has no translation."""
    return load_catalogue(language).get(message, message)
