import json
from dataclasses import asdict
from math import isnan

import numpy as np
import pytest

from tapcast.errors import BadInputError
from tapcast.schema.batch import BAD
from tests.support.tables import get_column


def build_table(**columns):
    count = len(next(iter(columns.values())))
    columns.setdefault("si", [row * 7 % 11 for row in range(count)])
    rows = (";".join(map(str, row)) for row in zip(*columns.values(), strict=True))
    return "\n".join([";".join(columns), *rows])


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "12,000", "7"], [1234.5, 12000, 7]),
        (["1.234,5", "12.000", "7"], [1234.5, 12000, 7]),
        (["1 234,5", "12\u00a0000", "1'234"], [1234.5, 12000, 1234]),
        (["1,234", "0,5", "-4,3E-04"], [1.234, 0.5, -0.00043]),
        (["1.041", "1,102", "0,48", "0.51"], [1.041, 1.102, 0.48, 0.51]),
        (["1.234", "2.345", "9.100"], [1.234, 2.345, 9.1]),
        (["−3.5", "１２．５", "+.5", "'7"], [-3.5, 12.5, 0.5, 7]),
        (["45%", "7.5%", "50%"], [45, 7.5, 50]),
        (["12 bar", "14.5 bar", "900 kPa"], [12, 14.5, BAD]),
        (["$4.50", "-$1,200.25", "€ 7"], [4.5, -1200.25, 7]),
        (["TRUE", "false", "On"], [1, 0, 1]),
        (["<0.01", "> 5", "0.3"], [0.005, 5, 0.3]),
    ],
)
def test_ways_to_write_a_number(read_text, cells, values):
    assert get_column(read_text(build_table(x=cells)).readings, "x") == values


def test_ambiguous_comma_is_resolved_by_other_columns_or_an_option(read_text):
    cells = ["1,234", "2,345", "1,900"]
    assert get_column(read_text(build_table(x=cells, y=["0,5"] * 3)).readings, "x")[0] == 1.234
    assert get_column(read_text(build_table(x=cells, y=["0.5"] * 3)).readings, "x")[0] == 1234
    assert get_column(read_text(build_table(x=cells), decimal="point").readings, "x")[0] == 1234
    with pytest.raises(BadInputError, match=r"'1,234'.*--decimal"):
        read_text(build_table(x=cells))
    with pytest.raises(BadInputError, match="--decimal"):
        read_text(build_table(x=[*cells, "955"], y=["0,5"] * 4))
    stoppage = read_text(build_table(x=[*cells, "5"], y=["0.5"] * 4))
    assert get_column(stoppage.readings, "x") == [1234, 2345, 1900, 5]


def test_error_cells_are_bad_and_counted_and_empty_cells_are_omitted(read_text):
    errors = ["Bad", "I/O Timeout", "#DIV/0!", "NA", "NaN", "1E+30", "-inf", "1.2.3"]
    cells = [*errors, "", *(row * row for row in range(9))]
    history = read_text(build_table(x=cells, y=[5] * len(cells), si=cells))
    values = get_column(history.readings, "x")
    assert values[:8] == [BAD] * 8
    assert isnan(values[8])
    assert get_column(history.results, "si") == [row * row for row in range(9)]
    left_out = json.loads(json.dumps(asdict(history.summary)))["tables"][0]["cells_left_out"]
    assert sum(cells["count"] for cells in left_out if cells["column"] == "x") == 8


def test_instrument_that_failed_for_most_of_the_file_is_still_an_input(read_text):
    history = read_text(
        build_table(x=["Bad"] * 50 + [1.5, 7.5, 2.5], note=["a", "b", "3"] + ["c"] * 50)
    )
    assert history.readings.names == ("x",)


def generate_noise(low, high, count=200):
    return np.random.default_rng(1).uniform(low, high, count).round(2).tolist()


