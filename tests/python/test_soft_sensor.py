"""The in-process `SoftSensor`, and its transfer to and from a service."""

import gzip

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tapcast import Client, SoftSensor, backtest
from tapcast.errors import BadInputError
from tests.support.data import ROOT
from tests.support.server import run_tapcast

SPEC = {
    "inputs": ["blast_temp", "coal_rate", "permeability"],
    "targets": ["si"],
    "lab_delay": "40min",
}


def get_predicted_values(prediction):
    target_predictions = prediction["targets"].values()
    return [entry[key] for entry in target_predictions for key in ("value", "lower", "upper")]


@pytest.mark.slow
def test_saved_sensor_restored_into_a_service_predicts_the_same(history, service, tmp_path):
    sensor, file = SoftSensor(SPEC), tmp_path / "bf1.jsonl"
    sensor.add_readings(history[:290].drop("si"))
    sensor.add_lab_results(history[:290].select("time", "si"))
    assert sensor.add_lab_results(history[:1].select("time", si=0.5))["corrected"] == 1
    sensor.save(file)
    for flags, name in ([], "bf1"), (["--name", "bf2"], "bf2"):
        done = run_tapcast("restore", file, *flags, "--url", service.url)
        assert done.stdout == f"Restored {name}.\n", done.stderr

    with Client(service.url) as client:
        for name in "bf1", "bf2":
            served, local = client.prediction(name), sensor.predict()
            assert get_predicted_values(served) == pytest.approx(get_predicted_values(local))
            assert (served["sensor"], served["model_version"]) == (name, local["model_version"])
            assert len(list(client.lab_results(name))) == 49
            assert "lab result corrected" in [entry["change"] for entry in client.changes(name)]
            assert client.model(name, local["model_version"])["spec"]["lab_delay"] == "40min"
        assert {entry.get("sensor", "bf2") for entry in client.history("bf2")} == {"bf2"}
        with pytest.raises(BadInputError, match="cannot be a sensor's name"):
            client.restore(file, name="a/b")

        client.send_readings("bf2", history[290:])
        sensor.add_readings(history[290:])
        what_ifs = pd.DataFrame({"coal_rate": [40, 42.5]})
        for served, local in zip(
            client.predict("bf2", what_ifs), sensor.predict(what_ifs), strict=True
        ):
            assert get_predicted_values(served) == pytest.approx(get_predicted_values(local))
        client.export("bf2", tmp_path / "export")
    loaded = SoftSensor.load(tmp_path / "export")
    assert loaded.predict()["sensor"] == "bf2"
    assert get_predicted_values(loaded.predict()) == pytest.approx(
        get_predicted_values(sensor.predict())
    )
    loaded.save(tmp_path / "again")
    lines = [(tmp_path / name).read_text().splitlines() for name in ("export", "again")]
    exported, saved = (
        [line for line in file_lines if line.startswith('{"kind"')] for file_lines in lines
    )
    assert exported == saved


def test_an_export_of_the_first_format_loads_and_takes_a_new_name(service, tmp_path):
    packed, file = ROOT / "tests/store/fixtures/format-1/export-fixed.jsonl.gz", tmp_path / "old"
    file.write_bytes(gzip.decompress(packed.read_bytes()))
    with Client(service.url) as client:
        served = client.prediction(client.restore(file, name="renewed"))
    assert served["sensor"] == "renewed" and served["targets"]["si"]["value"] > 0
    assert get_predicted_values(SoftSensor.load(file).predict()) == pytest.approx(
        get_predicted_values(served)
    )


@pytest.mark.slow
def test_frames_added_as_they_arrive_give_the_backtests_values(history):
    taps = history.drop_nulls("si")[:24]
    spec = SPEC | {"lab_delay": "0s"}
    expected = backtest(taps, spec=spec).predictions["predicted"].to_list()
    sensor, actual = SoftSensor(spec), []
    for tap in taps.iter_slices(1):
        sensor.add_readings(tap.with_columns(si=None))
        actual.append(sensor.predict()["targets"]["si"]["value"])
        sensor.add_lab_results(tap.select("time", "si"))
    assert actual == pytest.approx(expected) and actual[-1]


