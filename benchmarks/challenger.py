"""How often a challenger is called better, on simulated plants, with a look after each result.

The target is a drifting signal plus lab noise. Each input is a noisy measure of the signal.
"""

import argparse

import numpy as np
from scipy.signal import lfilter

from benchmarks.timing import print_table
from tests.support.sensor_harness import SensorHarness, format_hour

LOADED, STREAMED = 100, 200  # results
LAB_NOISE = 0.2
LIVE_NOISE = 0.2  # of `a`, which is the live model's input
# Each challenger's inputs, and the noise of `b`.
CHALLENGERS = {
    "No better": (["b"], 0.2),
    "15% better, with a further input": (["a", "b"], 0.165),
    "15% better, with no input in common": (["b"], 0.1305),
}
MODEL = {"kind": "global", "penalty": 50, "sigma2": 20, "lags": 0, "result_lags": 0}


def run_trial(seed: int, inputs: list[str], noise: float) -> tuple[bool, float]:
    """Return whether the challenger was ever rated better, and its final gain."""
    rng, count = np.random.default_rng(seed), LOADED + STREAMED
    signal = lfilter([0.6], [1, -0.8], rng.normal(size=count))
    measures = signal[:, None] + (LIVE_NOISE, noise) * rng.normal(size=(count, 2))
    actual = 10 + signal + LAB_NOISE * rng.normal(size=count)
    readings = [
        {"time": format_hour(row), "values": {"a": a, "b": b}}
        for row, (a, b) in enumerate(measures.tolist())
    ]
    results = [
        {"time": format_hour(row), "values": {"y": y}} for row, y in enumerate(actual.tolist())
    ]
    harness = SensorHarness(inputs=["a", "b"], window=LOADED, model=MODEL)
    harness.load(readings[:LOADED], results[:LOADED])
    harness.update_spec(inputs=["a"])
    harness.start_challenger(inputs=inputs)
    sensor, verdicts = harness.sensor, set()
    for reading, result in zip(readings[LOADED:], results[LOADED:], strict=True):
        harness.stream([reading], [result])
        scores = sensor.challenger.compute_scores(sensor.live, 0)["y"]
        verdicts.add(scores.verdict)
    return "better" in verdicts, scores.gain.value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    runs, rows = parser.parse_args().runs, []
    for name, challenger in CHALLENGERS.items():
        called, gains = np.array([run_trial(seed, *challenger) for seed in range(runs)]).T
        rows.append([name, 100 * gains.mean(), int(called.sum())])
    print_table(f"{runs} runs", ["Challenger", "Mean gain %", "Ever called better"], rows)


if __name__ == "__main__":
    main()
