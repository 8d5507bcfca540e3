"""The audit record's size, a full store, and what a sensor out of memory shows."""

import pytest

from tapcast.audit.records import scan_rows
from tapcast.schema.spec import parse_spec
from tapcast.schema.times import DAY, HOUR, MINUTE, format_time, parse_time
from tapcast.simulator import FURNACE, Simulation
from tests.support.faults import traffic
from tests.support.faults.soak import measure_stored_bytes
from tests.support.runtime import START, make_rows, start_runtime
from tests.support.server import start_server, wait_until
from tests.support.stores import create_temporary_store


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_a_prediction_costs_under_100_bytes(kind):
    """All of the record is counted, with the lab results, scores and models of that time."""
    simulation, now = Simulation(FURNACE), [0]
    with (
        create_temporary_store(kind) as store,
        start_runtime(store.url, clock=lambda: now[0]) as runtime,
    ):

        def send_live_steps(steps):
            for step in range(steps):
                readings, results = simulation.advance(1)
                now[0] = parse_time(readings[-1]["time"]) + step * 7919 % 900_000
                issued.append(runtime.feed(readings).prediction.targets["si"].value)
                runtime.write_items("bf1", results, lab=True)
            runtime.retention.run_sweep()
            return measure_stored_bytes(store)[1]

        runtime.put_spec("bf1", parse_spec(traffic.build_spec()))
        issued = []
        early, late = send_live_steps(300), send_live_steps(1200)
        assert len(set(issued)) > 1200
        records = runtime.read_records("bf1", "prediction", limit=10_000).records
        assert [item.body["targets"]["si"]["value"] for item in records] == issued
        assert (late - early) / 1200 < 100


@pytest.mark.slow
def test_records_are_compacted_automatically():
    with create_temporary_store("sqlite") as store, start_runtime(store.url) as runtime:
        runtime.create()
        for first in (0, 400):
            runtime.feed(make_rows(first, first + 400))
            wait_until(lambda: measure_stored_bytes(store)[1] < 50_000, "packing", 20)
        assert sum(map(len, scan_rows(runtime.store, "bf1", "result"))) == 800


@pytest.mark.slow
def test_a_shorter_retention_frees_a_full_redis(tmp_path):
    (config := tmp_path / "sensors.toml").write_text('[new]\ninputs = ["a"]\ntargets = ["y"]\n')
    with create_temporary_store("redis") as store:
        with start_runtime(store.url, clock=lambda: START + 30 * DAY) as runtime:
            runtime.retention.close()  # so that they stay loose, as 0.1.0 left them
            runtime.create()
            runtime.feed(make_rows(0, 10_000))
        store.redis.client.hset("tapcast:{catalog}:about", "format", 1)
        used = store.redis.client.info("memory")["used_memory"]
        store.redis.client.config_set("maxmemory", used - measure_stored_bytes(store)[1] // 4)
        env = {"TAPCAST_RETENTION_DAYS": "30"}
        with start_server(store.url, env=env, args=["--config", config]) as server:
            results = f"{traffic.SENSOR}/lab-results"
            wait_until(lambda: not traffic.get_json(server, results)["items"], "expiry", 30)
            assert (
                traffic.deliver_write(server, ("/readings", make_rows(10_000, 10_001)))["accepted"]
                == 1
            )
            assert server.http.get("/v1/sensors/new").is_success


@pytest.mark.slow
def test_unloaded_sensor_becomes_stale_on_time():
    now, inputs = [START + 29 * MINUTE], {name: {"max_age": "3h"} for name in "ab"}
    with (
        create_temporary_store("sqlite") as store,
        start_runtime(store.url, clock=lambda: now[0], idle_seconds=0.01) as runtime,
    ):
        runtime.create(inputs=inputs)
        runtime.feed(make_rows(0, 30))
        wait_until(lambda: runtime.get_metric("resident_sensors") == 0, "the sensor to leave")
        for passing, stale in ((0, False), (3 * HOUR - MINUTE, False), (2 * MINUTE, True)):
            now[0] += passing
            (view,) = runtime.list_views()
            assert (view.prediction.status == "bad") == stale, format_time(now[0])
            assert runtime.get_metric("resident_sensors") == 0
