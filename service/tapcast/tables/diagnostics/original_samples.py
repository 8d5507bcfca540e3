"""Recovery of the original lab results from a forward-filled or linearly interpolated column.

One run of equal values is not evidence: a value may be coarsely rounded, or stay at its detection
limit for weeks. Each test therefore evaluates the whole column.
"""

from dataclasses import dataclass

import numpy as np

from tapcast_solvers.samples import Bools, Floats, Ints

_MIN_FILLED_VALUES = 20  # values to drop; fewer may be chance, and bias the scores little
_MIN_RESULTS = 3
# Of the rows with the previous row's time, the fraction that must also repeat its value.
_TIED_FRACTION = 0.8
_LONG_TIE = 10  # this many monotonic rows with one timestamp imply interpolation
# Of the changes in a held column, the fraction that must be followed by a repeat.
_REPEAT_FRACTION = 2 / 3
_JUMP_FRACTION = 0.1  # of changes that must exceed one resolution step, unlike a coarse gauge's
_PERIODIC_FRACTION = 0.9  # of runs whose length must be a multiple of the modal length
# A plateau has at least _PLATEAU_ROWS equal values, after a jump of _PLATEAU_STEP resolution steps.
_PLATEAU_ROWS, _PLATEAU_STEP = 4, 5
_MIN_PLATEAUS, _PLATEAU_FRACTION = 8, 0.25  # their count, and their fraction of all values
_COLLINEAR_FRACTION = 0.45  # of values; a result in every second row gives 0.5
_KNOT_NOISE_THRESHOLD = 2  # deviation from the neighbours' chord, in rounding units, that is noise
_SHARP_KNOT_THRESHOLD = 8  # in rounding units; a smooth curve has about 4
# Historian compression is piecewise linear too, but its knots fall between rows and its segment
# lengths are irregular: the 90th percentile is many times the 10th, which is short.
_ADJACENT_KNOT_FRACTION = 1 / 3  # of segments that join two adjacent rows
_SEGMENT_LENGTH_RATIO = 3.5
_SHORT_SEGMENT_LENGTH = 5


@dataclass(frozen=True)
class OriginalSamples:
    """A mask of the original samples, and descriptions of how the other values were filled."""

    mask: Bools
    fill_methods: list[str]


def detect_original_samples(times: Ints, values: Floats) -> OriginalSamples:
    """Detect which `values` are original samples. They must be finite and sorted by `times`."""
    mask, fill_methods = np.ones(len(values), np.bool_), []
    for find, description in (
        (_mask_same_time_repeats, "repeated in the rows of one time"),
        (_find_run_starts, "held until the next result"),
        (_find_knots, "interpolated between results"),
    ):
        rows = np.flatnonzero(mask)
        is_original = find(times[rows], values[rows]) if len(rows) > _MIN_FILLED_VALUES else None
        if (
            is_original is not None
            and is_original.sum() >= _MIN_RESULTS
            and (~is_original).sum() >= _MIN_FILLED_VALUES
        ):
            mask[rows] = is_original
            fill_methods.append(description)
    return OriginalSamples(mask, fill_methods)


def _mask_same_time_repeats(times: Ints, values: Floats) -> Bools | None:
    """Mask out repeats among rows with equal `times`; return None if repeats are not the rule."""
    tied, steps = np.diff(times) == 0, np.diff(values)
    copies = tied & (steps == 0)
    if copies.sum() <= _TIED_FRACTION * tied.sum():
        return None
    group = np.r_[0, np.cumsum(~tied)]
    sizes = np.bincount(group)
    trend = np.bincount(group[1:], np.sign(steps) * tied, len(sizes))
    ramp = (sizes >= _LONG_TIE) & (np.abs(trend) == sizes - 1)
    return np.asarray(~np.r_[False, copies] & ~ramp[group])


def _find_run_starts(times: Ints, values: Floats) -> Bools | None:
    changed: Bools = np.r_[True, np.diff(values) != 0]
    starts = np.flatnonzero(changed)
    lengths, levels = np.diff(np.r_[starts, len(values)]), values[starts]
    if len(starts) < _MIN_RESULTS:
        return None
    # Runs at the minimum or maximum may be a detection limit, so they are not evidence.
    is_informative = (levels > levels.min()) & (levels < levels.max())
    steps = np.abs(np.diff(levels))
    steps /= np.diff(np.unique(levels)).min()
    # The lab may have replaced an analyser for only part of the file.
    plateaus = is_informative & (lengths >= _PLATEAU_ROWS) & np.r_[False, steps >= _PLATEAU_STEP]
    if plateaus.sum() >= _MIN_PLATEAUS and lengths[plateaus].sum() >= _PLATEAU_FRACTION * len(
        values
    ):
        return changed
    if not is_informative.any() or np.mean(lengths[is_informative] > 1) <= _REPEAT_FRACTION:
        return None
    jumps = steps > 1.5
    has_jumps = (
        jumps.mean() >= _JUMP_FRACTION and np.mean(lengths[1:][jumps] > 1) > _REPEAT_FRACTION
    )
    return changed if has_jumps or _is_periodic(lengths[1:-1]) else None


