"""Check that the store accepts writes, for `/readyz`."""

import asyncio
import time
from concurrent.futures import Future

from tapcast.background.threads import submit_to_thread
from tapcast.errors import UnavailableError
from tapcast.runtime.metrics import RuntimeMetrics
from tapcast.store.base import TIMEOUT, Store

_PROBE_SECONDS = 0.25  # `/readyz` is unauthenticated, so its result is cached


class ReadinessProbe:
    """Probes the store on its own thread, so that a request backlog does not fail the probe."""

    def __init__(self, store: Store, metrics: RuntimeMetrics) -> None:
        self._store, self._metrics = store, metrics
        metrics.store_confirming.set_function(lambda: store.is_confirming)
        self._probe: Future[str | None] | None = None  # resolves to an error message, or None
        self._started_at = 0.0

    async def check(self) -> None:
        """Raise UnavailableError unless the store accepts a write.

        Missing replicas are not an error, because predictions can still be served.
        """
        now = time.monotonic()
        is_stale = (
            now - self._started_at > _PROBE_SECONDS or self._store.failed_at > self._started_at
        )
        if self._probe is None or (self._probe.done() and is_stale):
            self._probe, self._started_at = submit_to_thread(self._run_probe), now
        try:
            error_message = await asyncio.wait_for(asyncio.wrap_future(self._probe), TIMEOUT + 0.5)
        except TimeoutError:
            error_message = f"{self._store.address} is not responding"
        if error_message:
            raise UnavailableError(error_message)

    def _run_probe(self) -> str | None:
        try:
            usage = self._store.probe()
        except Exception as error:
            return str(error) or repr(error)
        self._metrics.store_used.set(usage.used)
        self._metrics.store_capacity.set(usage.capacity)
        return None
