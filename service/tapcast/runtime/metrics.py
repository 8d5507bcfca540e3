"""Process-level Prometheus metrics, which have no sensor label."""

from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

# Histogram bounds, in seconds.
_STORE_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.0)
_TUNING_BUCKETS = (0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0, 600.0)  # seconds


class RuntimeMetrics:
    """One registry for each runtime, with the metrics of its store, queue, cache and tuner."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self._store_seconds = self.create_histogram(
            "store_seconds", "Time taken by calls to the store", _STORE_BUCKETS, "operation"
        )
        self.tuning_seconds = self.create_histogram(
            "tuning_seconds", "Time taken by tuning runs", _TUNING_BUCKETS
        )
        self._store_errors = self.create_counter("store_errors", "Failed store calls", "operation")
        self.tuning_runs = self.create_counter("tuning_runs", "Tuning runs, by outcome", "outcome")
        for outcome in ("finished", "failed"):
            self.tuning_runs.labels(outcome)
        self.write_conflicts = self.create_counter(
            "write_conflicts", "Writes retried after a conflict with another replica"
        )
        self.log_rewinds = self.create_counter("log_rewinds", "Log rollbacks detected")
        self.snapshot_repairs = self.create_counter(
            "snapshot_repairs", "Recoveries from a corrupt snapshot"
        )
        self.shed_requests = self.create_counter(
            "shed_requests", "Requests rejected by load shedding"
        )
        self.unknown_tags = self.create_counter(
            "unknown_tag_values", "Values of tags that no sensor uses"
        )
        self.notifications = self.create_counter(
            "notices", "Attempts to send a notification", "receiver", "outcome"
        )
        self.pending_notifications = self.create_gauge(
            "notices_waiting", "Notifications not yet delivered", "receiver"
        )
        self.queued_requests = self.create_gauge(
            "queued_requests", "Requests waiting for their sensor"
        )
        self.store_up = self.create_gauge("store_up", "1 if a write could be stored at this scrape")
        self.store_confirming = self.create_gauge(
            "store_confirming", "0 while writes lack a replica"
        )
        self.store_used = self.create_gauge("store_used_bytes", "Space in use in the store")
        self.store_capacity = self.create_gauge(
            "store_capacity_bytes", "Space at which the store is full"
        )
        self.resident_sensors = self.create_gauge("resident_sensors", "Sensors in memory")
        self.sensor_memory = self.create_gauge("sensor_memory_bytes", "Memory held by sensors")

    def observe_store(self, operation: str, seconds: float, failed: bool) -> None:
        self._store_seconds.labels(operation).observe(seconds)
        # Adding zero makes the series exist before the first error, so that `rate` sees it.
        self._store_errors.labels(operation).inc(failed)

    def create_counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(f"tapcast_{name}", description, labels, registry=self.registry)

    def create_histogram(
        self, name: str, description: str, buckets: Sequence[float], *labels: str
    ) -> Histogram:
        return Histogram(
            f"tapcast_{name}", description, labels, buckets=buckets, registry=self.registry
        )

    def create_gauge(self, name: str, description: str, *labels: str) -> Gauge:
        return Gauge(f"tapcast_{name}", description, labels, registry=self.registry)
