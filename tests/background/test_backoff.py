from tapcast.background.backoff import Backoff


def test_delay_grows_to_the_maximum_without_overflow():
    backoff = Backoff(initial_seconds=0.25, max_seconds=5.0)
    delays = [backoff.compute_delay(count) for count in (1, 2, 3, 4, 5, 6, 100_000)]
    assert delays == [0.25, 0.5, 1.0, 2.0, 4.0, 5.0, 5.0]
