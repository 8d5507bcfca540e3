"""The default model against seven peers on the real cases: accuracy, intervals and statuses."""

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.peers import PEERS, FeatureTable
from benchmarks.timing import print_table
from tapcast.backtesting.trace import Trace
from tapcast_solvers.metrics import compute_rmse, score_intervals, score_predictions
from tapcast_solvers.samples import Floats
from tests.support.real_cases import (
    Case,
    build_case_parser,
    compute_geometric_mean,
    fill_withheld_predictions,
    load_cases,
)

COLD = slice(30, 200)
SILICON_TOLERANCE = 0.1
ROLLING = 200
LARGEST_MOVE_FRACTION = 0.1  # of the scored results: those that moved most from the last known one
FOLLOWING = 5  # results after each of those, which count as its excursion too


def main() -> None:
    parser = build_case_parser(__doc__)
    parser.add_argument(
        "--recorded", action="store_true", help="take the peers' figures from cases.json"
    )
    options = parser.parse_args()
    peer_rows, accuracy, hit_rows, interval_rows = [], [], [], []
    for case in load_cases(options.cases):
        trace = case.trace
        predicted = fill_withheld_predictions(trace)
        errors, hits = (
            (case.recorded, case.recorded_hits) if options.recorded else _score_peers(case)
        )
        best, model_rmse = min(errors, key=errors.__getitem__), case.compute_rmse(predicted)
        actual = case.actual[COLD]
        cold = compute_rmse(actual, predicted[COLD]) / compute_rmse(actual, trace.last[COLD])
        peer_rows.append([case.name, *(f"{errors[peer]:.4g}" for peer in PEERS)])
        moving = f"{compute_excursion_rmse(case, trace):.4g}"
        accuracy.append(
            [case.name, f"{model_rmse:.4g}", best, model_rmse / errors[best], cold, moving]
        )
        if case.recorded_hits:
            hit_rows.append([case.name, _compute_hit_rate(case, predicted), max(hits.values())])
        interval_rows.append([case.name, *_score_intervals_and_statuses(case, trace)])
    accuracy.append(
        ["geometric mean", "", "", *(_compute_column_mean(accuracy, at) for at in (3, 4)), ""]
    )
    interval_rows.append(["geometric mean", "", _compute_column_mean(interval_rows, 2), "", ""])
    print_table("The peers' RMSE", ["case", *PEERS], peer_rows)
    headings = ["case", "RMSE", "best peer", "÷ best peer", "results 30 to 200 ÷ last result"]
    headings.append("RMSE in excursions")
    print_table("Accuracy", headings, accuracy)
    print_table("Silicon hit rates", ["case", "auto", "best peer"], hit_rows)
    headings = ["case", "coverage", "score ÷ rolling quantiles", "good", "RMSE, others ÷ good"]
    print_table("90% intervals and statuses", headings, interval_rows)


def compute_excursion_rmse(case: Case, trace: Trace) -> float:
    """RMSE on the results that moved most from the last known one, and on those just after."""
    actual, last, predicted = (
        values[-case.scored :]
        for values in (trace.actual, trace.last, fill_withheld_predictions(trace))
    )
    moves = np.abs(actual - last)
    largest = moves >= np.quantile(moves, 1 - LARGEST_MOVE_FRACTION)
    within = np.convolve(largest, np.ones(1 + FOLLOWING))[: len(moves)] > 0
    return compute_rmse(actual[within], predicted[within])


def _compute_column_mean(rows: list[list], column: int) -> float:
    return compute_geometric_mean([row[column] for row in rows])


def _score_peers(case: Case) -> tuple[dict[str, float], dict[str, float]]:
    """Return each peer's RMSE and hit rate."""
    table = FeatureTable(case)
    with threadpool_limits(1):
        predictions = {name: peer(table) for name, peer in PEERS.items()}
    return (
        {name: case.compute_rmse(predicted) for name, predicted in predictions.items()},
        {name: _compute_hit_rate(case, predicted) for name, predicted in predictions.items()},
    )


def _compute_hit_rate(case: Case, predicted: Floats) -> float:
    actual, predicted = case.actual[-case.scored :], predicted[-case.scored :]
    return score_predictions(actual, predicted, predicted, SILICON_TOLERANCE).hit_rate


def _score_intervals_and_statuses(case: Case, trace: Trace) -> list[object]:
    errors, available_counts = trace.actual - trace.predicted, FeatureTable(case).available_counts
    rows = np.arange(len(errors))[-case.scored :]
    good = np.array(trace.statuses)[rows] == "good"
    squares = (trace.actual - fill_withheld_predictions(trace))[rows] ** 2
    others = float(np.sqrt(squares[~good].mean() / squares[good].mean())) if not good.all() else ""
    rows = rows[np.isfinite(errors[rows])]
    model_scores = score_intervals(trace.actual[rows], trace.lower[rows], trace.upper[rows])
    recent = (errors[max(stop - ROLLING, 0) : stop] for stop in available_counts[rows])
    lower, upper = np.transpose([np.nanquantile(values, [0.05, 0.95]) for values in recent])
    rolling = score_intervals(errors[rows], lower, upper)
    return [model_scores.coverage, model_scores.score / rolling.score, float(good.mean()), others]


if __name__ == "__main__":
    main()
