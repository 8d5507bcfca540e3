"""What each release stored must open, whole, in this one, and in one with another model."""

import base64
import gzip
import json
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tapcast.simulator import FURNACE, Simulation
from tests.store.make_fixtures import SPECS, STEPS, read_visible_state, stream, wait_for_tuning
from tests.support.data import ROOT
from tests.support.server import TAPCAST, Server
from tests.support.stores import create_temporary_store

pytestmark = pytest.mark.slow

DIRECTORIES = sorted(Path(__file__).with_name("fixtures").glob("format-*"))
EACH_FORMAT = pytest.mark.parametrize(
    "directory", DIRECTORIES, ids=lambda directory: directory.name
)
FIXED_PARAMETERS = ("fixed", "calibration")
OF_A_PREDICTION = ("issued_at", "source", "model_version", "status", "targets")


def read_fixture(directory, name):
    return gzip.decompress((directory / f"{name}.gz").read_bytes())


def fill(store, directory, kind, database=None):
    if kind == "redis":
        for key, dump in json.loads(read_fixture(directory, database or kind)).items():
            store.redis.client.restore(key, 0, base64.b64decode(dump))
    elif kind == "sqlite":
        Path(store.url.removeprefix("sqlite:///")).write_bytes(
            read_fixture(directory, database or kind)
        )


@contextmanager
def open_fixture(directory, kind, command=(TAPCAST,), env=None, database=None):
    with create_temporary_store("redis" if kind == "redis" else "sqlite") as store:
        fill(store, directory, kind, database)
        env = {"TAPCAST_RETENTION_DAYS": "36500", **(env or {})}
        with Server([*command, "serve", "--store", store.url], env) as server:
            for name in SPECS if kind == "export" else ():
                export = read_fixture(directory, f"export-{name}.jsonl")
                server.http.post("/v1/restore", content=export).raise_for_status()
            yield server
            # Replaying the whole log would hide a snapshot that can no longer be read.
            assert "tapcast_snapshot_repairs_total 0" in server.http.get("/metrics").text


def read_expected(directory, kind):
    return json.loads(
        read_fixture(directory, f"{'redis' if kind == 'redis' else 'sqlite'}-expected.json")
    )


