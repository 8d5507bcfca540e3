"""NSGA-II (Deb and others, 2002) over a kind's open settings. Needs the extra: `tapcast[nsga2]`.

Guo and others tune for two objectives: a low RMSE, and a high correlation between predicted and
actual. The folds, the ranges and the way to pick one point of the front are our choice.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.core.problem import Problem
from pymoo.util.nds.non_dominated_sorting import NonDominatedSorting

from tapcast_solvers.contract import Kind, SolverStats
from tapcast_solvers.metrics import compute_correlation, compute_rmse
from tapcast_solvers.samples import Layout, Samples
from tapcast_solvers.splits import Fold, get_splitter

POPULATION, GENERATIONS = 16, 8  # settings tried in each generation, and how many of those


@dataclass(frozen=True)
class Trial:
    """One choice of settings, and how it did on the folds."""

    settings: dict[str, float]
    rmse: float
    correlation: float
    sizes: dict[str, int]  # of the last fold's model


def build_folds(window: Samples, layout: Layout) -> list[Fold]:
    """Return the (training, test) folds. There may be none if the lab delay is long."""
    return get_splitter(layout).build_folds(window)


def validate_settings(
    kind: Kind[Any], settings: dict[str, float], folds: list[Fold], layout: Layout
) -> Trial:
    """Cross-validate `settings`. Scaling, basis and fit use only each fold's training samples."""
    kind, values = kind.with_settings(settings), []
    for training, test in folds:
        model = kind.create_model(kind.prepare(training, layout), SolverStats())
        model.fit(training)
        values += [model.predict(x, t).value for x, t in zip(test.x, test.t, strict=True)]
    actual, predicted = np.concatenate([test.y for _, test in folds]), np.array(values)
    fit = compute_rmse(actual, predicted), compute_correlation(actual, predicted) or 0.0
    return Trial(settings, *fit, model.get_sizes())


def find_pareto_front(
    ranges: dict[str, tuple[float, float]],
    evaluate: Callable[[dict[str, float]], Trial],
    report: Callable[[int, Trial], object],
) -> list[Trial]:
    """Return the non-dominated trials by increasing RMSE. The seed is fixed.

    `report` is called with each generation's number and the trial with the least RMSE so far.
    """
    low, high = np.log(list(ranges.values())).T
    algorithm = NSGA2(pop_size=POPULATION)
    algorithm.setup(Problem(n_var=len(ranges), n_obj=2, xl=low, xu=high), seed=0)
    trials: dict[tuple[float, ...], Trial] = {}

    def evaluate_genes(genes: list[float]) -> tuple[float, float]:
        # Rounded first, so that the settings that are printed are those that were scored.
        values = tuple(float(f"{value:.3g}") for value in np.exp(genes))
        if values not in trials:
            trials[values] = evaluate(dict(zip(ranges, values, strict=True)))
        return _get_objectives(trials[values])

    for generation in range(1, GENERATIONS + 1):
        children = algorithm.ask()
        children.set("F", np.array([evaluate_genes(genes) for genes in children.get("X")]))
        algorithm.tell(infills=children)
        report(generation, min(trials.values(), key=_get_objectives))
    # Settings that make no difference score alike, and one of them will do.
    distinct = {_get_objectives(trial): trial for trial in trials.values()}
    scores = sorted(distinct)
    best = NonDominatedSorting().do(np.array(scores), only_non_dominated_front=True)
    return [distinct[scores[index]] for index in sorted(best)]


def select_compromise(front: list[Trial]) -> Trial:
    """Return the trial with the least RMSE × √(1 - r), which weights relative losses equally."""
    return min(front, key=lambda trial: trial.rmse**2 * (1 - trial.correlation))


def _get_objectives(trial: Trial) -> tuple[float, float]:
    return trial.rmse, 1 - trial.correlation
