"""Resource limits of one service process."""

from dataclasses import dataclass

from tapcast.schema.times import DAY


@dataclass(frozen=True)
class Limits:
    """Budgets and time limits. `api.settings` lets users set some of them."""

    memory_bytes: int = 4 << 30  # for all sensors in memory, and so for any one
    max_sensors: int = 10_000
    max_queued: int = 512  # requests waiting for their sensor; a large batch counts as several
    idle_seconds: float = 3600.0  # a sensor unused for this long is unloaded
    retention: int = 1827 * DAY  # of the audit record, in microseconds
    first_sweep_seconds: float = 60.0  # from the start until expired records are first removed
    sweep_seconds: float = 6 * 3600.0  # between later removals
    tuning_seconds: float = 900.0  # timeout of a tuning run
    bulk_debounce_seconds: float = 1.5  # tuning starts after bulk writes pause this long
    batch_cells: int = 2_000_000  # maximum rows times columns in a batch of gateway values
    snapshot_seconds: float = 0.5  # a snapshot is taken when the log would take this long to replay
