"""Horizons, versions and the challenger over HTTP."""

import csv
import io
import tomllib

import pytest

from tapcast.client import Client
from tapcast.schema.spec import parse_spec
from tests.support.api import (
    FIXED_SPEC,
    assert_problem,
    format_row_time,
    make_inputs,
    make_lab_result,
    make_reading,
)
from tests.support.redis import RedisServer
from tests.support.server import start_server, wait_until

pytestmark = pytest.mark.slow

SIGNED = {"by": "李工", "note": "=back & forth"}


def stream(http, path, rows):
    for row in rows:
        http.post(f"{path}/readings", json=make_reading(row))
        http.post(f"{path}/lab-results", json=make_lab_result(row))


def get_version_and_value(http, path):
    prediction = http.get(f"{path}/prediction").json()
    return prediction["model_version"], pytest.approx(prediction["targets"]["y"]["value"], abs=1e-6)


def list_changes(http, path):
    return http.get(f"{path}/changes").json()["items"]


def test_each_horizon_reaches_the_flat_json_metrics_and_history(http, create):
    path, alone = create(horizon=["0s", "30min"]), create(horizon="30min")
    for item in (path, alone):
        stream(http, item, range(18))
    later = http.get(f"{path}/prediction").json()["targets"]["y"]["forecast"][1]
    assert "forecast" not in http.get(f"{alone}/prediction").json()["targets"]["y"]
    assert "horizons" not in http.get(alone).json()
    flat = http.get(f"{path}/prediction/flat").json()
    assert (flat["y_30min_value"], flat["y_30min_for_time"]) == (
        later["value"],
        format_row_time(20),
    )
    assert (flat["y_0s_upper"], flat["y_30min_quality"]) == (flat["y_upper"], 0)
    series = f'{{horizon="30min",sensor="{path.rpartition("/")[2]}",target="y"}}'
    assert f"tapcast_forecast{series} {later['value']}" in http.get("/metrics").text

    def read_rows(sensor, **query):
        text = http.get(f"{sensor}/history", params={"format": "csv", **query}).text
        return list(csv.DictReader(io.StringIO(text)))

    for query, keys in [({}, ("actual", "status")), ({"average": "1h"}, ("valid_share",))]:
        horizon_rows = [row for row in read_rows(path, **query) if row["horizon"] == "30min"]
        assert horizon_rows == read_rows(path, horizon="30min", **query)
        actual_rows, reference_rows = (
            [[row[key] for key in ("time", "predicted", *keys)] for row in table]
            for table in (horizon_rows, read_rows(alone, **query))
        )
        assert actual_rows == reference_rows
    items = http.get(f"{path}/history?horizon=30min&from={format_row_time(17)}").json()["items"]
    assert items[0]["results"][0]["predicted"]["value"] == items[0]["targets"]["y"]["value"]
    assert "horizons (0s, 30min)" in assert_problem(http.get(f"{path}/history?horizon=2h"), 422)


def test_rollback_persists_after_kill_on_replica_and_after_restore():
    path = "/v1/sensors/s"
    with (
        RedisServer() as redis,
        start_server(redis.url) as server,
        start_server(redis.url) as replica,
    ):
        http = server.http
        http.put(path, json=FIXED_SPEC)
        stream(http, path, range(40))
        before = get_version_and_value(http, path)
        http.put(path, json=FIXED_SPEC | {"inputs": ["a"], "window": 8})
        mistake = get_version_and_value(http, path)
        assert http.post(f"{path}/models/{before[0]}/activate", params=SIGNED).status_code == 200
        server.kill()
        server.start()
        assert (
            get_version_and_value(http, path)
            == get_version_and_value(replica.http, path)
            == before
            != mistake
        )
        export = http.get(f"{path}/export").content
        http.delete(path)
        assert http.post("/v1/restore", content=export, params=SIGNED).status_code == 201
        assert get_version_and_value(http, path) == before

        signed = [
            item["change"] for item in list_changes(http, path) if SIGNED.items() <= item.items()
        ]
        assert signed == ["version activated", "sensor restored"]
        live, other, *older = http.get(f"{path}/models").json()["items"]
        assert (live["model_version"], live["live"], other["live"]) == (before[0], True, False)
        first, again = live["served"]
        assert other["served"] == [{"from": first["to"], "to": again["from"]}]
        assert (again["to"], again["by"]) == (None, SIGNED["by"])
        assert "no fitted parameters" in assert_problem(
            http.post(f"{path}/models/{older[-1]['model_version']}/activate"), 409
        )
        assert "no model" in assert_problem(
            http.post(f"{path}/models/served:000000000002/activate"), 404
        )
        http.post(f"{path}/models/{mistake[0]}/activate")
        assert get_version_and_value(http, path) == mistake


