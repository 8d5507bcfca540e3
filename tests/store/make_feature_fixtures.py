"""Write stores, exports and a connector's state that cover every feature. The data is simulated.

    python -m tests.store.make_feature_fixtures OUTPUT_DIRECTORY

Run it once at the release of each format, after `make_fixtures`, in a checkout of that release.
The files of a released format must never be regenerated.
"""

import gzip
import json
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from tapcast.schema.times import MINUTE, format_time, parse_time
from tapcast.simulator import FURNACE, Simulation
from tests.store.make_fixtures import _copy_database, wait_for_tuning
from tests.support.plant import Connector, OpcUaServer
from tests.support.receiver import Inbox
from tests.support.server import TAPCAST, Server, wait_until
from tests.support.stores import create_temporary_store

SENSOR_NAMES = ("horizons", "frozen-horizons", "downsampled")
STEP_COUNT = 480
LIMS_QUERY = "select id, sampled_at as time, y from assays where updated_at >= :since"
CONNECTOR_SPEC = {"inputs": ["x"], "targets": ["y"], "timezone": "UTC"}
SPOOLED_VALUES = [1.5, 2.5, 3.5]


def build_spec(name):
    spec = Simulation(FURNACE).spec
    spec["inputs"] = spec["inputs"] | {
        "taphole": {"category": True},
        "coal_per_blast": {"formula": "coal_rate / blast_flow"},
    }
    spec["targets"] = spec["targets"] | {"metal_temp": {"lab_delay": "10min"}}
    spec["targets"]["si"] = spec["targets"]["si"] | {"lab_delay": "40min"}
    alarms = {"on_delay": "0s"} if name == "horizons" else {"on_delay": "1d"}
    return spec | {"horizon": ["0s", "1h"], "window": 60, "alarms": alarms}


def post_items(http, name, path, items):
    response = http.post(f"/v1/sensors/{name}/{path}", json=items).raise_for_status()
    assert not response.json()["rejected"], response.text


