"""One target's lab results after corrections and exclusions, from which scores are derived."""

from dataclasses import dataclass, replace

import numpy as np

from tapcast.schema.times import EARLIEST, LATEST
from tapcast.sensor.scoring.baselines import Baselines
from tapcast.sensor.scoring.score_history import ResultValidity, Score
from tapcast.sensor.timeseries.history import History, UsableResults
from tapcast.sensor.timeseries.rows import Rows
from tapcast_solvers.samples import Ints


@dataclass(frozen=True)
class CurrentResults:
    """The results that count for scoring. For a frozen sensor they include those it is not trained
    on.
    """

    history: History
    target: str
    counted: UsableResults

    @classmethod
    def from_history(
        cls, history: History, target: str, usable: UsableResults | None = None
    ) -> CurrentResults:
        """Build from `history`. Pass the `usable` training results if they are already computed."""
        if usable is None or history.results.training_rows is not history.results.rows:
            usable = history.get_usable_results(target, history.results.rows)
        return cls(history, target, usable)

    def recompute_score(self, score: Score, baselines: Baselines, window: int) -> Score:
        """Return `score` with its actual value, validity and baselines updated from the current
        results.
        """
        available_counts = self.counted.times.searchsorted([score.issued.available_until], "right")
        baseline_values = baselines.predict(self.counted.values, available_counts, window)
        validity, actual = self.classify_result(score.time, score.id, score.actual)
        return replace(score, actual=actual, validity=validity, baselines=baseline_values)

    def classify_result(
        self, time: int, item_id: str, fallback_value: float = np.nan
    ) -> tuple[ResultValidity, float]:
        """Return a result's validity and current value, or `fallback_value` if it is invalid."""
        table = self.history.results.rows
        if (actual := get_usable_value(table, self.counted, time, item_id)) is not None:
            return "counted", actual
        if (row := table.find(time, item_id)) is not None:
            row_slice = slice(row, row + 1)
            value = table.get_column(self.target)[row_slice]
            if self.history.is_trainable(self.target, table.times[row_slice], value)[0]:
                return "unconfirmed", float(value[0])
        return "unfit", fallback_value

    def get_latest_stored_time(self) -> int:
        return find_latest_before(get_sample_times(self.history, self.target), LATEST)

    def count_excluded(self, since: int) -> int:
        """Return the number of stored results from `since` onwards that do not count for
        scoring.
        """
        stored = get_sample_times(self.history, self.target)
        return int(
            np.count_nonzero(stored >= since) - np.count_nonzero(self.counted.times >= since)
        )


def get_sample_times(history: History, target: str) -> Ints:
    """Return the times of all stored results of `target`, valid or not."""
    table = history.results.rows
    return table.times[np.isfinite(table.get_column(target))]


def find_latest_before(times: Ints, time: int) -> int:
    index = int(times.searchsorted(time))
    return int(times[index - 1]) if index else EARLIEST


def get_usable_value(table: Rows, usable: UsableResults, time: int, item_id: str) -> float | None:
    """Return the value of the result (`time`, `item_id`) if it is in `usable`, else None."""
    if (row := table.find(time, item_id)) is None:
        return None
    index = int(usable.rows.searchsorted(row))
    is_usable = index < len(usable.rows) and usable.rows[index] == row
    return float(usable.values[index]) if is_usable else None
