"""Schemathesis sends what the OpenAPI document allows, and what it forbids."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.api import make_lab_result, make_reading
from tests.support.server import start_server

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
]


@pytest.mark.slow
def test_responses_match_the_schema_and_are_never_500(tmp_path):
    # A declared sensor cannot be deleted or changed, so it has data for every call.
    (tmp_path / "sensors.toml").write_text(
        '[sensors.bf1]\ninputs = ["a", "b", "blast_temp"]\ntargets = ["y"]\n'
        'model = {kind = "local", penalty = 100, sigma2 = 10, lags = 0}'
    )
    (tmp_path / "schemathesis.toml").write_text(
        '[[operations]]\nexclude-method = "PUT"\nparameters = {"path.name" = "bf1"}\n'
        '[[operations]]\ninclude-method = "PUT"\nparameters = {"path.name" = "other"}'
    )
    store = f"sqlite:///{tmp_path}/tapcast.db"
    with start_server(store, args=["--config", tmp_path / "sensors.toml"]) as server:
        for row in range(10):
            server.http.post("/v1/sensors/bf1/readings", json=make_reading(row))
            server.http.post("/v1/sensors/bf1/lab-results", json=make_lab_result(row))
        command = [
            Path(sys.executable).with_name("schemathesis"),
            *("run", f"{server.url}/openapi.json", "--seed", "5", "--max-examples", "8"),
            *("--phases", "examples,fuzzing", "--checks", ",".join(CHECKS), "--no-color"),
            *("--suppress-health-check", "all", "--request-timeout", "60"),
        ]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-8000:]
        # It must have reached the sensor, not only its 404s.
        assert server.http.get("/v1/sensors/bf1").json()["rejected"]
        assert "Traceback" not in server.log
