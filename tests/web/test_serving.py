"""How the pages are served: their files, tokens, and an unreachable server."""

import re

import pytest
from playwright.sync_api import expect
from plotly.offline import get_plotlyjs

from tests.support.server import start_server
from tests.web.page_actions import click_button, enter_result, request_poll
from tests.web.plant import Plant

TOKENS = {
    "TAPCAST_READ_TOKEN": "to-read",
    "TAPCAST_WRITE_TOKEN": "to-write",
    "TAPCAST_ADMIN_TOKEN": "to-rule",
}
READER = {"http_credentials": {"username": "anyone", "password": "to-read"}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with start_server(
        f"sqlite:///{tmp_path_factory.mktemp('store')}/tapcast.db", env=TOKENS
    ) as server:
        server.http.headers["Authorization"] = "Bearer to-rule"
        spec = {"inputs": ["coal_rate"], "targets": ["si"]}
        server.http.put("/v1/sensors/bf1", json=spec).raise_for_status()
        yield server


@pytest.mark.slow
def test_plotly_is_served_from_its_package_compressed_and_immutable(server):
    (name,) = re.findall(r"static/plotly-\w+\.js", server.http.get("/sensors/bf1").text)
    response = server.http.get(f"/{name}")
    assert response.text == get_plotlyjs()
    assert response.num_bytes_downloaded < len(response.content) / 2
    assert "immutable" in response.headers["Cache-Control"]


def test_an_unchanged_file_is_not_sent_again(server):
    tag = server.http.get("/static/js/api.js").headers["ETag"]
    assert server.http.get("/static/js/api.js", headers={"If-None-Match": tag}).status_code == 304
    assert server.http.get("/static/js/dom.js", headers={"If-None-Match": tag}).status_code == 200


def test_the_generated_catalogue_is_revalidated_like_a_file(server):
    path = "/static/js/catalogue.js"
    response = server.http.get(path)
    assert response.headers["Content-Type"] == "text/javascript; charset=utf-8"
    headers = {"If-None-Match": response.headers["ETag"]}
    assert server.http.get(path, headers=headers).status_code == 304


def test_files_are_counted_under_their_own_route(server):
    server.http.get("/static/js/api.js")
    assert 'route="/static/{name}",status="200"' in server.http.get("/metrics").text


def test_the_policy_allows_nothing_inline_or_from_elsewhere(server):
    policy = server.http.get("/").headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'; script-src 'self';")
    assert not re.search(r"unsafe|\*|https?:", policy)


def test_only_the_static_directory_is_served(server):
    assert server.http.get("/static/%2E%2E/pages.py").status_code == 404


@pytest.mark.slow
def test_a_mistyped_write_token_neither_signs_the_display_out_nor_lets_it_write(server, visit):
    # The browser caches these credentials, as if they were entered at its prompt.
    page = visit(server.url.replace("//", "//anyone:to-read@"))
    page.goto(f"{server.url}/sensors/bf1")
    expect(page.locator("#now")).to_contain_text("no reading has come yet")
    prompts, browser = [], page.context.new_cdp_session(page)
    browser.on("Fetch.authRequired", prompts.append)
    browser.on(
        "Fetch.requestPaused",
        lambda call: browser.send("Fetch.continueRequest", {"requestId": call["requestId"]}),
    )
    browser.send("Fetch.enable", {"handleAuthRequests": True})

    enter_result(page, "0.45", number="7")
    for typo in ("to-wirte", "口令", "to-read"):
        page.get_by_label("Write token", exact=True).fill(typo)
        page.keyboard.press("Enter")
        expect(page.get_by_label("Write token", exact=True)).to_have_value("")
        expect(page.get_by_text("That token may not do this.")).to_be_visible()
    assert server.http.get("/v1/sensors/bf1").json()["counts"]["waiting"] == 0
    page.get_by_label("Write token", exact=True).fill("to-write")
    page.keyboard.press("Enter")
    expect(page.locator("#lab-outcome")).to_contain_text("Saved in bf1")
    expect(page.locator("#results")).to_contain_text("0.45")  # read with the display's password
    assert "to-write" not in page.evaluate("JSON.stringify([localStorage, sessionStorage])")

    click_button(page, "Lock writing")
    enter_result(page, "0.46", number="8")
    click_button(page.get_by_role("dialog"), "Cancel")
    expect(page.locator("#lab-outcome")).to_contain_text("TAPCAST_WRITE_TOKEN")
    assert server.http.get("/v1/sensors/bf1").json()["counts"]["waiting"] == 1
    assert prompts == []
    browser.send("Fetch.disable")


@pytest.mark.slow
def test_an_unknown_sensor_is_named(server, visit):
    expect(visit(f"{server.url}/sensors/bf9", **READER).get_by_role("alert")).to_contain_text("bf9")


@pytest.mark.slow
def test_values_are_marked_stale_while_the_server_is_unreachable(server, visit):
    furnace = Plant(server, "bf2")
    page = visit(furnace.url, **READER)
    expect(page.locator("#inputs")).to_contain_text("Good", use_inner_text=True)
    server.kill()
    try:
        request_poll(page)
        expect(page.get_by_role("alert")).to_contain_text("NOT LIVE since")
        assert not re.search("Good|ago", page.locator("main").inner_text())
        expect(page.locator("#inputs")).to_contain_text("Unknown", use_inner_text=True)
    finally:
        server.start()
    request_poll(page)
    expect(page.get_by_role("alert")).to_be_hidden()
    expect(page.locator("#now .status")).to_be_visible()
