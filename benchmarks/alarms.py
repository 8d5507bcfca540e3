"""Limit alarms on furnace-2023, as the service would have raised them, beside the lab's alone.

Readings arrive at their time, and each result an hour after its sample. Only the period of the
case's scored results counts. For each side:

- An excursion is a run of consecutive results past the limit.
- It is warned of if an alarm is active at any time from the longest horizon before its first
  sample until just before that sample's result arrives. The lead is from the first such time to
  that arrival. A warning is new if the alarm was raised in that time, not left from an earlier one.
- An alarm is false if no result past its limit arrives, or is sampled, from its raising until the
  longest horizon after it clears. So an alarm on the lab at the true limits is never false.
"""

import argparse
from dataclasses import dataclass, field

import numpy as np
from threadpoolctl import threadpool_limits

from tapcast.schema.events import SpecChanged
from tapcast.schema.spec import Spec, parse_spec
from tapcast.schema.times import DAY, HOUR, LATEST, MINUTE
from tapcast.sensor.alarms.annunciator import AlarmState, Annunciator
from tapcast.sensor.audit_trail import AuditState, AuditTrail
from tapcast.sensor.predictor.tuning import run_tuning
from tapcast.sensor.sensor import Sensor
from tests.support.real_cases import Case, load_cases

LIMITS = {"limit_low": 0.25, "limit_high": 0.7}
HORIZONS = ["0s", "1h", "2h"]
THRESHOLDS = (0.5, 0.3, 0.2)  # of `limit_probability`; the first is the default
MARGINS = (0.0, 0.05)  # inside the limits, at which the lab's alarm is set

AlarmIntervals = dict[
    str, list[tuple[int, int]]
]  # when each alarm of a kind was raised and cleared


@dataclass
class AlarmRecorder:
    """Records the alarms of one setting. Alarms affect no prediction, so settings share a
    sensor.
    """

    sensor: Sensor
    spec: Spec
    raised: dict = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.annunciator = Annunciator("bf", AlarmState(), AuditTrail(AuditState()))

    def __getattr__(self, name: str):
        """Delegate to the sensor's live predictors, so this can replace them under another spec."""
        return getattr(self.sensor.live, name)

    def check(self, now: int, until: int) -> None:
        """Evaluate the alarms at `now`, and at each time they are due before `until`."""
        latest = self.sensor._latest
        while now < until:
            if event := self.annunciator.evaluate(self, latest, now):
                self.annunciator.apply(event, self.spec)
                self.raised |= {alarm.number: alarm for alarm in event.alarms}
            if not self.annunciator.evaluate(self, latest, until - 1):  # saves the slow search
                return
            now = self.annunciator.find_next_change_time(self, latest, now)

    def get_alarm_intervals(self) -> AlarmIntervals:
        return {
            kind: [
                (alarm.raised_at, alarm.cleared_at or LATEST)
                for alarm in self.raised.values()
                if alarm.condition.kind == kind
            ]
            for kind in LIMITS
        }


def replay_with_recorders(case: Case) -> list[AlarmRecorder]:
    (target,) = case.spec.targets
    base_spec = case.spec.to_json() | {"horizon": HORIZONS, "targets": {target: LIMITS}}
    sensor, readings, results = Sensor("bf"), case.history.readings, case.history.results
    sensor.apply_command(SpecChanged(parse_spec(base_spec), 0))
    recorders = [
        AlarmRecorder(sensor, parse_spec(base_spec | {"alarms": {"limit_probability": threshold}}))
        for threshold in THRESHOLDS
    ]
    arrivals = [
        (int(time) + delay, batch[row : row + 1])
        for batch, delay in ((results, case.spec.lab_delay), (readings, 0))
        for row, time in enumerate(batch.times)
    ]
    arrivals.sort(key=lambda arrival: arrival[0])
    for (now, batch), (following, _) in zip(arrivals, [*arrivals[1:], arrivals[-1]], strict=True):
        sensor.write(batch, now)
        for event in run_tuning(job) if (job := sensor.create_tuning_jobs(now)) else ():
            sensor.apply_command(event)
        sensor.drain_changes()
        for recorder in recorders:
            recorder.check(now, following)
    return recorders


