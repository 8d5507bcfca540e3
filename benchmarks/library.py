"""Every kind through the library, on simulated data. Times are medians in ms."""

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.serving import SimulatedFeed
from benchmarks.timing import Stopwatch, print_table
from benchmarks.windows import build_configuration_parser, iter_configurations
from tapcast.schema.batch import Batch
from tapcast.schema.events import SpecChanged
from tapcast.schema.prediction import Query
from tapcast.schema.spec import parse_spec
from tapcast.schema.times import LATEST
from tapcast.sensor.predictor.tuning import run_tuning
from tapcast.sensor.sensor import Sensor
from tapcast_solvers.kinds import KINDS

REPEATS = 15
FRESH_RESULTS = 30  # between the first tuning run and the warm one


def measure_configuration(kind: str, inputs: int, size: int) -> dict[str, float]:
    feed = SimulatedFeed(inputs, size + FRESH_RESULTS)
    times = np.array([feed.get_time(row) for row in range(len(feed.samples))])
    readings = Batch.from_arrays(feed.names, times, feed.samples.x)
    results = Batch.from_arrays(["y"], times, feed.samples.y[:, None])
    spec = {"inputs": feed.names, "targets": ["y"], "window": size, "model": {"kind": kind}}
    sensor = Sensor("timed")
    sensor.apply(SpecChanged(parse_spec(spec), 0))
    stopwatch = Stopwatch()

    def write(*batches: Batch) -> None:
        for batch in batches:
            sensor.write(batch, LATEST)

    def tune() -> None:
        for event in run_tuning(sensor.create_tuning_jobs(0, force=True)):
            sensor.apply(event)

    stopwatch("Load", write, readings[:size], results[:size])
    stopwatch("First tuning", tune)
    for row in range(size, size + FRESH_RESULTS):
        stopwatch("Reading", write, readings[row : row + 1])
        stopwatch("Result", write, results[row : row + 1])
    for row in range(REPEATS):  # vary the query, because a model caches its last prediction
        stopwatch("What-if", sensor.predict, Query(values=feed.get_values(row)))
        stopwatch(
            "Explained", sensor.predict, Query(values=feed.get_values(row + REPEATS), explain=True)
        )
    stopwatch("Warm tuning", tune)
    stopwatch("Restart", lambda: Sensor.restore(sensor.to_snapshot()).predict(Query()))
    medians = stopwatch.compute_medians()
    return medians | {"Explained ÷ what-if": medians["Explained"] / medians["What-if"]}


def main() -> None:
    options = build_configuration_parser(__doc__, list(KINDS)).parse_args()
    with threadpool_limits(1):
        rows = {
            configuration: measure_configuration(*configuration)
            for configuration in iter_configurations(options)
        }
    print_table(
        "The library: a write includes its prediction, and a first tuning its replay",
        ["Kind", "Inputs", "n", *next(iter(rows.values()))],
        [[*configuration, *row.values()] for configuration, row in rows.items()],
    )


if __name__ == "__main__":
    main()