def drop_added_keys(old, new):
    """`new` without the keys that have been added since."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: drop_added_keys(value, new.get(key)) for key, value in old.items()}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [drop_added_keys(*pair) for pair in zip(old, new, strict=True)]
    return new


def drop_added_scores(old, new):
    """A frozen model that is refitted scores the results since it froze, which had no score."""
    for then, now in zip(old["lab-results"]["items"], new["lab-results"]["items"], strict=True):
        if not then["predicted"]:
            now |= {"predicted": None, "scored": False}
    for index, then in enumerate(old["history"]["items"]):
        now = new["history"]["items"][index]
        if then["source"] is None and now["source"] == "replay":
            results = [item | {"predicted": None, "scored": False} for item in now["results"]]
            now |= {key: then[key] for key in OF_A_PREDICTION} | {"results": results}


def unscore_excluded_results(old):
    """Release 0.2.0 served `scored` for excluded results that an earlier model had predicted."""
    nested = (result for item in old["history"]["items"] for result in item["results"])
    for result in (*old["lab-results"]["items"], *nested):
        if "scored" in result and any(
            exclusion["from"] <= result["time"] <= exclusion["to"]
            for exclusion in old["data"]["exclusions"]
        ):
            result["scored"] = False


def assert_state_preserved(http, name, old):
    """Even after the tuning that an upgrade sets off."""
    http.get(f"/v1/sensors/{name}/prediction").raise_for_status()
    wait_for_tuning(http, [name])
    new = read_visible_state(http, name)
    unscore_excluded_results(old)
    if name == "frozen":
        drop_added_scores(old, new)
    del new["changes"]["items"][len(old["changes"]["items"]) :]  # it may have tuned since
    for part in ("data", "history", "lab-results", "changes"):
        assert drop_added_keys(old[part], new[part]) == old[part]
    recorded = http.get(f"/v1/sensors/{name}/models/{old['model']['model_version']}").json()
    assert recorded == old["model"]
    assert new["model"]["model_version"] == new["prediction"]["model_version"]
    then, now = (item["prediction"]["targets"]["si"] for item in (old, new))
    if name in FIXED_PARAMETERS:
        assert now["value"] == pytest.approx(then["value"], abs=1e-6)
    else:
        assert now["value"] == pytest.approx(then["value"], abs=then["upper"] - then["lower"])


def assert_training_continues(http, name):
    simulation, path = Simulation(FURNACE), f"/v1/sensors/{name}"
    simulation.advance(STEPS)
    sent = [result for _ in range(30) for result in stream(http, name, simulation, 1)]
    described = http.get(path).json()
    assert described["counts"]["lab_results"] == 64 + len(sent) > 64
    health = described["health"]["targets"]["si"]
    assert health["last_result_time"] == max(result["time"] for result in sent)
    explained = http.post(f"{path}/predict", json={"explain": True}).json()["targets"]["si"]
    trained_until = max(sample["time"] for sample in explained["explanation"]["samples"])
    assert (trained_until >= min(result["time"] for result in sent)) == (name != "frozen")


@EACH_FORMAT
@pytest.mark.parametrize("kind", ["sqlite", "redis", "export"])
def test_stored_sensors_load_completely_and_continue_training(directory, kind):
    with open_fixture(directory, kind) as server:
        if directory.name == "format-1":  # later formats renew a calibration's scores when it tunes
            server.http.post("/v1/sensors/calibration/tune").raise_for_status()
        for name, old in read_expected(directory, kind).items():
            assert_state_preserved(server.http, name, old)
            assert_training_continues(server.http, name)


def test_the_first_stored_database_and_export_open():
    directory = DIRECTORIES[0]
    pinned = json.loads((directory / "expected.json").read_text())
    with open_fixture(directory, "sqlite", database="tapcast.db") as server:
        for name, restored in (("fixed", False), ("tuned", False), ("tuned", True)):
            if restored:
                server.http.delete("/v1/sensors/tuned")
                server.http.post("/v1/restore", content=read_fixture(directory, "tuned.jsonl"))
            seen, old = read_visible_state(server.http, name), pinned[name]
            assert seen["data"]["counts"].items() <= old.items()
            assert len(seen["lab-results"]["items"]) == old["result records"]
            near = 1e-6 if name == "fixed" else old["upper"] - old["lower"]
            assert seen["prediction"]["targets"]["si"]["value"] == pytest.approx(
                old["value"], abs=near
            )


@pytest.fixture(scope="module")
def later_release(tmp_path_factory):
    """Today's source with other features in `auto`, one more spec key, and a renamed reason."""
    root = tmp_path_factory.mktemp("later")
    for package in ("service/tapcast", "solvers/tapcast_solvers"):
        shutil.copytree(ROOT / package, root / Path(package).name)
    for pattern, old, new in [
        ("tapcast_solvers/models/auto/features.py", "[1.0, 2.0, ", "[0.5, 1.5, 2.5, "),
        ("tapcast_solvers/kinds.py", "\nKINDS", "\nAuto.version += 1\nKINDS"),
        ("tapcast/schema/spec.py", "\n    frozen: ", '\n    colour: str = "red"\n    frozen: '),
        ("tapcast/**/*.py", '"too_few_results"', '"needs_results"'),
    ]:
        files = [file for file in root.glob(pattern) if old in file.read_text()]
        assert files, f"{old!r} is no longer in {pattern}"
        for file in files:
            file.write_text(file.read_text().replace(old, new))
    return (sys.executable, "-c", "from tapcast.cli import main; main()"), {"PYTHONPATH": str(root)}


@EACH_FORMAT
@pytest.mark.parametrize("kind", ["sqlite", "redis", "export"])
def test_a_release_with_another_model_keeps_all_data(directory, kind, later_release):
    def get_reason_codes(name):
        return {
            item["code"] for item in http.get(f"/v1/sensors/{name}/prediction").json()["reasons"]
        }

    with open_fixture(directory, kind, *later_release) as server:
        http, before = server.http, read_expected(directory, kind)
        for name, old in before.items():
            assert_state_preserved(http, name, old)
        for name in ("tuned", "frozen"):
            described = http.get(f"/v1/sensors/{name}").json()
            assert described["spec"]["colour"] == "red"
            assert described["health"]["targets"]["si"]["tuned"]
            assert described["skill"]["si"]["scored"] >= 30
            assert described["model_version"] != before[name]["model"]["model_version"]
        assert "needs_results" in get_reason_codes("tuned")
        assert "unconfirmed_model" in get_reason_codes("frozen") - get_reason_codes("tuned")
        server.kill()
        server.start()
        assert "unconfirmed_model" in get_reason_codes("frozen")
        http.post("/v1/sensors/frozen/confirm").raise_for_status()
        assert "unconfirmed_model" not in get_reason_codes("frozen")
        assert (
            read_visible_state(http, "frozen")["changes"]["items"][-1]["change"]
            == "model confirmed"
        )
        for name in SPECS:
            assert_training_continues(http, name)
