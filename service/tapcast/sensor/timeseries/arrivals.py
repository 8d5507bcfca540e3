"""Records the order in which recent lab results were received. Limit alarms depend on it."""

from dataclasses import dataclass, field, replace

from tapcast.schema.batch import NO_TIME
from tapcast.schema.censoring import Qualifier
from tapcast.schema.times import DAY, EARLIEST

MAX_RESULT_AGE = DAY  # beyond the lab delay; an older result raises no alarm
_MIN_HISTORY_COUNT = 20  # results of one target in one write
_RETAINED_COUNT = 32  # per target, besides those that no later result follows
_MAX_COUNT = 20_000  # per target


@dataclass(frozen=True, slots=True)
class Arrival:
    """One target's lab result, and when its current value was received."""

    time: int  # of the sample; NO_TIME while it waits for the reading with its id
    id: str
    value: float
    qualifier: Qualifier | None = None
    received_at: int = EARLIEST
    write_number: int = 0  # equal for the results of one request; 0 if unknown
    is_history: bool = False  # loaded in bulk, so its order of arrival has no meaning

    @property
    def latest_sample_time(self) -> int:
        """The sample time, or its upper bound if it is unknown."""
        return self.received_at if self.time == NO_TIME else self.time

    def is_fresh(self, at: int, lab_delay: int) -> bool:
        return at - self.latest_sample_time - lab_delay <= MAX_RESULT_AGE


@dataclass
class ArrivalLog:
    """Each target's recent results that are in force, in order of arrival."""

    by_target: dict[str, list[Arrival]] = field(default_factory=dict)
    first_received_at: int | None = None
    last_received_at: int | None = None
    write_number: int = 0

    def record_results(
        self, target: str, results: list[Arrival], at: int, lab_delay: int, *, is_live: bool
    ) -> None:
        """Record new or corrected `results` of `target`, received at server time `at`.

        In a bulk write, results sampled before the first write are history. So are those with no
        sample time, unless the sensor `is_live`.
        """
        if not results:
            return
        if at != self.last_received_at:
            self.last_received_at, self.write_number = at, self.write_number + 1
        if self.first_received_at is None:
            self.first_received_at = at
        is_bulk, newest_time = len(results) >= _MIN_HISTORY_COUNT, max(r.time for r in results)
        received = {}
        for result in results:
            is_timed = result.time != NO_TIME
            is_history = is_bulk and (
                result.time <= self.first_received_at if is_timed else not is_live
            )
            is_old = is_timed and not result.is_fresh(at, lab_delay)
            if (is_timed and result.time == newest_time) or not (is_history or is_old):
                received[result.time, result.id] = Arrival(
                    result.time, result.id, result.value, result.qualifier, at, self.write_number,
                    is_history,
                )  # fmt: skip
        self.remove_results(target, {(result.time, result.id) for result in results})
        arrivals = self.by_target[target] = [*self.by_target.get(target, ()), *received.values()]
        if len(arrivals) > 2 * _RETAINED_COUNT:
            self.by_target[target] = _trim_arrivals(arrivals)

    def assign_times(self, time_by_id: dict[str, int]) -> None:
        """Give waiting results their sample times. Their order of arrival does not change."""
        keys = {(time, item_id) for item_id, time in time_by_id.items()}
        for target, arrivals in self.by_target.items():
            matched_ids = {item.id for item in arrivals if item.time == NO_TIME}
            self.by_target[target] = [
                replace(item, time=time_by_id.get(item.id, NO_TIME))
                if item.time == NO_TIME
                else item
                for item in arrivals
                if not ((item.time, item.id) in keys and item.id in matched_ids)
            ]

    def remove_results(self, target: str, keys: set[tuple[int, str]]) -> None:
        """Remove `target`'s results whose (time, id) is in `keys`."""
        if arrivals := self.by_target.get(target):
            self.by_target[target] = [item for item in arrivals if (item.time, item.id) not in keys]


def _trim_arrivals(arrivals: list[Arrival]) -> list[Arrival]:
    """Drop older `arrivals` for which a retained result was both sampled and received later."""
    older, retained = arrivals[:-_RETAINED_COUNT], arrivals[-_RETAINED_COUNT:]
    write_number, time = retained[0].write_number, max(item.time for item in retained)
    last_write_number = retained[-1].write_number
    last_time = max(item.time for item in retained if item.write_number == last_write_number)
    return [
        *(
            item
            for item in older
            if item.latest_sample_time >= (time if item.write_number < write_number else last_time)
            or item.write_number == last_write_number
        ),
        *retained,
    ][-_MAX_COUNT:]
