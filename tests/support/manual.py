"""The manual's pages, and the examples in them."""

import re

from tests.support.data import ROOT, find_program


def read_page(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def find_code_blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", read_page(name), re.DOTALL)


def rewrite_for_server(server, example):
    """Rewrite `example` to use `server`, with a curl that fails on an error status."""
    curl = f"{find_program('curl')} --silent --show-error --fail-with-body --noproxy 127.0.0.1"
    return example.replace("http://127.0.0.1:8000", server.url).replace("curl", curl)
