import subprocess
import traceback
from contextlib import closing, suppress

import pytest
from structlog.testing import capture_logs

from tapcast.errors import BadInputError, CorruptDataError, UnavailableError
from tapcast.schema.packing import FORMAT
from tapcast.store import open_store
from tapcast.store.base import LogEntry, LogPosition, Row
from tapcast.store.redis_url import RedisUrl
from tests.support.data import find_program
from tests.support.redis import RedisCluster, RedisServer, ReplyDropper
from tests.support.server import find_free_port, wait_until

ABOUT = "tapcast:{catalog}:about"


def make_next_entry(position):
    return LogEntry(position, position.advance(), b"payload")


def create(store, name="bf1"):
    entry = make_next_entry(LogPosition.create_initial())
    assert store.append(name, entry, spec=b"spec")
    return entry.position


@pytest.fixture
def server():
    with RedisServer() as server:
        yield server


@pytest.fixture
def store(server):
    with closing(open_store(server.url)) as store:
        yield store


@pytest.mark.parametrize(
    ("setting", "value", "advice"),
    [
        ("appendonly", "no", "appendonly yes"),
        ("maxmemory-policy", "allkeys-lru", "maxmemory-policy noeviction"),
    ],
)
def test_non_durable_server_is_rejected_at_any_time(server, store, setting, value, advice):
    head = create(store)
    server.client.config_set(setting, value)
    for use in (
        lambda: open_store(server.url),
        store.probe,
        lambda: store.append("bf1", make_next_entry(head)),
    ):
        with pytest.raises(UnavailableError, match=advice):
            use()


def test_deferred_fsync_logs_a_warning(server):
    server.client.config_set("appendfsync", "everysec")
    with capture_logs() as logs:
        open_store(server.url).close()
    assert "appendfsync always" in logs[0]["event"]


@pytest.mark.slow
def test_a_cluster_spreads_sensors_and_every_node_is_checked():
    with RedisCluster() as cluster, closing(open_store(cluster.url)) as store:
        for number in range(20):
            create(store, f"bf{number}")
        assert len(store.read_catalog()) == 20
        for node in cluster.nodes:
            assert node.client.keys("tapcast:sensor:*")
            node.client.config_set("maxmemory-policy", "allkeys-lfu")
            with pytest.raises(UnavailableError, match="noeviction"):
                store.probe()
            node.client.config_set("maxmemory-policy", "noeviction")


@pytest.mark.slow
def test_a_clusters_replica_confirms_writes_and_takes_over():
    def create_node(bus):
        return RedisServer(cluster_enabled="yes", cluster_port=bus, repl_diskless_sync_delay=0)

    def try_append():
        with suppress(UnavailableError):
            return store.append("bf1", entry)

    with create_node(bus := find_free_port()) as old, create_node(find_free_port()) as new:
        old.client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        new.client.execute_command("CLUSTER", "MEET", "127.0.0.1", old.port, bus)
        master = old.client.execute_command("CLUSTER", "MYID")
        wait_until(lambda: master in new.client.execute_command("CLUSTER", "NODES"), "a meeting")
        new.client.execute_command("CLUSTER", "REPLICATE", master)
        wait_until(lambda: "online" in str(old.client.info("replication")), "the replica")
        wait_until(lambda: b"state:ok" in old.client.execute_command("CLUSTER", "INFO"), "slots")
        with closing(open_store(f"redis+cluster://127.0.0.1:{old.port}")) as store:
            entry = make_next_entry(create(store))
            new.client.execute_command("CLUSTER", "FAILOVER", "TAKEOVER")
            wait_until(lambda: old.client.info()["role"] == "slave", "the takeover")
            wait_until(try_append, "a write to the new master", 20)
            old.kill()
            with pytest.raises(UnavailableError, match="too few replicas"):
                store.append("bf1", make_next_entry(entry.position))
            store.probe()


def test_the_servers_own_rule_on_replicas_refuses_only_writes(server, store):
    head = create(store)
    server.client.config_set("min-replicas-to-write", 1)
    with closing(open_store(server.url)) as restarted:
        restarted.probe()
        with pytest.raises(UnavailableError, match="too few replicas"):
            restarted.append("bf1", make_next_entry(head))
        server.client.config_set("min-replicas-to-write", 0)
        wait_until(lambda: restarted.is_confirming, "writes to be taken again")


@pytest.mark.parametrize("option", ["min_replicas=-1", "min_replicas=one", "appendonly=false"])
def test_a_mistyped_safety_option_is_refused(option):
    with pytest.raises(BadInputError, match="min_replicas=NUMBER, appendonly=no"):
        RedisUrl.parse(f"redis://host?{option}")


