"""Settings, the configuration file, and starting and stopping."""

import socket

import pytest

from tapcast.api.config import read_config
from tapcast.api.settings import read_settings
from tapcast.errors import BadInputError
from tests.support.api import assert_problem, make_reading
from tests.support.server import run_tapcast, start_server

CONFIG = '[sensors.bf1]\ninputs = ["a", "风温", "b"]\ntargets = ["y"]\n'


def test_option_overrides_environment_variable(monkeypatch):
    monkeypatch.setenv("TAPCAST_PORT", "9001")
    monkeypatch.setenv("TAPCAST_MEMORY_MB", "64")
    monkeypatch.setenv("TAPCAST_STORE", "redis://:secret@localhost")
    assert (read_settings(port=None).port, read_settings(port=9002).port) == (9001, 9002)
    assert read_settings().limits.memory_bytes == 64 << 20
    assert "secret" not in repr(read_settings(read_token="secret"))
    monkeypatch.setenv("TAPCAST_MAX_SENSORS", "many")
    with pytest.raises(BadInputError, match="TAPCAST_MAX_SENSORS"):
        read_settings()


@pytest.mark.parametrize(
    "content",
    [
        CONFIG.encode(),
        CONFIG.replace("\n", "\r\n").encode("utf-8-sig"),
        CONFIG.replace("sensors.", "").encode(),
    ],
)
def test_a_config_file_is_read_as_editors_save_it(tmp_path, content):
    (tmp_path / "sensors.toml").write_bytes(content)
    assert list(read_config(tmp_path / "sensors.toml")["bf1"].inputs) == ["a", "风温", "b"]


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (CONFIG.encode("gbk"), "UTF-8"),
        (b"", "no sensor"),
        (CONFIG.encode() + b"windw = 5", "bf1.*windw"),
        (CONFIG.encode() + b"window = ", "Invalid value"),
        (CONFIG.encode().removeprefix(b"[sensors.bf1]"), "table of its own"),
        (CONFIG.replace("bf1", '"bf 1"').encode(), "name"),
    ],
)
def test_a_fault_in_a_config_file_is_named(tmp_path, content, fault):
    (tmp_path / "sensors.toml").write_bytes(content)
    with pytest.raises(BadInputError, match=fault):
        read_config(tmp_path / "sensors.toml")


def test_port_in_use_gives_a_one_line_error(server, tmp_path):
    done = run_tapcast("serve", "--port", server.port, "--store", f"sqlite:///{tmp_path}/t.db")
    assert done.returncode == 2
    [line] = done.stderr.splitlines()
    assert f"port {server.port}" in line


@pytest.mark.slow
def test_declared_sensor_is_read_only_and_persists_across_restart(tmp_path):
    (tmp_path / "sensors.toml").write_text(CONFIG, "utf-8")
    env = {"TAPCAST_CONFIG": str(tmp_path / "sensors.toml"), "TAPCAST_SHUTDOWN_SECONDS": "2"}
    with start_server(f"sqlite:///{tmp_path}/tapcast.db", env=env, forked=False) as server:
        http, path = server.http, "/v1/sensors/bf1"
        spec = http.get(path).json()["spec"]
        assert http.put(path, json=spec).status_code == 200
        assert "configuration file" in assert_problem(
            http.put(path, json=spec | {"window": 9}), 409
        )
        assert_problem(http.delete(path), 409)
        with socket.create_connection(("127.0.0.1", server.port)) as stalled:
            stalled.sendall(
                b"POST /api/v2/write HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\nm"
            )
            http.post(f"{path}/readings", json=make_reading(0))
            server.process.terminate()
            assert server.process.wait(20) == 0
            assert stalled.recv(100).startswith(b"HTTP/1.1 503")
        assert "Traceback" not in server.log
        server.start()
        assert http.get(path).json()["counts"]["readings"] == 1
