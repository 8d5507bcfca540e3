"""When a tuning run replays results that had no live prediction, and which of them it scores."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from tapcast.sensor.predictor.alignment import TimeSeriesAlignment
from tapcast.sensor.predictor.training_set import Window

_MIN_WALK_FORWARD_RESULTS = 20  # unscored results that make a replay due
_MAX_WALK_FORWARD_SAMPLES = 500  # enough to calibrate the intervals
_MIN_LEAVE_ONE_OUT_SAMPLES = 5
_MAX_FULL_REPLAY_SAMPLES = 200  # in a larger set, one sample barely affects the others' scores


class ReplayPolicy(ABC):
    """Schedules the replays of one predictor."""

    @abstractmethod
    def is_due(
        self, unscored_count: int, reference_digest: str, get_window: Callable[[], Window]
    ) -> bool:
        """Return True if a replay is due. `reference_digest` identifies the last fully replayed
        window.
        """

    @abstractmethod
    def get_first_index(self, sample_count: int) -> int:
        """Return the index of the first sample of a window that a replay scores."""

    @abstractmethod
    def needs_full_replay(self, sample_count: int) -> bool:
        """Return True if a change to any sample invalidates the scores of all the others."""


class WalkForwardReplay(ReplayPolicy):
    """Each sample is predicted from earlier samples."""

    def is_due(
        self, unscored_count: int, reference_digest: str, get_window: Callable[[], Window]
    ) -> bool:
        return unscored_count >= _MIN_WALK_FORWARD_RESULTS

    def get_first_index(self, sample_count: int) -> int:
        return max(sample_count - _MAX_WALK_FORWARD_SAMPLES, TimeSeriesAlignment.min_samples)

    def needs_full_replay(self, sample_count: int) -> bool:
        return False


class LeaveOneOutReplay(ReplayPolicy):
    """Each sample is predicted from all the others. No sample is scored in any other way."""

    def is_due(
        self, unscored_count: int, reference_digest: str, get_window: Callable[[], Window]
    ) -> bool:
        window = get_window()
        if reference_digest and self.needs_full_replay(len(window)):
            return window.digest != reference_digest
        return unscored_count > 0 and len(window) >= _MIN_LEAVE_ONE_OUT_SAMPLES

    def get_first_index(self, sample_count: int) -> int:
        return 0

    def needs_full_replay(self, sample_count: int) -> bool:
        return _MIN_LEAVE_ONE_OUT_SAMPLES <= sample_count <= _MAX_FULL_REPLAY_SAMPLES
