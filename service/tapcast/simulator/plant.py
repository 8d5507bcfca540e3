"""The definition of a simulated plant, and its signal generators."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from numpy.random import Generator


@dataclass(frozen=True)
class PlantState:
    """The input readings and the lab values of a plant at one step."""

    inputs: dict[str, float | None]  # None is bad quality
    targets: dict[str, float]


@dataclass(frozen=True)
class Plant:
    """A simulated process: its spec, its lab timing, and a generator of its states."""

    name: str
    inputs: dict[str, dict[str, Any]]  # as in a spec
    targets: dict[str, dict[str, Any]]
    sample_every: int  # steps
    lab_delay: int  # typical, in steps
    states: Callable[[Generator], Iterator[PlantState]]


class SmoothNoise:
    """Smoothed AR(1) noise with mean 0, std about 1, and a `time_constant` in steps."""

    def __init__(self, rng: Generator, time_constant: float) -> None:
        self._rng = rng
        self._decay = math.exp(-1 / time_constant)
        self._level = self._smooth = rng.normal()

    def advance(self) -> float:
        shock = math.sqrt(1 - self._decay**2) * self._rng.normal()
        self._level = self._decay * self._level + shock
        self._smooth += (self._level - self._smooth) / 4
        return self._smooth


class FirstOrderLag:
    """A dead time followed by a first-order response, both in steps."""

    def __init__(self, dead_time: int, time_constant: float) -> None:
        self._delay_line = deque([0.0] * (dead_time + 1), maxlen=dead_time + 1)
        self._gain = 1 - math.exp(-1 / time_constant)
        self._level = 0.0

    def advance(self, input_value: float) -> float:
        self._delay_line.append(input_value)
        self._level += self._gain * (self._delay_line[0] - self._level)
        return self._level
