"""The trend chart draws only issued predictions, each at its `for_time`."""

import csv
from datetime import datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.support.server import wait_until
from tests.web.page_actions import click_button, request_poll, wait_for_trace
from tests.web.plant import format_local_time

pytestmark = pytest.mark.slow


def read_issued_values(furnace):
    items = furnace.get("history", limit=10_000)["items"]
    predictions = {item["for_time"]: item["targets"].get("si") for item in items}
    return {format_local_time(time): item["value"] for time, item in predictions.items() if item}


def read_trace_points(drawn):
    pairs = zip(drawn["x"], drawn["y"], strict=True)
    return {x[:19].replace("T", " "): y for x, y in pairs if y is not None}


def test_an_outage_is_a_gap_and_an_earlier_week_has_its_real_predictions(plant, visit):
    furnace = plant(future_steps=1100)
    furnace.run_live(30)
    furnace.simulation.advance(1015)  # a week with no data
    furnace.run_live(20)
    furnace.simulation.advance(15)  # 2.5 hours
    furnace.run_live(20)
    wait_until(lambda: not furnace.get("")["tuning"], "the replay of the loaded history")
    page = visit(furnace.url)
    issued = read_issued_values(furnace)

    today = wait_for_trace(page, "Prediction")
    assert read_trace_points(today).items() <= issued.items()
    times = [datetime.fromisoformat(x) for x in today["x"]]
    steps = zip(times, times[1:], today["y"], today["y"][1:], strict=False)
    lengths = [end - start for start, end, *ends in steps if None not in ends]
    assert len(lengths) > 30
    assert max(lengths) == timedelta(minutes=10)

    click_button(page, "7 days")
    expect(page.get_by_role("button", name="7 days")).to_have_attribute("aria-pressed", "true")
    click_button(page, "Earlier")
    expect(page.locator("#trend-note")).to_contain_text("Not live")
    # The note may change before the chart does.
    earlier = read_trace_points(
        wait_for_trace(page, "Prediction", f"trace.x.at(-1) < '{today['x'][-1]}'")
    )
    assert len(earlier) >= 30
    assert earlier.items() <= issued.items()
    assert max(earlier) < min(read_trace_points(today))

    click_button(page, "Back to live")
    click_button(page, "30 days")
    count = len(furnace.list_active_results())
    wait_for_trace(page, "Lab result", f"trace.x.length > {count - 10}")
    latest = furnace.list_active_results(order="desc")[0]
    furnace.post("lab-results", {"time": latest["time"], "id": latest["id"], "values": {"si": 2.9}})
    request_poll(page)
    wait_for_trace(
        page, "Suspect result", "trace.customdata.includes(2.9) && Math.max(...trace.y) < 1.5"
    )


def test_zooming_loads_every_point(plant, visit):
    furnace = plant(history_steps=4000, window=20)
    readings = furnace.get("prediction")["time"]
    start = datetime.fromisoformat(readings) - timedelta(days=20)
    times = [(start + n * timedelta(minutes=10, seconds=1)).isoformat() for n in range(1, 1600)]
    furnace.post(
        "lab-results",
        [{"time": time, "values": {"si": 0.4 + n % 7 / 100}} for n, time in enumerate(times)],
    )
    page = visit(furnace.url)
    note = page.locator("#trend-note")
    click_button(page, "30 days")
    expect(note).to_contain_text("Only the highs and lows")
    box = page.locator("#trend .nsewdrag").bounding_box()
    left, middle = box["x"] + 0.4 * box["width"], box["y"] + box["height"] / 2
    page.mouse.move(left, middle)
    page.mouse.down()
    page.mouse.move(left + 0.05 * box["width"], middle, steps=3)
    page.mouse.up()
    expect(note).to_contain_text("Not live")
    expect(note).not_to_contain_text("Only the highs and lows")
    first, last = page.evaluate("document.querySelector('#trend').layout.xaxis.range")
    first, last = (item.replace("T", " ") for item in (first, last))
    expected = [
        item
        for item in furnace.list_active_results(limit=10_000)
        if first < format_local_time(item["time"]) < last
    ]
    drawn = read_trace_points(wait_for_trace(page, "Lab result"))
    assert len(expected) > 150
    assert {format_local_time(item["time"]) for item in expected if not item["suspect"]} <= set(
        drawn
    )
    page.clock.set_fixed_time(datetime.now())  # Plotly needs both clicks within 300 ms
    page.mouse.dblclick(left, middle)
    expect(note).to_contain_text("Only the highs and lows")


def test_downloads_are_in_the_sensor_time_zone_with_distinct_filenames(plant, visit):
    furnace = plant(future_steps=200)
    furnace.run_live(200)
    day = format_local_time(furnace.get("prediction")["time"])[:10]
    day = str(datetime.fromisoformat(day).date() - timedelta(days=1))
    page = visit(f"{furnace.url}/reports")
    page.get_by_label("First day").fill(day)
    page.get_by_label("Last day").fill("2020-01-01")
    click_button(page, "Hourly means (CSV)")
    expect(page.locator("#download-outcome")).to_contain_text("The first day is after the last")

    page.get_by_label("Last day").fill(day)
    files = {}
    for button in ("Predictions and results (CSV)", "Hourly means (CSV)"):
        with page.expect_download() as download:
            click_button(page, button)
        rows = csv.DictReader(download.value.path().read_text().splitlines())
        files[download.value.suggested_filename] = [row["time"] for row in rows]
    assert files.pop(f"bf1_hourly-means_{day}_{day}.csv") == [
        f"{day}T{hour:02}:00:00+08:00" for hour in range(24)
    ]
    times = files[f"bf1_predictions_{day}_{day}.csv"]
    assert {(time[:10], time[19:]) for time in times} == {(day, "+08:00")}
