"""The join of lab results to their scores."""

import pytest

from tapcast.audit.results import is_scored, join_scores
from tapcast.audit.validity import ResultValidity
from tapcast.schema.audit import SCORE, Record, build_result_record


def make_result(time, item_id="", *, valid=True, withdrawn=False):
    return build_result_record("y", time, item_id, 1.0, 0, valid=valid, withdrawn=withdrawn)


def make_score(time, value, item_id=None, target="y", **fields):
    return Record(SCORE, time, "", {"id": item_id, "target": target, "value": value, **fields})


def test_scores_are_joined_on_time_id_and_target():
    results = [make_result(2, "a"), make_result(2, "b"), make_result(3), make_result(5)]
    scores = [
        make_score(1, 10, "a"),
        make_score(2, 20, "a", horizon="1h"),
        make_score(2, 21, "a"),
        make_score(2, 22, "b", target="z"),
        make_score(4, 40),
        make_score(5, 50),
    ]
    actual = [
        {horizon: score["value"] for horizon, score in joined.scores.items()}
        for joined in join_scores(results, iter(scores), ResultValidity({}))
    ]
    assert actual == [{None: 21, "1h": 20}, {}, {}, {None: 50}]


@pytest.mark.parametrize(
    ("result_flags", "score_fields", "expected"),
    [
        ({}, {}, True),
        ({}, {"scored": False}, False),
        ({"withdrawn": True}, {"scored": True}, False),
        ({"valid": False}, {"scored": True}, False),
    ],
)
def test_current_validity_overrides_the_stored_score_flag(result_flags, score_fields, expected):
    result, score = make_result(1, **result_flags), make_score(1, 10, **score_fields)
    assert is_scored(result.body, score.body) is expected
