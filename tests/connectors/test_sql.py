"""A real PostgreSQL to a real Tapcast, one poll at a time."""

import itertools
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from tapcast.client import Client
from tapcast.connectors.config import SqlConfig
from tapcast.connectors.monitoring import Monitor
from tapcast.connectors.sql.poller import Poller
from tapcast.errors import TapcastError, UnavailableError

NOON = datetime.now(UTC).replace(microsecond=0, tzinfo=None) - timedelta(hours=12)
NUMBERS = itertools.count()


def get_sample_time(hours):
    return NOON + timedelta(hours=hours)


class Lab:
    def __init__(self, postgres, client, directory):
        self.name, self.client = f"lab{next(NUMBERS)}", client
        self._postgres, self._directory = postgres, directory
        client.put_sensor(self.name, {"inputs": ["x"], "targets": ["Si", "s"]})
        self.execute_sql(
            "create table TABLE (no numeric, at timestamp, si text, s numeric, changed timestamp)"
        )
        self.query = "select no as id, at as time, si, s from TABLE where changed >= :since"
        self.settings = {"url": postgres.url, "password": postgres.PASSWORD, "timezone": "UTC"}

    def execute_sql(self, statement, rows=None):
        return self._postgres(statement.replace("TABLE", self.name), rows)

    def add(self, number, hours, si=None, s=None, changed=None):
        row = (
            number,
            get_sample_time(hours),
            si,
            s,
            get_sample_time(12 if changed is None else changed),
        )
        self.execute_sql("insert into TABLE values (%s, %s, %s, %s, %s)", [row])

    def update(self, number, **columns):
        sets = ", ".join(f"{name} = %s" for name in columns)
        self.execute_sql(
            f"update TABLE set {sets}, changed = now() where no = {number}", [[*columns.values()]]
        )

    def poll(self, client=None):
        """Poll with a new poller, as after a restart. Return the number of results sent."""
        query, monitor = self.query.replace("TABLE", self.name), Monitor()
        config = SqlConfig(sensor=self.name, query=query, **self.settings)
        with closing(Poller(config, client or self.client, self._directory, monitor)) as poller:
            poller.poll()
        return sum(item.value for item in monitor.results.collect()[0].samples[::2])

    def read_results(self):
        return {
            (item["id"], to_hours(item["time"]), item["target"]): item["value"]
            for item in self.client.lab_results(self.name)
            if not item["withdrawn"]
        }


def to_hours(time):
    return (datetime.fromisoformat(time).replace(tzinfo=None) - NOON) / timedelta(hours=1)


@pytest.fixture
def lab(postgres, client, tmp_path):
    return Lab(postgres, client, tmp_path)


@pytest.mark.slow
def test_late_and_corrected_results_arrive_once(lab):
    lab.add("7.0", 0, "0.46")
    assert [lab.poll(), lab.poll()] == [1, 0]
    lab.add(3, -500, "0.31")  # a sample of weeks ago, reported now
    lab.add(6, -1, "0.40", changed=-1)  # a transaction that committed late
    lab.update(7, si="0.64", s=0.02)
    assert [lab.poll(), lab.poll()] == [3, 0]
    lab.update(7, si="0.46")  # and back, which Tapcast would take for a resend
    assert [lab.poll(), lab.poll()] == [1, 0]
    assert lab.read_results() == {
        ("3", -500, "Si"): 0.31,
        ("6", -1, "Si"): 0.40,
        ("7", 0, "Si"): 0.46,
        ("7", 0, "s"): 0.02,
    }


def test_the_watermark_leaves_old_rows_unread(lab):
    lab.add(1, 0, "0.46")
    lab.poll()
    lab.add(2, -100, "0.5", changed=-100)
    assert lab.poll() == 0


def test_a_sample_with_a_corrected_time_moves(lab):
    lab.add(1, 0, "0.46")
    lab.add(2, 0, "0.50")
    lab.poll()
    for hours in (-2, -3, 0):
        lab.update(1, at=get_sample_time(hours))
        lab.poll()
        assert lab.read_results() == {("1", hours, "Si"): 0.46, ("2", 0, "Si"): 0.5}


def test_a_sample_number_that_is_used_again_is_another_sample(lab):
    lab.add(1, -200, "0.46", changed=-199)
    lab.add(2, -1, "0.47")
    lab.poll()
    lab.add(1, 0, "0.50")
    lab.poll()
    assert lab.read_results() == {
        ("1", -200, "Si"): 0.46,
        ("2", -1, "Si"): 0.47,
        ("1", 0, "Si"): 0.5,
    }


@pytest.mark.parametrize("cancelled", [None, "void"])
def test_retracted_result_is_withdrawn(lab, cancelled):
    lab.add(1, 0, "0.46", 0.02)
    lab.poll()
    lab.update(1, si=cancelled)
    lab.poll()
    assert lab.read_results() == {("1", 0, "s"): 0.02}
    assert lab.poll() == 0


def test_a_censored_result_is_a_correction_and_can_be_cancelled(lab, client):
    lab.add(1, 0, "0.46", 0.02)
    lab.poll()
    lab.update(1, si="< 0.10")
    lab.poll()
    assert lab.read_results() == {("1", 0, "Si"): 0.05, ("1", 0, "s"): 0.02}
    assert {item["qualifier"] for item in client.lab_results(lab.name)} == {"<", None}
    assert "lab result withdrawn" not in [item["change"] for item in client.changes(lab.name)]
    lab.update(1, si=None)
    lab.poll()
    assert lab.read_results() == {("1", 0, "s"): 0.02}


