"""The spec keys `ordered` and `frozen` are read only where components are selected."""

import ast
import re
from pathlib import Path

import pytest

import tapcast

PACKAGE = Path(tapcast.__file__).parent
MODE_KEYS = {"ordered", "frozen"}
# Flags that would stand in for the keys.
FLAG_PATTERN = re.compile(
    r"_*(in_time|(is_)?(time_series|cross_sectional)|is_(frozen|online|(un)?ordered|calibration))"
)
# Components, whose class would stand in for the keys.
COMPONENT_PATTERN = re.compile(
    r"(TimeSeries|CrossSectional|Frozen|Online|WalkForward|LeaveOneOut|MovingAverage)\w*"
)
# Their `frozen` field holds stored samples or rows.
STORED_STATES = {"state", "_state", "checkpoint", "saved"}

SELECTION_POINTS = {
    "api/sensor_metrics.py",
    "backtesting/validation.py",
    "cli/loading.py",
    "reports/backtest.py",
    "sensor/modes.py",
    "tables/dataset.py",
}
SPEC_VALIDATION = {"schema/spec.py", "sensor/registry/challenger.py:build_challenger_spec"}


def get_name(node):
    return getattr(node, "id", None) or getattr(node, "attr", "")


def is_mode_test(node):
    """Return True if `node` reads a mode key or a stand-in flag, or tests a component's class."""
    match node:
        case ast.Attribute(attr=key, value=owner, ctx=ast.Load()) if key in MODE_KEYS:
            return get_name(owner) not in STORED_STATES
        case ast.Name(ctx=ast.Load()) | ast.Attribute(ctx=ast.Load()):
            return bool(FLAG_PATTERN.fullmatch(get_name(node)))
        case ast.Subscript(slice=ast.Constant(value=key), ctx=ast.Load()):
            return key in MODE_KEYS
        case ast.Call(func=function, args=arguments) if get_name(function) in ("get", "getattr"):
            return any(getattr(item, "value", None) in MODE_KEYS for item in arguments)
        case ast.Call(func=ast.Name(id="isinstance" | "issubclass"), args=[_, classes]):
            return has_component_name(ast.walk(classes))
        case ast.Compare(left=left, comparators=comparators):
            return has_component_name([left, *comparators])
        case ast.MatchClass(cls=matched_class):
            return has_component_name([matched_class])
    return False


def has_component_name(nodes):
    return any(COMPONENT_PATTERN.fullmatch(get_name(node)) for node in nodes)


def iter_mode_tests():
    """Yield the module path, top-level definition and line number of each mode test."""
    for path in PACKAGE.rglob("*.py"):
        for statement in ast.parse(path.read_text(encoding="utf-8")).body:
            for node in filter(is_mode_test, ast.walk(statement)):
                module = path.relative_to(PACKAGE).as_posix()
                yield module, getattr(statement, "name", ""), node.lineno


@pytest.mark.slow
def test_modes_are_tested_only_at_selection_points():
    allowed, mode_tests = SELECTION_POINTS | SPEC_VALIDATION, list(iter_mode_tests())
    assert [
        f"{module}:{line_number}"
        for module, definition, line_number in mode_tests
        if allowed.isdisjoint({module, f"{module}:{definition}"})
    ] == []
    assert {module for module, _, _ in mode_tests} >= SELECTION_POINTS


def test_each_package_has_at_most_one_selection_point():
    assert len({module.partition("/")[0] for module in SELECTION_POINTS}) == len(SELECTION_POINTS)


@pytest.mark.parametrize(
    "source",
    [
        "calibrates = not self._spec.frozen",
        "x = 1 if spec.ordered else 0",
        "x = summary.spec['frozen']",
        "x = document.get('ordered', True)",
        "if policy.is_frozen: pass",
        "if is_time_series: pass",
        "if isinstance(training, FrozenTrainingSet): pass",
        "if mode.alignment is TimeSeriesAlignment: pass",
        "match policy:\n case OnlinePolicy(): pass",
    ],
)
def test_mode_test_is_detected(source):
    assert any(map(is_mode_test, ast.walk(ast.parse(source))))
