"""Per-target spec keys, and inputs that are removed from a spec and added again."""

import pytest

from tapcast.errors import BadInputError
from tapcast.schema.spec import parse_spec
from tapcast.schema.times import MINUTE, format_time, parse_time
from tests.support.sensor_harness import SensorHarness, generate_plant_data

QUICK = {"y": {"lab_delay": "1h"}, "z": {"lab_delay": "0s"}}


def test_target_lab_delay_overrides_sensor_lab_delay():
    readings, results = generate_plant_data(40)
    both = [item | {"values": item["values"] | {"z": item["values"]["y"]}} for item in results]
    harness = SensorHarness(targets={"y": {"lab_delay": "3h"}, "z": {}}, lab_delay="1h").load(
        readings, both
    )
    delays = [item.lab_delay_seconds for item in harness.summary.health.targets.values()]
    assert delays == [3 * 3600, 3600]


@pytest.mark.slow
@pytest.mark.parametrize(
    "longer",
    [{"y": {"lab_delay": "12h"}, "z": {"lab_delay": "0s"}}, QUICK | {"z": {"lab_delay": "50min"}}],
    ids=["its own", "an informer's"],
)
def test_lab_delay_change_discards_replayed_scores(longer):
    readings, results = generate_plant_data(120)
    results = [item | {"values": dict.fromkeys("yz", item["values"]["y"])} for item in results]
    for item in results[:]:
        early = format_time(parse_time(item["time"]) - 10 * MINUTE)
        results.append({"time": early, "values": {"z": item["values"].pop("z")}})
    changed, fresh = (
        SensorHarness(inputs=["c"], targets=targets).load(readings, results)
        for targets in (QUICK, longer)
    )
    optimistic_rmse = changed.summary.skill["y"].rmse
    changed.update_spec(targets=longer)
    changed.tune()
    assert changed.summary.skill["y"].rmse == pytest.approx(fresh.summary.skill["y"].rmse, rel=0.1)
    assert changed.summary.skill["y"].rmse > 1.2 * optimistic_rmse


def test_lab_delay_change_keeps_live_scores():
    readings, results = generate_plant_data(60)
    harness = SensorHarness().load(readings[:50], results[:50])
    harness.stream(readings[50:], results[50:])
    before = harness.sensor.predictors["y"].get_scores()
    harness.update_spec(lab_delay="4h")
    assert harness.sensor.predictors["y"].get_scores() == before[-10:]
    harness.tune()
    after = harness.sensor.predictors["y"].get_scores()
    assert after[-10:] == before[-10:] and after[-11].issued.value != before[-11].issued.value
    recorded = {item.time: item.body["value"] for item in harness.records if item.kind == "score"}
    assert all(recorded[item.time] == item.issued.value for item in after)
    assert harness.replay_log().to_snapshot() == harness.sensor.to_snapshot()


@pytest.mark.slow
def test_replayed_scores_follow_a_lab_delay_that_is_measured():
    readings, results = generate_plant_data(200)
    measured, declared = (SensorHarness(inputs=["c"], lab_delay=delay) for delay in (None, "12h"))
    for harness in measured, declared:
        harness.load(readings[:150], results[:150])
    optimistic_rmse = measured.summary.skill["y"].rmse
    for harness in measured, declared:
        for row in range(150, 200):
            harness.write(readings[row])
            if row >= 162:
                harness.write_lab_results(results[row - 12])
            harness.tune()
    actual, expected = (harness.summary.skill["y"] for harness in (measured, declared))
    assert actual.scored == expected.scored
    assert (
        actual.rmse == pytest.approx(expected.rmse, rel=0.1) and actual.rmse > 1.2 * optimistic_rmse
    )
    assert measured.replay_log().to_snapshot() == measured.sensor.to_snapshot()


def test_a_reported_stamp_needs_a_lab_delay():
    with pytest.raises(BadInputError, match="requires a lab_delay"):
        parse_spec({"inputs": ["a"], "targets": {"y": {"stamped": "reported"}}})


@pytest.mark.parametrize("model", [{}, {"model": {"kind": "local"}}])
def test_an_input_that_is_put_back_rejoins_at_once(model):
    harness = SensorHarness(**model).load(*generate_plant_data(200))
    harness.update_spec(inputs=["b", "c"])
    harness.tune()
    harness.update_spec(inputs=["a", "b", "c"])
    assert harness.summary.health.inputs["a"].in_model
    assert harness.predict_value(values={"a": 101}) - harness.predict_value(values={"a": 99}) > 0.5
