"""Fault trials: whether `good` can be trusted through common process faults.

python -m benchmarks.fault_scenarios [--kinds ...] [--plants ...] [--seeds ...] [--driver ...]
python -m benchmarks.fault_scenarios clean [--cases ...] [--against FIGURES.json]

tests/support/fault_scenarios/injectors.py defines each fault and its evaluation period.
"""

import argparse
import json
import sys
import tempfile
from collections import Counter, defaultdict
from contextlib import nullcontext
from pathlib import Path
from statistics import median

from threadpoolctl import threadpool_limits

from benchmarks.timing import print_table
from tests.support.fault_scenarios.drivers import InProcessDriver, start_http_driver
from tests.support.fault_scenarios.fault_free import compute_fault_free_metrics, run_backtest
from tests.support.fault_scenarios.injectors import KINDS, RECOVERY_STEPS
from tests.support.fault_scenarios.plants import SIMULATED, load_real_cases
from tests.support.fault_scenarios.trials import MIX, UNDISTURBED, PooledMetrics, run_trials
from tests.support.server import TAPCAST

MIN_COVERAGE = 0.85  # of `good` intervals, for each kind
MIN_GOOD_FRACTION, MIN_OVERALL_GOOD_FRACTION = 0.85, 0.93  # of predictions on clean cases
MAX_SCORE_RATIO = 1.05  # against the figures given with --against


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add, groups = parser.add_argument, {"simulated": [*SIMULATED], "real": [*load_real_cases()]}
    add("section", nargs="?", choices=["faults", "clean"], default="faults")
    add("--tapcast", default=TAPCAST, metavar="PROGRAM", help="another installation to measure")
    add("--kinds", nargs="+", choices=[*KINDS, MIX], default=[*KINDS, MIX])
    add("--plants", nargs="+", choices=[*groups, *SIMULATED, *load_real_cases()], default=[*groups])
    add("--seeds", nargs="+", type=int, default=[0])
    add("--mixes", type=int, default=3, help="for each plant and seed")
    add(
        "--driver",
        choices=["http", "sensor", "live"],
        default="http",
        help="a real server; in this process; or that with the plant's time as the server's clock",
    )
    add("--by", nargs="+", choices=["kind", "plant", "seed"], default=["kind"], help="the rows")
    add("--trace", action="store_true", help="print each prediction")
    add("--cases", nargs="+", choices=groups["real"], default=groups["real"], help="clean: which")
    add("--out", type=Path, metavar="FOLDER", help="clean: keep the backtests, or reuse those here")
    add("--save", type=Path, metavar="FIGURES", help="clean: write the figures as JSON")
    add("--against", type=Path, metavar="FIGURES", help="clean: compare with saved figures")
    options = parser.parse_args()
    options.plants = [plant for name in options.plants for plant in groups.get(name, [name])]
    if options.section == "clean" and not options.cases:
        parser.error("the real cases were not found; set TAPCAST_DATA")
    with threadpool_limits(1):
        met = (
            _run_clean_cases(options)
            if options.section == "clean"
            else _run_fault_scenarios(options)
        )
    sys.exit(not met)


def _run_fault_scenarios(options: argparse.Namespace) -> bool:
    kinds = [kind for kind in options.kinds if kind != MIX]
    mixes = options.mixes if MIX in options.kinds else 0
    in_process = nullcontext(InProcessDriver(live=options.driver == "live"))
    pools = defaultdict(list)
    with start_http_driver(options.tapcast) if options.driver == "http" else in_process as driver:
        for plant in options.plants:
            for seed in options.seeds:
                print(f"{plant}, seed {seed}", file=sys.stderr, flush=True)
                for trial in run_trials(driver, plant, seed, kinds, mixes):
                    if trial.kind != UNDISTURBED or "kind" in options.by:
                        pools[tuple(getattr(trial, key) for key in options.by)].append(trial)
                    if options.trace and trial.episodes:
                        _print_trace(trial)
    rows = [[*key, *_summarize_trials(trials)] for key, trials in pools.items()]
    headings = ["trials", "judged", "good", "of those held", "not good", "back: median", "worst"]
    headings += [f"within {RECOVERY_STEPS}", "commonest reason", "missed"]
    print_table("Fault scenarios", [*options.by, *headings], rows)
    return not any(row[-1] for row in rows)


