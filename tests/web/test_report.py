"""The backtest report, written by the command and opened in real Chromium."""

import json

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect
from scipy import stats

from tapcast.reports.report_data import NamedAssessment, ReportData, TargetReportData
from tapcast.reports.series import build_chart_series
from tapcast.schema.spec import TargetSpec
from tapcast.sensor.scoring.assessment import PredictionPairs, assess_predictions
from tapcast.simulator import STACK, table
from tests.support.server import run_tapcast

pytestmark = pytest.mark.slow

MARKUP = "</script><img src=x>"


def run_backtest(directory, history, *args):
    history.write_csv(directory / "history.csv")
    process = run_tapcast(
        "backtest", "history.csv", "--report", "report.html", *args, cwd=directory
    )
    assert process.returncode == 0, process.stderr
    return process.stdout, (directory / "report.html").as_uri()


def read_table_row(page, title):
    return page.locator("tr", has_text=title).first.locator("td").all_inner_texts()[1:]


def test_the_report_is_self_contained_and_agrees_with_the_backtest(tmp_path, visit):
    history = table(STACK, 1200).drop("nox").with_columns(operator=pl.lit("day shift"))
    history = history.rename({"so2": f"so2{MARKUP}", "slurry_ph": f"ph{MARKUP}"})
    options = ["--lab-delay", "30min", "--json", "--out", "rows.csv", "--audit"]
    printed, address = run_backtest(tmp_path, history, "--target", f"so2{MARKUP}", *options)
    (verdict,) = json.loads(printed)["results"]
    page = visit(address, offline=True)

    expect(page.locator(".verdict")).to_have_text(verdict["sentence"])
    expect(page.get_by_role("listitem").first).to_contain_text("known 30min after its sample")
    expect(page.locator(".chart:has(.scatterlayer .trace)")).to_have_count(4)
    assert float(read_table_row(page, "Tapcast (auto)")[1]) == pytest.approx(
        verdict["scores"]["rmse"], 1e-3
    )
    assert float(read_table_row(page, "Repeat the last")[1]) == pytest.approx(
        verdict["last"]["rmse"], 1e-3
    )
    ranked = page.locator("section", has_text="The inputs that matter").locator("td:first-child")
    assert f"ph{MARKUP}" in ranked.all_inner_texts()[:3]
    expect(page.locator("section", has_text="What was left out")).to_contain_text("operator")
    expect(page.locator("img")).to_have_count(0)
    assert "complian" not in page.locator("main").inner_text().lower()

    rows = pl.read_csv(tmp_path / "rows.csv").drop_nulls("predicted")
    differences = (rows["actual"] - rows["predicted"]).to_numpy()
    confidence = stats.t.ppf(0.975, len(rows) - 1) * stats.sem(differences)
    accuracy = (abs(differences.mean()) + confidence) / rows["actual"].mean()
    assert read_table_row(page, "Relative accuracy") == [f"{accuracy:.1%}"]


def test_unordered_report_compares_models_and_has_no_time_charts(tmp_path, visit):
    history = table(STACK, 400).drop("time", "so2").drop_nulls()
    models = ["--model", "global", "--model", "local"]
    page = visit(run_backtest(tmp_path, history, "--target", "nox", "--unordered", *models)[1])
    expect(page.locator(".verdict")).to_contain_text(["global: nox", "local: nox"])
    expect(page.locator("[data-chart=scatter] .point")).to_have_count(len(history))
    expect(page.locator("main")).not_to_contain_text("last result")


def test_gain_is_drawn_against_the_horizon_and_what_is_not_scored_is_listed(tmp_path, visit):
    history = table(STACK, 500).drop("nox")
    highest = history["so2"].drop_nulls().sort()[-3]
    out_of_range_count = (history["so2"] > highest).sum()
    (tmp_path / "spec.json").write_text(json.dumps({"targets": {"so2": {"valid_max": highest}}}))
    options = ["--spec", "spec.json", "--lab-delay", "30min", "--horizon", "0,1h,4h", "--json"]
    printed, address = run_backtest(tmp_path, history, *options)
    results, page = json.loads(printed)["results"], visit(address, offline=True)

    expect(page.locator(".verdict")).to_have_text([item["sentence"] for item in results])
    expect(page.locator("[data-chart=horizons] .errorbar")).to_have_count(3)
    drawn = page.locator("[data-chart=horizons]").evaluate("node => node.data[0].y")
    assert drawn == [item["gain"]["value"] for item in results]
    expect(page.locator("tr", has_text="outside the valid range")).to_contain_text(
        f"{out_of_range_count} result"
    )
    for absent in ("nothing was left out", "Emissions audit", "Errors over time"):
        expect(page.locator("main")).not_to_contain_text(absent)


def test_too_few_results_still_give_a_report(tmp_path):
    run_backtest(tmp_path, table(STACK, 24).drop("nox"), "--target", "so2")
    assert "so2 could not be scored" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_charts_do_not_grow_with_the_history():
    def measure_chart_size(count):
        columns = np.random.default_rng(0).normal(size=(10, count))
        pairs, times = PredictionPairs(*columns[:4], columns[4:].T), np.arange(count) * 1_000_000
        models = [NamedAssessment("auto", "", assess_predictions(pairs, 1))]
        target = TargetReportData("si", TargetSpec(), times, pairs, models, 1, {})
        report_data = ReportData(
            [target], [], [], [], is_time_series=True, row_numbered=False, zone=None
        )
        return len(json.dumps(build_chart_series(report_data, target), allow_nan=False))

    assert measure_chart_size(500_000) < 1.1 * measure_chart_size(5_000)
