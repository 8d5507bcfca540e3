"""`tapcast connect` under load: node-opcua to a sensor and back, with signed, encrypted messages.

While many tags change, one more input is stepped. The delay runs from that step on the server
until the server holds a value that shows it.
"""

import argparse
import json
import random
import shutil
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from benchmarks.serving import start_service
from tapcast.client import Client
from tests.support.plant import Connector, OpcUaServer
from tests.support.server import wait_until

TAGS_PER_SENSOR = 50
PERIOD_MS = 200  # between changes of each tag


def create_sensors(client: Client, tags: list[str]) -> None:
    """Create sensors trained on y = 10 × step, so that a change of `step` shows in `y`."""
    rng, now = random.Random(0), time.time()
    for at in range(0, len(tags), TAGS_PER_SENSOR):
        name, inputs = f"s{at // TAGS_PER_SENSOR}", tags[at : at + TAGS_PER_SENSOR]
        model = {"kind": "global", "kernel": "linear", "penalty": 100.0, "sigma2": 1.0, "lags": 0}
        spec = {"inputs": ["step", *inputs], "targets": ["y"], "lab_delay": "0s", "model": model}
        client.put_sensor(name, spec)
        rows = []
        for minute in range(1000, 0, -1):
            values = {tag: rng.random() for tag in ("step", *inputs)}
            values["y"] = 10 * values["step"] + rng.gauss(0, 0.1)
            stamp = time.strftime("%FT%TZ", time.gmtime(now - 60 * minute))
            rows.append({"time": stamp, "values": values})
        client.send_readings(name, rows)
        wait_until(lambda name=name: not client.sensor(name)["tuning"], "tuning", 600)


def configure_mutual_trust(connector: Connector, opcua: OpcUaServer) -> None:
    connector.check()
    [rejected_certificate] = connector.state.glob("pki/rejected/*")
    shutil.move(rejected_certificate, connector.state / "pki" / "trusted")
    opcua.add_trusted_certificate(connector.state / "pki" / "own" / "tapcast-connect.der")


def measure_step_delays(opcua: OpcUaServer, seconds: float) -> list[float]:
    delays, rng, end = [], random.Random(0), time.monotonic() + seconds
    while time.monotonic() < end:
        high, started = len(delays) % 2 == 0, time.time()
        opcua("set", [["step", 0.9 if high else 0.1, 1000 * started]])
        wait_until(lambda high=high: (opcua("get", "out.y_value") > 5) == high, "the step")
        delays.append(time.time() - started)
        time.sleep(rng.random() / 2)
    return delays


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, default=2000, help="values a second")
    parser.add_argument("--seconds", type=float, default=60)
    options = parser.parse_args()
    tags = [f"t{number}" for number in range(options.rate * PERIOD_MS // 1000)]
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        opcua, server = map(stack.enter_context, (OpcUaServer(directory), start_service("sqlite")))
        create_sensors(stack.enter_context(Client(server.url)), tags)
        opcua.add("step", *tags, value=0.1)
        table = {
            "endpoint": opcua.endpoint,
            "read": {tag: f"ns=2;s={tag}" for tag in ("step", *tags)},
            "write": {"s0": opcua.add_outputs("out", y_value="Double")},
        }
        connector = Connector(directory, server.url, opcua=[table])
        configure_mutual_trust(connector, opcua)
        stack.enter_context(connector)
        wait_until(lambda: opcua("get", "out.y_value") is not None, "a first value")
        processes = [psutil.Process(component.process.pid) for component in (connector, server)]

        def get_cpu_seconds() -> list[float]:
            return [sum(process.cpu_times()[:2]) for process in processes]

        before, sent, started = (
            get_cpu_seconds(),
            connector.get_metric("values_sent_total"),
            time.monotonic(),
        )
        opcua("tick", [tags, PERIOD_MS])
        delays = measure_step_delays(opcua, options.seconds)
        generated_count, elapsed = opcua("tick", [[], 0]), time.monotonic() - started
        lag = connector.get_metric("spool_age_seconds")
        time.sleep(1)
        wait_until(lambda: not connector.get_metric("spool_bytes"), "the spool to empty")
        micros = [
            1e6 * (after - start) / generated_count
            for start, after in zip(before, get_cpu_seconds(), strict=True)
        ]
        figures = {
            "values a second": round(generated_count / elapsed),
            "values made": generated_count,
            "values delivered, with steps and renewals": connector.get_metric("values_sent_total")
            - sent,
            "spool's age at the end, s": round(lag, 2),
            "steps": len(delays),
            "median delay, s": round(statistics.median(delays), 2),
            "longest delay, s": round(max(delays), 2),
            "connector's processor time a value, µs": round(micros[0]),
            "service's processor time a value, µs": round(micros[1]),
            "connector's memory, MB": processes[0].memory_info().rss >> 20,
        }
        print(json.dumps(figures, indent=1, ensure_ascii=False))


if __name__ == "__main__":
    main()
