"""`--check` for one OPC UA server."""

import math
from pathlib import Path

from asyncua import Client, ua

from tapcast import client as tapcast
from tapcast.client import Json
from tapcast.connectors.check_report import CheckReport, find_sensor
from tapcast.connectors.clock import get_current_time
from tapcast.connectors.config import OpcUaConfig
from tapcast.connectors.flat_keys import is_data_key
from tapcast.connectors.opcua.history import read_raw_history
from tapcast.connectors.opcua.nodes import Variable, check_node_ids, describe_nodes
from tapcast.connectors.opcua.reader import find_readable_nodes
from tapcast.connectors.opcua.samples import to_sample
from tapcast.connectors.opcua.session import (
    check_running,
    describe_error,
    get_status_name,
    is_good,
    open_session,
    read_server_time,
)
from tapcast.connectors.opcua.subscription import Subscription
from tapcast.connectors.opcua.write_plan import find_write_faults
from tapcast.connectors.tag_uses import TagUse, collect_tag_uses
from tapcast.schema.suggestions import TagSuggester
from tapcast.schema.times import MINUTE, SECOND, format_approximate_duration, format_time

_CLOCK_TOLERANCE = 15 * SECOND  # more, plus a 10 s renewal, nears the shortest max_age


async def check_server(
    config: OpcUaConfig,
    server_configs: list[OpcUaConfig],
    service: tapcast.Client,
    sensors: list[Json] | None,
    state_directory: Path,
    report: CheckReport,
) -> None:
    """Check one server's connection, clock and nodes. `sensors` is None if Tapcast is down."""
    predictions = {}
    uses = collect_tag_uses(sensors or [])
    if sensors is not None:
        _check_tags(config, uses, report)
        for sensor in config.write:
            with report.check_subject(f"write.{sensor}"):
                predictions[sensor] = service.flat_prediction(find_sensor(sensor, sensors)["name"])
    async with open_session(config, state_directory) as client:
        report.print_ok(f'connected with security = "{config.security}"')
        if config.password and config.security != "sign-and-encrypt":
            report.print_note(
                "without encryption, the password may cross the network as plain text"
            )
        with report.check_subject(config.endpoint):
            await check_running(client)
            check_node_ids(server_configs, await client.get_namespace_array())
        now = await _check_clock(client, report)
        await _check_reads(client, config, uses, now, report)
        for sensor, nodes in config.write.items():
            await _check_writes(client, sensor, nodes, predictions.get(sensor), report)


def _check_tags(config: OpcUaConfig, uses: dict[str, TagUse], report: CheckReport) -> None:
    suggestions = TagSuggester(uses)
    for tag in (tag for tag in config.read if tag not in uses):
        suggestion = suggestions.find_nearest(tag)
        with report.check_subject(f"read.{tag}"):
            report.print_fault(
                f"no sensor uses this tag{f'; did you mean {suggestion!r}?' if suggestion else ''}"
            )


async def _check_clock(client: Client, report: CheckReport) -> int:
    now = await read_server_time(client)
    if abs(clock_offset := now - get_current_time()) > _CLOCK_TOLERANCE:
        direction = "ahead of" if clock_offset > 0 else "behind"
        report.print_fault(
            f"the server's clock is {format_approximate_duration(abs(clock_offset))} {direction} "
            "this machine's"
        )
    return now


async def _check_reads(
    client: Client, config: OpcUaConfig, uses: dict[str, TagUse], now: int, report: CheckReport
) -> None:
    if not config.read:
        return
    usable, faults = await find_readable_nodes(client, config.read)
    subscription = Subscription(client)
    await subscription.open()
    ids = {tag: node.id for tag, node in usable.items()}
    faults |= await subscription.monitor_nodes(ids, config.sampling)
    await subscription.close()
    for tag, text in config.read.items():
        with report.check_subject(f"read.{tag} ({text})"):
            if tag in faults:
                report.print_fault(faults[tag])
            else:
                await _check_value(client, usable[tag], uses.get(tag, TagUse()), now, report)


async def _check_value(
    client: Client, node: Variable, use: TagUse, now: int, report: CheckReport
) -> None:
    sample, status = to_sample("", node.current_value, now), node.current_value.StatusCode
    history = "has history" if node.has_history else "no history, so gaps cannot be backfilled"
    if status and not is_good(status):
        report.print_note(f"its quality is {get_status_name(status)} now; {history}")
    elif sample.value is None or not (use.is_category or _is_number(sample.value)):
        report.print_fault(
            f"it holds {node.current_value.to_python()!r:.40}, which is not a number"
        )
    else:
        report.print_ok(f"{sample.value!r:.40} at {format_time(sample.time)}; {history}")
    if node.has_history:
        try:
            await read_raw_history(client, node.id, now - MINUTE, now, 1)
        except (TimeoutError, ua.UaStatusCodeError) as error:
            report.print_note(
                f"its history cannot be read, so gaps cannot be backfilled: {describe_error(error)}"
            )


def _is_number(value: float | str) -> bool:
    try:
        return math.isfinite(float(value))
    except ValueError:
        return False


async def _check_writes(
    client: Client, sensor: str, nodes: dict[str, str], flat: Json | None, report: CheckReport
) -> None:
    variables = await describe_nodes(client, nodes)
    faults = find_write_faults(variables, flat)
    for key, node in variables.items():
        with report.check_subject(f"write.{sensor}.{key} ({nodes[key]})"):
            if isinstance(node, str) or key in faults:
                report.print_fault(faults[key])
            elif is_data_key(key) and (flat or {}).get(key) is None:
                report.print_note(f"{node.type.name}; with no value, as now, the quality is bad")
            else:
                report.print_ok(f"{node.type.name}, and may be written")
