"""`tapcast load` against a real server. The histories are simulated."""

import csv
import json
import shutil
from datetime import datetime, timedelta

import numpy as np
import pytest

from tapcast.cli.loading import load_history
from tapcast.client import Client
from tapcast.errors import BadInputError
from tapcast.tables.options import FileOptions
from tests.support.server import run_tapcast, start_server
from tests.support.tables import FAULTS, write_file

pytestmark = pytest.mark.slow

FIXED = {"model": {"kind": "local", "penalty": 10, "sigma2": 4, "lags": 0}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with start_server(f"sqlite:///{tmp_path_factory.mktemp('store')}/tapcast.db") as server:
        yield server


@pytest.fixture
def client(server):
    with Client(server.url) as client:
        yield client


def write_simulated_file(directory, rows, every=1, start=datetime(2020, 1, 1), seed=0):
    """Write a reading per minute and a result per `every` rows; no times if `start` is None."""
    lines = ["time,a,b,si" if start else "a,b,si"]
    for row, (a, b) in enumerate(np.random.default_rng(seed).normal(size=(rows, 2))):
        time = f"{start + timedelta(minutes=row)}," if start else ""
        lines.append(
            f"{time}{a:.4f},{b:.4f},{round(np.sin(a) + b / 2, 4) if row % every == 0 else ''}"
        )
    return write_file(directory, "\n".join(lines))


def build_options(path, **option_values):
    spec = write_file(path.parent, json.dumps(FIXED), "spec.json")
    return FileOptions(
        path, **{"targets": ("si",), "timezone": "UTC", "spec": spec, **option_values}
    )


def get_counts(client, name):
    stored_counts = client.sensor(name)["counts"]
    return stored_counts["readings"], stored_counts["lab_results"]


def test_command_creates_the_sensor(server, client, tmp_path):
    path = write_simulated_file(tmp_path, 60, every=2)
    arguments = ["load", "new", path, "--target", "si", "--url", server.url, "--lab-delay", "5min"]
    refused = run_tapcast(*arguments)
    assert (refused.returncode, "--timezone" in refused.stderr) == (2, True)
    done = run_tapcast(*arguments, "--timezone", "Asia/Shanghai")
    assert "60 readings and 30 lab results to new: 90 new" in done.stdout, done.stderr
    sensor = client.sensor("new")
    assert (sensor["spec"]["lab_delay"], sensor["spec"]["timezone"]) == ("5min", "Asia/Shanghai")
    assert sensor["health"]["last_reading_time"] == "2019-12-31T16:59:00Z"


def test_interrupted_load_is_finished_by_running_it_again(client, tmp_path, capsys):
    class Interrupted(Client):
        def send_readings(self, name, items):
            super().send_readings(name, items)
            raise KeyboardInterrupt

    options = build_options(write_simulated_file(tmp_path, 30_000, every=100))
    with Interrupted(client.url) as interrupted, pytest.raises(KeyboardInterrupt):
        load_history(interrupted, "long", options)
    assert 0 < get_counts(client, "long")[0] < 30_000
    load_history(client, "long", options)
    assert get_counts(client, "long") == (30_000, 300)
    before, _ = client.predict("long", {"a": 0.5}), capsys.readouterr()
    load_history(client, "long", options)
    output = capsys.readouterr().out
    assert "0 new, 0 corrected" in output
    assert "Rejected" not in output
    assert get_counts(client, "long") == (30_000, 300)
    assert client.predict("long", {"a": 0.5}) == before


def test_load_agrees_with_the_backtest_of_a_lab_table(client, tmp_path):
    path = write_simulated_file(tmp_path, 120)
    with path.open() as file:
        rows = list(csv.DictReader(file))
    # Two pairs share a time. With so few results the scaling follows each, as after a load.
    assays = [f"{row['time'][:-2]}30,{row['si']}" for row in rows[:7] + rows[:-1:6] + rows[-1:]]
    lab = write_file(tmp_path, "\n".join(["sampled,si", *assays[:-1]]), "lab.csv")
    options = build_options(path, lab=lab)
    load_history(client, "agrees", options)
    assert get_counts(client, "agrees") == (120, len(assays) - 1)

    write_file(tmp_path, "\n".join(["sampled,si", *assays]), "lab.csv")
    out = tmp_path / "out.csv"
    run_tapcast(
        "backtest", path, "--lab", lab, "--target", "si", "--spec", options.spec, "--out", out,
        check=True,
    )  # fmt: skip
    with out.open(encoding="utf-8-sig") as file:
        expected = float(list(csv.DictReader(file))[-1]["predicted"])
    assert client.predict("agrees", {})["targets"]["si"]["value"] == pytest.approx(
        expected, abs=1e-6
    )


def test_existing_sensor_names_the_columns_and_keeps_its_spec(client, tmp_path):
    inputs = {"A": {}, "blast": {"tag": "b"}, "live_only": {}}
    client.put_sensor("old", {"inputs": inputs, "targets": ["Si"], "timezone": "UTC", **FIXED})
    spec = client.sensor("old")["spec"]
    load_history(
        client, "old", FileOptions(write_file(tmp_path, "time,a,b,c\n2020-01-01,1.5,Bad,7\n"))
    )
    load_history(client, "old", FileOptions(write_file(tmp_path, "time,si\n2020-01-01,0.4\n")))
    sensor = client.sensor("old")
    assert (sensor["spec"], get_counts(client, "old")) == (spec, (1, 1))
    assert sensor["health"]["inputs"]["A"]["value"] == 1.5
    with pytest.raises(BadInputError, match="old has no target 'c'"):
        path = write_file(tmp_path, "time,a,c\n2020-01-01,1.5,7\n")
        load_history(client, "old", FileOptions(path, targets=("c",)))


def test_second_file_with_no_times_does_not_overwrite_the_first(client, tmp_path):
    for _ in range(2):
        load_history(client, "rows", build_options(write_simulated_file(tmp_path, 40, start=None)))
    other = write_simulated_file(tmp_path, 50, start=None, seed=1)
    with pytest.raises(BadInputError, match="--shift 40 --lab-shift 40"):
        load_history(client, "rows", build_options(other))
    load_history(client, "rows", build_options(other, shift="40", lab_shift="40"))
    assert get_counts(client, "rows") == (90, 90)


def test_rejections_are_reported(client, tmp_path, capsys):
    text = "time,a,si\n2020-01-01,1.5,0.4\n2190-01-01,2.5,\n"
    load_history(client, "mixed", build_options(write_file(tmp_path, text)))
    assert "Rejected 1 (future); the first is 2190-01-01" in capsys.readouterr().out
    with pytest.raises(BadInputError, match="nothing was stored"):
        load_history(
            client,
            "late",
            build_options(write_simulated_file(tmp_path, 5, start=datetime(2190, 1, 1))),
        )


def test_reloading_forward_filled_column_creates_no_duplicates(client, tmp_path, capsys):
    path = shutil.copy(FAULTS / "held_lab.csv", tmp_path / "log.csv")
    load_history(client, "held", build_options(path, targets="lime"))
    assert get_counts(client, "held") == (600, 38)
    load_history(client, "all", build_options(path, targets="lime", every_value="lime"))
    assert client.sensor("all")["spec"]["targets"]["lime"]["every_value"] is True
    load_history(client, "all", FileOptions(path))
    assert "600 lab results to all: 0 new, 0 corrected" in capsys.readouterr().out
    assert get_counts(client, "all") == (600, 600)
    client.put_sensor("all", client.sensor("all")["spec"] | {"targets": ["lime"]})
    load_history(client, "all", FileOptions(path))
    assert "38 lab results to all: 0 new, 0 corrected" in capsys.readouterr().out


def test_file_read_at_other_times_is_not_stored_twice(client, tmp_path):
    path = write_simulated_file(tmp_path, 200, every=2)
    load_history(client, "moved", build_options(path))
    with pytest.raises(BadInputError, match=r"already holds the si results .* 60 min earlier"):
        load_history(client, "moved", build_options(path, timezone="Etc/GMT+1"))
    readings = "\n".join(line.rpartition(",")[0] for line in path.read_text().splitlines())
    with pytest.raises(BadInputError, match=r"already holds the readings .* 60 min later"):
        load_history(
            client, "moved", FileOptions(write_file(tmp_path, readings), timezone="Etc/GMT-1")
        )
    assert get_counts(client, "moved") == (200, 100)
    load_history(client, "numbered", build_options(write_simulated_file(tmp_path, 40, start=None)))
    with pytest.raises(BadInputError, match="but with no times"):
        load_history(client, "numbered", build_options(write_simulated_file(tmp_path, 40)))


def test_missing_zone_is_named_with_whatever_else_is_needed(client, tmp_path):
    path = write_file(tmp_path, "time,a,si\n01/02/2020,1.5,0.4\n")
    with pytest.raises(BadInputError, match=r"--date-order.*--timezone"):
        load_history(client, "vague", build_options(path, timezone=None))


def test_results_stamped_when_reported_load_again(client, tmp_path, capsys):
    targets = {"si": {"stamped": "reported", "lab_delay": "10min"}}
    client.put_sensor("tag", {"inputs": ["a", "b"], "targets": targets, "timezone": "UTC", **FIXED})
    for _ in range(2):
        load_history(client, "tag", FileOptions(write_simulated_file(tmp_path, 200, every=2)))
    assert "0 new, 0 corrected, 300 already there" in capsys.readouterr().out