def find_excursions(case: Case, kind: str, margin: float = 0.0) -> list[tuple[int, int]]:
    """Return the [start, stop) result indices of each run beyond the limit."""
    limit, high = LIMITS[kind], kind == "limit_high"
    past = case.actual > limit - margin if high else case.actual < limit + margin
    return np.flatnonzero(np.diff(np.r_[False, past, False])).reshape(-1, 2).tolist()


def compute_lab_alarm_intervals(case: Case, margin: float) -> AlarmIntervals:
    arrivals = [*(case.history.results.times + case.spec.lab_delay).tolist(), LATEST]
    return {
        kind: [
            (arrivals[first], arrivals[stop]) for first, stop in find_excursions(case, kind, margin)
        ]
        for kind in LIMITS
    }


def format_table_row(
    name: str, case: Case, intervals_by_kind: AlarmIntervals, max_horizon: int
) -> str:
    times, delay = case.history.results.times, case.spec.lab_delay
    start, end = int(times[-case.scored]), int(times[-1]) + delay
    excursions = new = alarms = false = active_duration = 0
    leads = []
    for kind, intervals in intervals_by_kind.items():
        excursion_ranges = find_excursions(case, kind)
        past = np.concatenate([times[first:stop] for first, stop in excursion_ranges])
        for sample in (int(times[first]) for first, _ in excursion_ranges if times[first] >= start):
            window_start, arrival_time = sample - max_horizon, sample + delay
            warnings = [
                raised
                for raised, cleared in intervals
                if raised < arrival_time and cleared > window_start
            ]
            excursions += 1
            new += any(raised >= window_start for raised in warnings)
            leads += [arrival_time - max(min(warnings), window_start)] if warnings else []
        for raised, cleared in intervals:
            active_duration += max(min(cleared, end) - max(raised, start), 0)
            if raised >= start:
                alarms += 1
                false += not ((past + delay >= raised) & (past <= cleared + max_horizon)).any()
    days = (end - start) / DAY
    cells = [
        name,
        f"{len(leads) / excursions:.0%} of {excursions}",
        f"{new / excursions:.0%}",
        f"{np.median(leads) / MINUTE:.0f} min" if leads else "none",
        f"{false / days:.1f}",
        f"{alarms / days:.1f}",
        f"{active_duration / (end - start):.0%}",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    (case,) = load_cases(["furnace-2023"])
    with threadpool_limits(1):
        recorders = replay_with_recorders(case)
    max_horizon = max(recorders[0].spec.horizons)
    times = case.history.results.times
    print(
        f"{(times[-1] - times[-case.scored]) / DAY:.0f} days; longest horizon "
        f"{max_horizon / HOUR:g} h\n"
    )
    print(
        "| Alarm on | Excursions warned of | By a new alarm | Median lead | False alarms a day "
        "| Alarms a day | Time in alarm |\n|---|---|---|---|---|---|---|"
    )
    for threshold, recorder in zip(THRESHOLDS, recorders, strict=True):
        print(
            format_table_row(
                f"Tapcast, `limit_probability` {threshold}",
                case,
                recorder.get_alarm_intervals(),
                max_horizon,
            )
        )
    for margin in MARGINS:
        name = f"The last lab result{f', {margin} inside the limits' if margin else ''}"
        print(format_table_row(name, case, compute_lab_alarm_intervals(case, margin), max_horizon))
    kinds = [alarm.condition.kind for alarm in recorders[0].raised.values()]
    print("\nAll alarms, warm-up included:", {kind: kinds.count(kind) for kind in sorted({*kinds})})


if __name__ == "__main__":
    main()