@pytest.mark.parametrize(
    ("marker", "times", "low", "high"),
    [
        (-200, 5, 2, 1500),
        (-200, 900, -5, 40),
        (-9999, 1, -5, 40),
        (9999, 2, 0, 90),
        (-1, 9, 0.2, 3),
    ],
)
def test_missing_value_code_at_an_extreme_is_masked(read_text, marker, times, low, high):
    text = build_table(x=generate_noise(low, high) + [marker] * times)
    history = read_text(text)
    assert get_column(history.readings, "x") == generate_noise(low, high) + [BAD] * times
    assert f"--keep {marker}" in history.summary.warnings[0]
    assert get_column(read_text(text, keep=(marker,)).readings, "x")[-1] == marker
    assert not read_text(text, missing=(str(marker),)).summary.warnings


@pytest.mark.parametrize(
    "values",
    [
        generate_noise(900, 1200) + [0] * 30,
        generate_noise(20, 99) + [100] * 30,
        generate_noise(900, 998) + [999] * 5,
        [-1, 0, 1, 5, 3, 2, 4, 6] * 9,
        [-1, 1, 1, 0] * 9,
    ],
)
def test_real_extreme_is_kept(read_text, values):
    history = read_text(build_table(x=values))
    assert get_column(history.readings, "x") == values
    assert not history.summary.warnings


def test_suspected_missing_value_code_is_kept_with_a_warning(read_text):
    history = read_text(build_table(x=generate_noise(0, 5) + [500] * 9))
    assert get_column(history.readings, "x")[-1] == 500
    assert "--missing 500" in history.summary.warnings[0]


def test_missing_matches_by_value_or_by_text(read_text):
    history = read_text(build_table(x=["7,5", "0,0", "0", "<1"]), missing=("0", "<1"))
    assert get_column(history.readings, "x") == [7.5, BAD, BAD, BAD]


def test_counters_and_clocks_are_not_inputs_unless_named(read_text):
    rows = np.arange(40)
    text = build_table(
        time=[f"2026-03-14 08:{row:02}" for row in rows],
        n=rows[::-1],
        tap_no=31000 + 3 * (rows // 2),
        ms=1773475200000 + 60000 * rows,
        ramp=rows / 2,
    )
    assert read_text(text).readings.names == ("ramp",)
    assert read_text(text, inputs="n, RAMP").readings.names == ("n", "RAMP")


def test_inputs_that_leak_the_target_are_reported(read_text):
    si, sparse = (
        np.array(generate_noise(0.2, 0.9)),
        [value if value > 7 else "" for value in generate_noise(0, 9)],
    )
    history = read_text(
        build_table(copy=(si * 1e4).round(), fair=si + generate_noise(0, 1, 400)[200:], si=si)
    )
    assert [warning.split()[0] for warning in history.summary.warnings] == ["copy"]
    sulfur = [value and row % 7 + 0.5 for row, value in enumerate(sparse)]
    history = read_text(
        build_table(temp=generate_noise(0, 1, 400)[200:], sulfur=sulfur, si=sparse),
        inputs="temp,sulfur",
    )
    assert [warning.split()[0] for warning in history.summary.warnings] == ["sulfur"]


def test_quality_column_beside_its_value(read_text):
    history = read_text(build_table(**{"so2-Avg": [4, 9, 2], "so2-Flag": ["N", "C", "N"]}))
    assert history.readings.values.tolist() == [[4], [BAD], [2]]


def test_n_beside_y_is_not_taken_for_good(read_text):
    text = build_table(**{"so2": [4, 9, 2], "so2 validity": ["Y", "N", "Y"]})
    with pytest.raises(BadInputError, match="say which is good"):
        read_text(text)
    assert read_text(text, good=("Y",)).readings.values.tolist() == [[4], [BAD], [2]]


def test_later_values_do_not_change_earlier_ones(read_text):
    early = {"x": generate_noise(900, 1200, 60), "si": generate_noise(0.2, 0.9, 60)}
    expected = read_text(build_table(**early))
    for later in (
        [-9999] * 60,
        [1e6] * 60,
        ["Bad"] * 60,
        ["1,5"] * 60,
        generate_noise(-1e4, 1e4, 60),
    ):
        history = read_text(build_table(**{name: cells + later for name, cells in early.items()}))
        assert np.array_equal(history.readings.values[:60], expected.readings.values)
        assert np.array_equal(history.results.values[:60], expected.results.values)
