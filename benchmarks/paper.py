"""Lin and Wang's (2014) table on a real furnace: global against local, and each solver's time.

Their data is not public. This keeps their sizes and settings, on the furnace of Yan, Kong and Li,
which has no iron yield: the last change in silicon takes the place of its difference.
"""

from functools import partial

import numpy as np
import polars as pl

from benchmarks.timing import measure_interleaved, print_table
from tapcast_solvers.contract import Model, SolverStats
from tapcast_solvers.linalg.solvers import SOLVERS
from tapcast_solvers.metrics import score_predictions
from tapcast_solvers.models.lssvr import Global, Local
from tapcast_solvers.samples import Floats, Layout, Samples
from tests.support.data import DATA

TRAINING, TEST = 908, 100
HIT_TOLERANCE = 0.1


def load_furnace_samples() -> Samples:
    silicon = pl.col("SI")
    table = pl.read_csv(DATA / "cases" / "furnace-2021.csv", infer_schema_length=None).select(
        silicon.shift().alias("last"),
        silicon.diff().shift().alias("change"),
        "Blast furnace permeability index",
        pl.col("^Coal injection.*$"),
        "Hot blast temperature",
        "Cold blast flow",
        silicon,
    )
    rows = table.drop_nulls().head(TRAINING + TEST).to_numpy(order="c")
    return Samples.from_arrays(rows[:, :-1], rows[:, -1])


def main() -> None:
    samples = load_furnace_samples()
    training, test = samples[:TRAINING], samples[TRAINING:]

    def fit_model(kind: Global, stats: SolverStats) -> Model:
        model = kind.create_model(kind.prepare(training, Layout.from_inputs(6)), stats)
        model.sync_window(training)
        return model

    def predict_row(model: Model, row: int) -> float:
        return model.predict(test.x[row], 0).value

    def predict_test_set(model: Model) -> Floats:
        return np.array([predict_row(model, row) for row in range(TEST)])

    solver_stats = {solver: SolverStats() for solver in SOLVERS}
    models = {s: fit_model(Local(penalty=1, sigma2=36, solver=s), solver_stats[s]) for s in SOLVERS}
    predictions_by_solver = {solver: predict_test_set(model) for solver, model in models.items()}
    last = test.x[:, 0]
    predictions = {
        "Repeat the last result": last,
        "Global LS-SVR": predict_test_set(fit_model(Global(penalty=1, sigma2=36), SolverStats())),
        "Local LS-SVR": predictions_by_solver["minres"],
    }
    scores = {
        name: score_predictions(test.y, predicted, last, HIT_TOLERANCE)
        for name, predicted in predictions.items()
    }
    print_table(
        f"Silicon: {TRAINING} training samples, then {TEST} test samples; σ = 6, γ = 1",
        ["Model", "RMSE", "Hit rate", "Right direction"],
        [
            (n, f"{s.rmse:.4f}", f"{s.hit_rate:.0%}", f"{s.direction:.0%}")
            for n, s in scores.items()
        ],
    )

    times = measure_interleaved(
        {s: partial(predict_row, model) for s, model in models.items()}, TEST // 10, 10
    )
    print_table(
        "One local query, with the kernel matrix cached",
        ["Solver", "ms", "Iterations", "Fallbacks", "Worst difference from cholesky, in spreads"],
        [
            (
                solver,
                times[solver],
                stats.iterations / stats.solves,
                stats.fallbacks,
                float(
                    np.abs(predictions_by_solver[solver] - predictions_by_solver["cholesky"]).max()
                    / training.y.std()
                ),
            )
            for solver, stats in solver_stats.items()
        ],
    )


if __name__ == "__main__":
    main()
