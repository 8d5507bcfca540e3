"""The default model on the real cases when lab results go wrong or stop, or an input is lost."""

from dataclasses import replace

import numpy as np

from benchmarks.peers import FeatureTable, create_ridge, standardize
from benchmarks.timing import print_table
from tests.support.real_cases import (
    Case,
    build_case_parser,
    compute_geometric_mean,
    fill_withheld_predictions,
    load_cases,
)

CORRUPTED_FRACTION = 0.02


def measure_corrupted_results(case: Case) -> float:
    """RMSE on the true results when others are ten times too large or small, over the clean."""
    rng, count = np.random.default_rng(0), len(case.actual)
    corrupted_rows = rng.choice(count, round(CORRUPTED_FRACTION * count), replace=False)
    values = case.actual.copy()
    values[corrupted_rows] *= rng.choice([0.1, 10], len(corrupted_rows))
    degraded, clean = (
        fill_withheld_predictions(case.with_results(values).run()),
        fill_withheld_predictions(case.trace),
    )
    degraded[corrupted_rows] = clean[corrupted_rows] = case.actual[corrupted_rows]
    return case.compute_rmse(degraded) / case.compute_rmse(clean)


def measure_frozen_model(case: Case) -> float:
    """RMSE when learning stops where scoring starts, over ridge regression's on the inputs."""
    training_rows = slice(len(case.actual) - case.scored)
    trace = case.run(freeze_after=int(case.history.results.times[training_rows][-1]))
    x = FeatureTable(case).inputs
    x = standardize(x, x[training_rows])
    ridge = create_ridge().fit(x[training_rows], case.actual[training_rows])
    return case.compute_rmse(fill_withheld_predictions(trace)) / case.compute_rmse(ridge.predict(x))


def measure_missing_input(case: Case) -> float:
    """RMSE when the input most like the target stops where scoring starts, over the clean."""
    readings, results = case.history.readings, case.history.results
    inputs = FeatureTable(case).inputs
    column = np.abs(standardize(inputs, inputs).T @ case.actual).argmax()
    values = readings.values.copy()
    values[readings.times >= results.times[-case.scored], column] = np.nan
    history = replace(case.history, readings=replace(readings, values=values))
    degraded, clean = (
        fill_withheld_predictions(replace(case, history=history).run()),
        fill_withheld_predictions(case.trace),
    )
    return case.compute_rmse(degraded) / case.compute_rmse(clean)


CHECKS = {
    "wrong_results": measure_corrupted_results,
    "frozen": measure_frozen_model,
    "lost_input": measure_missing_input,
}


def main() -> None:
    parser = build_case_parser(__doc__)
    parser.add_argument("--checks", nargs="+", choices=CHECKS, default=CHECKS)
    options = parser.parse_args()
    cases = load_cases(options.cases)
    for name in options.checks:
        ratios = {case.name: CHECKS[name](case) for case in cases}
        ratios["geometric mean"] = compute_geometric_mean([*ratios.values()])
        print_table(CHECKS[name].__doc__, ["case", "ratio"], ratios.items())


if __name__ == "__main__":
    main()
