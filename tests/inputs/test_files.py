"""Categories, formulas and auxiliary targets in simulated files: read, backtest, load and send."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from tapcast.backtesting.replay import replay_dataset
from tapcast.cli.loading import load_history
from tapcast.client import Client
from tapcast.errors import BadInputError, TooLargeError
from tapcast.schema.labels import encode_label
from tapcast.schema.times import HOUR, MINUTE, parse_time
from tapcast.tables.dataset import make_spec, read_dataset
from tapcast.tables.options import FileOptions
from tapcast.tables.requests import split_into_requests
from tapcast_solvers.kinds import KINDS
from tests.support.sensor_harness import FIXED
from tests.support.server import start_server
from tests.support.tables import (
    format_clock_times,
    format_csv,
    get_column,
    make_minute_times,
    read_file,
    write_file,
)
from tests.support.taphole_data import INPUTS, TARGETS, generate_taphole_data


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with start_server(f"sqlite:///{tmp_path_factory.mktemp('store')}/tapcast.db") as server:
        yield server


@pytest.fixture
def options(tmp_path):
    """The taphole is in the lab's table."""
    process, slow, quick = (
        pl.DataFrame([{"time": entry["time"], **entry["values"]} for entry in items], strict=False)
        for items in generate_taphole_data(70)
    )
    process.drop("hole").write_csv(tmp_path / "process.csv")
    slow.with_columns(process["hole"]).write_csv(tmp_path / "slow.csv")
    quick.write_csv(tmp_path / "quick.csv")
    return FileOptions(
        tmp_path / "process.csv",
        lab=[tmp_path / "slow.csv", tmp_path / "quick.csv"],
        targets=("y", "heat"),
        lab_delay=("y=2h", "heat=5min"),
        categories="hole",
        formulas="ratio=a / b",
        spec=write_file(tmp_path, json.dumps({"model": FIXED}), "spec.json"),
    )


def test_the_options_give_the_spec_and_say_what_is_assumed(options):
    dataset = read_dataset(options)
    spec = make_spec(dataset, options).to_json()
    assert spec["targets"] == TARGETS
    assert spec["inputs"] == {name: {"on_change": False} | keys for name, keys in INPUTS.items()}
    assert "hole is in slow.csv" in str(dataset.summary)
    assert "it must be sent before the prediction" in str(dataset.summary)
    assert "Left out" not in str(dataset.summary)
    assert {entry["values"].get("hole") for entry in next(split_into_requests(dataset))} == {
        "east",
        "西",
        3,
        None,
    }


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "horizon"), [("auto", 0), *((kind, 1) for kind in KINDS)])
def test_scrambling_future_data_changes_no_prediction(options, kind, horizon):
    options = replace(options, models=kind, spec=None, horizon=f"{horizon}h")
    dataset = read_dataset(options)
    readings, results, row = dataset.readings, dataset.results, 35
    dataset = replace(dataset, results=(results := results[: 2 * row + 8]))
    spec, random = make_spec(dataset, options), np.random.default_rng(0)
    honest = replay_dataset(dataset, spec)
    plan = honest.sensor.predictors["y"].parameters.plan
    assert ("ratio" in plan.inputs, len(plan.labels["hole"]), plan.informers) == (
        True,
        3,
        ("heat",),
    )
    cutoff = honest.traces["y"].times[row] - horizon * HOUR
    hidden = results.times[:, None] + [2 * HOUR, 5 * MINUTE] > cutoff
    other = random.uniform(1, 2, readings.values.shape).round(1)  # new labels too
    scrambled = replace(
        dataset,
        readings=replace(
            readings, values=np.where(readings.times[:, None] > cutoff, other, readings.values)
        ),
        results=replace(results, values=results.values + hidden * random.normal(size=hidden.shape)),
    )
    actual_values, reference_values = (
        honest.traces["y"],
        replay_dataset(scrambled, spec).traces["y"],
    )
    for name in ("predicted", "lower", "upper", "statuses"):
        np.testing.assert_array_equal(
            getattr(actual_values, name)[: row + 1], getattr(reference_values, name)[: row + 1]
        )
    assert np.isfinite(actual_values.predicted[row])
    assert actual_values.predicted[row + 1] != reference_values.predicted[row + 1]


