"""Which alarms a sensor raises and clears."""

import random
from dataclasses import replace

import pytest

from tapcast.errors import BadInputError
from tapcast.runtime.recovery import recover_sensor
from tapcast.schema.events import AlarmAcknowledged, PredictionRefreshed, ResultWithdrawn
from tapcast.schema.prediction_result import Forecast, PredictionResult
from tapcast.schema.reasons import Reason
from tapcast.schema.spec import parse_spec
from tapcast.schema.times import DAY, HOUR, MINUTE, format_time
from tapcast.sensor.alarms.annunciator import MAX_CLEARED_ALARMS
from tapcast.sensor.sensor import Sensor
from tapcast.sensor.timeseries import results
from tests.support.alarm_harness import SPEC, generate_history

AT_ONCE = {"on_delay": "0s"}


def set_forecast_probabilities(harness, *chances, status="good", reasons=()):
    """Replace the prediction with one that has these high-limit `probabilities`, by horizon."""

    def replace_prediction(sensor, now):
        plain = Forecast("y", 0, status, [Reason(code, code) for code in reasons], 12, 11, 13, 1, 0)
        forecasts = [
            replace(plain, horizon=horizon, probability_above=chance)
            for horizon, chance in zip(sensor.spec.horizons, chances, strict=True)
        ]
        sensor.apply(
            PredictionRefreshed(PredictionResult(now, "", sensor.version.name, forecasts), now)
        )

    harness.runtime.update_sensor(harness.name, replace_prediction)


@pytest.mark.parametrize(("level", "kind"), [(13, "limit_high"), (7, "limit_low")])
def test_a_likely_breach_is_raised_after_the_on_delay_and_clears(harness, level, kind):
    harness.create_sensor().run(level, 2)
    assert harness.alarm_outcomes == []
    harness.wait(60)  # with no write
    assert harness.alarm_outcomes == [(kind, None)]
    assert harness.alarms[0].condition.value == pytest.approx(level, abs=0.3)
    harness.run(10)
    assert harness.alarm_outcomes == [(kind, "normal")]
    changes = [
        item.body["change"] for item in harness.runtime.read_records("bf1", "change").records
    ]
    assert changes[-2:] == ["alarm raised", "alarm cleared"]


def test_breaches_shorter_than_the_on_delay_raise_nothing(harness):
    harness.create_sensor()
    for level in [13, 10] * 5:
        harness.run(level)
    assert harness.alarm_outcomes == []


def test_probability_oscillating_at_the_threshold_raises_one_alarm(harness):
    harness.create_sensor(alarms=AT_ONCE)
    set_forecast_probabilities(harness, 0.45)
    assert harness.alarm_outcomes == []
    for chance in [0.55, 0.45] * 5:
        set_forecast_probabilities(harness, chance)
    assert harness.alarm_outcomes == [("limit_high", None)]
    set_forecast_probabilities(harness, 0.39)
    assert harness.alarm_outcomes == [("limit_high", "normal")]


def test_results_that_hover_at_the_limit_are_one_alarm(harness):
    harness.create_sensor().runtime.create(**SPEC | {"alarms": AT_ONCE, "frozen": True})
    for value in [12.01, 11.99] * 4:
        harness.run(10)
        harness.send(y=value)
    assert harness.alarm_outcomes == [("limit_high", None)]
    harness.run(10, lab=True)
    assert harness.alarm_outcomes == [("limit_high", "normal")]


def test_a_breach_at_three_horizons_and_in_the_lab_is_one_alarm_that_says_the_earliest(harness):
    harness.create_sensor(horizon=["4h", "0s", "1h"], alarms=AT_ONCE)
    assert harness.alarm_outcomes == []
    for chances, earliest in [((0.9, 0, 0), 4), ((0.9, 0, 0.9), 1), ((0.9, 0.9, 0.9), 0)]:
        set_forecast_probabilities(harness, *chances)
        assert [alarm.condition.horizon for alarm in harness.alarms] == [earliest * HOUR]
    harness.wait(1)
    harness.send(y=12.5)
    (alarm,) = harness.alarms
    assert (alarm.condition.actual, alarm.condition.value) == (True, 12.5)
    assert [kind for kind, _ in alarm.notifications] == ["raised", "confirmed"]


