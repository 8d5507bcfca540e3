"""Quality columns whose codes may mean either good or bad."""

import pytest

from tapcast.errors import BadInputError
from tapcast.schema.batch import BAD
from tests.support.tables import (
    format_csv,
    get_column,
    make_minute_times,
    read_file,
    write_workbook,
)


def build_flag_table(name, flags=(True, False, True, False)):
    times = make_minute_times(4).tolist()
    return {"time": times, "so2": [4, 9, 2, 7], name: list(flags), "si": [1, 3, 2, 5]}


@pytest.mark.parametrize("name", ["so2-Flag", "so2_Flag", "so2 标记"])
def test_boolean_flag_column_is_rejected_until_good_is_given(read_text, name):
    text = format_csv(**build_flag_table(name))
    with pytest.raises(BadInputError, match=f"{name} holds .*--good"):
        read_text(text)
    assert get_column(read_text(text, good=("true",)).readings, "so2") == [4, BAD, 2, BAD]
    assert get_column(read_text(text, good=("false",)).readings, "so2") == [BAD, 9, BAD, 7]


@pytest.mark.parametrize(
    ("name", "code"), [("so2_Flag", False), ("so2_Flag", True), ("so2 Validity", "N")]
)
def test_constant_ambiguous_code_is_rejected(read_text, name, code):
    with pytest.raises(BadInputError, match="--good"):
        read_text(format_csv(**build_flag_table(name, [code] * 4)))


def test_boolean_flag_column_of_a_workbook_is_rejected(tmp_path):
    columns = build_flag_table("so2 flag")
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    with pytest.raises(BadInputError, match="--good"):
        read_file(write_workbook(tmp_path, log=rows))


@pytest.mark.parametrize("name", ["Flag", "Questionable", "Invalid"])
def test_long_form_boolean_quality_is_unambiguous_only_by_column_name(read_text, name):
    rows = {
        "time": make_minute_times(4).repeat(2),
        "Tag": ["so2", "si"] * 4,
        "Value": [4, 1, 9, 3, 2, 2, 7, 5],
    }
    flags = [False] + [True] * 7
    with pytest.raises(BadInputError, match="--good"):
        read_text(format_csv(**rows, **{name: flags}), long=f"Tag,Value,{name}")
    history = read_text(format_csv(**rows, Quality=flags), long="Tag,Value,Quality")
    assert get_column(history.readings, "so2") == [BAD, 9, 2, 7]
