"""The service over HTTP, on simulated data. Times are medians in ms, as the client sees them."""

import argparse
import json
import sys
from collections.abc import Callable
from statistics import median, quantiles

import numpy as np

from benchmarks.plain_service import PAPER_INPUTS, PAPER_SIGMA2, PAPER_SIZE
from benchmarks.serving import STORES, Caller, SimulatedFeed, start_service, wait_for_tuning
from benchmarks.solve_peers import CachedKernel
from benchmarks.timing import Stopwatch, measure_interleaved, print_table
from tapcast.schema.times import SECOND, format_time
from tapcast_solvers.contract import SolverStats
from tapcast_solvers.kinds import KINDS
from tapcast_solvers.linalg.kernels import Rbf
from tapcast_solvers.models.lssvr import Local
from tapcast_solvers.samples import Layout
from tests.support.gateways import ENCODERS, PATHS
from tests.support.server import Server

_READINGS = 400
_BATCH_VALUES = 30_000
_BATCHES = 10
_REPEATS = 15


def encode_json(document: object) -> bytes:
    return json.dumps(document).encode()


def benchmark_paper_query(call: Caller, options: argparse.Namespace) -> None:
    """A what-if at Lin and Wang's setting, beside plain FastAPI. Every query differs."""
    rounds, calls = 10, 20
    feed = SimulatedFeed(PAPER_INPUTS, PAPER_SIZE + rounds * calls, memory=0)
    model = {"kind": "local", "penalty": 1, "sigma2": PAPER_SIGMA2, "lags": 0}
    path = feed.create_sensor(call, "paper", PAPER_SIZE, window=PAPER_SIZE, model=model)
    queries = [
        encode_json({"values": feed.get_values(PAPER_SIZE + row)}) for row in range(rounds * calls)
    ]
    kind, window = Local(penalty=1, sigma2=PAPER_SIGMA2), feed.samples[:PAPER_SIZE]
    solver = kind.create_model(
        kind.prepare(window, Layout.from_inputs(PAPER_INPUTS)), SolverStats()
    )
    solver.sync_window(window)
    with Server([sys.executable, "-m", "benchmarks.plain_service"]) as peer:
        plain = Caller(peer)
        times = measure_interleaved(
            {
                "Tapcast": lambda row: call("POST", f"{path}/predict", queries[row]),
                "solve": lambda row: solver.predict(feed.samples.x[PAPER_SIZE + row], 0),
                "bare": lambda row: plain("POST", "/bare", queries[row]),
                "refit": lambda row: plain("POST", "/refit", queries[row]),
            },
            rounds,
            calls,
        )
    tapcast_ms, solve, bare, refit = times.values()
    print_table(
        f"A query at the paper's setting: n = {PAPER_SIZE}, {PAPER_INPUTS} inputs",
        ["Tapcast", "FastAPI + KernelRidge", "Speed-up", "Solve", "Bare FastAPI", "Rest ÷ bare"],
        [[tapcast_ms, refit, refit / tapcast_ms, solve, bare, (tapcast_ms - solve) / bare]],
    )


