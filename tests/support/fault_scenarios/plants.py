"""Fault-free feeds: simulated plants, and segments of the real cases."""

import json
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.signal import lfilter

from tapcast.schema.times import DAY, HOUR, MINUTE, SECOND, parse_duration, parse_time
from tests.support.data import DATA
from tests.support.fault_scenarios.feed import Feed

START = parse_time("2020-01-01T00:00:00Z")
_SET_POINT_STEPS = 25  # the mean time between moves of a set point


@dataclass(frozen=True)
class SimulatedPlant:
    """A lagged, mildly curved response to some inputs. A step is the time between samples."""

    step: int
    readings_per_step: int
    relevant: int  # autocorrelated inputs that affect the target
    irrelevant: int  # autocorrelated inputs that do not
    set_points: int  # piecewise-constant inputs that affect the target
    memory: float  # autocorrelation time of an input, in steps
    dead_time: float  # steps
    time_constant: float  # steps
    noise: float  # of the lab, and also of unmeasured causes, relative to the target's std
    lab_delay: float  # steps
    polls_per_update: int = 1  # over 1, the gateway polls faster than the instruments update

    def generate_feed(self, result_count, rng):
        per_step = self.readings_per_step
        rows = result_count * per_step
        smooth_signals = [
            self._generate_smooth_noise(rows, rng) for _ in range(self.relevant + self.irrelevant)
        ]
        set_point_signals = [self._generate_set_point(rows, rng) for _ in range(self.set_points)]
        target = self._compute_response([*smooth_signals[: self.relevant], *set_point_signals], rng)
        target += self.noise * (self._generate_smooth_noise(rows, rng) + rng.normal(size=rows))
        measured = [signal + 0.03 * rng.normal(size=rows) for signal in smooth_signals]
        signals = np.column_stack([*measured, *set_point_signals])
        levels = 10 ** rng.uniform(1, 3, signals.shape[1])
        values = levels * (1 + rng.uniform(0.02, 0.1, len(levels)) * signals)
        updates = np.arange(rows) // self.polls_per_update * self.polls_per_update
        times = START + np.arange(rows) * (self.step // per_step)
        names = [f"x{number}" for number in range(len(levels))]
        truths = (10 + target[::per_step]).round(2)
        delay = round(self.lab_delay * self.step)
        return Feed.from_arrays(
            names, times, values[updates].round(3), times[::per_step], truths, delay
        )

    def _generate_smooth_noise(self, rows, rng):
        decay = np.exp(-1 / (self.memory * self.readings_per_step))
        return lfilter([np.sqrt(1 - decay**2)], [1, -decay], rng.normal(size=rows))

    def _generate_set_point(self, rows, rng):
        moves = np.cumsum(rng.random(rows) < 1 / (_SET_POINT_STEPS * self.readings_per_step))
        return rng.normal(size=moves[-1] + 1)[moves]

    def _compute_response(self, drivers, rng):
        gains = rng.choice([-1, 1], len(drivers)) / np.arange(1, len(drivers) + 1)
        drive = gains @ drivers + 0.3 * np.tanh(drivers[0]) * drivers[1]
        delayed = np.r_[np.zeros(round(self.dead_time * self.readings_per_step)), drive][
            : len(drive)
        ]
        decay = np.exp(-1 / (self.time_constant * self.readings_per_step))
        response = lfilter([1 - decay], [1, -decay], delayed)
        return response / response.std()


# fmt: off
SIMULATED = {
    #                    step    readings causes irrelevant set points
    #                                         memory dead  constant noise delay
    "furnace": SimulatedPlant(HOUR,        6,  4, 3, 1,  8,  2,   2,   0.25, 1),
    "stack":   SimulatedPlant(5 * MINUTE,  1,  3, 1, 0,  10, 0,   0.3, 0.08, 6),
    "column":  SimulatedPlant(20 * MINUTE, 40, 3, 2, 2,  4,  0.5, 1,   0.1,  2),
    "polled":  SimulatedPlant(5 * MINUTE,  30, 3, 2, 1,  6,  0.3, 0.7, 0.1,  1, polls_per_update=6),
    "mill":    SimulatedPlant(10 * MINUTE, 1,  2, 2, 1,  12, 1,   5,   0.05, 3),
    "kiln":    SimulatedPlant(10 * MINUTE, 1,  2, 1, 0,  4,  0,   16,  0.03, 24),
    "lagoon":  SimulatedPlant(DAY,         1,  3, 9, 0,  2,  0,   0.5, 0.4,  0),
}
# fmt: on


def load_real_cases():
    """Return the entries of cases.json by name, or none if the real data is absent."""
    listing = DATA / "cases.json"
    entries = json.loads(listing.read_text()) if listing.exists() else []
    return {entry["name"]: entry for entry in entries}


def build_feed(plant, result_count, seed):
    """Return a feed of up to `result_count` samples. `seed` selects a real case's segment."""
    rng = np.random.default_rng([seed, *plant.encode()])
    if plant in SIMULATED:
        return SIMULATED[plant].generate_feed(result_count, rng)
    return _build_real_feed(load_real_cases()[plant], result_count, rng)


def _build_real_feed(case, count, rng):
    readings, unit = _read_table(case["file"])
    results = _read_table(case["lab"])[0] if "lab" in case else readings
    results = results.drop_nulls(case["target"])
    results = results.slice(rng.integers(max(len(results) - count, 0) + 1), count)
    readings = readings.filter(pl.col("time").is_between(*results["time"].gather([0, -1])))
    inputs = readings.drop("time", case["target"], strict=False)
    return Feed.from_arrays(
        inputs.columns,
        readings["time"].to_numpy(),
        inputs.cast(pl.Float64).to_numpy(),
        results["time"].to_numpy(),
        results[case["target"]].cast(pl.Float64).to_numpy(),
        *(parse_duration(case.get(key, "0")) * unit // SECOND for key in ("lab_delay", "horizon")),
    )


def _read_table(file):
    """Return a case's table and its unit for bare durations. Untimed rows are a minute apart."""
    table = pl.read_csv(DATA / "cases" / file, infer_schema_length=None, try_parse_dates=True)
    if "time" not in table.columns:
        return table.with_columns(time=START + pl.int_range(len(table)) * MINUTE), MINUTE
    table = table.with_columns(pl.col("time").cast(pl.Datetime("us")).dt.epoch("us"))
    return table.unique("time", keep="last").sort("time"), SECOND
