"""Simulation of a plant over time, producing readings and delayed lab results."""

from typing import Any

import numpy as np
lazy import polars as pl

from tapcast.schema.times import MINUTE, format_duration, format_time, parse_time
from tapcast.simulator.plant import Plant

JsonItem = Any  # JSON, as the API takes it

_START = parse_time("2024-01-01T00:00:00Z")
_FIRST_ID = 31_000  # of the lab samples, which count up like tap numbers
_DELAYED_FRACTION = 0.08  # of results, which take three times as long and so arrive out of order


class Simulation:
    """A running plant. The same seed gives the same items, however the steps are split."""

    def __init__(
        self, plant: Plant, *, seed: int = 0, start: int = _START, step: int = 10 * MINUTE
    ) -> None:
        self._plant, self._start, self._step = plant, start, step
        process_rng, self._lab_rng = np.random.default_rng(seed).spawn(2)
        self._states = plant.states(process_rng)
        self._steps_done = 0
        self._pending_results: dict[int, list[JsonItem]] = {}  # by arrival step

    @property
    def spec(self) -> dict[str, Any]:
        plant = self._plant
        delay = format_duration(plant.lab_delay * self._step)
        return {"inputs": plant.inputs, "targets": plant.targets, "lab_delay": delay}

    @property
    def next_time(self) -> int:
        return self._start + self._steps_done * self._step

    def advance(self, steps: int) -> tuple[list[JsonItem], list[JsonItem]]:
        """Run `steps` steps, and return their readings and the lab results that arrive in them."""
        readings, results = [], []
        for _ in range(steps):
            state, time = next(self._states), format_time(self.next_time)
            readings.append({"time": time, "values": _round_values(state.inputs)})
            number, phase = divmod(self._steps_done, self._plant.sample_every)
            if phase == 0:
                values = {name: float(f"{value:.3g}") for name, value in state.targets.items()}
                self._schedule_result(
                    {"time": time, "id": str(_FIRST_ID + number), "values": values}
                )
            results += self._pending_results.pop(self._steps_done, [])
            self._steps_done += 1
        return readings, results

    def _schedule_result(self, result: JsonItem) -> None:
        delay = self._plant.lab_delay * (3 if self._lab_rng.random() < _DELAYED_FRACTION else 1)
        self._pending_results.setdefault(self._steps_done + delay, []).append(result)


def table(plant: Plant, steps: int, *, seed: int = 0) -> pl.DataFrame:
    """Return a frame of time, inputs and targets per step. Targets are null between samples."""

    readings, results = Simulation(plant, seed=seed).advance(steps)
    sampled = {result["time"]: result["values"] for result in results}
    rows = [
        {"time": reading["time"], **reading["values"], **sampled.get(reading["time"], {})}
        for reading in readings
    ]
    numbers = dict.fromkeys((*plant.inputs, *plant.targets), pl.Float64)
    return pl.DataFrame(rows, schema={"time": pl.String, **numbers})


def _round_values(values: dict[str, Any]) -> dict[str, float | None]:
    return {name: None if value is None else round(value, 3) for name, value in values.items()}
