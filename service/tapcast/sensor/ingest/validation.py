"""Splits a batch into readings and lab results, assigns timestamps and rejects invalid items."""

from dataclasses import dataclass, replace

import numpy as np

from tapcast.schema import limits
from tapcast.schema.batch import NO_TIME, Batch, Rejection, RejectionCode
from tapcast.schema.events import QuarantineChanged
from tapcast.schema.times import EARLIEST, SECOND, format_time
from tapcast.sensor.ingest.clock_jumps import ClockAssessment
from tapcast.sensor.modes import select_mode
from tapcast.sensor.timeseries.history import History
from tapcast.sensor.timeseries.sample_ids import IdIndex, is_duplicate
from tapcast.sensor.timeseries.sources import DIRECT_SOURCE
from tapcast_solvers.samples import Bools, Floats, Ints

_RARE_VALUE_FRACTION = 0.005  # of results; a rarer value identifies one sample
_MIN_RESULTS_FOR_RARITY = 20  # stored results needed to classify a value as rare
_CLOCK_JUMP_MESSAGE = (
    "time: other readings are stored for this time, so the source's clock seems to have jumped "
    'back; to replace them, send items with "force": true'
)
_QUARANTINE_MESSAGE = (
    "time: other readings are stored for this period, so the source's clock may have jumped back; "
    'the item is quarantined and unused; to confirm it, send it again with "force": true'
)


@dataclass(frozen=True)
class ValidatedBatch:
    """A batch's accepted readings and lab results, with timestamps where they can be determined."""

    readings: Batch
    results: Batch
    rejected: list[Rejection]
    resent: list[int]  # items already included in a downsampled mean
    quarantine_change: QuarantineChanged | None
    is_clock_confirmed: bool  # the batch continues a quarantined run that was no clock jump


def validate_batch(
    history: History, batch: Batch, now: int, source: str, *, check_clock: bool = True
) -> ValidatedBatch:
    """Split `batch` into readings and lab results, rejecting items that cannot be stored."""
    spec, downsampled_until = history.spec, history.readings.downsampled_until
    inputs = batch.select_columns(tuple(spec.inputs))
    targets = batch.select_columns(tuple(spec.targets))
    has_result = np.isfinite(targets)
    is_reading = np.isnan(inputs).sum(axis=1) < len(spec.inputs)
    times = _assign_timestamps(history, batch, inputs, is_reading, now)
    if history.readings.is_heartbeat_source(source):
        is_reading |= ~has_result.any(axis=1) & (times > downsampled_until)
    rejected: dict[int, Rejection] = {}

    def reject(mask: Bools, code: RejectionCode, reason: str) -> Bools:
        for index in batch.indices[mask].tolist():
            rejected.setdefault(index, Rejection(index, code, reason))
        return ~mask

    timed = times != NO_TIME
    if (impossible := timed & ((times < EARLIEST) | (times > now + limits.MAX_CLOCK_LEAD))).any():
        reject(impossible & (times < EARLIEST), "bad_time", "time: before the year 1900")
        future_message = (
            f"time: more than five minutes ahead of the server's clock, {format_time(now)}"
        )
        is_reading &= reject(impossible, "future", future_message)
        has_result[impossible] = False
    resent: list[int] = []
    # Check two buckets: after coarsening, a late value may belong to the next mean.
    if (
        old := is_reading & history.readings.is_downsampled(np.where(is_reading, times, now), 2)
    ).any():
        covered = old[:, None] & _mask_downsampled(history, times) & ~np.isnan(inputs)
        inputs = np.where(covered, np.nan, inputs)
        is_reading &= ~old | ~np.isnan(inputs).all(axis=1)
        if source == DIRECT_SOURCE:  # it may be a correction, so do not report it as stored
            downsampled_message = (
                f"time: readings up to {format_time(downsampled_until)} have been downsampled, and "
                "cannot be changed"
            )
            reject(covered.any(axis=1), "too_old", downsampled_message)
        else:
            resent = batch.indices[covered.any(axis=1)].tolist()
    readings = replace(batch, names=tuple(spec.inputs), times=times, values=inputs)
    filters, comparable = select_mode(spec).ingest_filters, is_reading & ~old
    clock = ClockAssessment(np.zeros(len(batch), np.bool_))
    if check_clock:
        clock = filters.assess_clock(history.readings, readings, comparable, now, source)
    quarantine_change = None
    if clock.changes_quarantine:
        quarantined = replace(batch, times=times)[clock.quarantined_items]
        quarantine_change = QuarantineChanged(quarantined, clock.run_action, now)
    if (jumped := clock.rejected).any():
        message = _QUARANTINE_MESSAGE if source == DIRECT_SOURCE else _CLOCK_JUMP_MESSAGE
        is_reading &= reject(jumped, "clock_jump", message)
        has_result[jumped] = False
    for column, name in enumerate(spec.targets):
        if (until := history.results.dropped_until.get(name)) is not None:
            dropped_message = (
                f"{name}: results up to {format_time(until)} are no longer held by the sensor, and "
                "cannot be changed"
            )
            old = has_result[:, column] & timed & (times <= until + spec.get_timestamp_delay(name))
            has_result[:, column] &= reject(old, "too_old", dropped_message)
    if len(history.results.untimed) + np.count_nonzero(~timed) > limits.MAX_PENDING_RESULTS:
        limit_message = f"id: the limit of {limits.MAX_PENDING_RESULTS} waiting results is reached"
        has_result &= reject(
            _mask_over_pending_limit(history, batch, ~timed), "too_many", limit_message
        )[:, None]
    results = replace(
        readings, names=tuple(spec.targets), values=np.where(has_result, targets, np.nan)
    )
    results = _shift_to_sample_times(history, results[has_result.sum(axis=1) > 0])
    return ValidatedBatch(
        readings[is_reading],
        results,
        [*rejected.values()],
        resent,
        quarantine_change,
        clock.is_confirmed,
    )


