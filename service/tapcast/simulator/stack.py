"""A coal boiler's stack: SO2 after a wet scrubber, and NOx after ammonia injection."""

import math
from collections.abc import Iterator

from numpy.random import Generator

from tapcast.simulator.plant import FirstOrderLag, Plant, PlantState, SmoothNoise


def _generate_states(rng: Generator) -> Iterator[PlantState]:
    signals = [SmoothNoise(rng, steps) for steps in (70, 25, 30, 40, 30)]
    sulphur, catalyst = SmoothNoise(rng, 900), SmoothNoise(rng, 2500)  # neither is measured
    scrubber_lag, reactor_lag = FirstOrderLag(1, 3), FirstOrderLag(1, 2)
    while True:
        load, air, ph, slurry, ammonia = (signal.advance() for signal in signals)
        flame = 0.8 * load - 0.2 * air
        scrubbed = scrubber_lag.advance(0.17 * math.tanh(ph) + 0.1 * slurry)
        so2 = 22 * math.exp(0.13 * load + 0.07 * sulphur.advance() - scrubbed)
        reduced = reactor_lag.advance(0.1 * ammonia) + 0.03 * catalyst.advance()
        nox = 35 * math.exp(0.1 * flame + 0.08 * air + 0.02 * flame * air - reduced)
        yield PlantState(
            inputs={
                "load": rng.normal(480 + 42 * load, 2),
                "excess_o2": rng.normal(3.6 + 0.4 * air - 0.15 * load, 0.04),
                "flue_temp": rng.normal(345 + 9 * flame, 0.8),
                "slurry_ph": rng.normal(5.6 + 0.16 * ph, 0.015),
                "slurry_flow": rng.normal(7200 + 350 * slurry, 30),
                "ammonia_flow": rng.normal(120 + 11 * ammonia + 5 * load, 1),
            },
            targets={"so2": rng.normal(so2, 0.6), "nox": rng.normal(nox, 0.8)},
        )


_CONCENTRATION = {"unit": "mg/m³", "valid_min": 0, "valid_max": 500}

STACK = Plant(
    name="stack",
    inputs={
        "load": {"unit": "MW", "valid_min": 0, "valid_max": 800},
        "excess_o2": {"unit": "%", "valid_min": 0, "valid_max": 21},
        "flue_temp": {"unit": "°C", "valid_min": 0, "valid_max": 600},
        "slurry_ph": {"valid_min": 0, "valid_max": 14},
        "slurry_flow": {"unit": "m³/h", "valid_min": 0, "valid_max": 15000},
        "ammonia_flow": {"unit": "kg/h", "valid_min": 0, "valid_max": 400},
    },
    targets={
        "so2": {**_CONCENTRATION, "tolerance": 2, "limit_high": 35},
        "nox": {**_CONCENTRATION, "tolerance": 3, "limit_high": 50},
    },
    sample_every=8,
    lab_delay=3,
    states=_generate_states,
)
