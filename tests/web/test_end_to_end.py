"""The pages from end to end: on the demo, and on a real furnace's history in Redis."""

import csv
import re

import pytest
from playwright.sync_api import expect

from tests.support.data import require_real_data
from tests.support.demo import run_demo
from tests.support.server import run_tapcast, start_server, wait_until
from tests.support.stores import create_temporary_store
from tests.web.page_actions import (
    click_button,
    confirm_with_author,
    enter_result,
    expect_no_english,
    wait_for_trace,
)
from tests.web.plant import ZONE

pytestmark = pytest.mark.slow


# Started before the first test, so that its alarm is raised before the second.
@pytest.fixture(scope="module", autouse=True)
def demo():
    with run_demo() as server:
        yield server


def test_a_real_furnace_on_redis_in_chinese(tmp_path, visit):
    files = [
        require_real_data("cases/furnace-2023.csv"),
        "--lab",
        require_real_data("cases/furnace-2023-lab.csv"),
    ]
    with files[2].open(encoding="utf-8") as lab:
        assays = {row["time"]: float(row["SI"]) for row in csv.DictReader(lab)}
    options = ["--target", "SI", "--lab-delay", "1h", "--timezone", ZONE, "--window", "200"]
    with create_temporary_store("redis") as store, start_server(store.url) as server:
        process = run_tapcast("load", "高炉2", *files, *options, "--url", server.url)
        assert process.returncode == 0, process.stderr
        wait_until(lambda: not server.http.get("/v1/sensors/高炉2").json()["tuning"], "tuning")
        page = visit(f"{server.url}/sensors/高炉2", locale="zh-CN")
        expect(page.locator("#now .status")).to_have_text("不可用")  # its readings are years old
        wait_for_trace(page, "预测值", "trace.y.length > 30")
        drawn = wait_for_trace(page, "化验值")
        plotted_points = {
            x[:19].replace("T", " "): y for x, y in zip(drawn["x"], drawn["y"], strict=True)
        }
        assert plotted_points.items() <= assays.items()
        expect_no_english(page.locator("main"), ZONE)

        time = sorted(plotted_points)[5]
        enter_result(page, "4。5", time=time, target="SI")
        click_button(page.get_by_role("dialog"), "仍然保存")
        expect(page.get_by_role("dialog")).to_contain_text(f"SI {assays[time]}")
        click_button(page.get_by_role("dialog"), "替换")
        outcome = page.locator("#lab-outcome")
        expect(outcome).to_contain_text(f"SI 4.5，取样于 {time}")
        wait_for_trace(page, "可疑化验值", "trace.customdata.includes(4.5)")
        click_button(outcome, "撤回")
        confirm_with_author(page, "撤回", name="王芳")
        expect(outcome).to_contain_text("已从 高炉2 撤回")
        changes = server.http.get("/v1/sensors/高炉2/changes").json()["items"]
        (withdrawal,) = [item for item in changes if item["change"] == "lab result withdrawn"]
        assert (withdrawal["values"], withdrawal["by"]) == ({"SI": 4.5}, "王芳")

        page.get_by_role("link", name="报表").click()
        expect(page.locator("#shifts")).to_contain_text("03-30 06:00 – 14:00")
        expect_no_english(page.locator("#shifts"))
        page.get_by_role("link", name="工程师").click()
        expect(page.locator("#versions")).to_contain_text("在线")
        for panel in ("#scores", "#challenger", "#exclude"):
            expect_no_english(page.locator(panel), "RMSE")
        page.close()


def test_the_demo_shows_a_forecast_an_alarm_and_a_challenger(demo, visit):
    page = visit(demo.url)
    expect(page.locator(".spark")).to_have_count(3)
    card = page.locator(".card", has_text="simulated-furnace")
    expect(card).to_contain_text(re.compile(r"90% between 0\.\d+ and 0\.\d+"))
    expect(card).to_contain_text("Better than")
    value = card.locator(".value").first
    expect(value).not_to_have_text(value.inner_text())

    card.click()
    assert len(wait_for_trace(page, "Forecast")["y"]) == 3
    wait_for_trace(page, "Lab result", "trace.y.length > 10")
    expect(page.locator("#drivers tbody tr")).to_have_count(6)
    expect(page.locator("#similar tbody tr").first).to_be_visible()
    expect(page.locator("#what-if label")).to_have_count(2)

    page.get_by_role("link", name="Engineer").click()
    expect(page.locator("#challenger")).to_contain_text("the live model")
    expect(page.locator("#scores tbody tr")).to_have_count(3)
    wait_for_trace(page, "Prediction", "trace.y.length > 100", chart="#accuracy")

    page.get_by_role("link", name="Reports").click()
    expect(page.locator("#past-alarms")).to_contain_text("above its limit of 0.6")
