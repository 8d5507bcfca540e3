"""The estimate that admits a spec agrees with what its predictor then holds."""

import numpy as np
import pytest

from tapcast.schema.prediction import Query
from tapcast.sensor.memory import estimate_predictor_bytes
from tests.support.sensor_harness import SensorHarness, format_hour


@pytest.mark.parametrize(
    "spec", [{}, {"model": {"kind": "local"}}, {"ordered": False, "lab_delay": None}]
)
def test_the_estimate_is_near_the_size_of_a_full_predictor(spec):
    names = [f"x{index}" for index in range(120)]
    rows = np.random.default_rng(0).normal(size=(170, len(names))).tolist()
    harness = SensorHarness(inputs=names, window=150, **spec)
    harness.write(
        [
            {"time": format_hour(hour), "values": dict(zip(names, row, strict=True), y=row[0])}
            for hour, row in enumerate(rows)
        ]
    )
    harness.sensor.predict(Query())
    actual_bytes = harness.sensor.predictors["y"].nbytes
    assert 0.8 * actual_bytes <= estimate_predictor_bytes(harness.sensor.spec) <= 1.5 * actual_bytes
