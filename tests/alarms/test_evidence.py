"""Every fresh breach raises an alarm, and an alarm clears as `normal` only on evidence."""

from dataclasses import replace

import pytest

from tapcast.errors import BadInputError
from tapcast.schema.audit import NO_AUTHOR
from tapcast.schema.events import (
    AlarmAcknowledged,
    ChallengerChanged,
    ChallengerPromoted,
    PredictionRefreshed,
    ResultWithdrawn,
)
from tapcast.schema.prediction_result import Forecast, PredictionResult
from tapcast.schema.reasons import Reason
from tapcast.schema.spec import parse_spec
from tapcast.schema.times import HOUR, MINUTE, format_time
from tapcast.sensor.alarms.messages import describe_condition, format_notification
from tests.support.alarm_harness import (
    IGNORED,
    SPEC,
    apply_command,
    create_hourly_sensor,
    list_recovered_sensors,
    send_results,
)

ACTIVE, NORMAL = ("limit_high", None), ("limit_high", "normal")


@pytest.mark.parametrize(
    "requests",
    [
        [[(60, "1", 19), (10, "2", 10)]],
        [[(10, "2", 10), (60, "1", 19)]],
        [[(10, "2", 10)], [(60, "1", 19)]],
        [[(10, "1", 19), (10, "2", 10)]],
        [[(10, "1", 19)], [(10, "2", 10)]],
        [[(10, "2", 10)], [(10, "1", 19)]],
        [[(30, "1", 19)], [(60, "2", 10)]],
        [[(None, "1", 19)]],
        [[(170, "0", 19), *((170 - 2 * n, str(n), 10 + n / 1000) for n in range(1, 80))]],
    ],
)
def test_a_fresh_breach_is_raised_in_any_order_of_arrival(harness, requests):
    create_hourly_sensor(harness)
    for results in requests:
        send_results(harness, *results)
    harness.run(10, 3)
    assert harness.alarm_outcomes == [ACTIVE]
    assert (harness.alarms[0].condition.actual, harness.alarms[0].condition.value) == (True, 19)
    for sensor in list_recovered_sensors(harness):
        assert not sensor.has_alarm_changes(harness.clock.now)
    send_results(harness, (0, "next", 10))
    assert harness.alarm_outcomes == [NORMAL]


def test_a_breach_by_id_is_one_alarm_before_and_after_its_reading_arrives(harness):
    create_hourly_sensor(harness)
    harness.wait(1200, step=600)
    send_results(harness, (None, "S7", 19))
    assert "sample S7 is 19" in describe_condition(harness.alarms[0].condition, None, "en")
    sample_time = harness.clock.now - 10 * MINUTE
    harness.runtime.feed([{"id": "S7", "time": format_time(sample_time), "values": {"a": 5}}])
    assert [(item.condition.time, item.cleared_as) for item in harness.alarms] == [
        (sample_time, None)
    ]


def test_withdrawing_a_waiting_breach_is_no_evidence_of_normal(harness):
    create_hourly_sensor(harness)
    harness.wait(1200, step=600)
    send_results(harness, (None, "S7", 19))
    apply_command(harness, lambda now: ResultWithdrawn("S7", now))
    assert harness.alarm_outcomes == [("limit_high", "superseded")]


def test_an_alarm_shows_the_latest_breach_and_outlasts_its_withdrawal(harness):
    create_hourly_sensor(harness)
    send_results(harness, (60, "1", 19))
    send_results(harness, (30, "2", 17))
    assert harness.alarms[0].condition.value == 17
    apply_command(harness, lambda now: ResultWithdrawn("2", now))
    assert [(item.condition.value, item.cleared_as) for item in harness.alarms] == [(19, None)]


@pytest.mark.parametrize("lost_signal", [{}, {"a": None}])
@pytest.mark.parametrize("max_age", [None, "3min"])
def test_a_lost_run_signal_is_not_a_stop(harness, lost_signal, max_age):
    inputs = {"a": {"max_age": max_age}, "b": {}}
    harness.create_sensor(inputs=inputs, running_when={"input": "a", "above": 1}, alarms=IGNORED)
    assert "stopped" in [reason.code for reason in harness.run(0.5, 10).reasons]
    for minute in range(5):
        harness.wait(60)
        prediction = harness.send(b=5 + minute / 10, **lost_signal).prediction
    assert "stopped" not in [reason.code for reason in prediction.reasons]
    assert "a" in [reason.input for reason in prediction.reasons]
    assert prediction.status != "good"
    harness.send(y=19.0)
    assert harness.alarm_outcomes[-1] == ACTIVE
    for sensor in list_recovered_sensors(harness):
        assert not sensor.has_alarm_changes(harness.clock.now)


def test_a_breach_counts_when_the_gateway_has_been_silent_since_a_stop(harness):
    harness.create_sensor(running_when={"input": "a", "above": 1}, alarms=IGNORED).run(0.5, 10)
    harness.send(y=18.0)
    assert harness.alarm_outcomes == []
    harness.wait(3600, step=600)
    harness.send(y=19.0)
    assert harness.alarm_outcomes == [ACTIVE]


