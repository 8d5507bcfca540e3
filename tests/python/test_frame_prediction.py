"""`SoftSensor.predict` on a frame: readings with times, and what-ifs without."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tapcast import SoftSensor
from tapcast.errors import BadInputError
from tests.support.sensor_harness import FIXED, generate_plant_data

SPEC = {"inputs": ["a", "b", "c"], "targets": ["y"], "lab_delay": "0s", "model": FIXED}
DATA = pl.DataFrame(
    {"time": reading["time"]} | reading["values"] | result["values"]
    for reading, result in zip(*generate_plant_data(210), strict=True)
).with_columns(pl.col("time").str.to_datetime(time_zone="UTC"))
TRAIN, TEST = DATA[:150], DATA[150:]


def train_sensor(frame=TRAIN, **spec):
    sensor = SoftSensor(SPEC | spec)
    sensor.add_readings(frame)
    return sensor


def get_field(predictions, key="value"):
    return [prediction["targets"]["y"][key] for prediction in predictions]


@pytest.fixture(scope="module")
def sensor():
    return train_sensor()


@pytest.mark.parametrize("spec", [{}, {"horizon": "2h"}, {"ordered": False, "lab_delay": None}])
def test_timed_rows_match_live_predictions_and_leave_the_sensor_unchanged(spec):
    sensor = train_sensor(**spec)
    before = sensor.describe()
    predictions = sensor.predict(TEST[:12].sample(fraction=1, shuffle=True, seed=0))
    assert sensor.describe() == before
    rows = TEST[:12].drop("y").iter_slices(1)
    expected = [sensor.add_readings(row)["prediction"] for row in rows]
    for key in ("value", "lower", "upper"):
        assert get_field(predictions, key) == pytest.approx(get_field(expected, key))
    assert [(item["time"], item["status"], item["what_if"]) for item in predictions] == [
        (item["time"], item["status"], False) for item in expected
    ]


def test_intervals_of_a_test_set_hold_its_results(sensor):
    predictions, actual = sensor.predict(TEST), TEST["y"].to_numpy()
    lower, upper = (np.array(get_field(predictions, key)) for key in ("lower", "upper"))
    assert ((lower <= actual) & (actual <= upper)).mean() >= 0.85
    assert (predictions[0]["status"], predictions[-1]["status"]) == ("good", "uncertain")


def test_time_may_be_an_index_or_text_or_in_the_future(sensor):
    expected = get_field(sensor.predict(TEST[:3]))
    text = TEST[:3].with_columns(pl.col("time").dt.to_string("%+")).rename({"time": "Date"})
    indexed = pd.DataFrame(TEST[:3].to_dict(as_series=False)).set_index("time")
    assert get_field(sensor.predict(text)) == get_field(sensor.predict(indexed)) == expected
    two_times = text.with_columns(Logged=pl.col("Date"))
    with pytest.raises(BadInputError, match="time="):
        sensor.predict(two_times)
    assert get_field(sensor.predict(two_times, time="Date")) == expected
    future = TEST[:1].with_columns(pl.col("time").dt.offset_by("100y"))
    assert sensor.predict(future)[0]["time"].startswith("2124")


def test_empty_and_repeated_rows_get_a_prediction_each(sensor):
    empty = TEST[1:6].select("time")
    predictions = sensor.predict(pl.concat([TEST[:1], TEST[:1], empty], how="diagonal"))
    assert [item["status"] for item in predictions] == ["good"] * 5 + ["bad"] * 2


def test_rows_that_the_sensor_has_learnt_are_not_good(sensor):
    assert {item["status"] for item in sensor.predict(TRAIN[100:103])} == {"uncertain"}


def test_untimed_test_set_needs_what_if(sensor):
    untimed = TEST[:3].select("a", "b", "c")
    with pytest.raises(BadInputError, match="what_if=True"):
        sensor.predict(untimed)
    with pytest.raises(BadInputError, match="needs a time column"):
        sensor.predict(untimed, what_if=False)
    what_ifs = sensor.predict(untimed, what_if=True)
    assert what_ifs == [sensor.predict(row) for row in untimed.to_dicts()]
    assert what_ifs == sensor.predict(TEST[:3].drop("y"), what_if=True)
    assert [item["what_if"] for item in sensor.predict(untimed.select("a"))] == [True] * 3


def test_untimed_readings_continue_the_row_numbers(sensor):
    predictions = train_sensor(TRAIN.drop("time")).predict(TEST[:3].drop("time"), what_if=False)
    assert predictions[0]["time"] == "1970-01-01T00:02:31Z"
    assert get_field(predictions) == pytest.approx(get_field(sensor.predict(TEST[:3])))


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (TEST.with_columns(pl.col("time").dt.replace_time_zone(None)), {}, "lined up"),
        (TEST.with_columns(pl.col("time").shift()), {}, "line 0 has no time"),
        (TEST.with_columns(a=pl.lit("high")), {}, "line 0: a: 'high'"),
        (TEST.select("time", "y"), {}, "no column holds a value of a"),
        (TEST, {"time": "date"}, "no column 'date'"),
        (TEST, {"now": "2024-02-01T00:00:00Z"}, "now: not allowed"),
        ({"a": 100}, {"what_if": False}, "need a frame"),
    ],
)
def test_invalid_call_names_its_cause(sensor, frame, options, message):
    with pytest.raises(BadInputError, match=message):
        sensor.predict(frame, **options)
