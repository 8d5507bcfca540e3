"""Construction of a spec from `FileOptions` and an optional spec file."""

import json
import tomllib
from collections.abc import Iterable, Mapping
from typing import Any

from tapcast.errors import BadInputError
from tapcast.schema.spec import InputSpec, Spec, parse_spec
from tapcast.schema.times import format_duration
from tapcast.tables.names import NameIndex, resolve_named_values
from tapcast.tables.option_names import OptionError, attribute_errors_to, format_option
from tapcast.tables.option_values import Duration, resolve_duration
from tapcast.tables.options import FileOptions

SpecDocument = dict[str, Any]
# The names in a spec, each with its tag if it has one.
TagsByName = Mapping[str, str | None]


def read_spec_file(options: FileOptions) -> SpecDocument:
    """Return the document in `options.spec`, or {}. It may omit the inputs and targets."""
    if (path := options.spec) is None:
        return {}
    if isinstance(path, dict):
        return path
    try:
        text = path.read_text(encoding="utf-8-sig")
        document = json.loads(text) if text.lstrip().startswith("{") else tomllib.loads(text)
    except OSError as error:
        raise OptionError("spec", f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise OptionError("spec", f"{path.name} is not JSON or TOML in UTF-8: {error}") from None
    return dict(document)


def _parse_partial_spec(document: SpecDocument) -> Spec:
    """Parse `document`, substituting placeholders for missing inputs or targets."""
    rule = document.get("running_when")
    needed = rule.get("input") if isinstance(rule, dict) else None
    targets = _list_effect_targets(document.get("inputs")) or ["\0\0"]
    return parse_spec({"inputs": [needed or "\0"], "targets": targets, **document})


def _list_effect_targets(inputs: object) -> list[str]:
    """Return the target names in the `effect` tables of `inputs`."""
    entries = inputs.values() if isinstance(inputs, dict) else ()
    effects = (entry.get("effect") for entry in entries if isinstance(entry, dict))
    return list({name: 0 for effect in effects if isinstance(effect, dict) for name in effect})


def get_declared_tags(document: SpecDocument) -> tuple[TagsByName, TagsByName]:
    """Return the tags by name of the inputs, and of the targets, that `document` declares."""
    spec = _parse_partial_spec(document)
    return (
        {name: entry.tag for name, entry in spec.inputs.items() if "inputs" in document},
        {name: entry.tag for name, entry in spec.targets.items() if "targets" in document},
    )


def get_declared_inputs(document: SpecDocument) -> dict[str, InputSpec]:
    return _parse_partial_spec(document).inputs if "inputs" in document else {}


def get_every_value_targets(document: SpecDocument) -> set[str]:
    """Return the targets in `document` that have `every_value` set."""
    return {
        name for name, target in _parse_partial_spec(document).targets.items() if target.every_value
    }


def resolve_duration_option(duration: Duration | None, field: str, row_numbered: bool) -> int:
    """Return option `field` in microseconds, or 0 if `duration` is None."""
    with attribute_errors_to(field):
        return resolve_duration(duration or Duration(), row_numbered=row_numbered)


def build_spec(
    base: SpecDocument,
    inputs: Iterable[str],
    targets: Iterable[str],
    options: FileOptions,
    row_numbered: bool,
    every_value: Iterable[str],
    input_spec_keys: SpecDocument,
    model: str | None = None,
) -> Spec:
    """Build a spec from `base` and `options`.

    `input_spec_keys` holds the extra keys of each categorical or formula input, by name.
    """
    if model is None and len(options.models) > 1:
        raise BadInputError(
            f"give {format_option('models')} once; only a backtest compares several"
        )
    model = model or next(iter(options.models), None)
    declared, document = _parse_partial_spec(base).to_json(), dict(base)
    for section, names in (("inputs", inputs), ("targets", targets)):
        document[section] = {name: declared[section].get(name, {}) for name in names}
    for name, keys in input_spec_keys.items():
        document["inputs"][name] = declared["inputs"].get(name, {}) | keys
    for name in every_value:
        document["targets"][name]["every_value"] = True
    target_index = NameIndex(document["targets"], "target", "this command")
    delays = resolve_named_values(options.lab_delay, target_index, "lab_delay")
    for target, delay in delays.items():
        owner = document if target is None else document["targets"][target]
        owner["lab_delay"] = format_duration(
            resolve_duration_option(delay, "lab_delay", row_numbered)
        )
    if options.horizon:
        document["horizon"] = [
            format_duration(resolve_duration_option(horizon, "horizon", row_numbered))
            for horizon in options.horizon
        ]
    if options.window is not None:
        document["window"] = options.window
    if options.timezone is not None:
        document["timezone"] = options.timezone
    if options.unordered:
        document["ordered"] = False
    # Discard the base spec's model settings if the kind changes.
    if model is not None and model != declared["model"]["kind"]:
        document["model"] = {"kind": model}
    return parse_spec(document)
