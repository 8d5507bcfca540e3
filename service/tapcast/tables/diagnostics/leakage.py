"""Detection of target leakage: inputs from the target's assay, or that determine the target."""

from collections.abc import Collection, Iterator

import numpy as np
import polars as pl

from tapcast.schema.batch import Batch
from tapcast.tables.diagnostics.original_samples import detect_original_samples
from tapcast.tables.option_names import format_option
from tapcast.tables.summary import format_truncated_list
from tapcast_solvers.samples import Bools, Floats, Ints

_MIN_PAIRS = 20  # with fewer, a high correlation may be chance
_MAX_PAIRS = 5000  # subsample size for the correlation
_LEAKAGE_CORRELATION = 0.999
_MAX_FITTED_INPUTS = 300  # in the regression
_MAX_REPORTED_INPUTS = 12  # in a reported combination
_MIN_FILLED_FRACTION = 0.8  # of results with a value, for an input to enter the regression

_MIN_GAPS = 5  # in the target; one outage can stop two unrelated instruments
_MIN_EXPECTED_IN_GAPS = 6  # values that an independent input would have in those gaps
_MAX_IN_GAP_RATIO = 0.1  # observed / expected values in the gaps, for a same-assay input


def _match_reading_rows(readings: Batch, results: Batch) -> tuple[Ints, Bools]:
    """Return each result's reading row, and a mask of the rows with exactly its time.

    The row is the one with the same time and id, else the latest earlier one, else -1.
    """
    reading_rows = np.searchsorted(readings.times, results.times, side="right") - 1
    if not len(readings):
        return reading_rows, np.zeros(len(results), np.bool_)
    if any(results.ids):
        keys = [
            pl.DataFrame([batch.times, pl.Series(batch.ids)], ["time", "id"], orient="col")
            for batch in (results, readings)
        ]
        joined = keys[0].join(
            keys[1].with_row_index(), ["time", "id"], "left", maintain_order="left"
        )
        reading_rows = joined["index"].cast(pl.Int64).fill_null(pl.Series(reading_rows)).to_numpy()
    return reading_rows, readings.times[reading_rows] == results.times


def find_same_assay_inputs(
    readings: Batch, results: Batch, deduplicated_targets: Collection[str]
) -> dict[str, str]:
    """Map each input that has values only where a sparse target does to that target.

    For `deduplicated_targets`, held or interpolated input values are ignored too.
    """
    rows, is_exact_time = _match_reading_rows(readings, results)
    has_results = np.zeros((len(results.names), len(readings)), np.bool_)
    for has_result, actual in zip(has_results, results.values.T, strict=True):
        has_result[rows[is_exact_time & np.isfinite(actual)]] = True
    if has_results.all():
        return {}
    has_values = np.isfinite(readings.values).T
    original_masks = has_values.copy()
    for is_original, column in (
        zip(original_masks, readings.values.T, strict=True) if deduplicated_targets else ()
    ):
        is_original[is_original.copy()] = detect_original_samples(
            readings.times[is_original], column[is_original]
        ).mask
    target_by_input = {}
    for target, has_result in zip(results.names, has_results, strict=True):
        filled = original_masks if target in deduplicated_targets else has_values
        in_use = filled.any(axis=0)  # a target is sparse only beside an input that is not
        for name, has_value in zip(readings.names, filled, strict=True):
            if not has_value.all() and _is_present_only_with_results(
                has_value[in_use], has_result[in_use]
            ):
                target_by_input[name] = target
    return target_by_input


def _is_present_only_with_results(has_value: Bools, has_result: Bools) -> bool:
    count = np.count_nonzero(has_value)
    if count in (0, len(has_value)):
        return False
    active_slice = slice(has_value.argmax(), len(has_value) - has_value[::-1].argmax())
    has_value, lacks_result = has_value[active_slice], ~has_result[active_slice]
    gaps = np.count_nonzero(lacks_result[1:] & ~lacks_result[:-1])
    expected_in_gaps = count * lacks_result.mean()
    observed_in_gaps = np.count_nonzero(has_value & lacks_result)
    return bool(
        gaps >= _MIN_GAPS
        and expected_in_gaps >= _MIN_EXPECTED_IN_GAPS
        and observed_in_gaps <= _MAX_IN_GAP_RATIO * expected_in_gaps
    )


