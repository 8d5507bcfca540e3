"""The declared types of record bodies match what the sensor writes."""

import pytest
from pydantic import TypeAdapter

from tapcast.schema import audit
from tests.support.sensor_harness import SensorHarness, generate_plant_data


@pytest.fixture(scope="module")
def records():
    readings, results = generate_plant_data(50)
    harness = SensorHarness(horizon=["0s", "1h"]).load(readings[:40], results[:40])
    harness.stream(readings[40:], results[40:])
    return [audit.Author("operator", "a note").attach_to(record) for record in harness.records]


@pytest.mark.parametrize(
    ("kind", "key_prefix", "body_type"),
    [
        (audit.PREDICTION, "", audit.PredictionBody),
        (audit.RESULT, "", audit.ResultBody),
        (audit.SCORE, "", audit.ScoreBody),
        (audit.CHANGE, "", audit.Change),
        (audit.MODEL, audit.SERVED_KEY, audit.Activation),
        (audit.MODEL, tuple("0123456789abcdef"), audit.ModelRecord),
    ],
)
def test_every_written_key_is_declared(records, kind, key_prefix, body_type):
    bodies = [
        record.body
        for record in audit.select_records(records, kind)
        if record.key.startswith(key_prefix)
    ]
    assert bodies
    adapter = TypeAdapter(body_type)
    for body in bodies:
        assert adapter.validate_python(body).keys() == body.keys()
