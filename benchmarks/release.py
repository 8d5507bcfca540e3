"""User-visible latencies of this checkout and the last release, interleaved in one run.

Each version runs its own copy of a benchmark, in a process of its own.
"""

import argparse
import io
import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

from threadpoolctl import threadpool_limits

from benchmarks import files, peers
from benchmarks.commands import UNSCORED, WORKBOOK
from benchmarks.serving import STORES
from benchmarks.timing import print_table
from tapcast.tables.dataset import make_spec, read_dataset
from tests.support.data import DATA, ROOT
from tests.support.real_cases import Case

RELEASE = "58c90d1"
# Snippets use this checkout's names. These are the release's names for the same things.
_RELEASE_NAMES = frozendict(
    measure_configuration="cell",
    benchmark_workbook="workbook",
    benchmark_many_sensors="many_sensors",
    benchmark_paper_setting="paper_setting",
    benchmark_paper_query="paper_query",
    start_service="service",
    create_model="model",
    from_inputs="plain",
    sync_window="follow",
)

# Prepended to each snippet, so that its table is printed as JSON.
_PRELUDE = """
import json, pathlib, sys, tempfile, time, threadpoolctl, benchmarks.timing
def show(title, headings, rows):
    print(json.dumps([dict(zip(headings, row)) for row in rows]))
benchmarks.timing.print_table = show
"""
_READ = """
from tapcast.tables.options import FileOptions
from tapcast.tables.dataset import read_dataset
started = time.perf_counter()
read_dataset(FileOptions(pathlib.Path({path!r}), ("si",)))
show("", ["s"], [[time.perf_counter() - started]])
"""
_LIBRARY = """
from benchmarks.library import measure_configuration
with threadpoolctl.threadpool_limits(1):
    times = measure_configuration("auto", {inputs}, 1000)
show("", [*times, "ratio"], [[*times.values(), times["Explained"] / times["What-if"]]])
"""
_MEMORY = """
import tracemalloc
from benchmarks.windows import simulate
from tapcast_solvers.contract import SolverStats
from tapcast_solvers.kinds import KINDS
from tapcast_solvers.samples import Layout
kind, window = KINDS["local"](), simulate(1000, 6)
model = kind.create_model(kind.prepare(window, Layout.from_inputs(6)), SolverStats())
tracemalloc.start()
model.sync_window(window)
show("", ["bytes"], [[tracemalloc.get_traced_memory()[0] / 1000**2]])
"""
_WORKBOOK = """
import os
from benchmarks.commands import benchmark_workbook
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:{cores}])
with tempfile.TemporaryDirectory() as directory:
    benchmark_workbook(pathlib.Path(directory))
"""
_FLEET = """
from benchmarks.fleet import benchmark_many_sensors
benchmark_many_sensors("sqlite", 200, 1)
"""
_QUERY = """
from benchmarks.query import benchmark_paper_setting
benchmark_paper_setting({size})
"""
_HTTP = """
from benchmarks.service import Caller, benchmark_paper_query, start_service
with start_service({store!r}) as server:
    benchmark_paper_query(Caller(server), None)
"""

Table = list[dict[str, Any]]
Rows = Iterator[list[Any]]


