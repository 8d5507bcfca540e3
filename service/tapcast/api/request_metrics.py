"""Request counts and latencies, labelled by route pattern to bound their cardinality."""

import functools

from tapcast.gateways import PARSERS
from tapcast.gateways.points import Points
from tapcast.runtime.metrics import RuntimeMetrics

_BUCKETS = (0.0005, 0.001, 0.002, 0.003, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)  # seconds
_METHODS = ("GET", "HEAD", "POST", "PUT", "DELETE")


class RequestMetrics:
    """Counts HTTP requests, and the values that gateways send."""

    def __init__(self, metrics: RuntimeMetrics) -> None:
        labels = "method", "route"
        requests = metrics.create_counter("http_requests", "Requests answered", *labels, "status")
        seconds = metrics.create_histogram(
            "http_request_duration_seconds",
            "Time from a request's headers to the end of its response",
            _BUCKETS,
            *labels,
        )
        self._values = metrics.create_counter("gateway_values", "Values sent by gateways", "format")
        self._unreadable = metrics.create_counter(
            "gateway_unreadable_rows", "Rows of gateways' payloads that could not be read", "format"
        )
        for name in PARSERS:
            self._values.labels(name)
            self._unreadable.labels(name)
        self._requests = functools.cache(requests.labels)
        self._seconds = functools.cache(seconds.labels)

    def observe(self, method: str, route: str, status: int, seconds: float) -> None:
        method = method if method in _METHODS else "other"
        self._requests(method, route, status).inc()
        self._seconds(method, route).observe(seconds)

    def record_points(self, gateway: str, points: Points) -> None:
        self._values.labels(gateway).inc(len(points.values))
        self._unreadable.labels(gateway).inc(len(points.rejected))