def benchmark_durable_reading(call: Caller, options: argparse.Namespace) -> None:
    """One reading, stored and predicted by `auto`, while another sensor is kept tuning."""
    size, inputs = 1000, 30
    feed = SimulatedFeed(inputs, size + 2 * _READINGS)
    path, other = (feed.create_sensor(call, name, size) for name in ("durable", "tuning"))
    cached = CachedKernel(Rbf(2.0 * inputs), feed.samples.x[:size], feed.samples.y[:size])
    column, noise = cached.compute_column(feed.samples.x[size]), np.ones(size)
    table = []
    for first, busy in ((size, False), (size + _READINGS, True)):
        tapcast_times, cholesky_times, cpu = [], [], 0.0
        for start in range(first, first + _READINGS, 20):
            if busy and not json.loads(call("GET", other))["tuning"]:
                call("POST", f"{other}/tune")
            bodies = [encode_json(feed.build_reading(row)) for row in range(start, start + 20)]
            cpu -= call.cpu_seconds
            tapcast_times += [
                call.measure_request("POST", f"{path}/readings", body) for body in bodies
            ]
            cpu += call.cpu_seconds
            peer = {"Cholesky": lambda _: cached.solve_cholesky(column, noise)}
            cholesky_times += measure_interleaved(peer, 1, 3).values()
        middle, p99 = median(tapcast_times), quantiles(tapcast_times, n=100)[-1]
        ratios = [middle / median(cholesky_times), p99 / middle]
        other_sensor = "tuning" if busy else "idle"
        table.append(
            [
                other_sensor,
                middle,
                p99,
                1000 * cpu / len(tapcast_times),
                median(cholesky_times),
                *ratios,
            ]
        )
    wait_for_tuning(call, other)
    print_table(
        f"A durable reading with its prediction: auto, n = {size}, {inputs} inputs",
        ["Other sensor", "Median", "p99", "CPU", "Cholesky", "Median ÷ Cholesky", "p99 ÷ median"],
        table,
    )


