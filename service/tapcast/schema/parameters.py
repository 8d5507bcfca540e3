"""The parameters that, with the spec and the data, determine a predictor's output."""

from dataclasses import dataclass, field
from typing import Any, Self

from tapcast.schema.packing import get_type_adapter
from tapcast_solvers.contract import Kind


@dataclass(frozen=True)
class SamplingPlan:
    """Defines how readings and lab results become training samples. Durations are in
    microseconds.
    """

    inputs: tuple[str, ...]  # those with enough history to be in the model
    step: int
    lab_delay: int
    max_ages: dict[str, int]  # estimated from the readings; the spec's values take precedence
    # gross-error bounds
    plausible: dict[str, tuple[float, float]] = field(default_factory=dict)
    # For each category input, the label codes that have a feature. Categories are last in `inputs`.
    labels: dict[str, tuple[float, ...]] = field(default_factory=dict)
    informers: tuple[str, ...] = ()  # auxiliary targets: shorter lab delay, used as features

    @property
    def numeric_inputs(self) -> tuple[str, ...]:
        return self.inputs[: len(self.inputs) - len(self.labels)]

    def has_features_missing_from(self, other: Self) -> bool:
        """Return True if this plan has a label or an auxiliary target that `other` lacks."""
        return not set(self.informers) <= set(other.informers) or any(
            not set(labels) <= set(other.labels.get(name, ()))
            for name, labels in self.labels.items()
        )


@dataclass(frozen=True)
class Parameters:
    """A sampling plan, and the model kind's own parameters for the samples that it gives."""

    plan: SamplingPlan
    model: Any  # as plain data
    tuned: bool  # found by a search, not just scaled

    @classmethod
    def from_kind_parameters(
        cls, plan: SamplingPlan, kind_parameters: object, *, tuned: bool
    ) -> Self:
        return cls(
            plan, get_type_adapter(type(kind_parameters)).dump_python(kind_parameters), tuned
        )

    def to_kind_parameters(self, kind: Kind[Any]) -> Any:
        return get_type_adapter(kind.parameters_type).validate_python(self.model)

    def to_json(self) -> dict[str, Any]:
        """Return the form used in audit records."""
        frame = {key: value for key, value in vars(self.plan).items() if value not in ({}, ())}
        return {"frame": frame, "model": self.model, "tuned": self.tuned}
