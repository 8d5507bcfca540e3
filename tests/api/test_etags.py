"""Conditional changes with `?if_match=`."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tapcast.client import Client
from tapcast.errors import BadInputError, ConflictError
from tests.support.api import (
    FIXED_SPEC,
    assert_problem,
    format_row_time,
    make_lab_result,
    make_reading,
)
from tests.support.redis import RedisServer
from tests.support.server import start_server

EXCLUSION = {"from": format_row_time(5), "to": format_row_time(6)}


def get_etag(http, path):
    return http.get(path).json()["etag"]


def get_result_etag(http, path, index=0):
    return http.get(f"{path}/lab-results").json()["items"][index]["etag"]


@pytest.mark.slow
def test_every_change_rejects_an_outdated_sensor_etag(http, trained_path):
    path, outdated = trained_path, get_etag(http, trained_path)
    exclusion = http.post(f"{path}/exclusions", json=EXCLUSION).json()
    http.put(f"{path}/challenger", json={"window": 20})
    version = http.get(path).json()["model_version"]
    for method, call, body in [
        ("POST", f"/models/{version}/activate", None),
        ("POST", "/challenger/promote", None),
        ("PUT", "/challenger", {"window": 10}),
        ("DELETE", "/challenger", None),
        ("PUT", "", FIXED_SPEC | {"window": 900}),
        ("POST", f"/models/{version}/activate", None),
        ("POST", "/readings", make_reading(30)),
        ("POST", "/lab-results", make_lab_result(30)),
        ("DELETE", f"/lab-results/{format_row_time(4)}", None),
        ("DELETE", f"/exclusions/{exclusion['id']}", None),
        ("POST", "/exclusions", EXCLUSION),
        ("POST", "/confirm", None),
        ("POST", "/tune", None),
        ("DELETE", "", None),
    ]:
        before = http.get(path).json()
        response = http.request(method, path + call, json=body, params={"if_match": outdated})
        assert assert_problem(response, 409).startswith("if_match:")
        after = http.get(path).json()
        assert (after["etag"], after["counts"]) == (before["etag"], before["counts"])
        response = http.request(method, path + call, json=body, params={"if_match": after["etag"]})
        assert response.is_success, response.text
    assert_problem(http.put(path, json=FIXED_SPEC, params={"if_match": outdated}), 409)
    assert_problem(http.get(path), 404)


@pytest.mark.slow
def test_data_keeps_the_etags_and_an_activation_changes_the_sensors(http, trained_path):
    version = http.get(trained_path).json()["model_version"]
    http.put(f"{trained_path}/challenger", json={"window": 20})
    paths = trained_path, f"{trained_path}/challenger"
    expected = [get_etag(http, path) for path in paths]
    http.post(f"{trained_path}/readings", json=make_reading(30))
    http.post(f"{trained_path}/lab-results", json=make_lab_result(30))
    assert [get_etag(http, path) for path in paths] == expected
    http.post(f"{trained_path}/models/{version}/activate").raise_for_status()
    assert get_etag(http, trained_path) != expected[0]


@pytest.mark.slow
def test_only_the_challenger_that_was_read_is_promoted(server, trained_path):
    name = trained_path.rpartition("/")[2]
    with Client(server.url) as client:
        client.put_challenger(name, {"window": 20})
        outdated = client.challenger(name)["etag"]
        client.put_challenger(name, {"window": 10})
        with pytest.raises(ConflictError, match="if_match"):
            client.promote(name, if_match=outdated)
        with pytest.raises(BadInputError, match="if_match"):
            client.promote(name, if_match="")
        etag = client.challenger(name)["etag"]
        client.promote(name, if_match=[etag, client.sensor(name)["etag"]])
        assert client.sensor(name)["spec"]["window"] == 10
        with pytest.raises(ConflictError, match="if_match"):
            client.promote(name, if_match=etag)


def test_result_etag_follows_correction_withdrawal_and_restoration(http, create):
    path, time = create(), format_row_time(0)

    def write_value(value, etag):
        item = {"time": time, "values": {"y": value}, "force": True}
        return http.post(f"{path}/lab-results", json=item, params={"if_match": etag}).status_code

    def withdraw_result(etag):
        return http.delete(f"{path}/lab-results/{time}", params={"if_match": etag}).status_code

    http.post(f"{path}/lab-results", json=make_lab_result(0))
    original = get_result_etag(http, path)
    check = http.post(f"{path}/lab-results/check", json=make_lab_result(0)).json()
    assert check["stored"][0]["etag"] == original
    assert [write_value(7, original), write_value(8, original), withdraw_result(original)] == [
        200,
        409,
        409,
    ]
    corrected = get_result_etag(http, path)
    assert [withdraw_result(corrected), write_value(8, corrected)] == [204, 409]
    assert write_value(7, get_result_etag(http, path)) == 200


def test_result_etag_includes_the_qualifier(http, create):
    path, time = create(), format_row_time(0)
    http.post(f"{path}/lab-results", json={"time": time, "values": {"y": ">1.5"}})
    query = {"if_match": get_result_etag(http, path)}
    responses = [
        http.post(f"{path}/lab-results", json={"time": time, "values": {"y": value}}, params=query)
        for value in (1.5, 2)
    ]
    assert [response.status_code for response in responses] == [200, 409]


def test_waiting_result_has_an_etag(http, create):
    path = create()
    http.post(f"{path}/lab-results", json={"id": "a", "values": {"y": 1}})
    query = {"if_match": http.get(path).json()["waiting"][0]["etags"]["y"]}
    responses = [
        http.post(f"{path}/lab-results", json={"id": "a", "values": {"y": value}}, params=query)
        for value in (2, 3)
    ]
    assert [response.status_code for response in responses] == [200, 409]


def test_withdrawal_by_a_reused_id_keeps_the_newer_result(http, create):
    path = create()
    http.post(f"{path}/lab-results", json=[make_lab_result(row) | {"id": "a"} for row in (0, 5000)])
    response = http.delete(
        f"{path}/lab-results/a", params={"if_match": get_result_etag(http, path)}
    )
    assert "another lab result" in assert_problem(response, 409)
    assert http.get(path).json()["counts"]["lab_results"] == 2


def test_unusable_precondition_is_rejected(http, create):
    path = create()
    assert_problem(http.post(f"{path}/tune?if_match="), 422)
    assert_problem(http.post(f"{path}/tune?if_match=r{'f' * 16}-{'0' * 16}"), 409)
    assert_problem(http.post("/v1/gateways/kepware?if_match=a", json={"values": []}), 422)
    assert_problem(http.post("/v1/restore?if_match=a", content=b""), 422)


@pytest.mark.slow
def test_one_of_two_concurrent_changes_on_replicas_succeeds():
    path = "/v1/sensors/s"
    with (
        RedisServer() as redis,
        start_server(redis.url) as first,
        start_server(redis.url) as second,
        ThreadPoolExecutor(2) as executor,
    ):
        first.http.put(path, json=FIXED_SPEC)
        first.http.post(f"{path}/lab-results", json=make_lab_result(0))

        def send_concurrently(method, call, bodies, etag):
            futures = [
                executor.submit(
                    server.http.request, method, path + call, json=body, params={"if_match": etag}
                )
                for server, body in zip((first, second), bodies, strict=True)
            ]
            return sorted(future.result().status_code for future in futures)

        for number in range(20, 30, 2):
            specs = [FIXED_SPEC | {"window": window} for window in (number, number + 1)]
            assert send_concurrently("PUT", "", specs, get_etag(second.http, path)) == [200, 409]
            items = [make_lab_result(0) | {"values": {"y": y}} for y in (number, number + 1)]
            etag = get_result_etag(first.http, path)
            assert send_concurrently("POST", "/lab-results", items, etag) == [200, 409]
        first.kill()
        first.start()
        assert get_etag(first.http, path) == get_etag(second.http, path)