def _is_periodic(lengths: Ints) -> bool:
    modal_length = np.bincount(lengths, minlength=1).argmax()
    return bool(
        modal_length > 1
        and len(lengths) > 1
        and np.mean(lengths % modal_length == 0) >= _PERIODIC_FRACTION
    )


def _find_knots(times: Ints, values: Floats) -> Bools | None:
    """Return a mask of the knots of an interpolation over time or row number, or None."""
    unit, gaps = _estimate_rounding_unit(values), np.diff(times)
    axes = [(times - times[0]).astype(np.float64)] if gaps.min() > 0 and np.ptp(gaps) else []
    candidates = (
        _find_knots_on_axis(axis, values, unit) for axis in (*axes, np.arange(float(len(values))))
    )
    return min(
        (is_original for is_original in candidates if is_original is not None),
        key=np.sum,
        default=None,
    )


def _estimate_rounding_unit(values: Floats) -> float:
    """Estimate the rounding step from the largest `values`; at least float32 resolution."""
    largest = np.unique(np.abs(values))[-50:]
    finest = float(largest[-1]) * 3e-7
    for decimals in range(16):
        unit = 10.0**-decimals
        if unit < finest or np.abs(largest - largest.round(decimals)).max() <= 1e-9 * largest[-1]:
            break
    return max(unit, finest) * 1.001


def _find_knots_on_axis(axis: Floats, values: Floats, unit: float) -> Bools | None:
    is_knot = np.r_[True, _compute_chord_distances(axis, values) > unit, True]
    if is_knot.mean() > 1 - _COLLINEAR_FRACTION:
        return None
    knots = _minimize_knots(axis, values, is_knot, unit)
    lengths, sloping = np.diff(knots), np.abs(np.diff(values[knots])) > unit
    on_lines = np.sum(lengths[sloping] - 1)
    if len(knots) < _MIN_RESULTS + 1 or on_lines < max(
        _MIN_FILLED_VALUES, _COLLINEAR_FRACTION * lengths[sloping].sum()
    ):
        return None
    between_rows = np.mean(lengths == 1) >= _ADJACENT_KNOT_FRACTION
    knots = _merge_adjacent_knots(axis, values, knots)
    lengths = np.diff(knots)
    short, median_length, long = np.percentile(lengths[lengths > 1], [10, 50, 90])
    compressed = (
        between_rows and short < _SHORT_SEGMENT_LENGTH and long > _SEGMENT_LENGTH_RATIO * short
    )
    if (
        compressed
        or np.median(_compute_chord_distances(axis[knots], values[knots]))
        < _SHARP_KNOT_THRESHOLD * unit
    ):
        return None
    is_original = np.zeros(len(values), np.bool_)
    is_original[knots] = True
    # A file may begin and end part of the way along a line, or be padded with its end values.
    for end, inner, length in ((0, knots[1], lengths[0]), (-1, knots[-2], lengths[-1])):
        is_original[end] = length >= int(median_length) and values[end] != values[inner]
    return is_original


def _merge_adjacent_knots(axis: Floats, values: Floats, knots: Ints) -> Ints:
    """Keep the sharper of each pair of adjacent knots, which a sample between two rows causes."""
    slopes = np.diff(values[knots]) / np.diff(axis[knots])
    bends = np.r_[np.inf, np.abs(np.diff(slopes)), np.inf]
    is_separated = np.r_[True, np.diff(knots) > 1, True]
    pairs = np.flatnonzero(is_separated[:-2] & ~is_separated[1:-1] & is_separated[2:])
    return np.delete(knots, pairs + (bends[pairs] >= bends[pairs + 1]))


def _compute_chord_distances(axis: Floats, values: Floats) -> Floats:
    """Return each interior point's vertical distance from the line through its neighbours."""
    fraction = (axis[1:-1] - axis[:-2]) / (axis[2:] - axis[:-2])
    return np.abs(values[1:-1] - values[:-2] - fraction * (values[2:] - values[:-2]))


def _minimize_knots(axis: Floats, values: Floats, is_knot: Bools, unit: float) -> Ints:
    """Return knots that interpolate `values` within rounding error (Douglas-Peucker)."""
    while True:
        error = values - np.interp(axis, axis[is_knot], values[is_knot])
        starts = np.flatnonzero(np.r_[True, np.diff(np.sign(error)) != 0])
        worst = np.maximum.reduceat(np.abs(error), starts)
        peaks = np.flatnonzero(np.abs(error) == np.repeat(worst, np.diff(np.r_[starts, len(axis)])))
        peaks = peaks[peaks.searchsorted(starts[worst > unit])]
        if not len(peaks):
            break
        is_knot[peaks] = True
    knots = np.flatnonzero(is_knot)
    while len(knots) > 2:
        # Never remove adjacent knots together: each may be redundant only given the other.
        distances = np.r_[np.inf, _compute_chord_distances(axis[knots], values[knots]), np.inf]
        is_redundant = (
            (distances[1:-1] <= _KNOT_NOISE_THRESHOLD * unit)
            & (distances[1:-1] < distances[:-2])
            & (distances[1:-1] <= distances[2:])
        )
        if not is_redundant.any():
            break
        knots = knots[np.r_[True, ~is_redundant, True]]
    return knots
