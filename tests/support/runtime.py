"""A runtime in this process, called without `await`."""

import asyncio
import inspect
from contextlib import contextmanager

from tapcast.audit.records import find_model, read_page
from tapcast.runtime.limits import Limits
from tapcast.runtime.runtime import Runtime, read_wall_clock
from tapcast.schema.prediction import Query
from tapcast.schema.spec import parse_spec
from tapcast.schema.times import MINUTE, format_time, parse_time
from tapcast.store import open_store

START = parse_time("2024-01-01T00:00:00Z")
FIXED = {"kind": "global", "penalty": 10, "sigma2": 8, "lags": 0}


class BlockingRuntime:
    def __init__(self, runtime):
        self.inner = runtime

    def __getattr__(self, name):
        attribute = getattr(self.inner.writer if name.startswith("write") else self.inner, name)
        if not inspect.iscoroutinefunction(attribute):
            return attribute
        return lambda *args, **options: asyncio.run(attribute(*args, **options))

    def create(self, name="bf1", **changes):
        return self.put_spec(name, build_spec(**changes))

    def feed(self, items, name="bf1"):
        return self.write_items(name, items, lab=False)

    def get_counts(self, name="bf1"):
        return self.get_view(name).summary.counts

    def predict_what_if(self, name="bf1", **values):
        query = Query(values=values or {"a": 0.3, "b": -0.2})
        return self.run_query(name, lambda sensor, _: sensor.predict(query)).targets["y"].value

    def read_records(self, *args, **options):
        return read_page(self.store, *args, **options)

    def find_model(self, name, version):
        return find_model(self.store, name, version)

    def get_metric(self, name, **labels):
        return self.metrics.registry.get_sample_value(f"tapcast_{name}", labels)


@contextmanager
def start_runtime(url, clock=read_wall_clock, *, tuning=False, **limits):
    runtime = Runtime(open_store(url), Limits(**limits), clock, tuning=tuning)
    try:
        yield BlockingRuntime(runtime)
    finally:
        runtime.close()


def build_spec(**changes):
    defaults = {
        "inputs": ["a", "b"],
        "targets": ["y"],
        "window": 50,
        "lab_delay": 0,
        "model": FIXED,
    }
    return parse_spec(defaults | changes)


def make_rows(first, stop):
    """Return synthetic readings a minute apart, each with its lab result."""
    items = []
    for number in range(first, stop):
        a, b = (number * 37 % 101) / 50 - 1, (number * 53 % 89) / 44 - 1
        values = {"a": a, "b": b, "y": a * a + b + number % 7 / 100}
        items.append({"time": format_time(START + number * MINUTE), "values": values})
    return items


async def iter_chunks(data, size=30_001):
    for start in range(0, len(data), size):
        yield data[start : start + size]
