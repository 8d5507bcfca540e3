"""The default `max_age` in untimed tables, and where lab results are seconds apart."""

import numpy as np
import pytest

from tapcast.schema.times import SECOND, format_time
from tests.support.sensor_harness import START, SensorHarness, generate_plant_data, get_reasons

STALE = ("stale_input", "a")


def generate_fast_data(count, start):
    """Return readings and results one second apart from time `start`."""
    return [
        [item | {"time": format_time(start + row * SECOND)} for row, item in enumerate(items)]
        for items in generate_plant_data(count)
    ]


def remove_input(reading):
    return reading | {"values": {name: reading["values"][name] for name in "bc"}}


@pytest.mark.parametrize(
    ("start", "result_stride", "max_age"),
    [(SECOND, 1, 3), (SECOND, 60, 3), (START, 1, 3), (START, 10, 5), (START, 60, 30)],
    ids=["untimed", "untimed with sparse results", "1 s", "10 s", "60 s"],
)
def test_max_age_follows_the_lab_interval(start, result_stride, max_age):
    count = 40 * result_stride
    readings, results = generate_fast_data(count + max_age + 1, start)
    harness = SensorHarness().load(readings[:count], results[:count:result_stride])
    harness.write([remove_input(reading) for reading in readings[count:-1]])
    assert STALE not in get_reasons(harness.predict())
    assert STALE in get_reasons(harness.write(remove_input(readings[-1])).prediction)


@pytest.mark.slow
@pytest.mark.parametrize("start", [SECOND, START], ids=["untimed", "timed"])
def test_good_intervals_keep_their_coverage_in_gaps_of_16_rows(start):
    readings, results = generate_fast_data(440, start)
    harness = SensorHarness().load(readings[:200], results[:200])
    with_gaps = [
        remove_input(reading) if row % 60 < 16 else reading
        for row, reading in enumerate(readings[200:])
    ]
    predictions = [item.targets["y"] for item in harness.stream(with_gaps, results[200:])]
    good = np.array([item.status == "good" for item in predictions])
    covered = np.array(
        [
            item.lower <= result["values"]["y"] <= item.upper
            for item, result in zip(predictions, results[200:], strict=True)
        ]
    )
    assert not good.reshape(-1, 60)[:, 3:16].any()
    assert good.mean() > 0.5
    assert covered[good].mean() >= 0.85


@pytest.mark.parametrize(("input_spec", "max_delay"), [({}, 15), ({"max_age": "2s"}, 2)])
def test_server_clock_allows_for_delivery_unless_max_age_is_set(input_spec, max_delay):
    harness = SensorHarness(inputs=dict.fromkeys("abc", input_spec))
    harness.load(*generate_fast_data(60, START))
    deadline = START + (59 + max_delay) * SECOND
    assert harness.predict(now=deadline).status == "good"
    assert harness.predict(now=deadline + SECOND).status == "bad"
