"""Sensor events. A sensor's state is a function of its events alone.

`at` is always server time.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from tapcast.schema.alarms import Alarm
from tapcast.schema.batch import Batch
from tapcast.schema.frozen import FrozenSamples
from tapcast.schema.parameters import Parameters
from tapcast.schema.prediction_result import PredictionResult
from tapcast.schema.spec import StoredSpec
from tapcast.schema.times import LATEST
from tapcast_solvers.samples import Bools, Ints


@dataclass(frozen=True)
class SpecChanged:
    """The spec was set or replaced. This is the first event of every sensor."""

    spec: StoredSpec
    at: int
    restores_previous: bool = False  # restores a previous spec's parameters
    rescores_window: bool = False  # a changed `window` restarts the scores; False in older logs
    event: Literal["spec"] = "spec"


@dataclass(frozen=True)
class VersionActivated:
    """An earlier model version was activated. Dictionary keys are predictor labels."""

    spec: StoredSpec
    parameters: dict[str, Parameters | None]
    training: dict[str, FrozenSamples]
    kind_version: int
    at: int
    version_spec: StoredSpec | None = None  # the version's own, if its operating settings differ
    rescores_window: bool = False  # as in `SpecChanged`
    event: Literal["activated"] = "activated"


@dataclass(frozen=True)
class ChallengerChanged:
    """A challenger was started, replacing any existing one."""

    spec: StoredSpec | None  # None removes the challenger
    at: int
    event: Literal["challenged"] = "challenged"


@dataclass(frozen=True)
class ChallengerPromoted:
    """The challenger becomes the live model."""

    at: int
    spec: StoredSpec | None = None  # replaces the challenger's, whose operating settings differ
    event: Literal["promoted"] = "promoted"


@dataclass(frozen=True)
class AuditNoteAdded:
    """Adds an audit record without changing any other state."""

    change: str
    at: int
    event: Literal["noted"] = "noted"


@dataclass(frozen=True)
class ReadingsArrived:
    """Readings were written. A row with no values is a heartbeat from `source`."""

    batch: Batch
    source: str
    at: int
    event: Literal["readings"] = "readings"


# What becomes of the quarantine's open run. The readings of a released run follow as events.
RunAction = Literal["continue", "retain", "release"]


@dataclass(frozen=True)
class QuarantineChanged:
    """`run_action` is applied, then `batch` is quarantined as part of a suspected clock jump."""

    batch: Batch
    run_action: RunAction
    at: int
    event: Literal["quarantined"] = "quarantined"


@dataclass(frozen=True)
class ResultsArrived:
    """Lab results: new, resent or corrected."""

    batch: Batch
    at: int
    latest_reading_time: int | None = None  # before this write; used to measure lab delay
    ends_bulk: bool = False  # the last part of a bulk write
    # ids are already resolved to sample times; a result without one is pending
    resolved: bool = False
    event: Literal["results"] = "results"


@dataclass(frozen=True, slots=True)
class RepeatRange:
    """A time range (`start`, `until`] in which a polled tag only repeated one lab `value`."""

    start: int
    until: int
    value: float
    id: str

    def contains(self, time: int, value: float, item_id: str) -> bool:
        return self.start < time <= self.until and value == self.value and item_id in ("", self.id)


@dataclass(frozen=True)
class RepeatsDetected:
    """Values of `target` in `ranges` are polling repeats. Any stored as results are removed."""

    target: str
    ranges: list[RepeatRange]
    at: int
    event: Literal["held"] = "held"


@dataclass(frozen=True)
class ResultWithdrawn:
    """A lab result was withdrawn."""

    key: str  # a lab result's id, or else its time
    at: int
    target: str | None = None  # None: all of its values
    id: str | None = None  # with a time as the key: only the result with this id
    event: Literal["withdrawn"] = "withdrawn"


@dataclass(frozen=True)
class Exclusion:
    """A time range excluded from training, for one `input` or, if that is None, for all data."""

    id: str
    input: str | None
    start: int
    end: int | None  # None: until it is lifted
    note: str = ""

    def contains(self, times: Ints) -> Bools:
        return (times >= self.start) & (times <= (LATEST if self.end is None else self.end))


@dataclass(frozen=True)
class ExclusionAdded:
    """An exclusion is added."""

    exclusion: Exclusion
    at: int
    event: Literal["excluded"] = "excluded"


@dataclass(frozen=True)
class ExclusionLifted:
    """An exclusion was removed, so its data is used for training again."""

    id: str
    at: int
    event: Literal["lifted"] = "lifted"


@dataclass(frozen=True)
class ReplayedPrediction:
    """An out-of-sample prediction for a historical sample, computed by a replay."""

    time: int
    id: str
    value: float
    predictive_std: float


@dataclass(frozen=True)
class TuningCompleted:
    """The outcome of a tuning run. It is logged only if the predictor is still at `revision`."""

    target: str
    revision: int
    kind_version: int
    parameters: Parameters | None  # None keeps the old
    converged: bool
    training_count: int  # results available for training when the run started
    search_request_count: int | None  # at the start of the run; None if it only replayed
    replayed: list[ReplayedPrediction]
    replayed_until: int  # no result up to this time is replayed again
    at: int
    horizon: int | None = None  # None: the first
    reference_digest: str = ""  # cross-sectional window digest, if `replayed` replaces all scores
    event: Literal["adopted"] = "adopted"


@dataclass(frozen=True)
class ModelConfirmed:
    """An admin accepts the model that an upgrade gave a frozen sensor."""

    at: int
    event: Literal["confirmed"] = "confirmed"


@dataclass(frozen=True)
class VersionRecorded:
    """A model version has gone into the audit record."""

    name: str
    at: int
    event: Literal["version"] = "version"


@dataclass(frozen=True)
class PredictionIssued:
    """A prediction was issued. The next matching lab result is scored against it."""

    result: PredictionResult
    at: int
    event: Literal["issued"] = "issued"


@dataclass(frozen=True)
class PredictionRefreshed:
    """The latest prediction was recomputed after a change. It is displayed but never scored."""

    result: PredictionResult
    at: int
    event: Literal["restated"] = "restated"


@dataclass(frozen=True)
class ChallengerEvent:
    """Wraps the challenger's prediction, or readings of inputs that only the challenger has."""

    inner_event: Annotated[ReadingsArrived | PredictionIssued, Field(discriminator="event")]
    at: int
    event: Literal["challenger"] = "challenger"


