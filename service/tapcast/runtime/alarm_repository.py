"""Read sensors' alarms from the store without loading the sensors.

A write that changes a sensor's alarms also stores a copy of the alarm list as one row.
"""

from contextlib import suppress

from tapcast.errors import CorruptDataError, UnavailableError
from tapcast.schema import events
from tapcast.schema.alarms import AlarmList
from tapcast.schema.codec import decode_alarm_list, encode_alarm_list
from tapcast.store.base import Row, RowKey, Store

_ROW_KIND, _ROW_KEY = "alarms", RowKey(0, "")


def is_alarm_list_change(event: events.Event) -> bool:
    if isinstance(event, events.AlarmsChanged):
        return bool(event.alarms)
    return isinstance(event, events.AlarmAcknowledged | events.NotificationsDelivered)


def to_alarm_list_row(alarm_list: AlarmList, now: int) -> Row:
    return Row(_ROW_KIND, *_ROW_KEY, now, encode_alarm_list(alarm_list))


class AlarmRepository:
    """Reads the stored alarm lists. Thread-safe."""

    def __init__(self, store: Store) -> None:
        self._store = store
        # By sensor: the list, encoded and decoded.
        self._cached_lists: dict[str, tuple[bytes, AlarmList]] = {}

    def read_alarm_list(self, name: str) -> AlarmList:
        rows = self._store.read_rows(name, _ROW_KIND, _ROW_KEY, _ROW_KEY.time + 1, 1)
        if not rows:
            self._cached_lists.pop(name, None)
            return AlarmList()
        cached = self._cached_lists.get(name)
        if cached is None or cached[0] != rows[0].body:
            alarm_list = AlarmList()
            with suppress(CorruptDataError):  # the next alarm change overwrites it
                alarm_list = decode_alarm_list(rows[0].body)
            cached = self._cached_lists[name] = rows[0].body, alarm_list
        return cached[1]

    def read_or_get_cached(self, name: str) -> AlarmList:
        """Read the sensor's alarm list, or return the cached list if the store fails."""
        if not self._store.is_failing:
            with suppress(UnavailableError, CorruptDataError):
                return self.read_alarm_list(name)
        return self._cached_lists.get(name, (b"", AlarmList()))[1]
