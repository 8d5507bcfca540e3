"""Stores readings from a suspected clock jump apart from the history, so that nothing uses them."""

from dataclasses import dataclass, field

import numpy as np

from tapcast.schema.batch import Batch
from tapcast.schema.events import QuarantineChanged
from tapcast_solvers.samples import Bools, Floats, Ints

_MAX_ROWS = 1_000  # the latest, in each of the two lists


@dataclass
class Quarantine:
    """Quarantined items as they were written, oldest first."""

    open_run: list[Batch] = field(default_factory=list)  # successive readings; may be released
    retained: list[Batch] = field(default_factory=list)  # closed runs, to recognise a resend

    @property
    def nbytes(self) -> int:
        return sum(batch.values.nbytes + 700 for batch in self.open_run + self.retained)

    def apply(self, event: QuarantineChanged) -> None:
        if event.run_action == "retain":
            self.retained = _keep_latest(self.retained + self.open_run)
        if event.run_action != "continue":
            self.open_run = []
        if len(event.batch):
            self.open_run = _keep_latest([*self.open_run, event.batch])

    def get_open_run(self, names: tuple[str, ...]) -> tuple[Ints, Floats]:
        """Return the times of the open run, and its values in columns `names`."""
        return _concatenate(self.open_run, names)

    def mask_contained(self, batch: Batch) -> Bools:
        """Return a mask of the items of `batch` that are quarantined with the same values."""
        times, values = _concatenate(self.retained + self.open_run, batch.names)
        contained = np.isin(batch.times, times)
        for item in np.flatnonzero(contained).tolist():
            rows, cells = values[times == batch.times[item]], batch.values[item]
            contained[item] = ((rows == cells) | np.isnan(cells)).all(axis=1).any()
        return contained


def _concatenate(batches: list[Batch], names: tuple[str, ...]) -> tuple[Ints, Floats]:
    return (
        np.concatenate([np.empty(0, np.int64), *(batch.times for batch in batches)]),
        np.vstack([np.empty((0, len(names))), *(batch.select_columns(names) for batch in batches)]),
    )


def _keep_latest(batches: list[Batch]) -> list[Batch]:
    kept, free_count = [], _MAX_ROWS
    for batch in reversed(batches):
        if free_count <= 0:
            break
        kept.append(
            batch[np.arange(len(batch))[-free_count:]] if len(batch) > free_count else batch
        )
        free_count -= len(batch)
    return kept[::-1]