def detect_target_leakage(readings: Batch, results: Batch) -> Iterator[str]:
    """Yield a warning for each input, or small set of inputs, that reproduces a target."""
    rows, _ = _match_reading_rows(readings, results)
    for target, actual in zip(results.names, results.values.T, strict=True):
        paired = np.flatnonzero(np.isfinite(actual) & (rows >= 0))
        paired = paired[:: len(paired) // _MAX_PAIRS + 1]
        input_values, actual = readings.values[rows[paired]], actual[paired]
        candidate_columns = []
        for column_index, name in enumerate(readings.names):
            both = np.isfinite(input_values[:, column_index])
            correlation = (
                _compute_max_correlation(input_values[both, column_index], actual[both])
                if both.sum() >= _MIN_PAIRS
                else 0
            )
            if correlation > _LEAKAGE_CORRELATION:
                yield (
                    f"{name} gives {target} away (correlation {correlation:.4f}); unless it is "
                    "known "
                    f"before the lab result is, leave it out with {format_option('ignore', name)}"
                )
            elif both.sum() >= _MIN_FILLED_FRACTION * len(both):
                candidate_columns.append(column_index)
        if names := [
            readings.names[candidate_columns[column_index]]
            for column_index in _find_determining_inputs(input_values[:, candidate_columns], actual)
        ]:
            yield (
                f"{format_truncated_list(names[:-1], _MAX_REPORTED_INPUTS)} and {names[-1]} "
                f"together give {target} away "
                "almost exactly; unless all are known before the lab result is, leave out one that "
                f"is not with {format_option('ignore')}"
            )


def _compute_max_correlation(first: Floats, second: Floats) -> float:
    """Return the larger absolute value of the Pearson and Spearman correlations."""
    both = pl.DataFrame({"a": first, "b": second}).select(
        linear=pl.corr("a", "b"), rank=pl.corr("a", "b", method="spearman")
    )
    return float(np.nan_to_num(np.abs(both.row(0))).max())


def _find_determining_inputs(inputs: Floats, target: Floats) -> list[int]:
    """Return the columns of `inputs` that give `target` by a linear or log-linear fit, or []."""
    is_complete = np.isfinite(inputs).all(axis=1)
    inputs, target = inputs[is_complete], target[is_complete]
    if inputs.shape[1] > _MAX_FITTED_INPUTS or len(target) < _MIN_PAIRS + 2 * inputs.shape[1]:
        return []
    rows = target > 0
    positive = np.flatnonzero((inputs[rows] > 0).all(axis=0))
    selected_columns = _find_linear_combination(inputs, target)
    if not selected_columns and rows.mean() >= _MIN_FILLED_FRACTION:
        selected_columns = positive[
            _find_linear_combination(np.log(inputs[rows][:, positive]), np.log(target[rows]))
        ].tolist()
    return selected_columns if 2 <= len(selected_columns) <= _MAX_REPORTED_INPUTS else []


def _find_linear_combination(inputs: Floats, target: Floats) -> list[int]:
    """Return the columns left by backward elimination while the fit is near exact, or []."""
    varying_columns = np.flatnonzero(np.ptp(inputs, axis=0) > 0).tolist()
    if len(varying_columns) < 2 or not np.ptp(target):
        return []
    correlations = np.corrcoef(np.column_stack([inputs[:, varying_columns], target]), rowvar=False)
    active_indices, needed = list(range(len(varying_columns))), []
    while active_indices:
        # The ridge term keeps the matrix invertible when inputs are collinear.
        inverse = np.linalg.inv(
            correlations[np.ix_(active_indices, active_indices)]
            + 1e-9 * np.eye(len(active_indices))
        )
        weights = inverse @ correlations[active_indices, -1]
        unexplained = 1 - weights @ correlations[active_indices, -1]
        if (
            not unexplained * len(target) / (len(target) - len(active_indices))
            < 1 - _LEAKAGE_CORRELATION**2
        ):
            break
        needed = [varying_columns[index] for index in active_indices]
        del active_indices[np.argmin(weights**2 / np.diag(inverse))]
    return needed
