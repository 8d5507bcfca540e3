"""Formula inputs, on a simulated plant."""

import numpy as np
import pytest

from tapcast.errors import BadInputError
from tapcast.schema.formulas import parse_formula
from tapcast.schema.spec import parse_spec
from tests.support.sensor_harness import (
    SensorHarness,
    format_hour,
    generate_plant_data,
    get_write_counts,
)
from tests.support.taphole_data import (
    INPUTS,
    create_trained_harness,
    generate_taphole_data,
    make_reading,
)


@pytest.mark.parametrize(
    ("text", "operands", "expected"),
    [
        ("a + 2 * b ^ 2", ("a", "b"), 20),
        ("-a ** 2 / b", ("a", "b"), -4 / 3),
        ("`CO2 (%)` * 1e3 / 上小时喷煤量", ("CO2 (%)", "上小时喷煤量"), 2000 / 3),
        ("max(yield, min, 2.5) - abs (-yield)", ("yield", "min"), 1),
        ("log10(50 * m²) + sqrt(exp(log(m2)) + 1)", ("m²", "m2"), 4),
        ("a / (b - 3)", ("a", "b"), np.nan),
        ("1 / (a / (b - 3))", ("a", "b"), np.nan),
        ("log(a - b) ^ 0", ("a", "b"), np.nan),
        ("a * 9 ^ 9 ^ 9 ^ 9", ("a",), np.nan),
    ],
)
def test_arithmetic(text, operands, expected):
    formula = parse_formula(text)
    assert formula.operands == operands
    np.testing.assert_allclose(formula([2.0, 3.0][: len(operands)]), expected)


@pytest.mark.parametrize(
    ("input_spec", "message"),
    [
        *(({"formula": text}, "backticks") for text in ("", "a b", "a.b", "a[0]", "a # b", "a'")),
        *(
            ({"formula": text}, "a formula may contain")
            for text in ("a < b", "a % b", "a * 1e999", "a * 2j")
        ),
        ({"formula": "sqr(a)"}, "sqrt"),
        ({"formula": "min(a)"}, "at least 2 arguments"),
        ({"formula": "abs(a, b)"}, "1 argument, got 2"),
        ({"formula": "1 + 2"}, "at least one input"),
        ({"formula": "-" * 900 + "a"}, "at most 100"),
        ({"formula": "a" + " " * 2000}, "1,000 characters"),
        ({"formula": "a / y"}, "'y' is not an input"),
        ({"formula": "a * hole"}, "is a category"),
        ({"formula": "a * new"}, "depends on itself"),
        ({"formula": "a", "tag": "T"}, "takes no tag"),
        ({"category": True, "valid_min": 0}, "takes no valid_min"),
    ],
)
def test_invalid_formula_spec_is_rejected_with_a_message(input_spec, message):
    with pytest.raises(BadInputError, match=message):
        parse_spec({"inputs": INPUTS | {"new": input_spec}, "targets": ["y"]})


@pytest.mark.slow
def test_a_formula_predicts_as_the_same_values_sent_would():
    readings, slow, _ = generate_taphole_data(60)
    nested = {"twice": {"formula": "2 * ratio"}} | INPUTS
    worked_out = SensorHarness(inputs=nested).stream(readings, slow)
    for entry in (item["values"] for item in readings):
        entry |= {"ratio": entry["a"] / entry["b"], "twice": 2 * entry["a"] / entry["b"]}
    sent = SensorHarness(inputs=nested | {"ratio": {}, "twice": {}}).stream(readings, slow)
    assert [entry.targets for entry in worked_out] == [entry.targets for entry in sent]


def test_history_gains_a_new_or_changed_formula_at_once():
    harness, fresh = (
        create_trained_harness(inputs=INPUTS | {"ratio": {"formula": "a * b"}}),
        create_trained_harness(),
    )
    late = create_trained_harness(inputs={name: INPUTS[name] for name in ("a", "b", "hole")})
    for entry in (harness, late):
        entry.update_spec(inputs=INPUTS)
        np.testing.assert_array_equal(entry.window.samples.x, fresh.window.samples.x)
        assert entry.predict_value() == pytest.approx(fresh.predict_value())


def test_operands_may_arrive_apart_and_be_corrected():
    harness = create_trained_harness()
    for time, values, ratio in [(80, {"a": 6}, None), (80.1, {"b": 4}, 1.5), (80, {"a": 5}, 1.25)]:
        harness.write({"time": format_hour(time), "values": values})
        assert ratio in (None, harness.summary.health.inputs["ratio"].value)


@pytest.mark.parametrize("b", [0, None])
def test_missing_operand_or_division_by_zero_makes_formula_bad(b):
    harness = create_trained_harness()
    harness.write(make_reading(80, b=b))
    assert get_input_problems(harness, "ratio") == ["bad_input"]
    harness.write(make_reading(81))
    assert get_input_problems(harness, "ratio") == []


def get_input_problems(harness, name):
    return (
        harness.sensor.describe(harness.sensor.history.readings.latest_time)
        .health.inputs[name]
        .problems
    )


@pytest.mark.parametrize(("b", "code"), [({}, "bad_input"), ({"b": 50.0}, "stuck_input")])
def test_stale_or_stuck_operand_invalidates_formula_while_the_other_changes(b, code):
    readings, results = generate_plant_data(112)
    harness = SensorHarness(inputs={"a": {}, "b": {}, "c": {}, "sum": {"formula": "a + b"}})
    harness.load(readings[:100], results[:100])
    assert get_input_problems(harness, "sum") == []
    for item in readings[100:]:
        del item["values"]["b"]
        harness.write(item | {"values": item["values"] | b})
    assert code in get_input_problems(harness, "sum")


def test_what_if_recomputes_formula():
    harness = create_trained_harness()
    supposed = harness.predict(values={"a": 7.0, "hole": "西"}, explain=True).targets["y"]
    assert supposed.explanation.contributions["ratio"] != 0
    harness.write({"time": format_hour(79), "values": {"a": 7.0, "hole": "西"}})
    assert harness.predict_value() == pytest.approx(supposed.value, abs=1e-3)


def test_formula_cannot_be_written_or_overridden():
    harness = create_trained_harness()
    receipt = harness.write(make_reading(80, ratio=9))
    assert get_write_counts(receipt) == (1, 0, 0, 0)
    assert "formula" in receipt.rejected[0].reason
    with pytest.raises(BadInputError, match="formula"):
        harness.predict(values={"ratio": 1})


def test_a_calibration_takes_formulas_and_categories():
    harness = create_trained_harness(ordered=False, lab_delay=None)
    assert harness.predict_value(values={"a": 6, "b": 5, "hole": 3}) == pytest.approx(
        10.2, abs=0.25
    )
