"""Compose, Kubernetes and systemd files, as far as they can be tried with no container engine."""

import grp
import json
import os
import pwd
import re
import subprocess
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import redis
import yaml

from tests.support.data import ROOT, find_program
from tests.support.programs import capture_output, connect_when_ready, run_in_background
from tests.support.server import TAPCAST, find_free_port, run_tapcast, start_server, wait_until

pytestmark = pytest.mark.slow

DEPLOY = ROOT / "deploy"
COMPOSE = ("docker-compose", "--file", ROOT / "docker-compose.yml", "--env-file")
BARE = {"PATH": os.environ["PATH"]}


@pytest.fixture
def secrets(tmp_path):
    capture_output("sh", DEPLOY / "new-secrets.sh", tmp_path / "secrets.env")
    return tmp_path / "secrets.env"


def test_secrets_are_random_private_and_never_replaced(secrets):
    written = secrets.read_text()
    assert len(set(re.findall(r"=([0-9a-f]{48})$", written, re.MULTILINE))) == 5
    assert secrets.stat().st_mode & 0o077 == 0
    assert subprocess.run(["sh", DEPLOY / "new-secrets.sh", secrets]).returncode != 0
    assert secrets.read_text() == written


@pytest.mark.parametrize("left_out", range(5))
def test_compose_has_no_default_for_any_secret(secrets, left_out):
    lines = secrets.read_text().splitlines()
    name = lines.pop(left_out).partition("=")[0]
    secrets.write_text("\n".join(lines))
    with pytest.raises(AssertionError, match=f"required variable {name}"):
        capture_output(*COMPOSE, secrets, "config", env=BARE)


def test_composes_redis_is_private_and_durable_and_serves_tapcast(secrets, tmp_path):
    config = json.loads(capture_output(*COMPOSE, secrets, "config", "--format", "json", env=BARE))
    services = config["services"]
    assert {name for name in services if "ports" in services[name]} == {"tapcast", "grafana"}
    assert services["grafana"]["environment"]["GF_PLUGINS_PREINSTALL_DISABLED"] == "true"
    mounts = [mount for entry in services.values() for mount in entry.get("volumes", [])]
    assert all((ROOT / mount["source"]).exists() for mount in mounts if mount["type"] == "bind")

    port, env = find_free_port(), services["tapcast"]["environment"]
    url = env["TAPCAST_STORE"].replace("redis:6379", f"127.0.0.1:{port}")
    with (
        run_in_background(
            *services["redis"]["command"], "--bind", "127.0.0.1", "--port", port, cwd=tmp_path
        ),
        redis.Redis.from_url(url) as store,
    ):
        wait_until((tmp_path / "appendonlydir").exists, "Redis")
        assert store.config_get("appendfsync") == {"appendfsync": "always"}
        with start_server(url, env=env) as server:
            assert server.http.get("/readyz").is_success
            assert server.http.get("/metrics").status_code == 401
            assert server.http.get("/metrics", auth=("", env["TAPCAST_READ_TOKEN"])).is_success


def test_composes_connector_has_the_write_token_and_a_command_that_runs(secrets, tmp_path):
    output = capture_output(
        *COMPOSE, secrets, "--profile", "connect", "config", "--format", "json", env=BARE
    )
    services = json.loads(output)["services"]
    connect, tokens = services["connect"], services["tapcast"]["environment"]
    (tmp_path / "connect.toml").write_text(
        f'[[opcua]]\nendpoint = "opc.tcp://127.0.0.1:{find_free_port()}"\nread.x = "i=1"'
    )
    moved = {"/etc/connect.toml": tmp_path / "connect.toml", "/data/connect": tmp_path / "state"}
    command = [moved.get(word, word) for word in connect["command"]]
    with start_server(f"sqlite:///{tmp_path}/tapcast.db", env=tokens) as server:
        env = BARE | connect["environment"] | {"TAPCAST_URL": server.url}
        assert f"ok    Tapcast at {server.url}" in run_tapcast(*command, "--check", env=env).stdout
        env["TAPCAST_TOKEN"] = tokens["TAPCAST_READ_TOKEN"]
        assert f"FAULT Tapcast at {server.url}" in run_tapcast(*command, "--check", env=env).stdout


def test_kubernetes_pods_have_probes_limits_and_no_root():
    built = list(yaml.safe_load_all(capture_output("kustomize", "build", DEPLOY / "kubernetes")))
    workloads = {
        entry["metadata"]["name"]: entry["spec"]
        for entry in built
        if "template" in entry.get("spec", {})
    }
    assert workloads.keys() == {"tapcast", "router", "redis"}
    assert workloads["tapcast"]["replicas"] > 1
    for workload in workloads.values():
        pod = workload["template"]["spec"]
        (container,) = pod["containers"]
        assert pod["securityContext"]["runAsNonRoot"]
        assert {"livenessProbe", "readinessProbe"} <= container.keys()
        assert container["resources"]["limits"].keys() == {"cpu", "memory"}
    redis_args = workloads["redis"]["template"]["spec"]["containers"][0]["args"]
    assert "--appendonly yes --appendfsync always" in " ".join(redis_args)
    selected = {entry["spec"]["selector"]["app"] for entry in built if entry["kind"] == "Service"}
    assert selected == {
        entry["template"]["metadata"]["labels"]["app"] for entry in workloads.values()
    }


class Replica(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Replica", self.server.server_port)
        self.send_header("Seen", self.headers["Host"] + self.path)
        self.end_headers()


def test_the_router_keeps_each_sensor_on_one_replica(tmp_path):
    port = find_free_port()
    with ExitStack() as stack:
        servers = ""
        for _ in range(3):
            replica = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Replica))
            threading.Thread(target=replica.serve_forever).start()
            stack.callback(replica.shutdown)
            servers += f"server 127.0.0.1:{replica.server_port};"
        config = (DEPLOY / "kubernetes" / "nginx.conf").read_text().replace("/tmp/", f"{tmp_path}/")
        # The cluster's DNS is the one part that cannot be tried here.
        config = re.sub(r"resolver .*", "", re.sub(r"server replicas\..*", servers, config))
        (tmp_path / "nginx.conf").write_text(config.replace("8080", f"127.0.0.1:{port}"))
        user = f"user {pwd.getpwuid(os.getuid()).pw_name} {grp.getgrgid(os.getgid()).gr_name};"
        options = ("-e", "stderr", "-g", user, "-c", tmp_path / "nginx.conf")
        stack.enter_context(run_in_background("nginx", *options))
        http = stack.enter_context(connect_when_ready(port, "/healthz"))

        def collect_replicas(sensor):
            calls = ("", "/prediction", "/history?limit=5")
            return {http.get(f"/v1/sensors/{sensor}{call}").headers["Replica"] for call in calls}

        homes = [collect_replicas(f"bf{number}") for number in range(60)]
        assert all(len(home) == 1 for home in homes)
        assert len(set.union(*homes)) == 3
        path = "/v1/sensors/bf1/lab-results/A%2F7"
        assert http.get(path).headers["Seen"] == f"127.0.0.1:{port}{path}"


@pytest.mark.parametrize("name", ["tapcast.service", "tapcast-connect.service"])
def test_systemd_accepts_the_unit(tmp_path, name):
    unit = (DEPLOY / "systemd" / name).read_text()
    (tmp_path / name).write_text(unit.replace("/opt/tapcast/bin/tapcast", TAPCAST))
    command = [find_program("systemd-analyze"), "verify", tmp_path / name]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert ran.returncode == 0
    assert name not in ran.stderr  # an unknown key is only a warning
