"""A report as one HTML file, which needs no network and no other file."""

from importlib.metadata import version

import numpy as np

from tapcast.sensor.scoring.baselines import IMPERATIVE_PHRASES
from tapcast.sensor.scoring.significance import CONFIDENCE
from tapcast.web.assets import (
    STATIC,
    compute_csp_hash,
    compute_plotly_style_hashes,
    get_template_environment,
    read_plotly_script,
)
from tapcast.web.percent import format_percent


def render_page(template: str, **context: object) -> str:
    """Render `template`, which extends report_page.html, with inline styles and scripts."""
    plotly = read_plotly_script()
    style = _read_static_files("css/base.css", "css/report.css")
    script = _read_static_files("js/plot.js", "js/report.js")
    policy = (
        f"default-src 'none'; script-src {compute_csp_hash(plotly)} {compute_csp_hash(script)}; "
        f"style-src {compute_csp_hash(style)} {compute_plotly_style_hashes(plotly)}"
    )
    return (
        get_template_environment()
        .get_template(template)
        .render(
            **context,
            baseline_labels=IMPERATIVE_PHRASES,
            confidence=CONFIDENCE,
            format_number=_format_number,
            format_fraction=_format_fraction,
            version=version("tapcast"),
            policy=policy,
            style=style,
            plotly=plotly,
            script=script,
        )
    )


def _read_static_files(*names: str) -> str:
    return "\n".join((STATIC / name).read_text(encoding="utf-8") for name in names)


def _format_number(value: float | None, figures: int = 4) -> str:
    if value is None:
        return "–"
    if value and not 1e-6 < abs(value) < 1e12:
        return f"{value:.{figures}g}"
    return np.format_float_positional(value, figures, fractional=False, trim="-")


def _format_fraction(fraction: float | None) -> str:
    return "–" if fraction is None else format_percent(fraction)
