"""All of a sensor's data: readings, lab results and exclusions."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from tapcast.errors import BadInputError, NotFoundError, TooLargeError
from tapcast.schema import events
from tapcast.schema.batch import NO_TIME, Batch
from tapcast.schema.events import Exclusion
from tapcast.schema.limits import MAX_EXCLUSIONS
from tapcast.schema.spec import Spec
from tapcast.schema.suggestions import format_suggestion
from tapcast.schema.times import EARLIEST, LATEST, format_time
from tapcast.sensor.timeseries import changes
from tapcast.sensor.timeseries.changes import ChangedResult, ChangeSet
from tapcast.sensor.timeseries.downsampling import ProtectedRowsFunction
from tapcast.sensor.timeseries.gross_errors import GrossResultDetector
from tapcast.sensor.timeseries.readings import Readings, SavedReadings
from tapcast.sensor.timeseries.results import Results, SavedResults, TrainingCopySelector
from tapcast.sensor.timeseries.rows import MergeResult, RowKey, Rows
from tapcast.sensor.timeseries.run_signal import mask_signal_lost
from tapcast_solvers.samples import Bools, Floats, Ints


@dataclass(frozen=True)
class UsableResults:
    """One target's results that are valid for training, oldest first."""

    rows: Ints  # in `Results.training_rows`
    times: Ints
    values: Floats
    unconfirmed_times: Ints  # excluded unless a later result confirms them

    def get_latest(self, before: int = LATEST) -> tuple[int, float | None]:
        """Return the time and value of the latest result sampled before `before`."""
        row = int(self.times.searchsorted(before)) - 1
        return (EARLIEST, None) if row < 0 else (int(self.times[row]), float(self.values[row]))

    def find_first_difference(self, other: UsableResults) -> int:
        """Return the earliest sample time at which `self` and `other` differ, or LATEST."""
        shared = slice(min(len(self.times), len(other.times)))
        differs = self.times[shared] != other.times[shared]
        differs |= self.values[shared] != other.values[shared]
        row = int(np.argmax(np.append(differs, True)))
        return int(min([LATEST, *self.times[row : row + 1], *other.times[row : row + 1]]))


@dataclass(frozen=True)
class UnconfirmedResults:
    """One target's gross values that no later result has confirmed, oldest first."""

    times: Ints
    ids: list[str]
    values: Floats


@dataclass(frozen=True)
class ResultPolicy:
    """Determines which stored lab results are usable for training."""

    gross_detector: type[GrossResultDetector]
    select_training_copy: TrainingCopySelector


@dataclass(frozen=True)
class SavedHistory:
    readings: SavedReadings
    results: SavedResults
    exclusions: dict[str, Exclusion]


