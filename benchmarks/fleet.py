"""Many sensors in one process, and two replicas on one Redis. All data is simulated."""

import argparse
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from statistics import median, quantiles

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from benchmarks.serving import STORES, Caller, SimulatedFeed
from benchmarks.timing import print_table
from tapcast.runtime.runtime import read_wall_clock
from tapcast.schema.batch import Batch
from tapcast.schema.events import SpecChanged
from tapcast.schema.spec import parse_spec
from tapcast.sensor.predictor.tuning import run_tuning
from tapcast.sensor.sensor import Sensor
from tapcast.store import open_store
from tapcast.store.base import LogPosition
from tests.support.server import Server, start_server
from tests.support.stores import create_temporary_store

INPUTS, WINDOW = 30, 1000
HISTORY = WINDOW + 50
YEAR, WEEK = 525_600, 10_080  # of readings, one a minute
MATURE_READINGS_PER_RESULT = 20
PERIOD = 10.0  # seconds between a sensor's readings
READINGS_PER_RESULT = 6
SCRAPE_SECONDS = 15.0  # also the interval between tuning requests


def install_sensors(url: str, feed: SimulatedFeed, sensors: int, rows: int = HISTORY) -> list[str]:
    """Install `sensors` copies of a sensor tuned on `rows` rows; return their URL paths."""
    sensor, now = Sensor("s0"), read_wall_clock()
    spec = parse_spec({"inputs": feed.names, "targets": ["y"], "lab_delay": "0s", "window": WINDOW})
    sensor.apply(SpecChanged(spec, now))
    y, every = np.full(rows, np.nan), 1 if rows == HISTORY else MATURE_READINGS_PER_RESULT
    y[::every] = feed.samples.y[:rows:every]
    values = np.column_stack([feed.samples.x[:rows].round(6), y])
    history = Batch.from_arrays([*feed.names, "y"], feed.get_time(np.arange(rows)), values)
    for start in range(0, rows, WEEK):
        sensor.write(history[start : start + WEEK], now)
    with threadpool_limits(1):
        while job := sensor.create_tuning_jobs(now):
            for outcome in run_tuning(job):
                sensor.apply(outcome)
    assert sensor.describe(now).counts.window == WINDOW
    names, text = [f"s{number}" for number in range(sensors)], json.dumps(spec.to_json()).encode()
    with closing(open_store(url)) as store:
        for name in names:
            sensor.name = name
            store.install_sensor(
                name, LogPosition.create_initial().advance(), sensor.to_snapshot(), text
            )
    return [f"/v1/sensors/{name}" for name in names]


def load_sensors(call: Caller, paths: list[str]) -> float:
    """Load and fit each sensor; return the median time in ms."""
    return median(call.measure_request("GET", f"{path}/prediction") for path in paths)


def stream_readings(
    server: Server, feed: SimulatedFeed, paths: list[str], first: int, rounds: int
) -> list[float]:
    """Return each reading's latency in ms from its scheduled time, so that queueing counts."""
    thread_state, start = threading.local(), time.perf_counter() + 1

    def send(row: int, number: int, due: float) -> float:
        thread_state.call = getattr(thread_state, "call", None) or Caller(server)
        response_body = thread_state.call(
            "POST", f"{paths[number]}/readings", feed.build_reading(row)
        )
        latency_ms = 1000 * (time.perf_counter() - due)
        assert json.loads(response_body)["prediction"]["targets"]["y"]["value"] is not None
        if (row + number) % READINGS_PER_RESULT == 0:
            thread_state.call("POST", f"{paths[number]}/lab-results", feed.build_result(row))
        return latency_ms

    sent, scrapes = [], []
    with ThreadPoolExecutor(32) as pool:
        for turn in range(rounds * len(paths)):
            due = start + turn * PERIOD / len(paths)
            time.sleep(max(due - time.perf_counter(), 0))
            row, number = divmod(turn, len(paths))
            sent.append(pool.submit(send, first + row, number, due))
            if due - start >= len(scrapes) * SCRAPE_SECONDS:
                scrapes.append(pool.submit(Caller(server), "GET", "/metrics"))
                pool.submit(Caller(server), "POST", f"{paths[number]}/tune")
    assert all(scrape.result() for scrape in scrapes)
    return [future.result() for future in sent]


