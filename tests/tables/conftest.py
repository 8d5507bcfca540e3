import pytest

from tests.support.tables import read_file, write_file


@pytest.fixture
def read_text(tmp_path):
    """Return a function that reads CSV text, and optional lab CSV text, with the target `si`."""

    def read_text(text, lab=None, **options):
        return read_file(
            write_file(tmp_path, text), lab=lab and write_file(tmp_path, lab, "lab.csv"), **options
        )

    return read_text
