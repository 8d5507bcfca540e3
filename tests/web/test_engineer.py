"""The engineer's page: the challenger, version rollback, and exclusions."""

import pytest
from playwright.sync_api import expect

from tests.web.page_actions import click_button, confirm_with_author, fill_time, request_poll
from tests.web.plant import format_local_time

pytestmark = pytest.mark.slow


def test_challenger_is_started_scored_promoted_and_rolled_back(plant, visit):
    furnace = plant(future_steps=90)
    page = visit(f"{furnace.url}/engineer")
    panel, versions = page.locator("#challenger"), page.locator("#versions")
    expect(page.locator("#spec")).to_contain_text('"window": 1000')
    page.get_by_label("keys that differ").fill("{window: 6}")
    click_button(page, "Start a challenger")
    expect(page.locator("#challenger-outcome")).to_have_text("That is not JSON.")
    page.get_by_label("keys that differ").fill('{"window": 6}')
    click_button(page, "Start a challenger")
    confirm_with_author(page, "Start")
    expect(panel).to_contain_text("window: 1000 → 6")
    expect(panel).to_contain_text("Too few results for a verdict")

    furnace.run_live(90)
    paired = furnace.get("challenger")["targets"]["si"]
    before = furnace.get("prediction")
    request_poll(page)
    cells = panel.locator("td")
    expect(cells.nth(1)).to_have_text(str(paired["pairs"]))
    for cell, role in [(2, "live"), (3, "challenger")]:
        assert abs(float(cells.nth(cell).inner_text()) - paired[role]["rmse"]) < 1e-4
    expect(cells.first).to_contain_text(f"{abs(paired['gain']['value']):.0%}")

    click_button(panel, "Promote")
    expect(page.get_by_role("dialog")).to_contain_text("the live model")
    confirm_with_author(page, "Promote", name="")  # a name is needed
    confirm_with_author(page, "Promote", note="a trial")
    expect(panel).to_have_text("There is no challenger.")
    expect(versions.locator("tr", has_text="Live").last).to_contain_text("Li Wei: a trial")
    assert furnace.get()["spec"]["window"] == 6

    click_button(versions.locator("tr", has_text=before["model_version"]), "Return to it")
    expect(page.get_by_role("dialog")).to_contain_text("window: 6 → 1000")
    confirm_with_author(page, "Return to it")
    expect(page.locator("#versions-outcome")).to_contain_text("is live")
    after = furnace.get("prediction")
    assert abs(after["targets"]["si"]["value"] - before["targets"]["si"]["value"]) < 1e-6


def test_challenger_replaced_during_the_dialog_is_not_promoted(server, plant, visit):
    furnace = plant()
    path = furnace.path
    server.http.put(f"{path}/challenger", json={"window": 30}).raise_for_status()
    page = visit(f"{furnace.url}/engineer")
    click_button(page.locator("#challenger"), "Promote")
    server.http.put(f"{path}/challenger", json={"window": 20}).raise_for_status()
    request_poll(page)
    expect(page.locator("#challenger")).to_contain_text("window: 1000 → 20")
    confirm_with_author(page, "Promote")
    expect(page.locator("#challenger-outcome")).to_contain_text("someone else has changed this")
    assert furnace.get()["spec"]["window"] == 1000


def test_result_corrected_during_its_correction_is_not_overwritten(plant, visit):
    furnace = plant()
    [result] = furnace.list_active_results(order="desc", limit=1)
    page = visit(furnace.url)
    click_button(page.locator("#results tbody tr").first, "Correct")
    concurrent_value = result["value"] + 0.001
    item = {"time": result["time"], "id": result["id"], "values": {"si": concurrent_value}}
    furnace.post("lab-results", item)
    page.locator("#lab-save").click()
    expect(page.locator("#lab-outcome")).to_contain_text("someone else has changed this")
    assert furnace.list_active_results(order="desc", limit=1)[0]["value"] == concurrent_value


def test_an_exclusion_is_marked_on_the_trend_until_it_is_lifted(plant, visit):
    furnace = plant()
    last, first = (item["time"] for item in furnace.list_active_results(order="desc", limit=4)[::3])
    page = visit(f"{furnace.url}/engineer")
    form = page.locator("#exclude")
    form.get_by_label("Do not learn from").select_option("coal_rate")
    fill_time(form.locator("[name=from]"), format_local_time(last))
    fill_time(form.locator("[name=to]"), format_local_time(first))
    click_button(form, "Exclude")
    expect(page.locator("#exclude-outcome")).to_contain_text("must be after its start")
    fill_time(form.locator("[name=from]"), format_local_time(first))
    fill_time(form.locator("[name=to]"), format_local_time(last))
    click_button(form, "Exclude")
    confirm_with_author(page, "Exclude", note="feeder fault")
    expect(page.locator("#trend")).to_contain_text("Excluded: coal_rate")
    (active,) = furnace.get()["exclusions"]
    assert (active["from"], active["to"], active["note"]) == (first, last, "feeder fault")

    click_button(page.locator("#exclusions"), "Lift")
    confirm_with_author(page, "Lift")
    expect(page.locator("#trend")).not_to_contain_text("Excluded")
    assert furnace.get("changes", order="desc")["items"][0]["by"] == "Li Wei"
