"""Locate real plant data and external programs, which may not be installed."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DATA = Path(os.environ.get("TAPCAST_DATA", ROOT.parent / "shared" / "data"))


def skip_or_fail(reason):
    """Skip the test, except in CI, where nothing may be skipped."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def require_real_data(name):
    """Return the path of a data file such as "cases/tower.csv", or skip the test."""
    if not (DATA / name).exists():
        skip_or_fail(f"{name} is not in {DATA}; set TAPCAST_DATA")
    return DATA / name


def find_program(name):
    return shutil.which(name) or skip_or_fail(f"{name} is not on PATH")
