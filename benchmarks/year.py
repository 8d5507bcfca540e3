"""Ten sensors over a simulated year, on an injected clock, against the sizing table.

python -m benchmarks.year [--store redis]

Each `auto` sensor has 30 inputs, a window of 1,000, a reading every minute and a lab result every
20 minutes. All of the year's readings and results go through the runtime and the store, a week at
a time, so memory is measured. The last hours go minute by minute, each with its prediction. The
audit record of those hours, scaled to a year, stands for what the weekly writes did not predict.
Tuning is off, so its process is not counted.
"""

import argparse
import sys
import time

import numpy as np
import psutil

import tapcast.api.server  # noqa: F401  so that memory includes all that the service imports
from tapcast.schema.batch import Batch
from tapcast.schema.spec import parse_spec
from tapcast.schema.times import DAY, MINUTE, SECOND
from tests.support.faults.soak import INPUTS, measure_stored_bytes
from tests.support.runtime import START, start_runtime
from tests.support.stores import create_temporary_store

# The sizing table in docs/benchmarks.md, for ten sensors after a year, in GB.
MEMORY, STORE = 1.0, 1.0
SENSORS = [f"unit{number}" for number in range(10)]
SPEC = {"inputs": INPUTS, "targets": {"y": {"limit_low": -1, "limit_high": 1}}, "lab_delay": 0}
YEAR, WEEK = 365 * DAY // MINUTE, 7 * DAY // MINUTE  # in minutes
MINUTES_PER_RESULT = 20
WARM_UP = 50 * MINUTES_PER_RESULT  # minutes before the live hours, written a result at a time


def simulate_batch(rng, first, stop):
    minutes = np.arange(first, stop)
    periods = 40.0 + 17.0 * np.arange(len(INPUTS))
    x = np.sin(minutes[:, None] / periods) + rng.normal(0, 0.05, (len(minutes), len(INPUTS)))
    y = x[:, 0] * x[:, 1] + x[:, 2] + rng.normal(0, 0.05, len(minutes))
    y[(minutes + 1) % MINUTES_PER_RESULT > 0] = np.nan
    return Batch.from_arrays(
        (*INPUTS, "y"), START + minutes * MINUTE, np.column_stack([x, y]).round(4)
    )


def simulate(kind, live_minutes):
    """Return peak, final and budgeted memory, peak log size, and audit bytes per minute."""
    rng, now, memory, logs = np.random.default_rng(0), [START], [], []
    with (
        create_temporary_store(kind) as store,
        start_runtime(store.url, clock=lambda: now[0]) as runtime,
    ):

        def write(first, stop):
            for name in SENSORS:
                batch = simulate_batch(rng, first, stop)
                now[0] = int(batch.times[-1] + rng.integers(SECOND))
                write_result = runtime.update_sensor(
                    name, lambda sensor, at, b=batch: sensor.write(b, at)
                )
                assert write_result.accepted == stop - first, write_result
            memory.append(psutil.Process().memory_info().rss)
            return write_result.prediction

        def measure_record_bytes():
            runtime.retention.run_sweep()
            return measure_stored_bytes(store)[1]

        for name in SENSORS:
            runtime.put_spec(name, parse_spec(SPEC))
        live_from = YEAR - live_minutes
        for first in range(0, live_from - WARM_UP, WEEK):
            write(first, min(first + WEEK, live_from - WARM_UP))
            logs.append(measure_stored_bytes(store)[0])
        # Intervals and probabilities need scored results, which the weekly writes do not give.
        for first in range(live_from - WARM_UP, live_from, MINUTES_PER_RESULT):
            write(first, first + MINUTES_PER_RESULT)
        before = measure_record_bytes()
        for minute in range(live_from, YEAR):
            prediction = write(minute, minute + 1)
        assert prediction.targets["y"].probability_above is not None, prediction
        assert runtime.get_metric("resident_sensors") == len(SENSORS)
        budgeted_bytes = runtime.get_metric("sensor_memory_bytes")
        return (
            max(memory),
            memory[-1],
            budgeted_bytes,
            max(logs),
            (measure_record_bytes() - before) / live_minutes,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", choices=["sqlite", "redis"], default="sqlite")
    parser.add_argument("--live-hours", type=int, default=16)
    options = parser.parse_args()
    peak, last, budgeted_bytes, logs, bytes_per_minute = simulate(
        options.store, 60 * options.live_hours
    )
    store = logs + bytes_per_minute * YEAR
    print(f"Memory: {peak / 1e9:.2f} GB at its peak, of {MEMORY}; {last / 1e9:.2f} GB at the end")
    print(f"Counted by the budget: {budgeted_bytes / 1e9:.2f} GB")
    print(f"Store: {store / 1e9:.2f} GB, of {STORE}; logs and snapshots {logs / 1e9:.2f} GB")
    print(f"Audit record, all kinds: {bytes_per_minute / len(SENSORS):.0f} bytes a prediction")
    print(f"Processor time: {time.process_time():.0f} s")
    sys.exit(peak > MEMORY * 1e9 or store > STORE * 1e9)


if __name__ == "__main__":
    main()
