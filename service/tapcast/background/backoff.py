"""Exponential backoff between retries."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Backoff:
    """Delays that start at `initial_seconds`, and grow by `factor` up to `max_seconds`."""

    initial_seconds: float
    max_seconds: float
    factor: float = 2.0

    def compute_delay(self, failure_count: int) -> float:
        """Return the delay in seconds after `failure_count` (1 or more) consecutive failures."""
        # Compare exponents, because the power overflows during a long outage.
        if failure_count - 1 >= math.log(self.max_seconds / self.initial_seconds, self.factor):
            return self.max_seconds
        return self.initial_seconds * self.factor ** (failure_count - 1)
