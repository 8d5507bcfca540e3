"""Imported by the fork server, to do the slow part of startup once.

Polars is not imported, because its threads would not survive a fork.
"""

import tapcast.api.server
import tapcast.cli
import tapcast.client
import tapcast.store.redis  # noqa: F401
from tapcast.schema.codec import decode_events, encode_events
from tapcast.schema.events import SpecChanged
from tapcast.schema.spec import parse_spec
from tapcast.sensor.sensor import Sensor


def _build_codecs():
    sensor = Sensor("first")
    sensor.apply_command(SpecChanged(parse_spec({"inputs": ["a"], "targets": ["y"]}), 0))
    decode_events(encode_events(sensor.drain_changes().events))
    Sensor.restore(sensor.to_snapshot())


_build_codecs()
