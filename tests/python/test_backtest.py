"""`tapcast.backtest` on frames."""

import subprocess
import sys
from dataclasses import fields
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

import tapcast
from tapcast.errors import BadInputError
from tapcast.tables.arguments import HistoryArguments, build_file_options
from tapcast.tables.dataset import read_dataset
from tapcast.tables.option_names import get_field_name
from tapcast.tables.options import FileOptions
from tests.support.server import run_tapcast

QUICK = {"target": "si", "lab_delay": "40min", "model": "global", "end": "2024-01-02T00:00Z"}


def read(frame, **arguments):
    return read_dataset(build_file_options(frame, {"target": "si", **arguments}, "readings"))


@pytest.mark.slow
def test_frames_give_the_values_of_the_command(history, indexed, tmp_path):
    history.write_csv(tmp_path / "history.csv")
    flags = ["--target", "si", "--lab-delay", "40min", "--horizon", "0,1h", "--out", "out.csv"]
    done = run_tapcast("backtest", "history.csv", *flags, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    written = pl.read_csv(tmp_path / "out.csv")

    polars = tapcast.backtest(history, "si", lab_delay=timedelta(minutes=40), horizon=["0", "1h"])
    pandas = tapcast.backtest(
        indexed.drop(columns="si"),
        target="si",
        lab=indexed["si"].dropna(),
        lab_delay={"si": pd.Timedelta("40min")},
        horizon=[0, np.timedelta64(1, "h")],
    )
    assert isinstance(polars.scores, pl.DataFrame) and isinstance(pandas.scores, pd.DataFrame)
    assert written["predicted"].count() > 70
    for result in polars, pandas:
        assert list(result.predictions.columns) == written.columns
        for column in "predicted", "lower", "baseline", "status", "scored":
            np.testing.assert_array_equal(result.predictions[column].to_numpy(), written[column])
    assert pandas.predictions["time"][0].isoformat() == "2024-01-01T08:00:00+08:00"
    scored = written.filter("scored", horizon="1h")
    rmse = ((scored["actual"] - scored["predicted"]) ** 2).mean() ** 0.5
    assert pandas.scores.set_index("horizon").loc["1h", "rmse"] == pytest.approx(rmse)


@pytest.mark.slow
def test_categories_and_formulas_are_read_as_from_a_file(indexed, tmp_path):
    frame = indexed.assign(hole=pd.Categorical(np.resize(["east", None, "west", "east"], 300)))
    frame.to_csv(tmp_path / "history.csv")
    arguments = {"category": "hole", "formula": {"ratio": "coal_rate / blast_flow"}, **QUICK}
    actual = tapcast.backtest(frame, **arguments)
    reference = tapcast.backtest(str(tmp_path / "history.csv"), **arguments)
    assert actual.spec["inputs"]["hole"]["category"] and "ratio" in actual.spec["inputs"]
    np.testing.assert_array_equal(
        actual.predictions["predicted"], reference.predictions["predicted"]
    )
    sensor = tapcast.SoftSensor(actual.spec)
    sensor.add_readings(frame[:60].drop(columns=["si", "hole"]))
    sensor.add_lab_results(frame[:60][["si", "hole"]].dropna(subset="si"))
    assert sensor.describe()["health"]["inputs"]["hole"]["value"] == "west"


def test_every_option_of_the_command_is_an_argument():
    arguments = {*HistoryArguments.__optional_keys__, "files", "target", "lab", "lab_delay"}
    assert set(map(get_field_name, arguments)) == {field.name for field in fields(FileOptions)}


def test_all_time_and_number_dtypes_parse_equally(history, indexed):
    clean, naive = read(history), indexed.tz_localize(None)
    before = indexed.copy()
    for frame, arguments in [
        (indexed, {}),
        (naive, {"timezone": "Asia/Shanghai"}),
        (naive.set_axis(naive.index.to_period("10min")), {"timezone": indexed.index.tz}),
        (indexed.reset_index(names="at").astype(object), {}),
        (indexed.reset_index(names="at").set_index("at", drop=False), {}),
        (indexed.convert_dtypes().iloc[::-1], {}),
        (indexed.astype("float32"), {}),
        (indexed.astype("category"), {}),
        ([indexed[:100], indexed[100:]], {}),
        (history.lazy().fill_null(np.nan), {}),
        (history.with_columns(pl.col("time").dt.cast_time_unit("ns")), {}),
        (history.unpivot(index="time"), {"long": ["variable", "value"], "inputs": FURNACE_INPUTS}),
    ]:
        parsed = read(frame, **arguments)
        for actual, reference in (parsed.readings, clean.readings), (parsed.results, clean.results):
            np.testing.assert_array_equal(actual.times, reference.times)
            np.testing.assert_array_equal(actual.select_columns(reference.names), reference.values)
    pd.testing.assert_frame_equal(indexed, before)


FURNACE_INPUTS = ["blast_temp", "blast_flow", "coal_rate", "oxygen", "permeability", "top_temp"]


def test_zone_aware_times_pass_through_a_clock_change():
    times = pd.date_range("2025-10-26", periods=8, freq="30min", tz="Europe/Berlin")
    frame = pd.DataFrame({"a": np.cos(np.arange(8)), "si": np.sin(np.arange(8))}, times)
    assert set(np.diff(read(frame).readings.times)) == {1800e6}
    assert len(read(frame, start=datetime(2025, 10, 26, 1)).readings) == 6


def test_rows_with_no_time_are_counted_and_long_ids_stay_whole(indexed):
    frame = indexed.reset_index(names="time").assign(tap=np.arange(300) + 2**60)
    frame.loc[7, "time"] = pd.NaT
    parsed = read(frame, id="tap")
    assert "1 row: no time (line 7)" in str(parsed.summary)
    assert parsed.readings.ids[1] == str(2**60 + 1)


def test_times_come_back_as_they_were_given(indexed):
    naive = indexed.tz_localize(None)
    assert tapcast.backtest(naive, **QUICK).predictions["time"][0] == naive.index[0]
    numbered = pd.DataFrame(indexed.to_numpy()[:90])
    assert tapcast.backtest(numbered, 6, lab_delay=4).predictions["time"][1] == 7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": "SiO"}, "target: readings has no column 'SiO'"),
        ({"target": None}, "give target"),
        ({"lab_delay": 5}, "lab_delay: the table has times"),
        ({"freeze_after": "2030-01-01"}, "freeze_after: "),
        ({"freeze_after": "soon"}, "freeze_after: "),
        ({"lab": np.zeros(3)}, "lab must be a pandas or Polars frame"),
        ({"lab": pd.DataFrame()}, "lab has no rows"),
        ({"date_order": "dym"}, "date_order: 'dym' is not one of"),
        ({"sheet": "Lab"}, "sheet: readings is a frame"),
        ({"id": ["a", "b"]}, "id: expected one value"),
        ({"lab": pd.DataFrame({"time": [datetime(2024, 1, 1)], "si": [1]})}, "give timezone"),
    ],
)
def test_errors_name_arguments(history, arguments, message):
    with pytest.raises(BadInputError, match=message) as raised:
        tapcast.backtest(history, **QUICK | arguments)
    assert "--" not in str(raised.value)


