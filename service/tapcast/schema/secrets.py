"""Secrets in a configuration file, written out or taken from a variable or a file:

password = "hunter2"
password = {env = "LIMS_PASSWORD"}
password = {file = "/run/secrets/lims"}
"""

import os
from pathlib import Path
from typing import Annotated

from pydantic import PlainValidator, SecretStr, ValidationInfo


def _read_secret(raw_value: object, info: ValidationInfo) -> SecretStr:
    match raw_value:
        case str():
            return SecretStr(raw_value)
        case {"env": str(name), **others} if not others:
            text, origin = os.environ.get(name, ""), f"the variable {name}"
        case {"file": str(name), **others} if not others:
            path = Path((info.context or {}).get("directory", ""), name)
            text, origin = _read_file(path), f"the file {path}"
        case _:
            raise ValueError('must be text, {env = "VARIABLE"} or {file = "PATH"}')
    if not (text := text.strip("\r\n")):  # editors end a file with a newline
        raise ValueError(f"{origin} is not set, or is empty")
    return SecretStr(text)


def _read_file(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ValueError(f"{path} must be saved as UTF-8") from None


# A pydantic field that prints as stars, and whose errors never quote it. A relative file is
# looked for in the validation context's "directory": pass `context={"folder": config.parent}`.
Secret = Annotated[SecretStr, PlainValidator(_read_secret)]