@pytest.mark.parametrize("frozen", [False, True])
def test_a_gross_result_is_a_breach_at_once_until_it_is_withdrawn(harness, frozen):
    harness.create_sensor().runtime.create(**SPEC | {"frozen": frozen})
    harness.run(10, 5)
    harness.send(y=1200.0)
    assert [(item.condition.actual, item.condition.value) for item in harness.alarms] == [
        (True, 1200)
    ]
    harness.runtime.update_sensor(
        "bf1", lambda sensor, now: sensor.apply_command(ResultWithdrawn(format_time(now), now))
    )
    assert harness.alarm_outcomes == [("limit_high", "normal")]


def test_an_analysers_spike_and_a_result_outside_the_valid_range_raise_nothing(harness):
    harness.create_sensor(targets={"y": SPEC["targets"]["y"] | {"valid_min": 0}}).run(10)
    harness.send(y=13.0)
    harness.run(10, 2, lab=True)
    harness.run(10, 3)
    harness.send(y=-9999.0)
    harness.run(10, 3)
    assert harness.alarm_outcomes == []


def test_a_bad_forecast_raises_no_limit_alarm_whatever_its_value(harness):
    harness.create_sensor(alarms=AT_ONCE)
    set_forecast_probabilities(
        harness, 0.99, status="bad", reasons=["unmeasured_inputs", "low_skill", "overdue_results"]
    )
    assert harness.alarm_outcomes == [("bad", None)]


def test_a_silent_gateway_is_one_alarm_however_long(harness):
    harness.create_sensor().run(13, 4)
    harness.wait(2 * 86400, step=600)
    assert harness.alarm_outcomes == [("limit_high", "superseded"), ("silent", None)]
    harness.run(10, 5, lab=True)
    assert harness.alarm_outcomes == [("limit_high", "superseded"), ("silent", "normal")]


def test_result_past_the_limit_raises_an_alarm_while_the_gateway_is_silent(harness):
    harness.create_sensor().wait(600)
    harness.send(y=14.0)
    assert harness.alarm_outcomes == [("silent", None), ("limit_high", None)]


def test_briefly_bad_inputs_leave_a_limit_alarm_active(harness):
    harness.create_sensor().run(13, 4)
    harness.wait(20)
    assert harness.send(a=None, b=None).prediction.status == "bad"
    harness.run(13, 3)
    assert harness.alarm_outcomes == [("limit_high", None)]


def test_bad_input_alarm_is_not_duplicated_by_silence(harness):
    harness.create_sensor()
    for _ in range(4):
        harness.wait(60)
        harness.send(a=None, b=None)
    assert harness.alarm_outcomes == [("bad", None)]
    harness.wait(3600, step=60)
    assert [cleared for _, cleared in harness.alarm_outcomes].count(None) == 1


def test_overdue_results(harness):
    harness.create_sensor().run(10, 30)
    assert harness.alarm_outcomes == [("overdue", None)]
    harness.send(y=10.0)
    assert harness.alarm_outcomes == [("overdue", "normal")]


def test_lost_skill(harness):
    harness.create_sensor(alarms=AT_ONCE)
    set_forecast_probabilities(harness, 0, status="uncertain", reasons=["low_skill"])
    set_forecast_probabilities(harness, 0)
    assert harness.alarm_outcomes == [("low_skill", "normal")]


@pytest.mark.slow
def test_a_stopped_plant_is_no_fault(harness):
    harness.create_sensor(running_when={"input": "a", "above": 1}).run(13, 4)
    harness.run(0.5, 20, lab=True)
    harness.run(0.5, 40)
    harness.run(10, 8, lab=True)
    assert harness.alarm_outcomes == [("limit_high", "stopped")]


def test_new_and_unordered_sensors_raise_no_alarm(harness):
    harness.runtime.create(**SPEC)
    harness.wait(600)
    harness.run(10, 5)
    assert harness.alarm_outcomes == []
    harness.name = "spectra"
    harness.create_sensor(ordered=False, lab_delay=None).wait(60)
    harness.send(a=7, b=7, y=14)
    harness.wait(600)
    assert harness.alarm_outcomes == []


