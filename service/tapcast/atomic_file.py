"""Write files atomically."""

import os
from collections.abc import Iterable
from pathlib import Path

from tapcast.errors import BadInputError


def write_atomically(file: Path, chunks: Iterable[bytes]) -> None:
    """Write `chunks` to `file` with mode 0600, replacing it only once all are on disk."""
    if file.exists() and not file.is_file():
        raise BadInputError(f"{file}: this needs a plain file")
    file = file.resolve()
    temporary_file = file.with_name(f"{file.name}.partial")
    try:
        temporary_file.unlink(missing_ok=True)  # a leftover would keep its own permissions
        with open(
            temporary_file, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)
        ) as stream:
            stream.writelines(chunks)
            stream.flush()
            os.fsync(stream.fileno())
        temporary_file.replace(file)
    except OSError as error:
        raise BadInputError(f"{file}: {error.strerror}") from None
    finally:
        if temporary_file.is_file():
            temporary_file.unlink()
