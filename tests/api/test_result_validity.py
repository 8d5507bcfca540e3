"""Every view of the audit record follows the current validity of lab results."""

import csv
import io

import numpy as np
import pytest

from tests.support.api import FIXED_SPEC, format_row_time, make_lab_result, make_reading

PERIOD = {"from": format_row_time(0), "to": format_row_time(60)}
EXCLUSION = {"from": format_row_time(20), "to": format_row_time(22)}


def stream_rows(http, path, rows):
    for row in rows:
        http.post(f"{path}/readings", json=make_reading(row))
        http.post(f"{path}/lab-results", json=make_lab_result(row))


def promote_challenger(http, path):
    http.put(f"{path}/challenger", json={"window": 20}).raise_for_status()
    stream_rows(http, path, range(30, 33))
    http.post(f"{path}/challenger/promote").raise_for_status()


def roll_back_version(http, path):
    version = http.get(path).json()["model_version"]
    http.put(path, json=FIXED_SPEC | {"inputs": ["a"]}).raise_for_status()
    stream_rows(http, path, range(30, 33))
    http.post(f"{path}/models/{version}/activate").raise_for_status()


def list_results(http, path):
    return http.get(f"{path}/lab-results").json()["items"]


def assert_scored_rows(http, path, expected_rows):
    """Assert that all views score exactly `expected_rows`, with baselines from valid results."""
    scored = [item for item in list_results(http, path) if item["scored"]]
    expected_times = [format_row_time(row) for row in expected_rows]
    assert [item["time"] for item in scored] == expected_times
    values = [item["value"] for item in scored]
    assert [item["predicted"]["last"] for item in scored[1:]] == values[:-1]
    table = csv.DictReader(io.StringIO(http.get(f"{path}/history?format=csv").text))
    assert [row["result_time"] for row in table if row["scored"] == "1"] == expected_times
    versions = http.get(f"{path}/models").json()["items"]
    assert sum(version["skill"]["y"]["scored"] for version in versions) == len(scored)
    report = http.get(f"{path}/report", params=PERIOD | {"format": "json"}).json()
    accuracy = report["targets"]["y"]["accuracy"][0]
    errors = [item["predicted"]["value"] - item["value"] for item in scored]
    assert accuracy["scored"] == len(scored)
    assert accuracy["scores"]["rmse"] == pytest.approx(np.sqrt(np.mean(np.square(errors))))


@pytest.mark.slow
@pytest.mark.parametrize("replace_model", [promote_challenger, roll_back_version])
@pytest.mark.parametrize("is_excluded_first", [False, True])
def test_exclusion_reaches_earlier_models(http, trained_path, replace_model, is_excluded_first):
    if is_excluded_first:
        http.post(f"{trained_path}/exclusions", json=EXCLUSION)
    replace_model(http, trained_path)
    exclusion = http.post(f"{trained_path}/exclusions", json=EXCLUSION).json()
    assert_scored_rows(http, trained_path, [*range(5, 20), *range(23, 33)])
    http.delete(f"{trained_path}/exclusions/{exclusion['id']}").raise_for_status()
    assert_scored_rows(http, trained_path, range(5, 33))


@pytest.mark.slow
def test_valid_range_and_stops_reach_earlier_models(http, trained_path):
    promote_challenger(http, trained_path)
    http.put(trained_path, json=FIXED_SPEC | {"targets": {"y": {"valid_max": 11.5}}})
    in_range = [make_lab_result(row)["values"]["y"] <= 11.5 for row in range(33)]
    assert [not item["out_of_range"] for item in list_results(http, trained_path)] == in_range
    assert_scored_rows(http, trained_path, [row for row in range(5, 33) if in_range[row]])
    http.put(trained_path, json=FIXED_SPEC | {"running_when": {"input": "a", "above": 4.2}})
    running_rows = [row for row in range(5, 33) if make_reading(row)["values"]["a"] > 4.2]
    assert_scored_rows(http, trained_path, running_rows)


@pytest.mark.slow
@pytest.mark.parametrize("sample", [{"time": format_row_time(20)}, {"id": "pending"}])
@pytest.mark.parametrize("value", [10.5, ">10.5"])
def test_restored_result_is_listed_in_changes(http, trained_path, sample, value):
    item = sample | {"values": {"y": value}}
    http.post(f"{trained_path}/lab-results", json=item)
    http.delete(f"{trained_path}/lab-results/{next(iter(sample.values()))}").raise_for_status()
    for body in (item, item | {"force": True}, item | {"force": True}):
        http.post(f"{trained_path}/lab-results?by=ann", json=body)
    changes = http.get(f"{trained_path}/changes").json()["items"]
    [restored] = [change for change in changes if change["change"] == "lab result restored"]
    assert (item | {"by": "ann"}).items() <= restored.items()


@pytest.mark.slow
def test_trend_marks_a_gross_result_without_a_prediction(http, trained_path):
    http.post(
        f"{trained_path}/lab-results", json={"time": format_row_time(45), "values": {"y": 900}}
    )
    result = list_results(http, trained_path)[-1]
    assert (result["gross"], result["predicted"]) == (True, None)
    assert http.get(f"{trained_path}/trend", params=PERIOD).json()["results"][-1]["suspect"]
