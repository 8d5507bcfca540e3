"""The examples in the manual's pages on the API, and its lists of settings and metrics."""

import json
import re
import subprocess

from prometheus_client.parser import text_string_to_metric_families

from tapcast.api.settings import Settings
from tapcast.schema.spec import parse_spec
from tests.support.manual import find_code_blocks, read_page, rewrite_for_server


def test_the_examples_run(server):
    what_if = find_code_blocks("versions.md", "console")[-1]
    examples = [
        *find_code_blocks("api.md", "console"),
        what_if,
        *find_code_blocks("gateways.md", "console"),
    ]
    for commands in examples:
        script = rewrite_for_server(server, commands)
        done = subprocess.run(["sh", "-e", "-c", script], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        assert '"rejected":[{' not in done.stdout
    assert server.http.get("/v1/sensors/bf1").json()["counts"]["readings"] == 1
    server.http.delete("/v1/sensors/bf1")
    assert parse_spec(json.loads(find_code_blocks("api.md", "json")[0])).window == 1000


def test_every_setting_and_metric_is_documented(http):
    text = read_page("operations.md") + read_page("alarms.md")
    assert [name for name in Settings.model_fields if f"TAPCAST_{name.upper()}`" not in text] == []
    families = text_string_to_metric_families(http.get("/metrics").text)
    names = [item.name.removeprefix("tapcast_") for item in families if "tapcast_" in item.name]
    assert [name for name in names if not re.search(f"`{name}(_total)?`", text)] == []
