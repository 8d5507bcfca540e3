"""The keys of every stored type, as a JSON tree with null leaves.

    python -m tests.store.stored_fields > tests/store/fixtures/format-N/stored-fields.json

Run it once at the release of each format.
"""

import dataclasses
import json
import typing

from tapcast.schema.alarms import AlarmList
from tapcast.schema.events import Event
from tapcast.sensor.sensor import Snapshot


def build_skeletons(annotation):
    """Return one tree for each alternative of `annotation` that contains a dataclass."""
    if dataclasses.is_dataclass(annotation):
        if annotation.__name__ == "Reason":  # stored by position
            return []
        hints, tree = typing.get_type_hints(annotation), {}
        for field in dataclasses.fields(annotation):
            # The last alternative, because a challenger's event nests more keys in its last.
            tree[field.name] = (build_skeletons(hints[field.name]) or [None])[-1]
        return [tree | {"event": annotation.event} if "event" in tree else tree]
    trees = [tree for argument in typing.get_args(annotation) for tree in build_skeletons(argument)]
    origin = typing.get_origin(annotation)
    if origin is dict:
        return [{"*": tree} for tree in trees]
    return [trees] if trees and origin in (list, tuple) else trees


def build_stored_fields():
    [snapshot], [alarm_list] = build_skeletons(Snapshot), build_skeletons(AlarmList)
    return {"snapshot": snapshot, "events": build_skeletons(Event), "alarm_list": alarm_list}


if __name__ == "__main__":
    print(json.dumps(build_stored_fields(), indent=1))
