"""Detection of columns that are not process inputs: text, counters and calendar fields."""

import re

import numpy as np
import polars as pl

from tapcast.schema.times import HOUR
from tapcast.tables.names import normalize_name
from tapcast.tables.parsing.time_candidates import CALENDAR_NAMES, is_time_name
from tapcast.tables.transform.signals import Signal
from tapcast_solvers.samples import Floats, Ints

_COUNTER_NAME = r"\b(id|no|nr|num|number|index|row|unnamed|column \d+)\b|序号|编号|[炉铁批]次|号$"
_MIN_PAIRS = 20  # with fewer, a pattern may be chance
_CALENDAR_SAMPLE = 300  # values that are compared with their times
_CALENDAR_RANGES = {
    **dict(
        zip(CALENDAR_NAMES, [(0, 2200), (1, 12), (0, 366), (0, 24), (0, 59), (0, 60)], strict=True)
    ),
    r"week ?day|day of (the )?week|dow|星期": (0, 7),
    r"day of (the )?(year|month)|doy|julian day": (0, 366),
    r"week( of year| no\.?| number)?|周": (0, 53),
    r"quarter|季度": (1, 4),
}


def find_exclusion_reason(signal: Signal) -> str | None:
    is_finite = np.isfinite(signal.values)
    if signal.is_text:
        return "not numbers"
    if not is_finite.any():
        return "no values"
    cells = slice(None) if is_finite.all() else is_finite
    values, rows, table = signal.values[cells], signal.rows[cells], signal.table
    if len(values) < 3:
        return None
    dated = not table.timed.row_numbered
    if (values == np.round(values)).all():
        if dated and _is_calendar(signal.name, values, table.times[rows]):
            return "a part of the date or time"
        if _is_counter(signal.name, values) or _is_counter(signal.name, values[np.argsort(rows)]):
            return "a row counter"
    if len(values) < _MIN_PAIRS:
        return None
    if is_time_name(signal.name) and (np.diff(values) > 0).all():
        return "elapsed time"
    # Require the magnitude of a serial date, because a smaller ramp may be a measurement.
    if dated and values.min() > 20_000 and _is_linear_in_time(values, table.times[rows]):
        return "the time again, as a number"
    return None


def _is_calendar(name: str, values: Floats, times: Ints) -> bool:
    """Return True if `name` and range fit a calendar field, or `values` match one of `times`."""
    for pattern, (low, high) in _CALENDAR_RANGES.items():
        if re.fullmatch(pattern, normalize_name(name).replace("_", " ")):
            return bool(low <= values.min() and values.max() <= high)
    subsample = slice(None, None, len(values) // _CALENDAR_SAMPLE + 1)
    values, times = values[subsample], times[subsample]
    if (
        len(values) < _MIN_PAIRS
        or len(np.unique(values)) < 3
        or not 0 <= values.min() <= values.max() <= 2200
    ):
        return False
    timestamps = (
        pl.Series((times + HOUR * np.arange(-12, 15)[:, None]).ravel()).cast(pl.Datetime).dt
    )
    parts = (
        timestamps.hour(),
        timestamps.day(),
        timestamps.month(),
        timestamps.year(),
        timestamps.ordinal_day(),
    )
    agrees = np.array(parts).reshape(len(parts), -1, len(values)) == values
    # With summer time, a clock is in either of two neighbouring zones.
    return bool((agrees[:, 1:] | agrees[:, :-1]).all(axis=2).any())


def _is_counter(name: str, values: Floats) -> bool:
    steps = np.diff(values) * np.sign(np.median(np.diff(values)) or values[-1] - values[0])
    if np.mean(steps == 1) >= 0.9 or ((steps > 0).all() and np.median(steps) == 1):
        return True
    named = re.search(_COUNTER_NAME, normalize_name(name).replace("_", " ")) is not None
    return named and bool(np.mean(steps >= 0) >= 0.95 and np.mean(steps > 0) >= 0.2)


def _is_linear_in_time(values: Floats, times: Ints) -> bool:
    return bool(np.ptp(times) and np.ptp(values) and np.corrcoef(values, times)[0, 1] > 1 - 1e-8)
