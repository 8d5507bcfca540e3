"""Manual entry of lab results, including typing errors."""

import pytest
from playwright.sync_api import expect

from tapcast.simulator import STACK
from tests.web.page_actions import (
    click_button,
    confirm_with_author,
    enter_result,
    expect_no_english,
    fill_time,
)
from tests.web.plant import format_local_time

pytestmark = pytest.mark.slow

RAW_NUMBERS = {
    "0,53": [0.53],
    "0,530": [0.53],
    "1250。5": [1250.5],
    "１２５０．５": [1250.5],
    "−0，5": [-0.5],
    "1,250.5": [1250.5],
    "1.250,5": [1250.5],
    "1 250,5": [1250.5],
    "1.250": [1.25],
    "1,250": [1.25, 1250],
    "0.53 %": [0.53],
    "5e-3": [0.005],
    **{text: [] for text in ["0.5.3", "0 53", "<0.01", "0x10", "O.53", "1e999", "1,2,3", "-", "%"]},
}


def test_numbers_are_read_as_they_were_typed(server, visit):
    read = """async texts => {
        const { parseNumberCandidates } = await import("./static/js/number-parser.js");
        return Object.fromEntries(texts.map(text => [text, parseNumberCandidates(text, "%")]));
    }"""
    assert visit(server.url).evaluate(read, list(RAW_NUMBERS)) == RAW_NUMBERS


def test_a_censored_result_is_saved_and_shown_with_its_qualifier(plant, visit):
    furnace = plant(future_steps=1)
    furnace.send_sample_reading("T7")
    page = visit(furnace.url)
    enter_result(page, "＞ 2,5", number="T7")
    click_button(page.get_by_role("dialog"), "Save it anyway")
    expect(page.locator("#lab-outcome")).to_contain_text("si >2.5 %")
    expect(page.locator("#results")).to_contain_text(">2.5")
    enter_result(page, ">2.5", number="T7")
    expect(page.locator("#lab-outcome")).to_contain_text("Already saved")
    assert [item["qualifier"] for item in furnace.list_active_results(id="T7")] == [">"]


def test_stored_value_is_echoed_and_an_outlier_needs_confirmation(plant, visit):
    furnace = plant(future_steps=1)
    predicted = furnace.send_sample_reading("T7")
    plausible_text = f"{predicted['targets']['si']['value']:.2f}"
    page = visit(furnace.url)
    outcome, dialog = page.locator("#lab-outcome"), page.get_by_role("dialog")

    for raw_text, number, message in [
        (plausible_text, "", "Give the time of the sample"),
        ("0..5", "T7", "si: 0..5 is not a number"),
        ("1,250", "T7", "could be 1.25 or 1250"),
        ("53", "T7", "outside its valid range, 0 … 3"),
    ]:
        enter_result(page, raw_text, number=number)
        expect(outcome).to_contain_text(message)
    enter_result(page, "2.5", number="T7")
    expect(dialog).to_contain_text("You typed si 2.5 %. The prediction is 0.")
    page.keyboard.press("Enter")
    expect(outcome).to_contain_text("Nothing was saved")
    assert furnace.list_active_results(id="T7") == []

    enter_result(page, plausible_text.replace(".", ","), number="T7")
    sample = f"number T7, sampled {format_local_time(predicted['time'])} (Asia/Shanghai)"
    expect(outcome).to_contain_text(f"Saved in bf1:si {float(plausible_text)} %, {sample}")
    assert [(item["time"], item["value"]) for item in furnace.list_active_results(id="T7")] == [
        (predicted["time"], float(plausible_text))
    ]

    click_button(outcome, "Correct")
    page.get_by_label("si (%)").fill("2.5")
    click_button(page, "Save result")
    click_button(dialog, "Save it anyway")
    expect(outcome).to_contain_text(f"Corrected in bf1:si 2.5 %, {sample}")
    expect(page.locator("#results tr", has_text="T7")).to_contain_text("2.5")


