"""The client has every call of the service, and raises the right error."""

import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tapcast import Client, errors

SPEC = {"inputs": ["coal_rate"], "targets": ["si", "oxygen"], "model": {"kind": "global"}}
START, END = "2024-01-01T00:00:00Z", "2024-01-02T00:00:00Z"
# The client pages and signs by itself.
NOT_NEEDED = {"cursor", "limit", "by", "note"}


def use_every_call(client, frame, directory):
    name = "every-call"

    def get_precondition():
        return {"if_match": client.sensor(name)["etag"]}

    client.put_sensor(name, SPEC)
    client.put_sensor(name, SPEC, **get_precondition())
    client.send_readings(name, frame.with_row_index("id"), **get_precondition())
    item = {"time": START, "id": 0, "values": {"si": 0.5}}
    client.check_lab_result(name, item)
    client.send_lab_results(name, [item], **get_precondition())
    client.withdraw(name, START, target="si", id=0, **get_precondition())
    first = client.lab_results(name, START, END, id=0, received_from=START, order="desc")
    assert {entry["target"]: entry["withdrawn"] for entry in first} == {"si": True, "oxygen": False}
    assert {entry["target"] for entry in client.lab_results(name, target="si")} == {"si"}

    exclusion = client.exclude(
        name, START, input="coal_rate", note="recalibrated", **get_precondition()
    )
    assert client.exclusions(name) == [exclusion]
    client.lift_exclusion(name, exclusion["id"], **get_precondition())
    assert list(client.changes(name, START, "2199-01-01T00:00:00Z"))
    assert list(client.history(name, START, END, horizon="0s", average="8h", origin="06:00"))
    client.history_csv(name, directory / "history.csv", timezone="Asia/Shanghai")
    assert "+08:00" in (directory / "history.csv").read_text("utf-8-sig")
    assert client.report(name, START, END, runs=[6, 12, 18])
    client.trend(name, START, END, target="si", limit=5)
    for ask in client.prediction, client.flat_prediction, client.predict, client.sensor:
        assert ask(name)
    version = client.models(name, START, END)[0]["model_version"]
    client.model(name, version)
    client.activate(name, version, **get_precondition())
    client.put_challenger(name, {"window": 50}, **get_precondition())
    client.challenger(name)
    client.delete_challenger(name, **get_precondition())
    for lacking in (
        lambda: client.promote(name, **get_precondition()),
        lambda: client.acknowledge(f"{name}-1", **get_precondition()),
    ):
        with pytest.raises((errors.NotFoundError, errors.ConflictError)):
            lacking()
    client.confirm(name, **get_precondition())
    client.alarms(name, state="cleared")

    how = {"quality": "auto", "precision": "s", "source": "test"}
    client.send_message("kepware", {"values": [{"id": "k", "v": 1, "t": 1704067200}]}, **how)
    client.send_message(
        "telegraf", {"name": "m", "fields": {"t": 1}, "timestamp": 1704067200}, **how
    )
    client.send_message("line-protocol", "m p=1 1704067200", **how)
    assert len(client.unknown_tags()) == 3
    client.export(name, str(directory / "export"))
    client.delete_sensor(client.restore(directory / "export", name="copy"))
    assert client.sensors() and client.alive() and client.ready() and "tapcast_" in client.metrics()
    client.tune(name, **get_precondition())
    client.delete_sensor(name, **get_precondition())


@pytest.mark.slow
def test_the_client_has_every_call_and_parameter(service, history, tmp_path):
    sent = []
    with Client(service.url, by="a test") as client:
        client._http._pool.event_hooks["request"].append(sent.append)
        use_every_call(client, history[:60], tmp_path)
    lacking = {}
    for path, calls in service.http.get("/openapi.json").json()["paths"].items():
        pattern = re.sub(r"\{\w+\}", "[^/]+", path)
        for method, call in calls.items():
            matching_queries = [
                entry.url.params
                for entry in sent
                if entry.method == method.upper() and re.fullmatch(pattern, entry.url.path)
            ]
            taken = {
                entry["name"] for entry in call.get("parameters", []) if entry["in"] == "query"
            }
            unused = taken - NOT_NEEDED - {key for query in matching_queries for key in query}
            if not matching_queries or (unused - {"order"} if path.endswith("/trend") else unused):
                lacking[method, path] = unused
    assert lacking == {}


@pytest.mark.parametrize(
    ("status", "error"),
    [(401, errors.AccessError), (403, errors.AccessError), (500, errors.ServiceError)],
)
def test_access_and_server_errors_are_not_bad_input_errors(status, error):
    class Answering(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(status)

    with HTTPServer(("127.0.0.1", 0), Answering) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with Client(f"127.0.0.1:{server.server_port}") as client, pytest.raises(error):
            client.sensors()
