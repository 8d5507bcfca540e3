"""User actions and assertions shared by the page tests."""

import re

from playwright.sync_api import expect

PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}
FULL_HD = {"viewport": {"width": 1920, "height": 1080}}


def click_button(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def enter_result(page, value, *, number="", time="", target="si"):
    """Fill in the lab form and save it. `time` has the form "2026-03-01 16:00:00"."""
    page.locator(f"#lab-values [data-name={target}]").fill(value)
    page.locator("#lab-id").fill(number)
    fill_time(page.locator("#lab-time"), time)
    page.locator("#lab-save").click()


def fill_time(field, time):
    # Chromium takes a time only in its shortest form.
    field.fill(re.sub(r"(:\d\d):00$", r"\1", time.replace(" ", "T")))


def confirm_with_author(page, button, name="Li Wei", note=""):
    dialog = page.get_by_role("dialog")
    dialog.locator("[name=by]").fill(name)
    dialog.locator("[name=note]").fill(note)
    click_button(dialog, button)


def wait_for_trace(page, name, condition="true", chart="#trend"):
    """Return the first trace called `name`, once the JavaScript `condition` on `trace` is true."""
    script = f"""name => document.querySelector("{chart}").data
        ?.find(trace => trace.name === name && ({condition}))"""
    return page.wait_for_function(script, arg=name, polling=100).json_value()


def request_poll(page):
    """Trigger the page's next poll immediately."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def has_no_horizontal_overflow(page):
    return page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]


def expect_no_english(locator, *names):
    """Assert that `locator` has Chinese text, and no English words other than `names`."""
    expect(locator).to_contain_text(re.compile("[一-鿿]"))
    text = locator.inner_text()
    for name in names:
        text = text.replace(name, "")
    assert re.findall("[A-Za-z]{3,}", text) == []
