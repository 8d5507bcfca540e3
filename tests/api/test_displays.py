"""The calls behind the pages: finding results, checking typed ones, the trend, and local times."""

import csv

import pytest

from tests.support.api import assert_problem, format_row_time, make_lab_result, make_reading

pytestmark = pytest.mark.slow


def read_result_pages(http, path, **query):
    cursor = ""
    while cursor is not None:
        page = http.get(f"{path}/lab-results", params={**query, "cursor": cursor}).json()
        yield [item["value"] for item in page["items"]]
        cursor = page["next"]


@pytest.mark.parametrize("order", ["asc", "desc"])
def test_results_are_found_by_id_and_target_among_thousands(http, create, order):
    path = create(targets=["y", "z"])
    items = [
        {"time": format_row_time(row), "id": row % 500, "values": {"y": row, "z": -row}}
        for row in range(2100)
    ]
    http.post(f"{path}/lab-results", json=items).raise_for_status()
    pages = list(read_result_pages(http, path, id=7, target="y", limit=2, order=order))
    expected = sorted([7, 507, 1007, 1507, 2007], reverse=order == "desc")
    assert pages == [expected[:2], expected[2:4], expected[4:]]


def test_misdated_result_is_found_by_receipt_time(http, trained_path):
    http.post(
        f"{trained_path}/lab-results", json={"time": format_row_time(-9000), "values": {"y": 9.5}}
    )
    came = http.get(f"{trained_path}/lab-results").json()["items"][0]["received_at"]
    assert list(read_result_pages(http, trained_path, received_from=came, order="desc")) == [[9.5]]


def test_entry_check_reports_duplicates_and_outliers_without_storing(http, trained_path):
    def check(**item):
        response = http.post(f"{trained_path}/lab-results/check", json=item).json()
        return (
            response["time"],
            [entry["value"] for entry in response["stored"]],
            list(response["far"]),
        )

    right = make_lab_result(30)["values"]
    http.post(f"{trained_path}/readings", json=make_reading(30) | {"id": "tap"})
    assert check(id="tap", values=right) == (format_row_time(30), [], [])
    assert check(id="tap", values={"y": 100 * right["y"]}) == (format_row_time(30), [], ["y"])
    assert check(id="unknown", values={"y": 1000}) == (None, [], ["y"])
    assert check(**make_lab_result(20)) == (
        format_row_time(20),
        [make_lab_result(20)["values"]["y"]],
        [],
    )
    assert http.get(trained_path).json()["counts"]["lab_results"] == 30

    http.post(f"{trained_path}/lab-results", json={"id": "tap", "values": right})
    assert check(time=format_row_time(30.2), values=right)[1] == [right["y"]]
    assert check(time=format_row_time(30), id="another", values=right)[1] == []
    assert check(time=format_row_time(40), id="tap", values=right)[1] == [right["y"]]
    rejection = http.post(
        f"{trained_path}/lab-results/check", json={"id": 1, "values": {"y": "0,5"}}
    )
    assert "not a number" in assert_problem(rejection, 422)


def test_a_trend_is_of_real_predictions_and_breaks_at_an_outage(http, trained_path):
    for row in range(45, 60):
        http.post(f"{trained_path}/readings", json=make_reading(row))
    period = {"from": format_row_time(10), "to": format_row_time(100)}
    history = http.get(f"{trained_path}/history", params=period).json()["items"]
    issued = {
        item["for_time"]: item["targets"]["y"]["value"]
        for item in history
        if item["status"] != "bad"
    }
    whole = http.get(f"{trained_path}/trend", params=period).json()
    assert {entry["time"]: entry["value"] for entry in whole["predictions"]} == issued
    assert (len(whole["results"]), whole["thinned"], whole["stands_until"]) == (
        20,
        False,
        format_row_time(60),
    )

    downsampled = http.get(f"{trained_path}/trend", params=period | {"limit": 20}).json()
    points = {entry["time"]: entry["value"] for entry in downsampled["predictions"]}
    assert downsampled["thinned"]
    assert 4 < len(points) <= 20
    assert points.items() <= issued.items()
    assert {min(issued.values()), max(issued.values())} <= set(points.values())
    for trend in (whole, downsampled):
        _, resumed = [entry["time"] for entry in trend["predictions"] if not entry["joined"]]
        assert resumed == min(
            entry["time"] for entry in trend["predictions"] if entry["time"] > format_row_time(30)
        )
    assert "both are required" in assert_problem(http.get(f"{trained_path}/trend"), 422)


def test_a_csv_is_in_utc_unless_a_zone_is_asked_for(http, trained_path):
    def read_last_row(**query):
        text = http.get(f"{trained_path}/history", params={"format": "csv", **query}).text
        return list(csv.DictReader(text.splitlines()))[-1]

    assert read_last_row()["time"] == "2024-01-01T04:50:00Z"
    local = read_last_row(timezone="Asia/Shanghai")
    assert local["time"] == local["result_time"] == "2024-01-01T12:50:00+08:00"
    assert (
        read_last_row(timezone="Asia/Shanghai", average="1h")["until"]
        == "2024-01-01T13:00:00+08:00"
    )
    assert "IANA" in assert_problem(
        http.get(f"{trained_path}/history?format=csv&timezone=Asia"), 422
    )


def test_every_example_on_the_docs_page_is_accepted(http):
    document = http.get("/openapi.json").json()
    first = [tag["name"] for tag in document["tags"]]
    calls = [
        (operation["tags"][0], method, path.replace("{name}", "bf1"), body["example"])
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
        for body in operation.get("requestBody", {}).get("content", {}).values()
        if "example" in body
    ]
    calls.sort(key=lambda call: first.index(call[0]) if call[0] in first else len(first))
    assert len(calls) >= 9
    try:
        for _, method, path, example in calls:
            body = {"content" if isinstance(example, str) else "json": example}
            response = http.request(method, path, **body)
            assert response.is_success, (path, response.text)
            assert '"rejected":[{' not in response.text, (path, response.text)
        assert http.get("/v1/sensors/bf1").json()["counts"]["lab_results"] == 1
    finally:
        http.delete("/v1/sensors/bf1")
