"""Finding a sensor among many, and reading one on a phone."""

import re

import pytest
from playwright.sync_api import expect

from tapcast.simulator import FURNACE
from tests.web.page_actions import (
    FULL_HD,
    PHONE,
    click_button,
    has_no_horizontal_overflow,
    wait_for_trace,
)

pytestmark = pytest.mark.slow


def test_forty_sensors_fit_one_screen_sorted_by_severity(server, plant, visit):
    wide = {"si": {"unit": "%"}}
    sensors = {
        number: plant(f"bf{number}", history_steps=260, targets=wide) for number in range(1, 41)
    }
    sensors[38].put(targets={"si": {"unit": "%", "limit_high": 0.1}})
    sensors[9].put(running_when={"input": "blast_flow", "above": 7000})
    page = visit(server.url, **FULL_HD)
    names = page.locator(".tile h2")
    normal = [f"bf{number}" for number in range(1, 41) if number not in (9, 38)]
    expect(names).to_have_text(["bf9", "bf38", *normal])  # one poll may not load every sensor
    expect(page.locator(".tile").nth(1)).to_contain_text("Above the high limit")
    expect(page.locator(".tile").last).to_be_in_viewport(ratio=1)
    expect(page.locator("#tally .bad")).to_contain_text("of 40")

    page.get_by_label("Find").fill("bf3")
    expect(names).to_have_count(11)
    page.reload()
    expect(names).to_have_count(11)
    assert page.url.endswith("?find=bf3")


def test_a_phone_shows_the_full_name_every_value_and_a_link_to_the_form(plant, visit):
    name, tag = (
        "ironmaking-north-works.blast-furnace.no-2",
        "Plant.BF2.PLC04.HotBlast.TT4711.PV" * 2,
    )
    furnace = plant(name, future_steps=1, inputs=FURNACE.inputs | {tag: {"unit": "°C"}})
    (reading,), _ = furnace.simulation.advance(1)
    furnace.post(
        "readings",
        reading
        | {
            "values": reading["values"]
            | {tag: 1142.7, "coal_rate": None, "blast_temp": None, "permeability": None}
        },
    )
    page = visit(furnace.url, locale="zh-CN", **PHONE)
    expect(page.locator("#now")).to_contain_text("数据质量差：")
    wait_for_trace(page, "化验值")
    expect(page.locator("#inputs")).to_contain_text("1142.7")
    for table in ("#results", "#drivers"):
        expect(page.locator(f"{table} > *").first).to_be_visible()
    for selector in ("h1", "#inputs", "#results", "#drivers"):
        assert page.locator(selector).evaluate("node => node.scrollWidth <= node.clientWidth"), (
            selector
        )
    assert has_no_horizontal_overflow(page)
    page.get_by_role("link", name="录入结果").click()
    expect(page.locator("#lab-save")).to_be_in_viewport()
    click_button(page, "English")
    expect(page.locator("#now")).to_contain_text(re.compile("Bad quality|marked as bad"))
    for other in ("Reports", "Engineer"):
        page.get_by_role("link", name=other).click()
        expect(page.locator("#zone")).to_have_text("Times are in Asia/Shanghai")
        assert has_no_horizontal_overflow(page)
    for table in ("#versions", "#scores"):
        expect(page.locator(f"{table} td").first).to_be_visible()
        assert page.locator(table).evaluate("node => node.scrollWidth <= node.clientWidth"), table
    page.get_by_role("link", name="Enter result").click()
    expect(page.locator("#lab-save")).to_be_in_viewport()


def test_user_text_is_escaped_and_old_history_is_drawn(server, plant, visit):
    markup = "<script>document.title='run'</script><img src=x>"
    target, path = f"{markup} si", "/v1/sensors/高炉.1"
    spec = {
        "inputs": {markup: {"unit": markup}},
        "targets": {target: {"unit": markup}, "<b>s</b>": {}},
        "model": {"kind": "global", "penalty": 10, "sigma2": 4},
    }
    items = [
        {
            "time": f"2024-01-01T08:{row:02}:00Z",
            "id": f"<i>{row}</i>",
            "values": {markup: row % 7, target: row % 7 / 10, "<b>s</b>": row % 5},
        }
        for row in range(60)
    ]
    server.http.put(path, json=spec).raise_for_status()
    server.http.post(f"{path}/readings", json=[*items, {"values": {"<u>x</u>": 1}}])
    exclusion = {
        "input": markup,
        "from": items[50]["time"],
        "to": items[52]["time"],
        "note": markup,
    }
    server.http.post(f"{path}/exclusions", json=exclusion).raise_for_status()
    page = visit(server.url)
    injected = page.locator("main :is(script, img, b, i, u)")
    card = page.get_by_role("link", name="高炉.1")
    expect(card).to_contain_text(target)
    expect(card).to_contain_text("Do not use")
    expect(injected).to_have_count(0)
    card.click()
    for panel in ("#now", "#targets", "#inputs", "#lab-form", "#trend-note", "#trend"):
        expect(page.locator(panel)).to_contain_text(markup)
    expect(page.locator("#results")).to_contain_text("<i>59</i>")
    expect(page.locator("#trend-note")).to_contain_text("Old data")
    # A sensor with no `timezone` uses the browser's.
    assert max(wait_for_trace(page, "Lab result")["x"]) == "2024-01-01T03:59:00.000"
    expect(injected).to_have_count(0)
    page.get_by_role("link", name="Engineer").click()
    expect(page.locator("#rejected")).to_contain_text("<u>x</u>")
    expect(page.locator("#exclusions")).to_contain_text(markup)
    expect(injected).to_have_count(0)
    assert page.title() == "高炉.1 · Tapcast"


def test_an_example_on_the_docs_page_is_accepted_when_tried(server, plant, visit):
    furnace = plant(history_steps=1)  # tests/api/test_displays.py sends every example
    page = visit(f"{server.url}/docs")
    block = page.locator(".opblock[id*='-send_lab_results_v1']")
    block.locator(".opblock-summary-control").click()
    block.locator(".try-out__btn").click()
    block.locator("[data-param-name=name] input").fill("bf1")
    block.locator(".execute").click()
    expect(block.locator(".live-responses-table")).to_contain_text('"rejected": []')
    assert [item["values"] for item in furnace.get()["waiting"]] == [{"si": 0.46}]
