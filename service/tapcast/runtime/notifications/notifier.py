"""Send alarm notifications to each receiver, in order and at least once."""

import time
from dataclasses import dataclass, field

import structlog

from tapcast.background.backoff import Backoff
from tapcast.background.periodic import PeriodicTask
from tapcast.errors import CorruptDataError, NotFoundError
from tapcast.runtime.alarm_repository import AlarmRepository
from tapcast.runtime.cache import SensorCache
from tapcast.runtime.catalog import Catalog
from tapcast.runtime.notifications.receivers import Receiver
from tapcast.schema.alarms import Alarm, AlarmList, NotificationKind
from tapcast.schema.events import NotificationsDelivered
from tapcast.schema.times import HOUR, SECOND
from tapcast.sensor.alarms.messages import format_notification

_POLL_SECONDS = 0.2  # interval between checks for this process's new notifications
_SWEEP_SECONDS = 10.0  # interval between checks for other processes' unsent notifications
_TAKEOVER_DELAY = 20 * SECOND  # until then, only the replica that logged a notification sends it
_BACKOFF = Backoff(initial_seconds=1.0, max_seconds=30.0)  # for a failing receiver
_MAX_CLEARED_AGE = HOUR  # a new receiver is not notified of alarms that cleared earlier

log = structlog.get_logger()


@dataclass(frozen=True)
class PendingNotification:
    """A notification that has not been delivered to a receiver."""

    at: int
    alarm: Alarm
    kind: NotificationKind
    count: int  # 1-based position among the alarm's notifications


def list_pending_notifications(
    receiver: str, alarm_list: AlarmList, now: int
) -> list[PendingNotification]:
    """Return the notifications in `alarm_list` not yet sent to `receiver`, oldest first."""
    since = alarm_list.receivers.get(receiver, now) - _MAX_CLEARED_AGE
    pending = [
        PendingNotification(at, alarm, kind, count)
        for alarm in alarm_list.alarms
        if alarm.cleared_at is None or alarm.cleared_at >= since
        for count, (kind, at) in enumerate(alarm.notifications, 1)
        if count > alarm.delivered.get(receiver, 0)
    ]
    return sorted(pending, key=lambda notification: notification.at)


@dataclass
class _Backlog:
    """Delivery state of one sensor's notifications."""

    is_local: bool = False  # if so, no other replica is sending them yet
    pending_count: int = 0
    sent_counts: dict[int, int] = field(default_factory=dict)  # counts by alarm, not yet in the log


class Notifier:
    """Delivers notifications to one receiver on its own thread, holding no lock while sending."""

    def __init__(
        self, receiver: Receiver, cache: SensorCache, catalog: Catalog, repository: AlarmRepository
    ) -> None:
        self._receiver, self._cache = receiver, cache
        self._catalog, self._repository = catalog, repository
        self._backlogs: dict[str, _Backlog] = {}  # by sensor, in round-robin order
        self._seen_list_counts: dict[str, int] = {}  # each handle's `alarm_lists_written`
        self._failure_count = 0  # consecutive failed sends
        self._sweep_at = 0.0
        self._sent_counter = cache.metrics.notifications.labels(receiver.label, "sent")
        self._failed_counter = cache.metrics.notifications.labels(receiver.label, "failed")
        self._pending_gauge = cache.metrics.pending_notifications.labels(receiver.label)
        # Errors have a long delay, because each retry on a failing store reloads a sensor.
        self._task = PeriodicTask(
            "tapcast-notifier", self._poll, self._get_next_delay, error_delay=_SWEEP_SECONDS
        )

    def start(self) -> None:
        self._task.start()

    def close(self) -> None:
        self._task.stop()

    def deliver_pending(self, *, sweep: bool = True) -> None:
        """Send pending notifications until the receiver fails. `sweep` checks every sensor."""
        for handle in self._cache.list_handles():
            written = handle.alarm_lists_written
            if written != self._seen_list_counts.get(handle.name, 0):
                self._seen_list_counts[handle.name] = written
                self._backlogs.setdefault(handle.name, _Backlog()).is_local = True
        for name in self._catalog.get_snapshot().specs if sweep else ():
            self._backlogs.setdefault(name, _Backlog())
        is_receiver_up = True
        for name, backlog in list(self._backlogs.items()):
            try:
                pending = self._list_pending(name, backlog)
                if pending and is_receiver_up:
                    is_receiver_up = self._send_notifications(name, backlog, pending)
                    if not is_receiver_up:
                        # Move to the back, so that a rejected notification blocks no other sensor.
                        self._backlogs[name] = self._backlogs.pop(name)
                if pending or backlog.sent_counts:
                    self._record_deliveries(name, backlog)
            except NotFoundError, CorruptDataError:
                backlog.pending_count = 0
            if not backlog.pending_count:
                del self._backlogs[name]
        self._pending_gauge.set(
            sum(sensor_backlog.pending_count for sensor_backlog in self._backlogs.values())
        )

    def _list_pending(self, name: str, backlog: _Backlog) -> list[PendingNotification]:
        if not self._receiver.is_subscribed(name):
            return []
        now = self._cache.clock()
        pending = list_pending_notifications(
            self._receiver.key, self._repository.read_alarm_list(name), now
        )
        pending = [
            notification
            for notification in pending
            if notification.count > backlog.sent_counts.get(notification.alarm.number, 0)
        ]
        if self._cache.store.is_shared and not backlog.is_local:
            pending = [
                notification for notification in pending if now - notification.at >= _TAKEOVER_DELAY
            ]
        backlog.pending_count = len(pending)
        return pending

    def _send_notifications(
        self, name: str, backlog: _Backlog, pending: list[PendingNotification]
    ) -> bool:
        receiver, spec = self._receiver, self._catalog.get_snapshot().specs.get(name)
        for notification in pending:
            title, body = format_notification(
                name, notification.alarm, notification.kind, spec, receiver.language
            )
            if self._task.is_stopped:
                return False
            if not receiver.send(title, body, is_cleared=notification.kind == "cleared"):
                self._failed_counter.inc()
                if not self._failure_count:
                    log.warning("sending a notification failed; retrying", receiver=receiver.label)
                self._failure_count += 1
                return False
            self._sent_counter.inc()
            if self._failure_count:
                log.info("sending notifications succeeded again", receiver=receiver.label)
            self._failure_count = 0
            backlog.sent_counts[notification.alarm.number] = notification.count
            backlog.pending_count -= 1
        return True

    def _record_deliveries(self, name: str, backlog: _Backlog) -> None:
        """Append the delivered counts to the sensor's log.

        The first attempt is logged even if it failed. That registers the receiver, so that it
        misses no later notification.
        """
        key, counts = self._receiver.key, sorted(backlog.sent_counts.items())
        if not counts and key in self._repository.read_alarm_list(name).receivers:
            return
        with self._cache.lock_sensor(name) as handle:
            assert handle is not None
            handle.update_without_caching(
                lambda sensor, now: sensor.apply(NotificationsDelivered(key, counts, now))
            )
        backlog.sent_counts.clear()

    def _get_next_delay(self) -> float:
        return _BACKOFF.compute_delay(self._failure_count) if self._failure_count else _POLL_SECONDS

    def _poll(self) -> None:
        if self._cache.store.is_failing:
            return
        if sweep := time.monotonic() >= self._sweep_at:
            self._sweep_at = time.monotonic() + _SWEEP_SECONDS
        self.deliver_pending(sweep=sweep)
