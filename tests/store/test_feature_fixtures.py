"""Horizons, versions, challengers, alarms and connector state of each release open unchanged."""

import json
from contextlib import closing, contextmanager

import pytest

from tapcast.client import Client
from tapcast.connectors.config import SqlConfig
from tapcast.connectors.monitoring import Monitor
from tapcast.connectors.sql.poller import Poller
from tests.store.make_feature_fixtures import (
    CONNECTOR_SPEC,
    LIMS_QUERY,
    SENSOR_NAMES,
    SPOOLED_VALUES,
    activate_each_version,
    get_sensor_state,
)
from tests.store.test_fixtures import (
    DIRECTORIES,
    FIXED_PARAMETERS,
    drop_added_keys,
    fill,
    open_fixture,
    read_fixture,
)
from tests.support.plant import Connector
from tests.support.server import find_free_port, start_server, wait_until
from tests.support.stores import create_temporary_store

pytestmark = pytest.mark.slow

EACH_FORMAT = pytest.mark.parametrize("directory", DIRECTORIES[1:], ids=lambda path: path.name)
# These depend on the clock, or on the process that answers.
VOLATILE_KEYS = {"health", "prediction", "rejected"}


@contextmanager
def serve_fixture(directory, kind):
    store_kind = "redis" if kind == "redis" else "sqlite"
    with create_temporary_store(store_kind) as store:
        fill(store, directory, kind, f"features-{kind}")
        with start_server(store.url, env={"TAPCAST_RETENTION_DAYS": "36500"}) as server:
            for name in SENSOR_NAMES if kind == "export" else ():
                export = read_fixture(directory, f"features-export-{name}.jsonl")
                server.http.post("/v1/restore", content=export).raise_for_status()
            yield (
                server,
                json.loads(read_fixture(directory, f"features-{store_kind}-expected.json")),
            )
            # Replaying the whole log would hide a snapshot that can no longer be read.
            assert "tapcast_snapshot_repairs_total 0" in server.http.get("/metrics").text


def to_approx(tree):
    if isinstance(tree, dict):
        return {key: to_approx(value) for key, value in tree.items()}
    if isinstance(tree, list):
        return [to_approx(value) for value in tree]
    return pytest.approx(tree, rel=1e-5, abs=1e-7) if isinstance(tree, float) else tree


def assert_alarms_preserved(expected_alarms, actual_alarms):
    """The clock has since raised `silent`, and may have cleared an active alarm."""
    actual_by_id = {alarm["id"]: alarm for alarm in actual_alarms}
    for expected in expected_alarms:
        keys = expected.keys() - {"message", "message_zh", "reasons"}
        if expected["state"] == "standing":
            keys -= {"state", "cleared_at", "cleared_as"}
        actual = actual_by_id[expected["id"]]
        assert {key: actual[key] for key in keys} == {key: expected[key] for key in keys}


def update_last_results(expected):
    """Release 0.2.0 gave a frozen sensor's last result before freezing as its latest."""
    valid = [item for item in expected["/lab-results"]["items"] if not item["withdrawn"]]
    latest_by_target = {item["target"]: item for item in valid}
    for horizon in expected[""]["horizons"] if expected[""]["spec"]["frozen"] else ():
        for target, health in horizon["targets"].items():
            latest = latest_by_target[target]
            health |= {"last_result": latest["value"], "last_result_time": latest["time"]}


@EACH_FORMAT
@pytest.mark.parametrize("kind", ["sqlite", "redis", "export"])
def test_every_feature_opens_unchanged_and_each_version_activates(directory, kind):
    with serve_fixture(directory, kind) as (server, expected_by_name):
        for name, expected in expected_by_name.items():
            actual, activations = get_sensor_state(server.http, name), expected.pop("activations")
            assert_alarms_preserved(expected.pop("alarms")["alarms"], actual["alarms"]["alarms"])
            del actual["/changes"]["items"][len(expected["/changes"]["items"]) :]  # later alarms
            for target, prediction in expected.pop("/prediction")["targets"].items():
                actual_prediction = actual["/prediction"]["targets"][target]
                for key in ("value", "lower", "upper"):
                    assert actual_prediction[key] == to_approx(prediction[key])
            update_last_results(expected)
            for path, body in expected.items():
                body = {key: value for key, value in body.items() if key not in VOLATILE_KEYS}
                assert drop_added_keys(body, actual[path]) == to_approx(body), (name, path)
            assert activate_each_version(server.http, name, activations) == to_approx(activations)


@pytest.mark.parametrize("directory", DIRECTORIES, ids=lambda path: path.name)
def test_each_stored_version_is_listed_and_activates_as_in_the_last_release(directory):
    expected_by_name = json.loads(read_fixture(DIRECTORIES[-1], "activations.json"))[directory.name]
    with open_fixture(directory, "sqlite") as server:
        for name, expected in expected_by_name.items():
            if directory.name == "format-1" and name not in FIXED_PARAMETERS:
                del expected[next(iter(expected))]  # made by the upgrade, and not stored
            listed = server.http.get(f"/v1/sensors/{name}/models").json()["items"]
            assert expected.keys() <= {version["model_version"] for version in listed}
            actual = activate_each_version(server.http, name, expected)
            assert actual == to_approx(expected)


@EACH_FORMAT
def test_a_connector_forwards_its_stored_spool(directory, tmp_path):
    source = {"endpoint": f"opc.tcp://127.0.0.1:{find_free_port()}", "read": {"x": "ns=2;s=x"}}
    with create_temporary_store("sqlite") as store, start_server(store.url) as server:
        server.http.put("/v1/sensors/line", json=CONNECTOR_SPEC).raise_for_status()
        connector = Connector(tmp_path, server.url, opcua=[source | {"security": "none"}])
        connector.state.mkdir()
        (connector.state / "spool.db").write_bytes(read_fixture(directory, "connector-spool.db"))

        def has_last_value():
            description = server.http.get("/v1/sensors/line").json()
            return (
                description["counts"]["readings"] >= len(SPOOLED_VALUES)
                and description["health"]["inputs"]["x"]["value"] == SPOOLED_VALUES[-1]
            )

        with connector:
            wait_until(has_last_value, "the spooled values")


@EACH_FORMAT
def test_a_connector_reads_its_stored_ledger(directory, tmp_path):
    lims_path = tmp_path / "lims.db"
    lims_path.write_bytes(read_fixture(directory, "connector-lims.db"))
    [ledger_path] = directory.glob("connector-sql-*.db.gz")
    config = SqlConfig(url=f"sqlite:///{lims_path}", sensor="line", query=LIMS_QUERY)
    with (
        create_temporary_store("sqlite") as store,
        start_server(store.url) as server,
        Client(server.url) as client,
    ):
        client.put_sensor("line", CONNECTOR_SPEC)
        # The ledger's file name depends on this run's addresses, so let a poller create it.
        with closing(Poller(config, client, tmp_path, Monitor())) as poller:
            poller.poll()
        assert len(list(client.lab_results("line"))) == 3
        [new_ledger_path] = tmp_path.glob("sql-*.db")
        new_ledger_path.write_bytes(read_fixture(directory, ledger_path.stem))
        monitor = Monitor()
        with closing(Poller(config, client, tmp_path, monitor)) as poller:
            poller.poll()
    assert sum(sample.value for sample in monitor.results.collect()[0].samples[::2]) == 0
