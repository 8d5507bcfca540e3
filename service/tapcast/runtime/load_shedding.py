"""Load shedding: reject work that cannot be served soon with a retryable 503.

A `LoadLimit` guards each contended resource: the sensor queues, memory for request bodies, the
threads of blocking routes, and a path whose circuit breaker is open.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass

from tapcast.errors import UnavailableError

_REQUESTS_WHILE_OPEN = 16  # concurrent requests allowed on a path with an open breaker
_OPEN_SECONDS = 0.1  # how long one 503 keeps the breaker open


def make_overload_error() -> UnavailableError:
    return UnavailableError("too many requests are queued; retry the request")


@dataclass
class LoadLimit:
    """Tracks usage of a resource against its capacity. The caller does any locking."""

    capacity: int
    in_use: int = 0

    def has_capacity(self, amount: int, fraction: float = 1.0) -> bool:
        """Return True if `amount` more stays within `fraction` of the capacity.

        Any amount is allowed when nothing is in use, so that oversized work can still run.
        """
        return not self.in_use or self.in_use + amount <= fraction * self.capacity

    def require_capacity(self, amount: int) -> None:
        if not self.has_capacity(amount):
            raise make_overload_error()


@dataclass
class _PathLimit(LoadLimit):
    open_until: float = 0.0


class CircuitBreaker:
    """Rejects requests unread while their path is returning 503. Other paths are unaffected."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._paths: dict[str, _PathLimit] = {}

    def try_acquire(self, path: str) -> bool:
        """Return True if a request on `path` may proceed. The caller must then call `release`."""
        limit = self._paths.setdefault(path, _PathLimit(_REQUESTS_WHILE_OPEN))
        if not limit.has_capacity(1) and self._clock() < limit.open_until:
            return False
        limit.in_use += 1
        return True

    def release(self, path: str, *, shed: bool) -> None:
        limit = self._paths[path]
        limit.in_use -= 1
        if not limit.in_use:
            del self._paths[path]
        elif shed:
            limit.open_until = self._clock() + _OPEN_SECONDS
