"""Status checks of the number and timing of one predictor's lab results."""

from tapcast.schema.reasons import build_reason
from tapcast.schema.times import format_approximate_duration
from tapcast.sensor.checks.snapshot import Detection, Snapshot

WARM_UP_RESULTS = 20  # needed before the status can be good
_OVERDUE_STEPS = 20  # lab intervals with no result, beyond twice the lab delay


def check_sample_count(snapshot: Snapshot) -> list[Detection]:
    """Detect a window with too few samples for any prediction."""
    count, min_count = snapshot.sample_count, snapshot.training.alignment.min_samples
    if count >= min_count:
        return []
    reason = build_reason(
        "too_few_results", target=snapshot.target, count=count, min_count=min_count
    )
    return [Detection(reason)]


def check_warm_up(snapshot: Snapshot) -> list[Detection]:
    """Detect a window with enough samples for a prediction, but too few for a good status."""
    count = snapshot.sample_count
    if snapshot.training.alignment.min_samples <= count < _get_warm_up_count(snapshot):
        return [Detection(build_reason("warming_up", target=snapshot.target, count=count))]
    return []


def check_latest_results(snapshot: Snapshot) -> list[Detection]:
    """After the warm-up, detect latest results that are overdue, ahead of the readings or gross."""
    if snapshot.sample_count < _get_warm_up_count(snapshot):
        return []
    target, results, plan = snapshot.target, snapshot.training.usable, snapshot.fit.plan
    cutoff, latest_time, reasons = snapshot.query.cutoff, int(results.times[-1]), []
    if cutoff - latest_time > _OVERDUE_STEPS * plan.step + 2 * plan.lab_delay:
        age = format_approximate_duration(cutoff - latest_time)
        reasons.append(build_reason("overdue_results", target=target, duration=age))
    # Use the second latest, so one result with a wrong date does not trigger this.
    if results.times[-2:][0] > cutoff:
        lag = format_approximate_duration(latest_time - cutoff)
        reasons.append(build_reason("readings_behind", target=target, duration=lag))
    unconfirmed_times = results.unconfirmed_times
    if len(unconfirmed_times) and latest_time < unconfirmed_times[-1] < cutoff + plan.step:
        reasons.append(build_reason("gross_result", target=target))
    return [Detection(reason) for reason in reasons]


def check_auxiliary_results(snapshot: Snapshot) -> list[Detection]:
    """Detect auxiliary targets whose result is overdue, if that adds significant variance."""
    detections = []
    for stale in snapshot.stale_results:
        if stale.is_significant:
            reason = build_reason(
                "stale_result_input",
                "absent" if stale.age is None else None,
                input=stale.target,
                target=snapshot.target,
                duration=format_approximate_duration(stale.age or 0),
            )
            detections.append(Detection(reason))
    return detections


def _get_warm_up_count(snapshot: Snapshot) -> int:
    return max(min(WARM_UP_RESULTS, snapshot.spec.window), snapshot.training.alignment.min_samples)
