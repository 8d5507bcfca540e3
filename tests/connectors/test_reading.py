"""A real server's tags to a real Tapcast, and the quality that comes back when either fails."""

import random
import time
from datetime import datetime

import pytest

from tests.support.plant import Connector, pause_process
from tests.support.server import wait_until

pytestmark = pytest.mark.slow

TAGS = ("x", "steady", "flaky", "switch", "assay", "burst", "R.late")


def get_time_ms():
    return round(time.time() * 1000)


@pytest.fixture(scope="module")
def connector(opcua, service, client, tmp_path_factory):
    noise = random.Random(1)
    model = {"kind": "global", "penalty": 1000.0, "sigma2": 4.0}
    client.put_sensor("line", {"inputs": ["x"], "targets": ["y"], "ordered": False, "model": model})
    points = [(number, noise.uniform(0, 10)) for number in range(80)]
    items = [{"id": n, "values": {"x": x, "y": 2 * x + noise.gauss(0, 0.1)}} for n, x in points]
    client.send_readings("line", items)
    inputs = {"steady": {"max_age": "1s"}, "flaky": {}, "switch": {}, "late": {"tag": "R.late"}}
    client.put_sensor("tags", {"inputs": inputs, "targets": ["assay"]})
    client.put_sensor("bursts", {"inputs": ["burst"], "targets": ["none"]})

    opcua.add("R.x", "R.flaky", value=5.0, history=100_000)
    opcua.add("R.steady", "R.assay")
    opcua.add("R.burst", history=100_000)
    opcua.add("R.switch", type="Boolean", value=True)
    opcua(
        "set",
        [["R.steady", 7.0, get_time_ms() - 86_400_000], ["R.assay", 0.4, get_time_ms() - 60_000]],
    )
    server = {
        "endpoint": opcua.endpoint,
        "security": "none",
        "read": {tag: f"nsu=urn:plant;s=R.{tag.removeprefix('R.')}" for tag in TAGS},
        "write": {"line": opcua.add_outputs("R.out", y_value="Double")},
    }
    with Connector(tmp_path_factory.mktemp("read"), service.url, opcua=[server]) as connector:
        yield connector


def get_reason_codes(client, name):
    return {item["code"] for item in client.prediction("tags")["reasons"] if item["input"] == name}


def wait_for_good_value(opcua, x):
    """Wait for the value that `x` gives, marked good."""

    def is_expected():
        value, quality = (opcua("get", f"R.out.{key}") for key in ("y_value", "quality"))
        return quality == 192 and value == pytest.approx(2 * x, abs=0.4)

    wait_until(is_expected, f"the value for {x}")


def set_input(opcua, x):
    opcua("set", [["R.x", x, get_time_ms()]])


def assert_good_only_for(opcua, start, x):
    """Assert that from write `start` on, quality was good only with the value for `x`."""
    nodes = {"R.out.quality": 0}
    for name, value, *_ in opcua("writes", "R.out.")[start:]:
        nodes[name] = value
        if nodes["R.out.quality"]:
            assert nodes["R.out.y_value"] == pytest.approx(2 * x, abs=0.4)


def test_constant_input_is_renewed_but_constant_lab_result_is_sent_once(connector, client):
    times = set()

    def is_renewed():
        latest = client.prediction("tags")["time"]
        if latest and "stale_input" not in get_reason_codes(client, "steady"):
            times.add(datetime.fromisoformat(latest).timestamp())
        return times and max(times) - min(times) > 1.5  # longer than its max_age

    wait_until(is_renewed, "renewals")
    assert [item["value"] for item in client.lab_results("tags")] == [0.4]
    assert get_reason_codes(client, "switch") <= {"stale_input"}


def test_bad_quality_arrives_though_it_bears_the_last_good_time(connector, opcua, client):
    stamp = get_time_ms()
    for status, expected in [
        ("Good", False),
        ("BadSensorFailure", True),
        ("Good", False),
        ("UncertainLastUsableValue", True),
        ("GoodLocalOverride", False),
    ]:
        opcua("set", [["R.flaky", 6.0, stamp, status]])
        wait_until(
            lambda bad=expected: ("bad_input" in get_reason_codes(client, "flaky")) == bad, status
        )


def test_burst_missed_by_the_subscription_is_backfilled(connector, opcua, client):
    start = get_time_ms() - 3_000_000
    opcua("set", [["R.burst", float(step), start + 1000 * step] for step in range(2500)])
    wait_until(lambda: client.sensor("bursts")["counts"]["readings"] >= 2500, "every value")


def test_a_missing_node_is_named_and_the_others_are_read(connector, opcua):
    connector.wait_for_log("R.late (nsu=urn:plant;s=R.late): the server has no such node")
    set_input(opcua, 3.0)
    wait_for_good_value(opcua, 3.0)


def test_quality_is_bad_while_tapcast_is_down_and_until_it_has_caught_up(connector, opcua, service):
    set_input(opcua, 4.0)
    wait_for_good_value(opcua, 4.0)
    service.kill()
    wait_until(lambda: opcua("get", "R.out.quality") == 0, "bad quality")
    start = len(opcua("writes", "R.out."))
    set_input(opcua, 8.0)
    # Tapcast can start before the server publishes the change. Two beats span five publications.
    beats = len(opcua("writes", "R.out.heartbeat"))
    wait_until(lambda: len(opcua("writes", "R.out.heartbeat")) >= beats + 2, "two beats")
    service.start()
    wait_for_good_value(opcua, 8.0)
    assert_good_only_for(opcua, start, 8.0)


def test_quality_is_bad_while_tapcast_hangs(connector, opcua, service):
    set_input(opcua, 4.0)
    wait_for_good_value(opcua, 4.0)
    with pause_process(service.process):
        wait_until(lambda: opcua("get", "R.out.quality") == 0, "bad quality")
    wait_for_good_value(opcua, 4.0)


def test_quality_is_bad_while_the_server_is_not_running(connector, opcua):
    set_input(opcua, 6.0)
    wait_for_good_value(opcua, 6.0)
    opcua("state", "Suspended")
    try:
        connector.wait_for_log("the server's state is Suspended")
        assert opcua("get", "R.out.quality") == 0
    finally:
        opcua("state", "Running")
    wait_for_good_value(opcua, 6.0)


def test_stale_value_is_not_marked_good_after_server_restart(connector, opcua):
    set_input(opcua, 3.0)
    wait_for_good_value(opcua, 3.0)
    set_input(opcua, 9.0)
    opcua.kill()
    opcua.start()
    wait_for_good_value(opcua, 9.0)
    assert opcua("writes", "R.out.")[0][:2] == ["R.out.quality", 0]
    assert_good_only_for(opcua, 0, 9.0)


def test_restarted_connector_first_writes_bad_quality(connector, opcua, client):
    set_input(opcua, 2.0)
    wait_for_good_value(opcua, 2.0)
    connector.kill()
    set_input(opcua, 7.0)
    opcua.add("R.late", value=1.0)
    start = len(opcua("writes", "R.out."))
    connector.start()
    wait_for_good_value(opcua, 7.0)
    assert_good_only_for(opcua, start + 1, 7.0)  # one write may have been on its way at the kill
    wait_until(lambda: not get_reason_codes(client, "late") - {"stale_input"}, "the new node")
    assert len(list(client.lab_results("tags"))) == 1
