import multiprocessing

import pytest

from tests.support.runtime import make_rows, start_runtime
from tests.support.server import wait_until

pytestmark = pytest.mark.slow

SEARCHED = {"kind": "global", "lags": 0}


@pytest.fixture
def runtime(url):
    with start_runtime(url, tuning=True) as runtime:
        yield runtime


def wait_for_tuning(runtime):
    wait_until(lambda: not runtime.get_view("bf1").summary.tuning, "tuning to end")
    return runtime.get_view("bf1").summary


def count_tuning_runs(runtime, outcome="finished"):
    return runtime.get_metric("tuning_runs_total", outcome=outcome)


def test_a_bulk_write_is_tuned_once_at_its_end_and_never_on_replay(url):
    with start_runtime(url, tuning=True, bulk_debounce_seconds=3.0) as runtime:
        runtime.create(model=SEARCHED)
        for first in range(0, 500, 100):
            runtime.feed(make_rows(first, first + 100))
            assert runtime.get_view("bf1").summary.tuning
        tuned = wait_for_tuning(runtime)
        assert tuned.health.targets["y"].tuned
        assert count_tuning_runs(runtime) == 1
        assert runtime.find_model("bf1", tuned.model_version).body["parameters"]["y"]["tuned"]
    with start_runtime(url, tuning=True) as runtime:
        assert wait_for_tuning(runtime).model_version == tuned.model_version
        assert count_tuning_runs(runtime) == 0
        assert runtime.request_tuning("bf1")
        assert runtime.get_view("bf1").summary.tuning
        wait_for_tuning(runtime)
        assert count_tuning_runs(runtime) == 1


def test_there_is_nothing_to_tune_without_results(runtime):
    runtime.create(model=SEARCHED)
    assert not runtime.request_tuning("bf1")


def test_tuning_goes_on_after_its_worker_is_killed(runtime):
    others = set(multiprocessing.active_children())
    runtime.create(model=SEARCHED)
    runtime.feed(make_rows(0, 40))
    (worker,) = wait_until(lambda: set(multiprocessing.active_children()) - others, "the worker")
    worker.kill()
    assert wait_for_tuning(runtime).health.targets["y"].tuned
    assert (count_tuning_runs(runtime, "failed"), count_tuning_runs(runtime)) == (1, 1)


def test_tuning_timeout_does_not_affect_predictions(url):
    with start_runtime(url, tuning=True, tuning_seconds=0.01) as runtime:
        runtime.create(model=SEARCHED)
        runtime.feed(make_rows(0, 40))
        wait_until(lambda: count_tuning_runs(runtime, "failed"), "the run to be ended")
        assert runtime.predict_what_if() is not None
        assert not runtime.get_view("bf1").summary.health.targets["y"].tuned


def test_tuning_result_is_not_applied_to_a_recreated_sensor(runtime):
    others = set(multiprocessing.active_children())
    runtime.create(model=SEARCHED)
    runtime.feed(make_rows(0, 40))
    wait_until(lambda: set(multiprocessing.active_children()) - others, "the worker")
    runtime.delete_sensor("bf1")
    runtime.create(model=SEARCHED)
    wait_until(lambda: count_tuning_runs(runtime), "the run to end")
    assert not wait_for_tuning(runtime).health.targets["y"].tuned
