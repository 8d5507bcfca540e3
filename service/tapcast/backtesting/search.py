"""Search for the model settings that a spec leaves unset, on a dataset's latest window."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tapcast.audit.score_text import format_score_summary
from tapcast.backtesting.replay import load_sensor
from tapcast.backtesting.validation import require_online_spec, select_validation
from tapcast.errors import BadInputError
from tapcast.schema.prediction import Verdict
from tapcast.schema.spec import Spec
from tapcast.sensor.modes import select_mode
from tapcast.sensor.scoring.assessment import Baseline, PredictionPairs, assess_predictions
from tapcast.sensor.scoring.significance import Gain
from tapcast.tables.dataset import Dataset
from tapcast_solvers.contract import Kind
from tapcast_solvers.models.common.kernel_kind import MIN_SEARCH_SAMPLES, KernelKind
from tapcast_solvers.samples import Layout, Samples
from tapcast_solvers.splits import find_available_rows

_MAX_REPORTED_GRID_POINTS = 5
_MAX_VALIDATION_SAMPLES = 200

Trials = list[dict[str, float]]  # each with its settings and then its scores
ProgressReporter = Callable[[str], object]


@dataclass(frozen=True)
class SearchResult:
    kind: Kind[Any]  # with the chosen settings
    parameters: Any
    trials: Trials


@dataclass(frozen=True)
class ValidationResult:
    """Errors on the latest samples, each predicted without training on it."""

    samples: int
    rmse: float | None
    last_rmse: float | None  # of repeating the last result; None for unordered data
    baseline: Baseline | None
    gain: Gain | None
    verdict: Verdict
    sentence: str


def load_latest_window(dataset: Dataset, spec: Spec, target: str) -> tuple[Samples, Layout]:
    """Return the window and layout that a sensor holding all of `dataset` would tune on."""
    require_online_spec(spec, "cannot tune a frozen sensor; set frozen to false first")
    best = load_sensor(dataset, spec).predictors[target].build_best_window()
    if best is None or len(best.window) < MIN_SEARCH_SAMPLES:
        raise BadInputError(
            f"{target} needs {MIN_SEARCH_SAMPLES} lab results with readings to tune"
        )
    return best.window.samples, best.layout


def search_with_default_tuner(
    kind: Kind[Any], window: Samples, layout: Layout, report_progress: ProgressReporter
) -> SearchResult:
    parameters = kind.tune(window, layout, None)
    if not isinstance(kind, KernelKind):
        return SearchResult(kind, parameters, [])
    return _build_search_result(
        kind, _round_parameters(kind, parameters, window, layout), window, layout, []
    )


def search_grid(
    kind: Kind[Any], window: Samples, layout: Layout, report_progress: ProgressReporter
) -> SearchResult:
    kind = _require_searchable(kind, window, layout, "grid")
    search = kind.search(window, layout)
    report_progress(f"Tried {len(search.trials)} grid points")
    best = sorted(search.trials.items(), key=lambda trial: trial[1])[:_MAX_REPORTED_GRID_POINTS]
    trials = [{"sigma2": point[0], "gamma": point[1], "rmse": score} for point, score in best]
    parameters = kind.with_search_result(search).prepare(window, layout)
    return _build_search_result(
        kind, _round_parameters(kind, parameters, window, layout), window, layout, trials
    )


def search_nsga2(
    kind: Kind[Any], window: Samples, layout: Layout, report_progress: ProgressReporter
) -> SearchResult:
    kind = _require_searchable(kind, window, layout, "nsga2")
    try:
        from tapcast_solvers.tuning import nsga2
    except ModuleNotFoundError:
        raise BadInputError("--method nsga2 needs pymoo: pip install 'tapcast[nsga2]'") from None
    folds = nsga2.build_folds(window, layout)
    if not folds:
        raise BadInputError("no lab result is known before a later sample; check --lab-delay")
    front = nsga2.find_pareto_front(
        _get_unset_ranges(kind, window, layout),
        partial(nsga2.validate_settings, kind, folds=folds, layout=layout),
        lambda done, best: report_progress(
            f"Generation {done} of {nsga2.GENERATIONS}: RMSE {best.rmse:.4g}"
        ),
    )
    trials = [
        solution.settings
        | {"rmse": solution.rmse, "correlation": solution.correlation}
        | solution.sizes
        for solution in front
    ]
    return _build_search_result(
        kind, nsga2.select_compromise(front).settings, window, layout, trials
    )


def validate_search_result(
    search_result: SearchResult, window: Samples, layout: Layout, spec: Spec, target: str
) -> ValidationResult:
    validation = select_validation(spec)
    count = min(int(len(window) * validation.validation_fraction), _MAX_VALIDATION_SAMPLES)
    values, _ = search_result.kind.forecast(search_result.parameters, window, layout, count)
    available_counts = np.array(
        [find_available_rows(window.t, time, layout.gap).stop for time in window.t[-count:]]
    )
    baseline_values = validation.compute_baselines(window.y, available_counts, spec.window)
    no_interval = np.full(count, np.nan)
    pairs = PredictionPairs(window.y[-count:], values, no_interval, no_interval, baseline_values)
    compute_margin = select_mode(spec).baselines.compute_margin
    assessment = assess_predictions(pairs[np.isfinite(values)], None, compute_margin)
    scores, comparison = assessment.scores, assessment.comparison
    summary = format_score_summary(
        target, scores.rmse, comparison, validation.format_caveat(spec, target, scores.count)
    )
    figures = comparison.baseline, comparison.gain, comparison.verdict
    return ValidationResult(scores.count, scores.rmse, assessment.last.rmse, *figures, summary)


def _require_searchable(
    kind: Kind[Any], window: Samples, layout: Layout, method: str
) -> KernelKind[Any]:
    if not isinstance(kind, KernelKind):
        raise BadInputError(f"--method {method}: {kind.name} has only its own tuner; give --model")
    if not _get_unset_ranges(kind, window, layout):
        raise BadInputError(
            f"--method {method}: the spec fixes every setting, so there is nothing to search"
        )
    return kind


def _get_unset_ranges(
    kind: KernelKind[Any], window: Samples, layout: Layout
) -> dict[str, tuple[float, float]]:
    ranges = kind.get_search_ranges(window, layout)
    return {name: bounds for name, bounds in ranges.items() if getattr(kind, name) is None}


def _round_parameters(
    kind: KernelKind[Any], parameters: object, window: Samples, layout: Layout
) -> dict[str, float]:
    names = _get_unset_ranges(kind, window, layout)
    return {name: float(f"{getattr(parameters, name):.3g}") for name in names}


def _build_search_result(
    kind: KernelKind[Any],
    settings: dict[str, float],
    window: Samples,
    layout: Layout,
    trials: Trials,
) -> SearchResult:
    kind = kind.with_settings(settings)
    return SearchResult(kind, kind.prepare(window, layout), trials)