def benchmark_batches(call: Caller, options: argparse.Namespace) -> None:
    """Backlogs of 30 inputs, stored and predicted. Gateways send one value a row."""
    inputs, training_count = 30, 200
    rows = _BATCH_VALUES // inputs
    feed = SimulatedFeed(inputs, training_count + rows * _BATCHES, SECOND)

    def build_tag_rows(row_range: range, stagger: int) -> list[tuple[str, int, float, bool]]:
        return [
            (tag, feed.get_time(row) // 1000 + stagger * tag_index, value, True)
            for row in row_range
            for tag_index, (tag, value) in enumerate(feed.get_values(row).items())
        ]

    senders: dict[str, tuple[str, Callable[[range], bytes]]] = {
        "readings": (
            "/v1/sensors/batches/readings",
            lambda row_range: encode_json([*map(feed.build_reading, row_range)]),
        )
    }
    for name, write in ENCODERS.items():
        senders[name] = (
            PATHS[name],
            lambda row_range, write=write: write(build_tag_rows(row_range, 0)),
        )
    senders["kepware, each value at its own time"] = (
        PATHS["kepware"],
        lambda row_range: ENCODERS["kepware"](build_tag_rows(row_range, 1)),
    )
    table = []
    for name, (address, build_body) in senders.items():
        path = feed.create_sensor(call, "batches", training_count)
        starts = range(training_count, len(feed.samples), rows)
        bodies = [build_body(range(start, start + rows)) for start in starts]
        cpu = call.cpu_seconds
        seconds = sum(call.measure_request("POST", address, body) for body in bodies) / 1000
        cpu, values = call.cpu_seconds - cpu, _BATCH_VALUES * _BATCHES
        if json.loads(call("GET", path))["counts"]["readings"] < len(feed.samples):
            raise RuntimeError(f"{name}: not every reading was stored")
        table.append([name, values / inputs / seconds, values / seconds, values / cpu])
        call("DELETE", path)
    print_table(
        f"Batches of {_BATCH_VALUES:,} values",
        ["Format", "Readings a second", "Values a second", "Values a CPU second"],
        table,
    )


def benchmark_endpoints(call: Caller, options: argparse.Namespace) -> None:
    """Time each endpoint, for each requested model kind, window and input count."""
    cells = [(k, i, w) for k in options.kinds for i in options.inputs for w in options.windows]
    columns = [_measure_endpoints(call, *cell) for cell in cells]
    for start in range(0, len(cells), 6):
        column_slice = slice(start, start + 6)
        print_table(
            "Every call, by kind, inputs and window",
            ["Call", *(" ".join(map(str, cell)) for cell in cells[column_slice])],
            [[name, *(column[name] for column in columns[column_slice])] for name in columns[0]],
        )


def _measure_endpoints(call: Caller, kind: str, inputs: int, size: int) -> dict[str, float]:
    feed = SimulatedFeed(inputs, size + _REPEATS)
    path = feed.create_sensor(call, "calls", size, window=size, model={"kind": kind})
    stopwatch = Stopwatch()

    def measure_call(name: str, method: str, address: str, body: object = None) -> bytes:
        content = body if body is None or isinstance(body, bytes) else encode_json(body)
        return stopwatch(name, call, method, address, content)

    period = (
        f"from={format_time(feed.get_time(0))}&to={format_time(feed.get_time(size + _REPEATS))}"
    )
    spec = json.loads(call("GET", path))["spec"]
    for row in range(size, size + _REPEATS):
        write_result = json.loads(
            measure_call("POST readings", "POST", f"{path}/readings", feed.build_reading(row))
        )
        measure_call(
            "POST lab-results/check", "POST", f"{path}/lab-results/check", feed.build_result(row)
        )
        measure_call("POST lab-results", "POST", f"{path}/lab-results", feed.build_result(row))
        query, other = ({"values": feed.get_values(row - back)} for back in (size, _REPEATS))
        measure_call("POST predict", "POST", f"{path}/predict", query)
        measure_call(
            "POST predict, explained", "POST", f"{path}/predict", other | {"explain": True}
        )
        for part in ("prediction", "prediction/flat", "lab-results", "changes", "history"):
            measure_call(f"GET {part}", "GET", f"{path}/{part}")
        for part in ("history?average=1h", "history?format=csv", "models"):
            measure_call(f"GET {part}", "GET", f"{path}/{part}")
        for part in ("trend", "report"):
            measure_call(f"GET {part}", "GET", f"{path}/{part}?{period}")
        version = f"{path}/models/{write_result['prediction']['model_version']}"
        measure_call("GET models/…", "GET", version)
        measure_call("GET sensor", "GET", path)
        measure_call("PUT sensor, unchanged", "PUT", path, spec)
        for address in ("/v1/sensors", "/v1/alarms", "/metrics", "/healthz", "/readyz", "/"):
            measure_call(f"GET {address}", "GET", address)
    for row in range(size, size + 3):
        time = format_time(feed.get_time(row))
        measure_call("DELETE lab-results", "DELETE", f"{path}/lab-results/{time}")
        added = json.loads(
            measure_call("POST exclusions", "POST", f"{path}/exclusions", {"from": time})
        )
        measure_call("DELETE exclusions", "DELETE", f"{path}/exclusions/{added['id']}")
    measure_call("POST models/…/activate", "POST", f"{version}/activate")
    measure_call("PUT challenger", "PUT", f"{path}/challenger", {"window": size - 10})
    measure_call("GET challenger", "GET", f"{path}/challenger")
    measure_call("POST challenger/promote", "POST", f"{path}/challenger/promote")
    measure_call("POST tune", "POST", f"{path}/tune")
    exported = measure_call("GET export", "GET", f"{path}/export")
    measure_call("DELETE sensor", "DELETE", path)
    measure_call("POST restore", "POST", "/v1/restore", exported)
    call("DELETE", path)
    return stopwatch.compute_medians()


PARTS = {
    "query": benchmark_paper_query,
    "reading": benchmark_durable_reading,
    "batches": benchmark_batches,
    "calls": benchmark_endpoints,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=PARTS, choices=PARTS)
    parser.add_argument("--stores", nargs="+", default=STORES, choices=STORES)
    parser.add_argument("--kinds", nargs="+", default=list(KINDS), choices=KINDS)
    parser.add_argument("--inputs", nargs="+", type=int, default=[30])
    parser.add_argument("--windows", nargs="+", type=int, default=[100, 1000])
    options = parser.parse_args()
    for store in options.stores:
        print(f"On {store}\n")
        for part in options.parts:
            with start_service(store) as server:
                PARTS[part](Caller(server), options)


if __name__ == "__main__":
    main()
