"""Detection of missing-value codes (sentinels), such as -200 or 9999."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tapcast_solvers.samples import Floats, Ints

# Repeated nines, 16- and 32-bit integer limits, and the well-log null value -999.25.
_COMMON_CODES = re.compile(r"-?9{3,}(\.9+)?|-99(\.9+)?|-?3276[78]|65535|-?214748364[78]|-999\.25")
# A column with fewer distinct values is discrete, so an isolated value is normal.
_MIN_LEVELS = 5


@dataclass(frozen=True)
class MissingValueCodes:
    """A column's confirmed missing-value codes, and at most one suspected code."""

    confirmed: list[float]
    suspected: float | None


def find_missing_value_codes(columns: Mapping[str, Floats]) -> dict[str, MissingValueCodes]:
    """Return each column's extreme values that cannot be measurements."""
    levels = {
        name: np.unique(values[np.isfinite(values)], return_counts=True)
        for name, values in columns.items()
    }
    codes_by_column = {name: _find_column_codes(*level) for name, level in levels.items()}
    # Columns share a logger, so a code confirmed in one needs a smaller gap in the others.
    shared = {code for codes in codes_by_column.values() for code in codes}
    for name, (values, _) in levels.items():
        for code, other_values in _split_extremes(values):
            if (
                code in shared
                and code not in codes_by_column[name]
                and _is_isolated(code, other_values, 0.25)
            ):
                codes_by_column[name].append(code)
    return {
        name: MissingValueCodes(
            codes_by_column[name], _find_suspected_code(*levels[name], codes_by_column[name])
        )
        for name in levels
    }


def _find_suspected_code(levels: Floats, counts: Ints, codes: list[float]) -> float | None:
    """Return a repeated, isolated, nonzero integer extreme, which may also be a setpoint."""
    is_measurement = ~np.isin(levels, codes)
    levels, counts = levels[is_measurement], counts[is_measurement]
    for value, other_values in _split_extremes(levels):
        is_repeated = counts[levels == value][0] >= 3 and len(other_values) >= _MIN_LEVELS
        if (
            is_repeated
            and value.is_integer()
            and value != 0
            and _is_isolated(value, other_values, 1)
        ):
            return value
    return None


def _split_extremes(levels: Floats) -> list[tuple[float, Floats]]:
    return [(float(levels[0]), levels[1:]), (float(levels[-1]), levels[:-1])] if len(levels) else []


def _is_isolated(value: float, other_values: Floats, range_factor: float) -> bool:
    """Return True if `value` is outside sorted `other_values` by over `range_factor` ranges."""
    return not len(other_values) or max(
        other_values[0] - value, value - other_values[-1]
    ) > range_factor * (other_values[-1] - other_values[0])


def _find_column_codes(levels: Floats, counts: Ints) -> list[float]:
    for value, other_values in _split_extremes(levels):
        others = levels != value
        if _is_missing_value_code(value, int(counts[~others][0]), other_values):
            return [value, *_find_column_codes(other_values, counts[others])]
    return []


def _is_missing_value_code(value: float, count: int, other_values: Floats) -> bool:
    is_common_code = _COMMON_CODES.fullmatch(f"{value:.12g}") is not None
    if len(other_values) < _MIN_LEVELS:
        return (
            is_common_code
            and (value < 0 or len(other_values) > 1)
            and _is_isolated(value, other_values, 10)
        )
    only_negative = value < 0 <= other_values[0] and other_values[0] - value > 3 * np.median(
        np.diff(other_values)
    )
    if is_common_code:
        return bool(only_negative) or _is_isolated(value, other_values, 1)
    # A round positive value may be a setting, such as a valve at 100.
    filled = count >= 3 and value.is_integer() and value < 0
    return filled and (bool(only_negative) or _is_isolated(value, other_values, 1))
