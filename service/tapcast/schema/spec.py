"""The sensor spec: the user's declaration of inputs, targets and model."""

import dataclasses
import functools
import graphlib
import itertools
import math
from typing import Annotated, Any, Literal, Self, cast
from zoneinfo import available_timezones

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    StrictBool,
    ValidationError,
    WithJsonSchema,
    model_validator,
)

from tapcast.errors import BadInputError
from tapcast.schema import limits
from tapcast.schema.alarms import AlarmKind
from tapcast.schema.formulas import parse_formula
from tapcast.schema.labels import MAX_LABEL_CODE
from tapcast.schema.packing import get_type_adapter
from tapcast.schema.suggestions import format_suggestion
from tapcast.schema.times import format_duration, parse_duration
from tapcast_solvers.contract import Kind
from tapcast_solvers.kinds import KINDS

_get_timezones = functools.cache(available_timezones)
_FORBIDDEN_KEYS_BY_INPUT_TYPE = {
    # never written directly
    "formula": ("tag", "max_age", "on_change", "effect", "category"),
    "category": ("valid_min", "valid_max", "effect"),  # labels have no order
}


def _validate_duration(value: object) -> int:
    try:
        duration = parse_duration(str(value))
    except BadInputError as error:
        raise ValueError(str(error)) from None
    if duration < 0:
        raise ValueError(f"must not be negative, got {value!r:.60}")
    return duration


def _validate_horizons(value: object) -> tuple[int, ...]:
    raw_values = value if isinstance(value, list) else [value]
    if not 1 <= len(raw_values) <= limits.MAX_HORIZONS:
        raise ValueError(
            f"expected from 1 to {limits.MAX_HORIZONS} durations, got {len(raw_values)}"
        )
    horizons = tuple(map(_validate_duration, raw_values))
    for duration in {duration for duration in horizons if horizons.count(duration) > 1}:
        raise ValueError(f"{format_duration(duration)} is listed twice")
    return horizons


def _serialize_horizons(horizons: tuple[int, ...]) -> str | list[str]:
    return (
        list(map(format_duration, horizons)) if len(horizons) > 1 else format_duration(horizons[0])
    )


def _validate_timezone(name: str) -> str:
    if name not in _get_timezones():
        raise ValueError(f"{name!r} is not an IANA zone{format_suggestion(name, _get_timezones())}")
    return name


def _validate_formula(text: str) -> str:
    parse_formula(text)
    return text


def _expand_name_list(names: object) -> object:
    if not isinstance(names, list):
        return names
    long_form: dict[str, object] = {}
    for name in names:
        if not isinstance(name, str):
            raise ValueError(f"expected a list of names, got the element {name!r:.60}")
        if name in long_form:
            raise ValueError(f"{name!r} is listed twice")
        long_form[name] = {}
    return long_form


def _validate_kind(model: object) -> Kind[Any]:
    if isinstance(model, Kind):
        return model
    if not isinstance(model, dict):
        raise ValueError('must be an object such as {"kind": "auto"}')
    settings = dict(model)
    name = settings.pop("kind", "auto")
    if not isinstance(name, str) or name not in KINDS:
        raise ValueError(f"kind {name!r:.60} is not one of {', '.join(KINDS)}")
    setting_names = [field.name for field in dataclasses.fields(KINDS[name])]  # type: ignore[arg-type]
    for key in settings.keys() - setting_names:
        raise ValueError(
            f"{key!r:.60} is not a setting of {name}{format_suggestion(key, setting_names)}"
        )
    kind: Kind[Any] = get_type_adapter(KINDS[name]).validate_python(settings)
    return kind


def _serialize_kind(kind: Kind[Any], *, resolved: bool = False) -> dict[str, Any]:
    settings = get_type_adapter(type(kind)).dump_python(
        kind, mode="json", exclude_defaults=not resolved
    )
    return {"kind": kind.name, **settings}


