"""Lab tables, long form, filters and specs."""

import ast
import dataclasses
import inspect
import json
import os
import re
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tapcast.tables
from tapcast.cli.load import run_command
from tapcast.errors import BadInputError
from tapcast.schema.batch import BAD
from tapcast.schema.times import HOUR, SECOND
from tapcast.tables.dataset import make_spec, read_dataset
from tapcast.tables.option_names import OptionError, use_python_option_names
from tapcast.tables.option_values import Duration, NamedValue
from tapcast.tables.options import FileOptions
from tests.support.server import run_tapcast
from tests.support.tables import (
    format_clock_times,
    format_csv,
    get_column,
    make_minute_times,
    write_file,
)

READINGS = """time,tap,unit,temp,"flow, cold"
2026-03-14 08:00,A7,1,1180,41
2026-03-14 09:00,A8,2,1175,47
2026-03-14 10:00,A9,1,1190,42
"""
LAB = "sampled,sulfur,si\n2026-03-14 10:20,0.03,0.51\n2026-03-14 08:20,0.02,0.46\n"
LONG = """tag;time;value;status
temp;2026-03-14 08:00;1180,5;1
flow;2026-03-14 08:00;41;1
temp;2026-03-14 09:00;0;0
si;2026-03-14 09:00;0,46;1
si;2026-03-14 09:00;0,48;1
mode;2026-03-14 09:00;AUTO;1
flow;2026-03-14 10:00;47;1
si;2026-03-14 10:00;9,9;0
"""


def test_lab_table_keeps_its_times_and_provides_no_input(read_text):
    history = read_text(READINGS, LAB, shift="1h", lab_shift="-15min", ignore="unit")
    assert history.readings.names == ("temp", "flow, cold")
    assert format_clock_times(history.readings) == ["09:00", "10:00", "11:00"]
    assert format_clock_times(history.results) == ["08:05", "10:05"]
    assert get_column(history.results, "si") == [0.46, 0.51]


def test_lab_table_with_only_ids_takes_the_readings_times(read_text):
    history = read_text(READINGS, "tap,si\nA9,0.5\nA7,0.4\nA7,0.3\nB1,0.9\n", id="tap", shift="1h")
    assert format_clock_times(history.results) == ["09:00", "09:00", "11:00"]
    assert get_column(history.results, "si") == [0.4, 0.3, 0.5]
    assert len(set(history.results.ids)) == 3
    assert "no reading has its id (line 5)" in str(history.summary)


def test_tables_with_no_times_pair_row_by_row(read_text):
    history = read_text("a,b\n1.5,2\n7,9\n", "si\n0.4\n0.5\n")
    assert history.results.times.tolist() == history.readings.times.tolist()


@pytest.mark.slow
def test_where_filters_whichever_table_has_the_column(read_text):
    history = read_text(READINGS, LAB, where=("UNIT=1.0", "sulfur=0.02"), inputs="flow, cold,temp")
    assert history.readings.values.tolist() == [[41, 1180], [42, 1190]]
    assert get_column(history.results, "si") == [0.46]
    assert len(read_text(READINGS, LAB, where=("tap=A7", "tap=a8")).readings) == 2


def test_long_form(read_text):
    history = read_text(LONG, long="tag,value,status", good=("1",))
    assert history.readings.names == ("flow", "temp")
    expected = [[41, 1180.5], [np.nan, BAD], [47, np.nan]]
    assert np.array_equal(history.readings.values, expected, equal_nan=True)
    assert get_column(history.results, "si") == [0.46, 0.48]
    assert len(set(history.results.ids)) == 2


def test_quality_in_words_needs_no_option(read_text):
    text = LONG.replace(";1\n", ";Good\n").replace(";0\n", ";Bad\n").replace("status", "Quality")
    assert get_column(read_text(text, long="tag,value").results, "si") == [0.46, 0.48]


