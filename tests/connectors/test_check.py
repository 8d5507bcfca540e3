"""`--check` and certificates, against real servers."""

import re
import subprocess

import pytest

from tapcast.connectors.check import check_connections
from tapcast.connectors.config_file import read_config
from tests.support.plant import Connector, format_toml
from tests.support.server import find_free_port, wait_until


@pytest.fixture(scope="module", autouse=True)
def sensor(opcua, client):
    client.put_sensor("checked", {"inputs": ["temp", "flow", "level", "list"], "targets": ["si"]})
    opcua.add("C.temp", value=1180.5, history=100_000)
    opcua.add("C.text", type="String", value="open")
    opcua.add("C.list", array=True)


@pytest.fixture
def check(service, tmp_path, capsys):
    """A function that runs `--check` and returns its FAULT lines."""

    def run(url=service.url, **config):
        (tmp_path / "plant.toml").write_text(format_toml(config))
        passed = check_connections(
            read_config(tmp_path / "plant.toml"), url, tmp_path / "plant.state"
        )
        faults = re.findall(r"^FAULT (.*)", capsys.readouterr().out, re.MULTILINE)
        assert passed == (not faults)
        return faults

    return run


def make_opcua_table(opcua, **more):
    return {"endpoint": opcua.endpoint, "read": {"temp": "ns=2;s=C.temp"}, **more}


@pytest.mark.slow
def test_each_fault_is_named_in_one_run_and_nothing_is_written(opcua, postgres, check):
    read = {
        "tempe": "ns=2;s=C.temp",
        "flow": "ns=2;s=C.nothing",
        "level": "ns=2;s=C.text",
        "list": "ns=2;s=C.list",
        "temp": "nsu=urn:elsewhere;s=C.temp",
    }
    types = {"si_value": "Int16", "si_uper": "Float", "quality": "Boolean", "si_quality": "SByte"}
    nodes = opcua.add_outputs("C.out", **types) | {"heartbeat": "i=2258", "si_lower": "i=85"}
    write = {"checked": nodes, "checker": opcua.add_outputs("C.other")}
    dead = {"endpoint": f"opc.tcp://127.0.0.1:{find_free_port()}"}
    lims = {"url": postgres.url, "sensor": "checked", "password": postgres.PASSWORD}
    query = "select now() + interval '8 hours' as time, 0.4 as si where now() > :since"
    faults = check(
        opcua=[
            make_opcua_table(opcua, security="none", read=read, write=write),
            make_opcua_table(opcua, **dead),
        ],
        sql=[lims | {"query": query}, lims | {"query": query, "password": "wrong"}],
    )
    expected = [
        "read.tempe: no sensor uses this tag; did you mean 'temp'",
        "write.checker: there is no sensor 'checker'; did you mean 'checked'",
        r"read.flow \(ns=2;s=C.nothing\): the server has no such node",
        "read.level .*'open', which is not a number",
        "read.list .*an array",
        "read.temp .*no such namespace",
        "checked.quality .*Boolean, which would lose information",
        "checked.heartbeat .*read-only",
        "checked.si_value .*Int16, which would lose information; use one of Double, Float",
        "checked.si_uper .*did you mean 'si_upper'",
        "checked.si_quality .*SByte, which would lose information",
        "checked.si_lower .*not a variable",
        f"{dead['endpoint']}: the connection was refused",
        "in the future; check timezone",
        "password authentication failed",
    ]
    assert [item for item in expected if not re.search(item, "\n".join(faults))] == []
    assert len(faults) == len(expected)
    assert opcua("writes", "C.") == []


def test_servers_are_tried_though_tapcast_is_down(opcua, check):
    server = make_opcua_table(opcua, security="none", read={"temp": "ns=2;s=C.nothing"})
    down, node = check(f"http://127.0.0.1:{find_free_port()}", opcua=[server])
    assert ("no response from" in down, "no such node" in node) == (True, True)


def test_writing_a_node_read_under_an_equivalent_id_is_rejected(opcua, check):
    nodes = opcua.add_outputs("C.loop", si_value="Double")
    read = {"temp": "nsu=urn:plant;s=C.loop.si_value"}
    faults = check(
        opcua=[make_opcua_table(opcua, security="none", read=read, write={"checked": nodes})]
    )
    assert any("is also read.temp" in fault for fault in faults)


def test_a_login_comes_from_a_variable(opcua, check, monkeypatch):
    server = make_opcua_table(
        opcua, security="none", username="tapcast", password={"env": "UA_PASSWORD"}
    )
    monkeypatch.setenv("UA_PASSWORD", "s3cret-word")
    assert check(opcua=[server]) == []
    monkeypatch.setenv("UA_PASSWORD", "not-the-word")
    [fault] = check(opcua=[server])
    assert ("check username and password" in fault, "the-word" in fault) == (True, False)


@pytest.mark.slow
def test_an_untrusted_certificate_is_refused_with_the_step_to_trust_it(
    opcua, service, client, check, tmp_path
):
    write = {"checked": opcua.add_outputs("C.secure")}
    server = make_opcua_table(opcua, username="tapcast", password="s3cret-word", write=write)
    connector = Connector(tmp_path, service.url, opcua=[server])
    refused = connector.check()
    assert (refused.returncode, "certificate is not trusted" in refused.stdout) == (1, True)
    [key] = connector.state.glob("pki/own/*.pem")
    assert key.stat().st_mode & 0o077 == connector.state.stat().st_mode & 0o077 == 0

    # Trust in another certificate is none in this one.
    [client_certificate] = connector.state.glob("pki/own/*.der")
    (connector.state / "pki/trusted/other.der").write_bytes(client_certificate.read_bytes())
    assert "certificate is not trusted" in check(opcua=[server])[0]

    subprocess.run(re.search(r"trust it with: (.*)", refused.stdout)[1], shell=True, check=True)
    [fault] = check(opcua=[server])
    assert f"Have the server trust the connector's certificate, {client_certificate}" in fault
    assert client.prediction("checked")["time"] is None

    opcua.add_trusted_certificate(client_certificate)
    wait_until(lambda: check(opcua=[server | {"security": "sign"}]) == [], "the server's trust")
    assert check(opcua=[server]) == []
    with connector:
        wait_until(lambda: client.prediction("checked")["time"], "a reading")
        wait_until(lambda: opcua("get", "C.secure.heartbeat"), "a heartbeat")
    assert "s3cret" not in connector.log
