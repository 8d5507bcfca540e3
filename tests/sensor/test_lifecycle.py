"""Specs, tuning, freezing, and recovery from the log or a snapshot."""

import pytest

from tapcast.errors import BadInputError, ConflictError, CorruptDataError
from tapcast.schema.prediction import Query
from tapcast.schema.spec import parse_spec
from tapcast.schema.times import HOUR, MINUTE, SECOND, format_duration, parse_duration
from tapcast.sensor.predictor.tuning import run_tuning
from tapcast.sensor.scoring.current_results import CurrentResults
from tapcast.sensor.sensor import Sensor
from tapcast_solvers.kinds import KINDS
from tests.support.sensor_harness import NOW, START, SensorHarness, format_hour, generate_plant_data

READINGS, RESULTS = generate_plant_data(200)
AUTO = {"kind": "auto"}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_log_and_snapshot_give_the_same_prediction(kind):
    harness = SensorHarness(model={"kind": kind}, window=50)
    harness.stream(READINGS[:90], RESULTS[:90])
    harness.write(READINGS[90])
    prediction = harness.predict()
    for sensor in (harness.replay_log(), Sensor.restore(harness.sensor.to_snapshot())):
        assert sensor.to_snapshot() == harness.sensor.to_snapshot()
        again = sensor.predict(Query())
        assert again.model_version == prediction.model_version
        tolerance = 1e-3 if kind == "incremental-svr" else 1e-6
        assert again.targets["y"].value == pytest.approx(
            prediction.targets["y"].value, abs=tolerance
        )


def test_newest_prediction_follows_a_load_and_its_tuning():
    harness = SensorHarness(model=AUTO).load(READINGS[:60], RESULTS[:60])
    assert harness.sensor.get_latest_prediction(NOW).targets["y"].value == harness.predict_value()
    assert harness.replay_log().get_latest_prediction(NOW) == harness.sensor.get_latest_prediction(
        NOW
    )


def test_queries_do_not_change_state():
    harness = SensorHarness(model=AUTO).load(READINGS[:60], RESULTS[:60])
    before = harness.sensor.to_snapshot()
    harness.predict(values={"a": 1.0}, explain=True)
    harness.sensor.describe(NOW)
    harness.sensor.create_tuning_jobs(NOW, force=True)
    assert harness.sensor.to_snapshot() == before
    assert not harness.sensor.drain_changes()


@pytest.mark.parametrize(
    "damage", [lambda d: d[:-9], lambda d: d[:50] + b"?" + d[51:], lambda d: b""]
)
def test_corrupt_snapshot_is_rejected(damage):
    with pytest.raises(CorruptDataError):
        Sensor.restore(damage(SensorHarness().sensor.to_snapshot()))


def test_tuning_outcome_is_dropped_if_the_spec_has_changed():
    harness = SensorHarness(model=AUTO)
    harness.write(READINGS[:60] + RESULTS[:60])
    [outcome] = run_tuning(harness.sensor.create_tuning_jobs(NOW))
    harness.update_spec(window=40)
    harness.apply(outcome)
    assert not harness.summary.health.targets["y"].tuned
    assert harness.summary.tuning
    harness.tune()
    assert harness.summary.health.targets["y"].tuned
    assert not harness.summary.tuning


@pytest.mark.slow
def test_frozen_sensor_stores_and_scores_results_but_ignores_them():
    outputs = []
    for results in (RESULTS, [row | {"values": {"y": 0.0}} for row in RESULTS]):
        harness = SensorHarness(model=AUTO).load(READINGS[:100], RESULTS[:100])
        harness.update_spec(frozen=True)
        harness.write_lab_results(results[50])
        prediction = [item.targets["y"] for item in harness.stream(READINGS[100:], results[100:])]
        outputs.append([(item.value, item.lower, item.upper) for item in prediction])
        assert (harness.summary.counts.lab_results, harness.summary.skill["y"].live) == (200, 100)
    assert outputs[0] == outputs[1]
    with pytest.raises(ConflictError, match="frozen"):
        harness.tune(force=True)
    harness.update_spec(frozen=False)
    assert len(harness.window) == 200


