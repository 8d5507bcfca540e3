from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.support.browser import launch_chromium
from tests.support.server import start_server
from tests.web.plant import Plant

_TIMEOUT_MS = 60_000
_BROWSER = {"locale": "en-GB", "timezone_id": "America/New_York"}  # differs from plant.ZONE


def _get_origin(url):
    parts = urlsplit(url.removeprefix("blob:"))
    return parts.scheme, parts.hostname, parts.port


# Not for the whole session: Playwright keeps an event loop running, which stops `asyncio.run`.
@pytest.fixture(scope="package")
def browser():
    expect.set_options(timeout=_TIMEOUT_MS)
    with launch_chromium() as browser:
        yield browser


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with start_server(f"sqlite:///{tmp_path_factory.mktemp('pages')}/tapcast.db") as running:
        yield running
        assert "Traceback" not in running.log


@pytest.fixture
def plant(server):
    """A factory of simulated sensors, which are deleted after the test."""
    yield lambda *args, **options: Plant(server, *args, **options)
    for sensor in server.http.get("/v1/sensors").json()["sensors"]:
        server.http.delete(f"/v1/sensors/{sensor['name']}")


@pytest.fixture
def visit(browser):
    """Opens a page. A script error, CSP violation or cross-origin request fails the test."""
    contexts, errors = [], []

    def open_page(url, **options):
        contexts.append(browser.new_context(**_BROWSER | options))
        page = contexts[-1].new_page()
        page.set_default_timeout(_TIMEOUT_MS)
        origin = _get_origin(url)

        def on_console(line):
            if line.type == "error" and "Failed to load resource" not in line.text:
                errors.append(line.text)

        page.on("pageerror", errors.append)
        page.on(
            "request",
            lambda request: _get_origin(request.url) == origin or errors.append(request.url),
        )
        page.on("console", on_console)
        page.on("dialog", lambda dialog: errors.append(f"the browser asked: {dialog.message}"))
        page.goto(url)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert errors == []
