"""A short `python -m benchmarks.fault_scenarios`: each fault once, through a real server."""

import pytest
from scipy.stats import binom

from tests.support.fault_scenarios.drivers import start_http_driver
from tests.support.fault_scenarios.injectors import KINDS, RECOVERY_STEPS
from tests.support.fault_scenarios.trials import UNDISTURBED, PooledMetrics, run_trials

LEAST_COVERAGE = 0.85
# A hang is hardest to see where the gateway polls faster than the instruments.
ON_POLLED = ["hang", "stuck", "held-lab", "part-outage-backfilled", "clock-back"]


@pytest.fixture(scope="module")
def trials():
    others = [kind for kind in KINDS if kind not in ON_POLLED]
    with start_http_driver() as driver:
        return [
            *run_trials(driver, "polled", 0, ON_POLLED),
            *run_trials(driver, "mill", 0, others, mixes=2),
        ]


@pytest.mark.slow
def test_good_status_keeps_its_coverage_under_faults(trials):
    """One test, so that parallel workers do not each repeat the run."""
    fault_free = PooledMetrics.from_trials([item for item in trials if item.kind == UNDISTURBED])
    assert fault_free.good >= 0.93 * fault_free.evaluated
    disturbed = [item for item in trials if item.kind != UNDISTURBED]
    faults = []
    for trial in disturbed:
        trial_metrics = PooledMetrics.from_trials([trial])
        assert trial_metrics.evaluated, trial.kind
        # A few dozen results cannot estimate coverage, but a binomial test can reject it.
        if binom.cdf(trial_metrics.covered, trial_metrics.good, LEAST_COVERAGE) < 0.02:
            faults.append(
                f"{trial.kind}: {trial_metrics.covered} of {trial_metrics.good} good intervals "
                "held the result"
            )
        # After a permanent change, the status may correctly degrade again on any error.
        ends = all(episode.ended > episode.detectable for _, episode in trial.episodes)
        if ends and trial.recovery > RECOVERY_STEPS:
            faults.append(f"{trial.kind}: good was back after {trial.recovery} steps")
    assert not faults, "\n".join(faults)
    assert PooledMetrics.from_trials(disturbed).coverage >= LEAST_COVERAGE
