"""The period report, against figures worked out here from the history's CSV."""

import csv
import io
import json
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import groupby

import numpy as np
import pytest
from scipy import stats

from tapcast.audit.period_boundaries import make_shift_locator
from tapcast.audit.period_changes import summarize_changes
from tapcast.audit.records import to_row
from tapcast.client import Client
from tapcast.schema.audit import Record
from tapcast.schema.times import HOUR, MINUTE, format_time, parse_time
from tapcast.sensor.scoring.significance import classify_gain, compute_gain
from tapcast.store import open_store
from tapcast.store.base import LogEntry, LogPosition
from tests.support.api import make_inputs
from tests.support.server import run_tapcast, wait_until

PATH = "/v1/sensors/stack"
STEP = 10  # minutes
START = (datetime.now(UTC) - timedelta(hours=17)).replace(minute=0, second=0, microsecond=0)
MARKUP = "<img src=x onerror=alert(1)>"
SPEC = {
    "inputs": ["load", "fan"],
    "targets": {"so2": {"limit_high": 56, "limit_low": 43, "unit": "ppm", "tolerance": 1}},
    "running_when": {"input": "fan", "above": 1},
    "horizon": ["0s", "20min"],
}
ROWS = [row for row in range(90) if not 50 <= row < 58]  # with an outage


def format_row_time(row):
    return (START + timedelta(minutes=STEP * row)).isoformat().replace("+00:00", "Z")


PERIOD = {"from": format_row_time(2.5), "to": format_row_time(96)}


@pytest.fixture(scope="module")
def stack(server):
    """A simulated stack, fed live, with a stop, a gross result and a withdrawn one."""
    rng = np.random.default_rng(0)
    with Client(server.url, by="Wang") as client:
        client.put_sensor("stack", SPEC)
        for row in ROWS:
            load = 50 + 9 * np.sin(row / 3) + rng.normal()
            values = {"load": load, "fan": 0 if 70 <= row < 74 else 5 + rng.normal(0, 0.1)}
            client.send_readings("stack", [{"time": format_row_time(row), "values": values}])
            if row % 2 == 0:
                value = 900 if row == 40 else load + rng.normal(0, 0.5)
                result = {"time": format_row_time(row), "id": f"s{row}", "values": {"so2": value}}
                client.send_lab_results("stack", [result])
        client.withdraw("stack", "s30", note=MARKUP)
        client.put_sensor("stack", SPEC | {"window": 900}, note="shorter memory")
        yield client
        client.delete_sensor("stack")


def download(server, horizon="0s", **query):
    query |= {"format": "csv", "horizon": horizon}
    return list(csv.DictReader(io.StringIO(server.http.get(f"{PATH}/history", params=query).text)))


def get_column(rows, name):
    return np.array([float(row[name]) for row in rows])


def is_valid(row):
    return bool(row and row["predicted"] and row["status"] != "bad")


