"""The cache mechanism, and the change sets that invalidate it."""

from unittest.mock import Mock

from tapcast.schema.events import ResultWithdrawn
from tapcast.schema.times import EARLIEST, HOUR, LATEST
from tapcast.sensor.cache import Cache
from tapcast.sensor.predictor.predictor import Predictor
from tests.support.sensor_harness import NOW, START, SensorHarness, format_hour, generate_plant_data


def test_value_is_computed_once_for_each_key():
    cache, compute = Cache(), Mock(side_effect=["first", "second"])
    assert [cache.get(key, compute) for key in (1, 1, 2, 2)] == ["first"] * 2 + ["second"] * 2


def test_stale_value_is_updated_once_from_the_earliest_time():
    cache, update = Cache(), Mock(return_value="updated")
    cache.get(1, lambda: "computed")
    for since in (30, 20, LATEST):
        cache.invalidate_from(since)
    assert [cache.get(1, Mock(), update) for _ in range(2)] == ["updated"] * 2
    update.assert_called_once_with("computed", 20)


def test_stale_value_is_recomputed_if_it_cannot_be_updated():
    cache = Cache()
    cache.get(1, lambda: "first")
    cache.invalidate_from(20)
    assert cache.get(1, lambda: "second") == "second"
    cache.invalidate_from(EARLIEST)
    assert cache.get(1, lambda: "third", Mock()) == "third"


def test_each_write_yields_one_change_set_with_its_earliest_time(monkeypatch):
    readings, results = generate_plant_data(11)
    harness = SensorHarness().load(readings[:10], results[:10])
    change_sets, apply_change = [], Predictor.apply_change

    def record_change(predictor, change):
        change_sets.append(change)
        return apply_change(predictor, change)

    monkeypatch.setattr(Predictor, "apply_change", record_change)
    harness.write(readings[9])  # a duplicate
    harness.write({"time": format_hour(3.5), "values": {"a": 100}})
    harness.write_lab_results([results[10], {"time": format_hour(4), "values": {"y": 10}}])
    harness.apply(ResultWithdrawn(format_hour(6), NOW))
    assert [(change.readings_since, change.results_since) for change in change_sets] == [
        (START + 7 * HOUR // 2, {}),
        (LATEST, {"y": START + 4 * HOUR}),
        (LATEST, {"y": START + 6 * HOUR}),
    ]
    first = change_sets[0].revision
    assert [change.revision for change in change_sets] == [first, first + 1, first + 2]
