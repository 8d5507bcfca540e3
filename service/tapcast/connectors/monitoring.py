"""The connector's metrics, and log lines for components that fail or recover."""

import collections

import structlog
from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector, start_http_server

from tapcast.errors import BadInputError, TapcastError

log = structlog.get_logger()


class Monitor:
    """The Prometheus metrics of one connector process."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self._name_counts: collections.Counter[str] = collections.Counter()
        ProcessCollector(registry=self._registry)
        self._up = self._create_gauge("up", "Whether a part of the connector works", "part")
        self.spool_bytes = self._create_gauge("spool_bytes", "Size of the values in the spool")
        self.spool_age = self._create_gauge(
            "spool_age_seconds", "Age of the oldest value in the spool"
        )
        self.quality = self._create_gauge("quality", "The lowest quality last written", "sensor")
        self.sent = self._create_counter("values_sent", "Values that Tapcast has acknowledged")
        self.dropped = self._create_counter(
            "values_dropped", "Values lost because the spool was full"
        )
        self.backfilled = self._create_counter(
            "values_backfilled", "Values read from a server's history"
        )
        self.overflows = self._create_counter(
            "overflows", "Times that a server's queue lost values"
        )
        self.results = self._create_counter("results_sent", "New and changed lab results", "sensor")
        self.rejected = self._create_counter(
            "rejected", "Values and results that could not be used"
        )

    def _create_gauge(self, name: str, description: str, *labels: str) -> Gauge:
        return Gauge(f"tapcast_connect_{name}", description, labels, registry=self._registry)

    def _create_counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(f"tapcast_connect_{name}", description, labels, registry=self._registry)

    def register_component(self, name: str) -> ComponentHealth:
        self._name_counts[name] += 1
        if self._name_counts[name] > 1:  # such as two queries on one database
            name = f"{name} ({self._name_counts[name]})"
        return ComponentHealth(name, self._up.labels(name))

    def serve_metrics(self, address: str) -> None:
        host, _, port = address.rpartition(":")
        try:
            start_http_server(int(port), host.strip("[]") or "127.0.0.1", self._registry)
        except ValueError, OverflowError:
            raise BadInputError("--metrics must be such as 9464 or 0.0.0.0:9464") from None
        except OSError as error:
            raise BadInputError(f"--metrics {address}: {error.strerror}") from None


class ComponentHealth:
    """The up/down state of one component. A persistent error is logged only once."""

    def __init__(self, name: str, up: Gauge) -> None:
        self._name, self._up = name, up
        self._last_error: str | None = None  # "" while up

    def mark_up(self) -> None:
        if self._last_error != "":
            log.info("working", part=self._name)
        self._last_error = ""
        self._up.set(1)

    def mark_stopped(self) -> None:
        """Mark the component down without logging, as another component reports the error."""
        self._last_error = None
        self._up.set(0)

    def mark_failing(self, fault: str | Exception) -> None:
        is_unexpected = isinstance(fault, Exception) and not isinstance(fault, TapcastError)
        if self._last_error != (message := repr(fault) if is_unexpected else str(fault)):
            log.error(message, part=self._name, exc_info=fault if is_unexpected else None)
        self._last_error = message
        self._up.set(0)
