"""Several files and sheets, and the period to read."""

import itertools

import numpy as np
import pytest

from tapcast.errors import BadInputError
from tapcast.schema.times import SECOND
from tests.support.tables import (
    format_clock_times,
    format_csv,
    get_column,
    make_minute_times,
    read_file,
    write_file,
    write_workbook,
)

RANDOM = np.random.default_rng(0)
WHOLE = {
    "time": make_minute_times(40),
    **{name: RANDOM.normal(size=40).round(3) for name in ("a", "b", "si", "s")},
}


@pytest.fixture
def part(tmp_path):
    numbers = itertools.count(1)

    def write_part(names="a b si", rows=slice(None), **changed):
        columns = {name: WHOLE[name][rows] for name in ("time", *names.split())} | changed
        return write_file(tmp_path, format_csv(**columns), f"part{next(numbers)}.csv")

    return write_part


def assert_same(history, expected):
    for actual_batch, expected_batch in (
        (history.readings, expected.readings),
        (history.results, expected.results),
    ):
        assert (actual_batch.times.tolist(), actual_batch.ids) == (
            expected_batch.times.tolist(),
            expected_batch.ids,
        )
        assert actual_batch.names == expected_batch.names
        assert np.array_equal(actual_batch.values, expected_batch.values, equal_nan=True)
    assert not history.summary.warnings


@pytest.mark.slow
def test_other_months_in_any_order_and_overlapping(part):
    early, late = part(rows=slice(25)), part(rows=slice(20, None))
    for files in ([early, late], [late, early], [early, late, early]):
        assert_same(read_file(files), read_file(part()))


@pytest.mark.slow
def test_other_tags_and_other_labs(part):
    labs = [part("si", slice(0, None, 2)), part("si", slice(1, None, 2)), part("s")]
    history = read_file([part("a"), part("b")], lab=labs, targets=("si", "s"))
    assert_same(history, read_file(part("a b si s"), targets=("si", "s")))


def test_target_may_be_in_a_file_beside_a_lab_table(part):
    history = read_file(part("a b s"), lab=part("si"), targets=("si", "s"))
    assert_same(history, read_file(part("a b si s"), targets=("si", "s")))


def test_one_name_in_two_spellings_and_a_month_with_no_values(part):
    early = part("si", slice(20), a=WHOLE["a"][:20], b=["Bad"] * 20)
    history = read_file([early, part("b si", slice(20, None), A=WHOLE["a"][20:])])
    assert get_column(history.readings, "a") == WHOLE["a"].tolist()
    assert get_column(history.readings, "b") == [np.inf] * 20 + WHOLE["b"][20:].tolist()


def test_later_export_overrides_the_earlier_with_a_warning(part):
    corrected = {name: np.r_[9.5, WHOLE[name][11:]] for name in ("a", "si")}
    history = read_file([part(rows=slice(20)), part("b", slice(10, None), **corrected)])
    assert get_column(history.readings, "a")[9:12] == [WHOLE["a"][9], 9.5, WHOLE["a"][11]]
    assert (len(history.results), get_column(history.results, "si")[10]) == (40, 9.5)
    assert (
        "disagree on a at 1 of 10 shared times, first at 2026-03-14T00:10:00Z"
        in history.summary.warnings[0]
    )
    assert history.summary.warnings[1].endswith("part2.csv is used")


def test_no_data_never_replaces_a_value(part):
    cut_short = part("b si", slice(20), a=[*WHOLE["a"][:19], "No Data"])
    for files in itertools.permutations([cut_short, part(rows=slice(15, None))]):
        assert get_column(read_file(list(files)).readings, "a") == WHOLE["a"].tolist()


def test_conflicting_readings_under_one_name_are_rejected(part):
    files = [part(), part("s", a=WHOLE["a"] + 5)]
    with pytest.raises(BadInputError, match=r"part1.csv and part2.csv disagree on a at 40 of 40"):
        read_file(files)
    assert read_file(files, ignore="a").readings.names == ("b", "s")


def test_two_labs_results_at_one_time_are_both_kept(part):
    labs = [part("", slice(3), si=[value] * 3) for value in (1, 2, 3)]
    history = read_file(part("a"), lab=labs)
    assert sorted(get_column(history.results, "si")) == [1, 1, 1, 2, 2, 2, 3, 3, 3]
    assert len(set(zip(history.results.times, history.results.ids, strict=True))) == 9
    assert "both are kept" in history.summary.warnings[0]


def test_result_with_one_id_in_two_tables_is_one_result(part):
    labs = [part("", slice(1), tap=["T1"], si=[value]) for value in (1, 2)]
    assert get_column(read_file(part("a"), lab=labs, id="tap").results, "si") == [2]


def test_overlap_within_rows_of_equal_time_creates_no_duplicates(part):
    times = WHOLE["time"][[0, 1, 1, 2]]
    labs = [part("", time=times[:2], si=[5, 7]), part("", time=times[1:], si=[7, 2, 4])]
    assert get_column(read_file(part("a"), lab=labs).results, "si") == [5, 7, 2, 4]


