"""Simulated traffic for one sensor, and checks of the resulting state."""

import itertools
import time
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import pytest
from fastapi.testclient import TestClient

from tapcast.api.app import create_app
from tapcast.api.settings import Settings
from tapcast.simulator import FURNACE, Simulation
from tests.support.server import wait_until
from tests.support.stores import create_temporary_store

SENSOR = "/v1/sensors/bf1"
FIXED = {"kind": "local", "penalty": 10, "sigma2": 60}
TUNED = {"kind": "auto"}


def build_spec(model=FIXED):
    return {**Simulation(FURNACE).spec, "window": 80, "model": model}


def generate_writes(history=90):
    """Yield (path, items) forever: some history, then live readings, results and a few corrections.

    Each sampled time ends a batch, so its result is scored live. Many unscored results, as in a
    longer history, are scored in the background, and the intervals depend on when that lands.
    """
    simulation = Simulation(FURNACE)
    for steps in itertools.chain([history], itertools.cycle([1, 2, 3])):
        readings, results = simulation.advance(steps)
        yield "/readings", readings
        if results:
            yield "/lab-results", results
            if int(results[0]["id"]) % 7 == 0:
                yield "/lab-results", [{**results[0], "values": {"si": 0.5}}]


def create_sensor(server, model=FIXED, sensor=SENSOR):
    server.http.put(sensor, json=build_spec(model)).raise_for_status()


def send_write(server, write, sensor=SENSOR):
    return server.http.post(sensor + write[0], json=write[1])


def deliver_write(server, write, sensor=SENSOR):
    """Retry `write` until it is acknowledged, as a gateway does. Return the response JSON."""
    deadline = time.monotonic() + 120
    while True:
        try:
            response = send_write(server, write, sensor)
            if response.status_code != 503:
                assert response.status_code == 200, response.text
                assert not response.json()["rejected"], response.text
                return response.json()
        except httpx.TransportError:
            pass
        assert time.monotonic() < deadline, "a write was never acknowledged"
        time.sleep(0.02)


def feed_writes(server, traffic, count, sensor=SENSOR):
    sent = list(itertools.islice(traffic, count))
    for write in sent:
        deliver_write(server, write, sensor)
    return sent


def get_json(server, path):
    return server.http.get(path).raise_for_status().json()


def get_metric(server, name):
    lines = server.http.get("/metrics").text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(name))


def wait_until_tuned(server, sensor=SENSOR):
    wait_until(lambda: not get_json(server, sensor)["tuning"], "tuning to end", 300)


def read_state(server, sensor=SENSOR):
    """Return the counts, the latest prediction and some what-ifs, as one flat mapping."""
    other_readings = Simulation(FURNACE, seed=99).advance(4)[0]
    queries = [{"values": reading["values"]} for reading in other_readings]
    predictions = [
        get_json(server, f"{sensor}/prediction"),
        *server.http.post(f"{sensor}/predict", json=queries).raise_for_status().json(),
    ]
    state = {"time": predictions[0]["time"], **get_json(server, sensor)["counts"]}
    for number, prediction in enumerate(predictions):
        for field in ("value", "lower", "upper"):
            state[f"{field} {number}"] = prediction["targets"]["si"][field]
    assert state["value 1"] is not None, predictions[1]
    return state


def assert_same(actual, expected):
    # A millionth of the simulated target's spread.
    assert actual == pytest.approx(expected, abs=1e-7), f"{actual}\nis not\n{expected}"


@contextmanager
def serve_in_process():
    with (
        create_temporary_store("sqlite") as store,
        TestClient(create_app(Settings(store=store.url)), "http://127.0.0.1") as http,
    ):
        yield SimpleNamespace(http=http)


def compute_fault_free_state(sent):
    """Return the state of a service that received each write in `sent` once, with no faults."""
    with serve_in_process() as server:
        create_sensor(server)
        feed_writes(server, sent, len(sent))
        assert not get_json(server, SENSOR)["tuning"]
        assert not get_metric(server, "tapcast_tuning_runs_total")
        return read_state(server)


def assert_all_stored(server, sent):
    """Assert that resending every write in `sent` stores only duplicates."""
    for write in sent:
        receipt = deliver_write(server, write)
        assert receipt["duplicates"] == len(write[1]), f"lost: {write}"
