"""A simulated plant whose signs, lags and useless inputs are known."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
from scipy.signal import lfilter

USEFUL, USELESS, TWINS = ("fuel", "water", "bend"), ("idle", "gappy"), ("twin", "other_twin")
SIGNS_AND_LAGS = {"fuel": ("up", "1h"), "water": ("down", "20min")}
SIGNS_AND_LAGS |= dict.fromkeys(TWINS, ("up", "0s"))


def simulate_plant(seed, samples=250):
    """Return a frame with a reading every 10 minutes, and a lab result for every third."""
    rng, rows = np.random.default_rng(seed), 3 * samples

    def generate_smooth_noise():
        return lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], rng.normal(size=rows))

    names = "fuel", "water", "bend", "twin", "idle", "gappy"
    x = {name: generate_smooth_noise() for name in names}
    x["other_twin"] = x["twin"] + 0.02 * rng.normal(size=rows)
    y = np.roll(x["fuel"], 6) - np.roll(x["water"], 2) + 0.7 * x["bend"] ** 2 + x["twin"]
    y += 0.3 * generate_smooth_noise() + 0.1 * rng.normal(size=rows)
    x["gappy"][rng.random(rows) < 0.3] = np.nan
    start = datetime(2024, 1, 1, tzinfo=UTC)
    times = [start + timedelta(minutes=10 * row) for row in range(rows)]
    return pl.DataFrame({"time": times, **x, "y": np.where(np.arange(rows) % 3, np.nan, y)})
