"""The displayed prediction, its forecast, what-if and explanation."""

import re

import pytest
from playwright.sync_api import expect

from tapcast.simulator import FURNACE
from tests.support.server import wait_until
from tests.web.page_actions import click_button, request_poll, wait_for_trace
from tests.web.plant import FIXED_MODEL, format_local_time

pytestmark = pytest.mark.slow

# Read all values in one script, since the decimals change when scores arrive.
_VALUES_AGREE = """() => {
    const text = (selector) => document.querySelector(selector)?.textContent;
    const now = text("#now .value");
    return text("#what-if-outcome td + td") === now && text("#explained").includes(`si ${now} %`);
}"""


def test_the_forecast_is_drawn_after_the_latest_reading_and_titled_by_horizon(plant, visit):
    furnace = plant(horizon=["0s", "1h", "4h"])
    forecast = furnace.get("prediction")["targets"]["si"]["forecast"]
    page = visit(furnace.url)
    expect(page.locator("#now h2")).to_have_text("Now")
    expect(page.locator(".forecast li")).to_contain_text(["In 1 h", "In 4 h"])
    displayed = page.locator(".forecast .value").last.inner_text()
    assert displayed == f"{forecast[2]['value']:.{len(displayed) - 2}f}"
    forecast_trace = wait_for_trace(page, "Forecast")
    assert forecast_trace["y"] == [item["value"] for item in forecast]
    assert forecast_trace["x"][2][:19].replace("T", " ") == format_local_time(
        forecast[2]["for_time"]
    )
    assert (
        page.evaluate("document.querySelector('#trend').layout.xaxis.range")[1]
        > forecast_trace["x"][2]
    )
    expect(page.locator("#trend")).to_contain_text("High limit 0.6")
    expect(page.locator("#what-if")).to_be_hidden()  # no input declares an effect

    furnace.put(horizon="4h")
    request_poll(page)
    expect(page.locator("#now h2")).to_have_text("In 4 h")


def test_readout_what_if_and_explanation_show_the_same_value(plant, visit):
    inputs = FURNACE.inputs | {"coal_rate": FURNACE.inputs["coal_rate"] | {"effect": {"si": "up"}}}
    running = {"input": "blast_flow", "above": 1000}
    furnace = plant(future_steps=3, inputs=inputs, running_when=running)
    predicted = furnace.send_sample_reading("T7")
    furnace.post("lab-results", {"id": "T7", "values": {"si": predicted["targets"]["si"]["upper"]}})
    page = visit(furnace.url)
    form, outcome = page.locator("#what-if"), page.locator("#what-if-outcome")
    expect(form.locator("label")).to_have_text(["coal_rate (t/h)"])
    form.get_by_label("coal_rate").fill("42,5")
    click_button(form, "Predict")

    def expect_values_agree():
        page.wait_for_function(_VALUES_AGREE, polling=100)
        before, after, change = outcome.locator("td").all_inner_texts()[1:4]
        assert (
            abs(float(after) - float(before) - float(change.replace("\N{MINUS SIGN}", "-"))) < 1e-9
        )

    expect_values_agree()
    furnace.send_sample_reading("T8")
    request_poll(page)
    expect(page.locator("#explained")).to_contain_text(
        format_local_time(furnace.get("prediction")["time"])[11:16]
    )
    expect_values_agree()

    (reading,), _ = furnace.simulation.advance(1)
    furnace.post("readings", reading | {"values": reading["values"] | {"blast_flow": 0}})
    request_poll(page)
    expect(page.locator("#now .status")).to_have_text("Do not use")
    expect(outcome).to_be_empty()
    expect(form.get_by_role("button", name="Predict")).to_be_disabled()


def test_unordered_sensor_shows_no_times_and_accepts_reference_samples(server, plant, visit):
    path = "/v1/sensors/colour"
    spec = {"inputs": ["red", "green"], "targets": ["ppm"], "ordered": False, "model": FIXED_MODEL}
    server.http.put(path, json=spec).raise_for_status()
    for row in range(1, 21):
        values = {"red": 200 - 4 * row + row % 3, "green": 90 + row * 7 % 20, "ppm": 7.5 * row}
        server.http.post(
            f"{path}/readings", json={"time": f"1970-01-01T00:00:{row:02}Z", "values": values}
        )
    wait_until(lambda: not server.http.get(path).json()["tuning"], "the standards' scores")
    page = visit(f"{server.url}/sensors/colour")
    drawn = wait_for_trace(page, "Prediction")
    expect(page.locator("#now")).to_contain_text("20 standards")
    last = page.locator("#results tbody tr").first.locator("td")
    reference_value, predicted = last.nth(1).inner_text(), last.nth(2).inner_text()
    assert (drawn["x"][0], round(drawn["y"][0], len(predicted.partition(".")[2]))) == (
        150,
        float(predicted),
    )
    assert "150" in reference_value
    assert not re.search(r"1970|\d\d:\d\d|ago", page.locator("main").inner_text())

    form = page.locator("#what-if")
    form.get_by_label("red").fill("160")
    click_button(form, "Predict")
    expect(form).to_contain_text("Give every input. Missing: green")
    form.get_by_label("green").fill("100")
    click_button(form, "Predict")
    assert 60 < float(form.locator(".value").inner_text()) < 95

    standard = page.locator("#lab-form")
    expect(standard.locator("h2")).to_have_text("Add a standard")
    standard.get_by_label("red", exact=True).fill("118")
    standard.get_by_label("green").fill("97")
    standard.get_by_label("ppm").fill("157,5")
    standard.get_by_label("number").fill("S21")
    click_button(standard, "Save result")
    expect(page.locator("#lab-outcome")).to_contain_text("ppm 157.5, number S21")
    expect(page.locator("#now")).to_contain_text("21 standards")
    assert server.http.get(path).json()["health"]["inputs"]["red"]["value"] == 118


def test_labels_formulas_and_a_what_if_against_a_declared_effect(plant, visit):
    coal = FURNACE.inputs["coal_rate"] | {"effect": {"si": "down"}}  # the simulator's goes up
    extra = {"taphole": {"category": True}, "coal_per_blast": {"formula": "coal_rate / blast_flow"}}
    furnace = plant(future_steps=1, inputs=FURNACE.inputs | {"coal_rate": coal} | extra)
    (reading,), _ = furnace.simulation.advance(1)
    furnace.post("readings", reading | {"values": reading["values"] | {"taphole": "North 2"}})
    page = visit(furnace.url)
    rows = page.locator("#inputs tr")
    expect(rows.filter(has_text="taphole")).to_contain_text("North 2")
    ratio = reading["values"]["coal_rate"] / reading["values"]["blast_flow"]
    expect(rows.filter(has_text="= coal_rate / blast_flow")).to_contain_text(f"{ratio:.5g}")

    form = page.locator("#what-if")
    form.get_by_label("coal_rate").fill(f"{reading['values']['coal_rate'] + 2:.1f}")
    click_button(form, "Predict")
    expect(form.locator(".reasons .bad").first).to_be_visible()
    expect(form.locator(".value")).to_have_text("–")
