"""Temporary, empty stores of each kind."""

import tempfile
from contextlib import contextmanager
from dataclasses import dataclass

from tests.support.redis import RedisCluster, RedisServer


@dataclass
class TemporaryStore:
    url: str
    redis: RedisServer | None = None


@contextmanager
def create_temporary_store(kind):
    """Yield an empty store of `kind`: "sqlite", "redis" or "cluster"."""
    if kind == "sqlite":
        with tempfile.TemporaryDirectory() as directory:
            yield TemporaryStore(f"sqlite:///{directory}/tapcast.db")
    elif kind == "redis":
        with RedisServer() as server:
            yield TemporaryStore(server.url, server)
    else:
        with RedisCluster() as cluster:
            yield TemporaryStore(cluster.url)