Name = Annotated[str, Field(min_length=1, max_length=limits.MAX_NAME_LENGTH)]
Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Duration = Annotated[
    int,
    PlainValidator(_validate_duration),
    PlainSerializer(format_duration, return_type=str),
    WithJsonSchema({"type": ["string", "number"], "examples": ["45min"]}),
]
Horizons = Annotated[
    tuple[int, ...],
    PlainValidator(_validate_horizons),
    PlainSerializer(_serialize_horizons),
    WithJsonSchema({"type": ["string", "number", "array"], "examples": ["1h", ["0s", "1h", "4h"]]}),
]
ModelKind = Annotated[
    Kind[Any],
    PlainValidator(_validate_kind),
    PlainSerializer(lambda kind: _serialize_kind(kind)),
    WithJsonSchema({"type": "object", "properties": {"kind": {"enum": list(KINDS)}}}),
]


def _check_order(model: BaseModel, low: str, high: str) -> None:
    bounds = getattr(model, low), getattr(model, high)
    if None not in bounds and bounds[0] >= bounds[1]:
        raise ValueError(f"{low} must be below {high}, got {bounds[0]:g} and {bounds[1]:g}")


class _SpecModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, serialize_by_alias=True)


class _SignalSpec(_SpecModel):
    unit: Annotated[str, Field(max_length=limits.MAX_NAME_LENGTH)] | None = None
    tag: Name | None = None
    valid_min: Number | None = None
    valid_max: Number | None = None

    @model_validator(mode="after")
    def _check_valid_range(self) -> Self:
        _check_order(self, "valid_min", "valid_max")
        return self

    @property
    def valid_range(self) -> tuple[float, float]:
        max_magnitude = limits.MAX_MAGNITUDE
        low = -max_magnitude if self.valid_min is None else max(self.valid_min, -max_magnitude)
        return low, max_magnitude if self.valid_max is None else min(self.valid_max, max_magnitude)


class InputSpec(_SignalSpec):
    max_age: Duration | None = None
    on_change: StrictBool = False
    # direction of its effect on each target
    effect: dict[Name, Literal["up", "down"]] | None = None
    formula: Annotated[str, AfterValidator(_validate_formula)] | None = None
    category: StrictBool | None = None

    @model_validator(mode="after")
    def _check_keys_for_input_type(self) -> Self:
        for input_type, keys in _FORBIDDEN_KEYS_BY_INPUT_TYPE.items():
            for key in keys if getattr(self, input_type) else ():
                if (value := getattr(self, key)) is not None and value is not False:
                    raise ValueError(f"a {input_type} takes no {key}")
        return self

    @property
    def valid_range(self) -> tuple[float, float]:
        return (-limits.MAX_MAGNITUDE, MAX_LABEL_CODE) if self.category else super().valid_range

    @property
    def operands(self) -> tuple[str, ...]:
        """The inputs that its formula names, if it has one."""
        return parse_formula(self.formula).operands if self.formula else ()


class TargetSpec(_SignalSpec):
    tolerance: Annotated[Number, Field(gt=0)] | None = None
    limit_low: Number | None = None
    limit_high: Number | None = None
    lab_delay: Duration | None = None
    every_value: StrictBool | None = None
    stamped: Literal["sampled", "reported"] | None = None

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        _check_order(self, "limit_low", "limit_high")
        return self


class RunningWhen(_SpecModel):
    input: Name
    above: Number | None = None
    below: Number | None = None

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.above is None and self.below is None:
            raise ValueError("at least one of the keys above and below is required")
        _check_order(self, "above", "below")
        return self

    def is_satisfied(self, values: Any) -> Any:
        """Return whether `values`, a number or an array, lie between `above` and `below`."""
        above = -math.inf if self.above is None else self.above
        return (values > above) & (values < (math.inf if self.below is None else self.below))


class AlarmSpec(_SpecModel):
    on_delay: Duration = Field(default="2min", validate_default=True)
    limit_probability: Annotated[Number, Field(gt=0, lt=1)] = 0.5
    # A fraction of `limit_probability`; for a lab result, of the interval's half-width.
    deadband: Annotated[Number, Field(ge=0, lt=1)] = 0.2
    ignore: list[AlarmKind] = Field(default_factory=list, max_length=20)


_DEFAULT_ALARMS = AlarmSpec()


