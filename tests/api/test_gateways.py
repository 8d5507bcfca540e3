"""Gateways and their real clients against a real server."""

import json
import os
import subprocess
import time
import tomllib

import pytest
from influxdb_client import InfluxDBClient, Point, WritePrecision
from influxdb_client.client.write_api import SYNCHRONOUS

from tapcast.api.config import read_config
from tapcast.runtime.catalog import get_tags_by_name
from tapcast.schema.times import parse_time
from tests.support.api import (
    FIXED_SPEC,
    format_row_time,
    make_inputs,
    make_lab_result,
    make_reading,
)
from tests.support.data import ROOT, find_program, skip_or_fail
from tests.support.gateways import ENCODERS, PATHS
from tests.support.server import find_free_port, start_server, wait_until

EXAMPLES = ROOT / "deploy" / "gateways"


def to_milliseconds(row):
    return parse_time(format_row_time(row)) // 1000


def send(http, name, rows, **query):
    response = http.post(PATHS[name], content=ENCODERS[name](rows), params=query)
    assert response.is_success, response.text
    return response


def get_reasons(http, path):
    return [(item["code"], item["input"]) for item in http.get(path).json()["health"]["reasons"]]


@pytest.mark.slow
def test_one_history_gives_the_same_values_however_it_is_sent(http, create):
    def make_values(row):
        return {"a": make_inputs(row)["a"], "b": make_inputs(row // 7)["b"]}  # b seldom moves

    def send_row(path, row):
        http.post(
            f"{path}/readings", json={"time": format_row_time(row), "values": make_values(row)}
        )

    def make_change_sender(name):
        def send_changes(_, row):
            moved = make_values(row).items() - (make_values(row - 1).items() if row else set())
            send(
                http,
                name,
                [(f"{name}.{tag}", to_milliseconds(row), value, True) for tag, value in moved],
            )

        return send_changes

    outcomes = {}
    for name, send_changes in {
        "rows": send_row,
        **{name: make_change_sender(name) for name in ENCODERS},
    }.items():
        path = create(
            inputs={tag: {"tag": f"{name}.{tag}", "on_change": True} for tag in "ab"},
            model=FIXED_SPEC["model"] | {"lags": 2},
        )
        outcomes[name] = []
        for row in range(40):
            send_changes(path, row)
            outcomes[name].append(http.get(f"{path}/prediction/flat").json()["y_value"])
            http.post(f"{path}/lab-results", json=make_lab_result(row))
    assert len(set(outcomes["rows"])) > 30
    for values in outcomes.values():
        assert values == pytest.approx(outcomes["rows"], abs=1e-9)


@pytest.mark.parametrize("name", ENCODERS)
def test_bad_quality_lasts_until_a_good_value_and_blocks_nothing(http, create, name):
    path, now = create(), time.time_ns() // 10**6
    send(http, name, [("a", now, 1.0, True), ("b", now, 2.0, True)])
    rows = [("a", now + 1, 9.0, False), ("b", now + 1, "I/O Timeout", True)]
    [rejection] = send(http, name, [*rows, ("b", now + 2, 3.0, True)]).json()["rejected"]
    assert (rejection["index"], f"/v1/sensors/{rejection['sensor']}") == (1, path)
    assert ("bad_input", "a") in get_reasons(http, path)
    assert http.get(path).json()["health"]["inputs"]["a"]["value"] == 1.0
    send(http, name, [("a", now + 3, 4.0, True)])
    assert ("bad_input", "a") not in get_reasons(http, path)


def test_a_wide_message_with_old_sample_times_keeps_on_change_inputs_fresh(http, create):
    path = create(inputs={"a": {"on_change": True, "max_age": "1min"}})
    now = time.time_ns() // 10**6
    values = [{"id": "a", "v": 1.0, "q": True, "t": now - 600_000}]

    def publish(timestamp, values, source):
        body = {"timestamp": timestamp, "values": values}
        http.put(PATHS["kepware"], json=body, params={"source": source}).raise_for_status()

    publish(now - 600_000, values, "east")
    publish(now, [], "west")
    assert ("stale_input", "a") in get_reasons(http, path)
    publish(now, values, "east")
    assert ("stale_input", "a") not in get_reasons(http, path)


def test_mistyped_tag_is_listed_first_with_a_suggestion(http, create):
    create(inputs={"t": {"tag": "BF1.PLC.BlastTemp"}})
    tags = ["BF1.PLC.BlsatTemp", "Boiler.Drum.Level"]
    receipt = send(http, "kepware", [(tag, to_milliseconds(0), 1.0, True) for tag in tags]).json()
    assert receipt["unknown_tags"] == tags
    listed = http.get("/v1/gateways/unknown-tags").json()["unknown_tags"]
    unknown_tags = [(item["tag"], item["near"]) for item in listed if item["tag"] in tags]
    assert unknown_tags == [(tags[0], "BF1.PLC.BlastTemp"), (tags[1], None)]


def test_the_official_influxdb_client_feeds_a_sensor(server, create):
    path = create(inputs={"a": {"tag": "bf2.a"}, "b": {"tag": "bf2.b"}})
    points = [
        Point.from_dict(
            {
                "measurement": "furnace",
                "tags": {"unit": "bf2"},
                "fields": make_reading(row)["values"] | make_lab_result(row)["values"],
                "time": format_row_time(row),
            },
            WritePrecision.MS,
        )
        for row in range(20)
    ]
    with InfluxDBClient(server.url, "any", org="plant", enable_gzip=True) as client:
        client.write_api(SYNCHRONOUS).write("plant", record=points)
    described = server.http.get(path).json()
    assert (described["counts"]["readings"], described["counts"]["window"]) == (20, 20)
    assert described["prediction"]["time"] == format_row_time(19)


@pytest.mark.slow
def test_node_red_runs_the_example_and_sends_again_what_it_could_not_deliver(tmp_path):
    node_red = ROOT / "tests" / "node-red" / "node_modules" / "node-red" / "red.js"
    if not node_red.exists():
        skip_or_fail(
            "Node-RED is not installed: npm install --prefix tests/node-red --no-package-lock"
        )
    flow, log, token = tmp_path / "flows.json", tmp_path / "log", "example-token"
    nodes = json.loads((EXAMPLES / "node-red.json").read_text())
    # One reading only, so that it can arrive only by being sent again.
    flow.write_text(json.dumps([node | {"repeat": ""} for node in nodes]))
    settings = {"uiHost": "127.0.0.1", "httpAdminRoot": False, "telemetry": {"enabled": False}}
    (tmp_path / "settings.js").write_text(f"module.exports = {json.dumps(settings)}")
    with (
        start_server(
            f"sqlite:///{tmp_path}/tapcast.db",
            env={"TAPCAST_WRITE_TOKEN": token},
            args=["--config", EXAMPLES / "sensors.toml"],
        ) as server,
        log.open("w") as out,
    ):
        server.kill()
        env = {"PATH": os.environ["PATH"], "TAPCAST_URL": server.url, "TAPCAST_TOKEN": token}
        command = [
            find_program("node"),
            node_red,
            "-u",
            tmp_path,
            "-p",
            str(find_free_port()),
            flow,
        ]
        with subprocess.Popen(command, env=env, stdout=out, stderr=subprocess.STDOUT) as node:
            try:
                wait_until(lambda: "ECONNREFUSED" in log.read_text(), "a failed request")
                server.start()
                server.http.headers["authorization"] = f"Bearer {token}"
                wait_until(lambda: "debug:Prediction" in log.read_text(), "the answer")
            finally:
                node.kill()
        health = server.http.get("/v1/sensors/bf1").json()["health"]
        assert health["inputs"]["blast_temp"]["value"] == 1180.5


def test_the_other_examples_send_the_tags_that_the_example_sensor_names():
    spec = read_config(EXAMPLES / "sensors.toml")["bf1"]
    tags = {get_tags_by_name(spec)[name] for name in spec.inputs}
    items = json.loads((EXAMPLES / "kepware-agent.json").read_text())["iot_items"]
    assert {item["iot_gateway.IOT_ITEM_SERVER_TAG"] for item in items} == tags
    [listener] = tomllib.loads((EXAMPLES / "telegraf.conf").read_text())["inputs"]["opcua_listener"]
    assert {node["name"] for node in listener["nodes"]} == tags
    script = compile((EXAMPLES / "ignition.jy").read_text(), "ignition.jy", "exec")
    assert all(tag in repr(script.co_consts) for tag in tags)