def test_overwriting_or_duplicating_a_result_needs_confirmation(plant, visit):
    furnace = plant(future_steps=1)
    predicted = furnace.send_sample_reading("T7")
    first, second, third, fourth = (
        round(predicted["targets"]["si"]["value"] + n / 1000, 3) for n in range(4)
    )
    page = visit(furnace.url)
    outcome, dialog = page.locator("#lab-outcome"), page.get_by_role("dialog")

    def read_stored():
        return {
            item["id"]: item["value"]
            for item in furnace.list_active_results(**{"from": predicted["time"]})
        }

    enter_result(page, str(first), number="T7")
    expect(outcome).to_contain_text("Saved in")
    enter_result(page, str(first), time=format_local_time(predicted["time"])[:-2] + "20")
    expect(outcome).to_contain_text(f"Already saved in bf1:si {first} %, number T7")
    enter_result(page, str(second), number="T7")
    expect(dialog).to_contain_text(f"Stored: si {first} %, number T7")
    click_button(dialog, "Cancel")
    expect(outcome).to_contain_text("Nothing was saved")
    assert read_stored() == {"T7": first}

    enter_result(page, str(second), time=format_local_time(predicted["time"]))
    click_button(dialog, "Replace it")
    expect(outcome).to_contain_text("Corrected in")
    assert read_stored() == {"T7": second}
    enter_result(page, str(third), number="T7")
    click_button(dialog, "Add as another sample")
    expect(outcome).to_contain_text("number T7 (2)")
    enter_result(page, str(fourth), time=format_local_time(predicted["time"]))
    click_button(dialog, "Add as another sample")
    expect(outcome).to_contain_text(f"si {fourth} %, sampled")
    assert read_stored() == {"T7": second, "T7 (2)": third, None: fourth}

    unnumbered = page.locator("#results tbody tr", has_not_text="T7").first
    expect(unnumbered).to_contain_text(str(fourth))  # an older sample until the next poll
    click_button(unnumbered, "Withdraw")
    confirm_with_author(page, "Withdraw")
    expect(page.locator("#results-outcome")).to_contain_text(f"Withdrawn from bf1: si {fourth} %")
    assert read_stored() == {"T7": second, "T7 (2)": third}


def test_any_result_is_found_moved_and_withdrawn_alone(plant, visit):
    stack = plant("stack", kind=STACK, history_steps=800)
    old = stack.list_active_results(limit=20)[10]
    both = {item["target"]: item["value"] for item in stack.list_active_results(id=old["id"])}
    stack.post("lab-results", {"time": "2020-03-01T16:30:00Z", "values": {"nox": 41.5}})
    stack.post("lab-results", {"id": "no such tap", "values": {"so2": 21.5, "nox": 42.5}})
    page = visit(stack.url)
    filter_form, rows = page.locator("#find-results"), page.locator("#results tbody tr")
    outcome = page.locator("#results-outcome")

    waiting = rows.filter(has_text="no such tap")
    expect(waiting).to_contain_text(["Waiting for readings 21.5", "Waiting for readings 42.5"])
    click_button(waiting.filter(has_text="nox"), "Withdraw")
    confirm_with_author(page, "Withdraw")
    expect(waiting).to_contain_text(["21.5"])
    expect(waiting).to_have_count(1)

    click_button(page, "Next page")
    expect(rows.first).to_contain_text(stack.list_active_results(order="desc")[50]["id"])
    filter_form.get_by_label("Number").fill(old["id"])
    expect(rows).to_have_count(2)
    click_button(rows.filter(has_text="nox"), "Withdraw")
    expect(page.get_by_role("dialog")).to_contain_text(f"sampled {format_local_time(old['time'])}")
    confirm_with_author(page, "Withdraw")
    expect(outcome).to_contain_text(f"number {old['id']}")
    assert {item["target"]: item["value"] for item in stack.list_active_results(id=old["id"])} == {
        "so2": both["so2"]
    }
    click_button(rows.filter(has_text="nox"), "Restore")
    click_button(page, "Save result")
    expect(page.locator("#lab-outcome")).to_contain_text("Corrected in")
    assert len(stack.list_active_results(id=old["id"])) == 2

    filter_form.get_by_label("Number").fill("")
    filter_form.get_by_label("Day").fill("2020-03-02")  # in the sensor's time zone
    expect(rows).to_contain_text(["2020-03-02 00:30"])
    click_button(rows, "Correct")
    right = stack.get("prediction")
    value = round(right["targets"]["nox"]["value"], 1)
    fill_time(page.locator("#lab-time"), format_local_time(right["time"]))
    page.get_by_label("nox (mg/m³)").fill(str(value))
    click_button(page, "Save result")
    expect(rows).to_contain_text(["Withdrawn"])
    assert [item["value"] for item in stack.list_active_results(id="")] == [value]