def test_a_password_is_used_and_never_shown():
    with RedisServer(requirepass="hunter/2@") as server:
        address = f"127.0.0.1:{server.port}"
        with closing(open_store(f"redis://:hunter%2F2%40@{address}/3")) as store:
            create(store)
            assert store.address == f"redis://{address}/3"
        assert "db3" in server.client.info("keyspace")
        for url in (
            f"redis://:hunter3@{address}",
            f"redis://:hunter/2@@{address}",
            f"redis://user:hunter?2@{address}",
            f"redis://user:hunter#2@{address}",
            f"redis://{address}?password=hunter3",
            f"redis://{address}?pasword=hunter3",
            f"redis+cluster://:hunter3@{address}",
            f"redis+sentinel://:hunter3@{address}/plant?sentinel_password=hunter4",
            f"redis+other://:hunter3@{address}",
        ):
            with pytest.raises((BadInputError, UnavailableError)) as rejection:
                open_store(url)
            assert "hunter" not in "".join(traceback.format_exception(rejection.value))


def test_a_sentinel_url_names_hosts_master_and_database():
    url = RedisUrl.parse("rediss+sentinel://me:pw@one,[::1]:7/plant/2?sentinel_password=other")
    assert (url.hosts, url.service) == ([("one", 26379), ("::1", 7)], "plant")
    expected = {"username": "me", "password": "pw", "sentinel_password": "other", "db": 2}
    assert url.options == {**expected, "ssl": True}


def test_tls_checks_the_certificate(tmp_path):
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", find_free_port()
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [find_program("openssl"), *request.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    files = {"tls_cert_file": certificate, "tls_key_file": key}
    with RedisServer(tls_port=port, tls_auth_clients="no", **files):
        with pytest.raises(UnavailableError, match="certificate verify failed"):
            open_store(f"rediss://127.0.0.1:{port}")
        with closing(open_store(f"rediss://127.0.0.1:{port}?ssl_ca_certs={certificate}")) as store:
            assert create(store) == store.get_head("bf1")


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_an_earlier_format_opens_and_is_marked_as_this_one(server, number):
    server.client.hset(ABOUT, "format", number)
    with closing(open_store(server.url)):
        assert int(server.client.hget(ABOUT, "format")) == FORMAT


def test_a_later_format_is_refused_and_its_marker_is_never_lowered(server):
    with closing(open_store(server.url)) as store:
        server.client.hset(ABOUT, "format", FORMAT + 1)
        create(store)
    with pytest.raises(BadInputError, match=f"format {FORMAT + 1}"):
        open_store(server.url)
    assert int(server.client.hget(ABOUT, "format")) == FORMAT + 1


def test_a_row_id_is_spelt_as_in_format_1(server):
    with closing(open_store(server.url)) as store:
        store.append(
            "bf1",
            make_next_entry(LogPosition.create_initial()),
            [Row("model", 0, "v", 7, b"{}")],
            b"spec",
        )
    assert server.client.zscore("tapcast:sensor:{bf1}:index", "model:8000000000000000v") == 0


def test_a_dropped_reply_is_still_one_successful_append(server, monkeypatch):
    monkeypatch.setattr("tapcast.store.redis._QUICK_FAILURE_SECONDS", 60)  # a sync may be slow
    with ReplyDropper(server) as dropper, closing(open_store(dropper.url)) as store:
        entry = make_next_entry(create(store))
        dropper.to_drop = 1
        assert store.append("bf1", entry)
        assert dropper.to_drop == 0
        assert store.read_log("bf1", 1, 10).entries == [entry]


def test_a_full_server_stores_no_part_of_a_write_and_can_be_emptied(server, store):
    head = create(store)
    with server.simulate_full():
        with pytest.raises(UnavailableError, match="maxmemory"):
            store.append("bf1", make_next_entry(head), [Row("result", 1, "", 1, b"{}")])
        assert store.read_log("bf1", 1, 10).head == head
        assert store.delete_sensor("bf1")
    assert server.client.keys("tapcast:sensor:*") == []


def test_lease_blocks_only_other_replicas(server, store):
    head = create(store)
    with closing(open_store(server.url)) as other:
        with store.acquire_lease("bf1", 60):
            assert not other.append("bf1", make_next_entry(head))
            assert store.append("bf1", entry := make_next_entry(head))
        assert other.append("bf1", make_next_entry(entry.position))


@pytest.mark.parametrize("part", ["head", "log", "index", "records"])
def test_key_of_the_wrong_type_corrupts_only_one_sensor(server, store, part):
    head = create(store)
    create(store, "bf2")
    server.client.set(f"tapcast:sensor:{{bf1}}:{part}", "scribble")
    with pytest.raises(CorruptDataError):
        store.append("bf1", make_next_entry(head), [Row("result", 1, "", 1, b"{}")])
    assert store.read_catalog().keys() == {"bf1", "bf2"}


def test_a_restore_whose_staged_rows_have_gone_is_not_installed(server, store):
    position = LogPosition.create_initial().advance()
    store.store_staged_rows("bf1", position.creation_id, [Row("result", 1, "", 1, b"{}")])
    server.client.delete(*server.client.keys("*:records:*"))
    with pytest.raises(UnavailableError, match="part of the restore"):
        store.install_sensor("bf1", position, b"state", b"spec")
    assert store.get_head("bf1") is None
