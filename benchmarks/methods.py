"""The figures for the published kinds: `sparse-robust`, `kpca` and `incremental-svr`."""

import time
from dataclasses import replace

import numpy as np
from sklearn.svm import SVR
from threadpoolctl import threadpool_limits

from benchmarks.timing import measure_interleaved, print_table
from tapcast.backtesting.search import load_latest_window
from tapcast_solvers.contract import SolverStats
from tapcast_solvers.kinds import KINDS
from tapcast_solvers.metrics import compute_rmse
from tapcast_solvers.models.incremental_svr import IncrementalSvr
from tapcast_solvers.models.kpca import Kpca
from tapcast_solvers.models.lssvr import Global
from tapcast_solvers.models.sparse_robust import SparseRobust
from tapcast_solvers.samples import Layout, Samples
from tapcast_solvers.splits import find_available_rows
from tests.support.real_cases import (
    Case,
    build_case_parser,
    compute_geometric_mean,
    fill_withheld_predictions,
    load_cases,
)
from tests.support.reference_problems import (
    SPACING,
    compute_kernel_pca_difference,
    compute_tuned_rmse,
    simulate_mackey_glass,
    simulate_sinc_with_outliers,
)

WINDOW, SLIDES = 1000, 300


def load_lagged_samples(case: Case, count: int) -> tuple[Samples, Layout]:
    spec = case.spec.model_copy(update={"model": Global(), "window": count})
    return load_latest_window(case.history, spec, *spec.targets)


