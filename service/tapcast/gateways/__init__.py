"""Stateless parsers from gateways' native payloads to points, registered in `PARSERS`."""

from collections.abc import Callable

from tapcast.gateways import kepware, line_protocol, telegraf
from tapcast.gateways.points import ParserOptions, Points

PARSERS: dict[str, Callable[[bytes, ParserOptions], Points]] = {
    "kepware": kepware.parse_payload,
    "telegraf": telegraf.parse_payload,
    "line-protocol": line_protocol.parse_payload,
}
