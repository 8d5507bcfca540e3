import pytest

from tapcast.errors import BadInputError
from tapcast.schema.times import HOUR, SECOND
from tests.support.tables import format_times, get_column


def build_table(*times, names="time", separator=";"):
    rows = (f"{time};{row * row}.5;0.{row}" for row, time in enumerate(times, 1))
    return "\n".join([f"{names};temp;si", *rows]).replace(";", separator)


@pytest.mark.parametrize(
    "written",
    [
        "2026-03-14 15:30",
        "2026-03-14T15:30:00.000",
        "2026-03-14T15:30:00Z",
        "2026-03-14 23:30:00+08:00",
        "2026-03-14 10:30:00 -0500",
        "2026-03-14 15:30:00 UTC",
        "2026-03-14 15:30:00 CST",
        "2026/3/14 15:30",
        "2026.03.14. 15:30:00",
        "2026-03-14_15-30-00",
        "14/03/2026 15:30",
        "14.03.2026 15.30.00",
        "14.03.2026, 15:30:00,000",
        "14/03/2026 15h30",
        "3/14/2026 3:30:00 PM",
        "14/3/2026 3:30:00 p. m.",
        "14-Mar-26 15:30:00",
        "14-MAR-26 03.30.00.000000 PM",
        "14MAR2026:15:30:00",
        "14. März 2026 15:30",
        "Mar 14, 2026 3:30 PM",
        "Saturday, March 14, 2026 3:30 PM",
        "2026年3月14日 15时30分",
        "2026/3/14 下午 3:30:00",
        "20260314153000",
        "20260314 1530",
        "20260314T153000Z",
        "46095.6458333",
        "46095,6458333",
        "1773502200",
        "1773502200000",
    ],
)
def test_ways_to_write_a_time(read_text, written):
    assert format_times(read_text(build_table(written)).readings) == ["2026-03-14T15:30:00Z"]


@pytest.mark.parametrize(
    ("names", "written"),
    [
        ("Date;Time", "14/03/2026;15.00.00"),
        ("Time;Date", "3:00 PM;14/03/2026"),
        ("Date;Time", "2026-03-14 00:00:00;1899-12-30 15:00:00"),
        ("Date;Time", "46095;0.625"),
        ("Date;Time", "20260314;1500"),
        ("Date;Hour", "2026-03-14;15"),
        ("year;month;day;hour", "2026;3;14;15"),
        ("Date;Stamp", "2026-03-14;2026-03-14 15:00"),
    ],
)
def test_time_in_several_columns(read_text, names, written):
    history = read_text(
        build_table(written, written.replace("14", "15").replace("095", "096"), names=names)
    )
    assert format_times(history.readings) == ["2026-03-14T15:00:00Z", "2026-03-15T15:00:00Z"]
    assert history.readings.names == ("temp",)


def test_durations_are_not_times(read_text):
    seconds = [45000 + row * 37 % 11 for row in range(20)]
    assert read_text(build_table(*seconds, names="residence time")).row_numbered
    elapsed = read_text(build_table(*range(0, 200, 10), names="time (min)"))
    assert (elapsed.row_numbered, elapsed.readings.names) == (True, ("temp",))
    tapped = read_text(build_table("2026-03-14;1:35", names="date;tap duration"))
    assert format_times(tapped.readings) == ["2026-03-14T00:00:00Z"]


def test_midnight_and_noon(read_text):
    written = ("3/14/2026 12:05 AM", "3/14/2026 12:05 PM", "3/14/2026 24:00", "3/16/2026")
    expected = ["14T00:05", "14T12:05", "15T00:00", "16T00:00"]
    assert [
        time[8:16] for time in format_times(read_text(build_table(*written)).readings)
    ] == expected


def test_day_and_month_are_never_guessed(read_text):
    text = build_table("01/02/2026", "02/02/2026", "03/02/2026")
    with pytest.raises(BadInputError, match="--date-order dmy or --date-order mdy"):
        read_text(text)
    assert format_times(read_text(text, date_order="dmy").readings)[0][:10] == "2026-02-01"
    assert format_times(read_text(text, date_order="mdy").readings)[0][:10] == "2026-01-02"


def test_one_unambiguous_date_determines_date_order(read_text):
    history = read_text(build_table(*["01/02/2026"] * 900, "02/13/2026"))
    assert format_times(history.readings)[0][:10] == "2026-01-02"


