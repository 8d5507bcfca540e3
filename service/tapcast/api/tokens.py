"""Brute-force protection: a token strength check, and delayed responses to invalid tokens."""

import time

from starlette.exceptions import HTTPException

_MIN_TOKEN_LENGTH = 16  # characters
_MIN_DISTINCT_CHARACTERS = 6  # 16 random hexadecimal digits nearly always have more
_UNDELAYED_FAILURES = 5  # invalid tokens that get an immediate response
_DECAY_SECONDS = 10.0  # the failure count drops by one in this time
_STEP_SECONDS = 0.25  # delay added by each further failure
_MAX_FAILURES = _UNDELAYED_FAILURES + 8  # keeps the delay under gateways' timeouts

STRONG_TOKEN_HINT = f"at least {_MIN_TOKEN_LENGTH} random characters, as from deploy/new-secrets.sh"


def is_weak(token: str) -> bool:
    is_periodic = token in (token + token)[1:-1]
    return (
        len(token) < _MIN_TOKEN_LENGTH or len(set(token)) < _MIN_DISTINCT_CHARACTERS or is_periodic
    )


class InvalidTokenError(HTTPException):
    """The request has an unknown token. Not raised for a request without credentials."""


class InvalidTokenThrottle:
    """Counts invalid tokens process-wide. Valid tokens are never delayed or locked out."""

    def __init__(self) -> None:
        self._failure_count = self._counted_at = 0.0

    def record_failure(self) -> float:
        """Count one invalid token, and return the delay of its response in seconds."""
        now = time.monotonic()
        decayed_count = max(self._failure_count - (now - self._counted_at) / _DECAY_SECONDS, 0)
        self._failure_count, self._counted_at = min(decayed_count + 1, _MAX_FAILURES), now
        return max(self._failure_count - _UNDELAYED_FAILURES, 0) * _STEP_SECONDS
