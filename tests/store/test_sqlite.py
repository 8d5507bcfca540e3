import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tapcast.errors import BadInputError, ConflictError, CorruptDataError, UnavailableError
from tapcast.schema.packing import FORMAT
from tapcast.store import open_store
from tapcast.store.base import LogPosition, Row


@pytest.fixture
def path(tmp_path):
    return tmp_path / "plant data?.db"


def test_the_default_store_is_private_and_in_the_data_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    open_store(None).close()
    (file,) = tmp_path.rglob("tapcast/tapcast.db")
    assert file.stat().st_mode & 0o077 == 0


@pytest.mark.slow
def test_a_second_process_is_refused_even_through_a_link(path):
    link = path.with_name("link.db")
    link.symlink_to(path)
    code = "import sys; from tapcast.store import open_store; open_store(sys.argv[1])"
    command = [sys.executable, "-c", code, f"sqlite:///{link}"]
    with closing(open_store(f"sqlite:///{path}")):
        with pytest.raises(ConflictError):
            open_store(f"sqlite:///{path}")
        refused = subprocess.run(command, capture_output=True, text=True)
    assert "in use by another Tapcast process" in refused.stderr
    assert subprocess.run(command).returncode == 0


def test_a_backup_can_be_taken_while_it_is_open(path):
    position, copy = LogPosition.create_initial().advance(), path.with_name("copy.db")
    with closing(open_store(f"sqlite:///{path}")) as store, closing(sqlite3.connect(path)) as db:
        store.install_sensor("bf1", position, b"state", b"spec")
        db.execute("VACUUM INTO ?", (str(copy),))
    with closing(open_store(f"sqlite:///{copy}")) as store:
        assert store.get_head("bf1") == position


def test_another_programs_database_is_left_alone(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("CREATE TABLE invoices (total)")
    before = path.read_bytes()
    with pytest.raises(BadInputError, match="another program"):
        open_store(f"sqlite:///{path}")
    assert path.read_bytes() == before


def test_a_file_that_is_no_database_is_left_alone(path):
    path.write_text("time,si\n" * 100)
    with pytest.raises(CorruptDataError, match="not a database"):
        open_store(f"sqlite:///{path}")
    assert path.read_text() == "time,si\n" * 100


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_an_earlier_format_opens_and_is_marked_as_this_one(path, number):
    open_store(f"sqlite:///{path}").close()
    with closing(sqlite3.connect(path)) as db:
        db.execute(f"PRAGMA user_version = {number}")
    with closing(open_store(f"sqlite:///{path}")), closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (FORMAT,)


def test_a_later_format_is_refused(path):
    open_store(f"sqlite:///{path}").close()
    with closing(sqlite3.connect(path)) as db:
        db.execute(f"PRAGMA user_version = {FORMAT + 1}")
    with pytest.raises(BadInputError, match=rf"format {FORMAT + 1}.*upgrade"):
        open_store(f"sqlite:///{path}")


def test_unusable_path_is_reported(path):
    path.touch()
    with pytest.raises(UnavailableError, match="plant data"):
        open_store(f"sqlite:///{path}/tapcast.db")


def test_interrupted_restore_is_purged_on_opening(path):
    with closing(open_store(f"sqlite:///{path}")) as store:
        store.store_staged_rows("bf1", "creation", [Row("result", 1, "", 1, b"{}")])
    open_store(f"sqlite:///{path}").close()
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("SELECT count(*) FROM records").fetchone() == (0,)


@pytest.mark.parametrize("url", ["sqlite:///", "sqlite:///:memory:", "plant.db", "mysql://a:b@c"])
def test_non_persistent_store_is_rejected(url):
    with pytest.raises(BadInputError, match="sqlite:///"):
        open_store(url)