class History:
    """The data shared by all of a sensor's predictors.

    Each write is validated before it is applied, and returns the `ChangeSet` for the predictors.
    """

    def __init__(self, spec: Spec, policy: ResultPolicy, saved: SavedHistory | None = None) -> None:
        self.readings = Readings.restore(saved.readings) if saved else Readings()
        self.results = Results.restore(saved.results) if saved else Results()
        self.exclusions = saved.exclusions if saved else {}
        self._revision = 0
        self.configure(spec, policy)

    def configure(self, spec: Spec, policy: ResultPolicy) -> None:
        self.spec, self._policy = spec, policy
        # Keyed by (target, whether the table is a frozen sensor's copy).
        self._gross_detectors: dict[tuple[str, bool], GrossResultDetector] = defaultdict(
            policy.gross_detector
        )
        self.readings.configure(spec, self.exclusions.values())
        self.results.configure(spec, policy.select_training_copy)

    # Writes

    def merge_readings(
        self, event: events.ReadingsArrived, protected: ProtectedRowsFunction
    ) -> tuple[MergeResult, ChangeSet | None]:
        """Merge `event`'s readings, then downsample old rows except the `protected` ones.

        The change set is None if all readings were duplicates.
        """
        readings, previous_latest_time = self.readings, self.readings.latest_time
        merged = readings.merge(event.batch, event.source)
        if not merged.outcomes.any():
            return merged, None
        readings.has_been_live = readings.has_been_live or readings.is_on_time(event.at)
        times = event.batch.times[merged.outcomes > 0]
        first, last = int(times.min()), int(times.max())
        # Results that were ahead of the readings may now have theirs.
        since = first if previous_latest_time is None else min(first, previous_latest_time + 1)
        replaced = [(name, old) for _, name, old in merged.replaced if name in self.spec.inputs]
        cause = changes.ReadingsMerged(first, last, since, replaced)
        readings_since = EARLIEST if readings.downsample(protected) else since
        return merged, self._create_change_set(readings_since, {}, cause)

    def merge_results(
        self, batch: Batch, latest_reading_time: int | None, *, ends_bulk: bool
    ) -> tuple[MergeResult, ChangeSet]:
        """Merge a `batch` of timestamped results. The other arguments go into the change set."""
        merged = self.results.merge(batch)
        previous_values = {(item, name): old for item, name, old in merged.replaced}
        results, since = {}, {}
        for column, name in enumerate(self.spec.targets):
            values = batch.select_columns((name,))[:, 0]
            results[name] = [
                ChangedResult(
                    int(batch.times[item]),
                    batch.ids[item],
                    float(values[item]),
                    previous_values.get((item, name), np.nan),
                )
                for item in np.flatnonzero(merged.changed[:, column]).tolist()
            ]
            since[name] = min((result.time for result in results[name]), default=LATEST)
        cause = changes.ResultsMerged(results, latest_reading_time, ends_bulk)
        return merged, self._create_change_set(LATEST, since, cause)

    def trim_results(self) -> ChangeSet | None:
        """Drop the oldest results beyond the limit. Return None if there were none."""
        if not self.results.trim():
            return None
        return self._create_change_set(LATEST, dict.fromkeys(self.spec.targets, EARLIEST), None)

    def remove_repeats(
        self, event: events.RepeatsDetected
    ) -> tuple[dict[RowKey, float], ChangeSet | None]:
        """Remove and return stored polling repeats. The change set is None if there were none."""
        if not (removed := self.results.remove_repeats(event.target, event.ranges)):
            return removed, None
        since = dict.fromkeys(self.spec.targets, EARLIEST)
        cause = changes.RepeatsRemoved(event.target, [*removed.values()])
        return removed, self._create_change_set(LATEST, since, cause)

    def withdraw_results(
        self, event: events.ResultWithdrawn
    ) -> tuple[dict[RowKey, dict[str, float]], ChangeSet]:
        """Withdraw the results that `event` identifies. Return their values by row and target."""
        withdrawn = self.results.withdraw(event, self.spec.timezone)
        since = dict.fromkeys(self.spec.targets, LATEST)
        values_by_target: dict[str, list[float]] = {name: [] for name in since}
        for (time, _), values in withdrawn.items():
            for name in values.keys() & since.keys() if time != NO_TIME else ():
                since[name] = min(since[name], time)
                values_by_target[name].append(values[name])
        cause = changes.ResultsWithdrawn(values_by_target)
        return withdrawn, self._create_change_set(LATEST, since, cause)

    def set_exclusions(self, exclusions: dict[str, Exclusion]) -> ChangeSet:
        self.exclusions = exclusions
        self.configure(self.spec, self._policy)
        since = dict.fromkeys(self.spec.targets, EARLIEST)
        return self._create_change_set(EARLIEST, since, changes.ExclusionsChanged())

    def add_exclusion(self, exclusion: Exclusion) -> ChangeSet | None:
        """Add `exclusion`. Return None if it already exists."""
        names = [*self.spec.inputs, *self.spec.targets]
        if exclusion.input is not None and exclusion.input not in names:
            unknown = exclusion.input[:60]
            raise BadInputError(f"input: {unknown!r} is unknown{format_suggestion(unknown, names)}")
        if exclusion.end is not None and exclusion.end < exclusion.start:
            raise BadInputError(
                f"to: must not be before from ({format_time(exclusion.start)}), got "
                f"{format_time(exclusion.end)}"
            )
        if self.exclusions.get(exclusion.id) == exclusion:
            return None
        if len(self.exclusions) >= MAX_EXCLUSIONS:
            raise TooLargeError(f"a sensor has at most {MAX_EXCLUSIONS} exclusions")
        return self.set_exclusions(self.exclusions | {exclusion.id: exclusion})

    def remove_exclusion(self, exclusion_id: str) -> tuple[Exclusion, ChangeSet]:
        if (exclusion := self.exclusions.pop(exclusion_id, None)) is None:
            raise NotFoundError(f"no exclusion has the id {exclusion_id[:60]!r}")
        return exclusion, self.set_exclusions(self.exclusions)

    def _create_change_set(
        self, readings_since: int, results_since: dict[str, int], cause: changes.ChangeCause | None
    ) -> ChangeSet:
        self._revision += 1
        return ChangeSet(self._revision, readings_since, results_since, cause)

    # Queries

    def is_trainable(self, target: str, times: Ints, values: Floats) -> Bools:
        """Return a mask of the results that are in range, not excluded and not during a stop."""
        low, high = self.spec.targets[target].valid_range
        trainable = (values >= low) & (values <= high)
        for exclusion in self.exclusions.values():
            if exclusion.input in (None, target):
                trainable &= ~exclusion.contains(times)
        return trainable & self.is_running_at(times)

    def is_running_at(self, times: Ints) -> Bools:
        """Return a mask that is False at the `times` when the plant is known to have been
        stopped.
        """
        if not ((rule := self.spec.running_when) and len(self.readings.rows)):
            return np.ones(len(times), np.bool_)
        rows = self.readings.rows.times.searchsorted(times, "right") - 1
        running: Bools = (self.readings.get_forward_filled().last_stopped_index[rows] != rows) | (
            rows < 0
        )
        if (stopped := ~running).any():  # the signal may have been lost since the row's time
            table, max_age = self.readings.rows, self.spec.inputs[rule.input].max_age
            running[stopped] = mask_signal_lost(
                table.times, table.get_column(rule.input), rows[stopped], times[stopped], max_age
            )
        return running

    def get_usable_results(self, target: str, table: Rows | None = None) -> UsableResults:
        """Return `target`'s usable results from `table`, by default the training rows."""
        table = self.results.training_rows if table is None else table
        trainable, gross = self._classify_results(table, target)
        trainable[gross] = False
        times, values = table.times, table.get_column(target)
        return UsableResults(
            trainable.nonzero()[0], times[trainable], values[trainable], times[gross]
        )

    def get_unconfirmed_results(self, target: str) -> UnconfirmedResults:
        """Return `target`'s gross errors, which are excluded from training until confirmed."""
        table = self.results.rows
        _, rows = self._classify_results(table, target)
        ids = [table.ids[row] for row in rows.tolist()]
        return UnconfirmedResults(table.times[rows], ids, table.get_column(target)[rows])

    def _classify_results(self, table: Rows, target: str) -> tuple[Bools, Ints]:
        """Return a mask of the trainable rows, and the indices of the gross errors among them."""
        values, target_spec = table.get_column(target), self.spec.targets[target]
        trainable = self.is_trainable(target, table.times, values)
        if None not in (target_spec.valid_min, target_spec.valid_max):
            return trainable, np.empty(0, np.int64)
        gross = self._gross_detectors[target, table is not self.results.rows].mask_unconfirmed(
            values[trainable]
        )
        return trainable, trainable.nonzero()[0][gross] if gross.any() else np.empty(0, np.int64)

    @property
    def nbytes(self) -> int:
        return self.readings.nbytes + self.results.rows.nbytes

    def save(self) -> SavedHistory:
        return SavedHistory(self.readings.save(), self.results.save(), self.exclusions)
