import base64
import json
import ssl
import subprocess

import httpx
import pytest

from tapcast.api.server import run_server
from tapcast.api.settings import read_settings
from tapcast.errors import BadInputError
from tests.support.api import FIXED_SPEC, assert_problem, make_reading
from tests.support.data import find_program
from tests.support.server import TAPCAST, Server, start_server

TOKENS = {"read": "r-5Kq:é", "write": "w-8Zx", "admin": "a-3Mv"}
ROLES = list(TOKENS)
WRITES = {
    "POST /v1/sensors/{name}/readings",
    "POST /v1/sensors/{name}/lab-results",
    "POST /v1/sensors/{name}/lab-results/check",
    "DELETE /v1/sensors/{name}/lab-results/{key}",
    "POST /v1/sensors/{name}/exclusions",
    "DELETE /v1/sensors/{name}/exclusions/{exclusion}",
    "POST /v1/alarms/{alarm}/acknowledge",
    "POST /v1/gateways/kepware",
    "POST /v1/gateways/telegraf",
    "POST /api/v2/write",
}
ADMINS = {
    "PUT /v1/sensors/{name}",
    "DELETE /v1/sensors/{name}",
    "POST /v1/sensors/{name}/tune",
    "POST /v1/sensors/{name}/confirm",
    "GET /v1/sensors/{name}/export",
    "PUT /v1/sensors/{name}/challenger",
    "DELETE /v1/sensors/{name}/challenger",
    "POST /v1/sensors/{name}/challenger/promote",
    "POST /v1/sensors/{name}/models/{model_version}/activate",
    "POST /v1/restore",
}


def make_bearer_header(role):
    return {b"authorization": f"Bearer {TOKENS[role]}".encode()}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    env = {f"TAPCAST_{role.upper()}_TOKEN": token for role, token in TOKENS.items()}
    store = f"sqlite:///{tmp_path_factory.mktemp('guarded')}/tapcast.db"
    with start_server(store, env=env, args=["--log-level", "debug"]) as server:
        server.http.put("/v1/sensors/bf1", json=FIXED_SPEC, headers=make_bearer_header("admin"))
        yield server


@pytest.mark.slow
def test_every_call_needs_its_token(guarded):
    document = guarded.http.get("/openapi.json", headers=make_bearer_header("read")).json()
    calls = {f"{verb.upper()} {path}" for path, item in document["paths"].items() for verb in item}
    assert calls > WRITES | ADMINS
    for call in calls - {"GET /healthz", "GET /readyz"} | {"GET /", "GET /docs"}:
        method, path = call.split()
        needed = "admin" if call in ADMINS else "write" if call in WRITES else "read"
        assert guarded.http.request(method, path).status_code == 401, call
        for role in ROLES:
            status = guarded.http.request(
                method, path, headers=make_bearer_header(role)
            ).status_code
            assert status != 401
            assert (status == 403) == (ROLES.index(role) < ROLES.index(needed)), (call, role)
    assert guarded.http.get("/healthz").is_success
    assert guarded.http.get("/readyz").is_success


@pytest.mark.parametrize("path", ["export/", "export%0A", "%65xport"])
def test_equivalent_paths_require_the_same_token(guarded, path):
    assert_problem(
        guarded.http.get(f"/v1/sensors/bf1/{path}", headers=make_bearer_header("write")), 403
    )


def test_a_token_comes_as_bearer_token_or_basic_password(guarded):
    token = TOKENS["read"].encode()
    for header in (
        b"bearer " + token,
        b"Token " + token,
        b"Basic " + base64.b64encode(b":" + token),
    ):
        assert guarded.http.get("/metrics", headers={b"authorization": header}).is_success
    for header in (b"Bearer", b"Bearer " + token[:-1], b"Basic \xff", b"Basic Og==", token):
        response = guarded.http.get("/metrics", headers={b"authorization": header})
        assert_problem(response, 401)
        assert response.headers["www-authenticate"].startswith("Basic")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"host": "plant.example", "origin": "http://plant.example"}, 200),
        ({"x-forwarded-host": "plant.example", "origin": "https://plant.example"}, 200),
        ({"sec-fetch-site": "same-origin", "origin": "https://plant.example"}, 200),
        ({"origin": "http://other.example"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "same-site"}, 403),
    ],
)
def test_cached_basic_credentials_cannot_write_cross_site(guarded, headers, status):
    response = guarded.http.post(
        "/v1/sensors/bf1/readings",
        json=make_reading(0),
        headers=headers,
        auth=("", TOKENS["write"]),
    )
    assert response.status_code == status


def test_the_log_is_json_and_holds_no_token(guarded):
    guarded.http.get(
        "/v1/sensors/x%0Ay", params={"p": TOKENS["admin"]}, headers=make_bearer_header("admin")
    )
    guarded.http.get("/healthz")
    events = [json.loads(line) for line in guarded.log.splitlines()]
    assert [entry["status"] for entry in events if entry.get("path") == "/v1/sensors/x\ny"] == [404]
    assert not any(token in str(events) for token in TOKENS.values())


def test_with_no_token_a_web_page_cannot_reach_the_service(server, http, create):
    path = f"{create()}/readings"
    for host in ("other.example", "127.0.0.1.other.example", "localhost@other.example", ""):
        assert "Host" in assert_problem(http.get("/v1/sensors", headers={"host": host}), 403)
    for origin in ("http://other.example", "null", "http://127.0.0.1:1"):
        assert "Origin" in assert_problem(
            http.post(path, json=make_reading(0), headers={"origin": origin}), 403
        )
    for headers in ({"origin": server.url}, {"host": "LOCALHOST:80"}, {"host": "[::1]:8000"}):
        assert http.post(path, json=make_reading(0), headers=headers).is_success
    assert http.get("/healthz", headers={"host": "other.example"}).is_success


@pytest.mark.parametrize("blank", ["", " \n"])
def test_with_no_token_the_service_stays_on_loopback(monkeypatch, blank):
    monkeypatch.setenv("TAPCAST_ADMIN_TOKEN", blank)
    # If the check fails, this test must still open no socket.
    with pytest.raises(BadInputError, match="TAPCAST_ADMIN_TOKEN"):
        run_server(read_settings(host="0.0.0.0"), listen=lambda *_: pytest.fail("it listened"))


@pytest.mark.slow
def test_tls_serves_only_clients_with_a_certificate(tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [find_program("openssl"), *request.split(), "-out", cert, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    trusted, stranger = (ssl.create_default_context(cafile=cert) for _ in range(2))
    trusted.load_cert_chain(cert, key)
    options = ["--tls-cert", cert, "--tls-key", key, "--tls-client-ca", cert]
    server = Server([TAPCAST, "serve", "--store", f"sqlite:///{tmp_path}/tapcast.db", *options])
    url = f"https://127.0.0.1:{server.port}"
    server.http = httpx.Client(base_url=url, verify=trusted, trust_env=False)
    with server:
        assert server.http.get("/v1/sensors").json() == {"sensors": []}
        with pytest.raises(httpx.TransportError):
            httpx.get(f"{url}/healthz", verify=stranger, trust_env=False)
    with pytest.raises(BadInputError, match="matching key"):
        run_server(read_settings(tls_cert=cert))
