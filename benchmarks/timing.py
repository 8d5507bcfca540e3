"""Interleaved timing of alternative implementations, and table output."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import median
from typing import Any

from rich.console import Console
from rich.table import Table
from threadpoolctl import threadpool_limits


class Stopwatch:
    """Times calls, and keeps those with one name together."""

    def __init__(self) -> None:
        self._durations: dict[str, list[float]] = {}

    def __call__(
        self, name: str, work: Callable[..., Any], /, *arguments: Any, **keywords: Any
    ) -> Any:
        started = time.perf_counter()
        outcome = work(*arguments, **keywords)
        self._durations.setdefault(name, []).append(time.perf_counter() - started)
        return outcome

    def compute_medians(self) -> dict[str, float]:
        """Return the median duration by name, in milliseconds."""
        return {name: 1000 * median(durations) for name, durations in self._durations.items()}


def measure_interleaved(
    contenders: Mapping[str, Callable[[int], object]], rounds: int = 5, calls: int = 10
) -> dict[str, float]:
    """Return each contender's median milliseconds per call, on one BLAS thread.

    Contenders alternate every `calls` calls, so that background load affects all equally. Each is
    called with 0, 1, 2 and so on, from which it selects a different query.
    """
    stopwatch = Stopwatch()
    with threadpool_limits(1):
        for first in range(0, rounds * calls, calls):
            for name, contender in contenders.items():
                for index in range(first, first + calls):
                    stopwatch(name, contender, index)
    return stopwatch.compute_medians()


def print_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print `rows`, with floats to three significant figures or to whole numbers."""
    table = Table(*headings, title=title, title_justify="left", box=None, min_width=len(title))
    for row in rows:
        table.add_row(*map(_format_cell, row))
    Console(width=160, markup=False, highlight=False).print(table, "")


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return str(value)