@pytest.mark.slow
def test_new_input_joins_once_it_has_history():
    harness = SensorHarness(inputs=["b", "c"], model=AUTO).load(READINGS[:60], RESULTS[:60])
    before = harness.predict_value()
    harness.update_spec(inputs=["a", "b", "c"])
    assert harness.predict_value() == pytest.approx(before, abs=1e-6)
    assert not harness.summary.health.inputs["a"].in_model
    harness.stream(READINGS[60:], RESULTS[60:])
    assert harness.summary.health.inputs["a"].in_model
    assert harness.predict_value(values={"a": 101}) - harness.predict_value(values={"a": 99}) > 1


def test_changing_a_spec_keeps_the_data():
    harness = SensorHarness().load(READINGS, RESULTS)
    before, spec = harness.predict_value(), dict(harness.spec)
    harness.update_spec(inputs=["c"], targets=["z"], window=10, model=AUTO)
    harness.update_spec(**{"window": 1000, **spec})
    assert harness.predict_value() == pytest.approx(before, abs=1e-6)


@pytest.mark.slow
def test_lab_delay_is_estimated_from_live_results():
    harness = SensorHarness(lab_delay=None)
    for row in range(3, 80):
        harness.write(READINGS[row])
        harness.write_lab_results(RESULTS[row - 3])
    assert harness.summary.health.targets["y"].lab_delay_seconds == 3 * 3600


def test_chunked_bulk_load_does_not_affect_lab_delay():
    harness = SensorHarness(lab_delay=None)
    for start in range(0, 200, 20):
        harness.load(READINGS[start : start + 20], RESULTS[start : start + 20])
    assert harness.summary.health.targets["y"].lab_delay_seconds == 0
    assert harness.summary.skill["y"].live == 0


def test_targets_are_trained_independently():
    harness = SensorHarness(targets=["y", "z"], horizon="2h")
    doubled = [row | {"values": {"z": 2 * row["values"]["y"]}} for row in RESULTS[:6]]
    prediction = harness.load(READINGS, RESULTS + doubled).predict()
    assert (prediction.time, prediction.for_time) == (format_hour(199), format_hour(201))
    assert [item.status == "bad" for item in prediction.targets.values()] == [False, True]
    assert prediction.status == "bad"


def test_calibration_needs_every_input_and_never_goes_stale():
    harness = SensorHarness(ordered=False, lab_delay=None).load(READINGS[:40], RESULTS[:40])
    assert harness.predict(now=NOW).status == "good"
    assert harness.predict_value(values={"a": 100, "b": 50, "c": 20}) == pytest.approx(10, abs=0.3)
    with pytest.raises(BadInputError, match="missing: b, c"):
        harness.predict(values={"a": 100})


def test_on_change_input_stays_fresh_while_its_source_is_live():
    harness = SensorHarness(inputs={"a": {}, "b": {}, "c": {"on_change": True}})
    quiet = [replace_values(row, "ab") for row in READINGS[:80]]
    harness.write(READINGS[:1] + quiet[:60] + RESULTS[:60], source="one")
    assert harness.write(quiet[60:70], source="one").prediction.status == "good"
    harness.write(quiet[70:], source="another")
    health = harness.sensor.describe(START + 79 * HOUR).health.inputs
    assert [item.problems for item in health.values()] == [[], [], ["stale_input"]]


def replace_values(row, names):
    return row | {"values": {name: row["values"][name] for name in names}}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"windw": 5}, "windw: unknown key"),
        ({"inputs": {"a": {"units": "K"}}}, "inputs.a.units: unknown key"),
        ({"inputs": ["a", "a"]}, "listed twice"),
        ({"inputs": ["y"]}, "both an input and a target"),
        ({"inputs": {"a": {"valid_min": 2, "valid_max": 1}}}, "valid_min must be below"),
        ({"lab_delay": "soon"}, "lab_delay: 'soon' is not a duration"),
        ({"horizon": "-1h"}, "horizon: must not be negative"),
        ({"timezone": "Asia/Shanghi"}, "did you mean 'Asia/Shanghai'"),
        ({"running_when": {"input": "b", "above": 1}}, "'b' is not an input"),
        ({"model": {"kind": "forest"}}, "not one of"),
        ({"model": {"kind": "local", "penality": 1}}, "did you mean 'penalty'"),
        ({"model": {"kind": "local", "penalty": -1}}, "penalty"),
    ],
)
def test_invalid_spec_is_rejected_by_key(change, message):
    with pytest.raises(BadInputError, match=message):
        parse_spec({"inputs": ["a"], "targets": ["y"], **change})


