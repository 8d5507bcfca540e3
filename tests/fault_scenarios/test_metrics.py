"""The fault trials' metrics, tested with drivers whose predictions are known."""

import math

import pytest

from tests.support.fault_scenarios.drivers import PredictionSummary
from tests.support.fault_scenarios.injectors import KINDS, Episode
from tests.support.fault_scenarios.trials import (
    PooledMetrics,
    Sample,
    count_recovery_steps,
    is_evaluated,
    run_trials,
)


class ConstantDriver:
    """Returns one fixed prediction, and records the items sent since the last save or restore."""

    def __init__(self, prediction):
        self.prediction, self.sent = prediction, []

    def create(self, spec):
        pass

    def send(self, write):
        self.sent += write.items
        return self.prediction

    def save(self):
        self.sent = []

    def restore(self, saved):
        self.sent = []


def test_every_injector_changes_the_feed_and_has_results_to_evaluate():
    driver = ConstantDriver(PredictionSummary("good", -math.inf, math.inf, []))
    trials = run_trials(driver, "mill", 0, list(KINDS), mixes=2)
    next(trials)
    undisturbed = driver.sent
    for trial in trials:
        assert driver.sent != undisturbed[: len(driver.sent)], trial.kind
        assert PooledMetrics.from_trials([trial]).coverage == 1, trial.kind
        assert trial.recovery == 0


def test_intervals_that_miss_count_only_when_good():
    good, degraded = (
        PooledMetrics.from_trials(
            list(
                run_trials(
                    ConstantDriver(PredictionSummary(status, -2, -1, [])), "stack", 0, ["hang"]
                )
            )
        )
        for status in ("good", "uncertain")
    )
    assert (good.good, good.coverage) == (good.evaluated, 0)
    assert (degraded.good, degraded.coverage) == (0, None)


def test_sample_is_not_evaluated_while_a_fault_is_undetectable():
    episodes = [Episode(2, 4, 6, 9), Episode(6, 8, 8, 11)]
    evaluated = [time for time in range(14) if is_evaluated(Sample(time, time, 0, None), episodes)]
    assert evaluated == [4, 5, 8, 9, 10]


@pytest.mark.parametrize(
    ("status_marks", "steps"),
    [("......", 0), ("xx....", 2), ("x..x..", 1), ("..xxx.", 5), ("...xxx", math.inf)],
)
def test_recovery_ends_after_the_last_degraded_run(status_marks, steps):
    assert count_recovery_steps([mark == "x" for mark in status_marks]) == steps
