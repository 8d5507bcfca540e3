"""What is particular to each format, and to each quality scheme."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from influxdb_client import Point

from tapcast.errors import BadInputError
from tapcast.gateways import kepware, line_protocol, telegraf
from tapcast.gateways.node_field_cache import NodeFieldCache
from tapcast.gateways.points import ParserOptions
from tapcast.gateways.quality import is_good
from tapcast.schema.batch import BAD

SECONDS = 1767225600
TIME = SECONDS * 10**6
NOW = TIME + 5
# Line protocol has no way to end a name with a backslash.
NAMES = st.text(' ,="#é风a\\', min_size=1).filter(lambda name: not name.endswith("\\"))


def parse_lines(text, **options):
    return line_protocol.parse_payload(text.encode(), ParserOptions(NOW, **options))


def get_values_by_tag(points):
    pairs = zip(points.series, points.values, strict=True)
    return {tag: value for series, value in pairs for tag in points.tags[series]}


@pytest.mark.parametrize(
    ("scheme", "good", "bad", "unclear"),
    [
        ("boolean", [True, 1, "true", "Y", "yes"], [False, 0, "False", "N", "No"], [192]),
        ("opc-da", [192, 216, 0x7FC0, "192", 192.0], [0, 24, 64, 68], [-1]),
        ("opc-ua", [0, 0x0400, 0x00960000], [0x40000000, 0x808C0000, -2138308608], [2**32]),
        ("ignition", [0, 192, "Good"], [1073742080, -2147483136, 257, 516, "Bad_Stale"], []),
        ("hj212", ["N"], [*"FMSDCTB", "Sd", "Nt", "good"], []),
        (
            "auto",
            [True, 192, "OK (0x0)", "The operation succeeded. StatusGood (0x0)"],
            [False, "Good luck (0x80000000)", "Uncertain", "D", 0x80000000],
            [0, 1, 24, 64, None, [], 0.5, "", "maybe", "Y", "N", "T", "G"],
        ),
        ("auto", ["0x480", "0xC0", "0x4000"], ["0x808C0480", "0x40000400"], ["0x0", "0x18"]),
        ("opc-da", ["0xD8"], ["0x18", "0x480"], []),
    ],
)
def test_quality_is_read_in_its_own_scheme(scheme, good, bad, unclear):
    for qualities, verdict in ((good, True), (bad, False), (unclear, None)):
        assert [is_good(item, scheme) for item in qualities] == [verdict] * len(qualities)


def test_an_unclear_quality_is_bad_and_names_the_option():
    points = parse_lines("m a=1,quality=0i")
    assert points.values == [BAD]
    assert "?quality=" in points.faults[0]
    assert parse_lines("m a=1,quality=0i", quality="opc-ua").values == [1.0]


@pytest.mark.parametrize(
    ("line", "scheme", "expected"),
    [
        ('m a=1,quality="N"', "boolean", BAD),
        ('m a=1,quality="N"', "hj212", 1.0),
        ('m a=1,a-Flag="N"', "hj212", 1.0),
        ("m,Flag=N a=1", "hj212", 1.0),
        ("m a=1,Flag=true", "boolean", 1.0),
        ("m a=1,a-Flag=false", "boolean", BAD),
        ("m,Flag=true a=1", "boolean", 1.0),
    ],
)
def test_ambiguous_code_is_rejected_until_its_scheme_is_named(line, scheme, expected):
    points = parse_lines(line)
    assert points.values == [BAD]
    assert "?quality=" in points.faults[0] and scheme in points.faults[0]
    points = parse_lines(line, quality=scheme)
    assert (points.values, points.faults) == ([expected], {})


def test_quality_may_be_a_label_or_belong_to_one_field():
    assert parse_lines("m,quality=bad a=1,b=2").values == [BAD, BAD]
    assert parse_lines("m a=1,a_quality=false,b=2").values == [BAD, 2.0]
    stack = 'm a21026-Rtd=31.5,a21026-Flag="C",a21002-Rtd=40,a21002-Flag="N"'
    assert parse_lines(stack).values == [BAD, 40.0]


def test_a_field_called_quality_can_be_a_value():
    values = get_values_by_tag(parse_lines("wine ph=3.1,quality=6", quality="none"))
    assert (values["ph"], values["quality"]) == (3.1, 6.0)


def test_a_field_goes_by_its_name_its_measurement_its_labels_and_its_node():
    points = parse_lines(r'opcua,id=ns\=2;s\=T,unit=bf1 temp=1,Quality="OK (0x0)"')
    assert points.tags == [("temp", "opcua.temp", "ns=2;s=T.temp", "bf1.temp", "ns=2;s=T")]
    assert parse_lines("blast_temp value=1").tags[0][0] == "blast_temp"
    assert parse_lines("plc,tag=BF1.T value=1").tags[0][0] == "BF1.T"


@pytest.mark.parametrize(
    ("line", "tag"),
    [
        ('opcua,id=T Quality="Bad (0x80000000)"', "T"),
        (r'opcua,id=ns\=2;s\=BF1.T Quality="Bad (0x80000000)",DataType="Null"', "BF1.T"),
        ("blast_temp quality=false", "blast_temp"),
        ("furnace,unit=bf1 temp_quality=false,flow=3", "bf1.temp"),
        ('stack a21026-Flag="D"', "a21026-Rtd"),
    ],
)
def test_a_quality_with_no_value_is_bad(line, tag):
    assert get_values_by_tag(parse_lines(line))[tag] == BAD


def test_a_value_that_is_named_like_a_quality_fails_nothing():
    values = get_values_by_tag(parse_lines("boiler steam_quality=0.97"))
    assert (values["steam_quality"], "steam" in values) == (0.97, False)


def test_point_without_values_marks_its_cached_fields_bad():
    options = {"field_cache": NodeFieldCache(), "source": "east"}
    parse_lines('m,unit=1 a=1,b=2,Quality="Good"\nm,unit=2 c=3,Quality="Good"', **options)
    values = get_values_by_tag(parse_lines('m,unit=1 Quality="Bad"', **options))
    assert (values["a"], values["1.b"], "c" in values) == (BAD, BAD, False)
    assert "a" not in get_values_by_tag(
        parse_lines('m,unit=1 Quality="Bad"', **options | {"source": "west"})
    )


@pytest.mark.slow
def test_node_field_cache_evicts_least_recently_used():
    names = NodeFieldCache()
    for node in range(30_000):
        names.put_fields(node, ["a", "b"])
        names.put_fields("busy", ["c"])
    assert [names.get_fields(node) for node in (0, 29_999, "busy")] == [[], ["a", "b"], ["c"]]


def test_a_string_may_hold_lines_that_are_not_points():
    points = parse_lines('m note="one\nm a=9\n# two\n",a=1\nm b=2')
    assert (points.values, points.indices, points.rejected) == ([BAD, 1.0, 2.0], [0, 0, 4], [])


def test_stray_quote_rejects_only_its_line():
    points = parse_lines('m note="oops\nm a=1\nm note="fine",b=2\nm note="oops\nm c=3')
    assert [value for value in points.values if value != BAD] == [1.0, 2.0, 3.0]
    assert [item.index for item in points.rejected] == [0, 3]


@pytest.mark.parametrize(("unit", "zeros"), [("s", 0), ("ms", 3), ("us", 6), ("ns", 9)])
def test_each_time_unit(unit, zeros):
    stamp = SECONDS * 10**zeros
    assert parse_lines(f"m a=1 {stamp}", precision=unit).times == [TIME]
    metric = json.dumps({"fields": {"a": 1}, "timestamp": stamp}).encode()
    assert telegraf.parse_payload(metric, ParserOptions(NOW)).times == [TIME]


def test_seconds_are_not_taken_for_nanoseconds():
    points = parse_lines(f"m a=1 {SECONDS}")
    assert not points.values
    assert "?precision=" in points.rejected[0].reason


def test_a_line_with_no_time_gets_the_servers():
    assert parse_lines(f"m a=1 {TIME}000\nm a=2").times == [TIME, NOW]


def test_comments_blank_lines_and_carriage_returns_are_skipped():
    points = parse_lines("# a note\r\n\r\nm a=1i,b=2u,c=-.5e1,d=F\r\nbroken\r\nm e=5\r\n")
    assert points.values == [1.0, 2.0, -5.0, 0.0, 5.0]
    assert [item.index for item in points.rejected] == [3]


def test_a_string_field_hides_what_looks_like_fields():
    values = get_values_by_tag(parse_lines(r'm note="x \" a=9,b=9 \\",a=1'))
    assert values["a"] == 1.0
    assert "b" not in values


@pytest.mark.slow
@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    label=NAMES,
    note=st.text(' ,="\\é1#\n\r'),
    fields=st.dictionaries(NAMES, st.floats(-1e20, 1e20), min_size=1),
)
def test_lines_from_the_official_client_read_back(label, note, fields):
    point = Point.from_dict(
        {"measurement": "m, m", "tags": {label: label}, "fields": {**fields, "note": note}}
    )
    values = get_values_by_tag(parse_lines(point.to_line_protocol()))
    assert {name: values[f"{label}.{name}"] for name in fields} == fields


def test_the_telegraf_address_reads_its_default_format_too():
    assert telegraf.parse_payload(b"m a=1", ParserOptions(NOW)).values == [1.0]
    assert telegraf.parse_payload(b"[plc]m a=1", ParserOptions(NOW)).values == [1.0]
    assert telegraf.parse_payload(b"nonsense", ParserOptions(NOW)).rejected[0].code == "bad_item"
    with pytest.raises(BadInputError, match="not JSON"):
        telegraf.parse_payload(b'{"metrics": [', ParserOptions(NOW))


def test_kepware_publish_time_is_used_as_sent_at():
    message = {"timestamp": SECONDS * 1000, "values": [{"id": "a", "v": "1.5", "t": 5}, 7]}
    points = kepware.parse_payload(json.dumps(message).encode(), ParserOptions(NOW))
    assert (points.values, points.times, points.sent_at) == ([1.5], [5000], TIME)
    assert [item.index for item in points.rejected] == [1]


def test_overlong_line_is_rejected_individually():
    points = parse_lines(f'm note="{"x" * 250_000}"\nm a=1')
    assert (points.values, [item.code for item in points.rejected]) == ([1.0], ["too_many"])
