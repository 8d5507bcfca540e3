"""Different layouts and file formats of one table give the same dataset."""

from datetime import datetime, time

import pytest
import xlwt

from tapcast.errors import BadInputError
from tapcast.schema.batch import BAD
from tests.support.tables import format_times, get_column, read_file, write_file, write_workbook

HEADER = "time,temp,flow,si\n"
ROWS = (
    "2026-03-14 08:00:00,1180.5,41.25,0.46\n"
    "2026-03-14 09:00:00,1175,40.5,\n"
    "2026-03-14 10:00:00,1190.25,-2.5,0.51\n"
)
PLAIN = HEADER + ROWS
FIRST, SECOND, THIRD = ROWS.splitlines(keepends=True)
CELLS = [
    ["time", "temp", "flow", "si"],
    [datetime(2026, 3, 14, 8), 1180.5, 41.25, 0.46],
    [datetime(2026, 3, 14, 9), 1175, 40.5, None],
    [datetime(2026, 3, 14, 10), 1190.25, -2.5, 0.51],
]


def assert_plain(history):
    assert history.readings.values.tolist() == [[1180.5, 41.25], [1175, 40.5], [1190.25, -2.5]]
    assert format_times(history.readings) == [f"2026-03-14T{hour:02}:00:00Z" for hour in (8, 9, 10)]
    assert get_column(history.results, "si") == [0.46, 0.51]
    assert format_times(history.results) == ["2026-03-14T08:00:00Z", "2026-03-14T10:00:00Z"]


def map_lines(change):
    return "".join(change(line) + "\n" for line in PLAIN.splitlines())


FORMS = {
    "plain": PLAIN,
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", "|"),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": PLAIN.replace(",", "\t").replace(".", ","),
    "quoted decimal commas": map_lines(
        lambda x: '"' + x.replace(",", '","').replace(".", ",") + '"'
    ),
    "spaces": PLAIN.replace(",", " , "),
    "windows lines": PLAIN.replace("\n", "\r\n"),
    "old mac lines": PLAIN.replace("\n", "\r"),
    "sep line": "sep=;\n" + PLAIN.replace(",", ";"),
    "upper case": PLAIN.upper(),
    "title": "Furnace 1, March\n\nExported,2026-03-15 07:00\nRows,3\n" + PLAIN,
    "comments": "# logger 2.1; site A\n# interval: 3600 s\n" + PLAIN,
    "units": HEADER + ",°C,t/h,%\n" + ROWS,
    "two rows of units": HEADER + "yyyy-mm-dd,degC,t/h,wt%\nAvg,Avg,Avg,Smp\n" + ROWS,
    "groups": ",Blast,,Lab\n" + PLAIN,
    "merged time heading": "time,Blast,,Lab\n,temp,flow,si\n" + ROWS,
    "empty rows": HEADER + "\n" + FIRST + ",,,\n  \n" + SECOND + THIRD + ",,,\n" * 50,
    "empty columns": map_lines(lambda line: f",{line},,"),
    "trailing separator in rows": HEADER + ROWS.replace("\n", ",\n"),
    "totals": PLAIN + "Average,1181.9,26.4,0.485\nEnd of report\n",
    "pasted exports": HEADER + FIRST + HEADER + SECOND + THIRD,
    "newest first": HEADER + THIRD + SECOND + FIRST,
    "shuffled": HEADER + SECOND + THIRD + FIRST,
    "index": "," + HEADER + f"0,{FIRST}1,{SECOND}2,{THIRD}",
    "inch marks": map_lines(lambda line: line + ',a 12" pipe'),
    "spaces before quotes": map_lines(lambda line: ' "' + line.replace(",", '", "') + '"'),
    "byte order marks": "\ufeff" + HEADER + FIRST + "\ufeff" + HEADER + SECOND + THIRD,
    "remarks": map_lines(lambda line: line + ',"fine, I think\nso far"'),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_one_table_read_alike(read_text, form):
    assert_plain(read_text(FORMS[form]))


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        ("utf-8-sig", "风温"),
        ("utf-16", "风温"),
        ("utf-16-le", "Temp °C"),
        ("gbk", "热风温度"),
        ("gbk", "硅"),
        ("cp1252", "Düse"),
        ("cp1252", "T (°C)"),
        ("cp1252", "Presión año"),
    ],
)
def test_names_survive_their_encoding(tmp_path, encoding, name):
    history = read_file(write_file(tmp_path, PLAIN.replace("temp", name), encoding=encoding))
    assert_plain(history)
    assert history.readings.names == (name, "flow")


def test_any_other_encoding_can_be_named(tmp_path):
    path = write_file(tmp_path, PLAIN.replace("temp", "Дутьё"), encoding="cp1251")
    assert read_file(path, encoding="cp1251").readings.names == ("Дутьё", "flow")
    with pytest.raises(BadInputError, match="--encoding"):
        read_file(path, encoding="utf-8")


def test_columns_set_apart_by_spaces(read_text):
    history = read_text(
        "Column 4, May\n   a      b    si\n  1.5   20.0   0.4 \n  2.5  300.0   0.5 \n"
    )
    assert history.readings.values.tolist() == [[1.5, 20], [2.5, 300]]


def test_separator_can_be_named(read_text):
    assert_plain(read_text(FORMS["tabs"], separator="tab"))
    with pytest.raises(BadInputError, match="--separator takes"):
        read_text(PLAIN, separator="::")


def test_lines_are_counted_past_a_cell_with_a_line_break(read_text):
    history = read_text('a,si,note\n1.5,4,"two\nlines"\n7,2,\n1,2,3,4\n')
    assert "(line 5)" in str(history.summary)