def test_misspelt_argument_is_rejected(history):
    with pytest.raises(TypeError, match=r"'horizn'.*horizon"):
        tapcast.backtest(history, "si", horizn="1h")


def test_result_renders_scores_and_warnings(history, tmp_path):
    frame = history.with_columns(pl.col("oxygen").shift(5, fill_value=-9999))
    with pytest.warns(UserWarning, match="confirm with missing='-9999'"):
        result = tapcast.backtest(frame.rename({"si": "<b>si"}), "<b>si", model="global")
    for rendered in repr(result), result._repr_html_():
        assert "give lab_delay" in rendered and "-9999" in rendered and "--lab" not in rendered
    assert "&lt;b&gt;si was predicted" in result._repr_html_()
    with pytest.raises(BadInputError, match="not a file in an existing directory"):
        result.report(tmp_path / "absent" / "report.html")


@pytest.mark.slow
def test_no_global_setting_changes_and_the_import_is_lazy(tmp_path):
    script = """
import logging, os, sys, warnings
import tapcast, tapcast.cli, tapcast.cli.backtest
assert not {"numpy", "polars", "narwhals"} & set(sys.modules)
import narwhals, numpy, polars, scipy.optimize, scipy.stats, structlog, threadpoolctl
threadpoolctl.threadpool_limits(2)
def settings():
    pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
    logs = logging.root.level, logging.root.handlers[:], structlog.is_configured()
    return pools, logs, warnings.filters[:], numpy.geterr(), dict(os.environ)
before = settings()
from tapcast.simulator import FURNACE, table
history = table(FURNACE, 150)
result = tapcast.backtest(history, "si")
result.report("report.html")
sensor = tapcast.SoftSensor(result.spec)
sensor.add_readings(history)
sensor.save("bf1.jsonl")
assert settings() == before, (settings(), before)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, b""), done.stderr.decode()
