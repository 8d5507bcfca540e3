"""The commands, start to exit, in seconds, for every kind on simulated data."""

import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import polars as pl

from benchmarks.serving import start_service
from benchmarks.timing import print_table
from benchmarks.windows import build_configuration_parser, iter_configurations, simulate
from tapcast_solvers.kinds import KINDS
from tests.support.data import DATA
from tests.support.server import TAPCAST, Server

WORKBOOK = DATA / "plant" / "furnace-2023.xlsx"
WORKBOOK_OPTIONS = "--sheet 主参数 --lab-sheet 铁水质量 --target SI --shift 1h --lab-delay 1h"
UNSCORED = 600


def run_timed_command(*arguments: object) -> tuple[float, float]:
    """Run `tapcast` with `arguments`; return the wall seconds and peak memory in MB."""
    started = time.perf_counter()
    process = subprocess.Popen([TAPCAST, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise RuntimeError(f"tapcast {arguments[0]} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def measure_configuration(
    directory: Path, server: Server, kind: str, inputs: int, size: int
) -> list[float]:
    samples, table, saved = simulate(size, inputs), directory / "table.csv", directory / "saved"
    pl.DataFrame(samples.x).with_columns(y=samples.y).write_csv(table)
    saved.unlink(missing_ok=True)
    options = (table, "--target", "y", "--model", kind, "--window", size)
    seconds = [run_timed_command("backtest", *options)[0], run_timed_command("tune", *options)[0]]
    url = ("--url", server.url)
    seconds += [
        run_timed_command("load", "timed", *options, *url)[0],
        run_timed_command("export", "timed", saved, *url)[0],
    ]
    server.http.delete("/v1/sensors/timed")
    seconds.append(run_timed_command("restore", saved, *url)[0])
    server.http.delete("/v1/sensors/timed")
    return seconds


def benchmark_workbook(directory: Path) -> None:
    seconds, peak = run_timed_command(
        "backtest", WORKBOOK, *WORKBOOK_OPTIONS.split(), "--out", directory / "out.csv"
    )
    rows = pl.read_csv(directory / "out.csv", infer_schema_length=None)[UNSCORED:]
    model_rmse, baseline_rmse = (
        (rows[column].fill_null(rows["last"]) - rows["actual"]).pow(2).mean() ** 0.5
        for column in ("predicted", "last")
    )
    print_table(
        f"tapcast backtest {WORKBOOK.name}, scored after the first {UNSCORED} results",
        ["s", "Peak MB", "RMSE", "Last result's", "Below it"],
        [
            [
                seconds,
                peak,
                f"{model_rmse:.4f}",
                f"{baseline_rmse:.4f}",
                f"{1 - model_rmse / baseline_rmse:.1%}",
            ]
        ],
    )


def main() -> None:
    options = build_configuration_parser(__doc__, list(KINDS)).parse_args()
    print(f"tapcast --help: {median(run_timed_command('--help')[0] for _ in range(7)):.2f} s\n")
    with tempfile.TemporaryDirectory() as name, start_service("sqlite") as server:
        rows = [
            [*configuration, *measure_configuration(Path(name), server, *configuration)]
            for configuration in iter_configurations(options)
        ]
        headings = ["Kind", "Inputs", "n", "backtest", "tune", "load", "export", "restore"]
        print_table("Each command on a file of n simulated rows", headings, rows)


if __name__ == "__main__":
    main()
