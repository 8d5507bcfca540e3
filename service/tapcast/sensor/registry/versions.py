"""A model version: a spec and its predictors' parameters, named by their hash."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, cast

from pydantic_core import to_json, to_jsonable_python

from tapcast.errors import BadInputError, ConflictError
from tapcast.schema.audit import MODEL, TRAINING_KEY, ModelRecord, Record
from tapcast.schema.events import VersionActivated
from tapcast.schema.frozen import FrozenSamples
from tapcast.schema.packing import get_type_adapter
from tapcast.schema.parameters import Parameters, SamplingPlan
from tapcast.schema.spec import Spec, StoredSpec, parse_spec
from tapcast.schema.times import format_time
from tapcast.sensor.modes import select_mode

Json = dict[str, Any]


@dataclass(frozen=True)
class ModelVersion:
    """Everything but the data that determines a sensor's values. Keys are predictor labels."""

    spec: Spec
    parameters: dict[str, Parameters | None]
    training: dict[str, FrozenSamples]  # a frozen model's data is part of it

    @cached_property
    def name(self) -> str:
        return hashlib.sha256(to_json(self._build_record_body())).hexdigest()[:12]

    def to_record(self, at: int) -> Record[ModelRecord]:
        stamp = {"model_version": self.name, "adopted_at": format_time(at)}
        kind = {"kind_version": self.spec.model.version}
        body = cast(ModelRecord, stamp | self._build_record_body() | kind)
        return Record(MODEL, at, self.name, body)

    def to_activation_event(self, at: int) -> VersionActivated:
        return VersionActivated(
            self.spec, self.parameters, self.training, self.spec.model.version, at
        )

    def to_training_records(self, at: int) -> list[Record[Json]]:
        return [
            Record(MODEL, at, TRAINING_KEY + samples.digest, samples.to_json())
            for samples in self.training.values()
        ]

    @classmethod
    def from_record(cls, body: ModelRecord, get_record: Callable[[str], Json]) -> Self:
        """Build a version from its audit record `body`. `get_record` fetches related records by
        key.

        Raise ConflictError if the version cannot reproduce its original predictions.
        """
        name = body["model_version"]
        try:
            spec = parse_spec(body["spec"])
        except BadInputError as error:
            raise ConflictError(f"the spec of version {name} is no longer valid: {error}") from None
        if body.get("kind_version", 1) != spec.model.version:
            raise OutdatedVersionError(name, spec)
        parameters = {
            label: entry and _parse_parameters(entry) for label, entry in body["parameters"].items()
        }
        if not any(parameters.values()):
            raise ConflictError(f"version {name} has no fitted parameters; set its spec instead")
        training = {
            label: FrozenSamples.from_json(get_record(TRAINING_KEY + digest))
            for label, digest in body.get("training", {}).items()
        }
        version = cls(spec, parameters, training)
        if version.name != name or not select_mode(spec).update_policy.has_required_samples(
            training
        ):
            raise OutdatedVersionError(name, spec)
        return version

    def _build_record_body(self) -> Json:
        serialized = {name: entry and entry.to_json() for name, entry in self.parameters.items()}
        body = {"spec": self.spec.to_json(), "parameters": to_jsonable_python(serialized)}
        digests = {label: entry.digest for label, entry in self.training.items()}
        return body | {"training": digests} if digests else body


@dataclass(frozen=True)
class VersionAlias:
    """Keeps an activated version's name, which also hashes the operating settings of its time."""

    name: str  # of the version with the current operating settings
    spec: StoredSpec  # of the version as it was recorded


class OutdatedVersionError(ConflictError):
    """The version comes from an earlier release, and this release would predict different
    values.
    """

    def __init__(self, name: str, spec: Spec) -> None:
        super().__init__(
            f"version {name} is of an older {spec.model.name} model, which this release cannot "
            "run; set its spec instead, which starts a new tuning run"
        )
        self.spec = spec


def _parse_parameters(serialized: Json) -> Parameters:
    plan = get_type_adapter(SamplingPlan).validate_python(serialized["frame"])
    return Parameters(plan, serialized["model"], serialized["tuned"])
