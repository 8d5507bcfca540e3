"""Assets of the pages and reports: templates, static files and the Plotly script."""

import base64
import functools
import hashlib
import json
import re
from importlib.metadata import distribution
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from tapcast.locales import load_catalogue
from tapcast.schema.reasons import REASONS
from tapcast.web.percent import format_percent

STATIC = Path(__file__).with_name("static")


@functools.cache
def get_template_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("tapcast.web"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = format_percent
    return environment


def build_catalogue_script() -> str:
    """Return the JavaScript module that gives the pages their translations and reason labels."""
    exports = {
        "CHINESE": dict(load_catalogue("zh")),
        "ENGLISH_REASON_LABELS": {code: row.label for code, row in REASONS.items()},
    }
    return "".join(
        f"export const {name} = {json.dumps(value, ensure_ascii=False)};\n"
        for name, value in exports.items()
    )


def read_plotly_script() -> str:
    path = distribution("plotly").locate_file("plotly/package_data/plotly.min.js")
    return Path(str(path)).read_text(encoding="utf-8")


def compute_csp_hash(text: str) -> str:
    """Return the Content-Security-Policy hash source that allows the inline `text`."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def compute_plotly_style_hashes(script: str) -> str:
    """Return CSP hash sources for Plotly's inline styles: an empty one, and its maps'."""
    styles = ["", *re.findall(r"\.textContent=`(\.maplibregl[^`]*)`", script)]
    return " ".join(map(compute_csp_hash, styles))
