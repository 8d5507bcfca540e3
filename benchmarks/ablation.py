"""What each part of the default model adds: RMSE without it, over RMSE with it."""

from unittest.mock import patch

import numpy as np

from benchmarks.timing import print_table
from tapcast_solvers.models.auto import fallback, features, model, outliers, search
from tests.support.real_cases import (
    build_case_parser,
    compute_geometric_mean,
    fill_withheld_predictions,
    load_cases,
)

NEAR_ZERO = 1e-9


# Users have no settings for these, so the module constants are changed for the length of a run.
ABLATIONS = {
    "local weights": patch.object(model, "LOCALITY", NEAR_ZERO),
    "robust weights": patch.object(outliers, "OUTLIER_THRESHOLD", 1 / NEAR_ZERO),
    "fall-back": patch.object(fallback, "FADE_OUT_STEPS", (-1, 0)),
    "drift terms": patch.object(search, "DRIFTS", ((NEAR_ZERO, NEAR_ZERO),) * len(search.DRIFTS)),
    "lags": patch.object(features, "MEAN_WINDOWS", np.empty(0)),
}


def main() -> None:
    rows = []
    for case in load_cases(build_case_parser(__doc__).parse_args().cases):
        full_model_error, ratios = case.compute_rmse(fill_withheld_predictions(case.trace)), []
        for removal in ABLATIONS.values():
            with removal:
                ratios.append(
                    case.compute_rmse(fill_withheld_predictions(case.run())) / full_model_error
                )
        rows.append((case.name, ratios))
    columns = np.transpose([ratios for _, ratios in rows])
    rows.append(("geometric mean", [compute_geometric_mean(column) for column in columns]))
    cells = [[name, *(f"{ratio:.3f}" for ratio in ratios)] for name, ratios in rows]
    print_table(__doc__, ["case", *ABLATIONS], cells)


if __name__ == "__main__":
    main()
