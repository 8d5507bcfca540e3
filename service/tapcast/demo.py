"""The demo: a server on a temporary store, fed over HTTP by the simulator."""

import signal
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tapcast.api.listener import open_listener
from tapcast.api.server import run_server
from tapcast.api.settings import Settings
from tapcast.client import Client
from tapcast.errors import BadInputError, TapcastError
from tapcast.schema.times import SECOND
from tapcast.simulator import FURNACE, STACK, Simulation

_FURNACE = "simulated-furnace"
_SEED = 647  # the furnace then passes its high limit within the first minute
_STEP = 2 * SECOND  # between readings
_HISTORY_STEPS = 1800  # readings loaded at the start, to train the sensors
_CHALLENGER_STEPS = 90  # final history steps sent singly, to give the challenger paired scores
_HORIZONS = ["0s", "16s", "40s"]
_EFFECTS = {"coal_rate": "up", "blast_temp": "up"}  # on silicon
_CHALLENGER = {"window": 40}
_GREETING = """\
Tapcast demo: {url}
All of its data is simulated, and runs fast: a reading every 2 s, a lab result every 12 to 16 s.
Within a minute the furnace's silicon raises an alarm, and in two its top_temp fails for a while.
The furnace's Engineer page has a challenger. Stop with Ctrl+C; nothing is kept."""


def run_demo(port: int | None) -> None:
    listener = _listen(port)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # until the server takes it over
    if hasattr(signal, "SIGHUP"):  # the terminal was closed
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    with TemporaryDirectory(prefix="tapcast-demo-") as directory:
        threading.Thread(target=_feed_simulations, args=[url], daemon=True).start()
        store = f"sqlite:///{Path(directory, 'demo.db')}"
        run_server(Settings(store=store, log_level="warning"), lambda *_: listener)


def _listen(port: int | None) -> socket.socket:
    """Bind the port before sending, so that demo data cannot reach another Tapcast service."""
    if port is None:
        with suppress(BadInputError):
            return open_listener("127.0.0.1", Settings().port)
    return open_listener("127.0.0.1", port or 0)


def _feed_simulations(url: str) -> None:
    start = int(time.time()) * SECOND - _HISTORY_STEPS * _STEP
    plants = {
        f"simulated-{plant.name}": Simulation(plant, seed=_SEED, start=start, step=_STEP)
        for plant in (FURNACE, STACK)
    }
    with Client(url) as client:
        for name, simulation in plants.items():
            client.put_sensor(
                name, _build_spec(name, simulation)
            )  # waits until the server is serving
            _send_steps(client, name, simulation, _HISTORY_STEPS - _CHALLENGER_STEPS)
        client.put_challenger(_FURNACE, _CHALLENGER)
        for _ in range(_CHALLENGER_STEPS):
            _send_steps(client, _FURNACE, plants[_FURNACE], 1)
        _send_due_steps(client, plants)
        print(_GREETING.format(url=url), flush=True)
        while True:
            time.sleep(0.2)
            _send_due_steps(client, plants)


def _build_spec(name: str, simulation: Simulation) -> dict[str, Any]:
    spec = simulation.spec
    if name != _FURNACE:
        return spec
    inputs_with_effects = {
        key: spec["inputs"][key] | {"effect": {"si": direction}}
        for key, direction in _EFFECTS.items()
    }
    spec |= {"alarms": {"on_delay": "6s"}}
    return spec | {"inputs": spec["inputs"] | inputs_with_effects, "horizon": _HORIZONS}


def _send_due_steps(client: Client, plants: dict[str, Simulation]) -> None:
    for name, simulation in plants.items():
        due = (int(time.time() * SECOND) - simulation.next_time) // _STEP + 1
        _send_steps(client, name, simulation, min(due, 2 * _HISTORY_STEPS))


def _send_steps(client: Client, name: str, simulation: Simulation, steps: int) -> None:
    readings, results = simulation.advance(steps)
    with suppress(TapcastError):  # the server is stopping, or a visitor deleted the sensor
        if results:  # first, so that the history's last reading already gets a prediction
            client.send_lab_results(name, results)
        if readings:
            client.send_readings(name, readings)
