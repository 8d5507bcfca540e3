import csv
import io

import pytest

from tests.support.api import (
    assert_problem,
    format_row_time,
    make_inputs,
    make_lab_result,
    make_reading,
)


def read_all_pages(http, path, **query):
    items = []
    while True:
        page = http.get(path, params=query).json()
        items += page["items"]
        if page["next"] is None:
            return items
        query["cursor"] = page["next"]


def read_csv_rows(response):
    assert response.headers["content-type"].startswith("text/csv")
    return list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"))))


@pytest.mark.slow
def test_a_prediction_stays_as_issued_with_the_results_that_followed(http, trained_path):
    issued = http.post(f"{trained_path}/readings", json=make_reading(30)).json()["prediction"]
    true = make_lab_result(30)["values"]["y"]
    late = [
        {"time": format_row_time(30.5), "values": {"y": true}},
        {"time": format_row_time(30.6), "values": {"y": 99}},
    ]
    http.post(f"{trained_path}/readings", json=make_reading(31))
    http.post(f"{trained_path}/lab-results", json=late)
    http.delete(f"{trained_path}/lab-results/{format_row_time(30.6)}")
    [item] = http.get(
        f"{trained_path}/history", params={"from": format_row_time(30), "to": format_row_time(31)}
    ).json()["items"]
    assert issued.items() <= item.items()
    assert item["source"] == "live"
    flags = [(entry["value"], entry["suspect"], entry["withdrawn"]) for entry in item["results"]]
    assert flags == [(true, False, False), (99, True, True)]
    assert item["results"][0]["predicted"]["value"] == issued["targets"]["y"]["value"]


def test_a_result_that_no_prediction_preceded_is_shown(http, create):
    path = create()
    http.post(f"{path}/lab-results", json=make_lab_result(0))
    [item] = http.get(f"{path}/history").json()["items"]
    assert (item["targets"], item["source"], item["results"][0]["predicted"]) == ({}, None, None)
    [row] = read_csv_rows(http.get(f"{path}/history", headers={"accept": "text/csv"}))
    assert (row["predicted"], float(row["actual"])) == ("", make_lab_result(0)["values"]["y"])


@pytest.mark.slow
@pytest.mark.parametrize("order", ["asc", "desc"])
def test_pages_of_any_size_hold_every_prediction_and_result_once(http, trained_path, order):
    twins = [make_lab_result(20.5) | {"id": name} for name in "pq"]
    http.post(
        f"{trained_path}/lab-results", json=[*twins, make_lab_result(-3), make_lab_result(25.5)]
    )
    results = read_all_pages(http, f"{trained_path}/lab-results", limit=7, order=order)
    assert len(results) == 34

    def get_sort_key(result):
        return result["time"], result["id"] or ""

    for limit in (1, 2, 7, 1000):
        items = read_all_pages(http, f"{trained_path}/history", limit=limit, order=order)
        times = [item["time"] for item in items if item["time"]]
        assert times == sorted(map(format_row_time, range(30)), reverse=order == "desc")
        actual = [result for item in items for result in item["results"]]
        assert sorted(actual, key=get_sort_key) == sorted(results, key=get_sort_key)


@pytest.mark.slow
def test_means_are_time_weighted_and_exclude_outages(http, trained_path):
    rows = [*range(30, 39), *range(54, 60)]  # nothing from 06:30 to 09:00
    predicted = {
        row: http.post(f"{trained_path}/readings", json=make_reading(row)).json()["prediction"][
            "targets"
        ]["y"]
        for row in rows
    }
    http.post(f"{trained_path}/lab-results", json=[make_lab_result(30), make_lab_result(31)])
    query = {"average": "1h", "from": format_row_time(31)}
    hours = read_all_pages(http, f"{trained_path}/history", **query)
    assert read_all_pages(http, f"{trained_path}/history", **query, limit=1) == hours
    assert (
        read_all_pages(http, f"{trained_path}/history", **query, to=format_row_time(37))
        == hours[:2]
    )
    assert [hour["time"] for hour in hours] == [
        format_row_time(row) for row in (30, 36, 42, 48, 54)
    ]
    means = [hour["targets"]["y"] for hour in hours]
    assert [mean["valid_share"] for mean in means] == [1, 0.5, 0, 0, 1]
    assert means[1]["value"] == pytest.approx(
        sum(predicted[row]["value"] for row in (36, 37, 38)) / 3
    )
    assert means[2]["value"] is None
    lab = [make_lab_result(row)["values"]["y"] for row in (30, 31)]
    assert (means[0]["lab_results"], means[0]["lab_mean"]) == (2, pytest.approx(sum(lab) / 2))
    shares = read_csv_rows(http.get(f"{trained_path}/history", params=query | {"format": "csv"}))
    assert [float(row["valid_share"]) for row in shares] == [1, 0.5, 0, 0, 1]


def test_daily_means_use_the_sensor_timezone(http, create):
    path = create(timezone="Asia/Shanghai")
    http.post(f"{path}/readings", json=make_reading(0))
    [day] = read_all_pages(http, f"{path}/history", average="1d")
    assert day["time"] == "2023-12-31T16:00:00Z"
    for start in ("2024-01-01T08:00:00", "2024-01-01T08:00:00+08:00"):
        assert len(http.get(f"{path}/history?from={start}").json()["items"]) == 1


def test_csv_escapes_formulas_in_user_text(http, create):
    path = create(targets=["=硅"])
    item = {"time": format_row_time(0), "id": '@A1,"\n', "values": make_inputs(0) | {"=硅": -1.5}}
    http.post(f"{path}/readings", json=item)
    response = http.get(f"{path}/history?format=csv")
    assert response.content.startswith(b"\xef\xbb\xbf")
    row = read_csv_rows(response)[-1]
    assert (row["target"], row["id"], row["actual"]) == ("'=硅", "'@A1,\"\n", "-1.5")


@pytest.mark.parametrize(
    "query", ["from=x", "to=2024-01-01T00:00:00", "average=1s", "cursor=zz", "limit=0", "format=x"]
)
def test_a_bad_parameter_is_named(http, create, query):
    assert assert_problem(http.get(f"{create()}/history?{query}"), 422).startswith(
        query.split("=")[0]
    )