def list_rows_by_minute(rows):
    """Return the prediction row in effect in each minute from START, or None."""
    by_time = {row["time"]: row for row in rows if row["status"]}
    return [by_time.get(format_row_time(minute // STEP)) for minute in range(96 * STEP)]


def select_sampled_rows(rows):
    return [row for row in rows if PERIOD["from"] <= row["result_time"] < PERIOD["to"]]


def get_report(stack, **options):
    return stack.report("stack", *PERIOD.values(), **options)


@pytest.mark.slow
def test_availability_is_recomputed(server, stack):
    actual = get_report(stack)["targets"]["so2"]["availability"]
    effective_rows = list_rows_by_minute(download(server))[25:]
    down, uncertain = Counter(), Counter()
    for row in effective_rows:
        why = tuple(sorted(row["reasons"].split())) if row else ("no_prediction",)
        if not is_valid(row):
            down[why] += 60
        elif row["status"] == "uncertain":
            uncertain[why] += 60
    assert down["no_prediction",] == (8 + 6) * STEP * 60
    assert any("stopped" in why for why in down)
    for key, expected in {"downtime": down, "uncertain": uncertain}.items():
        assert {tuple(item["reasons"]): item["seconds"] for item in actual[key]} == expected
    assert actual["downtime_seconds"] == down.total()
    assert actual["share"] == pytest.approx(np.mean([is_valid(row) for row in effective_rows]))
    good = [is_valid(row) and row["status"] == "good" for row in effective_rows]
    assert actual["good_share"] == pytest.approx(np.mean(good))


def test_hourly_means_are_recomputed(server, stack):
    rows, hours = download(server), get_report(stack)["hours"]
    assert [hour["time"] for hour in hours] == [format_row_time(row) for row in range(0, 96, 6)]
    for hour_index, hour in enumerate(hours):
        effective_rows = list_rows_by_minute(rows)[60 * hour_index : 60 * hour_index + 60]
        stood, used = list(filter(None, effective_rows)), list(filter(is_valid, effective_rows))
        lab = [r for r in rows if r["actual"] and hour["time"] <= r["result_time"] < hour["until"]]
        codes = sorted({code for row in stood for code in row["reasons"].split()})

        def compute_mean(some, name):
            return pytest.approx(get_column(some, name).mean()) if some else None

        assert hour["targets"]["so2"] == {
            "value": compute_mean(used, "predicted"),
            "lower": compute_mean(used, "lower"),
            "upper": compute_mean(used, "upper"),
            "valid_share": round(len(used) / 60, 6),
            "good_share": round(sum(row["status"] == "good" for row in used) / 60, 6),
            "lab_mean": compute_mean(lab, "actual"),
            "lab_results": len(lab),
            "reasons": codes + ["no_prediction"] * (None in effective_rows),
            "model_versions": list(dict.fromkeys(row["model_version"] for row in stood)),
        }


def test_times_beyond_a_limit_are_recomputed(server, stack):
    rows, actual = download(server), get_report(stack)["targets"]["so2"]["beyond_limits"]

    def classify_side(text):
        return "high" if float(text) > 56 else "low" if float(text) < 43 else None

    expected = []
    for run_side, run in groupby(
        list_rows_by_minute(rows)[25:],
        lambda row: is_valid(row) and classify_side(row["predicted"]),
    ):
        if run_side:
            run = list(run)
            extreme = (max if run_side == "high" else min)(get_column(run, "predicted"))
            expected.append((run_side, run[0]["time"], 60 * len(run), extreme))
    keys = ("side", "time", "seconds", "extreme")
    assert [tuple(map(item.get, keys)) for item in actual["predicted"]["items"]] == expected
    assert actual["predicted"]["count"] == len(expected) > 2
    assert actual["predicted"]["seconds"] == sum(item[2] for item in expected)
    lab = [row for row in select_sampled_rows(rows) if row["actual"]]
    beyond = [row["result_id"] for row in lab if classify_side(row["actual"])]
    assert [item["id"] for item in actual["lab"]["items"]] == beyond
    assert (actual["lab"]["count"], actual["lab"]["results"]) == (len(beyond), len(lab))
    assert "s40" in beyond


@pytest.mark.parametrize(("horizon_index", "horizon"), list(enumerate(SPEC["horizon"])))
def test_accuracy_is_recomputed(server, stack, horizon_index, horizon):
    reported_accuracy = get_report(stack)["targets"]["so2"]["accuracy"][horizon_index]
    results = select_sampled_rows(download(server, horizon))
    rows = [row for row in results if row["scored"] == "1"]
    actual = get_column(rows, "actual")
    errors = get_column(rows, "predicted") - actual
    simple = {name: get_column(rows, name) - actual for name in rows[0] if "baseline_" in name}
    best = min(simple, key=lambda name: np.square(simple[name]).sum())
    assert reported_accuracy["scored"] == reported_accuracy["compared"] == len(rows) > 20
    assert reported_accuracy["replayed"] == sum(row["source"] == "replay" for row in rows)
    assert sum(reported_accuracy["left_out"].values()) == len(results) - len(rows)
    assert reported_accuracy["left_out"]["withdrawn"] == 1
    assert [
        reported_accuracy["scores"][key] for key in ("rmse", "mae", "bias", "hit_rate")
    ] == pytest.approx(
        [np.mean(errors**2) ** 0.5, abs(errors).mean(), errors.mean(), np.mean(abs(errors) <= 1)]
    )
    inside = (get_column(rows, "lower") <= actual) & (actual <= get_column(rows, "upper"))
    assert reported_accuracy["coverage"] == pytest.approx(inside.mean())
    assert reported_accuracy["baseline"]["name"] == best.split("_")[1]
    assert reported_accuracy["baseline"]["rmse"] == pytest.approx(np.mean(simple[best] ** 2) ** 0.5)
    lead = compute_gain(errors, simple[best])
    assert (reported_accuracy["gain"], reported_accuracy["verdict"]) == (
        pytest.approx(vars(lead)),
        classify_gain(lead),
    )


def test_the_audit_of_chosen_runs_is_recomputed(server, stack):
    ids = [f"s{row}" for row in (20, 22, 24, 26, 28, 32)]
    actual = get_report(stack, runs=[*ids[1:], format_row_time(20), format_row_time(22), "s30"])[
        "targets"
    ]["so2"]["audit"]
    rows = [row for row in download(server) if row["result_id"] in ids]
    reference, predicted = get_column(rows, "actual"), get_column(rows, "predicted")
    gaps = reference - predicted
    margin = stats.t.ppf(0.975, 5) * stats.sem(gaps)
    assert [run["id"] for run in actual["runs"] if run["left_out"]] == ["s30"]
    assert actual["statistics"] == pytest.approx(
        {
            "count": 6,
            "mean_reference": reference.mean(),
            "mean_difference": gaps.mean(),
            "deviation": gaps.std(ddof=1),
            "confidence": margin,
            "relative_accuracy": (abs(gaps.mean()) + margin) / reference.mean(),
            "reads_low": bool(gaps.mean() > margin),
            "f_ratio": predicted.var() / reference.var(),
            "f_critical": stats.f.ppf(0.95, 5, 5),
            "correlation": stats.pearsonr(reference, predicted)[0],
        }
    )


@pytest.mark.slow
def test_the_command_writes_changes_as_text(server, stack, tmp_path):
    file = tmp_path / "report.html"
    done = run_tapcast(
        "report",
        "stack",
        file,
        "--from",
        format_row_time(0),
        "--runs",
        "s20,s22,s24,s30",
        "--url",
        server.url,
    )
    assert done.returncode == 0, done.stderr
    page = file.read_text(encoding="utf-8").split("</main>")[0]
    assert MARKUP not in page
    for text in (
        "&lt;img src=x",
        "Wang",
        "shorter memory",
        "window: 1000 → 900",
        "certify nothing",
    ):
        assert text in page


def test_the_future_is_no_downtime_and_an_empty_period_is_all_downtime(server, stack, tmp_path):
    stack.save_report("stack", tmp_path / "r.json", format_row_time(0), format_row_time(1000))
    actual = json.loads((tmp_path / "r.json").read_bytes())
    assert actual["until"] == actual["made_at"]
    empty = stack.report("stack", format_row_time(-12), format_row_time(-6))["targets"]["so2"][
        "availability"
    ]
    assert empty["downtime"] == [{"reasons": ["no_prediction"], "seconds": 3600, "share": 1}]
    page = server.http.get(
        f"{PATH}/report", params={"from": format_row_time(-12), "to": format_row_time(-6)}
    ).text
    assert "data-chart=" not in page.split("</main>")[0]
    assert stack.report("stack")["time"] == format_row_time(0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (f"report?from={format_row_time(5)}&to={format_row_time(5)}", "before to"),
        (f"report?from={format_row_time(1000)}", "in the past"),
        ("report?from=2001-01-01T00:00Z", "at most 366 days"),
        ("report?runs=s20,s21", "'s21'"),
        ("history?origin=06:00", "needs average"),
        ("history?average=8h&origin=6am", "time of day"),
        ("history?average=7h&origin=06:00", "divide a day"),
    ],
)
def test_invalid_parameter_is_reported(server, stack, call, message):
    response = server.http.get(f"{PATH}/{call}")
    assert response.is_client_error
    assert message in response.json()["detail"]


def test_means_start_at_a_shifts_hour(server, stack):
    rows = download(server, average="8h", origin="06:00")
    assert {row["time"][11:16] for row in rows} <= {"06:00", "14:00", "22:00"}
    valid_minutes = sum(map(is_valid, list_rows_by_minute(download(server))))
    assert get_column(rows, "valid_share").sum() * 480 == pytest.approx(valid_minutes, abs=0.01)


@pytest.mark.parametrize(
    ("length", "time", "start", "end"),
    [
        (8 * HOUR, "2024-03-31T03:00Z", "2024-03-30T21:00:00Z", "2024-03-31T04:00:00Z"),
        (8 * HOUR, "2024-10-27T01:30Z", "2024-10-26T20:00:00Z", "2024-10-27T05:00:00Z"),
        (30 * MINUTE, "2024-03-31T00:45Z", "2024-03-31T00:30:00Z", "2024-03-31T01:00:00Z"),
        (30 * MINUTE, "2024-03-31T01:00Z", "2024-03-31T01:00:00Z", "2024-03-31T01:30:00Z"),
        (30 * MINUTE, "2024-10-27T01:10Z", "2024-10-27T00:30:00Z", "2024-10-27T02:00:00Z"),
    ],
)
def test_shifts_follow_daylight_saving_changes(length, time, start, end):
    around = make_shift_locator(length, 6 * HOUR, "Europe/Berlin")(parse_time(time))
    assert tuple(map(format_time, around)) == (start, end)


def test_scores_of_a_previous_horizon_are_excluded(server):
    spec = {"inputs": ["load"], "targets": ["so2"], "model": {"kind": "global"}}
    with Client(server.url) as client:
        client.put_sensor("moved", spec)
        for row in range(12):
            values = {"load": 50 + 9 * np.sin(row), "so2": 5 + np.sin(row)}
            client.send_readings("moved", [{"time": format_row_time(row), "values": values}])
        [before] = client.report("moved")["targets"]["so2"]["accuracy"]
        client.put_sensor("moved", spec | {"horizon": "30min"})
        [after] = client.report("moved")["targets"]["so2"]["accuracy"]
        client.delete_sensor("moved")
    assert before["scored"] > 0
    assert (after["horizon"], after["scored"]) == ("30min", 0)
    assert after["left_out"]["other_horizon"] == before["scored"]


def test_report_without_an_end_runs_until_now(stack):
    report = stack.report("stack")
    assert (report["time"], report["until"]) == (format_row_time(0), report["made_at"])
    assert "shorter memory" in [item["note"] for item in report["changes"]["items"]]


@pytest.mark.slow
def test_default_report_of_an_old_record_lists_a_promotion(http, trained_path):
    http.put(f"{trained_path}/challenger", json={"window": 20})
    http.post(f"{trained_path}/challenger/promote").raise_for_status()
    page = http.get(f"{trained_path}/report").text
    assert "challenger promoted" in page
    assert "The record ends at 2024-01-01 04:50" in page


@pytest.mark.slow
def test_loaded_history_is_labelled_and_is_never_valid_time(http, create):
    path = create(targets={"y": {"limit_high": 10}})
    inputs = [make_inputs(row) for row in range(60)]
    items = [
        {"time": format_row_time(row), "values": values | {"y": sum(values.values())}}
        for row, values in enumerate(inputs)
    ]
    http.post(f"{path}/readings", json=items)
    wait_until(lambda: http.get(path).json()["skill"]["y"]["scored"] > 50, "the replay")
    period = {"from": format_row_time(12), "to": format_row_time(48)}
    report = http.get(f"{path}/report", params=period | {"format": "json"}).json()
    target = report["targets"]["y"]
    assert target["availability"]["downtime"] == [
        {"reasons": ["replayed"], "seconds": 6 * 3600, "share": 1}
    ]
    assert target["beyond_limits"]["predicted"]["count"] == 0
    assert target["beyond_limits"]["lab"]["count"] > 0
    assert target["accuracy"][0]["replayed"] == 36
    assert "6 h 00 min of y is loaded history" in http.get(f"{path}/report", params=period).text

    def read_csv_columns(names, **query):
        text = http.get(f"{path}/history", params=period | {"format": "csv", **query}).text
        return {tuple(row[name] for name in names) for row in csv.DictReader(io.StringIO(text))}

    columns = "predicted", "valid_share", "good_share", "lab_results", "reasons"
    assert read_csv_columns(columns, average="1h") == {("", "0.0", "0.0", "6", "replayed")}
    assert read_csv_columns(("source", "reasons")) == {("replay", "replayed")}
    means = http.get(f"{path}/history", params=period | {"average": "1h"}).json()["items"]
    assert means == report["hours"]


def test_a_spec_is_compared_with_the_one_before_however_many_alarms_lie_between(tmp_path):
    def make_change_row(time, **body):
        return to_row(Record("change", time, "", {"at": format_time(time), **body}), time)

    rows = [
        make_change_row(1, change="spec", spec={"window": 500}),
        make_change_row(2, change="spec", spec={"window": 1000}),
        make_change_row(3, change="challenger started", spec={"window": 50}),
        *(make_change_row(time, change="alarm raised", alarm="a") for time in range(4, 2500)),
        make_change_row(3000, change="spec", spec={"window": 900}),
    ]
    start = LogPosition.create_initial()
    with closing(open_store(f"sqlite:///{tmp_path}/tapcast.db")) as store:
        store.append("stack", LogEntry(start, start.advance(), b""), rows, b"spec")
        actual = summarize_changes(store, "stack", 2900, 3100)
    assert [item.details for item in actual.items] == ["window: 1000 → 900"]