@dataclass(frozen=True)
class AlarmsChanged:
    """Alarms are raised, updated or cleared, or an on-delay starts or is dropped."""

    alarms: list[Alarm]  # the new state of each changed alarm
    pending: dict[str, int]  # start time of each running on-delay, by alarm key
    at: int
    event: Literal["alarms"] = "alarms"


@dataclass(frozen=True)
class AlarmAcknowledged:
    """An alarm was acknowledged."""

    number: int
    by: str
    note: str
    at: int
    event: Literal["acknowledged"] = "acknowledged"


@dataclass(frozen=True)
class NotificationsDelivered:
    """Notifications were delivered to `receiver`. Empty `counts` records only an attempt."""

    receiver: str
    counts: list[tuple[int, int]]  # (alarm number, total notifications delivered)
    at: int
    event: Literal["delivered"] = "delivered"


Event = Annotated[
    SpecChanged
    | VersionActivated
    | ChallengerChanged
    | ChallengerPromoted
    | ChallengerEvent
    | AuditNoteAdded
    | ReadingsArrived
    | QuarantineChanged
    | ResultsArrived
    | RepeatsDetected
    | ResultWithdrawn
    | ExclusionAdded
    | ExclusionLifted
    | TuningCompleted
    | ModelConfirmed
    | VersionRecorded
    | PredictionIssued
    | PredictionRefreshed
    | AlarmsChanged
    | AlarmAcknowledged
    | NotificationsDelivered,
    Field(discriminator="event"),
]