@pytest.mark.slow
@pytest.mark.parametrize("by_gateway", [False, True])
def test_the_same_data_over_http_gives_the_backtests_values(options, server, by_gateway):
    dataset = read_dataset(options)
    spec, (readings, slow, quick) = make_spec(dataset, options), generate_taphole_data(70)
    served = []
    with Client(server.url) as client:
        client.put_sensor("live", spec.to_json())
        for row, item in enumerate(readings):
            client.send_lab_results("live", [quick[row], *slow[max(row - 2, 0) : max(row - 1, 0)]])
            if by_gateway:
                time = parse_time(item["time"])
                sent = [(tag, time, value) for tag, value in item["values"].items()]
                assert not client.send_tags("plc", sent)["rejected"]
            else:
                client.send_readings("live", [item])
            served.append(client.prediction("live")["targets"]["y"]["value"])
        assert client.sensor("live")["health"]["inputs"]["hole"]["value"] == item["values"]["hole"]
        server.http.delete("/v1/sensors/live")
    expected = replay_dataset(dataset, spec).traces["y"].predicted
    assert np.isfinite(expected[10:]).all()
    np.testing.assert_allclose(np.array(served, float), expected, atol=1e-6)


@pytest.mark.slow
def test_a_load_can_be_repeated_and_can_add_a_formula(options, server, capsys):
    with Client(server.url) as client:
        load_history(client, "loaded", replace(options, formulas=()))
        load_history(
            client, "loaded", FileOptions(options.files, lab=options.lab, formulas=options.formulas)
        )
        assert ": 0 new, 0 corrected" in capsys.readouterr().out
        load_history(client, "loaded", FileOptions(options.files, lab=options.lab))
        assert "Warning" not in capsys.readouterr().out
        inputs = client.sensor("loaded")["health"]["inputs"]
        assert [name for name in inputs if inputs[name]["in_model"]] == ["a", "b", "hole", "ratio"]
        east, west = (client.predict("loaded", {"hole": hole}) for hole in ("east", "西"))
        assert west["targets"]["y"]["value"] > east["targets"]["y"]["value"] + 0.5


@pytest.fixture
def small(tmp_path):
    columns = {"Coal Rate": [1, 3, 2, 5], "b": [2, 2, 4, 3], "grade": ["1", "1.0", "x", "NULL"]}
    return write_file(tmp_path, format_csv(time=make_minute_times(4), **columns, si=[1, 2, 4, 3]))


def test_labels_and_operands_are_found_as_any_column_is(small):
    option_values = {"inputs": "b,r,grade", "categories": "Grade", "formulas": "r=`coal  rate` / B"}
    dataset = read_file(small, **option_values)
    assert get_column(dataset.readings, "Grade") == [1, 1, encode_label("x"), np.inf]
    spec = make_spec(dataset, FileOptions(small, **option_values))
    assert spec.inputs["r"].operands == ("Coal Rate", "b")


@pytest.mark.slow
def test_a_label_beside_a_reported_result_is_at_its_samples_time(small, tmp_path):
    lab = write_file(
        tmp_path, format_csv(time=make_minute_times(4)[2:], y=[1, 2], hole=["n", ""]), "lab.csv"
    )
    spec = write_file(
        tmp_path, '{"targets": {"y": {"stamped": "reported", "lab_delay": "2min"}}}', "spec"
    )
    readings = read_file(small, targets=(), lab=lab, spec=spec, categories="hole").readings
    assert format_clock_times(readings)[:2] == ["00:00", "00:01"]
    assert get_column(readings, "hole")[:2] == [encode_label("n"), np.inf]


@pytest.mark.parametrize(
    ("option_values", "message"),
    [
        ({"categories": "grad"}, "--category: .* nearest are grade"),
        ({"categories": "si"}, "is a target"),
        ({"categories": "grade", "ignore": "grade"}, "also in --ignore"),
        ({"formulas": "b*2"}, "is not NAME=EXPR"),
        ({"formulas": "b=b*2"}, "is a column"),
        ({"formulas": ("r=b", "r=b*2")}, "twice"),
        ({"formulas": "r=Coal Rate/b"}, "backticks"),
        ({"formulas": "r=b/bb"}, "--formula: .* no column 'bb'"),
        ({"formulas": "r=b/SI"}, "SI is a target"),
        ({"formulas": "r=b*2", "ignore": "b"}, "must be an input too"),
        ({"formulas": "r=b*grade", "categories": "grade"}, "is a category"),
    ],
)
def test_invalid_option_error_message(small, option_values, message):
    with pytest.raises(BadInputError, match=message):
        read_file(small, **option_values)


def test_too_many_labels_are_rejected(tmp_path):
    rows = np.arange(1001)
    path = write_file(
        tmp_path, format_csv(time=make_minute_times(1001), a=rows % 7, lot=rows, si=rows % 5)
    )
    with pytest.raises(TooLargeError, match="1,001 labels"):
        read_file(path, categories="lot")
