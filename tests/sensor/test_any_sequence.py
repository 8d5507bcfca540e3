"""After any event sequence, the live sensor, its replayed log and its snapshot agree."""

import random
from contextlib import suppress

import numpy as np
import pytest

from tapcast.errors import BadInputError, ConflictError, NotFoundError
from tapcast.schema.codec import decode_events
from tapcast.schema.events import (
    ChallengerPromoted,
    Exclusion,
    ExclusionAdded,
    ExclusionLifted,
    ResultWithdrawn,
)
from tapcast.schema.prediction import Query
from tapcast.schema.times import HOUR
from tapcast.sensor.sensor import Sensor
from tapcast.sensor.timeseries import downsampling, results
from tests.support.sensor_harness import (
    FIXED,
    NOW,
    START,
    SensorHarness,
    format_hour,
    generate_plant_data,
)

pytestmark = pytest.mark.slow

CHANGES = [
    *({"frozen": frozen} for frozen in (True, False, False)),
    *({"window": size} for size in (12, 40)),
    *({"model": model} for model in (FIXED, {"kind": "auto"})),
    *({"targets": names} for names in (["y"], ["z", "y"])),
    *({"inputs": names} for names in (["a", "b"], ["c", "b", "a"])),
    {"inputs": {"a": {"valid_max": 101}, "b": {"max_age": "1h"}, "c": {"on_change": True}}},
    *({"running_when": rule} for rule in (None, {"input": "a", "above": 98.5})),
    *({"ordered": True, "horizon": duration, "lab_delay": duration} for duration in ("0s", "1h")),
    {"ordered": True, "horizon": ["1h", "0s"]},
    {"ordered": False, "horizon": "0s", "lab_delay": None, "targets": ["y", "z"]},
    {"inputs": {"a": {}, "b": {}, "c": {"formula": "a / (b - 99)"}, "k": {"category": True}}},
    {"ordered": True, "targets": {"y": {"lab_delay": "2h"}, "z": {"lab_delay": "0s"}}},
]


def apply_random_model_change(harness, rng):
    names = [item.key for item in harness.records if "parameters" in item.body]
    with suppress(BadInputError, ConflictError):
        match rng.randrange(4):
            case 0:
                harness.activate(rng.choice(names))
            case 1:
                harness.apply(ChallengerPromoted(NOW))
            case _:
                harness.start_challenger(**rng.choice(CHANGES[3:12]))


def apply_random_event(harness, rng, row, reading, result):
    """Write the row's reading and result, either of which may be late, and possibly inject
    a fault.
    """
    past = rng.randint(max(row - 15, 0), row)
    sample_id = {"id": row} if rng.random() < 0.5 else {}
    label = {"k": rng.choice(["east", "east", 2, f"lot {row // 9}", None])}
    result = result | {"values": result["values"] | {"z": rng.random()}}
    items = [reading | sample_id | {"values": reading["values"] | label}, result | sample_id]
    match rng.randrange(16):
        case 0:
            harness.update_spec(**rng.choice(CHANGES))
        case 1:
            items.append(
                {"time": format_hour(past), "values": {rng.choice("ab"): rng.choice([None, 99])}}
            )
        case 2:
            items.append(
                {"time": format_hour(past + 0.5), "values": {rng.choice("yz"): rng.random()}}
            )
        case 3:
            items[1] = {"id": row + rng.randint(0, 2), "values": result["values"]}
        case 4:
            harness.apply(ResultWithdrawn(format_hour(past), NOW))
        case 5:
            start = START + past * HOUR
            harness.apply(ExclusionAdded(Exclusion("e", rng.choice(["a", None]), start, None), NOW))
        case 6 | 7:
            harness.apply(ExclusionLifted("e", NOW))
        case 8:
            harness.tune()
        case 9:
            apply_random_model_change(harness, rng)
        case 13:  # a polled lab tag
            items += [result | {"time": format_hour(row + poll / 20)} for poll in range(1, 6)]
        case 10:
            items[1] = result | {"values": {"y": rng.choice([0, 500 + rng.random()])}}
        case 11:
            harness.write(reading, source=rng.choice(["east", "west"]))
        case 12:  # an id from long ago
            items[1] = {"id": rng.randint(0, row), "values": result["values"]}
    return items


