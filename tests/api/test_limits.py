import asyncio
import gzip
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.requests import Request

from tapcast.api.body_reader import BodyReader
from tapcast.errors import UnavailableError
from tapcast.runtime.load_shedding import CircuitBreaker
from tests.support.api import FIXED_SPEC, assert_problem, make_reading
from tests.support.server import start_server

MIB = 1 << 20
GZIP = {"content-encoding": "gzip"}


def test_a_declared_length_is_refused_before_the_body_is_sent(server):
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(
            b"POST /api/v2/write HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999999999\r\n\r\n"
        )
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_a_body_is_limited_when_chunked_and_when_unzipped(http):
    assert "16 MiB" in assert_problem(
        http.post("/api/v2/write", content=iter([b" " * MIB] * 17)), 413
    )
    zipped = gzip.compress(b" " * (16 * MIB), 1)
    assert http.post("/api/v2/write", content=zipped, headers=GZIP).status_code == 204
    assert "16 MiB" in assert_problem(
        http.post("/api/v2/write", content=zipped * 50, headers=GZIP), 413
    )


def test_a_broken_or_unknown_encoding_is_named(http):
    cut = gzip.compress(b"m a=1")[:-9]
    assert "gzip" in assert_problem(http.post("/api/v2/write", content=cut, headers=GZIP), 422)
    other = {"content-encoding": "br"}
    assert "'br'" in assert_problem(http.post("/api/v2/write", content=b"x", headers=other), 415)


@pytest.mark.parametrize(
    ("call", "item", "count", "what"),
    [
        ("readings", b"{}", 100_001, "items"),
        ("readings", b"[[[]]]", 200_000, "objects and arrays"),
        ("lab-results", b"1", 1_000_002, "values"),
        ("predict", b"{}", 10_001, "queries"),
    ],
)
def test_too_long_a_batch_is_refused(http, create, call, item, count, what):
    body = b"[%b]" % b",".join([item] * count)
    assert what in assert_problem(http.post(f"{create()}/{call}", content=body), 413)


def test_only_large_bodies_are_shed_at_the_memory_limit():
    def read_body_of_size(size):
        async def receive():
            return {"type": "http.request", "body": b" " * size}

        return bodies.read_body(Request({"type": "http", "headers": []}, receive), len)

    async def fill_memory_limit():
        async with read_body_of_size(MIB), read_body_of_size(MIB), read_body_of_size(MIB):
            with pytest.raises(UnavailableError):
                async with read_body_of_size(MIB):
                    pass
            async with read_body_of_size(100) as size:
                assert size == 100
        async with read_body_of_size(MIB), read_body_of_size(MIB), read_body_of_size(MIB) as size:
            assert size == MIB

    bodies = BodyReader(MIB)
    asyncio.run(fill_memory_limit())


def test_circuit_breaker_opens_briefly_for_a_shed_path():
    now = [0.0]
    breaker = CircuitBreaker(lambda: now[0])
    assert all(breaker.try_acquire("/busy") for _ in range(100))
    breaker.release("/busy", shed=True)
    assert (breaker.try_acquire("/busy"), breaker.try_acquire("/other")) == (False, True)
    now[0] += 1
    assert breaker.try_acquire("/busy")


@pytest.mark.slow
def test_a_flood_is_shed_with_503_and_what_was_acknowledged_is_stored(tmp_path):
    store = f"sqlite:///{tmp_path}/tapcast.db"
    with (
        start_server(store, env={"TAPCAST_MAX_QUEUED": "2"}) as server,
        ThreadPoolExecutor(40) as pool,
    ):
        http, path = server.http, "/v1/sensors/bf1"
        http.put(path, json=FIXED_SPEC)
        batches = [[make_reading(100 * n + row) for row in range(100)] for n in range(120)]
        answers = list(pool.map(lambda items: http.post(f"{path}/readings", json=items), batches))
        assert {item.status_code for item in answers} == {200, 503}
        assert all(item.is_success or item.headers["retry-after"] for item in answers)
        stored = sum(item.json()["accepted"] for item in answers if item.is_success)
        assert http.get(path).json()["counts"]["readings"] == stored