def _mask_downsampled(history: History, times: Ints) -> Bools:
    """Return an (m, inputs) mask: the input reported at that time, or the time precedes all
    means.
    """
    readings = history.readings
    covered = np.column_stack([readings.reported.contains(name, times) for name in readings.inputs])
    return covered | (times < readings.tier_boundaries[-1])[:, None]


def _shift_to_sample_times(history: History, results: Batch) -> Batch:
    """Subtract the lab delay from results stamped at report time, splitting items whose delays
    differ.
    """
    delays = [history.spec.get_timestamp_delay(name) for name in results.names]
    if not (len(results) and any(delays)):
        return results
    distinct_delays = np.unique(delays)
    split = results[np.repeat(np.arange(len(results)), len(distinct_delays))]
    shifts = np.tile(distinct_delays, len(results))
    values = np.where(shifts[:, None] == delays, split.values, np.nan)
    times = split.times - np.where(split.times == NO_TIME, 0, shifts)
    return replace(split, times=times, values=values)[np.isfinite(values).sum(axis=1) > 0]


def resolve_sample_times(history: History, results: Batch) -> Batch:
    """Give each result that has only an id the time of its sample. Pending results keep NO_TIME."""
    if not len(items := np.flatnonzero(results.times == NO_TIME)):
        return results
    readings, table, untimed = history.readings, history.results.rows, history.results.untimed
    id_index, times = IdIndex(table), results.times.copy()
    filters = select_mode(history.spec).ingest_filters
    oldest = (readings.latest_time or 0) - filters.compute_id_ttl(history.spec, table)
    is_reusable = filters.mask_reusable_ids(results)
    for item in items.tolist():
        item_id, cells = results.ids[item], results.values[item]
        sample_time = readings.get_last_use_time(item_id)
        sample_time = id_index.get_latest_time(item_id) if sample_time is None else sample_time
        if sample_time is not None and is_reusable[item]:
            waiting = untimed.find(NO_TIME, item_id)
            earlier = id_index.find_duplicate_time(item_id, cells)
            has_result = id_index.has_values(item_id, sample_time, cells)
            if earlier is not None and (has_result or _is_rare(table.values, cells)):
                sample_time = earlier  # a duplicate, possibly from before the id was reused
            elif (has_result and sample_time < oldest) or (
                waiting is not None and is_duplicate(untimed, waiting, cells)
            ):
                sample_time = None
        times[item] = NO_TIME if sample_time is None else sample_time
    return replace(results, times=times)


def _is_rare(stored: Floats, cells: Floats) -> bool:
    """Return True if `cells` are too rare in `stored` for a new sample to match them by chance."""
    columns = np.flatnonzero(np.isfinite(cells))
    same = np.count_nonzero((stored[:, columns] == cells[columns]).all(axis=1))
    return len(stored) >= _MIN_RESULTS_FOR_RARITY and int(same) <= max(
        _RARE_VALUE_FRACTION * len(stored), 1
    )


def _assign_timestamps(
    history: History, batch: Batch, inputs: Floats, is_reading: Bools, now: int
) -> Ints:
    """Return a timestamp for each item. Only a lab result with an id may keep NO_TIME."""
    times = batch.times.copy()
    latest_time = history.readings.latest_time or 0
    # Items without a time get consecutive microseconds, so their keys do not collide.
    stamp = latest_time + 1 if now <= latest_time < now + SECOND else now
    stamps: dict[str, int] = {}
    id_index = IdIndex(history.readings.rows)
    compute_id_ttl = select_mode(history.spec).ingest_filters.compute_id_ttl
    for item in np.flatnonzero(times == NO_TIME).tolist():
        item_id = batch.ids[item]
        if not item_id:
            times[item] = stamp + item
        elif is_reading[item]:
            sample_time = history.readings.get_last_use_time(item_id)
            may_be_resend = sample_time is not None and not batch.force[item]
            resent = id_index.find_duplicate_time(item_id, inputs[item]) if may_be_resend else None
            if sample_time is None or now - sample_time > compute_id_ttl(
                history.spec, history.results.rows
            ):
                sample_time = stamp + item
            times[item] = stamps.setdefault(item_id, sample_time) if resent is None else resent
    return times


def _mask_over_pending_limit(history: History, batch: Batch, untimed: Bools) -> Bools:
    waiting = set(history.results.get_pending().ids)
    surplus = np.zeros(len(batch), np.bool_)
    for item in np.flatnonzero(untimed).tolist():
        item_id = batch.ids[item]
        if item_id not in waiting and history.readings.get_last_use_time(item_id) is None:
            surplus[item] = len(waiting) >= limits.MAX_PENDING_RESULTS
            if not surplus[item]:
                waiting.add(item_id)
    return surplus
