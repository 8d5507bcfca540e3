"""The interface of one migration step."""

from typing import Any

Json = dict[str, Any]


class Upgrade:
    """A migration from one format to the next. Each method defaults to returning its input."""

    def upgrade_spec(self, spec: Json) -> Json:
        return spec

    def upgrade_events(self, events: list[Json]) -> list[Json]:
        return events

    def upgrade_snapshot(self, snapshot: Json) -> Json:
        return snapshot

    def upgrade_record(self, kind: str, body: Json) -> Json:
        return body

    def upgrade_alarm_list(self, alarm_list: Json) -> Json:
        return alarm_list
