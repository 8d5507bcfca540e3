"""Wall seconds and peak memory to read a small and a large file of each main form.

The files are simulated. The real furnace workbook is also read and loaded, if it is available.
"""

import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime, timedelta
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl

from benchmarks.commands import WORKBOOK, WORKBOOK_OPTIONS
from benchmarks.serving import start_service
from benchmarks.timing import print_table
from tapcast.tables.dataset import read_dataset
from tapcast.tables.options import FileOptions
from tests.support.server import run_tapcast

INPUTS, SMALL_ROWS = 30, 1_000
WORKBOOK_READING = FileOptions(
    WORKBOOK, ("SI",), sheet="主参数", lab_sheet="铁水质量", shift="1h", lab_delay="1h"
)
ISO = "%Y-%m-%d %H:%M:%S"


def simulate(rows: int) -> pl.DataFrame:
    values = np.random.default_rng(0).normal(500, 50, (rows, INPUTS + 1)).round(2)
    frame = pl.DataFrame(values, schema=[*(f"x{at}" for at in range(INPUTS)), "si"])
    start = datetime(2020, 1, 13)
    times = pl.datetime_range(start, start + timedelta(minutes=rows - 1), "1m", eager=True)
    return frame.insert_column(0, times.alias("time"))


def write_plain_csv(frame: pl.DataFrame, path: Path) -> None:
    frame.write_csv(path, datetime_format=ISO)


def write_european_csv(frame: pl.DataFrame, path: Path) -> None:
    frame.write_csv(path, separator=";", decimal_comma=True, datetime_format="%d.%m.%Y %H:%M")


def write_quoted_csv(frame: pl.DataFrame, path: Path) -> None:
    frame.write_csv(path, quote_style="always", datetime_format="%-m/%-d/%Y %-I:%M:%S %p")


def write_utf16_tsv(frame: pl.DataFrame, path: Path) -> None:
    path.write_text(frame.write_csv(separator="\t", datetime_format=ISO), "utf-16", newline="\r\n")


def write_historian_csv(frame: pl.DataFrame, path: Path) -> None:
    """Write a CSV with a title, units, an empty row, faults, a sparse target and a text column."""
    row = pl.int_range(pl.len())
    faults = {1: "Bad", 2: "I/O Timeout", 3: None}
    inputs = (
        ((row + 7 * at) % 997).replace_strict(faults, default=pl.col(f"x{at}").cast(pl.String))
        for at in range(INPUTS)
    )
    frame = frame.with_columns(
        *(cells.alias(f"x{at}") for at, cells in enumerate(inputs)),
        si=pl.when(row % 60 == 0).then("si"),
        grade=(row // 300 % 2).replace_strict({0: "basic", 1: "foundry"}),
    )
    header, body = frame.write_csv(datetime_format=ISO).split("\n", 1)
    text = f"Export of line 2\n\n{header}\n{',°C' * INPUTS},%,\n{body}\n"
    path.write_text(text, "utf-8-sig", newline="\r\n")


def write_long_csv(frame: pl.DataFrame, path: Path) -> None:
    write_plain_csv(frame.unpivot(index="time").sort("time", maintain_order=True), path)


def write_workbook(frame: pl.DataFrame, path: Path) -> None:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in [frame.columns, *frame.iter_rows()]:
        sheet.append(row)
    book.save(path)


# Each form's writer, and its large size in rows of all the inputs.
FORMATS: dict[str, tuple[Callable[[pl.DataFrame, Path], None], int]] = {
    "plain CSV": (write_plain_csv, 300_000),
    "European CSV": (write_european_csv, 300_000),
    "quoted CSV, US dates": (write_quoted_csv, 300_000),
    "UTF-16, tabs": (write_utf16_tsv, 300_000),
    "historian's CSV": (write_historian_csv, 300_000),
    "long CSV": (write_long_csv, 60_000),
    "xlsx": (write_workbook, 15_000),
}


def generate_files(directory: Path) -> Iterator[tuple[str, int, Path, FileOptions]]:
    path = directory / "table"
    for form, (write, large) in FORMATS.items():
        for rows in (SMALL_ROWS, large):
            write(simulate(rows), path)
            columns = "variable,value" if write is write_long_csv else None
            yield form, rows, path, FileOptions(path, ("si",), long=columns)
    if WORKBOOK.exists():
        yield f"{WORKBOOK.name} (real)", 7_453, WORKBOOK, WORKBOOK_READING


def read_once(options: FileOptions) -> tuple[float, float]:
    """Return the wall seconds to read `options`, and the growth of peak memory in MB."""
    before, started = resource.getrusage(resource.RUSAGE_SELF), time.perf_counter()
    read_dataset(options)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.perf_counter() - started, (peak - before.ru_maxrss) / 1024


def benchmark_reading() -> None:
    # A fork server's children inherit neither this process's memory nor its peak.
    pool = ProcessPoolExecutor(1, get_context("forkserver"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as directory, pool:
        lines = [
            [form, rows, path.stat().st_size / 2**20, *pool.submit(read_once, options).result()]
            for form, rows, path, options in generate_files(Path(directory))
        ]
    headings = ["form", "rows", "file MB", "wall s", "peak MB"]
    print_table(f"Reading {INPUTS} inputs, each file in a new process", headings, lines)


def benchmark_loading() -> None:
    lines = []
    with start_service("sqlite") as server:
        arguments = [*WORKBOOK_OPTIONS.split(), "--timezone", "Asia/Shanghai", "--url", server.url]
        for run in ("first", "again"):
            started = time.perf_counter()
            run_tapcast("load", "bf", WORKBOOK, *arguments, check=True)
            seconds = time.perf_counter() - started
            counts = server.http.get("/v1/sensors/bf").json()["counts"]
            lines.append([run, seconds, counts["readings"], counts["lab_results"]])
    print_table(f"tapcast load {WORKBOOK.name}", ["run", "s", "readings", "lab results"], lines)


def main() -> None:
    benchmark_reading()
    if WORKBOOK.exists():
        benchmark_loading()


if __name__ == "__main__":
    main()
