"""The Python client, and the commands that back a sensor up."""

import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from tapcast.client import Client
from tapcast.errors import BadInputError, NotFoundError, UnavailableError
from tests.support.api import (
    FIXED_SPEC,
    format_row_time,
    make_inputs,
    make_lab_result,
    make_reading,
)
from tests.support.server import run_tapcast

pytestmark = pytest.mark.slow


def test_the_client_drives_a_sensor(server):
    with Client(server.url) as client:
        assert client.put_sensor("by-client", FIXED_SPEC)
        client.send_readings("by-client", [make_reading(row) for row in range(20)])
        client.send_lab_results("by-client", [make_lab_result(row) for row in range(20)])
        values = {"a": np.float32(5), "b": np.int64(5), "y": 10}
        item = {"time": datetime(2024, 1, 1, 3, 20, tzinfo=UTC), "id": "..", "values": values}
        assert client.send_readings("by-client", [item])["prediction"]["time"] == format_row_time(
            20
        )
        client.withdraw("by-client", "..")
        assert client.sensor("by-client")["counts"]["lab_results"] == 20
        assert client.sensor("by-client")["name"] in [item["name"] for item in client.sensors()]
        assert client.prediction("by-client")["id"] == ".."
        what_if = client.predict("by-client", make_inputs(3))["targets"]["y"]["value"]
        assert what_if == pytest.approx(make_lab_result(3)["values"]["y"], abs=0.1)
        assert [
            item["for_time"]
            for item in client.history("by-client", format_row_time(1), format_row_time(2))
        ] == [format_row_time(1)]
        with pytest.raises(BadInputError, match="c: unknown input"):
            client.predict("by-client", {"c": 1})
        client.delete_sensor("by-client")
        with pytest.raises(NotFoundError):
            client.tune("by-client")


def test_client_retries_only_idempotent_requests():
    statuses = [503, 503, 200, 503, 200]

    class Busy(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(statuses.pop(0))
            self.end_headers()
            self.wfile.write(b'{"accepted": 1}')

    with HTTPServer(("127.0.0.1", 0), Busy) as busy:
        threading.Thread(target=busy.serve_forever, daemon=True).start()
        with Client(f"127.0.0.1:{busy.server_port}") as client:
            assert client.send_readings("x", [make_reading(0)])["accepted"] == 1
            with pytest.raises(UnavailableError):
                client.send_readings("x", [{"values": make_inputs(0)}])
        busy.shutdown()
    assert statuses == [200]


def test_export_and_restore_bring_a_sensor_back(server, http, trained_path, tmp_path):
    def read_state():
        return [
            http.get(f"{trained_path}/{part}").json()
            for part in ("prediction", "history", "changes")
        ]

    def run(*args):
        return run_tapcast(*args, "--url", server.url)

    name, file, before = trained_path.rpartition("/")[2], tmp_path / "backup", read_state()
    assert run("export", name, file).returncode == 0
    whole = file.read_bytes()
    assert "already" in run("restore", file).stderr
    http.delete(trained_path)
    assert (run("export", name, file).returncode, file.read_bytes()) == (2, whole)
    (tmp_path / "cut").write_bytes(whole[: whole.rindex(b"{")])
    assert "truncated" in run("restore", tmp_path / "cut").stderr
    assert "No such file" in run("restore", tmp_path / "none").stderr
    assert run("restore", file).stdout == f"Restored {name}.\n"
    after = read_state()
    assert after[1:] == before[1:]
    assert after[0]["targets"]["y"] == pytest.approx(before[0]["targets"]["y"])
