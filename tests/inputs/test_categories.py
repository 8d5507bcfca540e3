"""Categories, on a simulated plant."""

import numpy as np
import pytest

from tapcast.schema.batch import Batch
from tapcast.schema.events import ChallengerPromoted, ReadingsArrived, ResultsArrived
from tapcast.schema.limits import MAX_ENCODED_LABELS, MAX_LABELS
from tapcast.schema.times import SECOND
from tapcast.sensor.sensor import Sensor
from tapcast_solvers.kinds import KINDS
from tests.support.sensor_harness import (
    FIXED,
    NOW,
    START,
    SensorHarness,
    format_hour,
    get_reasons,
    get_write_counts,
)
from tests.support.taphole_data import (
    HOLES,
    INPUTS,
    TARGETS,
    create_trained_harness,
    generate_taphole_data,
    make_reading,
)

UNFAMILIAR = ("unfamiliar_inputs", "hole")


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_learns_each_labels_offset(kind):
    harness = create_trained_harness(120, model={"kind": kind})
    east, *others = (harness.predict_value(values={"hole": hole}) for hole in HOLES)
    assert np.subtract(others, east) == pytest.approx([1, -1], abs=0.4)


def test_label_change_is_modelled_for_any_label():
    readings, slow, _ = generate_taphole_data(150)
    for row, (item, result) in enumerate(zip(readings, slow, strict=True)):
        result["values"]["y"] -= HOLES[item["values"]["hole"]] + 2 * (row % 11 in (0, 3, 7))
        item["values"]["hole"] = (row // 11 * 3 + (row % 11 >= 3) + (row % 11 >= 7)) % 2
    harness = SensorHarness(inputs=INPUTS, model={"kind": "auto"}).load(readings, slow)
    stored = readings[-1]["values"]["hole"]
    assert harness.predict_value(
        values={"hole": 1 - stored}
    ) - harness.predict_value() == pytest.approx(-2, abs=0.4)


def test_a_category_may_be_the_only_input():
    readings, slow, _ = generate_taphole_data(80)
    only = [entry | {"values": {"hole": entry["values"]["hole"]}} for entry in readings]
    harness = SensorHarness(inputs={"hole": {"category": True}}, model={"kind": "auto"}).load(
        only, slow
    )
    assert (
        harness.predict_value(values={"hole": "西"})
        > harness.predict_value(values={"hole": 3}) + 1.5
    )


def test_a_number_and_its_text_are_one_label():
    harness = create_trained_harness()
    harness.write(make_reading(80, hole=3))
    for same in (3.0, "3", " 3.0 "):
        assert get_write_counts(harness.write(make_reading(80, hole=same))) == (0, 0, 1, 0)


@pytest.mark.parametrize("model", [FIXED, {"kind": "auto"}])
def test_new_label_is_out_of_distribution_until_trained_on(model):
    harness, (readings, slow, _) = create_trained_harness(model=model), generate_taphole_data(90)
    for item, result in zip(readings, slow, strict=True):
        result["values"]["y"] += 2 - HOLES[item["values"]["hole"]]
        item["values"]["hole"] = "<b>new</b>"
    prediction = harness.stream(readings[80:], slow[80:])
    assert [UNFAMILIAR in get_reasons(entry) for entry in prediction] == [True] * 3 + [False] * 7
    assert prediction[0].status == "uncertain"
    assert "'<b>new</b>'" in next(
        entry.message for entry in prediction[0].reasons if entry.input == "hole"
    )
    assert harness.predict_value() > harness.predict_value(values={"hole": "east"}) + 1


def test_label_evicted_from_the_window_is_out_of_distribution_again():
    harness, (readings, slow, _) = create_trained_harness(window=30), generate_taphole_data(115)
    for item in readings:
        item["values"]["hole"] = "east"
    prediction = harness.stream(readings[80:], slow[80:])
    assert not any(
        entry.input == "hole" for one in prediction for entry in one.reasons
    )  # never stuck
    assert UNFAMILIAR in get_reasons(harness.predict(values={"hole": "西"}))


def test_a_rare_large_label_is_no_spike():
    readings, slow, _ = generate_taphole_data(200)
    for row, item in enumerate(readings):
        item["values"]["hole"] = 90_000 if row % 50 == 49 else 1 + row % 2
    harness = SensorHarness(inputs=INPUTS).load(readings, slow)
    assert not [entry for entry in harness.predict().reasons if entry.input == "hole"]
    assert np.isfinite(harness.window.samples.x[-1]).all()


@pytest.mark.parametrize("label", ["x" * 201, True, ["east"]])
def test_invalid_label_affects_no_other_value(label):
    receipt = create_trained_harness().write(make_reading(80, hole=label))
    assert get_write_counts(receipt) == (1, 0, 0, 0)
    assert "hole: a label" in receipt.rejected[0].reason


def test_labels_round_trip():
    harness = create_trained_harness()
    harness.write([make_reading(80), make_reading(80, hole="西")])
    for sensor in (
        harness.sensor,
        harness.replay_log(),
        Sensor.restore(harness.sensor.to_snapshot()),
    ):
        assert sensor.describe(NOW).health.inputs["hole"].value == "西"
    (change,) = (
        entry.body["corrections"] for entry in harness.records if "corrections" in entry.body
    )
    assert (change[0]["old"], change[0]["new"]) == ("east", "西")


def test_unbounded_labels_use_bounded_memory():
    rows = range(3 * MAX_LABELS)
    readings = [
        make_reading(row, a=5 + row % 7 / 9, hole=f"lot {row // 2 % 100 if row > 2200 else row}")
        for row in rows
    ]
    results = [{"time": format_hour(row), "values": {"y": row % 11}} for row in rows[-400:]]
    harness = SensorHarness(inputs=INPUTS).load(readings, results)
    assert len(harness.sensor.history.readings.labels.texts["hole"]) == MAX_LABELS
    assert len(harness.sensor.predictors["y"].parameters.plan.labels["hole"]) == MAX_ENCODED_LABELS


def test_downsampling_preserves_sample_labels_and_formula_values():
    harness, random = SensorHarness(inputs=INPUTS), np.random.default_rng(0)
    seconds = np.arange(60_000)
    times, taps = START + seconds * SECOND, seconds[503::1000]
    values = np.column_stack(
        [6 + np.sin(seconds / 900), 6 + np.cos(seconds / 700), seconds * np.nan]
    )
    values[taps, 2], values[taps + 2, 2] = random.integers(1, 4, (2, len(taps)))
    results = Batch.from_arrays(["y"], times[taps], random.normal(size=(len(taps), 1)))
    harness.apply(ResultsArrived(results, NOW))
    harness.apply(
        ReadingsArrived(Batch.from_arrays(["a", "b", "hole"], times, values), "readings", NOW)
    )
    readings = harness.sensor.history.readings
    assert len(readings.rows) < 30_000
    assert set(readings.get_forward_filled().value[:, 3]) == {1, 2, 3}
    stored = readings.get_forward_filled().value[readings.find_rows_at(times[taps], [])]
    np.testing.assert_array_equal(stored[:, 3], values[taps, 2])
    np.testing.assert_allclose(stored[:, 2], values[taps, 0] / values[taps, 1], rtol=0.02)


@pytest.mark.slow
def test_a_challenger_may_have_its_own_category_and_formula():
    harness, (readings, slow, _) = SensorHarness(inputs=["a", "b"]), generate_taphole_data(90)
    harness.stream(readings[:30], slow[:30])
    harness.start_challenger(inputs=INPUTS)
    harness.stream(readings[30:], slow[30:])
    harness.apply(ChallengerPromoted(NOW))
    assert harness.replay_log().to_snapshot() == harness.sensor.to_snapshot()
    assert (
        harness.predict_value(values={"hole": "西"}) > harness.predict_value(values={"hole": 3}) + 1
    )


def test_a_frozen_version_with_labels_can_be_returned_to():
    harness = create_trained_harness(targets=TARGETS, model={"kind": "auto"})
    harness.update_spec(frozen=True)
    before = harness.predict()
    harness.update_spec(frozen=False, inputs=["a", "b"])
    harness.activate(before.model_version)
    assert harness.predict().model_version == before.model_version
    assert harness.predict_value() == pytest.approx(before.targets["y"].value)
