"""Schedules a predictor's rescaling and tuning by result counts, independently of the clock."""

from dataclasses import dataclass
from typing import Self

from tapcast.schema.events import TuningCompleted
from tapcast_solvers.tuning.schedule import is_tuning_due

PIN_RESULT_COUNT = 200  # results without tuning after an activation; equals the skill window
_MIN_BULK_RESULTS = 20  # results without predictions in one write that make it a bulk write
_BULK_WINDOW_DIVISOR = 10  # they must also be at least the window size divided by this
_MAX_STRIDE = 64  # results between rescalings


@dataclass
class TuningSchedule:
    """Counts results and tuning runs to determine when the next run is due."""

    training_count: int = 0  # results whose readings have arrived
    tuned_at: int = 0  # `training_count` at the last search
    converged_run_count: int = 0  # consecutive runs that changed little
    requested: int = 0  # searches requested outside the regular schedule
    served: int = 0  # requests covered by a finished search
    pinned_until: int = 0  # activated parameters are kept until this `training_count`

    @classmethod
    def create_pinned(cls, training_count: int) -> Self:
        return cls(
            training_count, tuned_at=training_count, pinned_until=training_count + PIN_RESULT_COUNT
        )

    @property
    def is_pinned(self) -> bool:
        return self.training_count < self.pinned_until

    @property
    def is_due(self) -> bool:
        if self.is_pinned:
            return False
        return self.requested > self.served or is_tuning_due(
            self.tuned_at, self.training_count, self.converged_run_count
        )

    def request_search(self) -> None:
        self.requested += 1

    def restart(self) -> None:
        self.tuned_at = self.converged_run_count = 0

    def is_bulk(self, changed_count: int, training_count: int, window: int) -> bool:
        return changed_count >= max(
            _MIN_BULK_RESULTS, min(training_count, window) // _BULK_WINDOW_DIVISOR
        )

    def advance(self, training_count: int) -> bool:
        """Set `training_count`. Return True if it has reached another rescaling point."""
        before, self.training_count = self.training_count, training_count
        return _round_to_rescale_point(before) != _round_to_rescale_point(training_count)

    def finish(self, run: TuningCompleted) -> None:
        if run.search_request_count is not None:
            self.tuned_at = run.training_count
            self.served = run.search_request_count
            self.pinned_until = 0
            self.converged_run_count = self.converged_run_count + 1 if run.converged else 0


def _round_to_rescale_point(count: int) -> int:
    """Round `count` down to a rescaling point: each up to 32, then about 6% apart, then
    every 64.
    """
    stride = min(1 << max(count.bit_length() - 5, 0), _MAX_STRIDE)
    return count // stride * stride