@pytest.mark.parametrize("number", [7, None])
def test_a_withdrawal_spares_others_with_that_time_or_that_number(lab, number):
    lab.add(number, 0, "0.46")
    lab.add(8, 0, "0.47")
    lab.add(7, 9, "0.52")
    lab.poll()
    lab.execute_sql("update TABLE set si = null where si = '0.46'")
    lab.poll()
    assert lab.read_results() == {("8", 0, "Si"): 0.47, ("7", 9, "Si"): 0.52}


def test_a_row_for_each_analyte_is_one_sample(lab):
    lab.add(1, -200, si="0.46", changed=-199)
    lab.add(2, 0, si="0.5")
    lab.poll()
    lab.add(1, -200, s=0.02)  # its silicon's row is by now behind the watermark
    lab.poll()
    assert lab.read_results() == {
        ("1", -200, "Si"): 0.46,
        ("1", -200, "s"): 0.02,
        ("2", 0, "Si"): 0.5,
    }


def test_results_loaded_from_a_file_are_not_duplicated(lab, client):
    loaded = [
        {"time": f"{get_sample_time(hours).isoformat()}Z", "values": {"Si": 0.4}}
        for hours in (0, 1)
    ]
    client.send_lab_results(lab.name, loaded)
    lab.add(1, 0, "0.4")
    lab.add(2, 1, "0.45")
    lab.poll()
    assert lab.read_results() == {(None, 0, "Si"): 0.4, (None, 1, "Si"): 0.45}


def test_operator_corrections_and_withdrawals_are_preserved(lab, client):
    lab.add(1, 0, "4.6")
    lab.add(2, 1, "0.5")
    lab.poll()
    client.send_lab_results(lab.name, [{"id": 1, "time": f"{NOON}Z", "values": {"Si": 0.46}}])
    client.withdraw(lab.name, "2")
    lab.update(1, s=0.02)
    lab.poll()
    assert lab.read_results() == {("1", 0, "Si"): 0.46, ("1", 0, "s"): 0.02}


def test_lost_response_causes_no_loss_or_duplication(lab, service):
    class Unlucky(Client):
        def send_lab_results(self, name, items):
            super().send_lab_results(name, items)
            raise UnavailableError("the answer was lost")

    lab.add(1, 0, "0.46")
    lab.poll()
    lab.update(1, at=get_sample_time(1))
    with Unlucky(service.url) as unlucky, pytest.raises(UnavailableError):
        lab.poll(unlucky)
    lab.poll()
    assert lab.read_results() == {("1", 1, "Si"): 0.46}


def test_correcting_the_timezone_moves_the_results(lab):
    lab.add(1, 0, "0.46")
    lab.poll()
    lab.settings["timezone"] = "Asia/Shanghai"
    lab.poll()
    assert lab.read_results() == {("1", -8, "Si"): 0.46}


def test_a_result_from_the_future_is_tried_again_and_holds_up_no_other(lab):
    lab.add(1, 9000, "0.46")
    lab.add(2, 0, "pending", 0.02)
    lab.poll()
    lab.add(3, 1, "0.5")
    lab.update(1, at=get_sample_time(2))
    lab.poll()
    assert lab.read_results() == {("2", 0, "s"): 0.02, ("3", 1, "Si"): 0.5, ("1", 2, "Si"): 0.46}


def test_a_result_with_no_time_joins_the_reading_with_its_id(lab, client):
    client.send_readings(lab.name, [{"id": 7, "time": f"{NOON}Z", "values": {"x": 1.0}}])
    lab.query = "select no as id, si from TABLE where changed >= :since"
    lab.add(7, 5, "0.46")
    lab.poll()
    assert lab.read_results() == {("7", 0, "Si"): 0.46}


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("delete from TABLE where changed >= :since returning no as id, si", "read-only"),
        ("select no as id, si as sil from TABLE where changed >= :since", "did you mean 'Si'"),
        ("select si from TABLE where changed >= :since", "needs a column called time"),
        ("select no as id from TABLE where changed >= :since", "no column for a target"),
        ("select no as id, si from nowhere where changed >= :since", '"nowhere" does not exist'),
    ],
)
def test_a_faulty_query_is_named_and_changes_nothing(lab, query, message):
    lab.add(1, 0, "0.46")
    lab.query = query
    with pytest.raises(TapcastError, match=message):
        lab.poll()
    assert (lab.execute_sql("select count(*) from TABLE"), lab.read_results()) == ([(1,)], {})


def test_times_with_no_zone_need_one(lab):
    lab.add(1, 0, "0.46")
    del lab.settings["timezone"]
    with pytest.raises(TapcastError, match="no zone"):
        lab.poll()


@pytest.mark.parametrize("password", ["wrong-secret", "wrong@secret", "wrong:secret/x"])
def test_no_error_shows_a_password(lab, postgres, password):
    lab.settings = {"url": postgres.url.replace("lims@", f"lims:{password}@"), "timezone": "UTC"}
    with pytest.raises(TapcastError, match="password") as raised:
        lab.poll()
    assert "secret" not in str(raised.value)


def test_another_database_dialect_is_supported(lab, tmp_path):
    with closing(sqlite3.connect(tmp_path / "lims.db")) as database, database:
        database.execute("create table assays as select ? as time, 0.46 as SI", [str(NOON)])
    lab.settings = {"url": f"sqlite:///{tmp_path}/lims.db", "timezone": "UTC"}
    lab.query = "select * from assays where time >= :since"
    assert [lab.poll(), lab.poll()] == [1, 0]
    assert lab.read_results() == {(None, 0, "Si"): 0.46}