@pytest.mark.parametrize(
    "dates", [("12/03/26", "13/03/26", "14/03/26"), ("26/03/12", "26/03/13", "26/03/14")]
)
def test_short_year_is_the_end_that_changes_least(read_text, dates):
    assert format_times(read_text(build_table(*dates)).readings)[0][:10] == "2026-03-12"


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (build_table("13/01/2026", "01/14/2026"), {}, "--date-order"),
        (build_table("13/01/2026", "02/01/2026"), {"date_order": "mdy"}, "13/01/2026 cannot be"),
        (build_table("2026-01-03 08:00", "2026-02-03 08:00", "13/03/2026 08:00"), {}, "swapped"),
        (build_table("03-14 08:00", "03-14 09:00"), {}, "cannot read time"),
        (build_table(*(f"2026-03-14 0{h}:00-0{h + 1}:00" for h in range(6))), {}, "periods"),
        (build_table("2026-03-14 08:00Z", "2026-03-14 09:00"), {}, "line 3.*--timezone"),
        (build_table("2026-03-29 02:30"), {"timezone": "Europe/Berlin"}, "skipped when the clocks"),
        (build_table("2026-03-14"), {"timezone": "Europe/Berln"}, "Europe/Berlin"),
        (build_table("2026-03-14"), {"timezone": "localtime"}, "not an IANA zone"),
        (build_table("2026-03-14"), {"time": "temp"}, "neither dates nor row numbers"),
        (build_table("2026-03-14"), {"shift": "8"}, "give a unit"),
        (build_table("A", "B", names="batch"), {"shift": "1h"}, "whole number of rows"),
        (
            build_table("2026-03-14;2026-03-15", "2026-03-16;2026-03-18", names="start;end"),
            {},
            '--time "start" or --time "end"',
        ),
    ],
)
def test_ambiguous_times_are_rejected(read_text, text, options, message):
    with pytest.raises(BadInputError, match=message):
        read_text(text, **options)


def test_row_without_time_is_excluded_and_its_line_reported(read_text):
    history = read_text(build_table("2026-02-27", "2026-02-30", "", "2026-03-01", "2026-03-02"))
    assert get_column(history.results, "si") == [0.1, 0.4, 0.5]
    assert "2 rows: no time, but '2026-02-30' (line 3, 4)" in str(history.summary)


def build_dst_end_table(*clocks):
    return build_table(*(f"2026-10-25 {clock}" for clock in clocks))


@pytest.mark.parametrize(
    ("clocks", "step"),
    [
        (["01:00", "02:00", "02:00", "03:00"], HOUR),
        (["01:30", "02:00", "02:30", "02:00", "02:30", "03:00"], HOUR // 2),
    ],
)
@pytest.mark.parametrize("direction", [1, -1])
def test_row_order_resolves_the_repeated_hour(read_text, clocks, step, direction):
    history = read_text(build_dst_end_table(*clocks[::direction]), timezone="Europe/Berlin")
    times, results = history.readings.times, get_column(history.results, "si")
    assert set((times[1:] - times[:-1]).tolist()) == {step}
    assert results == sorted(results)[::direction]


def test_lone_time_in_the_repeated_hour_is_never_guessed(read_text):
    def read_middle_time(**options):
        history = read_text(
            build_dst_end_table("01:10", "02:30", "04:10"), timezone="Europe/Berlin", **options
        )
        return [time[11:16] for time in format_times(history.readings)[1:-1]]

    with pytest.raises(BadInputError, match=r"line 3.*--repeated-hour"):
        read_middle_time()
    assert read_middle_time(repeated_hour="first") == ["00:30"]
    assert read_middle_time(repeated_hour="second") == ["01:30"]
    assert read_middle_time(repeated_hour="skip") == []


def test_repeated_hour_with_no_zone_names_the_option(read_text):
    history = read_text(build_dst_end_table("01:30", "02:00", "02:30", "02:00", "02:30", "03:00"))
    assert history.lacks_zone
    assert "--timezone" in history.summary.warnings[0]


def test_rows_are_numbered_where_there_is_no_time(read_text):
    history = read_text("temp,si\n5,\n9,0.4\n\n2,0.5\n", lab_shift="-1")
    assert history.row_numbered
    assert (history.readings.times // SECOND).tolist() == [1, 2, 3]
    assert (history.results.times // SECOND).tolist() == [1, 2]


def test_rows_with_equal_times_are_separate_samples_with_stable_ids(read_text):
    days = ["2026-03-14"] * 12 + ["2026-03-15"]
    history, longer = (
        read_text(build_table(*days)),
        read_text(build_table("2026-03-01", *days, "2026-03-16")),
    )
    ids = history.readings.ids
    assert ids == history.results.ids == longer.readings.ids[1:-1]
    assert ids[:12] == sorted(set(ids[:12]))
    assert ids[12] == ""
