"""The current validity of lab results, which overrides what their audit records stored.

A record is written by one model at one time. Exclusions, valid ranges, stops and later results
change whether a result counts, whichever model predicted it.
"""

from dataclasses import dataclass
from typing import Self

from tapcast.schema.audit import ResultBody, ScoreBody, UnscoredCause
from tapcast.schema.times import EARLIEST, LATEST
from tapcast.sensor.modes import select_mode
from tapcast.sensor.scoring.baselines import LAST
from tapcast.sensor.timeseries.history import History


class _TargetValidity:
    """A copy of the state that determines which of one target's results count."""

    def __init__(self, history: History, target: str) -> None:
        spec, rows = history.spec, history.results.rows
        self._valid_range = spec.targets[target].valid_range
        self._excluded_ranges = [
            (exclusion.start, LATEST if exclusion.end is None else exclusion.end)
            for exclusion in history.exclusions.values()
            if exclusion.input in (None, target)
        ]
        gross = history.get_unconfirmed_results(target)
        self._gross_keys = set(zip(gross.times.tolist(), gross.ids, strict=True))
        self._stopped_times = set(rows.times[~history.is_running_at(rows.times)].tolist())
        self._counted = history.get_usable_results(target, rows)
        self._baselines, self._window = select_mode(spec).baselines, spec.window
        self._is_trimmed = target in history.results.dropped_until
        self._dropped_until = history.results.dropped_until.get(target, EARLIEST - 1)
        self._latest_time = int(rows.times[-1]) if len(rows) else EARLIEST
        # Downsampling can average a short stop away.
        self._stops_known_after = (
            history.readings.downsampled_until if spec.running_when else EARLIEST - 1
        )

    def is_in_range(self, value: float) -> bool:
        low, high = self._valid_range
        return low <= value <= high

    def is_gross(self, time: int, item_id: str) -> bool:
        return (time, item_id) in self._gross_keys

    def update_score(self, time: int, score: ScoreBody) -> ScoreBody:
        """Return a copy of `score` with its current `scored` flag and baselines."""
        updated = score.copy()
        updated["scored"] = not (self._is_excluded(time) or self._is_gross_or_stopped(time, score))
        if "available_until" in score and self._is_in_history(time):
            counted = self._counted
            counts = counted.times.searchsorted([score["available_until"]], "right")
            if counts[0] >= self._window or not self._is_trimmed:
                baselines = self._baselines.predict(counted.values, counts, self._window)
                updated["baselines"] = list(baselines)
                updated["last"] = baselines[LAST] if baselines else None
        return updated

    def _is_in_history(self, time: int) -> bool:
        return self._dropped_until < time <= self._latest_time

    def _is_excluded(self, time: int) -> bool:
        return any(start <= time <= end for start, end in self._excluded_ranges)

    def _is_gross_or_stopped(self, time: int, score: ScoreBody) -> bool:
        """Use the history where it still has the data for `time`, and else the stored cause."""
        # An unscored record with no cause may have had any.
        causes: tuple[UnscoredCause, ...] = ()
        if not score.get("scored", True):
            causes = (score["cause"],) if "cause" in score else ("gross", "stopped")
        if not self._is_in_history(time):
            return "gross" in causes or "stopped" in causes
        is_stopped = (
            time in self._stopped_times if time > self._stops_known_after else "stopped" in causes
        )
        return is_stopped or self.is_gross(time, score["id"] or "")


@dataclass(frozen=True)
class ResultValidity:
    """An immutable snapshot, so it can be read without the sensor's lock.

    The records of a target that is no longer in the spec stay as stored.
    """

    _targets: dict[str, _TargetValidity]

    @classmethod
    def from_history(cls, history: History) -> Self:
        return cls({target: _TargetValidity(history, target) for target in history.spec.targets})

    def update_result(self, result: ResultBody) -> ResultBody:
        """Return `result` with `out_of_range` set by the current valid range."""
        if (validity := self._targets.get(result["target"])) is None:
            return result
        return {**result, "out_of_range": not validity.is_in_range(result["value"])}

    def update_score(self, time: int, score: ScoreBody) -> ScoreBody:
        validity = self._targets.get(score["target"])
        return validity.update_score(time, score) if validity else score

    def is_gross(self, time: int, result: ResultBody) -> bool:
        validity = self._targets.get(result["target"])
        return validity is not None and validity.is_gross(time, result["id"] or "")
