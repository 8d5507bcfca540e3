"""What each feature costs through the library, HTTP and the commands, on a simulated plant."""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import tapcast
from benchmarks.commands import run_timed_command
from benchmarks.serving import START, Caller, start_service, wait_for_tuning
from benchmarks.timing import Stopwatch, print_table
from benchmarks.windows import simulate
from tapcast.schema.times import HOUR
from tapcast_solvers.sklearn import AutoRegressor
from tests.support.server import Server

SIZES = {"small": (6, 100), "large": (30, 1000)}  # inputs, and lab results
LIVE_ROW_COUNT = 30  # more rows, which are sent one at a time
LIMITS = {"y": {"limit_low": -2, "limit_high": 2}}
FEATURES = ("plain", "alarm limits", "4 horizons", "category, formula, 2 targets", "challenger")


def simulate_plant(inputs: int, rows: int) -> pl.DataFrame:
    """Hourly rows, with a grade and a second lab value."""
    samples, hours = simulate(rows, inputs), np.arange(rows)
    return pl.DataFrame(samples.x, schema=[f"x{number}" for number in range(inputs)]).with_columns(
        time=pl.Series(START + hours * HOUR).cast(pl.Datetime("us", "UTC")),
        grade=pl.Series(np.array(["A", "B", "C"])[hours // 17 % 3]),
        y=samples.y,
        quick=samples.y + samples.x[:, 4],
    )


def build_spec(feature: str, inputs: int, window: int) -> dict[str, Any]:
    names = {f"x{number}": {} for number in range(inputs)}
    changes = {
        "alarm limits": {"targets": LIMITS},
        "4 horizons": {"horizon": ["0s", "1h", "2h", "4h"]},
        "category, formula, 2 targets": {
            "inputs": names | {"grade": {"category": True}, "both": {"formula": "x2 * x3"}},
            "targets": {"y": {"lab_delay": "1h"}, "quick": {"lab_delay": "5min"}},
        },
    }
    spec = {"inputs": names, "targets": {"y": {}}, "lab_delay": "1h", "window": window}
    return spec | changes.get(feature, {})


def to_items(frame: pl.DataFrame, spec: dict[str, Any]) -> list[list[dict[str, Any]]]:
    """Return the reading items and the lab result items of `frame`."""
    sent = [name for name in spec["inputs"] if name in frame.columns]
    subframes = frame.select("time", *sent), frame.select("time", *spec["targets"])
    return [
        [{"time": row.pop("time").isoformat(), "values": row} for row in subframe.to_dicts()]
        for subframe in subframes
    ]


def measure_library(frame: pl.DataFrame, spec: dict[str, Any]) -> list[float]:
    (readings, results), stopwatch = to_items(frame, spec), Stopwatch()
    sensor = tapcast.SoftSensor(spec)
    sensor.add_readings(readings[:-LIVE_ROW_COUNT])
    sensor.add_lab_results(results[:-LIVE_ROW_COUNT])
    for row in range(len(frame) - LIVE_ROW_COUNT, len(frame)):
        stopwatch("reading", sensor.add_readings, [readings[row]])
        stopwatch("result", sensor.add_lab_results, [results[row]])
    return [*stopwatch.compute_medians().values()]


def measure_http(
    call: Caller, frame: pl.DataFrame, spec: dict[str, Any], has_challenger: bool
) -> list[float]:
    path, stopwatch = "/v1/sensors/timed", Stopwatch()
    readings, results = to_items(frame, spec)
    call("PUT", path, spec)
    call("POST", f"{path}/readings", readings[:-LIVE_ROW_COUNT])
    call("POST", f"{path}/lab-results", results[:-LIVE_ROW_COUNT])
    if has_challenger:
        call("PUT", f"{path}/challenger", {"window": spec["window"] - 10})
    wait_for_tuning(call, path)
    for reading, result in zip(readings[-LIVE_ROW_COUNT:], results[-LIVE_ROW_COUNT:], strict=True):
        stopwatch("reading", call, "POST", f"{path}/readings", reading)
        stopwatch("result", call, "POST", f"{path}/lab-results", result)
    call("DELETE", path)
    return [*stopwatch.compute_medians().values()]


def measure_command(directory: Path, frame: pl.DataFrame, spec: dict[str, Any]) -> float:
    frame.write_csv(directory / "plant.csv")
    (directory / "spec.json").write_text(json.dumps(spec))
    return run_timed_command(
        "backtest", directory / "plant.csv", "--spec", directory / "spec.json"
    )[0]


def measure_python_calls(
    directory: Path, server: Server, inputs: int, rows: int
) -> dict[str, float]:
    frame, spec, stopwatch = (
        simulate_plant(inputs, rows),
        build_spec("plain", inputs, rows),
        Stopwatch(),
    )
    frame, saved = frame.drop("grade", "quick"), directory / "saved.jsonl"
    result = stopwatch("backtest", tapcast.backtest, frame, "y", lab_delay="1h")
    stopwatch("Its advice on inputs", lambda: result.inputs)
    stopwatch("Its report", result.report, directory / "report.html")
    sensor = tapcast.SoftSensor(spec)
    stopwatch("SoftSensor: a history, with tuning", sensor.add_readings, frame[:-5])
    for value in range(5):
        stopwatch("SoftSensor: a frame of one row", sensor.add_readings, frame[value - 5])
        stopwatch("SoftSensor: a what-if", sensor.predict, {"x0": value / 5})
        stopwatch("SoftSensor: describe", sensor.describe)
    stopwatch("SoftSensor: save", sensor.save, saved)
    stopwatch("SoftSensor: load", tapcast.SoftSensor.load, saved)
    with tapcast.Client(url := server.url) as client:
        client.put_sensor("frames", spec)
        stopwatch("Client: send a history", client.send_readings, "frames", frame)
        stopwatch("Client: a prediction", client.prediction, "frames")
        wait_for_tuning(Caller(server), "/v1/sensors/frames")
        period = ("--from", "2020-01-01T00:00Z", "--to", "2020-12-31T00:00Z", "--url", url)
        stopwatch(
            "tapcast report",
            run_timed_command,
            "report",
            "frames",
            directory / "period.html",
            *period,
        )
        client.delete_sensor("frames")
    x, y = frame.drop("time", "y").to_numpy(), frame["y"].to_numpy()
    estimator = stopwatch("AutoRegressor: fit", AutoRegressor().fit, x, y)
    stopwatch("AutoRegressor: 100 predictions", estimator.predict, x[:100])
    return stopwatch.compute_medians()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", default=SIZES, choices=SIZES)
    sizes = {name: SIZES[name] for name in parser.parse_args().sizes}
    table = []
    with start_service("sqlite") as server, tempfile.TemporaryDirectory() as name:
        for inputs, rows in sizes.values():
            frame = simulate_plant(inputs, rows + LIVE_ROW_COUNT)
            for feature in FEATURES:
                spec, has_challenger = build_spec(feature, inputs, rows), feature == "challenger"
                library = (
                    ["", ""] if has_challenger else measure_library(frame, spec)
                )  # only a service has one
                http = measure_http(Caller(server), frame, spec, has_challenger)
                backtest = "" if has_challenger else measure_command(Path(name), frame, spec)
                table.append([feature, inputs, rows, *library, *http, backtest])
        calls = [measure_python_calls(Path(name), server, *size) for size in sizes.values()]
    headings = ["SoftSensor: reading", "result", "HTTP: reading", "result", "tapcast backtest, s"]
    print_table("A sensor with each feature, ms", ["Feature", "Inputs", "n", *headings], table)
    rows = [[call, *(column[call] for column in calls)] for call in calls[0]]
    print_table("Other calls, ms", ["Call", *sizes], rows)


if __name__ == "__main__":
    main()
