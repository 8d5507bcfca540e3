"""Recover a sensor's state by replaying its log, from memory or from a snapshot."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import structlog

from tapcast.errors import CorruptDataError, UnavailableError
from tapcast.runtime.metrics import RuntimeMetrics
from tapcast.schema.codec import decode_events
from tapcast.sensor.sensor import Sensor
from tapcast.store.base import LogPosition, Store, make_not_found_error

_ENTRY_BATCH_SIZE = 200  # log entries read in one call to the store

log = structlog.get_logger()


@dataclass
class LoadedSensor:
    """A sensor in memory, and the position of the last log entry applied to it."""

    sensor: Sensor
    position: LogPosition
    replay_seconds: float = 0.0  # processor time to replay the log since the last snapshot
    compact_at: float = 0.0  # earliest next compaction, on the monotonic clock


class BrokenChainError(CorruptDataError):
    """The log does not continue from the loaded state: it was trimmed, rewound or recreated."""

    def __init__(self, position: LogPosition, *, rewound: bool) -> None:
        super().__init__(f"the log has a gap or fork after entry {position.sequence}")
        self.rewound = rewound


def replay_log(store: Store, name: str, state: LoadedSensor) -> None:
    """Apply the log entries after `state.position`. Costs one store call if there are none."""
    while True:
        tail = store.read_log(name, state.position.sequence, _ENTRY_BATCH_SIZE)
        if tail is None:
            raise make_not_found_error(name)
        for entry in tail.entries:
            if entry.after != state.position:
                break
            started = time.thread_time()
            with translate_decode_errors(f"log entry {entry.position.sequence}"):
                for event in decode_events(entry.payload):
                    state.sensor.apply(event)
                state.sensor.drain_changes()
            state.position = entry.position
            state.replay_seconds += time.thread_time() - started
        if state.position == tail.head:
            return
        if not tail.entries or state.position != tail.entries[-1].position:
            creation_id, sequence, _ = state.position
            log_position = tail.entries[0].after if tail.entries else tail.head
            rewound = log_position.creation_id == creation_id and log_position.sequence <= sequence
            raise BrokenChainError(state.position, rewound=rewound)


def recover_sensor(store: Store, name: str, metrics: RuntimeMetrics) -> LoadedSensor:
    """Load the latest valid snapshot and replay the log, or replay it from the start."""
    head = store.get_head(name)
    if head is None:
        raise make_not_found_error(name)
    snapshots = store.list_snapshots(name)
    error_messages = []
    for failed_count, origin in enumerate([*snapshots, LogPosition(head.creation_id, 0, "")]):
        try:
            state = LoadedSensor(_load_sensor_at(store, name, origin), origin)
            replay_log(store, name, state)
        except CorruptDataError as error:
            error_messages.append(str(error))
            continue
        if failed_count:
            _drop_corrupt_snapshots(store, name, snapshots[:failed_count], error_messages, metrics)
            state.replay_seconds = float("inf")
        return state
    current_head = store.get_head(name)
    if (
        current_head is None
        or current_head.creation_id != head.creation_id
        or store.list_snapshots(name) != snapshots
    ):
        raise UnavailableError(f"another replica changed {name!r} while it was being read")
    raise CorruptDataError(
        f"sensor {name!r} is corrupt ({'; '.join(dict.fromkeys(error_messages))}). Its data has "
        "been "
        "left as it is: delete the sensor, then restore it from an export"
    )


def _load_sensor_at(store: Store, name: str, origin: LogPosition) -> Sensor:
    if not origin.sequence:
        return Sensor(name)
    with translate_decode_errors(f"snapshot {origin.sequence}"):
        payload = store.load_snapshot(name, origin)
        if payload is None:
            raise CorruptDataError("it is missing")
        return Sensor.restore(payload)


def _drop_corrupt_snapshots(
    store: Store,
    name: str,
    corrupt_positions: list[LogPosition],
    error_messages: list[str],
    metrics: RuntimeMetrics,
) -> None:
    log.warning("recovered from a corrupt snapshot", sensor=name, causes=error_messages)
    metrics.snapshot_repairs.inc()
    with suppress(UnavailableError, CorruptDataError):
        for position in corrupt_positions:
            store.drop_snapshot(name, position)


@contextmanager
def translate_decode_errors(description: str) -> Iterator[None]:
    """Re-raise any error but UnavailableError and MemoryError as data corruption."""
    try:
        yield
    except UnavailableError, MemoryError:
        raise
    except Exception as error:
        raise CorruptDataError(f"{description}: {error}") from error
