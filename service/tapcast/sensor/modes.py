"""Selects a sensor's components from the spec keys `ordered` and `frozen`.

Apart from spec validation, nothing else in `tapcast.sensor` reads those keys. To make a behaviour
depend on one, add a method or parameter to a component.
"""

from dataclasses import dataclass
from typing import get_args

from tapcast.schema.alarms import AlarmKind
from tapcast.schema.spec import Spec
from tapcast.sensor.checks.check_names import Check
from tapcast.sensor.ingest.filters import CrossSectionalFilters, IngestFilters, TimeSeriesFilters
from tapcast.sensor.predictor.alignment import (
    Alignment,
    CrossSectionalAlignment,
    TimeSeriesAlignment,
)
from tapcast.sensor.predictor.replay import LeaveOneOutReplay, ReplayPolicy, WalkForwardReplay
from tapcast.sensor.predictor.target_range import TargetRange, TimeSeriesTargetRange
from tapcast.sensor.predictor.update_policy import FrozenPolicy, OnlinePolicy, UpdatePolicy
from tapcast.sensor.scoring.baselines import Baselines, LeaveOneOutBaselines, MovingAverageBaselines
from tapcast.sensor.timeseries.gross_errors import GrossResultDetector, NullGrossResultDetector
from tapcast.sensor.timeseries.history import History, ResultPolicy, SavedHistory


@dataclass(frozen=True)
class Mode:
    """The components that differ between time series and cross-sectional data, and between an
    online and a frozen model.
    """

    alignment: type[Alignment]
    replay: ReplayPolicy
    baselines: Baselines
    target_range: type[TargetRange]
    ingest_filters: IngestFilters
    result_policy: ResultPolicy
    update_policy: UpdatePolicy
    checks: frozenset[Check]
    alarm_kinds: frozenset[AlarmKind]  # those that are evaluated


def _build_time_series_mode(update_policy: UpdatePolicy) -> Mode:
    return Mode(
        alignment=TimeSeriesAlignment,
        replay=WalkForwardReplay(),
        baselines=MovingAverageBaselines(),
        target_range=TimeSeriesTargetRange,
        ingest_filters=TimeSeriesFilters(),
        result_policy=ResultPolicy(GrossResultDetector, update_policy.select_training_copy),
        update_policy=update_policy,
        checks=frozenset(Check) - update_policy.skipped_checks,
        alarm_kinds=frozenset(get_args(AlarmKind)),
    )


def _build_cross_sectional_mode(update_policy: UpdatePolicy) -> Mode:
    return Mode(
        alignment=CrossSectionalAlignment,
        replay=LeaveOneOutReplay(),
        baselines=LeaveOneOutBaselines(),
        target_range=TargetRange,
        ingest_filters=CrossSectionalFilters(),
        result_policy=ResultPolicy(NullGrossResultDetector, update_policy.select_training_copy),
        update_policy=update_policy,
        checks=frozenset({Check.UNCONFIRMED_MODEL}) - update_policy.skipped_checks,
        alarm_kinds=frozenset(),
    )


_ONLINE, _FROZEN = OnlinePolicy(), FrozenPolicy()
_MODES = frozendict(  # by (ordered, frozen)
    {
        (True, False): _build_time_series_mode(_ONLINE),
        (True, True): _build_time_series_mode(_FROZEN),
        (False, False): _build_cross_sectional_mode(_ONLINE),
        (False, True): _build_cross_sectional_mode(_FROZEN),
    }
)


def select_mode(spec: Spec) -> Mode:
    return _MODES[spec.ordered, spec.frozen]


def create_history(spec: Spec, saved: SavedHistory | None = None) -> History:
    """Return an empty history, or the `saved` one, with the result policy that `spec` selects."""
    return History(spec, select_mode(spec).result_policy, saved)
