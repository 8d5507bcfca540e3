"""Seven other ways to predict a case, each under the backtest rule.

All but River learn from the newest 1,000 known results, with inputs forward-filled, standardised
and clipped at 5. "Lags" are the inputs now, one row earlier and at the newest known result, and
the three newest results.
"""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np
import polars as pl
from lightgbm import LGBMRegressor
from river import forest, preprocessing
from scipy.linalg import cho_factor, cho_solve
from scipy.signal import lfilter
from sklearn.linear_model import RidgeCV

from tapcast_solvers.linalg.kernels import Rbf
from tapcast_solvers.metrics import compute_rmse
from tapcast_solvers.samples import Floats
from tests.support.real_cases import Case

WINDOW = 1000


class FeatureTable:
    """A case as rows of features. A peer gives one prediction for each of `scored`."""

    def __init__(self, case: Case) -> None:
        readings, times = case.history.readings, case.history.results.times
        frame = pl.DataFrame(readings.values, orient="row").fill_nan(None)
        filled_values = (
            frame.fill_null(strategy="forward").fill_null(strategy="backward").to_numpy()
        )
        self.y = case.actual
        wait = max((case.spec.lab_delay or 0) + case.spec.horizon, 1)
        self.available_counts = times.searchsorted(times - wait, "right")
        latest_indices = np.maximum(self.available_counts[:, None] - [1, 2, 3], 0)
        now = readings.times.searchsorted(times - case.spec.horizon, "right") - 1
        then = readings.times.searchsorted(times[latest_indices[:, 0]], "right") - 1
        self.inputs, earlier, at_result = filled_values[np.maximum([now, now - 1, then], 0)]
        self.last = self.y[latest_indices[:, 0]]
        self.lags = np.column_stack([self.inputs, earlier, at_result, self.y[latest_indices]])
        self.scored = range(len(self.y) - case.scored, len(self.y))
        # Settings are chosen on the later half of the results known before scoring starts.
        self.validation_rows = range(
            self.scored.start // 2, self.available_counts[self.scored.start]
        )

    def iter_windows(
        self, x: Floats, rows: range, every: int = 1
    ) -> Iterator[tuple[Floats, Floats, Floats]]:
        """Yield scaled training features, their targets, and the next `every` queries."""
        for row in rows[::every]:
            window = slice(max(self.available_counts[row] - WINDOW, 0), self.available_counts[row])
            yield (
                standardize(x[window], x[window]),
                self.y[window],
                standardize(x[row : min(row + every, rows.stop)], x[window]),
            )


def standardize(x: Floats, reference: Floats) -> Floats:
    return ((x - reference.mean(axis=0)) / (reference.std(axis=0) + 1e-9)).clip(-5, 5)


def predict_last(table: FeatureTable) -> Floats:
    return table.last[table.scored]


def predict_smoothed(table: FeatureTable) -> Floats:
    means = [
        lfilter([rate], [1, rate - 1], table.y - table.y[0])[table.available_counts - 1]
        + table.y[0]
        for rate in (0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0)
    ]
    return min(
        means,
        key=lambda mean: compute_rmse(table.y[table.validation_rows], mean[table.validation_rows]),
    )[table.scored]


def predict_paper(table: FeatureTable) -> Floats:
    """Lin and Wang's local LS-SVR, with σ the number of features and γ = 1."""
    x, predicted = np.column_stack([table.inputs, table.last]), []
    kernel = Rbf(x.shape[1] ** 2)
    for train, y, query in table.iter_windows(x, table.scored):
        similarity, matrix = kernel(query, train)[0], kernel(train, train)
        np.fill_diagonal(matrix, 1 + 1 / np.maximum(similarity, 1e-6))
        factor = cho_factor(matrix.T, overwrite_a=True, check_finite=False)
        eta, nu = cho_solve(factor, np.column_stack([np.ones(len(y)), y]), check_finite=False).T
        bias = nu.sum() / eta.sum()
        predicted.append(bias + similarity @ (nu - bias * eta))
    return np.array(predicted)


def create_ridge() -> RidgeCV:
    return RidgeCV(np.logspace(-3, 4, 15))


def predict_ridge(table: FeatureTable) -> Floats:
    return _predict_with_refits(table, create_ridge(), every=5)


def predict_lightgbm(table: FeatureTable) -> Floats:
    trees = LGBMRegressor(n_estimators=150, num_leaves=15, learning_rate=0.05, n_jobs=1, verbose=-1)
    return _predict_with_refits(table, trees, every=25)


def _predict_with_refits(table: FeatureTable, model: Any, every: int) -> Floats:
    windows = table.iter_windows(table.lags, table.scored, every)
    return np.concatenate([model.fit(train, y).predict(queries) for train, y, queries in windows])


def predict_lwpls(table: FeatureTable) -> Floats:
    """Locally weighted partial least squares."""
    widths, max_components = (0.5, 1.0, 2.0, 4.0, 16.0), 12
    trials = np.array(
        [
            [_predict_local_pls(*window, width, max_components) for width in widths]
            for window in table.iter_windows(table.lags, table.validation_rows)
        ]
    )
    width_index, component_index = min(
        product(range(len(widths)), range(max_components)),
        key=lambda choice: compute_rmse(table.y[table.validation_rows], trials[:, *choice]),
    )
    windows = table.iter_windows(table.lags, table.scored)
    return np.array(
        [
            _predict_local_pls(*window, widths[width_index], component_index + 1)[-1]
            for window in windows
        ]
    )


def _predict_local_pls(
    x: Floats, y: Floats, query: Floats, width: float, components: int
) -> list[float]:
    """Return the prediction for `query` after each PLS component."""
    distances = np.linalg.norm(x - query, axis=1)
    weights = np.exp((distances.min() - distances) / (width * distances.std()))
    centre, level = np.average(x, axis=0, weights=weights), np.average(y, weights=weights)
    x, y, rest, predictions = x - centre, y - level, query[0] - centre, []
    for _ in range(components):
        direction = (weights * y) @ x
        direction /= np.linalg.norm(direction) + 1e-300
        scores, score = x @ direction, rest @ direction
        projection = weights * scores / (weights @ scores**2 + 1e-12)
        loading, slope = projection @ x, projection @ y
        level += score * slope
        x, y, rest = x - np.outer(scores, loading), y - scores * slope, rest - score * loading
        predictions.append(level)
    return predictions


def predict_river(table: FeatureTable) -> Floats:
    model = preprocessing.StandardScaler() | forest.ARFRegressor(seed=0)
    rows, training_count, predicted = [dict(enumerate(row)) for row in table.lags.tolist()], 0, []
    for row in table.scored:
        for result in range(training_count, table.available_counts[row]):
            model.learn_one(rows[result], float(table.y[result]))
        training_count = table.available_counts[row]
        predicted.append(model.predict_one(rows[row]))
    return np.array(predicted)


PEERS: dict[str, Callable[[FeatureTable], Floats]] = {
    "last": predict_last,
    "smoothed": predict_smoothed,
    "paper": predict_paper,
    "ridge": predict_ridge,
    "lwpls": predict_lwpls,
    "lightgbm": predict_lightgbm,
    "river": predict_river,
}
