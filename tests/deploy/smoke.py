"""Whether this environment can run Tapcast at all. It needs none of the test tools."""

import importlib
import pkgutil
import tempfile

import tapcast
from tests.support.server import run_tapcast, start_server

SENSOR = "/v1/sensors/bf1"
SPEC = {"inputs": ["a"], "targets": ["y"], "model": {"kind": "local", "penalty": 9, "sigma2": 2}}


def main():
    for module in pkgutil.walk_packages(tapcast.__path__, "tapcast."):
        importlib.import_module(module.name)
    helped = run_tapcast("backtest", "--help")
    assert helped.returncode == 0, helped.stderr
    readings = [
        {"time": f"2024-01-01T00:{minute:02}:00Z", "values": {"a": minute % 7, "y": minute % 7}}
        for minute in range(40)
    ]
    with (
        tempfile.TemporaryDirectory() as directory,
        start_server(f"sqlite:///{directory}/t.db") as server,
    ):
        answers = [
            server.http.put(SENSOR, json=SPEC),
            server.http.post(f"{SENSOR}/readings", json=readings),
            *map(server.http.get, ("/metrics", "/openapi.json", "/", f"{SENSOR}/prediction")),
        ]
        assert all(response.is_success for response in answers), server.log
        assert answers[-1].json()["targets"]["y"]["value"] is not None
    print("Tapcast serves.")


if __name__ == "__main__":
    main()
