"""A real Prometheus scrapes the demo, and answers the dashboard's and the alerts' queries."""

import json
import re
import shutil
from functools import partial

import pytest
import yaml

from tests.support.data import ROOT
from tests.support.demo import FURNACE, run_demo
from tests.support.programs import capture_output, connect_when_ready, run_in_background
from tests.support.server import find_free_port, wait_until

pytestmark = pytest.mark.slow

PROMETHEUS = ROOT / "deploy" / "prometheus"
DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboards/tapcast.json").read_text())
GROUPS = yaml.safe_load((PROMETHEUS / "alerts.yml").read_text())["groups"]
RULES = [rule for group in GROUPS for rule in group["rules"]]
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]


def test_every_alert_fires_when_it_should_and_says_what_to_do():
    capture_output("promtool", "test", "rules", PROMETHEUS / "alerts.test.yml")
    tested = re.findall(r'alertname="(\w+)"', (PROMETHEUS / "alerts.test.yml").read_text())
    assert {rule["alert"] for rule in RULES} == set(tested)
    assert all(rule["annotations"].keys() == {"summary", "action"} for rule in RULES)


def test_the_dashboard_uses_the_provisioned_data_source():
    provisioned = ROOT / "deploy/grafana/provisioning/datasources/prometheus.yml"
    (source,) = yaml.safe_load(provisioned.read_text())["datasources"]
    used = {panel["datasource"]["uid"] for panel in DASHBOARD["panels"] if "targets" in panel}
    assert used == {source["uid"]}


def write_fast_scrape_config(directory, port):
    """The shipped configuration, aimed at this port and scraping every second."""
    config = yaml.safe_load((PROMETHEUS / "prometheus.yml").read_text())
    config["global"]["scrape_interval"] = "1s"
    (job,) = config["scrape_configs"]
    job["static_configs"] = [{"targets": [f"127.0.0.1:{port}"]}]
    job["authorization"]["credentials_file"] = "token"
    (directory / "token").write_text("the demo needs none")
    shutil.copy(PROMETHEUS / "alerts.yml", directory)
    (directory / "prometheus.yml").write_text(yaml.safe_dump(config))
    return directory / "prometheus.yml"


def test_every_query_has_data_from_the_demo(tmp_path):
    port = find_free_port()
    with (
        run_demo() as demo,
        run_in_background(
            "prometheus",
            f"--config.file={write_fast_scrape_config(tmp_path, demo.port)}",
            f"--storage.tsdb.path={tmp_path / 'data'}",
            f"--web.listen-address=127.0.0.1:{port}",
        ),
        connect_when_ready(port, "/-/ready") as prometheus,
    ):

        def query_series(query):
            response = prometheus.get(
                "/api/v1/query", params={"query": query.replace("$sensor", ".*")}
            )
            return response.raise_for_status().json()["data"]["result"]

        wait_until(
            lambda: query_series("count_over_time(tapcast_skill_ratio[1m]) > 2"), "three scrapes"
        )
        # A scrape that takes over a second fails, and hides every series until the next.
        for query in QUERIES:
            wait_until(partial(query_series, query), query)
        capture_output("promtool", "check", "metrics", input=demo.http.get("/metrics").text)
        groups = prometheus.get("/api/v1/rules").json()["data"]["groups"]
        assert sum(len(group["rules"]) for group in groups) == len(RULES)

        # Some series exist only once something has gone wrong, so a misspelt one could hide.
        demo.http.post(f"{FURNACE}/lab-results", json={"id": 1, "values": {"si": "n/a"}})
        demo.http.put("/v1/sensors/new", json={"inputs": ["a"], "targets": ["b"]})
        wait_until(
            lambda: query_series('tapcast_prediction_reasons{sensor="new"}'), "the new sensor"
        )
        texts = [*QUERIES, *(rule["expr"] for rule in RULES), json.dumps(DASHBOARD["templating"])]
        names = set(re.findall(r"tapcast_\w+", " ".join(texts)))
        # The demo has no receiver; tests/alarms looks for that series.
        names.remove("tapcast_notices_waiting")
        for name in names:
            wait_until(partial(query_series, name), name)
        assert not query_series("tapcast_notices_waiting")
