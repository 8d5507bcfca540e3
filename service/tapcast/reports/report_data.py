"""The data from which a backtest report is rendered."""

from dataclasses import dataclass, field

from tapcast.backtesting.feature_importance.analysis import InputImportance
from tapcast.schema.spec import TargetSpec
from tapcast.sensor.scoring.assessment import Assessment, PredictionPairs
from tapcast_solvers.samples import Ints


@dataclass(frozen=True)
class NamedAssessment:
    """The assessment of one model or one horizon."""

    name: str
    sentence: str
    assessment: Assessment


@dataclass(frozen=True)
class Exclusion:
    """Some rows, columns, cells or results that were not used."""

    what: str
    why: str


@dataclass(frozen=True)
class TargetReportData:
    """One target's data for the first model and horizon, except in `models` and `horizons`."""

    name: str
    spec: TargetSpec
    times: Ints  # of the scored results, in order
    pairs: PredictionPairs
    models: list[NamedAssessment]  # at the first horizon
    tolerance: float
    statuses: dict[str, int]  # of all predictions, scored or not
    reasons: str = ""
    # Of the first model, if there are several.
    horizons: dict[int, NamedAssessment] = field(default_factory=dict)
    left_out: list[Exclusion] = field(default_factory=list)  # results excluded from the scores
    # inputs fitted with the wrong sign
    against_effect: list[str] = field(default_factory=list)
    inputs: list[InputImportance] = field(default_factory=list)  # the costliest to drop first


@dataclass(frozen=True)
class Source:
    """A table that was read."""

    name: str
    rows: int
    left_out: list[Exclusion]


@dataclass(frozen=True)
class ReportData:
    """All the data of one report."""

    targets: list[TargetReportData]
    sources: list[Source]
    assumptions: list[str]
    warnings: list[str]
    is_time_series: bool  # false for cross-sectional data
    row_numbered: bool  # row n is at n seconds
    zone: str | None
    audit: bool = False  # whether to give the emissions audit statistics