def test_history_a_backfill_and_a_resend_raise_no_old_alarms(harness):
    harness.runtime.create(**SPEC)
    rows = generate_history(harness.clock.now, 3000)
    for part in [rows[500:1000], rows[1000:2000], rows[2000:], rows[:500]]:
        harness.runtime.feed(part)
        harness.wait(20)
    head = harness.runtime.store.get_head("bf1")
    harness.runtime.feed(rows)
    assert harness.runtime.store.get_head("bf1") == head
    harness.run(10, 3, lab=True)
    assert harness.alarm_outcomes == []


def test_a_backlog_of_results_raises_an_alarm_only_for_the_one_that_it_ends_on(harness):
    harness.runtime.create(**SPEC | {"alarms": AT_ONCE})
    for hours in range(21, 4, -1):
        harness.clock.now += 1
        sampled = format_time(harness.clock.now - hours * HOUR)
        harness.runtime.feed([{"time": sampled, "values": {"y": 13 if hours % 2 else 10}}])
    assert harness.alarm_outcomes == []
    assert harness.run_query(Sensor.find_next_alarm_time) == harness.clock.now + MINUTE
    harness.wait(60)
    assert harness.alarm_outcomes == [("limit_high", None)]


@pytest.mark.slow
def test_old_history_that_ends_past_a_limit_says_only_that_no_readings_come(harness):
    harness.runtime.create(**SPEC | {"alarms": AT_ONCE})
    for row in generate_history(harness.clock.now - 30 * DAY, 60)[:-3]:
        harness.runtime.feed([row | {"values": row["values"] | {"y": row["values"]["y"] + 5}}])
    assert harness.alarm_outcomes == [("silent", None)]


def test_a_kind_can_be_ignored_and_a_limit_removed(harness):
    harness.create_sensor(alarms={"ignore": ["silent"]}).run(13, 4)
    harness.runtime.create(**SPEC | {"targets": ["y"], "alarms": {"ignore": ["silent"]}})
    harness.wait(1200)
    assert (
        [kind for kind, cleared in harness.alarm_outcomes if cleared]
        == ["limit_high"]
        == [*dict(harness.alarm_outcomes)]
    )


@pytest.mark.parametrize("lab", [False, True])
def test_limit_change_replaces_the_alarm_immediately(harness, lab):
    harness.create_sensor().run(13, 4, lab=lab)
    harness.runtime.create(**SPEC | {"targets": {"y": {"limit_high": 12.5}}})
    assert harness.alarm_outcomes == [("limit_high", "superseded"), ("limit_high", None)]
    assert [(item.condition.limit, item.condition.actual) for item in harness.alarms] == [
        (12, lab),
        (12.5, lab),
    ]


def test_the_deadband_keeps_no_alarm_for_an_old_limit(harness):
    harness.create_sensor().run(10, 5)
    harness.send(y=12.5)
    harness.runtime.create(**SPEC | {"targets": {"y": {"limit_high": 12.501}}})
    assert harness.alarm_outcomes == [("limit_high", "superseded")]


def test_no_alarm_references_a_withdrawn_result(harness):
    harness.create_sensor().run(13, 5)
    harness.send(y=125.0)
    harness.runtime.update_sensor(
        "bf1", lambda sensor, now: sensor.apply_command(ResultWithdrawn(format_time(now), now))
    )
    assert harness.alarm_outcomes == [("limit_high", "superseded"), ("limit_high", None)]
    assert harness.alarms[1].condition.value == pytest.approx(13, abs=0.3)


def test_a_result_corrected_to_just_inside_the_limit_was_no_breach(harness):
    harness.create_sensor().run(10, 5)
    harness.send(y=119.999)
    harness.send(y=11.9999)
    assert harness.alarm_outcomes == [("limit_high", "normal")]