@pytest.mark.slow
def test_items_give_what_frames_give(history):
    by_frames, by_items = SoftSensor(SPEC), SoftSensor(SPEC)
    for row in history[:240].iter_slices(1):
        (time,), (si,) = row["time"], row["si"]
        inputs = {name: row[name].to_numpy()[0] for name in SPEC["inputs"]}
        expected = by_frames.add_readings(row.drop("si"))["prediction"]
        receipt = by_items.add_readings([{"time": time, "values": inputs}])
        assert receipt["prediction"] == expected == by_items.predict()
        if si is not None:
            by_frames.add_lab_results(row.select("time", "si"))
            by_items.add_lab_results([{"time": time, "values": {"si": si}}])
    assert expected["status"] == "good"
    unusable = [{"time": time, "values": {"si": object()}}, {"values": inputs, "id": 1}, {}]
    rejected = by_items.add_lab_results(unusable)["rejected"]
    assert {entry["code"] for entry in rejected} == {"bad_value", "unknown_name", "bad_item"}


def test_zone_consistency_is_checked_only_for_items_with_a_time():
    sensor, timestamp = SoftSensor({"inputs": ["a"], "targets": ["y"]}), pd.Timestamp("2024-01-01")
    assert sensor.add_readings([{"time": timestamp, "values": {"a": 1}}])["rejected"]
    assert sensor.add_readings(pd.DataFrame({"time": [timestamp], "id": 7, "a": 1.0}))["accepted"]
    assert sensor.add_lab_results([{"id": 7, "values": {"y": 2}}])["accepted"]
    for time in None, "2024-01-02T00:00:00Z":  # the first would get the clock's
        with pytest.raises(BadInputError, match="lined up"):
            sensor.add_readings([{"time": time, "values": {"a": 1}}])


def test_item_time_accepts_frame_scalars_and_null_rejects_only_that_item():
    sensor = SoftSensor({"inputs": ["a"], "targets": ["y"], "timezone": "Asia/Shanghai"})
    times = [pd.NaT, np.datetime64("NaT"), np.datetime64("2024-01-01T08:00", "ns")]
    receipt = sensor.add_readings([{"time": time, "values": {"a": 1}} for time in times])
    assert [entry["code"] for entry in receipt["rejected"]] == ["bad_time"] * 2
    assert sensor.describe()["health"]["last_reading_time"] == "2024-01-01T00:00:00Z"


def test_adding_is_idempotent_and_staleness_needs_an_explicit_now(indexed):
    sensor = SoftSensor(SPEC)
    first = sensor.add_readings(indexed)["prediction"]
    again = sensor.add_readings(indexed)
    assert (again["accepted"], again["duplicates"], again["prediction"]) == (0, 350, first)
    assert first["status"] != "bad" and sensor.predict(now="2025-01-01T00:00Z")["status"] == "bad"


def test_results_with_no_time_find_their_readings_by_id(history):
    taps = history.drop_nulls("si").with_row_index("id")[:12]
    sensor = SoftSensor(SPEC)
    sensor.add_readings(taps.drop("si"))
    sensor.add_lab_results(taps.select("id", "si").reverse())
    health = sensor.describe()["health"]["targets"]["si"]
    assert (health["window"], health["last_result"]) == (12, taps["si"][-1])


def test_numbered_rows_never_overwrite_earlier_ones(history):
    rows, sensor = history.drop("time"), SoftSensor(SPEC | {"lab_delay": "4s"})
    sensor.add_readings(rows[:20])
    with pytest.raises(BadInputError, match="shift=20"):
        sensor.add_readings(rows[20:40])
    assert sensor.add_readings(rows[20:40], shift=20, lab_shift=20)["corrected"] == 0


def test_mixing_naive_and_aware_times_is_rejected(indexed, service, tmp_path):
    naive, sensor = indexed[:30].tz_localize(None), SoftSensor(SPEC)
    sensor.add_readings(naive)
    with pytest.raises(BadInputError, match="give the spec a timezone"):
        sensor.add_readings(indexed[30:40])
    with pytest.warns(UserWarning, match="saved as UTC"):
        sensor.save(tmp_path / "naive")
    with Client(service.url) as client:
        client.put_sensor("naive", SPEC)
        with pytest.raises(BadInputError, match="give timezone"):
            client.send_readings("naive", naive)
        receipt = client.send_readings("naive", naive[:1], timezone="Asia/Shanghai")
        assert receipt["prediction"]["time"] == "2024-01-01T00:00:00Z"


def test_unusable_data_is_reported(history, tmp_path):
    sensor = SoftSensor(SPEC)
    with pytest.warns(UserWarning, match="2 rejected; the first: time: more than five minutes"):
        sensor.add_readings(history[1:3].with_columns(pl.col("time").dt.offset_by("100y")))
    with pytest.raises(BadInputError, match="no column holds a value of si"):
        sensor.add_lab_results(history.rename({"si": "silicon"}))
    sensor.save(file := tmp_path / "cut")
    file.write_bytes(file.read_bytes().rsplit(b"\n", 2)[0])
    with pytest.raises(BadInputError, match="truncated"):
        SoftSensor.load(file)
