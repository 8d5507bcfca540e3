"""An exact locally weighted query, beside scikit-learn and SciPy. Times are in ms."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import fmean, median
from unittest.mock import patch

import numpy as np
from sklearn.kernel_ridge import KernelRidge

from benchmarks.solve_peers import CachedKernel
from benchmarks.timing import measure_interleaved, print_table
from benchmarks.windows import (
    QUERIES,
    build_configuration_parser,
    iter_configurations,
    simulate,
    tune_on_simulated_samples,
)
from tapcast.backtesting.replay import load_sensor
from tapcast_solvers.contract import SolverStats
from tapcast_solvers.kinds import KINDS
from tapcast_solvers.linalg.kernels import Rbf
from tapcast_solvers.linalg.system import QueryResult, SlidingSystem
from tapcast_solvers.models.lssvr import MIN_WEIGHT, Local
from tapcast_solvers.samples import Floats, Layout
from tapcast_solvers.splits import find_available_rows
from tests.support.real_cases import Case, compute_geometric_mean, load_cases

EXACT_TOLERANCE = 1e-6  # relative to the target's standard deviation
REAL_QUERIES = 200
COMPARISON_HEADINGS = ["Tapcast", "Iterations", "Fallbacks", "Cholesky", "Speed-up", "Worst error"]


def benchmark_paper_setting(size: int) -> None:
    """Time one query at Lin and Wang's setting: 6 inputs, σ = 6 and γ = 1."""
    samples = simulate(size + QUERIES, 6, memory=0)
    window, kind, stats = samples[:size], Local(penalty=1, sigma2=36), SolverStats()
    parameters = kind.prepare(window, Layout.from_inputs(6))
    model = kind.create_model(parameters, stats)
    model.sync_window(window)
    points = parameters.scaling.apply(samples.x)
    cached = CachedKernel(Rbf(36), points[:size], window.y)

    def compute_column_and_noise(query: int) -> tuple[Floats, Floats]:
        column = cached.compute_column(points[size + query])
        return column, 1 / np.maximum(column, MIN_WEIGHT)

    def refit(query: int) -> object:
        ridge = KernelRidge(alpha=1, kernel="rbf", gamma=1 / 36)
        ridge.fit(points[:size], window.y, sample_weight=1 / compute_column_and_noise(query)[1])
        return ridge.predict(points[size + query][None])

    exact = [cached.solve_cholesky(*compute_column_and_noise(query)) for query in range(5)]

    def compute_error(predict_query: Callable[[int], float]) -> float:
        return (
            max(abs(predict_query(query) - value) for query, value in enumerate(exact))
            / window.y.std()
        )

    def select_loosest_tolerance(
        method: Callable[..., float], allowed: float
    ) -> Callable[[int], float]:
        """Return `method` at the loosest tolerance whose error is within `allowed`."""
        candidates = (
            lambda query, tolerance=tolerance: method(*compute_column_and_noise(query), tolerance)
            for tolerance in np.logspace(-7, -15, 9)
        )
        return next(
            predict_query for predict_query in candidates if compute_error(predict_query) <= allowed
        )

    def predict_tapcast(query: int) -> float:
        return model.predict(samples.x[size + query], 0).value

    times = measure_interleaved(
        {
            "Tapcast": predict_tapcast,
            "SciPy MINRES, kernel cached, to our error": select_loosest_tolerance(
                cached.solve_plain_minres, compute_error(predict_tapcast)
            ),
            "The same, stopped at 1e-6": select_loosest_tolerance(
                cached.solve_plain_minres, EXACT_TOLERANCE
            ),
            "And with our scaling and product": select_loosest_tolerance(
                cached.solve_tuned_minres, EXACT_TOLERANCE
            ),
            "SciPy Cholesky, kernel cached": lambda query: cached.solve_cholesky(
                *compute_column_and_noise(query)
            ),
            "scikit-learn KernelRidge, refitted": refit,
        },
        *((5, 10) if size < 2000 else (3, 3)),
    )
    print_table(
        f"The paper's setting, n = {size}, simulated: {stats.iterations / stats.solves:.1f} "
        f"iterations, {stats.fallbacks} fallbacks, worst error "
        f"{compute_error(predict_tapcast):.0e} of the spread",
        ["Query by", "ms", "Times Tapcast's"],
        [(name, time, time / times["Tapcast"]) for name, time in times.items()],
    )


