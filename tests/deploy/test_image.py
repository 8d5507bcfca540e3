"""The Dockerfile's own commands, in a scratch folder that stands for the image. Needs PyPI."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.data import ROOT
from tests.support.programs import capture_output, connect_when_ready, run_in_background
from tests.support.server import find_free_port

pytestmark = pytest.mark.slow


def parse_stages(root):
    """Each stage's instructions, with the image's folders moved under `root`."""
    text = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
    text = re.sub(r"(/opt/tapcast|/data)\b", rf"{root}\1", text)
    return [re.findall(r"^([A-Z]+) (.*)", stage, re.MULTILINE) for stage in text.split("FROM ")[1:]]


def build(instructions, directory):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    # pip reads this variable as the value of --compile, so 0 skips the slowest step.
    env = {**os.environ, "PATH": path, "PIP_NO_COMPILE": "0"}
    directory.mkdir()
    for word, rest in instructions:
        if word == "COPY":
            *sources, destination = rest.split()
            for source in sources:
                copy = shutil.copytree if (ROOT / source).is_dir() else shutil.copy
                copy(ROOT / source, directory / destination)
        elif word == "RUN":
            capture_output("sh", "-c", rest, cwd=directory, env=env)
    shutil.rmtree(directory)


def format_pin(name, version):
    return f"{re.sub(r'[-_.]+', '-', name).lower()}=={version}"


@pytest.mark.timeout(900)
def test_the_images_commands_install_a_healthy_service(tmp_path):
    building, final = parse_stages(tmp_path)
    build(building, tmp_path / "src")
    directories = tmp_path.glob("opt/tapcast/lib/*/site-packages/*.dist-info")
    installed = {format_pin(*directory.stem.split("-")) for directory in directories}
    pinned = (ROOT / "deploy" / "constraints.txt").read_text().split()
    assert [entry.partition("=")[0] for entry in installed - set(pinned)] == ["tapcast"]

    final = dict(final)
    assert int(final["USER"]) > 0
    (tmp_path / "data").mkdir()
    env = dict(pair.split("=") for pair in final["ENV"].replace("$PATH", os.defpath).split())
    env["TAPCAST_PORT"] = str(find_free_port())
    start = json.loads(final["ENTRYPOINT"]) + json.loads(final["CMD"])
    check = json.loads(final["HEALTHCHECK"].partition("CMD")[2])
    clean = {"env": env, "cwd": tmp_path}

    with_no_token = subprocess.run(start, capture_output=True, text=True, timeout=120, **clean)
    assert (with_no_token.returncode, "TAPCAST_ADMIN_TOKEN" in with_no_token.stderr) == (2, True)
    assert subprocess.run(check, capture_output=True, **clean).returncode == 1

    env |= {"TAPCAST_ADMIN_TOKEN": "to-rule", "TAPCAST_HOST": "127.0.0.1"}
    with (
        run_in_background(shutil.which(start[0], path=env["PATH"]), *start[1:], **clean) as process,
        connect_when_ready(env["TAPCAST_PORT"], "/readyz") as http,
    ):
        assert subprocess.run(check, **clean).returncode == 0
        http.auth = ("", "to-rule")
        files = re.findall(r'"\.\.(/static/[^"]+)"', http.get("/sensors/bf1").text)
        assert len(files) > 3
        assert all(http.get(file).is_success for file in files)
    assert process.returncode == 0
    assert (tmp_path / "data" / "tapcast.db").exists()