@pytest.mark.parametrize(
    ("text", "duration"),
    [("45min", 45 * MINUTE), ("1h30min", 90 * MINUTE), ("-1.5 h", -1.5 * HOUR), ("8", 8 * SECOND)],
)
def test_duration_parses_and_formats(text, duration):
    assert parse_duration(text) == parse_duration(format_duration(int(duration))) == duration


@pytest.mark.parametrize("cure", ["correction", "valid range"])
def test_correcting_an_outlier_reading_requests_tuning(cure):
    spiked = READINGS[100] | {"values": READINGS[100]["values"] | {"a": 99999}}
    harness = SensorHarness(model=AUTO).load([*READINGS[:100], spiked, *READINGS[101:]], RESULTS)
    assert not harness.summary.tuning
    if cure == "correction":
        harness.write(READINGS[100])
    else:
        harness.update_spec(inputs={"a": {"valid_max": 200}, "b": {}, "c": {}})
    assert harness.summary.tuning
    harness.tune()
    assert harness.predict_value(values={"a": 101}) - harness.predict_value(values={"a": 99}) > 1.5


def test_freezing_lets_a_due_run_finish():
    harness = SensorHarness(model=AUTO)
    harness.write(READINGS[:80] + RESULTS[:80])
    harness.update_spec(frozen=True)
    harness.tune()
    assert harness.summary.health.targets["y"].tuned
    harness.write(READINGS[80:] + RESULTS[80:])
    assert not harness.summary.tuning


@pytest.mark.slow
def test_new_model_is_rescored_without_changing_the_audit_record():
    harness = SensorHarness()
    harness.stream(READINGS[:60], RESULTS[:60])
    recorded = sum(record.kind == "score" for record in harness.records)
    harness.update_spec(model=AUTO)
    harness.tune()
    assert (harness.summary.skill["y"].scored, harness.summary.skill["y"].live) == (55, 0)
    assert sum(record.kind == "score" for record in harness.records) == recorded


@pytest.mark.slow
def test_result_corrected_out_of_range_leaves_the_skill():
    harness = SensorHarness(targets={"y": {"valid_max": 20}})
    harness.stream(READINGS[:60], RESULTS[:60])
    harness.write_lab_results(RESULTS[50] | {"values": {"y": 1e4}})
    assert harness.summary.skill["y"].scored == 54
    assert harness.summary.skill["y"].rmse < 1


def test_restored_sensor_computes_only_new_scores(monkeypatch):
    harness, recomputed = SensorHarness().load(READINGS[:60], RESULTS[:60]), []
    recompute_score = CurrentResults.recompute_score
    monkeypatch.setattr(
        CurrentResults, "recompute_score", lambda *a: recomputed.append(a) or recompute_score(*a)
    )
    harness.sensor = Sensor.restore(harness.sensor.to_snapshot())
    harness.stream(READINGS[60:61], RESULTS[60:61])
    assert len(recomputed) == 1 < harness.summary.skill["y"].scored


@pytest.mark.parametrize("ordered", [True, False])
def test_a_window_has_one_layout_in_memory_so_that_its_sums_round_alike(ordered):
    harness = SensorHarness(inputs=["a", "silent", "b"], ordered=ordered, lab_delay=None)
    harness.load([replace_values(row, "ab") for row in READINGS[:40]], RESULTS[:40])
    window = Sensor.restore(harness.sensor.to_snapshot()).predictors["y"].get_window()
    assert window.samples.x.flags.c_contiguous
