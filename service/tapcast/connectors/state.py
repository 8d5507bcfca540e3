"""The directory in which a connector stores its persistent state."""

import sqlite3
import tempfile
from pathlib import Path

from tapcast.errors import BadInputError, ConflictError, CorruptDataError


def prepare_state_directory(directory: Path) -> None:
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise BadInputError(f"{directory}: {error.strerror}; name another with --state") from None


def open_database(path: Path, schema: str) -> sqlite3.Connection:
    """Open a SQLite file with an exclusive lock, and run the `schema` script."""
    try:
        database = sqlite3.connect(path, timeout=1, check_same_thread=False)
        # A power failure may undo the last commits. Their checkpoints are undone too, so the values
        # are read again.
        database.executescript(
            "pragma locking_mode = exclusive; pragma auto_vacuum = full; "
            f"pragma journal_mode = wal; pragma synchronous = normal; {schema}"
        )
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise ConflictError(
                f"{path} is in use: a connector is already running, or the configuration has the "
                "same table twice"
            ) from None
        raise CorruptDataError(f"{path}: {error}") from None
    return database
