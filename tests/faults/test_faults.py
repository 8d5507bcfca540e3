"""The short form of the fault suite. Each scenario makes its own checks; none here is timed."""

import pytest

from tests.support.faults import corruption, crashes, kill_loop, outages, replicas, soak

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", ["sqlite", "redis", "sentinel"])
def test_kills_cause_no_loss_or_duplication(kind):
    assert kill_loop.run_kill_loop(kind, 4)["writes acknowledged"] >= 8


def test_replicas_and_restarts_agree_with_tuning_on():
    assert crashes.kill_while_tuning("redis", 2)["writes acknowledged"] >= 6


@pytest.mark.parametrize("kind", ["redis", "cluster"])
def test_two_replicas_agree(kind):
    replicas.write_interleaved(kind, 30)


def test_a_failover_loses_nothing_that_was_acknowledged():
    replicas.fail_over()


def test_failover_loss_is_detected_without_replica_confirmation():
    replicas.fail_over_unconfirmed()


@pytest.mark.parametrize("outage", outages.OUTAGES)
def test_outage_returns_503_then_recovers(outage):
    outages.assert_recovers(outage)


def test_dropped_reply_causes_no_duplication():
    outages.drop_replies()


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_corruption_is_repaired_or_isolated(kind):
    corruption.corrupt_store(kind)


def test_state_is_recovered_after_a_soak_run():
    soak.run_soak_test("sqlite", 20_000, window=100)
