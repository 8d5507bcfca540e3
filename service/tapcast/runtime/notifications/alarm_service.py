"""Facade over the alarm repository, the alarm scheduler and the notifiers."""

from collections.abc import Sequence

from tapcast.runtime.alarm_repository import AlarmRepository
from tapcast.runtime.cache import SensorCache
from tapcast.runtime.catalog import Catalog
from tapcast.runtime.notifications.alarm_scheduler import AlarmScheduler
from tapcast.runtime.notifications.notifier import Notifier
from tapcast.runtime.notifications.receivers import Receiver
from tapcast.schema.alarms import Alarm
from tapcast.schema.spec import Spec
from tapcast.store.base import make_not_found_error


class AlarmService:
    """Lists alarms. Once started, it also raises time-based alarms and sends notifications."""

    def __init__(self, cache: SensorCache, catalog: Catalog, receivers: Sequence[Receiver]) -> None:
        self._catalog = catalog
        self.repository = AlarmRepository(cache.store)
        self.scheduler = AlarmScheduler(cache, catalog)
        self.notifiers = [
            Notifier(receiver, cache, catalog, self.repository) for receiver in receivers
        ]

    def start(self) -> None:
        self.scheduler.start()
        for notifier in self.notifiers:
            notifier.start()

    def close(self) -> None:
        self.scheduler.close()
        for notifier in self.notifiers:
            notifier.close()

    def list_alarms(self, sensor: str | None = None) -> list[tuple[str, Alarm, Spec | None]]:
        """Return (sensor name, alarm, spec) for active and recent alarms. Blocks on the store."""
        specs = self._catalog.get_snapshot().specs
        if sensor is not None and sensor not in specs:
            raise make_not_found_error(sensor)
        return [
            (name, alarm, specs[name])
            for name in (specs if sensor is None else [sensor])
            for alarm in self.repository.read_alarm_list(name).alarms
        ]