def test_named_shift_overrides_the_default_shift(part):
    files, labs = (
        [part("a", slice(1)), part("b", slice(1))],
        [part("si", slice(1)), part("s", slice(1))],
    )
    options = {"targets": ("si", "s"), "lab": labs}
    history = read_file(files, shift=("1h", "part2.csv=2h"), lab_shift="part4=5min", **options)
    assert (format_clock_times(history.readings), format_clock_times(history.results)) == (
        ["01:00", "02:00"],
        ["00:00", "00:05"],
    )
    for shift, message in (
        (("1h", "2h"), "given twice"),
        (("part1=1h", "PART1=2h"), "given twice for part1"),
        (("part1=1h", "part1.csv=2h"), "given twice for part1"),
        ("part3.csv=1h", "no file or sheet 'part3.csv'"),
    ):
        with pytest.raises(BadInputError, match=message):
            read_file(files, shift=shift, **options)


@pytest.mark.slow
def test_sheets_of_several_workbooks(tmp_path, part):
    def build_sheets(rows):
        return {
            title: [
                ["time", name],
                *zip(WHOLE["time"][rows].tolist(), WHOLE[name][rows].tolist(), strict=True),
            ]
            for title, name in (("blast", "a"), ("top", "b"), ("lab 1", "si"), ("lab 2", "s"))
        }

    books = [
        write_workbook(tmp_path, "early.xlsx", **build_sheets(slice(20))),
        write_workbook(tmp_path, "late.xlsx", **build_sheets(slice(20, None))),
    ]
    options = {"sheet": ("blast", "top"), "lab_sheet": ("lab 1", "lab 2"), "targets": ("si", "s")}
    assert_same(read_file(books, **options), read_file(part("a b si s"), targets=("si", "s")))
    shifted = read_file(books, shift=("top=1h", "late.xlsx=2h"), **options).readings
    first = [format_clock_times(shifted[np.isfinite(values)])[::20] for values in shifted.values.T]
    assert first == [["00:00", "02:20"], ["01:00", "01:20"]]


def test_files_with_equal_names_are_distinguished_by_directory(tmp_path, part):
    files = []
    for directory, name in (("x", "a"), ("y", "b")):
        (tmp_path / directory).mkdir()
        files.append(part(f"{name} si", slice(1)).rename(tmp_path / directory / "log.csv"))
    assert format_clock_times(read_file(files, shift=f"{files[1]}=1h").readings) == [
        "00:00",
        "01:00",
    ]


def test_each_table_may_have_its_own_time_column(part):
    files = [part("a si", logged=WHOLE["time"][::-1]), part("b", logged=WHOLE["time"][::-1])]
    history = read_file(files, time=("time", "part2=logged"))
    assert get_column(history.readings, "b") == WHOLE["b"][::-1].tolist()
    assert get_column(history.readings, "a") == WHOLE["a"].tolist()


def test_files_with_no_times_pair_by_row_or_follow_by_a_shift(tmp_path):
    first = write_file(tmp_path, "a,si\n1.5,4\n7,2\n3,9\n", "first.csv")
    tags = write_file(tmp_path, "b\n8\n2.5\n6\n", "tags.csv")
    assert read_file([first, tags]).readings.values.tolist() == [[1.5, 8], [7, 2.5], [3, 6]]
    more = write_file(tmp_path, "a,si\n2.5,1\n0,6\n", "more.csv")
    with pytest.raises(BadInputError, match="--shift"):
        read_file([first, more])
    history = read_file([first, more], shift="more=3", lab_shift="more=3")
    assert (history.results.times // SECOND).tolist() == [1, 2, 3, 4, 5]
    assert get_column(read_file(first, start="2", end="3").results, "si") == [2]


def test_period_includes_its_start_and_not_its_end(part):
    history = read_file(part(), start="2026-03-14 00:10", end="2026-03-14T08:20+08:00")
    assert_same(history, read_file(part(rows=slice(10, 20))))


def test_period_is_in_the_zone_and_after_the_shift(part):
    history = read_file(part(), timezone="Asia/Shanghai", shift="5min", end="2026-03-14 00:07")
    assert (format_clock_times(history.readings), len(history.results)) == (["16:05", "16:06"], 7)


def test_input_with_no_value_in_the_period_is_left_out(part):
    path = part("a si", b=[""] * 20 + [*WHOLE["b"][20:]])
    assert read_file(path, end="2026-03-14 00:20").readings.names == ("a",)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": "2026-04-01"}, "no reading is from 2026-04-01.*they run from 2026-03-14"),
        ({"start": "2026-03-15", "end": "2026-03-14"}, "--from must be before --to"),
        ({"end": "March"}, "--to: 'March' is not"),
    ],
)
def test_invalid_period_error_message(part, options, message):
    with pytest.raises(BadInputError, match=message):
        read_file(part(), **options)
