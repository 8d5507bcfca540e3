"""Active alarms, on the overview and a sensor's pages, and their acknowledgement."""

import pytest
from playwright.sync_api import expect

from tests.support.server import wait_until
from tests.web.page_actions import click_button, confirm_with_author, request_poll
from tests.web.plant import format_local_time


@pytest.mark.slow
def test_an_alarm_is_shown_acknowledged_by_name_and_cleared(server, plant, visit):
    def list_active_alarms():
        return server.http.get("/v1/alarms?state=standing").json()["alarms"]

    plant("bf1")
    furnace = plant("bf2", future_steps=2, alarms={"on_delay": "0s"})
    message = furnace.send_sample_reading("T7")
    furnace.post("lab-results", {"id": "T7", "values": {"si": 0.62}})
    (alarm,) = wait_until(
        lambda: [item for item in list_active_alarms() if item["actual"]], "the alarm"
    )
    page = visit(server.url)
    alarms = page.locator("#alarms li", has_text="0.62")
    expect(alarms).to_contain_text(f"bf2 {alarm['message']}")
    expect(page.locator(".card h2")).to_have_text(["bf2", "bf1"])
    expect(page.locator("#tally .bad")).to_be_visible()
    click_button(alarms, "Acknowledge")
    confirm_with_author(page, "Acknowledge", note="coal cut")
    expect(alarms).to_contain_text("Acknowledged by Li Wei")
    (acknowledged,) = [item for item in list_active_alarms() if item["id"] == alarm["id"]]
    assert (acknowledged["acknowledged_by"], acknowledged["note"]) == ("Li Wei", "coal cut")

    page.goto(f"{furnace.url}/reports?lang=zh")
    expect(alarms).to_contain_text(f"{format_local_time(message['time'])[11:16]}")
    expect(alarms).to_contain_text("si 已高于上限 0.6")
    expect(page.locator("#past-alarms")).to_contain_text("未解除")
    value = message["targets"]["si"]["value"]
    furnace.post("lab-results", {"id": "T7", "values": {"si": value}})
    request_poll(page)
    expect(alarms).to_have_count(0)
    row = page.locator("#past-alarms tr", has_text="coal cut")
    expect(row).not_to_contain_text("未解除")