def benchmark_many_sensors(store: str, sensors: int, rounds: int, rows: int = HISTORY) -> None:
    feed = SimulatedFeed(INPUTS, rows + rounds)
    with create_temporary_store(store) as backend, ExitStack() as stack:
        paths = install_sensors(backend.url, feed, sensors, rows)
        server = stack.enter_context(start_server(backend.url, env={"TAPCAST_MEMORY_MB": "100000"}))
        call = Caller(server)
        first = load_sensors(call, paths)
        busy = call.cpu_seconds
        times = stream_readings(server, feed, paths, rows, rounds)
        cores = (call.cpu_seconds - busy) / rounds / PERIOD
        processes = [call.process, *call.process.children()]
        memory = sum(process.memory_info().rss for process in processes) / 1e9
    p99 = quantiles(times, n=100, method="inclusive")[-1]
    print_table(
        f"{sensors} `auto` sensors on {store}: n = {WINDOW}, {INPUTS} inputs, a reading every "
        f"{PERIOD:g} s, a result with every {READINGS_PER_RESULT}th",
        ["Median ms", "p99 ms", "Slowest ms", "Cores busy", "GB in all", "First answer ms"],
        [[median(times), p99, max(times), cores, memory, first]],
    )


def measure_throughput(
    routes: list[tuple[Server, str]], queries: list[bytes]
) -> tuple[float, float]:
    """Return the queries per second with one client per route, and the number of busy cores."""

    def send_queries(server: Server, path: str) -> None:
        call = Caller(server)
        for query in queries:
            call("POST", f"{path}/predict", query)

    psutil.cpu_percent()
    started = time.perf_counter()
    with ThreadPoolExecutor(len(routes)) as pool:
        list(pool.map(send_queries, *zip(*routes, strict=True)))
    rate = len(routes) * len(queries) / (time.perf_counter() - started)
    return rate, psutil.cpu_percent() / 100 * (psutil.cpu_count() or 1)


def benchmark_two_replicas(rounds: int = 5, calls: int = 150) -> None:
    """Four sensors, routed by name as a proxy would. Every query differs."""
    feed = SimulatedFeed(INPUTS, HISTORY + rounds * calls)
    with (
        create_temporary_store("redis") as redis,
        start_server(redis.url) as one,
        start_server(redis.url) as other,
    ):
        paths = install_sensors(redis.url, feed, 4)
        for server in (one, other):
            load_sensors(Caller(server), paths)
        layouts = [one] * 4, [one, other] * 2
        runs: tuple[list[tuple[float, float]], ...] = [], []
        for first in range(HISTORY, HISTORY + rounds * calls, calls):
            rows = range(first, first + calls)
            queries = [json.dumps({"values": feed.get_values(row)}).encode() for row in rows]
            for servers, measured in zip(layouts, runs, strict=True):
                measured.append(measure_throughput(list(zip(servers, paths, strict=True)), queries))
    single, double = ([median(column) for column in zip(*run, strict=True)] for run in runs)
    print_table(
        f"What-ifs on one Redis, with the clients on the same {psutil.cpu_count()} cores",
        ["Replicas", "Queries a second", "Cores busy", "Against one"],
        [[1, *single, 1.0], [2, *double, double[0] / single[0]]],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["sensors", "replicas"])
    parser.add_argument("--store", choices=STORES, default="sqlite")
    parser.add_argument("--sensors", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=12, help="readings for each sensor")
    parser.add_argument("--mature", action="store_true", help="each has a year of history")
    options = parser.parse_args()
    if options.only != "replicas":
        benchmark_many_sensors(
            options.store, options.sensors, options.rounds, YEAR if options.mature else HISTORY
        )
    if options.only != "sensors":
        benchmark_two_replicas()


if __name__ == "__main__":
    main()
