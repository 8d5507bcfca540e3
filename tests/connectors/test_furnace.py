"""Real furnace data from OPC UA and PostgreSQL to a sensor and back, while each program is killed.

The data is moved in time, so that its last reading is of this minute.
"""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from tests.support.data import require_real_data
from tests.support.plant import Connector
from tests.support.server import wait_until

HOURS = 240
SHANGHAI = ZoneInfo("Asia/Shanghai")
QUERY = "select sample_no as id, sampled_at as time, si from assays where updated_at >= :since"


class Furnace:
    """Replays real furnace data, one row per hour."""

    def __init__(self, opcua, postgres):
        readings = pl.read_csv(require_real_data("cases/furnace-2023.csv"), try_parse_dates=True)[
            :HOURS
        ]
        results = pl.read_csv(require_real_data("cases/furnace-2023-lab.csv"), try_parse_dates=True)
        shift = datetime.now(UTC).replace(microsecond=0) - readings["time"][-1].replace(tzinfo=UTC)
        self.tags = readings.columns[1:]
        self.readings = [
            {"time": row.pop("time").replace(tzinfo=UTC) + shift, "values": row}
            for row in readings.drop_nulls().to_dicts()
        ]
        available_results = results.filter(
            pl.col("time") <= readings["time"][-1] - timedelta(hours=1)
        )
        self.results = [
            {"id": number, "time": time.replace(tzinfo=UTC) + shift, "values": {"SI": si}}
            for number, (time, si) in enumerate(available_results.rows())
        ]
        self._opcua, self._postgres, self._played, self.assayed = opcua, postgres, 0, 0
        opcua.add(*(f"BF1.{tag}" for tag in self.tags), history=100_000)
        postgres(
            "create table assays (sample_no int, sampled_at timestamp, si numeric, "
            "updated_at timestamptz default now())"
        )

    def measure(self, count):
        values = [
            [f"BF1.{tag}", value, row["time"].timestamp() * 1000]
            for row in self.readings[self._played : self._played + count]
            for tag, value in row["values"].items()
        ]
        self._opcua("set", values)
        self._played += count

    def insert_lab_results(self):
        until = self.readings[: self._played][-1]["time"]
        due = [item for item in self.results[self.assayed :] if item["time"] <= until]
        local = [item["time"].astimezone(SHANGHAI).replace(tzinfo=None) for item in due]
        rows = [(item["id"], at, item["values"]["SI"]) for item, at in zip(due, local, strict=True)]
        self._postgres("insert into assays values (%s, %s, %s)", rows)
        self.assayed += len(due)

    def run(self, count):
        self.measure(count)
        self.insert_lab_results()


def list_stored_results(client, name):
    fields = ("id", "time", "value", "withdrawn")
    return [[item[field] for field in fields] for item in client.lab_results(name)]


@pytest.mark.slow
def test_furnace_data_arrives_exactly_once_despite_process_kills(
    opcua, postgres, service, client, tmp_path
):
    furnace = Furnace(opcua, postgres)
    # Fixed parameters, since a tuning run ends at a moment of its own.
    model = {"kind": "global", "penalty": 10.0, "sigma2": 2.0}
    spec = {"inputs": furnace.tags, "targets": ["SI"], "lab_delay": "1h", "model": model}
    client.put_sensor("bf1", spec)
    server = {
        "endpoint": opcua.endpoint,
        "security": "none",
        "renew": "30d",  # hourly means, played fast, must not be sent again as of now
        "read": {tag: f"ns=2;s=BF1.{tag}" for tag in furnace.tags},
        "write": {"bf1": opcua.add_outputs("Out", SI_value="Double", SI_upper="Double")},
    }
    lims = {
        "url": postgres.url,
        "password": postgres.PASSWORD,
        "sensor": "bf1",
        "timezone": "Asia/Shanghai",
        "query": QUERY,
        "every": "200ms",
    }

    lims_part = f"{postgres.url.replace('lims@', '')} for bf1"

    def has(hours):
        latest = furnace.readings[hours - 1]["time"]
        times = [item["time"] for item in client.sensor("bf1")["health"]["inputs"].values()]
        return all(times) and min(map(datetime.fromisoformat, times)) >= latest

    def has_all_results():
        return len(list_stored_results(client, "bf1")) >= furnace.assayed

    furnace.run(1)
    with Connector(tmp_path, service.url, opcua=[server], sql=[lims]) as connector:
        wait_until(lambda: has(1), "the first reading")
        furnace.run(59)
        wait_until(lambda: has(60) and has_all_results(), "the readings and results")

        furnace.run(20)  # each kill comes with data on its way
        service.kill()
        furnace.run(20)
        connector.wait_for_log("no prediction, so the quality is bad")
        wait_until(lambda: connector.get_metric("spool_bytes"), "the spool")
        connector.kill()
        furnace.run(20)
        connector.start()
        service.start()
        wait_until(lambda: has(120) and has_all_results(), "the spool and the history")

        furnace.run(20)
        postgres.kill()
        furnace.measure(20)
        wait_until(lambda: has(160), "readings with no LIMS")
        wait_until(lambda: connector.get_metric("up", part=lims_part) == 0, "a poll to fail")
        postgres.start()
        furnace.insert_lab_results()
        wait_until(has_all_results, "the results")

        furnace.measure(20)
        opcua.kill()
        opcua.start()
        furnace.measure(HOURS - 180)
        wait_until(lambda: has(HOURS), "the history")
        furnace.insert_lab_results()
        wait_until(has_all_results, "the last results")

        unfed = {"inputs": {tag: {"tag": f"no {tag}"} for tag in furnace.tags}}
        client.put_sensor("twin", spec | unfed)
        client.send_readings("twin", furnace.readings)
        client.send_lab_results("twin", furnace.results)
        # A sensor's step and scaling depend on when results came. A new kind sets them afresh.
        spec["model"] = model | {"kind": "local"}
        client.put_sensor("bf1", spec)
        client.put_sensor("twin", spec | unfed)
        twin = client.flat_prediction("twin")
        assert list_stored_results(client, "bf1") == list_stored_results(client, "twin")
        assert len(list_stored_results(client, "bf1")) == len(furnace.results) > 100
        assert client.sensor("bf1")["counts"]["readings"] == HOURS
        expected = pytest.approx([twin["SI_value"], twin["SI_upper"], twin["quality"]], rel=1e-6)
        assert client.flat_prediction("bf1")["SI_value"] == pytest.approx(twin["SI_value"], 1e-6)

        def read_outputs():
            return [opcua("get", f"Out.{key}") for key in ("SI_value", "SI_upper", "quality")]

        wait_until(lambda: read_outputs() == expected, "the prediction on the server")
        assert opcua("writes", "Out.")[0][:2] == ["Out.quality", 0]
        assert connector.get_metric("values_backfilled_total") >= 20 * len(furnace.tags)
        assert connector.get_metric("rejected_total") == 0