def send_steps(http, name, simulation, step_count):
    readings, results = simulation.advance(step_count)
    for reading in readings:
        hour = parse_time(reading["time"]) // (60 * MINUTE)
        reading["values"]["taphole"] = ("north", "south")[hour // 3 % 2]
    for result in results:
        result["values"]["metal_temp"] = 1450 + 100 * result["values"]["si"]
    post_items(http, name, "readings", readings)
    post_items(http, name, "lab-results", results)
    return results


def fill_downsampled_sensor(http, end_time):
    """Send enough readings to be downsampled, and a polled lab tag that repeats its value."""
    spec = {"inputs": ["x"], "targets": ["y"], "model": {"kind": "global"}, "window": 50}
    http.put("/v1/sensors/downsampled", json=spec).raise_for_status()
    start_time = end_time - 30_000 * 10_000_000
    items = [
        {"time": format_time(start_time + index * 10_000_000), "values": {"x": index // 360 % 7}}
        for index in range(30_000)
    ]
    for index in range(0, 30_000, 30):
        items[index]["values"]["y"] = 2 * (index // 360 % 7) + index // 360 % 5 / 10
    for offset in range(0, 30_000, 5_000):
        post_items(http, "downsampled", "readings", items[offset : offset + 5_000])


def send_live_steps(http, name, simulation):
    """Send single steps, then correct one lab result and withdraw another."""
    first, second, *_ = (item for _ in range(40) for item in send_steps(http, name, simulation, 1))
    post_items(http, name, "lab-results", [first | {"values": {"si": 0.5}}])
    http.delete(f"/v1/sensors/{name}/lab-results/{second['id']}").raise_for_status()


def raise_and_clear_alarms(http, simulation):
    """Leave one acknowledged, cleared limit alarm and one active one."""
    for index, value in enumerate([0.9, 0.45, 0.95]):
        send_steps(http, "horizons", simulation, 1)
        sample = {"time": format_time(simulation.next_time - 10 * MINUTE), "id": f"extra-{index}"}
        post_items(http, "horizons", "lab-results", [sample | {"values": {"si": value}}])
        for alarm in http.get("/v1/alarms?state=standing").json()["alarms"] if index == 0 else ():
            http.post(f"/v1/alarms/{alarm['id']}/acknowledge?by=operator").raise_for_status()


def get_sensor_state(http, name):
    """Return the responses that describe what the sensor has stored, by path."""
    paths = ["", "/prediction", "/history", "/lab-results", "/changes", "/exclusions", "/models"]
    if name != "downsampled":
        paths += ["/history?horizon=1h"]
    if name == "horizons":
        paths += ["/challenger"]
    state = {
        path: http.get(f"/v1/sensors/{name}{path}").raise_for_status().json() for path in paths
    }
    for version in state["/models"]["items"]:
        path = f"/models/{version['model_version']}"
        state[path] = http.get(f"/v1/sensors/{name}{path}").raise_for_status().json()
    return state | {"alarms": http.get("/v1/alarms", params={"sensor": name}).json()}


def activate_each_version(http, name, versions):
    """Return the HTTP status of activating each version, and the values that it then predicts."""
    outcomes = {}
    for version in versions:
        response = http.post(f"/v1/sensors/{name}/models/{version}/activate")
        outcomes[version] = {"status": response.status_code}
        if response.is_success:
            prediction = http.get(f"/v1/sensors/{name}/prediction").json()
            outcomes[version]["model_version"] = prediction["model_version"]
            outcomes[version]["values"] = [item["value"] for item in prediction["targets"].values()]
    return outcomes


def fill_store(store, directory):
    """Leave each sensor a snapshot, then a log with every other kind of event."""
    end_time = int(time.time() // 600) * 10 * MINUTE
    start_time = end_time - (STEP_COUNT + 3) * 10 * MINUTE
    simulations = {name: Simulation(FURNACE, start=start_time) for name in SENSOR_NAMES[:2]}
    with Inbox("webhook", directory) as inbox:
        config = Path(directory, "tapcast.toml")
        config.write_text(f'[[notify]]\nurl = "{inbox.url}"\n')
        command = [TAPCAST, "serve", "--store", store.url, "--config", config]
        with Server(command) as server:
            http = server.http
            fill_downsampled_sensor(http, end_time)
            for name, simulation in simulations.items():
                http.put(f"/v1/sensors/{name}", json=build_spec(name)).raise_for_status()
                send_steps(http, name, simulation, STEP_COUNT - 120)
            wait_for_tuning(http, SENSOR_NAMES)
            for name, change in zip(simulations, [{"window": 70}, {"frozen": True}], strict=True):
                path = f"/v1/sensors/{name}?by=engineer&note=second+spec"
                http.put(path, json=build_spec(name) | change).raise_for_status()
            inputs = build_spec("horizons")["inputs"] | {"wind": {}}
            challenger = {"model": {"kind": "local"}, "inputs": inputs}
            http.put("/v1/sensors/horizons/challenger", json=challenger).raise_for_status()
            wait_for_tuning(http, SENSOR_NAMES)
            for name, simulation in simulations.items():
                send_live_steps(http, name, simulation)
            raise_and_clear_alarms(http, simulations["horizons"])
            wait_for_tuning(http, SENSOR_NAMES)
        with Server(command) as server:
            http = server.http
            first_version = http.get("/v1/sensors/horizons/models").json()["items"][-2]
            http.post("/v1/sensors/horizons/challenger/promote?note=better").raise_for_status()
            activate_each_version(http, "horizons", [first_version["model_version"]])
            http.put("/v1/sensors/horizons/challenger", json=challenger).raise_for_status()
            wait_for_tuning(http, SENSOR_NAMES)
            for name, simulation in simulations.items():
                send_live_steps(http, name, simulation)
                send_steps(http, name, simulation, 37)
            last_reading = {"time": format_time(simulations["horizons"].next_time - 10 * MINUTE)}
            post_items(http, "horizons", "readings", [last_reading | {"values": {"wind": 3.0}}])
            exclusion = {"input": "oxygen", "from": format_time(end_time - 900 * MINUTE)}
            exclusion["to"] = format_time(end_time - 800 * MINUTE)
            http.post("/v1/sensors/horizons/exclusions", json=exclusion).raise_for_status()
            for index, value in enumerate([5.0, 5.0, 5.0]):
                item = {"time": format_time(end_time + index - 3), "values": {"x": 1, "y": value}}
                post_items(http, "downsampled", "readings", [item])
            raise_and_clear_alarms(http, simulations["horizons"])
            wait_for_tuning(http, SENSOR_NAMES)
            inbox.wait_for(4)
            time.sleep(5)  # lets the last deliveries and replays reach the log
            expected = {name: get_sensor_state(http, name) for name in SENSOR_NAMES}
            exports = {name: http.get(f"/v1/sensors/{name}/export").content for name in expected}
            server.kill()  # a clean stop would write a last snapshot
    return expected, exports


def record_activations(store, expected):
    with Server([TAPCAST, "serve", "--store", store.url]) as server:
        for name, state in expected.items():
            versions = [item["model_version"] for item in state["/models"]["items"]]
            state["activations"] = activate_each_version(server.http, name, versions)


def build_connector_state(directory):
    """Return the files of a connector that has delivered lab results and spooled OPC UA values."""
    lims_path, now_ms = Path(directory, "lims.db"), int(time.time()) * 1000
    with closing(sqlite3.connect(lims_path)) as lims, lims:
        lims.execute("create table assays (id text, sampled_at text, y real, updated_at text)")
        rows = [(f"S{hour}", f"2024-01-01 0{hour}:00:00", hour / 10) for hour in range(1, 4)]
        lims.executemany("insert into assays values (?, ?, ?, '2024-01-01 09:00:00')", rows)
    with (
        create_temporary_store("sqlite") as store,
        OpcUaServer(directory) as opcua,
        Server([TAPCAST, "serve", "--store", store.url]) as server,
    ):
        server.http.put("/v1/sensors/line", json=CONNECTOR_SPEC).raise_for_status()
        opcua.add("x", history=100)
        opcua("set", [["x", 0.5, now_ms - 60_000]])
        source = {"endpoint": opcua.endpoint, "security": "none", "read": {"x": "ns=2;s=x"}}
        query = {"url": f"sqlite:///{lims_path}", "sensor": "line", "query": LIMS_QUERY}
        with Connector(directory, server.url, opcua=[source], sql=[query]) as connector:
            counts = lambda: server.http.get("/v1/sensors/line").json()["counts"]  # noqa: E731
            wait_until(lambda: counts()["lab_results"] == 3 and counts()["readings"], "delivery")
            server.kill()
            for value in SPOOLED_VALUES:
                time.sleep(1.5)
                opcua("set", [["x", value, int(time.time() * 1000)]])
            time.sleep(3)
            connector.stop()
    for path in connector.state.glob("*.db"):
        with closing(sqlite3.connect(path)) as database:
            database.execute("pragma wal_checkpoint(truncate)")
    files = {f"connector-{path.name}": path.read_bytes() for path in connector.state.glob("*.db")}
    return files | {"connector-lims.db": lims_path.read_bytes()}


def main(output_directory):
    files = {}
    for kind in ("redis", "sqlite"):
        with create_temporary_store(kind) as store, tempfile.TemporaryDirectory() as directory:
            expected, exports = fill_store(store, directory)
            files[f"features-{kind}"] = _copy_database(store)
            record_activations(store, expected)
            files[f"features-{kind}-expected.json"] = json.dumps(expected).encode()
    files |= {f"features-export-{name}.jsonl": export for name, export in exports.items()}
    with tempfile.TemporaryDirectory() as directory:
        files |= build_connector_state(directory)
    for name, content in files.items():
        Path(output_directory, f"{name}.gz").write_bytes(gzip.compress(content, mtime=0))


if __name__ == "__main__":
    main(*sys.argv[1:])
