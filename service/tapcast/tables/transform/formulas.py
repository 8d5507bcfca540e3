"""Parsing of formula inputs, and resolution of their operands."""

from collections.abc import Collection, Mapping

from tapcast.errors import BadInputError
from tapcast.schema.formulas import parse_formula, rename_operands
from tapcast.tables.names import NameIndex, split_names
from tapcast.tables.option_names import OptionError, format_option
from tapcast.tables.options import FileOptions
from tapcast.tables.transform.selection import SignalIndex


def parse_formula_options(options: FileOptions, process_signals: SignalIndex) -> dict[str, str]:
    """Validate each NAME=EXPR in `options.formulas`, and return the expressions by name."""
    formulas: dict[str, str] = {}
    ignored = set(
        map(process_signals.names.find, split_names(options.ignore, process_signals.locations))
    )
    for entry in options.formulas:
        name, text = (entry.name or "").strip("`"), entry.value
        if not text:
            raise OptionError("formulas", f"{name} has no expression after the =")
        if name in formulas:
            raise BadInputError(
                f"{format_option('formulas')} is given twice for {name}; give it once"
            )
        if (column := process_signals.names.find(name)) and column not in ignored:
            raise OptionError("formulas", f"{name} is a column; choose another name")
        try:
            parse_formula(text)
        except ValueError as error:
            raise OptionError("formulas", f"{name}: {error}") from None
        formulas[name] = text
    return formulas


def select_spec_formulas(declared: Mapping[str, str], options: FileOptions) -> dict[str, str]:
    """Return the `declared` formulas that `options.inputs` and `options.ignore` allow."""
    listed, ignored = split_names(options.inputs, declared), split_names(options.ignore, declared)
    return {
        name: text
        for name, text in declared.items()
        if name not in ignored and (not listed or name in listed)
    }


def list_measured_operands(formulas: Mapping[str, str], others: Collection[str] = ()) -> list[str]:
    """Return the operands of `formulas` that are neither formulas nor in `others`."""
    name_index = NameIndex({*formulas, *others}, "input", "the spec")
    named = (name for text in formulas.values() for name in parse_formula(text).operands)
    return [name for name in dict.fromkeys(named) if not name_index.find(name)]


def normalize_operand_names(formulas: Mapping[str, str], inputs: Collection[str]) -> dict[str, str]:
    """Rewrite each operand to match the case and spacing of its name in `inputs`."""
    name_index = NameIndex({*formulas, *inputs}, "input", "this command")
    return {
        name: rename_operands(text, lambda operand: name_index.find(operand) or operand)
        for name, text in formulas.items()
    }


def filter_computable(formulas: Mapping[str, str], inputs: Collection[str]) -> dict[str, str]:
    """Return the formulas whose operands are all `inputs` or other computable formulas."""
    computable_formulas = {
        name: text
        for name, text in formulas.items()
        if all(operand in inputs or operand in formulas for operand in parse_formula(text).operands)
    }
    return (
        computable_formulas
        if len(computable_formulas) == len(formulas)
        else filter_computable(computable_formulas, inputs)
    )