class Versions:
    """The release, unpacked in `directory`, and this checkout."""

    def __init__(self, directory: Path) -> None:
        archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
        if archive.returncode:
            sys.exit(f"this needs a git clone that has commit {RELEASE}")
        self.directory, self._trees = directory, (directory / "release", ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tree:
            tree.extractall(self._trees[0], filter="data")

    def measure(self, code: str, rounds: int = 1) -> Measurements:
        runs = [[_run_snippet(tree, code) for tree in self._trees] for _ in range(rounds)]
        return Measurements(*zip(*runs, strict=True))


class Measurements:
    """The tables that each version printed, one for each round."""

    def __init__(self, *versions: tuple[Table, ...]) -> None:
        self._versions = versions

    def __call__(self, work: str, column: str, row: int = 0, unit: float = 1.0) -> list[Any]:
        old, new = (
            median(float(table[row][column]) / unit for table in tables)
            for tables in self._versions
        )
        return [work, old, new, new / old]


def _run_snippet(tree: Path, code: str) -> Table:
    if tree != ROOT:
        code = re.sub(r"\w+", lambda word: _RELEASE_NAMES.get(word[0], word[0]), code)
    paths = os.pathsep.join(str(tree / package) for package in ("service", "solvers"))
    settings = os.environ | {"PYTHONPATH": paths, "TAPCAST_DATA": str(DATA)}
    command = [sys.executable, "-c", _PRELUDE + code]
    return json.loads(subprocess.check_output(command, cwd=tree, env=settings))


def measure_river_seconds() -> float:
    """Return the seconds that River's forest takes on the workbook, excluding reading it."""
    history = read_dataset(files.WORKBOOK_READING)
    spec = make_spec(history, files.WORKBOOK_READING)
    table = peers.FeatureTable(
        Case("workbook", history, spec, len(history.results) - UNSCORED, {}, {})
    )
    started = time.perf_counter()
    with threadpool_limits(1):
        peers.predict_river(table)
    return time.perf_counter() - started


def compare_backtest(versions: Versions) -> Rows:
    if not WORKBOOK.exists():
        return
    river_seconds = measure_river_seconds()
    for cores in dict.fromkeys([os.process_cpu_count(), 1]):
        measurements = versions.measure(_WORKBOOK.format(cores=cores))
        yield measurements(f"Backtest of the furnace-2023 workbook, {cores} core(s), s", "s")
        yield measurements(f"  ÷ River's {river_seconds:.1f} s", "s", unit=river_seconds)
    yield measurements("  its RMSE, in thousandths", "RMSE", unit=0.001)


def compare_library(versions: Versions) -> Rows:
    for inputs, rounds in (30, 3), (200, 1):
        measurements = versions.measure(_LIBRARY.format(inputs=inputs), rounds)
        for work in ("Reading", "Result", "What-if", "Explained", "First tuning", "Warm tuning"):
            yield measurements(f"{work}, {inputs} inputs, ms", work)
        yield measurements(f"Explained ÷ what-if, {inputs} inputs", "ratio")


def compare_reading(versions: Versions) -> Rows:
    files.write_plain_csv(files.simulate(300_000), path := versions.directory / "table.csv")
    measurements = versions.measure(_READ.format(path=str(path)), 3)
    yield measurements(f"Reading a CSV file of {path.stat().st_size >> 20} MB, s", "s")


def compare_memory(versions: Versions) -> Rows:
    yield versions.measure(_MEMORY)("A model of 6 inputs, bytes ÷ n²", "bytes")
    yield versions.measure(_FLEET)("200 new sensors of 30 inputs, GB", "GB in all")


def compare_queries(versions: Versions) -> Rows:
    for size, peer, row in (908, "scikit-learn", -1), (4000, "Cholesky", -2):
        measurements = versions.measure(_QUERY.format(size=size))
        yield measurements(f"An exact query, n = {size}, ms", "ms")
        yield measurements(f"  times faster than {peer}", "Times Tapcast's", row)
    for store in STORES:
        measurements = versions.measure(_HTTP.format(store=store))
        yield measurements(f"The same at n = 908 over HTTP, {store}, ms", "Tapcast")
        yield measurements("  times faster than FastAPI with scikit-learn", "Speed-up")


PARTS = {
    "backtest": compare_backtest,
    "library": compare_library,
    "reading": compare_reading,
    "memory": compare_memory,
    "queries": compare_queries,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=PARTS, choices=PARTS)
    parts = parser.parse_args().parts
    with tempfile.TemporaryDirectory() as directory:
        versions = Versions(Path(directory))
        rows = [row for name in parts for row in PARTS[name](versions)]
    print_table(f"Against release {RELEASE}", ["Work", "Release", "Now", "Now ÷ release"], rows)


if __name__ == "__main__":
    main()
