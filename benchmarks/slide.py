"""Every kind's slide of the window by one sample, beside fitting it afresh. Times are in ms."""

import numpy as np
from scipy.linalg import cho_factor

from benchmarks.timing import measure_interleaved, print_table
from benchmarks.windows import (
    build_configuration_parser,
    iter_configurations,
    tune_on_simulated_samples,
)
from tapcast_solvers.contract import SolverStats
from tapcast_solvers.kinds import KINDS


def measure_configuration(name: str, inputs: int, size: int) -> list[object]:
    kind, stats = KINDS[name](), SolverStats()
    parameters, samples = tune_on_simulated_samples(kind, size, inputs)
    sliding, serving = (
        kind.create_model(parameters, stats),
        kind.create_model(parameters, SolverStats()),
    )
    sliding.sync_window(samples[:size])
    serving.sync_window(samples[:size])
    # A factorisation takes the same time whatever the numbers in it.
    matrix = np.asfortranarray(np.eye(size) + 1)

    def advance_and_query(step: int) -> None:
        serving.sync_window(samples[step + 1 : size + step + 1])
        serving.predict(samples.x[size + step + 1], samples.t[size + step + 1])

    quick = measure_interleaved(
        {
            "slide": lambda step: sliding.sync_window(samples[step + 1 : size + step + 1]),
            "both": advance_and_query,
            "factorise": lambda _: cho_factor(matrix, lower=True, check_finite=False),
        },
        *((4, 10) if size < 2000 else (2, 3)),
    )
    slow = measure_interleaved(
        {"fit": lambda _: serving.fit(samples[:size])}, 1, 3 if size < 2000 else 1
    )
    slide, factorise, fit = quick["slide"], quick["factorise"], slow["fit"]
    times = [slide, 1e6 * slide / size**2, quick["both"], factorise, factorise / slide]
    return [name, inputs, size, *times, fit, fit / slide, stats.rebuilds]


def main() -> None:
    options = build_configuration_parser(__doc__, list(KINDS)).parse_args()
    headings = ["Kind", "Inputs", "n", "Slide", "ns / n²", "With a query", "One Cholesky"]
    print_table(
        "A slide of the window, simulated",
        [*headings, "Speed-up", "Fit", "Speed-up", "Builds"],
        [measure_configuration(*configuration) for configuration in iter_configurations(options)],
    )


if __name__ == "__main__":
    main()
