"""A blast furnace whose hot-metal silicon follows the heat in its hearth."""

import itertools
import math
from collections.abc import Iterator

from numpy.random import Generator

from tapcast.simulator.plant import FirstOrderLag, Plant, PlantState, SmoothNoise

# In each cycle, the top thermocouple sticks, reports bad quality, and then recovers.
FAULT_CYCLE = 600
STUCK_STEPS = range(60, 70)
BAD_QUALITY_STEPS = range(70, 100)


def _generate_states(rng: Generator) -> Iterator[PlantState]:
    blast, coal, oxygen, wind, burden = (SmoothNoise(rng, steps) for steps in (50, 35, 60, 25, 30))
    lining_wear = SmoothNoise(rng, 1500)  # unmeasured, so it causes drift
    blast_lag, coal_lag, burden_lag = FirstOrderLag(1, 4), FirstOrderLag(4, 6), FirstOrderLag(6, 5)
    top_temp = 165.0
    for step in itertools.count():
        hot, fuel, rich, flow, wet = (
            signal.advance() for signal in (blast, coal, oxygen, wind, burden)
        )
        heat = (
            0.55 * blast_lag.advance(hot - 0.5 * flow)
            + 0.65 * coal_lag.advance(fuel * (1 + 0.25 * math.tanh(rich)))
            - 0.45 * burden_lag.advance(wet)
            + 0.30 * lining_wear.advance()
        )
        if step % FAULT_CYCLE not in STUCK_STEPS:
            top_temp = rng.normal(165 - 11 * wet + 5 * flow + 4 * heat, 1.5)
        yield PlantState(
            inputs={
                "blast_temp": rng.normal(1180 + 16 * hot, 1.5),
                "blast_flow": rng.normal(4600 + 90 * flow, 12),
                "coal_rate": rng.normal(41 + 2.2 * fuel, 0.2),
                "oxygen": rng.normal(4.2 + 0.35 * rich, 0.03),
                "permeability": rng.normal(28 - 1.1 * heat - 0.8 * flow - 0.5 * wet, 0.35),
                "top_temp": None if step % FAULT_CYCLE in BAD_QUALITY_STEPS else top_temp,
            },
            targets={"si": rng.normal(0.44 * math.exp(0.2 * heat), 0.015)},
        )


FURNACE = Plant(
    name="furnace",
    inputs={
        "blast_temp": {"unit": "°C", "valid_min": 700, "valid_max": 1400},
        "blast_flow": {"unit": "m³/min", "valid_min": 0, "valid_max": 8000},
        "coal_rate": {"unit": "t/h", "valid_min": 0, "valid_max": 80},
        "oxygen": {"unit": "%", "valid_min": 0, "valid_max": 15},
        "permeability": {"valid_min": 0, "valid_max": 60},
        "top_temp": {"unit": "°C", "valid_min": 0, "valid_max": 600},
    },
    targets={
        "si": {
            "unit": "%",
            "valid_min": 0,
            "valid_max": 3,
            "tolerance": 0.05,
            "limit_low": 0.3,
            "limit_high": 0.6,
        }
    },
    sample_every=6,
    lab_delay=4,
    states=_generate_states,
)
