"""A soak test of memory usage, store size and restart time."""

import sqlite3
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np

from tapcast.schema.times import SECOND, format_time, parse_time
from tests.support.faults import traffic
from tests.support.server import start_server
from tests.support.stores import create_temporary_store

INPUTS = [f"x{number}" for number in range(30)]
_START = parse_time("2024-01-01T00:00:00Z")
_READINGS_PER_RESULT = 10
_MIB = 1 << 20


def simulate_batch(rng, first, count):
    """Readings a second apart, of which every tenth holds a lab result."""
    seconds = np.arange(first, first + count)
    periods = 40.0 + 17.0 * np.arange(len(INPUTS))
    x = np.sin(seconds[:, None] / periods) + rng.normal(0, 0.05, (count, len(INPUTS)))
    y = x[:, 0] * x[:, 1] + x[:, 2] + rng.normal(0, 0.05, count)
    items = [
        {
            "time": format_time(_START + second * SECOND),
            "values": dict(zip(INPUTS, row, strict=True)),
        }
        for second, row in zip(seconds.tolist(), x.round(4).tolist(), strict=True)
    ]
    for row in np.flatnonzero(seconds % _READINGS_PER_RESULT == 0):
        items[row]["values"]["y"] = float(y[row])
    return items


def measure_resident_mib(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.partition("VmRSS:")[2].split()[0]) / 1024


def measure_stored_bytes(store):
    """Return the bytes used by the logs and snapshots, and by the audit records."""
    if store.redis:
        client, size = store.redis.client, Counter()
        for key in client.scan_iter("tapcast:sensor:*"):
            size[key.endswith((b":index", b":records"))] += client.memory_usage(key, samples=0) or 0
        return size[False], size[True]
    with closing(sqlite3.connect(store.url.removeprefix("sqlite:///"))) as db:
        pages = dict(db.execute("SELECT name, sum(pgsize) FROM dbstat GROUP BY name"))
    record = sum(size for name, size in pages.items() if "records" in name or "blocks" in name)
    return sum(pages.values()) - record, record


def run_soak_test(kind, readings, *, batch=1000, window=1000):
    """Send `readings` readings, and return peak usage in the second and last quarters."""
    rng, samples = np.random.default_rng(0), []
    with create_temporary_store(kind) as store, start_server(store.url) as server:
        spec = {"inputs": INPUTS, "targets": ["y"], "window": window, "model": traffic.FIXED}
        server.http.put(traffic.SENSOR, json=spec).raise_for_status()
        for first in range(0, readings, batch):
            traffic.deliver_write(server, ("/readings", simulate_batch(rng, first, batch)))
            if first // batch % max(readings // batch // 100, 1) == 0:
                samples.append(
                    (
                        measure_resident_mib(server),
                        *(size / _MIB for size in measure_stored_bytes(store)),
                    )
                )
        before = traffic.get_json(server, f"{traffic.SENSOR}/prediction")["targets"]["y"]
        counts = traffic.get_json(server, traffic.SENSOR)["counts"]
        assert counts["window"] == window, counts
        server.kill()
        started = time.monotonic()
        server.start()
        listening = time.monotonic()
        after = traffic.get_json(server, f"{traffic.SENSOR}/prediction")["targets"]["y"]
        served = time.monotonic()
        traffic.assert_same(after, before)
        assert traffic.get_json(server, traffic.SENSOR)["counts"] == counts
    _, early, _, late = (quarter.max(axis=0) for quarter in np.array_split(np.array(samples), 4))
    return {
        "memory early, MiB": early[0],
        "memory late, MiB": late[0],
        "log and snapshots early, MiB": early[1],
        "log and snapshots late, MiB": late[1],
        "audit record, MiB": late[2],
        "restart to first answer, s": served - started,
        "of which recovery, s": served - listening,
    }