def test_long_lab_table_beside_wide_readings(read_text):
    lab = "sampled,test,result\n2026-03-14 08:20,S,0.02\n2026-03-14 08:20,Si,0.46\n"
    assert get_column(read_text(READINGS, lab, long="test,result").results, "si") == [0.46]


def test_long_form_with_ids_and_no_times(read_text):
    text = "heat,tag,value\nB,temp,5\nB,si,0.4\nA,temp,7\nA,si,0.3\n"
    history = read_text(text, long="tag,value", id="heat")
    assert history.readings.ids == history.results.ids == ["B", "A"]
    assert (history.results.times // SECOND).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("text", "lab", "options", "message"),
    [
        (LONG, None, {}, "give --long tag"),
        (LONG, None, {"long": "tag,value,status"}, r"1 \(6 times\).*--good"),
        (LONG, None, {"long": "tag"}, "TAG,VALUE"),
        (READINGS, LAB, {"inputs": "tmep"}, "nearest are temp"),
        (READINGS, LAB, {"inputs": "tap"}, "text, not numbers"),
        (READINGS, LAB, {"ignore": "flwo, cold"}, "--ignore"),
        (READINGS, LAB, {"where": ("unit=3",)}, "it holds 1, 2"),
        (READINGS, LAB, {"where": ("unit",)}, "COLUMN=VALUE"),
        (READINGS, LAB, {"targets": ()}, "give --target"),
        (READINGS, None, {"targets": ("temp",), "inputs": "temp"}, "is a target"),
        (READINGS, None, {"targets": ("tap",)}, "no usable number"),
        (READINGS, "si\n0.4\n0.5\n", {}, "lab.csv has no times"),
        (READINGS, LAB.replace(":20", ":20Z"), {}, "--timezone"),
    ],
)
def test_invalid_option_error_message(read_text, text, lab, options, message):
    with pytest.raises(BadInputError, match=message):
        read_text(text, lab, **options)


def build_spec_from_options(directory, **option_values):
    options = FileOptions(
        write_file(directory, READINGS), lab=write_file(directory, LAB, "lab.csv"), **option_values
    )
    history = read_dataset(options)
    return history, make_spec(history, options)


def test_options_make_the_spec(tmp_path):
    _, spec = build_spec_from_options(
        tmp_path, targets=("si",), lab_delay="1h", horizon="2h", window=50, models=("local",)
    )
    assert (spec.lab_delay, spec.horizon, spec.window) == (HOUR, 2 * HOUR, 50)
    assert (spec.model.name, list(spec.targets)) == ("local", ["si"])


def test_spec_file_names_the_columns_and_options_override_it(tmp_path):
    text = """timezone = "Asia/Shanghai"
window = 80
targets = ["Si"]
inputs.blast = {tag = "temp", valid_min = 700}
model = {kind = "local", penalty = 2}
"""
    history, spec = build_spec_from_options(
        tmp_path, spec=write_file(tmp_path, text, "s.toml", "utf-8-sig"), window=50
    )
    assert get_column(history.readings, "blast") == [1180, 1175, 1190]
    assert format_clock_times(history.results) == ["00:20", "02:20"]
    assert (spec.window, spec.inputs["blast"].valid_min, spec.model.penalty) == (50, 700, 2)


def test_spec_file_may_hold_the_model_alone(tmp_path):
    path = write_file(tmp_path, json.dumps({"model": {"kind": "global", "penalty": 3}}), "s.json")
    _, spec = build_spec_from_options(tmp_path, spec=path, targets=("si",), models=("global",))
    assert (len(spec.inputs), spec.model.penalty) == (3, 3)


def test_every_file_option_is_on_the_command_line():
    fields = {field.name for field in dataclasses.fields(FileOptions)}
    assert set(inspect.signature(run_command).parameters) == fields | {"sensor", "url"}


