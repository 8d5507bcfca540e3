"""The manual's commands, run against a fresh installation outside the checkout."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import openpyxl
import polars as pl
import pytest

from tapcast.connectors.config_file import read_config
from tapcast.schema.reasons import REASONS
from tapcast.simulator import FURNACE, table
from tests.support.data import ROOT, find_program, skip_or_fail
from tests.support.manual import find_code_blocks, read_page, rewrite_for_server
from tests.support.server import Server, wait_until

pytestmark = pytest.mark.slow

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The `bin` directory of a new environment that reuses this one's dependencies."""
    find_program("git")
    if not (ROOT / ".git").exists():
        skip_or_fail("this is not a git checkout")
    home = tmp_path_factory.mktemp("installed")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
    pip = [sys.executable, "-m", "pip", "--python", home / "bin" / "python"]
    subprocess.run([*pip, "install", "--quiet", "--no-deps", f"git+{ROOT.as_uri()}"], check=True)
    [packages] = home.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(str(Path(pytest.__file__).parents[1]))
    return home / "bin"


@pytest.fixture
def follow(installed, tmp_path):
    """A function that runs a page's commands against a new server, and returns their output."""
    command = [installed / "tapcast", "serve", "--store", f"sqlite:///{tmp_path}/tapcast.db"]
    with Server(command, cwd=tmp_path) as server:
        path = f"{installed}{os.pathsep}{os.environ['PATH']}"
        env = {**os.environ, "PATH": path, "TAPCAST_URL": server.url}

        def run(name):
            outputs = []
            for block in find_code_blocks(name, "sh"):
                script = ["sh", "-e", "-c", rewrite_for_server(server, block)]
                done = subprocess.run(script, capture_output=True, text=True, cwd=tmp_path, env=env)
                assert done.returncode == 0, block + done.stdout + done.stderr
                outputs.append(done.stdout)
            return outputs

        yield run


def test_quickstart_goes_from_an_export_to_a_live_prediction(follow, tmp_path):
    _, backtest, _, reading, result = follow("quickstart.md")
    assert ": better, " in backtest
    assert (tmp_path / "report.html").stat().st_size > 10_000
    assert json.loads(reading)["rejected"] == []
    assert 0 < json.loads(reading)["prediction"]["targets"]["si"]["value"] < 2
    assert json.loads(result)["accepted"] == 1


def test_guide_goes_from_a_workbook_to_a_sensor_that_its_connector_fits(
    follow, installed, tmp_path, monkeypatch
):
    spec, reading, notify, writing = find_code_blocks("closed-loop.md", "toml")
    (tmp_path / "bf1.toml").write_text(spec)
    _, first, second, loaded, alarms = follow("closed-loop.md")
    assert ": better, " in first and ": better, " in second
    assert "yard_temp" in (tmp_path / "report.html").read_text("utf-8")
    flat = json.loads(loaded.splitlines()[-1])
    assert flat["status"] == "bad" and 0 < flat["si_value"] < 2
    assert "alarms" in json.loads(alarms)

    monkeypatch.setenv("LIMS_PASSWORD", "hunter2")
    (tmp_path / "plant.toml").write_text(reading + writing)
    [plant] = read_config(tmp_path / "plant.toml").opcua
    assert list(plant.read) == tomllib.loads(spec)["inputs"]
    assert set(plant.write["bf1"]) - set(flat) == {"heartbeat"}

    (tmp_path / "service.toml").write_text(notify)
    serve = [installed / "tapcast", "serve", "--store", "sqlite:///other.db"]
    with Server([*serve, "--config", "service.toml"], cwd=tmp_path) as server:
        assert "tapcast_notices_waiting{" in server.http.get("/metrics").text


def test_commands_on_models_and_files_run(follow, tmp_path):
    history = table(FURNACE, 480)
    history.write_csv(tmp_path / "history.csv")
    history = history.rename({"si": "SI"})
    history.write_csv(tmp_path / "furnace.csv")
    process, lab = history.drop("SI"), history.select("time", "SI").drop_nulls()
    lab.write_csv(tmp_path / "lims.csv")
    long = process.unpivot(index="time", variable_name="Tag", value_name="Value")
    long.with_columns(Quality=pl.lit("Good")).write_csv(tmp_path / "historian.csv")
    workbook = openpyxl.Workbook(write_only=True)
    process[:240].write_csv(tmp_path / "jan.csv")
    process[240:].write_csv(tmp_path / "feb.csv")
    process.select("time", "oxygen").write_csv(tmp_path / "gas.csv")
    sheets = {"Process": process, "Lab": lab, "Iron": lab, "Slag": lab.select("time", CaO=40)}
    sheets |= {"Blast": process[:, :3], "Top": process.select("time", "top_temp")}
    for name, frame in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in (frame.columns, *frame.rows()):
            sheet.append(row)
    workbook.save(tmp_path / "plant.xlsx")
    assert all("repeat the last result" in out for out in follow("models.md") + follow("files.md"))


def test_installed_demo_serves_its_pages(installed, tmp_path):
    where = [installed / "python", "-c", "import tapcast; print(tapcast.__file__)"]
    assert subprocess.check_output(where, text=True, cwd=tmp_path).startswith(str(installed.parent))
    with Server([installed / "tapcast", "demo"], cwd=tmp_path) as demo:
        wait_until(lambda: demo.url in demo.log, "the demo's address")
        html = demo.http.get("/sensors/simulated-furnace").text
        files = re.findall(r'"\.\.(/static/[^"]+)"', html)
        assert len(files) > 3
        assert all(demo.http.get(path).is_success for path in ("/", "/docs", *files))
        prediction = demo.http.get("/v1/sensors/simulated-furnace/prediction").json()
        assert prediction["targets"]["si"]["value"] > 0


def test_scikit_learn_example_runs(capsys):
    exec(find_code_blocks("scikit-learn.md", "python")[0], {})
    assert "penalty" in capsys.readouterr().out


def test_every_reason_is_explained():
    listed = re.findall(r"^\| `(\w+)` \| (bad|uncertain) ", read_page("trust.md"), re.MULTILINE)
    assert sorted(listed) == sorted((code, row.status) for code, row in REASONS.items())


def test_the_readme_lists_every_page():
    manual = PAGES[0].read_text("utf-8").partition("## Manual")[2]
    assert [path.name for path in PAGES[1:] if f"{path.name})" not in manual] == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_resolve(path):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text("utf-8")):
        target = path.parent / file if file else path
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