@dataclass
class SolveComparison:
    """Iteration counts of all of a model's solves, with times and errors for a sample of them."""

    iterations: list[int] = field(default_factory=list)
    fallbacks: list[int] = field(default_factory=list)
    times: list[dict[str, float]] = field(default_factory=list)
    errors: list[float] = field(default_factory=list)

    def get_median_time(self, name: str) -> float:
        return median(times[name] for times in self.times)

    @property
    def speed_up(self) -> float:
        return median(times["Cholesky"] / times["Tapcast"] for times in self.times)

    def to_row(self) -> list[object]:
        work = [fmean(self.iterations), f"{fmean(self.fallbacks):.1%}"]
        return [
            self.get_median_time("Tapcast"),
            *work,
            self.get_median_time("Cholesky"),
            self.speed_up,
            max(self.errors),
        ]


@contextmanager
def compare_solves(every: int) -> Iterator[SolveComparison]:
    """While open, one solve in `every`, of any model, is timed against cached Cholesky."""
    comparison, solve = SolveComparison(), SlidingSystem.solve

    def solve_and_record(
        system: SlidingSystem, point: Floats, extra: Floats, _: Floats
    ) -> QueryResult:
        stats = system.stats
        iterations, fallbacks = stats.iterations, stats.fallbacks
        result = solve(system, point, extra)
        comparison.iterations.append(stats.iterations - iterations)
        comparison.fallbacks.append(stats.fallbacks - fallbacks)
        if len(comparison.iterations) % every == 0:
            cached = CachedKernel(system.kernel, system.points, system.y)

            def solve_cholesky(_: int) -> float:
                return cached.solve_cholesky(cached.compute_column(point), system.noise + extra)

            contenders = {
                "Tapcast": lambda _: solve(system, point, extra),
                "Cholesky": solve_cholesky,
            }
            comparison.times.append(measure_interleaved(contenders, rounds=1, calls=5))
            comparison.errors.append(abs(result.value - solve_cholesky(0)) / system.target_std)
        return result

    with patch.object(SlidingSystem, "solve", solve_and_record):
        yield comparison


def measure_configuration(name: str, inputs: int, size: int) -> list[object]:
    kind = KINDS[name]()
    parameters, samples = tune_on_simulated_samples(kind, size, inputs)
    model = kind.create_model(parameters, SolverStats())
    model.sync_window(samples[:size])
    with compare_solves(every=5 if size < 2000 else 25) as comparison:
        for row in range(size, len(samples)):
            model.predict(samples.x[row], samples.t[row])
    return [name, inputs, size, *comparison.to_row()]


def measure_real_case(case: Case) -> SolveComparison:
    """Tune on a full window of `case`, then time the solves while sliding through the rest."""
    kind, size = case.spec.model, case.spec.window
    sensor = load_sensor(case.history, case.spec.model_copy(update={"window": size + REAL_QUERIES}))
    (predictor,) = sensor.predictors.values()
    best = predictor.build_best_window()
    samples, layout = best.window.samples, best.layout
    model = kind.create_model(kind.tune(samples[:size], layout, None), SolverStats())
    with compare_solves(every=20) as comparison:
        for row in range(size, len(samples)):
            model.sync_window(
                samples[find_available_rows(samples.t, samples.t[row], layout.gap)][-size:]
            )
            model.predict(samples.x[row], samples.t[row])
    return comparison


def benchmark_real_cases(names: list[str]) -> None:
    """Benchmark the cases in `names` that have enough results to fill the window."""
    cases = [case for case in load_cases(names) if len(case.actual) > 2 * case.spec.window]
    comparisons = {case.name: measure_real_case(case) for case in cases}
    mean = compute_geometric_mean([comparison.speed_up for comparison in comparisons.values()])
    print_table(
        f"auto on the real cases, n = 1000: {mean:.1f} times cached Cholesky in the geometric mean",
        ["Case", *COMPARISON_HEADINGS],
        [[name, *comparison.to_row()] for name, comparison in comparisons.items()],
    )


def main() -> None:
    parser = build_configuration_parser(__doc__, ["auto", "local"])
    parser.add_argument("--cases", nargs="*", help="run the real cases instead; by default all")
    parser.add_argument("--paper", nargs="*", type=int, default=[908, 4000], help="its windows")
    options = parser.parse_args()
    if options.cases is not None:
        benchmark_real_cases(options.cases)
        return
    for size in options.paper:
        benchmark_paper_setting(size)
    rows = [measure_configuration(*cell) for cell in iter_configurations(options)]
    print_table("Tuned kinds, simulated", ["Kind", "Inputs", "n", *COMPARISON_HEADINGS], rows)


if __name__ == "__main__":
    main()
