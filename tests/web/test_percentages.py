"""Percentages and verdicts must not overstate what was measured."""

import re

import numpy as np
import polars as pl
import pytest

import tapcast
from tapcast.web.percent import format_percent
from tests.support.tables import make_minute_times

pytestmark = pytest.mark.slow

PERCENT_BY_FRACTION = {
    0: "0%",
    0.0004: "<0.1%",
    0.004: "0.4%",
    0.31: "31%",
    0.996: "99.6%",
    0.9996: ">99.9%",
    1 - 1e-15: "100%",
    1: "100%",
    -0.004: "-0.4%",
    -0.0004: "-0.0%",
    2.5: "250%",
}


def test_reports_never_round_a_fraction_to_0_or_100_percent():
    assert {
        fraction: format_percent(fraction, 0) for fraction in PERCENT_BY_FRACTION
    } == PERCENT_BY_FRACTION
    assert [format_percent(fraction) for fraction in (0.31, 0.9996, 1)] == [
        "31.0%",
        ">99.9%",
        "100.0%",
    ]


def test_pages_never_round_a_fraction_to_0_or_100_percent(server, visit):
    script = """async (fractions) => {
      const entry = document.querySelector("script[type=module]").src;
      return fractions.map((await import(new URL("../format.js", entry))).formatPercent);
    }"""
    assert visit(server.url).evaluate(script, list(PERCENT_BY_FRACTION)) == list(
        PERCENT_BY_FRACTION.values()
    )


def test_too_few_results_are_not_reported_as_no_difference(tmp_path):
    load = 50 + 9 * np.sin(np.arange(12))
    frame = pl.DataFrame({"time": make_minute_times(12), "load": load, "si": load / 100})
    result = tapcast.backtest(frame, target="si", horizon="0,1min", model="global")
    result.report(tmp_path / "report.html")
    report = (tmp_path / "report.html").read_text(encoding="utf-8").split("<main")[1]
    assert set(result.scores["verdict"]) == {"level"}
    for displayed in report.split("</main>")[0], result._repr_html_():
        assert displayed.count("<td>too few results</td>") == 2
        assert not re.search(r"\blevel\b", displayed + repr(result))
