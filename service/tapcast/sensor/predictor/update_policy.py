"""Whether new lab results update a model: the online and frozen policies."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

from tapcast.errors import ConflictError
from tapcast.schema.frozen import FrozenSamples
from tapcast.schema.spec import Spec
from tapcast.sensor.checks.check_names import Check
from tapcast.sensor.predictor.alignment import Alignment
from tapcast.sensor.predictor.fit import Fit
from tapcast.sensor.predictor.freezing import (
    FrozenFit,
    FrozenScorer,
    FrozenState,
    FrozenTrainingSet,
)
from tapcast.sensor.predictor.scorer import Scorer
from tapcast.sensor.predictor.training_set import TrainingSet
from tapcast.sensor.timeseries.history import History
from tapcast.sensor.timeseries.rows import Rows


class UpdatePolicy(ABC):
    """Supplies a predictor's training set, fit and scorer, and the rules for replacing a model."""

    fit_class: ClassVar[type[Fit]]
    scorer_class: ClassVar[type[Scorer]]
    skipped_checks: ClassVar[frozenset[Check]]

    @abstractmethod
    def create_training_set(
        self, history: History, spec: Spec, target: str, alignment: Alignment, state: FrozenState
    ) -> tuple[TrainingSet, FrozenState]:
        """Return the training set, and the state to persist in place of `state`."""

    @abstractmethod
    def select_training_copy(self, rows: Rows, existing_copy: Rows | None) -> Rows | None:
        """Return the copy of the lab result `rows` to train on, or None to train on `rows`."""

    @abstractmethod
    def validate_forced_tuning(self) -> None:
        """Raise ConflictError if a user may not request a tuning run."""

    @abstractmethod
    def is_checkpoint_retained(self, checkpoint_policy: UpdatePolicy) -> bool:
        """Return True if a checkpoint made under `checkpoint_policy` survives a spec change that
        selects this policy.
        """

    @abstractmethod
    def has_required_samples(self, samples: Mapping[str, FrozenSamples]) -> bool:
        """Return True if a model version's stored `samples` suffice to reproduce it."""


class OnlinePolicy(UpdatePolicy):
    """The window, scaling and parameters are updated as lab results arrive."""

    fit_class = Fit
    scorer_class = Scorer
    skipped_checks = frozenset({Check.UNCONFIRMED_MODEL})

    def create_training_set(
        self, history: History, spec: Spec, target: str, alignment: Alignment, state: FrozenState
    ) -> tuple[TrainingSet, FrozenState]:
        return TrainingSet(history, spec, target, alignment), FrozenState()

    def select_training_copy(self, rows: Rows, existing_copy: Rows | None) -> Rows | None:
        return None

    def validate_forced_tuning(self) -> None:
        pass

    def is_checkpoint_retained(self, checkpoint_policy: UpdatePolicy) -> bool:
        # Freezing again must keep the model of that time, and never restore an earlier one.
        return checkpoint_policy is self

    def has_required_samples(self, samples: Mapping[str, FrozenSamples]) -> bool:
        return True


class FrozenPolicy(UpdatePolicy):
    """The model keeps the samples that it had when it was frozen. Later results are only scored."""

    fit_class = FrozenFit
    scorer_class = FrozenScorer
    skipped_checks = frozenset({Check.LATEST_RESULTS})

    def create_training_set(
        self, history: History, spec: Spec, target: str, alignment: Alignment, state: FrozenState
    ) -> tuple[TrainingSet, FrozenState]:
        return FrozenTrainingSet(history, spec, target, alignment, state), state

    def select_training_copy(self, rows: Rows, existing_copy: Rows | None) -> Rows | None:
        if existing_copy is not None:
            return existing_copy
        return Rows.restore(replace(rows.save(), previous_values=[]))

    def validate_forced_tuning(self) -> None:
        raise ConflictError("cannot tune a frozen sensor; set frozen to false first")

    def is_checkpoint_retained(self, checkpoint_policy: UpdatePolicy) -> bool:
        return True

    def has_required_samples(self, samples: Mapping[str, FrozenSamples]) -> bool:
        return bool(samples)
