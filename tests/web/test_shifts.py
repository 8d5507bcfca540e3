"""Shift means and the period report."""

import pytest
from playwright.sync_api import expect

from tests.web.page_actions import click_button
from tests.web.plant import ZONE, format_local_time

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("zone", [ZONE, None])
def test_shifts_start_at_their_hour_in_the_page_time_zone(plant, visit, zone):
    furnace = plant(future_steps=120, timezone=zone)
    furnace.run_live(120)
    page = visit(f"{furnace.url}/reports", timezone_id="Asia/Kolkata")
    page.get_by_label("A shift starts at").fill("07:00")
    rows = page.locator("#shifts tbody tr")
    hours = ["07:00", "15:00", "23:00"]
    expect(rows.filter(has_text="07:00 – 15:00").first).to_be_visible()

    origin = "07:00" if zone else "01:30"
    last_complete = furnace.get("history", average="8h", origin=origin)["items"][-2]
    start, means = (
        format_local_time(last_complete["time"], zone or "Asia/Kolkata"),
        last_complete["targets"]["si"],
    )
    cells = rows.filter(has_text=f"{start[5:16]} –").locator("td").all_inner_texts()
    assert start[11:16] in hours
    assert float(cells[1]) == pytest.approx(means["value"], abs=0.005)
    assert float(cells[2]) == pytest.approx(means["lab_mean"], abs=0.005)
    assert cells[3:5] == [str(means["lab_results"]), "100%"]


def test_the_period_report_is_downloaded_for_the_chosen_day(plant, visit):
    furnace = plant(future_steps=30)
    furnace.run_live(30)
    day = format_local_time(furnace.get("prediction")["time"])[:10]
    page = visit(f"{furnace.url}/reports")
    page.get_by_label("First day").fill(day)
    with page.expect_download() as download:
        click_button(page, "Period report")
    assert download.value.suggested_filename == f"bf1_report_{day}_now.html"
    assert f"{day} 00:00" in download.value.path().read_text(encoding="utf-8")
