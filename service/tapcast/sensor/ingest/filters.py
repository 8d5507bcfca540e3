"""The ingest rules that depend on time order: clock jumps, polling repeats and reused ids."""

from abc import ABC, abstractmethod

import numpy as np

from tapcast.schema.batch import Batch
from tapcast.schema.spec import Spec
from tapcast.schema.times import LATEST
from tapcast.sensor.ingest.clock_jumps import ClockAssessment, assess_clock
from tapcast.sensor.timeseries.readings import Readings
from tapcast.sensor.timeseries.rows import Rows
from tapcast.sensor.timeseries.sample_ids import compute_id_ttl
from tapcast_solvers.samples import Bools


class IngestFilters(ABC):
    """Selects the items of a write that are rejected, deduplicated or treated as a new sample."""

    @abstractmethod
    def assess_clock(
        self, readings: Readings, batch: Batch, candidates: Bools, now: int, source: str
    ) -> ClockAssessment:
        """Find the `candidates` in `batch` that may come from a clock that jumped back."""

    @abstractmethod
    def list_deduplicated_targets(self, spec: Spec) -> list[str]:
        """Return the targets whose polling repeats are removed."""

    @abstractmethod
    def compute_id_ttl(self, spec: Spec, results: Rows) -> int:
        """Return the maximum age at which an id still refers to its sample."""

    @abstractmethod
    def mask_reusable_ids(self, results: Batch) -> Bools:
        """Return a mask of the `results` whose id may refer to a sample other than its latest."""


class TimeSeriesFilters(IngestFilters):
    """All filters apply."""

    def assess_clock(
        self, readings: Readings, batch: Batch, candidates: Bools, now: int, source: str
    ) -> ClockAssessment:
        return assess_clock(readings, batch, candidates, now, source)

    def list_deduplicated_targets(self, spec: Spec) -> list[str]:
        return [name for name, target_spec in spec.targets.items() if not target_spec.every_value]

    def compute_id_ttl(self, spec: Spec, results: Rows) -> int:
        return compute_id_ttl(spec, results)

    def mask_reusable_ids(self, results: Batch) -> Bools:
        return ~results.force


class CrossSectionalFilters(IngestFilters):
    """No item is filtered, and an id always refers to the same sample."""

    def assess_clock(
        self, readings: Readings, batch: Batch, candidates: Bools, now: int, source: str
    ) -> ClockAssessment:
        return ClockAssessment(np.zeros(len(batch), np.bool_))

    def list_deduplicated_targets(self, spec: Spec) -> list[str]:
        return []

    def compute_id_ttl(self, spec: Spec, results: Rows) -> int:
        return LATEST

    def mask_reusable_ids(self, results: Batch) -> Bools:
        return np.zeros(len(results), np.bool_)
