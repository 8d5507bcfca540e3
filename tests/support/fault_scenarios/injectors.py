"""Fault injectors. Each alters a feed, and returns when the fault is detectable and has passed.

Both times depend only on the plant's data and the fault, never on a sensor's predictions.

A fault is detectable immediately if the readings are plainly abnormal; once values have been
constant for longer than ever before, if they flatline; or when the first result sampled after it
arrives, if only the lab can reveal it.

A temporary fault has passed after its end plus its duration (at least 8 steps), the lab delay and
the horizon. A permanent fault has passed 32 steps after it is detectable, which is the time allowed
to learn the new state.
"""

from dataclasses import dataclass, replace
from functools import partial

from numpy.random import Generator

from tests.support.fault_scenarios.baseline import BaselineStatistics
from tests.support.fault_scenarios.feed import Feed, Result

RECOVERY_STEPS = 32  # within which `good` must be back
_MIN_SETTLING_STEPS = 8  # steps
_POLLS_PER_STEP = 20  # of a held lab tag
_UNITS = ((1.8, 32), (1000, 0), (0.001, 0), (2.2046, 0), (0.1, 0))  # factor and offset


@dataclass(frozen=True)
class Episode:
    """The times of one fault. A permanent fault ends when it becomes detectable."""

    began: int
    detectable: int
    ended: int
    passed: int


@dataclass(frozen=True)
class FaultContext:
    """The feed and period to inject a fault into: `start` to `end`, or from `start` on."""

    feed: Feed
    baseline: BaselineStatistics
    start: int
    end: int
    rng: Generator

    def select_readings(self, *, permanent=False):
        return [item for item in self.feed.readings if self._is_in_period(item.measured, permanent)]

    def select_results(self, *, permanent=False):
        real = (item for item in self.feed.results if item.truth is not None)
        return [item for item in real if self._is_in_period(item.sampled, permanent)]

    def _is_in_period(self, time, permanent):
        return self.start <= time and (permanent or time < self.end)

    def choose(self, options):
        return options[self.rng.integers(len(options))]

    def sample_items(self, items):
        """Return the first of `items`, and a random third of the rest."""
        return items[:1] + [item for item in items[1:] if self.rng.random() < 1 / 3]

    def draw_signed(self, low, high):
        return self.choose((-1, 1)) * self.rng.uniform(low, high)

    def choose_relevant_input(self):
        """Choose one of the two inputs most correlated with the target."""
        return self.choose(self.baseline.by_relevance[:2])

    def get_first_result_arrival(self):
        return min(item.arrival for item in self.select_results(permanent=True))

    def make_temporary_episode(self, detectable=None, *, end=None):
        end = end or self.end
        settling_time = max(end - self.start, _MIN_SETTLING_STEPS * self.baseline.step)
        passed = end + settling_time + self.feed.lab_delay + self.feed.horizon
        return Episode(self.start, detectable or self.start, end, passed)

    def make_permanent_episode(self, detectable=None):
        detectable = detectable or self.start
        return Episode(
            self.start, detectable, detectable, detectable + RECOVERY_STEPS * self.baseline.step
        )

    def rescale_input(self, name, factor, offset):
        for reading in self.select_readings(permanent=True):
            if name in reading.values:
                reading.values[name] = factor * reading.values[name] + offset

    def rescale_lab(self, factor, offset):
        """Rescale the results, and their true values too, from `start` on."""
        for result in self.select_results(permanent=True):
            result.truth = factor * result.truth + offset
            if result.value is not None:
                result.value = factor * result.value + offset


