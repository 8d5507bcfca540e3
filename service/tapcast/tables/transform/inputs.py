"""All of a dataset's inputs: columns of numbers, categories, and formulas."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from tapcast.schema.spec import InputSpec
from tapcast.tables.names import normalize_name
from tapcast.tables.option_names import OptionError
from tapcast.tables.options import FileOptions
from tapcast.tables.specs import SpecDocument
from tapcast.tables.transform import formulas
from tapcast.tables.transform.categories import choose_categories, read_categories
from tapcast.tables.transform.merging import Signals
from tapcast.tables.transform.selection import SignalIndex, choose_inputs


@dataclass(frozen=True)
class SelectedInputs:
    """The numeric, categorical and formula inputs selected by the options and the spec."""

    numbers: Signals
    categories: Signals
    labels: tuple[str, ...]  # the texts behind the categories' codes
    option_formulas: dict[str, str]
    spec_formulas: dict[str, str]

    @classmethod
    def from_options(
        cls,
        all_signals: SignalIndex,
        process_signals: SignalIndex,
        declared: dict[str, InputSpec],
        targets: Collection[str],
        options: FileOptions,
    ) -> Self:
        """Select and read the inputs. `targets` are the target columns, which are excluded."""
        tags = {
            name: input_spec.tag for name, input_spec in declared.items() if not input_spec.formula
        }
        category_tags = {name: tag for name, tag in tags.items() if declared[name].category}
        columns = choose_categories(all_signals, category_tags, targets, options)
        option_formulas = formulas.parse_formula_options(options, process_signals)
        in_spec = {
            name: input_spec.formula for name, input_spec in declared.items() if input_spec.formula
        }
        selected_formulas = formulas.select_spec_formulas(in_spec, options)
        _check_operands(
            formulas.list_measured_operands(option_formulas), targets, [*columns, *columns.values()]
        )
        if options.inputs:
            operands = formulas.list_measured_operands(selected_formulas | option_formulas, in_spec)
        else:
            operands = formulas.list_measured_operands(option_formulas, declared)
        others = [*columns.values(), *in_spec, *option_formulas]
        numbers = choose_inputs(process_signals, tags, targets, options, operands, columns, others)
        return cls(
            numbers,
            *read_categories(all_signals, columns, options),
            option_formulas,
            selected_formulas,
        )

    @property
    def operands(self) -> set[str]:
        """The numeric inputs that a formula references."""
        named = formulas.list_measured_operands(self.spec_formulas | self.option_formulas)
        return {name for name in self.numbers if normalize_name(name) in map(normalize_name, named)}

    def build_spec_keys(self, names: Collection[str]) -> SpecDocument:
        """Return the spec keys of each category and formula, given the available inputs `names`."""
        option_formulas = formulas.normalize_operand_names(
            self.option_formulas, [*names, *self.spec_formulas]
        )
        all_formulas = (
            formulas.filter_computable(self.spec_formulas | option_formulas, names)
            | option_formulas
        )
        keys: SpecDocument = {name: {"category": True} for name in self.categories if name in names}
        return keys | {name: {"formula": text} for name, text in all_formulas.items()}


def _check_operands(operands: list[str], targets: Collection[str], categories: list[str]) -> None:
    for description, names in (("a target", targets), ("a category", categories)):
        for name in (
            name for name in operands if normalize_name(name) in map(normalize_name, names)
        ):
            raise OptionError("formulas", f"{name} is {description}, so no formula can use it")
