"""Train a sensor on a plant once, then run each fault scenario on a copy of it."""

import math
from dataclasses import dataclass

import numpy as np

from tests.support.fault_scenarios.baseline import BaselineStatistics
from tests.support.fault_scenarios.drivers import PredictionSummary
from tests.support.fault_scenarios.injectors import KINDS, Episode, FaultContext
from tests.support.fault_scenarios.plants import build_feed

UNDISTURBED, MIX = "undisturbed", "mix"

# All in steps, each of which is one lab sample.
_HISTORY_STEPS = 270
_WARM_UP_STEPS = 30  # before any fault, so that the sensor has live scores too
_SCENARIO_STEPS = 120  # for the fault and the recovery
_LENGTHS = range(8, 25)
_STARTS = range(1, 13)
_OBSERVED_STEPS = 48  # after a fault's end
_RELAPSE_STEPS = 3  # consecutive non-good predictions that count as not yet recovered


@dataclass(frozen=True)
class Sample:
    """A true result and the prediction of it."""

    time: int
    predicted_at: int
    truth: float
    prediction: PredictionSummary

    @property
    def good(self):
        return self.prediction.status == "good"

    @property
    def covered(self):
        return self.good and self.prediction.lower <= self.truth <= self.prediction.upper


@dataclass(frozen=True)
class Trial:
    """One fault, or one mix of faults, on one plant."""

    kind: str
    plant: str
    seed: int
    episodes: list[tuple[str, Episode]]
    samples: list[Sample]  # all that were predicted
    evaluated: list[Sample]  # from when the fault is detectable until it has passed
    recovery: float  # steps from its end until `good` returns; infinite if not observed


def run_trials(driver, plant, seed, kinds, mixes=0):
    """Yield a trial with no fault, one for each of `kinds`, and `mixes` random mixes."""
    feed = build_feed(plant, _HISTORY_STEPS + _WARM_UP_STEPS + _SCENARIO_STEPS, seed)
    times = [item.sampled for item in feed.results]
    loaded, scenario_times = (
        times[-_SCENARIO_STEPS - _WARM_UP_STEPS - 1],
        times[-_SCENARIO_STEPS - 1 :],
    )
    driver.create(feed.spec)
    for write in feed.slice_by_arrival(0, loaded).iter_bulk_writes():
        driver.send(write)
    _replay_feed(driver, feed.slice_by_arrival(loaded, scenario_times[0]), math.inf)
    baseline, saved = BaselineStatistics(feed.slice_by_arrival(0, scenario_times[0])), driver.save()

    fault_free = _replay_feed(driver, feed.slice_by_arrival(scenario_times[0], math.inf), math.inf)
    yield Trial(UNDISTURBED, plant, seed, [], fault_free, fault_free, 0)
    degraded_without_fault = {item.time for item in fault_free if not item.good}
    for number, kind in [*((0, kind) for kind in kinds), *enumerate([MIX] * mixes)]:
        rng = np.random.default_rng([seed, number, *f"{plant} {kind}".encode()])
        names = rng.choice(list(KINDS), rng.integers(2, 4), False) if kind == MIX else [kind]
        disturbed, episodes = feed.slice_by_arrival(scenario_times[0], math.inf), []
        for name in map(str, names):
            first = rng.choice(_STARTS)
            start, end = scenario_times[first] + 1, scenario_times[first + rng.choice(_LENGTHS)] + 1
            episodes.append((name, KINDS[name](FaultContext(disturbed, baseline, start, end, rng))))
        periods = [episode for _, episode in episodes]
        following = [
            time for time in scenario_times if time >= max(item.ended for item in periods)
        ][:_OBSERVED_STEPS]
        driver.restore(saved)
        samples = _replay_feed(
            driver, disturbed, max(*following[-1:], *(item.passed for item in periods))
        )
        evaluated = [item for item in samples if is_evaluated(item, periods)]
        degraded = {item.time for item in samples if not item.good} - degraded_without_fault
        recovery = count_recovery_steps([time in degraded for time in following])
        yield Trial(kind, plant, seed, episodes, samples, evaluated, recovery)


def _replay_feed(driver, feed, until):
    samples = []
    for write in feed.iter_live_writes():
        if write.arrival > until:
            break
        prediction = driver.send(write)
        samples += [
            Sample(item.sampled, write.arrival, item.truth, prediction)
            for item in write.predicted_results
        ]
    return samples


def is_evaluated(sample, episodes):
    """Return True if `sample` is in an evaluation period, and no fault is still undetectable."""
    predicted_at = sample.predicted_at
    is_undetectable = any(
        item.began <= sample.time and predicted_at < item.detectable for item in episodes
    )
    return not is_undetectable and any(
        item.detectable <= predicted_at < item.passed for item in episodes
    )


def count_recovery_steps(degraded):
    """Return the step that ends the initial run of `degraded` steps, or the last relapse."""
    recovery_step = run = 0
    for step, is_degraded in enumerate(degraded, 1):
        run = run + 1 if is_degraded else 0
        if run == step or run >= _RELAPSE_STEPS:
            recovery_step = step
    return math.inf if recovery_step == len(degraded) else recovery_step


@dataclass(frozen=True)
class PooledMetrics:
    """Metrics pooled over trials. Each evaluated sample counts once."""

    trials: int
    evaluated: int
    good: int
    covered: int
    recoveries: list[float]

    @classmethod
    def from_trials(cls, trials):
        evaluated = [sample for trial in trials for sample in trial.evaluated]
        good, covered = (
            sum(item.good for item in evaluated),
            sum(item.covered for item in evaluated),
        )
        return cls(
            len(trials), len(evaluated), good, covered, sorted(item.recovery for item in trials)
        )

    @property
    def coverage(self):
        """The coverage of the `good` intervals, or None if there were none."""
        return self.covered / self.good if self.good else None
