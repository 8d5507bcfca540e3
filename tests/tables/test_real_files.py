"""Real plant files, compared with a simple parser written for each file's format."""

import csv
import json
from datetime import datetime

import numpy as np
import openpyxl
import pytest

from tapcast.errors import BadInputError
from tapcast.schema.batch import BAD
from tests.support.data import require_real_data
from tests.support.tables import format_times, get_column, read_file

pytestmark = pytest.mark.slow


def read_rows(path, separator):
    with path.open(encoding="utf-8") as file:
        return [row for row in csv.reader(file, delimiter=separator) if any(row)]


def to_iso_time(text, form):
    return datetime.strptime(text, form).isoformat() + "Z"


def test_clean_cases_lose_nothing():
    for case in json.loads(require_real_data("cases.json").read_text()):
        path = require_real_data(f"cases/{case['file']}")
        lab = require_real_data(f"cases/{case['lab']}") if "lab" in case else None
        history = read_file(path, targets=(case["target"],), lab=lab)
        header, *rows = read_rows(path, ",")
        inputs = [at for at, name in enumerate(header) if name not in ("time", case["target"])]
        expected = np.array([[float(row[at] or "nan") for at in inputs] for row in rows])
        expected = expected[~np.isnan(expected).all(axis=1)]
        assert np.array_equal(history.readings.values, expected, equal_nan=True), case["name"]
        assert not history.summary.warnings
        header, *rows = read_rows(lab or path, ",")
        cells = [row[header.index(case["target"])] for row in rows]
        assert get_column(history.results, case["target"]) == [
            float(cell) for cell in cells if cell
        ]


def test_air_quality():
    path = require_real_data("plant/AirQualityUCI.csv")
    history = read_file(path, targets=("NO2(GT)",))
    header, *rows = read_rows(path, ";")
    assert format_times(history.readings) == [
        to_iso_time(r[0] + r[1], "%d/%m/%Y%H.%M.%S") for r in rows
    ]
    # NOx(GT) comes from the target's own analyser, and is missing when that is.
    assert (len(history.readings.names), "NOx(GT)" in history.readings.names) == (11, False)
    for name in history.readings.names:
        values = [float(row[header.index(name)].replace(",", ".")) for row in rows]
        assert get_column(history.readings, name) == [BAD if v == -200 else v for v in values]
    assert get_column(history.results, "NO2(GT)") == [float(r[9]) for r in rows if r[9] != "-200"]


def test_wincc_log():
    path = require_real_data("plant/wincc-tag-log.csv")
    options = {"targets": ("TempT22",), "long": "VarName,VarValue,Validity", "good": ("1",)}
    with pytest.raises(BadInputError, match="--date-order"):
        read_file(path, **options)
    history = read_file(path, date_order="dmy", **options)
    assert len(history.readings.names) == 46
    expected = {
        (tag, to_iso_time(time, "%d/%m/%Y %H:%M:%S")): float(value.replace(",", "."))
        if validity == "1"
        else BAD
        for tag, time, value, validity, _ in read_rows(path, ";")[1:]
        if tag not in ("$RT_OFF$", "TempT22")
    }
    assert expected == {
        (tag, time): value
        for tag in history.readings.names
        for time, value in zip(
            format_times(history.readings), get_column(history.readings, tag), strict=True
        )
        if not np.isnan(value)
    }


def test_heat_log():
    path = require_real_data("plant/heat-log.csv")
    header, *rows = read_rows(path, ";")
    with pytest.raises(BadInputError, match="several times"):
        read_file(path, targets=(header[6],))
    history = read_file(path, targets=(header[6],), time=",".join(header[3:5]), id=header[0])
    assert history.results.ids == [row[0] for row in rows]
    assert format_times(history.results) == [
        to_iso_time(r[3] + r[4], "%Y.%m.%d%H:%M:%S") for r in rows
    ]
    assert get_column(history.results, header[6]) == [float(row[6]) for row in rows]


def test_furnace_workbook():
    path = require_real_data("plant/furnace-2023.xlsx")
    history = read_file(path, sheet="主参数", lab_sheet="铁水温度", targets=("铁水温度",))
    book = openpyxl.load_workbook(path, read_only=True)
    readings = list(book["主参数"].values)[1:]
    results = sorted(list(book["铁水温度"].values)[1:], key=lambda row: row[0])
    book.close()
    expected = [[BAD if cell == "NULL" else cell for cell in row[1:]] for row in readings]
    assert history.readings.values.tolist() == expected
    assert format_times(history.results) == [row[0].isoformat() + "Z" for row in results]
    assert get_column(history.results, "铁水温度") == [row[1] for row in results]
    assert len(set(zip(history.results.times, history.results.ids, strict=True))) == len(results)