def restore_without_caches(snapshot, log):
    """Replay `log`, restoring the sensor from a snapshot before each entry."""
    for entry in log:
        sensor = Sensor.restore(snapshot)
        for event in decode_events(entry):
            sensor.apply(event)
        snapshot = sensor.to_snapshot()
    return Sensor.restore(snapshot)


@pytest.mark.parametrize("seed", range(10))
def test_live_replayed_and_restored_sensors_agree(seed):
    rng, harness, late = random.Random(seed), SensorHarness(targets=["y", "z"]), []
    if seed % 2:
        harness.update_spec(**CHANGES[-1], **CHANGES[-2])
    earlier, logged = harness.sensor.to_snapshot(), len(harness.log)
    for row, (reading, result) in enumerate(zip(*generate_plant_data(100, seed), strict=True)):
        with suppress(NotFoundError):
            late += apply_random_event(harness, rng, row, reading, result)
        rng.shuffle(late)
        while len(late) > rng.randrange(4):
            harness.write(late.pop())
        if row % 20 < 19:
            continue
        prediction, snapshot = harness.predict(), harness.sensor.to_snapshot()
        assert restore_without_caches(earlier, harness.log[logged:]).to_snapshot() == snapshot
        earlier, logged = snapshot, len(harness.log)
        for other in (harness.replay_log(), Sensor.restore(snapshot)):
            again = other.predict(Query())
            assert other.to_snapshot() == snapshot
            assert other.describe(NOW) == harness.summary
            assert (again.reasons, again.model_version) == (
                prediction.reasons,
                prediction.model_version,
            )
            values = [[item.value for item in p.targets.values()] for p in (prediction, again)]
            np.testing.assert_allclose(*np.array(values, float), atol=1e-5)


def query_all(sensor, row):
    """Return the exact and the floating-point parts of answers that use every cache."""
    queries = [Query(explain=True), Query(now=NOW), Query(time=START + max(row - 7, 0) * HOUR)]
    predictions = [sensor.predict(query) for query in queries]
    windows = [item.get_window().digest for item in sensor.live if item.parameters]
    summary = sensor.describe(NOW)
    exact = [summary, windows, [(item.reasons, item.model_version) for item in predictions]]
    estimates = [
        (target.value, target.lower, target.upper)
        for prediction in predictions
        for target in prediction.targets.values()
    ]
    return exact, np.array(estimates, float)


@pytest.mark.parametrize("seed", range(4))
def test_warm_caches_answer_as_a_restored_sensor_after_every_write(seed, monkeypatch):
    for name, row_count in {"RAW_ROW_COUNT": 24, "_TIER_ROW_COUNT": 4, "_CHUNK_SIZE": 4}.items():
        monkeypatch.setattr(downsampling, name, row_count)
    monkeypatch.setattr(results, "MAX_RESULTS", 30)
    monkeypatch.setattr(results, "_TRIM_CHUNK_SIZE", 4)
    rng, harness, pending = random.Random(seed), SensorHarness(targets=["y", "z"]), []
    if seed % 2:
        harness.update_spec(**CHANGES[-1], **CHANGES[-2])

    def assert_matches_restored(row):
        exact, estimates = query_all(harness.sensor, row)
        expected = query_all(Sensor.restore(harness.sensor.to_snapshot()), row)
        assert exact == expected[0]
        np.testing.assert_allclose(estimates, expected[1], atol=1e-5)

    for row, (reading, result) in enumerate(zip(*generate_plant_data(60, seed), strict=True)):
        entry_count = len(harness.log)
        with suppress(NotFoundError):
            pending += apply_random_event(harness, rng, row, reading, result)
        if len(harness.log) > entry_count:
            assert_matches_restored(row)
        rng.shuffle(pending)
        while len(pending) > rng.randrange(4):
            harness.write(pending.pop())
            assert_matches_restored(row)