def test_an_alarm_follows_the_correction_of_its_result(harness):
    harness.create_sensor().run(10, 5)
    harness.send(y=125.0)
    harness.send(y=12.5)
    (alarm,) = harness.alarms
    assert (alarm.condition.value, alarm.cleared_as) == (12.5, None)
    assert [kind for kind, _ in alarm.notifications] == ["raised"]


def test_a_correction_days_later_that_is_still_past_the_limit_keeps_the_alarm(harness):
    harness.create_sensor(alarms={"ignore": ["silent"]}).run(10, 5)
    sampled = format_time(harness.clock.now)
    harness.send(y=125.0)
    harness.wait(2 * 86400, step=86400)
    harness.runtime.feed([{"time": sampled, "values": {"y": 12.5}}])
    assert [(item.condition.value, item.cleared_as) for item in harness.alarms] == [(12.5, None)]


def test_a_withdrawal_is_no_return_to_normal_while_the_gateway_is_silent(harness):
    harness.create_sensor(alarms={"ignore": ["silent"]}).run(13, 5)
    sampled = format_time(harness.clock.now)
    harness.send(y=125.0)
    harness.wait(600, step=300)
    harness.runtime.update_sensor(
        "bf1", lambda sensor, now: sensor.apply_command(ResultWithdrawn(sampled, now))
    )
    assert harness.alarm_outcomes == [("limit_high", "superseded")]


def test_breach_longer_than_result_retention_is_one_alarm(harness, monkeypatch):
    monkeypatch.setattr(results, "MAX_RESULTS", 8)
    monkeypatch.setattr(results, "_TRIM_CHUNK_SIZE", 4)
    harness.create_sensor(alarms=AT_ONCE | {"ignore": ["low_skill"]}).run(13, 16, lab=True)
    assert harness.alarm_outcomes == [("limit_high", None)]


@pytest.mark.parametrize(
    "alarms",
    [
        {"on_delay": "soon"},
        {"limit_probability": 50},
        {"deadband": 1},
        {"ignore": ["x"]},
        {"on": 1},
    ],
)
def test_a_faulty_setting_is_named(alarms):
    with pytest.raises(BadInputError, match=f"alarms.{next(iter(alarms))}"):
        parse_spec(SPEC | {"alarms": alarms})


@pytest.mark.slow
def test_cleared_alarms_are_bounded_and_ids_never_repeat(harness):
    harness.create_sensor(alarms=AT_ONCE)
    for chance in [1, 0] * (MAX_CLEARED_ALARMS + 5):
        set_forecast_probabilities(harness, chance)
    changes = [item.body for item in harness.runtime.read_records("bf1", "change").records]
    assert len(harness.alarms) == MAX_CLEARED_ALARMS
    assert len({item["alarm"] for item in changes if "alarm" in item}) == MAX_CLEARED_ALARMS + 5


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_live_replayed_and_restored_alarms_agree_and_match_their_due_times(harness, seed):
    rng = random.Random(seed)
    harness.create_sensor(horizon=["0s", "2min"])
    for _ in range(40):
        match rng.randrange(6):
            case 0:
                harness.wait(rng.choice([40, 400]))
            case 1:
                harness.wait(20)
                harness.send(a=None, b=None)
            case 2 if harness.alarms:
                seen = AlarmAcknowledged(
                    rng.choice(harness.alarms).number, "shift A", "", harness.clock.now
                )
                harness.runtime.update_sensor(
                    "bf1", lambda sensor, _, seen=seen: sensor.apply(seen)
                )
            case _:
                harness.run(rng.choice([7, 10, 13]), rng.randint(1, 4), lab=rng.random() < 0.5)
        live, now = harness.run_query(lambda sensor, now: (sensor, now))
        due = live.find_next_alarm_time(now)
        early = range(now, min(due, now + 10 * MINUTE), MINUTE // 4)
        assert not any(map(live.has_alarm_changes, early))
    replayed = recover_sensor(harness.runtime.store, "bf1", harness.runtime.metrics).sensor
    assert len(harness.alarms) > 3
    for other in (replayed, Sensor.restore(live.to_snapshot())):
        assert other.annunciator.state == live.annunciator.state
        assert other.annunciator.state.alarm_list.alarms == harness.alarms
