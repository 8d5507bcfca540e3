"""Wait for Redis replicas to confirm writes, so that a failover cannot lose them."""

import threading
from collections.abc import Callable
from typing import Any

import redis

from tapcast.store import redis_scripts as scripts
from tapcast.store.base import TIMEOUT, UnconfirmedError

_WAIT_MS = round(TIMEOUT * 1000 / 2)  # below the socket timeout
_RETRY_SECONDS = 0.1  # between trial writes to a node whose replicas did not confirm


class Replication:
    """Sends a write and WAIT on one connection, as WAIT covers only its own connection.

    If `min_replicas` is None, one confirmation is required once a replica has been seen. After a
    failure, a node's writes fail fast until a probe write is confirmed, so that blocked writes do
    not delay predictions.
    """

    def __init__(
        self, address: str, min_replicas: int | None, get_node: Callable[[str], Any]
    ) -> None:
        self.min_replicas = min_replicas
        self._address, self._get_node = address, get_node
        self._unconfirmed: dict[Any, str] = {}  # by node: a key whose hash tag leads to it
        self._lock = threading.Lock()
        self._closed = threading.Event()

    @property
    def is_confirming(self) -> bool:
        return not self._unconfirmed

    def require_confirming(self, key: str) -> None:
        """Raise UnconfirmedError if the node of this key is known to lack its replicas."""
        if self._unconfirmed and self._get_node(key) in self._unconfirmed:
            raise self._make_unconfirmed_error()

    def write(self, key: str, *command: object) -> Any:
        """Run `command` and return its confirmed reply. It must be idempotent and must write."""
        self.require_confirming(key)
        reply, confirmed = self._send_and_wait(key, command)
        if confirmed:
            return reply
        node = self._get_node(key)
        with self._lock:
            if node not in self._unconfirmed:
                self._unconfirmed[node] = key
                threading.Thread(target=self._wait_for_replicas, args=(node,), daemon=True).start()
        raise self._make_unconfirmed_error()

    def close(self) -> None:
        self._closed.set()

    def _send_and_wait(self, key: str, command: tuple[object, ...]) -> tuple[Any, bool]:
        node, min_replicas = self._get_node(key), self.min_replicas
        try:
            if min_replicas == 0:
                return node.execute_command(*command), True
            if min_replicas:
                reply, confirmed = _execute_pipeline(
                    node, command, ("WAIT", min_replicas, _WAIT_MS)
                )
                return reply, confirmed >= min_replicas
            reply, replicated = _execute_pipeline(node, command, ("EVAL", scripts.HAS_REPLICA, 0))
            if not replicated:
                return reply, True
            # A backup tool looks like a replica for a moment, but never confirms.
            if confirmed := _execute_pipeline(node, command, ("WAIT", 1, _WAIT_MS))[1]:
                self.min_replicas = 1
            return reply, confirmed > 0
        except redis.ResponseError as error:
            if "NOREPLICAS" not in str(error):  # the server's own min-replicas-to-write
                raise
            return None, False

    def _wait_for_replicas(self, node: Any) -> None:
        key = self._unconfirmed[node]
        try:
            probe_command = ("EVAL", scripts.TOUCH, 1, f"{key}:touch")
            while not (
                self._send_and_wait(key, probe_command)[1] or self._closed.wait(_RETRY_SECONDS)
            ):
                pass
        except redis.RedisError, redis.exceptions.RedisClusterException, OSError:
            pass  # a different failure, which the next write reports
        finally:
            del self._unconfirmed[node]

    def _make_unconfirmed_error(self) -> UnconfirmedError:
        return UnconfirmedError(
            f"too few replicas of {self._address} confirm writes, so a failover could lose this "
            "one: send it again. Restore a replica, or accept that risk by adding min_replicas=0 "
            "to the store's URL"
        )


def _execute_pipeline(node: Any, *commands: tuple[object, ...]) -> list[Any]:
    with node.pipeline(transaction=False) as pipeline:
        for command in commands:
            pipeline.execute_command(*command)
        replies: list[Any] = pipeline.execute(raise_on_error=False)
    # The driver's own error would quote the command, and so the data.
    for reply in replies:
        if isinstance(reply, Exception):
            raise reply
    return replies
