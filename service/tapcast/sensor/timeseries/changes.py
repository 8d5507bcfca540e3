"""The change set that each write to the history yields. Predictors receive nothing else."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class ChangedResult:
    """One target's lab result that a write has added or corrected."""

    time: int
    id: str
    value: float
    previous_value: float  # NaN if it is new


@dataclass(frozen=True)
class ReadingsMerged:
    """Readings from `first_time` to `last_time` were added or corrected."""

    first_time: int
    last_time: int
    joined_since: int  # results sampled from this time may join other readings than before
    replaced: list[tuple[str, float]]  # (input, previous value)


@dataclass(frozen=True)
class ResultsMerged:
    """Lab results were added or corrected."""

    results: Mapping[str, list[ChangedResult]]  # by target
    latest_reading_time: int | None  # before the write; used to measure the lab delay
    ends_bulk: bool  # they are the last part of a bulk write


@dataclass(frozen=True)
class ResultsWithdrawn:
    """Lab results were withdrawn."""

    values: Mapping[str, list[float]]  # by target


@dataclass(frozen=True)
class RepeatsRemoved:
    """Stored results of `target` were removed as polling repeats."""

    target: str
    values: list[float]


@dataclass(frozen=True)
class ExclusionsChanged:
    """An exclusion was added or lifted."""


type ChangeCause = (
    ReadingsMerged | ResultsMerged | ResultsWithdrawn | RepeatsRemoved | ExclusionsChanged
)


@dataclass(frozen=True)
class ChangeSet:
    """Caches depend only on `revision` and the earliest times. Scaling and scoring use `cause`.

    An earliest time is EARLIEST if anything may have changed, and LATEST if nothing has.
    """

    revision: int  # of the history; not persisted
    readings_since: int
    results_since: Mapping[str, int]  # by target; empty unless the table of results was written
    cause: ChangeCause | None  # None if old results were trimmed
