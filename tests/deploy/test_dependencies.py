"""What is imported is declared. Tapcast runs at the declared floors. Needs PyPI."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest

from tests.support.data import ROOT
from tests.support.programs import capture_output

pytestmark = pytest.mark.slow

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
TOOLS = ("test", "lint", "benchmarks")  # extras that users do not install


def normalize_package_name(requirement):
    return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


def iter_imported_packages():
    for file in (*ROOT.glob("service/**/*.py"), *ROOT.glob("solvers/**/*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_every_imported_package_is_declared():
    extras = (
        entry for name, entry in PROJECT["optional-dependencies"].items() if name not in TOOLS
    )
    declared = {
        normalize_package_name(entry)
        for group in (PROJECT["dependencies"], *extras)
        for entry in group
    }
    outside = set(iter_imported_packages()) - {
        *sys.stdlib_module_names,
        "tapcast",
        "tapcast_solvers",
    }
    providers = packages_distributions()
    assert len(outside) > 15
    assert [
        name
        for name in outside
        if not declared & set(map(normalize_package_name, providers.get(name, [name])))
    ] == []


def test_every_dependency_has_a_minimum_version():
    assert [entry for entry in PROJECT["dependencies"] if ">=" not in entry] == []


def test_tapcast_serves_at_its_lowest_versions(tmp_path):
    uv, python = (sys.executable, "-m", "uv"), tmp_path / "bin" / "python"
    capture_output(*uv, "venv", "--python", sys.executable, tmp_path)
    lowest = ("--python", python, "--resolution", "lowest-direct", "--editable", ".[connect]")
    capture_output(*uv, "pip", "install", *lowest, cwd=ROOT)
    capture_output(str(python), "-m", "tests.deploy.smoke", cwd=ROOT)
