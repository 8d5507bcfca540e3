"""Validates JSON readings and lab results. An invalid value does not reject the rest of its
item.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tapcast.errors import BadInputError
from tapcast.schema import limits
from tapcast.schema.batch import BAD, NO_TIME, Batch, Rejection, RejectionCode
from tapcast.schema.censoring import Qualifier, parse_censored_value
from tapcast.schema.labels import encode_label, find_label_error
from tapcast.schema.spec import Spec
from tapcast.schema.suggestions import format_suggestion
from tapcast.schema.times import parse_time

_ITEM_KEYS = frozenset({"time", "id", "values", "force"})
_NUMBER_TYPES = frozenset({float, int})
_MAX_LISTED_ERRORS = 5  # in one item's rejection
_MAX_HINTED_ITEMS = 20  # fuzzy name matching is slow
_FORMULA_INPUT_MESSAGE = "is computed by a formula; send the formula's operands instead"


class _InvalidItemError(Exception):
    def __init__(self, code: RejectionCode, reason: str) -> None:
        self.code, self.reason = code, reason


def find_value_error(value: object) -> str | None:
    """Return an error message if the JSON `value` is not a usable number, else None."""
    if type(value) not in _NUMBER_TYPES:
        return f"{value!r:.40} is not a number"
    assert isinstance(value, int | float)
    if abs(value) <= limits.MAX_MAGNITUDE:
        return None
    if isinstance(value, float) and not np.isfinite(value):
        return f"{'NaN' if np.isnan(value) else 'infinity'} is not a finite number"
    return f"a number beyond ±{limits.MAX_MAGNITUDE:g} is treated as an error code"


def check_items(items: Sequence[Any], spec: Spec, *, lab: bool) -> tuple[Batch, list[Rejection]]:
    """Return a batch of the valid values in `items`, and a rejection for each invalid item.

    If `lab` is true the items are lab results; otherwise they are readings, which may include
    results.
    """
    names = tuple(spec.targets) if lab else (*spec.inputs, *spec.targets)
    formulas = {name for name, input_spec in spec.inputs.items() if input_spec.formula}
    column_by_name = {name: column for column, name in enumerate(names) if name not in formulas}
    categories, labels = [] if lab else spec.categories, set[str]()
    cells = np.full((len(items), len(names)), np.nan)
    times, ids, forced = [], [], []
    indices: list[int] = []
    rejected: list[Rejection] = []
    keys: tuple[str, ...] = ()
    columns = None
    qualifiers: dict[str, list[Qualifier | None]] = {}
    for index, item in enumerate(items):
        try:
            time, item_id, force, values = _parse_item(item, spec.timezone)
        except _InvalidItemError as error:
            rejected.append(Rejection(index, error.code, error.reason))
            continue
        row = cells[len(indices)]
        if keys != (keys := tuple(values)):
            all_names_valid = values.keys() <= column_by_name.keys()
            columns = np.array([column_by_name[name] for name in keys]) if all_names_valid else None
        if categories:
            values = _encode_labels(values, categories, labels)
        numbers = list(values.values())
        if columns is not None and _are_valid_numbers(numbers):
            row[columns] = numbers
        else:
            censored = {
                name: parsed
                for name in spec.targets
                if (parsed := parse_censored_value(values.get(name)))
                and not find_value_error(parsed.reporting_limit)
            }
            for name, parsed in censored.items():
                values = values | {name: parsed.substitute}
                if name not in qualifiers:
                    qualifiers[name] = [None] * len(items)
                qualifiers[name][len(indices)] = parsed.qualifier
            hint = len(rejected) < _MAX_HINTED_ITEMS
            if value_error := _fill_row(row, values, column_by_name, spec, hint=hint):
                rejected.append(Rejection(index, *value_error))
            if np.isnan(row).all():
                if not value_error:
                    rejected.append(Rejection(index, "bad_value", "a lab result cannot be null"))
                continue
        times.append(time)
        ids.append(item_id)
        forced.append(force)
        indices.append(index)
    batch = Batch(
        names,
        np.array(times, np.int64),
        ids,
        cells[: len(indices)],
        np.array(forced, np.bool_),
        np.array(indices, np.int64),
        tuple(sorted(labels)),
        {name: column[: len(indices)] for name, column in qualifiers.items()},
    )
    return batch, rejected


def check_what_if(
    values: Mapping[str, float | str | None] | None, spec: Spec
) -> dict[str, float] | None:
    """Validate what-if `values`. Return them with null mapped to BAD and labels mapped to codes."""
    if values is None:
        return None
    coded = _encode_labels(values, spec.categories, set())
    for name, value in coded.items():
        if name not in spec.inputs:
            raise BadInputError(f"{name[:60]}: unknown input{format_suggestion(name, spec.inputs)}")
        if spec.inputs[name].formula:
            raise BadInputError(f"{name}: {_FORMULA_INPUT_MESSAGE}")
        if value is not None and (value_error := _find_cell_error(name, value, spec)):
            raise BadInputError(f"{name}: {value_error}")
    if missing_names := [name for name in spec.required_what_if_inputs if values.get(name) is None]:
        raise BadInputError(
            f"a what-if on a calibration needs every input; missing: {', '.join(missing_names)}"
        )
    return {name: BAD if value is None else float(value) for name, value in coded.items()}


class _LabelCode(float):
    """The numeric code of a text label. It is exempt from the magnitude limit."""


def _encode_labels(
    values: Mapping[str, Any], categories: list[str], seen_labels: set[str]
) -> dict[str, Any]:
    """Return `values` with each text label replaced by its code. Add the texts to `seen_labels`."""
    coded = dict(values)
    for name in categories:
        if isinstance(text := values.get(name), str) and not find_label_error(text):
            coded[name] = _LabelCode(encode_label(text))
            seen_labels.add(text)
    return coded


def _find_cell_error(name: str, value: object, spec: Spec) -> str | None:
    if isinstance(value, _LabelCode):
        return None
    if name not in spec.inputs or not spec.inputs[name].category or type(value) in _NUMBER_TYPES:
        return find_value_error(value)
    return find_label_error(value) if isinstance(value, str) else "a label must be text or a number"


def _are_valid_numbers(numbers: list[Any]) -> bool:
    if not _NUMBER_TYPES.issuperset(map(type, numbers)):
        return False
    try:
        return bool(sum(map(abs, numbers)) <= limits.MAX_MAGNITUDE)
    except OverflowError:  # an integer too long for a float
        return False


def _parse_item(item: object, zone: str | None) -> tuple[int, str, bool, dict[str, Any]]:
    if not isinstance(item, dict):
        raise _InvalidItemError("bad_item", 'an item must be an object with "values"')
    if not _ITEM_KEYS.issuperset(item):
        key = next(key for key in item if key not in _ITEM_KEYS)
        raise _InvalidItemError(
            "bad_item", f"unknown key {key!r:.60}; an item has time, id, values and force"
        )
    values, force = item.get("values"), item.get("force", False)
    if not isinstance(values, dict) or not values:
        raise _InvalidItemError("bad_item", "values: must be an object of names and numbers")
    if not isinstance(force, bool):
        raise _InvalidItemError("bad_item", "force: must be true or false")
    return _parse_item_time(item.get("time"), zone), _parse_item_id(item.get("id")), force, values


def _parse_item_time(text: object, zone: str | None) -> int:
    if text is None:
        return NO_TIME
    if not isinstance(text, str):
        raise _InvalidItemError("bad_time", f"time: {text!r:.40} is not RFC 3339 text")
    try:
        return parse_time(text, zone)
    except BadInputError as error:
        raise _InvalidItemError("bad_time", str(error)) from None


def _parse_item_id(raw_id: object) -> str:
    if raw_id is None:
        return ""
    if type(raw_id) not in (str, int) or len(text := str(raw_id)) > limits.MAX_NAME_LENGTH:
        raise _InvalidItemError(
            "bad_id", f"id: must be an integer or text of up to {limits.MAX_NAME_LENGTH} characters"
        )
    return text


def _fill_row(
    row: Any, values: dict[str, Any], column_by_name: dict[str, int], spec: Spec, *, hint: bool
) -> tuple[RejectionCode, str] | None:
    """Copy the valid `values` into `row`. Return a code and message for the invalid ones,
    or None.
    """
    errors: list[tuple[RejectionCode, str]] = []
    for name, value in values.items():
        if name not in column_by_name and name in spec.inputs and spec.inputs[name].formula:
            errors.append(("bad_value", f"{name}: {_FORMULA_INPUT_MESSAGE}"))
        elif name not in column_by_name:
            suggestion = (
                format_suggestion(name, column_by_name)
                if hint and len(errors) < _MAX_LISTED_ERRORS
                else ""
            )
            problem = (
                "not a target" if len(column_by_name) == len(spec.targets) else "unknown input"
            )
            errors.append(("unknown_name", f"{name[:60]}: {problem}{suggestion}"))
        elif value is None:
            row[column_by_name[name]] = BAD if name in spec.inputs else np.nan
        elif value_error := _find_cell_error(name, value, spec):
            errors.append(("bad_value", f"{name}: {value_error}"))
        else:
            row[column_by_name[name]] = value
    if not errors:
        return None
    omitted_count = len(errors) - _MAX_LISTED_ERRORS
    reason = "; ".join(text for _, text in errors[:_MAX_LISTED_ERRORS])
    return errors[0][0], reason + (f"; and {omitted_count} more" if omitted_count > 0 else "")
