"""How the service's sensors use each tag."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from tapcast.client import Json
from tapcast.schema.times import parse_duration, parse_time


@dataclass
class TagUse:
    """The combined use of one tag by all sensors."""

    sensors: list[str] = field(default_factory=list)
    is_result: bool = False  # used by a target, so each value sent is a lab result
    is_category: bool = False
    max_age: int | None = None  # the shortest that is declared


def collect_tag_uses(sensors: Iterable[Json]) -> dict[str, TagUse]:
    """Return the use of each tag, from the service's sensor descriptions."""
    uses: dict[str, TagUse] = defaultdict(TagUse)
    for sensor in sensors:
        for group in ("inputs", "targets"):
            for name, signal_spec in (sensor.get("spec") or {}).get(group, {}).items():
                if "formula" in signal_spec:
                    continue
                use = uses[signal_spec.get("tag", name)]
                use.sensors.append(sensor["name"])
                use.is_result |= group == "targets"
                use.is_category |= signal_spec.get("category", False)
                if max_age := parse_duration(signal_spec.get("max_age", "0s")):
                    use.max_age = min(max_age, use.max_age or max_age)
    return dict(uses)


def get_latest_reading_times(sensors: Iterable[Json]) -> dict[str, int]:
    """Return the time of the latest reading of each sensor that has one."""
    times = {sensor["name"]: (sensor.get("prediction") or {}).get("time") for sensor in sensors}
    return {name: parse_time(time) for name, time in times.items() if time}