def test_declaring_the_options_imports_nothing_heavy():
    code = "import sys, tapcast.cli.load; sys.exit(bool({'numpy', 'polars'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "twice"),
    [
        ("backtest", "--inputs a --inputs b"),
        ("backtest", "--out=a.csv --out b.csv"),
        ("tune", "--method grid --method grid"),
        ("load bf1", "--to 2026-01-01 --to 2026-02-01"),
    ],
)
def test_repeated_single_value_option_is_rejected(tmp_path, command, twice):
    done = run_tapcast(*command.split(), "log.csv", "--target", "si", *twice.split(), cwd=tmp_path)
    flag = re.match(r"[-a-z]+", twice)[0]
    assert (done.returncode, f"{flag} is given 2 times" in done.stderr) == (2, True)


@pytest.mark.slow
def test_output_survives_a_code_page_that_lacks_the_names(tmp_path):
    values = np.random.default_rng(0).normal(size=(2, 40))
    path = write_file(
        tmp_path, format_csv(time=make_minute_times(40), 风温=values[0], 硅=values[1])
    )
    arguments = ["backtest", path, "--target", "硅", "--model", "local"]
    windows = {"env": os.environ | {"PYTHONIOENCODING": "cp1252"}, "encoding": "cp1252"}
    assert "\\u98ce\\u6e29" in run_tapcast(*arguments, check=True, **windows).stdout
    document = json.loads(run_tapcast(*arguments, "--json", check=True, **windows).stdout)
    assert document["read"]["inputs"] == ["风温"]


def test_messages_can_name_python_arguments(read_text):
    with use_python_option_names(), pytest.raises(BadInputError, match="give date_order='dmy' or"):
        read_text("time,a,si\n01/02/2026,1.5,4\n")


def test_text_and_python_values_convert_to_equal_options():
    from_text = FileOptions(
        shift=["a.csv=90min", "2"], where=["unit=a=b"], horizon=["0,1h"], time=["a.csv=day"]
    )
    from_python = FileOptions(
        shift={"a.csv": timedelta(minutes=90), None: 2},
        where={"unit": "a=b"},
        horizon=[0, np.timedelta64(1, "h")],
        time={"a.csv": ["day"]},
    )
    assert from_text == from_python == dataclasses.replace(from_python)
    assert from_text.shift[0] == NamedValue("a.csv", Duration(5_400_000_000))


@pytest.mark.parametrize(
    ("option", "value"), [("lab_delay", "soon"), ("where", "unit"), ("ignore", "absent")]
)
def test_an_error_carries_the_name_of_its_option(read_text, option, value):
    with pytest.raises(OptionError) as raised:
        read_text("time,a,si\n2026-01-01,1.5,4\n", **{option: value})
    assert raised.value.option == option
    assert str(raised.value) == f"--{option.replace('_', '-')}: {raised.value.detail}"


@pytest.mark.parametrize("duration", [timedelta(days=4000), np.timedelta64(-4000, "D")])
def test_a_timedelta_has_the_same_maximum_as_text(duration):
    with pytest.raises(OptionError, match="ten years"):
        FileOptions(shift=duration)


@pytest.mark.parametrize("option", ["where", "formulas"])
def test_a_mapping_with_an_empty_name_is_rejected(option):
    with pytest.raises(OptionError, match="empty name"):
        FileOptions(**{option: {"": "a"}})


def test_a_pandas_frame_lists_its_column_names():
    assert FileOptions(ignore=pd.DataFrame({"a": [1], "b": [2]})).ignore == ("a", "b")


def test_an_array_as_the_window_is_bad_input(read_text):
    options = FileOptions(window=np.array([30, 40]))
    with pytest.raises(BadInputError, match="window"):
        make_spec(read_text("time,a,si\n2026-01-01,1.5,4\n2026-01-02,2.5,5\n"), options)


def test_no_message_hardcodes_a_flag():
    paths = list(Path(tapcast.tables.__file__).parent.rglob("*.py"))
    assert {"readers", "parsing", "transform", "diagnostics"} <= {
        path.parent.name for path in paths
    }
    for path in paths:
        nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        texts = [str(node.value) for node in nodes if isinstance(node, ast.Constant)]
        assert path.name == "option_names.py" or not re.search(r"--[a-z]", " ".join(texts)), path
