"""The contract that every gateway parser must satisfy."""

import math
import random

import pytest

from tapcast.errors import BadInputError, TooLargeError
from tapcast.gateways import PARSERS
from tapcast.gateways.payload import MAX_ITEMS
from tapcast.gateways.points import ParserOptions
from tapcast.schema.batch import BAD
from tapcast.schema.times import EARLIEST, LATEST
from tests.support.gateways import ENCODERS

MS = 1767225604120
OPTIONS = ParserOptions(now=(MS + 60_000) * 1000)

pytestmark = pytest.mark.parametrize("name", PARSERS)


def parse_rows(name, rows):
    return PARSERS[name](ENCODERS[name](rows), OPTIONS)


def to_triples(points):
    tags = [points.tags[series][0] for series in points.series]
    return list(zip(tags, points.times, points.values, strict=True))


def test_values_keep_their_tag_time_and_every_digit(name):
    rows = [("a", MS, 0.1 + 0.2, True), ("风 温, °C=", MS + 1, -7, True), ("a", MS + 9, 1e-9, True)]
    points = parse_rows(name, rows)
    assert to_triples(points) == [(tag, ms * 1000, value) for tag, ms, value, _ in rows]
    assert points.series == [0, 1, 0]
    assert points.indices == [0, 1, 2]
    assert points.sent_at == (MS + 9) * 1000


def test_a_value_of_bad_quality_is_not_passed_on(name):
    points = parse_rows(name, [("a", MS, 1180.5, False), ("b", MS, 2.0, True)])
    assert points.values == [BAD, 2.0]
    assert not points.faults


def test_boolean_is_converted_to_one_or_zero(name):
    assert parse_rows(name, [("on", MS, True, True), ("off", MS, False, True)]).values == [1.0, 0.0]


@pytest.mark.parametrize("value", [math.nan, -math.inf, 1e30, 10**400, "I/O Timeout"])
def test_invalid_value_affects_no_other_value(name, value):
    points = parse_rows(name, [("a", MS, 1.0, True), ("b", MS, value, True), ("c", MS, 3.0, True)])
    assert points.values == [1.0, BAD, 3.0]
    assert list(points.faults) == [1]


def test_invalid_time_rejects_only_its_row(name):
    points = parse_rows(name, [("a", -(10**19), 1.0, True), ("b", MS, 2.0, True)])
    assert to_triples(points) == [("b", MS * 1000, 2.0)]
    assert [item.index for item in points.rejected] == [0]


def test_non_utf8_bytes_reject_only_their_row(name):
    body = ENCODERS[name]([("a", MS, "X?X", True), ("b", MS, 2.0, True)])
    assert PARSERS[name](body.replace(b"X?X", b"\xb0C"), OPTIONS).values == [BAD, 2.0]


def test_a_byte_order_mark_is_skipped(name):
    body = b"\xef\xbb\xbf" + ENCODERS[name]([("a", MS, 1.0, True)])
    assert to_triples(PARSERS[name](body, OPTIONS)) == [("a", MS * 1000, 1.0)]


@pytest.mark.slow
def test_too_long_a_batch_is_refused(name):
    with pytest.raises(TooLargeError):
        parse_rows(name, [("a", MS, 1.0, True)] * (MAX_ITEMS + 1))


@pytest.mark.slow
def test_fuzzed_payloads_give_valid_points_or_a_tapcast_error(name):
    rng = random.Random(6)
    whole = ENCODERS[name]([("a b", MS, 1.5, True), ("c", MS + 1, 2, False), ("d", MS, "x", True)])
    scraps = [b"", b"null", b"[]", b"{}", b"true", b"-", b"e999", b"9" * 30, b"NaN", b'""', b".5"]
    scraps += [bytes([byte]) for byte in b'\\",= \n\0\xff#i:[{']
    survivors = 0
    for _ in range(8000):
        body = bytearray(whole)
        for _ in range(rng.randint(1, 3)):
            index = rng.randrange(len(body) + 1)
            body[index : index + rng.choice([0, 1, 3, 4, 13])] = rng.choice(scraps)
        try:
            points = PARSERS[name](bytes(body), OPTIONS)
        except BadInputError:
            continue
        survivors += 1
        assert len(points.series) == len(points.times) == len(points.values) == len(points.indices)
        assert all(type(time) is int and EARLIEST <= time <= LATEST for time in points.times)
        assert all(value == BAD or abs(value) <= 1e25 for value in points.values)
        assert all(points.tags[series] for series in points.series)
    assert survivors > 300
