"""Formula inputs, computed from their operands' forward-filled values and never stored."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tapcast.schema.batch import BAD
from tapcast.schema.formulas import Formula, parse_formula
from tapcast.schema.spec import Spec
from tapcast.sensor.timeseries.rows import UNCHANGED
from tapcast_solvers.samples import Bools, Floats


@dataclass(frozen=True)
class FormulaInput:
    """One formula, with its own and its operands' column indices among the spec's inputs."""

    name: str
    column: int
    operands: list[int]
    formula: Formula

    def evaluate(self, values: Floats, usable: Bools) -> Floats:
        """Evaluate on one or more rows of all inputs. Return BAD if undefined or an operand is
        unusable.
        """
        results = self.formula([values[..., column] for column in self.operands])
        return np.where(usable[..., self.operands].all(axis=-1) & ~np.isnan(results), results, BAD)

    def compute_raw_cells(self, reports: Floats, values: Floats, good: Bools) -> Floats:
        """Return the formula's raw cells, as if it were reported whenever an operand is."""
        operand_cells = reports[:, self.operands]
        silent = np.where((operand_cells == UNCHANGED).any(axis=1), UNCHANGED, np.nan)
        return np.where(
            (operand_cells > UNCHANGED).any(axis=1), self.evaluate(values, good), silent
        )


class FormulaInputs:
    """A spec's formula inputs, iterated in dependency order."""

    def __init__(self, spec: Spec) -> None:
        column_by_name = {name: column for column, name in enumerate(spec.inputs)}
        self._inputs = []
        for name in spec.sort_formula_inputs():
            formula = parse_formula(spec.inputs[name].formula or "")
            operands = [column_by_name[operand] for operand in formula.operands]
            self._inputs.append(FormulaInput(name, column_by_name[name], operands, formula))
        self.columns = [formula_input.column for formula_input in self._inputs]

    def __iter__(self) -> Iterator[FormulaInput]:
        return iter(self._inputs)

    def propagate_mask(self, marked: Bools) -> Bools:
        """Return `marked` with each formula also set where any of its operands is set."""
        marked = marked.copy() if self._inputs else marked
        for formula_input in self._inputs:
            marked[..., formula_input.column] |= marked[..., formula_input.operands].any(axis=-1)
        return marked

    def propagate_freshness(self, fresh: Bools, good: Bools) -> Bools:
        """Update `fresh` in place: a formula is fresh if it is `good` and all its operands are
        fresh.
        """
        for formula_input in self._inputs:
            fresh[:, formula_input.column] = good[:, formula_input.column] & fresh[
                :, formula_input.operands
            ].all(axis=1)
        return fresh

    def recompute_row(self, values: Floats) -> None:
        """Recompute the formula columns of the row `values` in place, skipping undefined
        results.
        """
        for formula_input in self._inputs:
            if (result := formula_input.evaluate(values, np.isfinite(values))) != BAD:
                values[formula_input.column] = result
