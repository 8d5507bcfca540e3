"""The sensor calls, on a real server."""

import gzip
import json
import re
import socket
from unittest.mock import ANY

import pytest

from tests.support.api import (
    FIXED_SPEC,
    assert_problem,
    format_row_time,
    make_inputs,
    make_lab_result,
    make_reading,
)


def get_value(prediction):
    return prediction["targets"]["y"]["value"]


def test_a_sensor_is_created_changed_listed_and_deleted(http):
    path = "/v1/sensors/高炉-1.a"
    statuses = [http.put(path, json=FIXED_SPEC | {"window": n}).status_code for n in (50, 50, 60)]
    assert statuses == [201, 200, 200]
    described = http.get(path).json()
    assert (described["name"], described["spec"]["window"]) == ("高炉-1.a", 60)
    assert http.put(path, json=described["spec"]).json()["spec"] == described["spec"]
    assert described in http.get("/v1/sensors").json()["sensors"]
    assert http.delete(path).status_code == 204
    assert "高炉-1.a" in assert_problem(http.get(path), 404)


@pytest.mark.parametrize("name", ["a%20b", "{x}", "-x", "x" * 101, "a%0A", "%00"])
def test_invalid_name_is_rejected(http, name):
    assert "name" in assert_problem(http.put(f"/v1/sensors/{name}", json=FIXED_SPEC), 422)
    assert_problem(http.get(f"/v1/sensors/{name}"), 404)


def test_an_unknown_key_in_a_spec_is_named(http):
    assert "windw" in assert_problem(http.put("/v1/sensors/x", json=FIXED_SPEC | {"windw": 5}), 422)


@pytest.mark.slow
def test_a_reading_is_answered_with_its_prediction(http, trained_path):
    receipt = http.post(f"{trained_path}/readings", json=make_reading(30)).json()
    prediction = receipt["prediction"]
    assert (receipt["accepted"], prediction["time"]) == (1, format_row_time(30))
    assert get_value(prediction) == pytest.approx(make_lab_result(30)["values"]["y"], abs=0.1)
    aged = http.get(f"{trained_path}/prediction").json()
    assert (get_value(aged), aged["status"]) == (get_value(prediction), "bad")
    flat = http.get(f"{trained_path}/prediction/flat").json()
    assert (flat["y_value"], flat["y_quality"]) == (get_value(prediction), 0)
    assert "stale_input" in flat["reasons"]
    model = http.get(f"{trained_path}/models/{prediction['model_version']}").json()
    assert model["spec"]["model"]["sigma2"] == 10
    assert_problem(http.get(f"{trained_path}/models/none"), 404)


@pytest.mark.slow
def test_what_ifs_return_one_prediction_each_and_are_read_only(http, trained_path):
    before = http.get(f"{trained_path}/history").json(), http.get(trained_path).json()["counts"]
    queries = [{"values": make_inputs(row)} for row in range(70)]
    many = http.post(f"{trained_path}/predict", json=queries).json()
    one = http.post(f"{trained_path}/predict", json=queries[69] | {"explain": True}).json()
    assert len(many) == 70
    assert get_value(many[69]) == pytest.approx(get_value(one))
    assert one["targets"]["y"]["explanation"]["contributions"].keys() == {"a", "b"}
    assert (
        http.get(f"{trained_path}/history").json(),
        http.get(trained_path).json()["counts"],
    ) == before
    wrong = [*queries, {"values": {"a": "x"}}]
    assert assert_problem(http.post(f"{trained_path}/predict", json=wrong), 422).startswith(
        "item 70: a:"
    )


@pytest.mark.slow
def test_long_query_array_keeps_its_order_across_time_slices(http, trained_path):
    queries = [{"values": make_inputs(row % 7)} for row in range(3000)]
    values = [get_value(item) for item in http.post(f"{trained_path}/predict", json=queries).json()]
    assert values == pytest.approx([values[row % 7] for row in range(3000)])


@pytest.mark.parametrize("bad", ["NaN", "Infinity", "-Infinity", "1e999", '"n/a"', "true", "[]"])
def test_invalid_value_is_rejected_individually(http, create, bad):
    path = create()
    bad_item = f'{{"time": "{format_row_time(0)}", "values": {{"a": {bad}, "b": 2}}}}'
    body = f"[{bad_item}, {json.dumps(make_reading(-1))}]"
    receipt = http.post(f"{path}/readings", content=body).json()
    assert [(item["index"], item["reason"][:2]) for item in receipt["rejected"]] == [(0, "a:")]
    described = http.get(path).json()
    assert described["health"]["inputs"]["b"]["value"] == 2
    assert described["rejected"][0]["reason"] == receipt["rejected"][0]["reason"]


