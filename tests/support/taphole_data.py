"""Synthetic hourly data with a formula input, a taphole category and an auxiliary target."""

import numpy as np

from tests.support.sensor_harness import SensorHarness, format_hour

HOLES = {"east": 0.0, "西": 1.0, 3: -1.0}
INPUTS = {"a": {}, "b": {}, "ratio": {"formula": "a / b"}, "hole": {"category": True}}
TARGETS = {"y": {"lab_delay": "2h"}, "heat": {"lab_delay": "5min"}}


def generate_taphole_data(count, seed=0):
    """Return readings, results of y, and results of heat sampled 15 minutes before each y."""
    rng = np.random.default_rng(seed)
    readings, y_results, heat_results = [], [], []
    for row in range(count):
        a, b = rng.uniform(4, 8, 2).round(3).tolist()
        hole, hidden = list(HOLES)[rng.integers(3)], rng.normal()
        y = 10 + a / b + HOLES[hole] + 0.4 * hidden + 0.02 * rng.normal()
        readings.append({"time": format_hour(row), "values": {"a": a, "b": b, "hole": hole}})
        y_results.append({"time": format_hour(row), "values": {"y": round(y, 4)}})
        heat_results.append(
            {"time": format_hour(row - 0.25), "values": {"heat": round(1500 + 10 * hidden, 2)}}
        )
    return readings, y_results, heat_results


def create_trained_harness(count=80, **spec):
    readings, y_results, heat_results = generate_taphole_data(count)
    return SensorHarness(**{"inputs": INPUTS} | spec).load(
        readings, y_results + heat_results * ("targets" in spec)
    )


def make_reading(row, **values):
    return {"time": format_hour(row), "values": {"a": 6.0, "b": 6.1, "hole": "east"} | values}