def test_a_slow_run_signal_holds_a_stop_between_its_reports(harness):
    harness.runtime.create(**SPEC, running_when={"input": "a", "above": 1})
    for minute in range(50):
        harness.wait(60, step=60)
        prediction = harness.send(b=minute, **({} if minute % 10 else {"a": 0})).prediction
        assert "stopped" in [reason.code for reason in prediction.reasons]


def set_four_hour_forecast(harness, probability, status="good", reasons=()):
    def replace_prediction(sensor, now):
        current = Forecast("y", 0, "good", [], 10, 9, 11, 1, 0, 0)
        later = replace(
            current,
            horizon=4 * HOUR,
            status=status,
            reasons=[Reason(code, code, "a") for code in reasons],
            probability_above=probability,
        )
        result = PredictionResult(now, "", sensor.version.name, [current, later])
        sensor.apply(PredictionRefreshed(result, now))

    harness.runtime.update_sensor("bf1", replace_prediction)


@pytest.mark.parametrize(
    ("probability", "status", "reasons", "expected"),
    [
        (None, "bad", ["no_inputs"], "superseded"),
        (0.1, "bad", ["unmeasured_inputs"], "superseded"),
        (0.1, "uncertain", ["stale_input"], "superseded"),
        (0.1, "uncertain", ["bias"], "normal"),
        (0.1, "good", [], "normal"),
    ],
)
def test_a_later_horizon_clears_as_normal_only_with_its_inputs(
    harness, probability, status, reasons, expected
):
    harness.create_sensor(horizon=["0s", "4h"], alarms={"on_delay": "20s"})
    for arguments in [(0.9,), (probability, status, reasons)]:
        set_four_hour_forecast(harness, *arguments)
        harness.wait(20)
    assert harness.alarm_outcomes == [("limit_high", expected)]


def acknowledge_alarm(harness, by):
    number = harness.alarms[-1].number
    harness.runtime.update_sensor(
        "bf1", lambda sensor, now: sensor.apply(AlarmAcknowledged(number, by, "seen", now))
    )


def test_a_confirmed_breach_needs_a_new_acknowledgement(harness):
    harness.create_sensor().run(13, 4)
    acknowledge_alarm(harness, "Li")
    harness.send(y=13.1)
    (alarm,) = harness.alarms
    assert (alarm.acknowledged_at, alarm.acknowledged_by, alarm.note) == (None, None, None)
    acknowledge_alarm(harness, "Wu")
    harness.run(13, 3, lab=True)
    (alarm,) = harness.alarms
    assert alarm.acknowledged_by == "Wu"
    assert " is 13.1." in format_notification("bf1", alarm, "confirmed", None, "en")[1]


def test_an_active_alarm_shows_current_values_and_their_time(harness):
    harness.create_sensor(alarms=IGNORED).run(12.5, 4)
    predicted = harness.run(13.5, 2).targets["y"].value
    (alarm,) = harness.alarms
    assert (alarm.condition.value, alarm.condition.as_of) == (predicted, harness.clock.now)
    assert "readings of 2024-01-01 00:06:00" in describe_condition(alarm.condition, None, "en")
    changes = [
        item.body["change"] for item in harness.runtime.read_records("bf1", "change").records
    ]
    assert "alarm updated" not in changes


OPERATING_SETTINGS = {
    "inputs": {"a": {"tag": "new.a", "unit": "t/h"}, "b": {}},
    "targets": {"y": {"limit_high": 11.0, "unit": "ppm", "tag": "new.y"}},
    "timezone": "Asia/Shanghai",
    "alarms": {"on_delay": "1min"},
}


@pytest.mark.parametrize("window", [100, 90])
@pytest.mark.parametrize("frozen", [False, True])
def test_a_rollback_keeps_the_operating_settings_and_the_alarm(harness, window, frozen):
    harness.create_sensor().runtime.create(**SPEC, frozen=frozen)
    version = harness.run_query(lambda sensor, _: sensor.version.name)
    harness.runtime.create(**SPEC | OPERATING_SETTINGS | {"window": window, "frozen": frozen})
    harness.run(10, 5)
    harness.send(y=11.5)
    harness.runtime.activate_version("bf1", version, NO_AUTHOR)
    assert harness.alarm_outcomes == [ACTIVE]
    assert harness.run(10).model_version == version
    for sensor in list_recovered_sensors(harness):
        assert sensor.spec == parse_spec(SPEC | OPERATING_SETTINGS | {"frozen": frozen})
        assert sensor.version.name == version
    harness.runtime.create(**SPEC | {"window": 80})
    harness.runtime.activate_version("bf1", version, NO_AUTHOR)
    assert harness.run(10).model_version == version


def test_a_promotion_keeps_the_operating_settings(harness):
    harness.create_sensor()
    for changes in [{"alarms": IGNORED}, {"inputs": {"a": {"unit": "kg"}}}]:
        with pytest.raises(BadInputError, match=r"^(alarms|inputs\.a\.unit): "):
            harness.runtime.start_challenger("bf1", changes, NO_AUTHOR)
    stored_spec = parse_spec(SPEC | {"window": 90, "alarms": IGNORED})  # as 0.2.0 allowed
    apply_command(harness, lambda now: ChallengerChanged(stored_spec, now))
    apply_command(harness, ChallengerPromoted)
    for sensor in list_recovered_sensors(harness):
        assert sensor.spec == parse_spec(SPEC | {"window": 90})
