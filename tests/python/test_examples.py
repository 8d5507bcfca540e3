"""The examples in the docstrings and in docs/python.md run."""

import doctest

import pytest

import tapcast
from tests.support.manual import find_code_blocks

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def as_a_user(service, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TAPCAST_URL", service.url)


@pytest.mark.parametrize("name", tapcast.__all__)
def test_each_public_name_has_an_example_that_runs(name):
    example = doctest.DocTestParser().get_doctest(getattr(tapcast, name).__doc__, {}, name, "", 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


def test_the_manuals_examples_run(capsys):
    exec("\n".join(find_code_blocks("python.md", "python")), {})
    assert ": better, " in capsys.readouterr().out