def _summarize_trials(trials: list) -> list[object]:
    figures = PooledMetrics.from_trials(trials)
    steps = figures.recoveries
    recovered_count = sum(entry <= RECOVERY_STEPS for entry in steps)
    reason_counts = Counter(
        code
        for trial in trials
        for entry in trial.evaluated
        for code in set(entry.prediction.reasons)
    )
    return [
        figures.trials,
        figures.evaluated,
        figures.good,
        _format_fraction(figures.coverage),
        _format_fraction(1 - figures.good / figures.evaluated if figures.evaluated else None),
        f"{median(steps):g}",
        f"{steps[-1]:g}",
        f"{recovered_count}/{len(steps)}",
        max(reason_counts, key=reason_counts.__getitem__, default=""),
        _format_missed_targets(
            held=figures.covered < MIN_COVERAGE * figures.good, back=recovered_count < len(steps)
        ),
    ]


def _print_trace(trial) -> None:
    names = " + ".join(name for name, _ in trial.episodes)
    milestones = sorted(
        (getattr(episode, milestone), f"{name} {milestone}")
        for name, episode in trial.episodes
        for milestone in ("began", "detectable", "ended", "passed")
    )
    print(f"\n{names} on {trial.plant}, seed {trial.seed}: back after {trial.recovery:g} steps")
    for sample in trial.samples:
        while milestones and milestones[0][0] <= sample.predicted_at:
            print(f"  -- {milestones.pop(0)[1]}")
        prediction = sample.prediction
        interval = (
            "none"
            if prediction.lower is None
            else f"{prediction.lower:.4g} to {prediction.upper:.4g}"
        )
        verdict = "MISS" if sample.good and not sample.covered else ""
        print(
            f"  {sample.truth:10.4g} {interval:>24} {prediction.status:9} {verdict:4}",
            *prediction.reasons,
        )


def _run_clean_cases(options: argparse.Namespace) -> bool:
    figures = {}
    with tempfile.TemporaryDirectory() as scratch:
        directory = options.out or Path(scratch)
        directory.mkdir(exist_ok=True)
        for name in options.cases:
            case, out = load_real_cases()[name], directory / f"{name}.csv"
            if not out.exists():
                run_backtest(options.tapcast, case, out)
            figures[name] = compute_fault_free_metrics(case, out)
    if options.save:
        options.save.write_text(json.dumps(figures, indent=1) + "\n")
    earlier = json.loads(options.against.read_text()) if options.against else {}
    rows = []
    for name, case_figures in figures.items():
        score = case_figures["interval_score"]
        ratio = score / earlier[name]["interval_score"] if name in earlier else None
        missed = _format_missed_targets(
            good=case_figures["good"] < MIN_GOOD_FRACTION, score=(ratio or 0) > MAX_SCORE_RATIO
        )
        fractions = (
            _format_fraction(case_figures[key]) for key in ("good", "coverage", "good_coverage")
        )
        rows.append(
            [name, case_figures["results"], *fractions, f"{score:.4g}", ratio or "", missed]
        )
    results = sum(case_figures["results"] for case_figures in figures.values())
    good = (
        sum(case_figures["good"] * case_figures["results"] for case_figures in figures.values())
        / results
    )
    rows.append(
        [
            "all",
            results,
            _format_fraction(good),
            *[""] * 4,
            _format_missed_targets(good=good < MIN_OVERALL_GOOD_FRACTION),
        ]
    )
    headings = ["results", "good", "coverage", "of good", "interval score", "÷ earlier", "missed"]
    print_table("Clean cases", ["case", *headings], rows)
    return not any(row[-1] for row in rows)


def _format_fraction(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.1%}"


def _format_missed_targets(**targets: bool) -> str:
    return ", ".join(name for name, missed in targets.items() if missed)


if __name__ == "__main__":
    main()
