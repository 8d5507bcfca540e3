import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.api import make_lab_result, make_reading
from tests.support.data import find_program

pytestmark = pytest.mark.slow


def read_metrics(http, **labels):
    """Return the samples that have `labels`, keyed by name and their other label values."""
    return {
        (sample.name, *(text for key, text in sample.labels.items() if key not in labels)): (
            sample.value
        )
        for family in text_string_to_metric_families(http.get("/metrics").text)
        for sample in family.samples
        if labels.items() <= sample.labels.items()
    }


def test_sensor_metrics_match_its_state_need_no_solve_and_end_on_deletion(http, trained_path):
    http.post(f"{trained_path}/lab-results", json=[make_lab_result(3), {"values": {"y": "x"}}])
    predicted = http.post(f"{trained_path}/readings", json=make_reading(30)).json()["prediction"][
        "targets"
    ]["y"]
    name, skill = trained_path.rpartition("/")[2], http.get(trained_path).json()["skill"]["y"]
    first, second = read_metrics(http, sensor=name), read_metrics(http, sensor=name)
    expected = {
        ("tapcast_items_total", "reading", "accepted"): 31,
        ("tapcast_items_total", "lab_result", "duplicate"): 1,
        ("tapcast_items_total", "lab_result", "rejected"): 1,
        ("tapcast_rejected_items_total", "lab_result", "bad_value"): 1,
        ("tapcast_prediction", "y"): predicted["value"],
        ("tapcast_prediction_upper", "y"): predicted["upper"],
        ("tapcast_prediction_status", "bad", "y"): 1,  # the readings are years old
        ("tapcast_rmse", "y"): skill["rmse"],
        ("tapcast_result_interval_seconds", "y"): 600,
    }
    assert {key: first[key] for key in expected} == expected
    assert first["tapcast_solves_total", "y"] == second["tapcast_solves_total", "y"] > 0
    http.delete(trained_path)
    assert not read_metrics(http, sensor=name)


def test_requests_cannot_increase_label_cardinality(http):
    def call(word):
        http.request(word.upper(), f"/{word}")
        http.get(f"/v1/sensors/{word}")

    call("first")
    http.get("/metrics")
    before = {key for key in read_metrics(http) if key[0].startswith("tapcast_http")}
    call("second")
    assert {key for key in read_metrics(http) if key[0].startswith("tapcast_http")} == before
    assert ("tapcast_http_requests_total", "GET", "/v1/sensors/{name}", "404") in before


def test_promtool_finds_no_fault(http, trained_path, create):
    odd = 'a"\\\n}硅'
    http.post(f"{create(targets=[odd])}/lab-results", json={"values": {odd: 1}})
    assert read_metrics(http, target=odd)
    assert read_metrics(http)[("tapcast_store_up",)] == 1
    command = [find_program("promtool"), "check", "metrics"]
    done = subprocess.run(command, input=http.get("/metrics").content, capture_output=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, b"")
