"""How often the feature importance analysis is correct, on simulated plants.

python -m benchmarks.choosing_inputs
"""

from collections import Counter

import tapcast
from tests.support.ground_truth_plant import SIGNS_AND_LAGS, TWINS, USEFUL, USELESS, simulate_plant

PLANTS = 20


def main() -> None:
    correct_counts, total_counts = Counter[str](), Counter[str]()

    def record_outcomes(criterion: str, outcomes: list[bool]) -> None:
        correct_counts[criterion] += sum(outcomes)
        total_counts[criterion] += len(outcomes)

    for seed in range(PLANTS):
        rows = tapcast.backtest(simulate_plant(seed), "y", lab_delay="1h").inputs.to_dicts()
        row_by_input = {row["input"]: row for row in rows}
        removable = {name for name, row in row_by_input.items() if row["advice"] == "could_go"}
        truth = SIGNS_AND_LAGS.items()
        record_outcomes(
            "sign and lag",
            [
                (row_by_input[n]["sign"], row_by_input[n]["lag"]) == expected
                for n, expected in truth
            ],
        )
        record_outcomes("useful input kept", [name not in removable for name in USEFUL])
        record_outcomes("one twin kept", [not removable >= set(TWINS)])
        record_outcomes("useless input could go", [name in removable for name in USELESS])
        record_outcomes(
            "useless input has no clear sign", [not row_by_input[name]["clear"] for name in USELESS]
        )
    for criterion, total in total_counts.items():
        print(f"{criterion}: {correct_counts[criterion]} of {total}")


if __name__ == "__main__":
    main()