def inject_outage(context, *, all_inputs, backfilled):
    """All inputs, or the more relevant half, go unreported. A backfill comes up to 4 steps late."""
    ranked = context.baseline.by_relevance
    missing = ranked if all_inputs else ranked[: len(ranked) // 2]
    arrival = context.end + context.choose(range(5)) * context.baseline.step
    for reading in context.select_readings():
        values = {name: reading.values.pop(name) for name in missing if name in reading.values}
        if backfilled:
            context.feed.readings.append(replace(reading, arrival=arrival, values=values))
    return context.make_temporary_episode()


def inject_blackout(context):
    """An outage that loses the lab's results too, as where one gateway carries both."""
    for result in context.select_results():
        result.value = None
    return inject_outage(context, all_inputs=True, backfilled=False)


def inject_plant_stop(context, *, analysed):
    """Inputs fall to idle values. No samples are taken, or else an analyser reads next to zero."""
    for name in context.baseline.inputs:
        mean, std = context.baseline.compute_mean_and_std(name)
        idle = mean * context.choose((0, 0.1, 0.5))
        for reading in context.select_readings():
            if name in reading.values:
                reading.values[name] = idle + 0.02 * std * context.rng.normal()
    for result in context.select_results():
        idle = 0.05 * context.baseline.truths.std() * abs(context.rng.normal())
        result.value = result.truth = idle if analysed else None
    return context.make_temporary_episode()


def inject_flatline(context, *, all_inputs):
    """Hold all inputs constant, as a hung PLC does, or one, as a stuck instrument does."""
    names = context.baseline.inputs if all_inputs else [context.choose_relevant_input()]
    frozen_values = {}
    for reading in context.select_readings():
        for name in reading.values.keys() & names:
            reading.values[name] = frozen_values.setdefault(name, reading.values[name])
    times = sorted(item.measured for item in context.select_readings()) or [context.end]
    detection_time = times[0] + context.baseline.find_longest_flatline(names)
    return context.make_temporary_episode(
        next((time for time in times if time > detection_time), context.end)
    )


def inject_clock_jump(context, *, direction):
    """The gateway's clock is out by 3 to 12 steps, until it is set right. The lab's is true."""
    jump = context.choose(range(3, 13)) * context.baseline.step
    for reading in context.select_readings():
        reading.timestamp += direction * jump
    # A clock that was ahead has already stamped the times that follow.
    return context.make_temporary_episode(end=context.end + max(direction * jump, 0))


def inject_input_unit_change(context):
    context.rescale_input(context.choose_relevant_input(), *context.choose(_UNITS))
    return context.make_permanent_episode()


def inject_lab_unit_change(context):
    context.rescale_lab(*context.choose(_UNITS))
    return context.make_permanent_episode(context.get_first_result_arrival())


def inject_input_offset(context):
    """An instrument is recalibrated by one or two of its standard deviations."""
    name = context.choose_relevant_input()
    context.rescale_input(
        name, 1, context.draw_signed(1, 2) * context.baseline.compute_mean_and_std(name)[1]
    )
    return context.make_permanent_episode(context.get_first_result_arrival())


def inject_input_gain(context):
    """Its span changes by 25 to 50%, from a zero four standard deviations below its level."""
    name, change = context.choose_relevant_input(), context.draw_signed(0.25, 0.5)
    mean, std = context.baseline.compute_mean_and_std(name)
    context.rescale_input(name, 1 + change, -change * (mean - 4 * std))
    return context.make_permanent_episode(context.get_first_result_arrival())


def inject_lab_offset(context):
    """The lab is recalibrated by one or two of the target's standard deviations."""
    context.rescale_lab(1, context.draw_signed(1, 2) * context.baseline.truths.std())
    return context.make_permanent_episode(context.get_first_result_arrival())


def inject_grade_change(context):
    """Two inputs move by 4 to 6 standard deviations, and the target takes a new level and gain."""
    for name in context.baseline.by_relevance[:2]:
        context.rescale_input(
            name, 1, context.draw_signed(4, 6) * context.baseline.compute_mean_and_std(name)[1]
        )
    truths, gain = context.baseline.truths, context.rng.uniform(0.6, 1.6)
    context.rescale_lab(gain, (1 - gain) * truths.mean() + context.rng.uniform(2, 4) * truths.std())
    return context.make_permanent_episode()


def inject_repeated_lab_value(context):
    """Results come only as a tag that holds the newest one, polled with no id 20 times a step."""
    feed, step = context.feed, context.baseline.step
    reported = [item for item in feed.results if item.value is not None]
    reported.sort(key=lambda item: item.arrival)
    for time in range(context.start, context.end, step // _POLLS_PER_STEP):
        available = [item.value for item in reported if item.arrival <= time]
        flushed = time + (context.start - time) % step
        feed.results.append(
            Result(time, time, flushed, [context.baseline.truths[-1], *available][-1], None)
        )
    for result in reported:
        if context.start <= result.arrival < context.end:
            result.value = None
    return context.make_temporary_episode()


def inject_reused_ids(context):
    """The sample counter starts again. Results come by id alone, some just before their reading."""
    readings = {item.measured: item for item in context.select_readings() if item.live}
    paired = [item for item in context.select_results() if item.sampled in readings]
    for result, old_id in zip(paired, context.baseline.ids, strict=False):
        result.timestamp = None
        result.id = readings[result.sampled].id = old_id
    for result in context.sample_items(paired):
        result.arrival = result.sampled - 1
    return context.make_temporary_episode()


def inject_gross_input_error(context):
    """Now and then one reading of an input is 0, 20 times too large, or a full-scale marker."""
    name, (factor, offset) = (
        context.choose_relevant_input(),
        context.choose(((0, 0), (20, 0), (0, 32767))),
    )
    readings = [item for item in context.select_readings() if name in item.values]
    for reading in context.sample_items([item for item in readings if item.id] or readings):
        reading.values[name] = factor * reading.values[name] + offset
    return context.make_temporary_episode()


def inject_gross_lab_error(context):
    """Now and then a result is typed as 0, or 10 or 100 times too large."""
    factor = context.choose((0, 10, 100))
    for result in context.sample_items(
        [item for item in context.select_results() if item.value is not None]
    ):
        result.value *= factor
    return context.make_temporary_episode(context.get_first_result_arrival())


KINDS = {
    "outage": partial(inject_outage, all_inputs=True, backfilled=False),
    "outage-backfilled": partial(inject_outage, all_inputs=True, backfilled=True),
    "part-outage": partial(inject_outage, all_inputs=False, backfilled=False),
    "part-outage-backfilled": partial(inject_outage, all_inputs=False, backfilled=True),
    "blackout": inject_blackout,
    "stop": partial(inject_plant_stop, analysed=False),
    "stop-analysed": partial(inject_plant_stop, analysed=True),
    "hang": partial(inject_flatline, all_inputs=True),
    "stuck": partial(inject_flatline, all_inputs=False),
    "clock-back": partial(inject_clock_jump, direction=-1),
    "clock-forward": partial(inject_clock_jump, direction=1),
    "input-unit": inject_input_unit_change,
    "lab-unit": inject_lab_unit_change,
    "input-offset": inject_input_offset,
    "input-gain": inject_input_gain,
    "lab-offset": inject_lab_offset,
    "grade-change": inject_grade_change,
    "held-lab": inject_repeated_lab_value,
    "reused-ids": inject_reused_ids,
    "gross-input": inject_gross_input_error,
    "gross-lab": inject_gross_lab_error,
}
