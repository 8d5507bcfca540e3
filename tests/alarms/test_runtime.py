"""Alarms of sensors that are out of memory, restored, or shared by replicas."""

from contextlib import contextmanager

import pytest

from tapcast.runtime import handle
from tapcast.runtime.limits import Limits
from tapcast.runtime.notifications.receivers import Receiver, ReceiverSettings
from tapcast.runtime.runtime import Runtime
from tapcast.schema.events import AlarmAcknowledged
from tapcast.schema.times import DAY, HOUR, MINUTE
from tapcast.store import open_store
from tests.support.alarm_harness import AlarmHarness, FakeClock
from tests.support.receiver import Inbox
from tests.support.runtime import BlockingRuntime, iter_chunks
from tests.support.server import wait_until
from tests.support.stores import create_temporary_store

pytestmark = pytest.mark.slow


@contextmanager
def start_replica(url, clock, *inboxes, **limits):
    receivers = [Receiver(ReceiverSettings(url=item.url), 1) for item in inboxes]
    runtime = Runtime(open_store(url), Limits(**limits), clock, tuning=False, receivers=receivers)
    try:
        yield AlarmHarness(BlockingRuntime(runtime), clock)
    finally:
        runtime.close()


def deliver(*harnesses):
    for harness in harnesses:
        harness.runtime.alarms.notifiers[0].deliver_pending()


def list_titles(inbox):
    return [item["title"] for item in inbox.notifications]


@pytest.fixture
def hook(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Inbox("webhook", tmp_path) as inbox:
        yield inbox


@pytest.fixture
def loads(monkeypatch):
    """The name of each sensor that is loaded."""
    names, recover = [], handle.recover_sensor

    def recover_and_count(store, name, metrics):
        names.append(name)
        return recover(store, name, metrics)

    monkeypatch.setattr(handle, "recover_sensor", recover_and_count)
    return names


def test_an_idle_sensor_is_loaded_only_when_an_alarm_is_due_and_stays_out(url, loads):
    with start_replica(url, FakeClock(), idle_seconds=0.01) as harness:
        harness.create_sensor()
        start = harness.clock.now
        wait_until(
            lambda: harness.runtime.get_metric("resident_sensors") == 0, "it to leave memory"
        )
        loads.clear()
        harness.wait(3600, step=5)
        assert harness.alarm_outcomes == [("silent", None)]
        # Three missed readings, and then the on-delay.
        assert 5 * MINUTE <= harness.alarms[0].raised_at - start <= 5.2 * MINUTE
        assert (len(loads), harness.runtime.get_metric("resident_sensors")) == (2, 0)


def test_an_on_delay_runs_on_across_a_restart_and_a_restore_keeps_alarms(url, loads):
    clock = FakeClock()
    with start_replica(url, clock) as harness:
        harness.create_sensor().run(13, 2)
    with start_replica(url, clock) as harness:
        loads.clear()
        harness.wait(60)
        assert (harness.alarm_outcomes, len(loads)) == ([("limit_high", None)], 2)
        before, export = harness.alarms, b"".join(harness.runtime.export_sensor("bf1"))
        harness.runtime.delete_sensor("bf1")
        assert harness.runtime.alarms.list_alarms() == []
        harness.runtime.restore_sensor(iter_chunks(export))
        assert harness.alarms == before


def test_replicas_share_one_alarm_and_one_of_them_sends_it(hook, loads):
    clock = FakeClock()
    with (
        create_temporary_store("redis") as redis,
        start_replica(redis.url, clock, hook) as one,
        start_replica(redis.url, clock, hook) as two,
    ):
        one.create_sensor().run(13, 4)
        one.runtime.alarms.scheduler._markers_published_at = 0  # as it does every few seconds
        one.wait(1)
        loads.clear()
        two.wait(1)
        assert (two.alarms, loads) == (one.alarms, [])
        deliver(one, two, one)
        assert list_titles(hook) == ["Alarm: bf1, y high"]
        seen = AlarmAcknowledged(two.alarms[0].number, "shift A", "", clock.now)
        two.runtime.update_sensor("bf1", lambda sensor, _: sensor.apply(seen))
        assert one.alarms[0].acknowledged_by == "shift A"
        for harness in [one, two] * 20:
            harness.wait(20)
        assert one.alarm_outcomes == [("limit_high", "superseded"), ("silent", None)]
        # A replica that starts later sends what these have left.
        with start_replica(redis.url, clock, hook) as three:
            deliver(three, one, two)
        assert sorted(list_titles(hook)[1:]) == [
            "Alarm cleared: bf1, y high",
            "Alarm: bf1, no readings",
        ]


def test_new_receiver_gets_no_old_alarms_and_recovered_one_misses_none(url, hook):
    clock = FakeClock()
    with start_replica(url, clock) as harness:
        harness.create_sensor().run(7, 4)
        harness.run(10)
        harness.wait(600)
        clock.now += 2 * HOUR
    with start_replica(url, clock, hook) as harness:
        hook.kill()
        deliver(harness)
        harness.run(10, lab=True)
    clock.now += 3 * DAY
    with start_replica(url, clock, hook) as harness:
        hook.start()
        deliver(harness, harness)
        assert list_titles(hook) == ["Alarm: bf1, no readings", "Alarm cleared: bf1, no readings"]


def test_rejected_notification_does_not_block_other_sensors(url, hook):
    with start_replica(url, FakeClock(), hook) as harness:
        for harness.name in ("refused", "second"):
            harness.create_sensor()
        harness.wait(600)
        deliver(harness, harness)
        assert list_titles(hook) == ["Alarm: second, no readings"]
        assert harness.runtime.get_metric("notices_waiting", receiver="1") == 1
