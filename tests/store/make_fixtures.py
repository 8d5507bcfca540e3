"""Makes the stores and exports that every later version must open. The data is simulated.

    python -m tests.store.make_fixtures FOLDER [TAPCAST]

Run it once at the release of each format, with that release's `tapcast` command. It speaks only
HTTP, so it works with any release. The files of a released format must never be made again.
"""

import base64
import gzip
import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from tapcast.simulator import FURNACE, Simulation
from tests.support.server import TAPCAST, Server, wait_until
from tests.support.stores import create_temporary_store

FIXED = {"kind": "local", "penalty": 10, "sigma2": 60}
SPECS = {
    "tuned": {},
    "frozen": {},
    "fixed": {"model": FIXED},
    "calibration": {"model": FIXED, "ordered": False, "lab_delay": None},
}
STEPS = 390


def read_visible_state(http, name):
    """What a user can see of a sensor."""
    path = f"/v1/sensors/{name}"
    seen = {
        part: http.get(f"{path}/{part}").json() for part in ("history", "lab-results", "changes")
    }
    described = http.get(path).json()
    version = described["model_version"]
    return seen | {
        "data": {key: described[key] for key in ("spec", "counts", "waiting", "exclusions")},
        "model": http.get(f"{path}/models/{version}").json(),
        "prediction": http.get(f"{path}/prediction").json(),
    }


def stream(http, name, simulation, steps):
    readings, results = simulation.advance(steps)
    http.post(f"/v1/sensors/{name}/readings", json=readings).raise_for_status()
    http.post(f"/v1/sensors/{name}/lab-results", json=results).raise_for_status()
    return results


def wait_for_tuning(http, names=SPECS):
    paths = [f"/v1/sensors/{name}" for name in names]
    wait_until(lambda: not any(http.get(path).json()["tuning"] for path in paths), "tuning", 600)


def _send_every_event_kind(http, name, simulation, spec):
    path = f"/v1/sensors/{name}"
    http.put(path, json=spec).raise_for_status()
    first, second, *_ = stream(http, name, simulation, 24)
    later = [{**first, "values": {"si": 0.5}}, {"id": "no such tap yet", "values": {"si": 0.4}}]
    http.post(f"{path}/lab-results", json=later).raise_for_status()
    http.delete(f"{path}/lab-results/{second['id']}").raise_for_status()
    retained = {"from": "2024-01-02T00:00:00Z", "to": "2024-01-02T01:00:00Z", "note": "kept"}
    http.post(f"{path}/exclusions", json=retained).raise_for_status()
    lifted = http.post(f"{path}/exclusions", json={"from": first["time"]}).json()
    http.delete(f"{path}/exclusions/{lifted['id']}").raise_for_status()
    for _ in range(6):
        stream(http, name, simulation, 1)


def _fill(command, url):
    """Leaves each sensor a snapshot, and after it a log that holds a tuning run's outcome."""
    simulations = {name: Simulation(FURNACE) for name in SPECS}
    plain = Simulation(FURNACE).spec
    # A target with no results puts a reason into each stored prediction.
    plain["targets"] = {**plain["targets"], "never sampled": {}}
    with Server([command, "serve", "--store", url]) as server:
        for name, simulation in simulations.items():
            server.http.put(f"/v1/sensors/{name}", json=plain | SPECS[name]).raise_for_status()
            stream(server.http, name, simulation, STEPS - 30)
        wait_for_tuning(server.http)
    changes = {"tuned": {"horizon": "10min"}, "frozen": {"frozen": True}}
    with Server([command, "serve", "--store", url]) as server:
        for name, simulation in simulations.items():
            spec = plain | SPECS[name] | {"window": 50} | changes.get(name, {})
            _send_every_event_kind(server.http, name, simulation, spec)
        wait_for_tuning(server.http)
        expected = {name: read_visible_state(server.http, name) for name in SPECS}
        exports = {name: server.http.get(f"/v1/sensors/{name}/export").content for name in SPECS}
        server.kill()  # a clean stop would take a last snapshot
    return expected, exports


def _copy_database(store):
    if store.redis:
        client = store.redis.client
        dumps = {
            key.decode(): base64.b64encode(client.dump(key)).decode() for key in client.scan_iter()
        }
        return json.dumps(dumps).encode()
    path = store.url.removeprefix("sqlite:///")
    with closing(sqlite3.connect(path)) as db:
        db.execute("VACUUM INTO ?", (f"{path}.copy",))
    return Path(f"{path}.copy").read_bytes()


def main(output_directory, command=TAPCAST):
    Path(output_directory).mkdir(parents=True)
    files = {}
    for kind in ("redis", "sqlite"):
        with create_temporary_store(kind) as store:
            expected, exports = _fill(command, store.url)
            files[kind], files[f"{kind}-expected.json"] = (
                _copy_database(store),
                json.dumps(expected).encode(),
            )
    files |= {f"export-{name}.jsonl": export for name, export in exports.items()}
    for name, content in files.items():
        Path(output_directory, f"{name}.gz").write_bytes(gzip.compress(content, mtime=0))


if __name__ == "__main__":
    main(*sys.argv[1:])
