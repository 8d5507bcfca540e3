"""Convert a server's data changes to values for Tapcast, keeping constant inputs fresh.

A server reports nothing while a value is constant, so each input's last value is resent (renewed)
for as long as the subscription is live. Lab results are never renewed, because each resend would
become a training sample.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tapcast.connectors.opcua.samples import Sample
from tapcast.connectors.spool import TagValue, Value
from tapcast.schema.times import DAY

_BACKLOG_AGE = DAY  # changes that arrive this late are a backlog or replay, not clock skew
_BACKLOG_CHECKPOINT_KEY = ""  # a checkpoint key that no tag can have


@dataclass(slots=True)
class _LastValue:
    advanced_at: int  # server time at which `sent_time` last advanced
    value: Value
    source_time: int  # of the latest sample; a backfill starts here
    sent_time: int  # latest timestamp with which the value was sent


class LastValues:
    """The last value of each tag of one server. `drain` returns new values and checkpoints."""

    def __init__(self, checkpoints: Mapping[str, Any], now: int) -> None:
        self._last_by_tag = {
            tag: _LastValue(now, *checkpoint) for tag, checkpoint in checkpoints.items() if tag
        }
        self._in_backlog: bool = checkpoints.get(_BACKLOG_CHECKPOINT_KEY, False)
        self._pending_values: list[TagValue] = []
        self._changed_tags: set[str] = set()
        self._latest_change_time = self._changed_at = 0

    def get_source_time(self, tag: str) -> int | None:
        return last.source_time if (last := self._last_by_tag.get(tag)) else None

    def is_bad(self, tag: str) -> bool:
        return self._last_by_tag[tag].value is None

    def add_sample(self, sample: Sample, now: int, *, is_result: bool, live: bool) -> None:
        time, tag, value, received_at = sample
        self._changed_tags.add(tag)
        last = self._last_by_tag.get(tag)
        if last is None or time > last.sent_time:
            self._last_by_tag[tag] = _LastValue(now, value, time, time)
            self._pending_values.append(TagValue(tag, time, value))
            # A first good value may be arbitrarily old, so it does not indicate the clock.
            if live and last and last.value is not None and not is_result:
                self._latest_change_time = max(time, self._latest_change_time)
                self._changed_at = now
                self._in_backlog = now - self._latest_change_time > _BACKLOG_AGE
            elif value is not None and now - time <= _BACKLOG_AGE:
                self._in_backlog = False
            return
        # The sample is the node's current value, but is stamped no later than one already sent.
        has_new_timestamp = time != last.source_time or is_result
        if has_new_timestamp and value is not None:  # bad quality often carries a good value's time
            self._pending_values.append(TagValue(tag, time, value))
        if value != last.value and not is_result:
            if not has_new_timestamp or value is None or last.value is None:
                self._enqueue_value(tag, last, max(received_at, last.sent_time + 1), value)
                last.advanced_at = now
            elif time < last.sent_time:  # a renewal with a later timestamp must not hide it
                self._enqueue_value(tag, last, last.sent_time + 1, value)
        last.value, last.source_time = value, max(time, last.source_time)

    def resend_values(self, periods: Mapping[str, int], now: int) -> None:
        """Resend the value of each tag in `periods` that has not advanced for its period."""
        for tag, period in periods.items():
            if (last := self._last_by_tag.get(tag)) and now - last.advanced_at >= period:
                # While other tags are changing, use their timestamps, so that rows are shared. The
                # end of a backlog may not be the plant's current state.
                is_changing = self._in_backlog or now - self._changed_at < period
                time = min(self._latest_change_time, now) if is_changing else now
                if time > last.sent_time:
                    self._enqueue_value(tag, last, time, last.value)
                    last.advanced_at = now

    def resend_past_values(self, periods: Mapping[str, int], time: int) -> None:
        """Resend at a past `time` the value of each tag that was last sent a period or more ago.

        For use where the server's history shows that the values were constant.
        """
        for tag, period in periods.items():
            if (last := self._last_by_tag.get(tag)) and time - last.sent_time >= period:
                self._enqueue_value(tag, last, time, last.value)

    def drain(self) -> tuple[list[TagValue], dict[str, Any]]:
        """Return and clear the pending values and the changed tags' checkpoints."""
        changed = ((tag, self._last_by_tag[tag]) for tag in self._changed_tags)
        checkpoints = {tag: (last.value, last.source_time, last.sent_time) for tag, last in changed}
        values, self._pending_values, self._changed_tags = self._pending_values, [], set()
        if not checkpoints:
            return values, {}
        return values, {**checkpoints, _BACKLOG_CHECKPOINT_KEY: self._in_backlog}

    def _enqueue_value(self, tag: str, last: _LastValue, time: int, value: Value) -> None:
        last.sent_time = time
        self._pending_values.append(TagValue(tag, time, value))
        self._changed_tags.add(tag)