def test_table_with_no_header_loses_no_row(read_text):
    history = read_text("1.5,7,0.4\n2.5,3,0.5\n3.5,9,0.7\n", targets=("column 3",))
    assert get_column(history.results, "column 3") == [0.4, 0.5, 0.7]


def test_numbers_can_be_names(read_text):
    history = read_text("si,1100,1102\n0.4,0.11,0.12\n0.5,0.21,0.25\n")
    assert history.readings.names == ("1100", "1102")
    assert get_column(history.readings, "1102") == [0.12, 0.25]


def test_repeated_names_take_their_group(read_text):
    history = read_text(",North,,South,,\ntime,temp,flow,temp,flow,si\n2026-03-14,1,2,3,4,0.5\n")
    assert history.readings.names == ("North temp", "North flow", "South temp", "South flow")


def test_totals_are_not_a_sample_where_rows_have_no_times(read_text):
    history = read_text("batch,temp,si\nA,10,1\nB,30,2\nC,20,4\nTotal,60,7\nEnd\n")
    assert get_column(history.results, "si") == [1, 2, 4]
    assert "2 rows: totals or remarks" in str(history.summary)


def test_row_with_extra_separator_is_excluded_and_its_line_reported(read_text):
    history = read_text(PLAIN + "2026-03-14 11:00:00,1,180.5,41,0.4\n")
    assert_plain(history)
    assert "line 5" in str(history.summary)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows of data"),
        (HEADER, "no rows of data"),
        (HEADER + ROWS.replace(".", ","), "line 2: 7 cells under 4 names"),
        (HEADER + FIRST + '"' + SECOND + THIRD, "line 3: a quote"),
        (PLAIN + "time,flow,temp,si\n" + FIRST, "another order"),
        ("<html><table><tr><td>1</td></tr></table></html>", "HTML"),
        (PLAIN.replace("si", "silicon"), "no column 'si'; the nearest are silicon"),
        ("time,si\n2026-03-14,0.4\n", "no column to use as an input"),
    ],
)
def test_unreadable_file_error_message(read_text, text, message):
    with pytest.raises(BadInputError, match=message):
        read_text(text)


def test_xlsx_with_notes_a_title_and_a_margin(tmp_path):
    rows = [[], ["Furnace 1"], [], *([None, *row] for row in CELLS), [None, "Mean", 1, 2, 3]]
    history = read_file(write_workbook(tmp_path, notes=[["Read me"], ["Version", 2]], data=rows))
    assert_plain(history)
    assert "remarks (line 8)" in str(history.summary)


def test_xlsx_with_a_merged_date_and_a_time_column(tmp_path):
    rows = [[None, time(row[0].hour), *row[1:]] for row in CELLS[1:]]
    rows[0][0] = datetime(2026, 3, 14)
    assert_plain(read_file(write_workbook(tmp_path, data=[["date", *CELLS[0]], *rows])))


def test_xlsx_errors_and_numbers_typed_as_text(tmp_path):
    rows = [["a", "b", "si"], ["#DIV/0!", "1.234", 1.234], [2.125, "2.000,5", "0,5"]]
    history = read_file(write_workbook(tmp_path, data=rows))
    assert history.readings.values.tolist() == [[BAD, 1234], [2.125, 2000.5]]
    assert get_column(history.results, "si") == [1.234, 0.5]


def test_xlsx_typed_cells_are_never_parsed(tmp_path):
    timestamp = datetime(2026, 2, 1, 8, 0, 0, 250_000)
    rows = [["time", "a", "si"], [timestamp, 1.234, 1 / 3], ["02/03/2026", "2,345", 1e-7]]
    history = read_file(write_workbook(tmp_path, data=rows), decimal="comma", date_order="dmy")
    assert format_times(history.readings) == ["2026-02-01T08:00:00.250000Z", "2026-03-02T00:00:00Z"]
    assert get_column(history.readings, "a") == [1.234, 2.345]
    assert get_column(history.results, "si") == [1 / 3, 1e-7]


def test_xlsx_numbers_give_the_ids_that_sensors_have_stored(tmp_path):
    rows = [["tap", "a", "si"], [31919, 5, 1], [2301.125, 2, 4], [7.5, 3, 2]]
    assert read_file(write_workbook(tmp_path, data=rows), id="tap").results.ids == [
        "31919",
        "2301.1250",
        "7.5",
    ]


def test_ambiguous_sheet_requires_an_option(tmp_path):
    path = write_workbook(tmp_path, north=CELLS, south=CELLS[:2])
    with pytest.raises(BadInputError, match=r"north.*south.*--sheet"):
        read_file(path)
    with pytest.raises(BadInputError, match="nearest are north"):
        read_file(path, sheet="nort")
    assert_plain(read_file(path, sheet="North"))
    assert len(read_file(path, lab_sheet="south").readings) == 3


def test_xls(tmp_path):
    book = xlwt.Workbook()
    sheet, dated = book.add_sheet("data"), xlwt.easyxf(num_format_str="DD/MM/YYYY hh:mm")
    for row, cells in enumerate(CELLS):
        for index, cell in enumerate(cells):
            sheet.write(row, index, cell, *([dated] if isinstance(cell, datetime) else []))
    book.save(tmp_path / "log.xls")
    assert_plain(read_file(tmp_path / "log.xls"))


def test_text_saved_under_an_excel_name(tmp_path):
    assert_plain(read_file(write_file(tmp_path, FORMS["tabs"], "log.xls", "utf-16")))
