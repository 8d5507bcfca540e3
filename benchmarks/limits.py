"""The cost of rejecting requests: bodies past each limit, and ten times too many requests."""

import argparse
import asyncio
import gzip
import json
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from statistics import median

from benchmarks.serving import Caller, SimulatedFeed, start_service
from benchmarks.timing import print_table
from tests.support.server import Server

MIB = 1 << 20
_OVERLOAD = 10
_CONNECTIONS = 900  # within the usual limit of 1,024 open files
_LENGTH = re.compile(rb"content-length: (\d+)")


def _build_json_array(item: bytes, size: int = 15 * MIB) -> bytes:
    return b"[%b]" % b",".join([item] * (size // (len(item) + 1)))


def _build_spec_body(**changes: object) -> bytes:
    return json.dumps({"inputs": ["a"], "targets": ["y"], **changes}).encode()


def _generate_cases() -> Iterator[tuple[str, str, str, bytes]]:
    readings, other = "/v1/sensors/s/readings", "/v1/sensors/t"
    yield "Body of 200 MiB", "POST", readings, b" " * (200 * MIB)
    yield "1 GiB, gzipped", "POST", readings, gzip.compress(b" " * (64 * MIB)) * 16
    yield "Nested 100,000 deep", "POST", readings, b"[" * 100_000
    yield "5 million empty objects", "POST", readings, _build_json_array(b"{}")
    yield "4 million numbers", "POST", readings, _build_json_array(b"1.5")
    texts = b"[%b]" % b",".join(b'"%012d"' % number for number in range(999_999))
    yield "1 million texts", "POST", readings, texts
    yield "140,000 readings", "POST", readings, _build_json_array(b'{"values":{"a":1.5}}', 3 * MIB)
    yield (
        "140,000 queries",
        "POST",
        "/v1/sensors/s/predict",
        _build_json_array(b'{"values":{}}', 2 * MIB),
    )
    values = _build_json_array(b'{"id":"BF1.PLC.BlastTemp","v":1180.5,"q":true,"t":1767225604120}')
    yield "240,000 Kepware values", "POST", "/v1/gateways/kepware", b'{"values":%b}' % values
    yield "2 million lines", "POST", "/api/v2/write", b"m a=1\n" * 2_000_000
    fields = b"m " + b",".join(b"f%d=1" % number for number in range(999_999))
    yield "1 million fields in a line", "POST", "/api/v2/write", fields
    yield "10,000 inputs", "PUT", other, _build_spec_body(inputs=[f"x{n}" for n in range(10_000)])
    yield "A window of 1 million", "PUT", other, _build_spec_body(window=1_000_000)
    past_budget = _build_spec_body(window=10_000, targets=[f"y{n}" for n in range(16)])
    yield "A spec past the memory budget", "PUT", other, past_budget


def _measure_request(call: Caller, work: Callable[[], int]) -> tuple[int, float, float]:
    """Return the status of `work`, its seconds, and the server's peak memory growth in MiB."""
    peak = before = call.process.memory_info().rss
    started = time.perf_counter()
    with ThreadPoolExecutor(1) as pool:
        status = pool.submit(work)
        while not status.done():
            peak = max(peak, call.process.memory_info().rss)
            time.sleep(0.002)
    return status.result(), time.perf_counter() - started, (peak - before) / MIB


def benchmark_rejections(server: Server) -> None:
    call, table = Caller(server), []
    call("PUT", "/v1/sensors/s", _build_spec_body())
    for name, method, path, body in _generate_cases():
        headers = {"content_encoding": "gzip"} if body.startswith(b"\x1f\x8b") else {}
        cpu = call.cpu_seconds
        outcome = _measure_request(call, partial(call.send_request, method, path, body, **headers))
        table.append([name, *outcome, call.cpu_seconds - cpu])
    print_table("Past each limit", ["Request", "Status", "Seconds", "MiB", "CPU seconds"], table)


def _send_at_rate(port: int, path: str, body: bytes, rate: float, seconds: float) -> Counter[int]:
    """Return counts by status; 0 counts the requests not sent because no connection was idle."""
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    statuses: Counter[int] = Counter()

    async def run() -> None:
        idle = [await asyncio.open_connection("127.0.0.1", port) for _ in range(_CONNECTIONS)]

        async def send(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            writer.write(head.encode() + body)
            response_head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(_LENGTH.findall(response_head)[0]))
            statuses[int(response_head[9:12])] += 1
            idle.append((reader, writer))

        started = time.monotonic()
        async with asyncio.TaskGroup() as tasks:
            for number in range(int(rate * seconds)):
                if (wait := started + number / rate - time.monotonic()) > 0 or not number % 20:
                    await asyncio.sleep(wait)
                if idle:
                    tasks.create_task(send(*idle.pop()))
                else:
                    statuses[0] += 1

    asyncio.run(run())
    return statuses


def benchmark_overload(server: Server, seconds: float) -> None:
    call, feed, table = Caller(server), SimulatedFeed(30, 2000), []
    path = feed.create_sensor(call, "busy", 1000)
    loads = {
        "What-ifs": ("predict", {"values": feed.get_values(1000)}),
        "Arrays of 50 what-ifs": (
            "predict",
            [{"values": feed.get_values(row)} for row in range(50)],
        ),
        "Readings": ("readings", {"values": feed.get_values(1000)}),
        "Batches of 1,000 readings": ("readings", [feed.build_reading(row) for row in range(1000)]),
    }
    for name, (endpoint, document) in loads.items():
        address, body = f"{path}/{endpoint}", json.dumps(document).encode()
        capacity = 1000 / median(call.measure_request("POST", address, body) for _ in range(15))
        probes, peak = [], 0
        with ProcessPoolExecutor(1) as pool:
            flood = pool.submit(
                _send_at_rate, server.port, address, body, _OVERLOAD * capacity, seconds
            )
            while not flood.done():
                probes.append(
                    Caller(server).measure_request("GET", "/healthz")
                )  # connects, as probes do
                peak = max(peak, call.process.memory_info().rss)
                time.sleep(0.05)
        statuses = flood.result()
        counts = [statuses.pop(status, 0) for status in (200, 503, 0)]
        health = median(probes), max(probes)
        table.append([name, capacity, *counts, statuses.total(), *health, peak // MIB])
    headings = ["Load", "Can serve /s", "200", "503", "Not sent", "Other"]
    print_table(
        f"{_OVERLOAD} times what it can serve, for {seconds:g} s, on {_CONNECTIONS} connections",
        [*headings, "/healthz ms", "Slowest", "MiB"],
        table,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="of each overload; 0 for none")
    options = parser.parse_args()
    with start_service("sqlite") as server:
        benchmark_rejections(server)
    if options.seconds:
        with start_service("sqlite") as server:
            benchmark_overload(server, options.seconds)


if __name__ == "__main__":
    main()