def test_clock_changes_and_errors_are_translated_to_chinese(plant, visit):
    zone = "Europe/Berlin"
    furnace = plant(history_steps=1, timezone=zone)
    page = visit(furnace.url, locale="zh-CN")
    outcome = page.locator("#lab-outcome")
    for value, time, message in [
        ("0。5。", "2024-05-01 08:00:00", "不是数字"),
        ("0.5", "2024-03-31 02:30:00", "没有 2024-03-31 02:30 这个时刻"),
        ("0.5", "2150-01-01 08:00:00", "时间超前"),
    ]:
        enter_result(page, value, time=time)
        expect(outcome).to_contain_text(message)
        expect_no_english(outcome, zone)
    enter_result(page, "0。5", time="2024-10-27 02:30:00")
    click_button(page.get_by_role("dialog"), "之后")
    expect(outcome).to_contain_text("已保存到 bf1")
    assert [item["time"] for item in furnace.list_active_results()] == ["2024-10-27T01:30:00Z"]

    click_button(outcome, "撤回")
    furnace.http.delete(furnace.path)
    confirm_with_author(page, "撤回")
    expect(outcome).to_contain_text("未找到")
    expect_no_english(outcome)
    expect_no_english(page.get_by_role("alert"))


def test_reused_id_keeps_the_old_sample_and_a_gross_value_is_marked(plant, visit):
    furnace = plant(history_steps=1400, targets={"si": {}})
    (old,) = furnace.list_active_results(limit=1)
    latest = furnace.list_active_results(order="desc")[0]
    furnace.post("lab-results", {"id": latest["id"], "time": latest["time"], "values": {"si": 53}})
    value = round(furnace.get("prediction")["targets"]["si"]["value"], 3)
    page = visit(furnace.url)
    rows = page.locator("#results tbody tr")
    expect(rows.filter(has_text=latest["id"])).to_contain_text("Outlier, not learnt 53")
    enter_result(page, str(value), number=old["id"])
    expect(page.get_by_role("dialog")).to_contain_text(f"sampled {format_local_time(old['time'])}")
    click_button(page.get_by_role("dialog"), "Add as another sample")
    expect(page.locator("#lab-outcome")).to_contain_text("No readings match it yet")
    click_button(rows.filter(has_text=old["id"]), "Correct")
    page.get_by_label("si", exact=True).fill(f"{value:.3f}1")
    click_button(page, "Save result")
    expect(page.locator("#lab-outcome")).to_contain_text(f"Corrected in bf1:si {value:.3f}1")
    assert furnace.list_active_results(id=old["id"]) == [old]


@pytest.mark.parametrize("number", ["..", "."])
def test_id_that_is_a_dot_segment_is_withdrawn_individually(plant, visit, number):
    furnace = plant(history_steps=200)
    furnace.post("lab-results", [{"id": item, "values": {"si": 0.5}} for item in (number, "other")])
    page = visit(furnace.url)
    waiting = page.locator("#results tbody tr").filter(has_text="Waiting for readings")
    expect(waiting).to_have_count(2)
    click_button(waiting.filter(has_not_text="other"), "Withdraw")
    with page.expect_response(
        lambda response: response.request.method == "DELETE" and response.status != 307
    ):
        confirm_with_author(page, "Withdraw")
    sensor = furnace.http.get(furnace.path).raise_for_status().json()
    assert [item["id"] for item in sensor["waiting"]] == ["other"]
