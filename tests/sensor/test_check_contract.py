"""The contract of every status check and reason, and the steps that add a reason."""

import ast
import json
import pickle
import shutil
import string
import subprocess
import sys
from collections import defaultdict
from typing import NamedTuple

import pytest

from tapcast.schema.reasons import REASONS, build_reason
from tapcast.sensor.checks import registry
from tapcast.sensor.checks.snapshot import Detection, Snapshot
from tests.support.data import ROOT
from tests.support.status_scenarios import SCENARIOS, load_sensor

EACH_CHECK = pytest.mark.parametrize(
    "check", registry.CHECKS, ids=lambda check: check.function.__name__
)


class Call(NamedTuple):
    detections: list[Detection]
    repeated_detections: list[Detection]
    is_snapshot_modified: bool


def serialize_snapshot(snapshot):
    if not isinstance(snapshot, Snapshot):
        return pickle.dumps((snapshot.pairs, snapshot.recent))
    inputs = snapshot.inputs
    return pickle.dumps(
        (
            (inputs.values, inputs.fresh, inputs.overridden, inputs.live, inputs.overrides),
            snapshot.input_faults,
            snapshot.detections,
            snapshot.fit.state,
        )
    )


def record_calls(scenarios):
    """Run `scenarios`. Return each check function's calls, and the predictions."""
    calls, select_checks = defaultdict(list), registry._select_checks

    def wrap(function):
        def call_twice(snapshot):
            before = serialize_snapshot(snapshot)
            results = function(snapshot), function(snapshot)
            calls[function].append(Call(*results, serialize_snapshot(snapshot) != before))
            return results[0]

        return call_twice

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "_select_checks", lambda *key: [*map(wrap, select_checks(*key))])
        return calls, [prediction for scenario in scenarios for prediction in scenario()]


@pytest.fixture(scope="module")
def recording():
    return record_calls(SCENARIOS)


@EACH_CHECK
def test_check_is_repeatable_and_does_not_modify_the_snapshot(check, recording):
    for call in recording[0][check.function]:
        assert call.detections == call.repeated_detections
        assert not call.is_snapshot_modified


@EACH_CHECK
def test_check_returns_a_list_of_detections_that_match_the_table(check, recording):
    for call in recording[0][check.function]:
        assert isinstance(call.detections, list)
        for detection in call.detections:
            assert isinstance(detection, Detection)
            reason, scope = detection.reason, REASONS[detection.reason.code].scope
            assert (bool(reason.input), bool(reason.target)) == (
                "input" in scope,
                "target" in scope,
            )
            assert reason.message and "None" not in reason.message
            assert detection.deviation is None or detection.deviation >= 0
            if check.stage in ("availability", "input_values"):
                assert scope == "input"


@EACH_CHECK
def test_check_fires_in_some_scenario(check, recording):
    assert any(call.detections for call in recording[0][check.function])


def test_no_check_fires_on_a_healthy_sensor():
    harness = load_sensor()
    calls, (prediction,) = record_calls([lambda: [harness.predict()]])
    assert prediction.status == "good"
    assert calls
    assert not any(call.detections for check_calls in calls.values() for call in check_calls)


def test_every_reason_reaches_a_prediction_with_its_severity(recording):
    predictions = recording[1]
    assert {reason.code for item in predictions for reason in item.reasons} == set(REASONS)
    for prediction in predictions:
        statuses = {REASONS[reason.code].status for reason in prediction.reasons}
        expected = "bad" if "bad" in statuses else "uncertain" if statuses else "good"
        assert prediction.status == expected


def test_reasons_are_built_only_from_rows_of_the_table():
    """`ReasonCode` is `str` to mypy, so this checks the codes and fields of each call instead."""
    for path in (ROOT / "service/tapcast").rglob("*.py"):
        source = path.read_text(encoding="utf-8")
        if path.parent.name == "schema" or "eason(" not in source:
            continue
        for node in ast.walk(ast.parse(source)):
            name = isinstance(node, ast.Call) and ast.unparse(node.func)
            assert name != "Reason", f"{path}:{node.lineno} does not use build_reason"
            if name == "build_reason" and isinstance(node.args[0], ast.Constant):
                definition = REASONS[node.args[0].value]
                template = definition.template
                if len(node.args) > 1 and isinstance(node.args[1], ast.Constant):
                    template = definition.variants[node.args[1].value]
                fields = {field for _, field, _, _ in string.Formatter().parse(template) if field}
                assert fields <= {keyword.arg for keyword in node.keywords}, f"{path}:{node.lineno}"


def test_a_reason_outside_its_scope_is_rejected():
    with pytest.raises(ValueError, match="bad_input has scope 'input', got input=None"):
        build_reason("bad_input", target="y")


NEW_ROW = """
        "surge": ReasonDefinition("no_value", "input", "Surge", "{input} is {value:g}"),
        "no_readings": """
NEW_CHECK = """
def check_surge(snapshot):
    if (value := snapshot.inputs.values[0]) < 101:
        return []
    return [Detection(build_reason("surge", input=snapshot.readings.inputs[0], value=value))]

from tapcast.schema.reasons import build_reason
CHECKS = (
    RegisteredCheck("data", check_surge),"""
PROBE_SCRIPT = """
import json
from pydantic import TypeAdapter
from tapcast.schema.alarms import AlarmCondition
from tapcast.schema.prediction import Prediction
from tapcast.sensor.alarms.messages import describe_condition
from tapcast.web.assets import build_catalogue_script
from tests.support.status_scenarios import READINGS, load_sensor, override

harness = load_sensor()
normal_status = harness.predict(values={"a": 100}).status
harness.write(override(READINGS[120], a=101.5))
prediction = harness.replay_log().get_latest_prediction(0)
adapter = TypeAdapter(Prediction)
print(json.dumps({
    "normal_status": normal_status,
    "prediction": adapter.dump_python(prediction, warnings="error"),
    "codes": adapter.json_schema()["$defs"]["Reason"]["properties"]["code"]["enum"],
    "alarm": describe_condition(AlarmCondition("bad", reasons=prediction.reasons), None, "zh"),
    "catalogue": build_catalogue_script(),
}))
"""


@pytest.mark.slow
def test_a_new_reason_takes_one_check_one_table_row_and_one_translation(tmp_path):
    package = shutil.copytree(ROOT / "service/tapcast", tmp_path / "tapcast")
    for name, old, new in [
        ("sensor/checks/registry.py", "\nCHECKS = (", NEW_CHECK),
        ("schema/reasons.py", '\n        "no_readings": ', NEW_ROW),
        ("locales/zh.json", "{\n", '{"Surge": "喘振",\n'),
    ]:
        source = (package / name).read_text(encoding="utf-8")
        assert source.count(old) == 1
        (package / name).write_text(source.replace(old, new), encoding="utf-8")
    script = f"import sys; sys.path[:0] = {[str(tmp_path), str(ROOT)]!r}\n{PROBE_SCRIPT}"
    output = json.loads(subprocess.check_output([sys.executable, "-c", script]))

    prediction = output["prediction"]
    assert (output["normal_status"], prediction["status"]) == ("good", "bad")
    assert prediction["targets"]["y"]["value"] is None
    assert prediction["reasons"] == [
        {"code": "surge", "message": "a is 101.5", "input": "a", "target": None}
    ]
    assert output["codes"] == ["surge", *REASONS]
    assert "a 喘振" in output["alarm"]
    assert '"surge": "Surge"' in output["catalogue"]
    assert '"Surge": "喘振"' in output["catalogue"]
