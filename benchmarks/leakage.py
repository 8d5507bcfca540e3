"""How often a backtest rates a model `better` on uninformative simulated inputs.

python -m benchmarks.leakage [--seeds 100] [--results 200]
"""

import argparse
import sys
from collections import Counter

from benchmarks.timing import print_table
from tests.support.uninformative_inputs import KINDS, compute_verdict

MAX_BETTER_FRACTION = 0.05  # of the seeds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--results", type=int, default=200)
    options, verdicts = parser.parse_args(), ("better", "level", "worse")
    counts = {
        kind: Counter(compute_verdict(kind, seed, options.results) for seed in range(options.seeds))
        for kind in KINDS
    }
    rows = [
        [kind, *(verdict_counts[verdict] for verdict in verdicts)]
        for kind, verdict_counts in counts.items()
    ]
    print_table("Verdicts with useless inputs", ["target", *verdicts], rows)
    sys.exit(
        any(
            verdict_counts["better"] > MAX_BETTER_FRACTION * options.seeds
            for verdict_counts in counts.values()
        )
    )


if __name__ == "__main__":
    main()
