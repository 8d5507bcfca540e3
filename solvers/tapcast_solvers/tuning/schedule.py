"""The tuning schedule. It depends on result counts, not the clock, so backtests are
reproducible.
"""

FIRST_RUN_COUNT = 16
MAX_BASE_INTERVAL = 300  # results, before backing off
MAX_DOUBLINGS = 2


def is_tuning_due(tuned_at: int, training_count: int, converged_run_count: int) -> bool:
    """Return True if a run is due. `tuned_at` is `training_count` at the last run, or 0.

    A run is due when the count has grown by half, or by MAX_BASE_INTERVAL if that is less. That
    limit doubles with each of `converged_run_count` consecutive runs that changed little or were
    rejected.
    """
    if tuned_at == 0:
        return training_count >= FIRST_RUN_COUNT
    interval = min(tuned_at / 2, MAX_BASE_INTERVAL << min(converged_run_count, MAX_DOUBLINGS))
    return training_count - tuned_at >= interval