@pytest.mark.parametrize("call", ["readings", "lab-results", "predict", "exclusions"])
def test_a_body_that_cannot_be_read_is_refused(http, create, call):
    path = create()
    for body in (b"", b'{"values": {"a"', b"\xff\xfe", b"7", b"null", b"[" * 5000, rb'"\ud800"'):
        assert_problem(http.post(f"{path}/{call}", content=body), 422)


@pytest.mark.parametrize("media_type", ["text/plain", "application/x-www-form-urlencoded", ""])
def test_any_content_type_gzip_and_trailing_slash_are_accepted(http, create, media_type):
    body = gzip.compress(json.dumps(make_reading(0)).encode())
    headers = {"content-type": media_type, "content-encoding": "gzip"}
    response = http.post(f"{create()}/readings/", content=iter([body]), headers=headers)
    assert response.json()["accepted"] == 1


def test_a_post_that_offers_h2c_keeps_its_body(server, create):
    body = json.dumps(make_reading(0))
    request = (
        f"POST {create()}/readings HTTP/1.1\r\nHost: localhost\r\nUpgrade: h2c\r\n"
        "Connection: Upgrade, HTTP2-Settings, close\r\nHTTP2-Settings: AAMAAABkAAQCAAAAAAIAAAAA\r\n"
        f"Content-Length: {len(body)}\r\n\r\n{body}"
    )
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(request.encode())
        assert b'"accepted":1' in connection.makefile("rb").read()


def test_a_result_waits_for_its_reading_and_can_be_withdrawn(http, create):
    path = create()
    result = {"id": "A/7", "values": {"y": 1.5}}
    assert http.post(f"{path}/lab-results", json=result).json()["waiting"] == 1
    fields = {"time": None, "ambiguous": False, "etags": {"y": ANY}}
    assert http.get(path).json()["waiting"] == [result | fields]
    http.post(f"{path}/readings", json=make_reading(0) | {"id": "A/7"})
    assert http.get(path).json()["counts"]["lab_results"] == 1
    assert http.delete(f"{path}/lab-results/A%2F7").status_code == 204
    assert http.get(path).json()["counts"]["lab_results"] == 0
    assert_problem(http.delete(f"{path}/lab-results/A8"), 404)


@pytest.mark.slow
def test_an_exclusion_is_listed_once_lifted_and_on_record(http, trained_path):
    exclusion = {
        "input": None,
        "from": format_row_time(0),
        "to": format_row_time(9.5),
        "note": "relined",
    }
    first, again = (
        http.post(f"{trained_path}/exclusions", json=exclusion).json() for _ in range(2)
    )
    assert first == again == exclusion | {"id": first["id"]}
    assert http.get(f"{trained_path}/exclusions").json()["exclusions"] == [first]
    assert http.get(trained_path).json()["counts"]["window"] == 20
    assert http.delete(f"{trained_path}/exclusions/{first['id']}").status_code == 204
    assert http.get(trained_path).json()["counts"]["window"] == 30
    changes = http.get(f"{trained_path}/changes", params={"order": "desc"}).json()["items"]
    assert [item["change"] for item in changes if item["change"] != "parameters adopted"] == [
        "exclusion lifted",
        "exclusion added",
        "spec",
    ]
    assert assert_problem(
        http.post(f"{trained_path}/exclusions", json={"from": "soon"}), 422
    ).startswith("from:")


def test_a_frozen_sensor_is_not_tuned(http, create):
    assert http.post(f"{create()}/tune").json() == {"tuning": False}
    assert_problem(http.post(f"{create(frozen=True)}/tune"), 409)


def test_the_docs_page_needs_no_network(http):
    links = re.findall(r'(?:src|href)="([^"]+)"', http.get("/docs").text)
    assert links
    assert all(link.startswith("/") and http.get(link).is_success for link in links)


def test_normalized_withdrawal_path_does_not_delete_the_sensor(http, create):
    path = create()
    # What is left of …/lab-results/.. once a browser or `requests` has resolved the dots.
    assert "?id=" in assert_problem(http.delete(f"{path}/", follow_redirects=True), 404)
    assert http.get(path).is_success


def test_unknown_paths_and_methods_return_problem_json(http):
    assert_problem(http.get("/v2/sensors"), 404)
    assert_problem(http.patch("/v1/sensors/x"), 405)
