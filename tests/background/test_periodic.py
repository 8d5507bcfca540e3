import threading
import time

from tapcast.background.periodic import PeriodicTask
from tests.support.server import wait_until


def test_task_continues_after_an_error_and_waits_for_error_delay():
    call_times = []

    def fail():
        call_times.append(time.monotonic())
        raise ValueError("expected")

    task = PeriodicTask("test", fail, 0.0, error_delay=0.05)
    task.start()
    wait_until(lambda: len(call_times) >= 2, "a second call")
    task.stop()
    assert call_times[1] - call_times[0] >= 0.05


def test_notify_during_a_call_causes_another_call():
    calls = []

    def record_call():
        calls.append(None)
        if len(calls) == 1:
            task.notify()

    task = PeriodicTask("test", record_call, lambda: None)
    task.start()
    task.notify()
    wait_until(lambda: len(calls) == 2, "a second call")
    task.stop()


def test_stop_ends_the_wait_and_runs_on_stop_on_the_task_thread():
    events = []
    task = PeriodicTask(
        "test",
        lambda: events.append("called"),
        600.0,
        on_stop=lambda: events.append(threading.current_thread().name),
    )
    task.start()
    task.stop()
    task.join(20)
    assert events == ["test"]