class Spec(_SpecModel):
    """A sensor's configuration. Durations are parsed from text such as "45min" into
    microseconds.
    """

    inputs: Annotated[
        dict[Name, InputSpec],
        Field(min_length=1, max_length=limits.MAX_INPUTS),
        BeforeValidator(
            _expand_name_list, json_schema_input_type=dict[Name, InputSpec] | list[Name]
        ),
    ]
    targets: Annotated[
        dict[Name, TargetSpec],
        Field(min_length=1, max_length=limits.MAX_TARGETS),
        BeforeValidator(
            _expand_name_list, json_schema_input_type=dict[Name, TargetSpec] | list[Name]
        ),
    ]
    lab_delay: Duration | None = None
    horizons: Horizons = Field(default="0s", validate_default=True, alias="horizon")
    window: Annotated[int, Field(strict=True, ge=5, le=limits.MAX_WINDOW)] = 1000
    timezone: Annotated[Name, AfterValidator(_validate_timezone)] | None = None
    running_when: RunningWhen | None = None
    ordered: StrictBool = True
    frozen: StrictBool = False
    model: ModelKind = Field(default={"kind": "auto"}, validate_default=True)
    alarms: AlarmSpec | None = None

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        for name in self.inputs.keys() & self.targets.keys():
            raise ValueError(f"{name!r} is both an input and a target")
        if self.running_when and self.running_when.input not in self.inputs:
            name = self.running_when.input
            raise ValueError(
                f"running_when: {name!r} is not an input{format_suggestion(name, self.inputs)}"
            )
        if not self.ordered and (any(self.horizons) or any(map(self.get_lab_delay, self.targets))):
            raise ValueError("a calibration (ordered: false) must have no horizon or lab_delay")
        for name, target_spec in self.targets.items():
            if target_spec.stamped == "reported" and self.get_lab_delay(name) is None:
                raise ValueError(f"targets.{name}: stamped: reported requires a lab_delay")
        for name, input_spec in self.inputs.items():
            for target in (input_spec.effect or {}).keys() - self.targets.keys():
                suggestion = format_suggestion(target, self.targets)
                raise ValueError(f"inputs.{name}.effect: {target!r} is not a target{suggestion}")
        for target, horizon in itertools.product(self.targets, self.horizons):
            if (
                len(self.horizons) > 1
                and (name := format_predictor_label(target, horizon)) in self.targets
            ):
                raise ValueError(f"targets: {name!r} is also the name of a horizon of {target!r}")
        return self

    @model_validator(mode="after")
    def _check_formula_operands(self) -> Self:
        for name, input_spec in self.inputs.items():
            for operand in input_spec.operands:
                if operand not in self.inputs:
                    suggestion = format_suggestion(operand, self.inputs)
                    raise ValueError(
                        f"inputs.{name}.formula: {operand!r:.60} is not an input{suggestion}"
                    )
                if self.inputs[operand].category:
                    raise ValueError(f"inputs.{name}.formula: {operand!r} is a category")
        try:
            self.sort_formula_inputs()
        except graphlib.CycleError as error:
            raise ValueError(f"inputs.{error.args[1][0]}.formula: depends on itself") from None
        running_input = self.running_when and self.inputs.get(self.running_when.input)
        if running_input and (running_input.formula or running_input.category):
            raise ValueError(
                "running_when: input must be a measured number, not a formula or a category"
            )
        return self

    def sort_formula_inputs(self) -> list[str]:
        """Return the names of the formula inputs in dependency order."""
        graph = {
            name: input_spec.operands
            for name, input_spec in self.inputs.items()
            if input_spec.formula
        }
        return [name for name in graphlib.TopologicalSorter(graph).static_order() if name in graph]

    @property
    def categories(self) -> list[str]:
        return [name for name, input_spec in self.inputs.items() if input_spec.category]

    @property
    def required_what_if_inputs(self) -> list[str]:
        """The inputs that a what-if must supply. Cross-sectional data has no current values."""
        if self.ordered:
            return []
        return [name for name, input_spec in self.inputs.items() if not input_spec.formula]

    def get_auxiliary_delays(self, target: str) -> dict[str, int]:
        """Return the lab delay of each target whose declared delay is shorter than `target`'s."""
        target_delay = self.targets[target].lab_delay or 0
        return {
            name: target_spec.lab_delay
            for name, target_spec in self.targets.items()
            if target_spec.lab_delay is not None and target_spec.lab_delay < target_delay
        }

    @property
    def horizon(self) -> int:
        """The first horizon, to which a target's `value` refers."""
        return self.horizons[0]

    @property
    def alarm_settings(self) -> AlarmSpec:
        return self.alarms or _DEFAULT_ALARMS

    def get_lab_delay(self, target: str) -> int | None:
        """Return `target`'s lab delay, defaulting to the sensor's. None means it is estimated from
        data.
        """
        target_delay = self.targets[target].lab_delay
        return self.lab_delay if target_delay is None else target_delay

    def get_timestamp_delay(self, target: str) -> int:
        """Return the delay from sampling to the timestamp on a result of `target`."""
        reported = self.targets[target].stamped == "reported"
        return (self.get_lab_delay(target) or 0) if reported else 0

    def with_horizon(self, horizon: int) -> Self:
        """Return a copy of the spec with `horizon` as its only horizon."""
        return self.model_copy(update={"horizons": (horizon,)})

    def with_operating_settings(self, source: Spec) -> Self:
        """Return a copy with the limits, alarm settings, tags, units and time zone of `source`.

        An input or target that `source` lacks keeps its own.
        """

        def copy_keys[T: _SignalSpec](signal: T, other: T | None, keys: tuple[str, ...]) -> T:
            return signal.model_copy(update={key: getattr(other or signal, key) for key in keys})

        inputs = {
            name: copy_keys(
                signal,
                other := source.inputs.get(name),
                ("unit",) if signal.formula or (other and other.formula) else ("unit", "tag"),
            )
            for name, signal in self.inputs.items()
        }
        target_keys = "unit", "tag", "limit_low", "limit_high"
        targets = {
            name: copy_keys(signal, source.targets.get(name), target_keys)
            for name, signal in self.targets.items()
        }
        settings = {"alarms": source.alarms, "timezone": source.timezone}
        return self.model_copy(update={"inputs": inputs, "targets": targets, **settings})

    @property
    def predictor_labels(self) -> dict[str, tuple[str, int]]:
        """(target, horizon) by label: `si` for the first horizon, `si_4h` for a later one."""
        return {
            target if horizon == self.horizon else format_predictor_label(target, horizon): (
                target,
                horizon,
            )
            for target, horizon in itertools.product(self.targets, self.horizons)
        }

    def to_json(self) -> dict[str, Any]:
        """Return the expanded JSON form, which `parse_spec` accepts."""
        return self.model_dump(mode="json", exclude_none=True)

    def to_modelling_json(self, *, with_update_policy: bool = True) -> dict[str, Any]:
        """Return the JSON form without the keys that cannot affect predicted values."""
        unused = {"__all__": {"unit", "tag", "effect", "tolerance", "limit_low", "limit_high"}}
        excluded_keys = {"inputs": unused, "targets": unused, "timezone": True, "alarms": True}
        if not with_update_policy:
            excluded_keys["frozen"] = True
        return self.model_dump(mode="json", exclude_none=True, exclude=cast(Any, excluded_keys))

    def to_resolved_json(self) -> dict[str, Any]:
        """Return the JSON form with all defaults explicit, so later default changes do not affect
        it.
        """
        return self.model_dump(mode="json") | {"model": _serialize_kind(self.model, resolved=True)}


StoredSpec = Annotated[Spec, PlainSerializer(Spec.to_resolved_json)]


def format_predictor_label(target: str, horizon: int) -> str:
    return f"{target}_{format_duration(horizon)}"


def parse_spec(document: object) -> Spec:
    try:
        return Spec.model_validate(document)
    except ValidationError as error:
        raise BadInputError(format_validation_error(error)) from None


def format_validation_error(error: ValidationError) -> str:
    """Format the first five validation errors on one line, each with its key path."""
    lines = []
    for detail in error.errors(include_url=False, include_input=False)[:5]:
        key_path = ".".join(str(segment)[:60] for segment in detail["loc"])
        text = "unknown key" if detail["type"] == "extra_forbidden" else detail["msg"]
        lines.append(f"{key_path or 'spec'}: {text.removeprefix('Value error, ')}")
    return "; ".join(lines)
