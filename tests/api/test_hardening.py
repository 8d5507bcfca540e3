"""Weak and wrong tokens, private exports, and what Windows needs."""

import socket
import struct
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from xml.etree import ElementTree

import httpx
import pytest

from tapcast.api.server import run_server
from tapcast.api.settings import read_settings
from tapcast.api.tokens import InvalidTokenThrottle
from tapcast.errors import BadInputError
from tests.support.api import FIXED_SPEC
from tests.support.data import ROOT
from tests.support.server import Server, run_tapcast, start_server, wait_until

STRONG = "3f9c1b7e5a02d846"


class ListenedError(Exception):
    pass


def start_beyond_loopback(**tokens):
    """Goes as far as listening, and opens no socket."""

    def listen(*_):
        raise ListenedError

    run_server(read_settings(**{"host": "0.0.0.0", **tokens}), listen=listen)


@pytest.mark.parametrize("weak", ["x", STRONG[:-1], "a" * 40, "password" * 2, "0101100111010001"])
def test_a_weak_token_is_refused_beyond_loopback(weak):
    with pytest.raises(BadInputError, match="TAPCAST_READ_TOKEN is too easy") as rejection:
        start_beyond_loopback(admin_token=STRONG, read_token=weak)
    assert STRONG not in str(rejection.value)


def test_a_strong_token_is_accepted_beyond_loopback(monkeypatch):
    monkeypatch.setattr("tapcast.api.server.configure_logs", lambda _: None)
    monkeypatch.setattr("sys.setswitchinterval", lambda _: None)
    with pytest.raises(ListenedError):
        start_beyond_loopback(admin_token=STRONG)


def test_the_windows_recipe_does_not_start_until_its_tokens_are_set():
    recipe = ElementTree.parse(ROOT / "deploy/windows/tapcast-service.xml")
    tokens = {e.get("name")[len("TAPCAST_") :].lower(): e.get("value") for e in recipe.iter("env")}
    with pytest.raises(BadInputError, match="too easy"):
        start_beyond_loopback(**tokens)


@pytest.mark.slow
def test_only_invalid_tokens_are_delayed(tmp_path):
    with (
        start_server(f"sqlite:///{tmp_path}/t.db", env={"TAPCAST_ADMIN_TOKEN": "x"}) as server,
        ThreadPoolExecutor(14) as pool,
    ):
        assert "TAPCAST_ADMIN_TOKEN is too easy" in server.log

        def request_sensors(token):
            return server.http.get("/v1/sensors", auth=token and ("", token))

        assert (
            max(item.elapsed for item in pool.map(request_sensors, ["y"] * 14)).total_seconds()
            > 1.5
        )
        wrong = pool.submit(request_sensors, "y")
        assert [request_sensors(token).status_code for token in ("x", None)] == [200, 401]
        assert not wrong.done()
        assert wrong.result().status_code == 401


def test_invalid_token_count_decays(monkeypatch):
    now, wrong = [100.0], InvalidTokenThrottle()
    monkeypatch.setattr("tapcast.api.tokens.time", type("Clock", (), {"monotonic": lambda: now[0]}))
    pauses = [wrong.record_failure() for _ in range(100)]
    assert (pauses[:5], pauses[-1]) == ([0] * 5, 2)
    now[0] += 130
    assert wrong.record_failure() == 0


@pytest.mark.slow
def test_an_export_is_private(server, tmp_path):
    server.http.put("/v1/sensors/private", json=FIXED_SPEC).raise_for_status()
    file = tmp_path / "private.jsonl"
    file.with_suffix(".jsonl.partial").touch(0o644)
    assert run_tapcast("export", "private", file, "--url", server.url, umask=0).returncode == 0
    assert file.stat().st_mode & 0o777 == 0o600


# As on Windows: the default loop will not do, and the selector can watch only so many sockets.
AS_ON_WINDOWS = """
import asyncio, tapcast.api.listener, tapcast.cli
asyncio.DefaultEventLoopPolicy._loop_factory = None
tapcast.api.listener._MAX_CONNECTIONS = 5
tapcast.cli.main()
"""


@pytest.mark.slow
def test_listener_survives_resets_and_excess_connections(tmp_path):
    def is_ready():
        try:
            return httpx.get(f"{server.url}/healthz", trust_env=False).is_success
        except httpx.TransportError:
            return False

    command = [sys.executable, "-c", AS_ON_WINDOWS, "serve", "--store", f"sqlite:///{tmp_path}/t"]
    with Server(command) as server:
        with ExitStack() as stack:
            for _ in range(8):
                client = stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            assert not is_ready()
            assert server.http.get("/healthz").is_success  # on the connection that it has
        wait_until(is_ready, "room for a connection")
