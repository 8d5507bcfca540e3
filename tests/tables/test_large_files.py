"""Block-wise parsing and caching of repeated cells do not change the parsed data."""

import numpy as np
import pytest

from tapcast.errors import BadInputError
from tapcast.schema.batch import BAD
from tapcast.tables.readers import text_files
from tests.support.tables import (
    format_clock_times,
    format_csv,
    format_times,
    get_column,
    make_minute_times,
    read_file,
    write_file,
)


@pytest.fixture(params=[1, 30, 70, 200])
def _small_blocks(request, monkeypatch):
    monkeypatch.setattr(text_files, "_TOP_BLOCK_SIZE", request.param)
    monkeypatch.setattr(text_files, "_BODY_BLOCK_SIZE", request.param)
    monkeypatch.setattr(text_files, "_MIN_BLOCK_SIZE_PER_COLUMN", 0)


@pytest.mark.usefixtures("_small_blocks")
def test_rows_and_their_lines_do_not_depend_on_where_a_block_ends(read_text):
    history = read_text(
        "Line 2\r\n\r\ntime,note,temp,si\r\n"
        '2026-03-14 08:00,"three\r\nlines,\r\nlong",1180.5,0.46\r\n'
        '2026-03-14 09:00,12" pipe,"1,175.5",0.48\r\n'
        "\r\n"
        '2026-03-14 10:00,"a,b",1190,25,0.5\r\n'
        '2026-03-14 11:00,"two\r\nlines",\u00a01170 ,0.51,,\r\n'
        '2026-03-14 12:00,,"",0.47',
        separator=",",
    )
    assert get_column(history.readings, "temp") == [1180.5, 1175.5, 1170]
    assert format_clock_times(history.results) == ["08:00", "09:00", "11:00", "12:00"]
    assert "more cells than the header has names (line 9)" in str(history.summary)


@pytest.mark.parametrize("cell", ['"0.5\n"', '"\n0.5"'])
def test_a_line_break_round_a_cell_is_stripped_like_a_space(read_text, cell):
    history = read_text(
        format_csv(time=make_minute_times(3), temp=[5.5, 3.5, 4.5], si=[0.4, cell, 0.6])
    )
    assert get_column(history.results, "si") == [0.4, 0.5, 0.6]


def test_infinite_cell_does_not_hide_a_thousands_separator_ambiguity(read_text):
    temps = [2, 5, 3, "inf", '"1,102"']
    with pytest.raises(BadInputError, match="decimals or thousands"):
        read_text(format_csv(time=make_minute_times(5), temp=temps, si=[0.4, 0.6, 0.5, 0.3, 0.7]))


@pytest.mark.usefixtures("_small_blocks")
def test_unclosed_quote_is_rejected_at_its_line_in_any_block(read_text):
    notes = ["ok"] * 5 + ['"open'] + ["ok"] * 5
    with pytest.raises(BadInputError, match="line 7: a quote is out of place"):
        read_text(format_csv(time=make_minute_times(11), note=notes, si=range(11)), separator=",")


def test_wrong_encoding_is_rejected_late_in_the_file(tmp_path):
    notes = ["ok"] * 4999 + ["Süd"]
    text = format_csv(time=make_minute_times(5000), note=notes, si=range(5000))
    with pytest.raises(BadInputError, match="--encoding"):
        read_file(write_file(tmp_path, text, encoding="cp1252"), encoding="utf-8")


@pytest.mark.parametrize(("last", "first"), [('"2,5"', 1250), ("2.5", 1.25)])
def test_last_cell_can_determine_the_decimal_mark(read_text, last, first):
    temps = ["1.250", "Bad"] * 600 + [last]
    history = read_text(
        format_csv(time=make_minute_times(1201), temp=temps, si=np.arange(1201) % 7)
    )
    assert get_column(history.readings, "temp") == [first, BAD] * 600 + [2.5]


@pytest.mark.parametrize(
    "remark", ["03/15/2026 10:00 pump stopped", "checked 14/03/2026 10:00", "14/03/2026 10 12:00"]
)
def test_a_remark_gives_no_time_and_no_date_order(read_text, remark):
    times = ["14/03/2026 08:00", "14/03/2026 09:00", remark, "14/03/2026 11:00"]
    history = read_text(format_csv(time=times, temp=[5.5, 3.5, 4.5, 1.5], si=[0.4, 0.6, 0.5, 0.3]))
    assert format_times(history.results) == [f"2026-03-14T{hour:02}:00:00Z" for hour in (8, 9, 11)]
