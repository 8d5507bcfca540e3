"""Validates a kind's settings. None is valid, and leaves the setting to the tuner."""

from collections.abc import Collection
from numbers import Integral, Real

from tapcast_solvers.contract import ParameterError


def check_range(name: str, value: float | None, low: float = 1e-12, high: float = 1e12) -> None:
    """Raise ParameterError unless `low` <= `value` <= `high`. The defaults avoid overflow."""
    if value is not None and not (isinstance(value, Real) and low <= float(value) <= high):
        raise ParameterError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}")


def check_count(name: str, value: int | None, low: int, high: int) -> None:
    if value is not None and not (isinstance(value, Integral) and low <= int(value) <= high):
        raise ParameterError(f"{name} must be an integer from {low} to {high}, not {value!r}")


def check_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise ParameterError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
