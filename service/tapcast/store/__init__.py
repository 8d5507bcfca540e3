"""Sensor storage backends: SQLite for one process, Redis for replicas."""

from pathlib import Path

import platformdirs

from tapcast.errors import BadInputError
from tapcast.store.base import Store
from tapcast.store.sqlite import SqliteStore
lazy from tapcast.store.redis import RedisStore

__all__ = ["Store", "open_store"]

_SQLITE = "sqlite:///"


def open_store(url: str | None = None) -> Store:
    """Open the store at `url`, by default a SQLite file in the user's data directory."""
    if not url:
        return SqliteStore(platformdirs.user_data_path("tapcast", appauthor=False) / "tapcast.db")
    if url.startswith(_SQLITE):
        file = url.removeprefix(_SQLITE)
        if file in ("", ":memory:"):
            raise BadInputError("the store must name a file, as in sqlite:///tapcast.db")
        return SqliteStore(Path(file))
    if url.partition("://")[0].partition("+")[0] in ("redis", "rediss"):
        return RedisStore(url)
    # The URL is not echoed: one that cannot be parsed may hold a password anywhere.
    raise BadInputError(
        "the store must start with sqlite:///, redis://, rediss://, redis+sentinel:// "
        "or redis+cluster://"
    )