def benchmark_sparsity(cases: list[Case]) -> None:
    rows = []
    for case in cases:
        samples, layout = load_lagged_samples(case, WINDOW + SLIDES)
        holdout = samples[len(samples) * WINDOW // (WINDOW + SLIDES) :]
        training = samples[find_available_rows(samples.t, holdout.t[0], layout.gap)]
        tuned = Global().tune(training, layout, None)
        settings = {"penalty": tuned.penalty, "sigma2": tuned.sigma2}
        sparse = SparseRobust(**settings, epsilon=1e-8, max_basis=len(training) // 5)
        full = compute_tuned_rmse(Global(**settings), training, holdout)
        ratios = [
            compute_tuned_rmse(replace(sparse, robust=robust), training, holdout) / full
            for robust in (False, True)
        ]
        basis_fraction = len(sparse.prepare(training, layout).basis) / len(training)
        rows.append((case.name, len(training), f"{basis_fraction:.0%}", full, *ratios))
    print_table(
        "sparse-robust beside the full LS-SVR, with its γ and σ², on the samples that follow",
        ["Case", "Samples", "Kept", "Full RMSE", "Sparse / full", "Sparse and robust / full"],
        rows,
    )


def benchmark_outliers() -> None:
    rows = []
    for seed in range(10):
        training, truth = simulate_sinc_with_outliers(seed)
        plain, robust = (
            compute_tuned_rmse(kind, training, truth) for kind in (Global(), SparseRobust())
        )
        rows.append((seed, plain, robust, robust / plain))
    print_table(
        "RMSE from sin(x)/x with 10% outliers, simulated; each kind tunes itself",
        ["Seed", "global", "sparse-robust", "Ratio"],
        rows,
    )


def benchmark_kpca() -> None:
    points = np.random.default_rng(0).normal(size=(400, 6))
    print_table(
        "kpca's scores beside scikit-learn's KernelPCA, simulated",
        ["Kernel", "Largest difference, up to sign"],
        [
            (name, compute_kernel_pca_difference(name, points[:300], points))
            for name in ("rbf", "polynomial", "sigmoid")
        ],
    )
    kinds = Global(), Kpca(), Kpca(max_landmarks=500), Kpca(max_landmarks=500, components=20)
    rows = []
    for noise in (0, 0.05, 0.2):
        training, truth = simulate_mackey_glass(noise)
        errors = [compute_tuned_rmse(kind, training, truth, gap=SPACING) for kind in kinds]
        rows.append((f"{noise:.0%}", compute_rmse(truth.y, truth.x[:, 0]), *errors))
    print_table(
        "RMSE on Mackey-Glass, six steps ahead, from 500 samples, simulated",
        ["Noise", "Last value", "global", "kpca", "kpca, all landmarks", "and 20 components"],
        rows,
    )


def benchmark_incremental_svr() -> None:
    (case,) = load_cases(["city-so2"])
    samples, layout = load_lagged_samples(case, WINDOW + SLIDES)
    # The paper uses scaled data, so express C and ε in the target's standard deviation.
    target_std = float(samples.y.std())
    kinds = {
        "tuned": IncrementalSvr(),
        "the paper's": IncrementalSvr(sigma2=0.36, penalty=target_std, epsilon=0.01 * target_std),
    }
    print_table(
        f"incremental-svr on city-so2: {SLIDES} slides at n = {WINDOW}, beside refitting SVR",
        [
            *("Settings", "Slide ms", "Refit ms", "Times faster", "Difference / spread"),
            *("Let through", "Outside", "On margin", "Inside"),
        ],
        [(name, *_measure_slides(kind, samples, layout)) for name, kind in kinds.items()],
    )


def _measure_slides(kind: IncrementalSvr, samples: Samples, layout: Layout) -> tuple[object, ...]:
    parameters, stats = kind.tune(samples[:WINDOW], layout, None), SolverStats()
    model, points = kind.create_model(parameters, stats), parameters.scaling.apply(samples.x)
    model.sync_window(samples[:WINDOW])
    peer = SVR(C=parameters.penalty, epsilon=parameters.epsilon, gamma=1 / parameters.sigma2)

    def get_window_rows(slide: int) -> slice:
        return slice(slide + 1, slide + 1 + WINDOW)

    # Slides differ widely in cost, so each call is a run of them, and the time is their mean.
    def run_slides(run: int) -> None:
        for slide in range(10 * run, 10 * run + 10):
            model.sync_window(samples[get_window_rows(slide)])

    def refit(run: int) -> None:
        peer.fit(points[get_window_rows(10 * run + 9)], samples.y[get_window_rows(10 * run + 9)])

    times = measure_interleaved({"slides": run_slides, "refit": refit}, SLIDES // 10, 1)
    peer.set_params(tol=1e-6)
    refit(SLIDES // 10 - 1)
    predictions = np.array([model.predict(x, 0).value for x in samples.x])
    difference = float(np.abs(predictions - peer.predict(points)).max() / samples.y.std())
    slide = times["slides"] / 10
    timing = slide, times["refit"], times["refit"] / slide
    return *timing, difference, stats.untouched, *model.get_sizes().values()


def benchmark_defaults(cases: list[Case], names: list[str]) -> None:
    """Backtest each kind in `names` with default settings, including tuning."""
    ratios: dict[str, list[float]] = {name: [] for name in names}
    seconds: dict[str, list[float]] = {name: [] for name in names}
    for case in cases:
        for name in names:
            started = time.process_time()
            trace = replace(case, spec=case.spec.model_copy(update={"model": KINDS[name]()})).run()
            seconds[name].append(time.process_time() - started)
            ratios[name].append(
                case.compute_rmse(fill_withheld_predictions(trace)) / case.compute_rmse(trace.last)
            )
    for title, figures, summary, summarise in (
        (
            "RMSE over that of repeating the last result",
            ratios,
            "Geometric mean",
            compute_geometric_mean,
        ),
        ("CPU seconds for the whole backtest", seconds, "Total", sum),
    ):
        rows = list(zip([case.name for case in cases], *figures.values(), strict=True))
        rows.append((summary, *map(summarise, figures.values())))
        print_table(f"{title}, with no settings", ["Case", *names], rows)


def main() -> None:
    parts = {
        "sparse": lambda: benchmark_sparsity(load_cases(options.cases)),
        "outliers": benchmark_outliers,
        "kpca": benchmark_kpca,
        "svr": benchmark_incremental_svr,
        "defaults": lambda: benchmark_defaults(load_cases(options.cases), options.kinds),
    }
    parser = build_case_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    options = parser.parse_args()
    with threadpool_limits(1):
        for name in options.parts:
            parts[name]()


if __name__ == "__main__":
    main()
