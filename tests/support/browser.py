"""Launch the Chromium on PATH, with its background networking disabled."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.data import find_program

_OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=find_program("chromium"), args=_OFFLINE_FLAGS
        )
