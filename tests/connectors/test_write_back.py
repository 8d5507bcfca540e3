"""Write-back to a real OPC UA server, with a fake Tapcast whose responses the test sets."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tapcast.connectors.opcua.write_plan import Quality, plan_writes
from tests.support.plant import Connector
from tests.support.server import find_free_port, wait_until

TIME = "2026-03-01T08:00:00Z"


def make_flat_prediction(value, status="good", **more):
    code = Quality[status.upper()].value
    lower = None if value is None else value - 0.25
    fields = {"value": value, "lower": lower, "status": status, "quality": code}
    common = {"time": TIME, "status": status, "quality": code, "reasons": ""}
    return common | {f"si_{key}": item for key, item in fields.items()} | more


# The tag `live` is read from the server, and `dead` from one that never answers.
FED = [
    {"name": name, "spec": {"inputs": {tag: {} for tag in tags}}}
    for name, tags in {"fed": ["live"], "unfed": ["dead"], "half": ["live", "dead"]}.items()
]


class Predictions(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.split("/")
        response = self.server.flats.get(path[3]) if len(path) > 3 else {"sensors": FED}
        self._send_json(response)

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self._send_json({"rejected": self.server.rejected, "rejections": len(self.server.rejected)})

    def _send_json(self, response):
        self.send_response(200 if response else 503)
        self.end_headers()
        self.wfile.write(json.dumps(response).encode())

    def log_message(self, *_):
        pass


REFUSED = {f"no_{key}": key for key in ("si_value", "quality", "heartbeat")}
# By sensor, the types of its nodes beside an Int16 quality and a UInt16 heartbeat.
SENSORS = {
    "order": {"si_value": "Double", "si_lower": "Double"},
    "gaps": {"si_value": "Double"},
    **{sensor: {"si_value": "Double"} for sensor in REFUSED},
    "types": {
        "si_value": "Float",
        "si_status": "String",
        "time": "DateTime",
        "reasons": "String",
        "si_4h_value": "Double",
        "si_4h_quality": "Byte",
        "quality": "Double",
        "heartbeat": "Boolean",
    },
    "lossy": {"si_value": "Int32"},
    "misspelt": {"si_valeu": "Double"},
    **{item["name"]: {"si_value": "Double"} for item in FED},
    "wraps": {"si_value": "Double", "heartbeat": "Byte"},
}


class WriteBackHarness:
    def __init__(self, opcua, service, connector):
        self.opcua, self.connector = opcua, connector
        self.flats, self.rejected = service.flats, service.rejected

    def get(self, sensor, key):
        return self.opcua("get", f"W.{sensor}.{key}")

    def list_writes(self, sensor):
        """Return the keys and values written, in the order that the server applied them."""
        return [(item[0].split(".")[2], item[1]) for item in self.opcua("writes", f"W.{sensor}.")]

    def wait_for_values(self, sensor, **expected):
        wait_until(lambda: {key: self.get(sensor, key) for key in expected} == expected, expected)

    def wait_for_writes(self, sensor, key, count):
        """Return the writes from now until `key` has been written `count` times."""
        start = len(self.list_writes(sensor))

        def get_writes_if_complete():
            new = self.list_writes(sensor)[start:]
            return [item for item, _ in new].count(key) >= count and new

        return wait_until(get_writes_if_complete, f"writes of {key}")


@pytest.fixture(scope="module")
def harness(opcua, tmp_path_factory):
    write = {name: opcua.add_outputs(f"W.{name}", **types) for name, types in SENSORS.items()}
    opcua.add("W.bystander", value=1.0, writable=True)
    opcua("set", [["W.wraps.heartbeat", 254, 1e12], ["W.lossy.quality", 192, 1e12]])
    with ThreadingHTTPServer(("127.0.0.1", 0), Predictions) as service:
        service.rejected = []
        service.flats = {name: make_flat_prediction(0.5) for name in SENSORS}
        service.flats["types"] = make_flat_prediction(0.5, si_4h_value=0.75, si_4h_quality=64)
        threading.Thread(target=service.serve_forever, args=[0.05], daemon=True).start()
        url, directory = f"http://127.0.0.1:{service.server_port}", tmp_path_factory.mktemp("write")
        server = {"endpoint": opcua.endpoint, "security": "none", "write": write}
        server["read"] = {"live": "ns=2;s=W.bystander"}
        dead = {"endpoint": f"opc.tcp://127.0.0.1:{find_free_port()}", "read": {"dead": "i=1"}}
        with Connector(directory, url, opcua=[server, dead]) as connector:
            yield WriteBackHarness(opcua, service, connector)
        service.shutdown()


@pytest.mark.slow
def test_quality_is_lowered_before_a_value_and_raised_after_it(harness):
    steps = {0.5: "good", 1.5: "uncertain", 2.5: "bad", 3.5: "good", 4.5: "bad", 5.5: "uncertain"}
    earned = {value: Quality[status.upper()] for value, status in steps.items()}
    for value, status in steps.items():
        harness.flats["order"] = make_flat_prediction(value, status)
        harness.wait_for_values(
            "order", si_value=value, si_lower=value - 0.25, quality=earned[value]
        )
    nodes = {}
    for key, value in harness.list_writes("order"):  # every state that the control system could see
        nodes[key] = value + 0.25 if key == "si_lower" else value
        vouched = [earned.get(nodes.get(item), 0) for item in ("si_value", "si_lower")]
        assert nodes["quality"] <= min(vouched)


def test_each_node_is_written_in_its_own_type(harness):
    harness.wait_for_values(
        "types", quality=192, si_status="good", si_4h_quality=64, si_4h_value=0.75
    )
    assert harness.get("types", "time") == TIME.replace("Z", ".000Z")
    wait_until(
        lambda: {("heartbeat", True), ("heartbeat", False)} <= {*harness.list_writes("types")}, ""
    )
    used = {name.split(".")[2]: kind for name, _, kind, _ in harness.opcua("writes", "W.types.")}
    assert used == SENSORS["types"]


def test_the_heartbeat_counts_on_from_the_node_and_wraps(harness):
    def list_heartbeats():
        return [value for key, value in harness.list_writes("wraps") if key == "heartbeat"]

    wait_until(lambda: len(list_heartbeats()) >= 3, "three beats")
    assert list_heartbeats()[:3] == [255, 0, 1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "response", [make_flat_prediction(None, "bad"), make_flat_prediction(None, "good"), None]
)
def test_with_no_value_or_no_answer_the_value_stays_and_the_quality_is_bad(harness, response):
    harness.flats["gaps"] = make_flat_prediction(0.5)
    harness.wait_for_values("gaps", si_value=0.5, quality=192)
    harness.flats["gaps"] = response
    harness.wait_for_values("gaps", quality=0)
    assert {
        item for item in harness.wait_for_writes("gaps", "heartbeat", 1) if item[0] != "heartbeat"
    } <= {("quality", 0)}
    assert harness.get("gaps", "si_value") == 0.5


@pytest.mark.slow
def test_the_heartbeat_advances_only_when_all_writes_succeed(harness):
    for sensor, key in REFUSED.items():
        harness.wait_for_values(sensor, quality=192)
        harness.wait_for_writes(sensor, "heartbeat", 1)  # it advances until a write is refused
        harness.opcua("refuse", [f"W.{sensor}.{key}", True])
    for sensor, key in REFUSED.items():
        harness.connector.wait_for_log(
            f"(ns=2;s=W.{sensor}.{key}): the server returned BadWriteNotSupported"
        )
    before = {sensor: len(harness.list_writes(sensor)) for sensor in REFUSED}
    harness.wait_for_writes("order", "heartbeat", 2)
    for sensor, key in REFUSED.items():
        writes = harness.list_writes(sensor)
        assert set(writes[before[sensor] :]) <= {("si_value", 0.5), ("quality", 0)}
        heartbeats = [index for index, (name, _) in enumerate(writes) if name == "heartbeat"]
        assert heartbeats[-1] < before[sensor]
        if key != "quality":
            assert ("quality", 0) in writes[heartbeats[-1] :]
            assert harness.get(sensor, "quality") == 0
        harness.opcua("refuse", [f"W.{sensor}.{key}", False])
    for sensor in REFUSED:
        wait_until(
            lambda name=sensor: "heartbeat" in dict(harness.list_writes(name)[before[name] :]), ""
        )
        harness.wait_for_values(sensor, quality=192)


@pytest.mark.parametrize(
    ("sensor", "message"),
    [("lossy", "Int32, which would lose information"), ("misspelt", "did you mean 'si_value'")],
)
def test_a_faulty_table_gets_bad_quality_and_nothing_else(harness, sensor, message):
    harness.connector.wait_for_log(message)
    assert set(harness.list_writes(sensor)) == {("quality", 0)}


def test_quality_is_capped_by_the_feed_state(harness):
    harness.wait_for_values("fed", si_value=0.5, quality=192)
    harness.wait_for_values("half", si_value=0.5, quality=64)
    assert {key for key, value in harness.list_writes("unfed") if value} == {"heartbeat"}
    harness.rejected.append({"sensor": "fed", "code": "future", "reason": "ahead of the clock"})
    harness.opcua("set", [["W.bystander", 2.0, 1000 * time.time()]])
    harness.wait_for_values("fed", quality=0)


@pytest.mark.slow
def test_on_shutdown_the_value_stays_and_the_quality_is_bad(harness):
    harness.wait_for_values("wraps", quality=192)
    harness.connector.stop()
    assert harness.list_writes("wraps")[-1] == ("quality", 0)
    assert harness.get("wraps", "si_value") == 0.5
    assert [harness.get("types", key) for key in ("si_status", "si_4h_quality")] == ["bad", 0]
    named = {f"W.{sensor}.{key}" for sensor, types in SENSORS.items() for key in types}
    named |= {f"W.{sensor}.{key}" for sensor in SENSORS for key in ("quality", "heartbeat")}
    assert {item[0] for item in harness.opcua("writes", "W.")} <= named


def test_quality_is_capped_by_the_values_that_it_covers():
    response = make_flat_prediction(0.5, si_4h_value=0.7, si_4h_quality=0)
    shared = plan_writes(["si_value", "si_4h_value", "quality"], response, Quality.GOOD)
    assert shared.qualities == {"quality": 0}
    keys = ["si_value", "si_4h_value", "quality", "si_4h_quality"]
    assert plan_writes(keys, response, Quality.GOOD).qualities == {
        "quality": 192,
        "si_4h_quality": 0,
    }