def test_a_versions_scores_are_those_of_its_own_predictions(http, trained_path):
    version = get_version_and_value(http, trained_path)[0]
    http.put(trained_path, json=FIXED_SPEC | {"window": 20})
    http.post(f"{trained_path}/models/{version}/activate")
    stream(http, trained_path, range(30, 40))
    http.delete(f"{trained_path}/lab-results/{format_row_time(35)}")
    errors = [
        item["predicted"]["value"] - item["value"]
        for item in http.get(f"{trained_path}/lab-results?from={format_row_time(30)}").json()[
            "items"
        ]
        if not item["withdrawn"]
    ]
    skill = http.get(f"{trained_path}/models").json()["items"][0]["skill"]["y"]
    assert (skill["scored"], skill["bias"]) == (9, pytest.approx(sum(errors) / 9))


def test_a_challenger_takes_its_own_tags_and_is_promoted(server, http, create):
    path = create(inputs={"a": {"tag": "trial.a"}}, window=20)
    name = path.rpartition("/")[2]
    assert "no challenger" in assert_problem(http.get(f"{path}/challenger"), 404)
    with Client(server.url, by="ann") as client:
        client.put_challenger(name, {"inputs": {"a": {}, "b": {"tag": "trial.b"}}}, note="try b")
        for row in range(90):
            values = [
                {"id": f"trial.{n}", "v": v, "t": 1704067200000 + row * 600_000}
                for n, v in make_inputs(row).items()
            ]
            assert not http.post("/v1/gateways/kepware", json={"values": values}).json()[
                "unknown_tags"
            ]
            client.send_lab_results(name, [make_lab_result(row)])
        trial = client.challenger(name)
        assert trial["targets"]["y"]["verdict"] == "better"
        assert list(client.sensor(name)["spec"]["inputs"]) == ["a"]
        client.promote(name, note="it won")
        assert client.prediction(name)["targets"] == trial["prediction"]["targets"]
        assert client.models(name)[0]["model_version"] == trial["model_version"]
    last = list_changes(http, path)[-1]
    assert (last["change"], last["by"], last["note"]) == ("challenger promoted", "ann", "it won")
    assert "no challenger" in assert_problem(http.delete(f"{path}/challenger"), 404)
    assert "memory budget" in assert_problem(
        http.put(f"{create(horizon=list(range(8)))}/challenger", json={"window": 10_000}),
        422,
    )


def test_every_change_records_author_and_note(http, trained_path):
    start = len(list_changes(http, trained_path))
    for method, call, body in [
        ("PUT", "", FIXED_SPEC | {"window": 25}),
        ("POST", "/readings", {"time": format_row_time(3), "values": {"a": 5.0}}),
        ("POST", "/lab-results", {"time": format_row_time(3), "values": {"y": 10.0}}),
        ("DELETE", f"/lab-results/{format_row_time(4)}", None),
        (
            "POST",
            "/exclusions",
            {"from": format_row_time(5), "to": format_row_time(6), "note": "fault"},
        ),
        ("PUT", "/challenger", {"window": 10}),
        ("DELETE", "/challenger", None),
        ("POST", "/tune", None),
    ]:
        assert http.request(method, trained_path + call, json=body, params=SIGNED).is_success
    made = [
        item for item in list_changes(http, trained_path)[start:] if "adopted" not in item["change"]
    ]
    assert [(item["by"], item["note"]) for item in made] == [tuple(SIGNED.values())] * 8
    assert "note: must have at most" in assert_problem(
        http.post(f"{trained_path}/tune?note={'x' * 1001}"), 422
    )


def test_configuration_file_takes_precedence(tmp_path):
    store, path, config = f"sqlite:///{tmp_path}/t.db", "/v1/sensors/s", tmp_path / "sensors.toml"
    config.write_text('[sensors.s]\ninputs = ["a", "b"]\ntargets = ["y"]\nmodel.kind = "global"\n')
    with start_server(store, args=["--config", config]) as server:
        http = server.http
        http.put(f"{path}/challenger", json={"window": 9})
        stream(http, path, range(12))
        wait_until(lambda: not http.get(path).json()["tuning"], "tuning")
        trial, old = http.get(f"{path}/challenger").json(), get_version_and_value(http, path)
        lines = assert_problem(http.post(f"{path}/challenger/promote"), 409).partition("\n\n")[2]
        assert parse_spec(tomllib.loads(lines)["sensors"]["s"]).window == 9
        config.write_text(lines)
        server.kill()
        server.start()
        assert get_version_and_value(http, path)[0] == trial["model_version"]
        assert list_changes(http, path)[-1]["by"] == "the configuration file"
        assert "window = 1000" in assert_problem(http.post(f"{path}/models/{old[0]}/activate"), 409)
