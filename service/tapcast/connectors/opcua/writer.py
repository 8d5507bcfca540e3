"""Writes one sensor's prediction to a server, in an order that is safe at every step."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from asyncua import Client, ua
from prometheus_client import Gauge

from tapcast import client as tapcast
from tapcast.background.threads import run_in_thread
from tapcast.connectors.flat_keys import HEARTBEAT, is_quality_key
from tapcast.connectors.monitoring import ComponentHealth
from tapcast.connectors.opcua.node_types import compute_next_heartbeat, to_variant
from tapcast.connectors.opcua.nodes import Variable, describe_nodes, split_into_batches
from tapcast.connectors.opcua.session import SESSION_ERRORS, describe_error, get_status_name
from tapcast.connectors.opcua.write_plan import Quality, WritePlan, find_write_faults, plan_writes
from tapcast.errors import TapcastError

_POLL_SECONDS = 0.33  # interval between requests for the prediction
_HEARTBEAT_SECONDS = 1.0  # minimum heartbeat interval, so that a slow scan sees each toggle
_DESCRIBE_SECONDS = 10.0  # interval between rereads of faulty nodes' attributes
_FINAL_WRITE_TIMEOUT_SECONDS = 5.0


class PredictionWriter:
    """Writes predictions during one session. `get_max_quality` caps the quality written."""

    def __init__(
        self,
        sensor: str,
        nodes: Mapping[str, str],
        client: Client,
        service: tapcast.Client,
        get_max_quality: Callable[[], Quality],
        health: ComponentHealth,
        gauge: Gauge,
    ) -> None:
        self._sensor, self._node_ids = sensor, nodes
        self._client, self._service, self._get_max_quality = client, service, get_max_quality
        self._health, self._gauge = health, gauge
        self._nodes: dict[str, Variable | str] = {}
        self._qualities = dict.fromkeys(filter(is_quality_key, nodes), Quality.BAD)  # as written
        self._last_plan: WritePlan | None = None
        self._is_recovering = False  # after a fault, until all writes have succeeded once
        self._heartbeat: Any = None
        self._heartbeat_due = self._describe_due = 0.0
        self._in_flight: asyncio.Future[Any] | None = None

    async def run(self) -> None:
        try:
            await self._refresh_node_attributes()
            await self._write_bad_quality()  # the nodes' current values predate this session
            while True:
                await self._update_outputs()
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            self._health.mark_stopped()
            with suppress(*SESSION_ERRORS):
                await asyncio.wait_for(self._write_final_quality(), _FINAL_WRITE_TIMEOUT_SECONDS)

    async def _update_outputs(self) -> None:
        # Check the feed before and after the request, as it may catch up or fail meanwhile.
        max_quality, flat, error_message = self._get_max_quality(), None, None
        try:
            flat = await run_in_thread(partial(self._service.flat_prediction, self._sensor))
        except TapcastError as error:
            error_message = f"no prediction, so the quality is bad: {error}"
        if not (faults := find_write_faults(self._nodes, flat)):
            plan = plan_writes(self._node_ids, flat, min(max_quality, self._get_max_quality()))
            if self._is_recovering:  # else a rejected heartbeat makes the quality flicker
                plan = WritePlan(plan.values, dict.fromkeys(plan.qualities, Quality.BAD))
            if plan == self._last_plan and time.monotonic() < self._heartbeat_due:
                return
            faults, self._last_plan = await self._write_plan(plan), plan
        self._is_recovering = bool(faults)
        if faults:
            await self._handle_faults(faults)
        elif error_message:
            self._health.mark_failing(error_message)
        else:
            self._health.mark_up()

    async def _handle_faults(self, faults: Mapping[str, str]) -> None:
        self._last_plan = None
        await self._write_bad_quality()
        messages = (f"{key} ({self._node_ids[key]}): {fault}" for key, fault in faults.items())
        self._health.mark_failing("; ".join(messages))
        if time.monotonic() > self._describe_due:
            await self._refresh_node_attributes()

    async def _write_plan(self, plan: WritePlan) -> dict[str, str]:
        """Lower qualities, write values, raise qualities, then write the heartbeat.

        These are sequential requests, because a server may apply one request in any order.
        """
        lowered = {
            key: min(quality, self._qualities[key]) for key, quality in plan.qualities.items()
        }
        raised = {key: quality for key, quality in plan.qualities.items() if quality > lowered[key]}
        return (
            await self._write_qualities(lowered)
            or await self._write_values(plan.values)
            or await self._write_qualities(raised)
            or await self._write_heartbeat()
        )

    async def _write_qualities(self, qualities: Mapping[str, Quality]) -> dict[str, str]:
        self._qualities |= qualities
        self._gauge.set(min(self._qualities.values(), default=Quality.BAD))
        return await self._write_values(
            {key: quality.encode_for_key(key) for key, quality in qualities.items()}
        )

    async def _write_heartbeat(self) -> dict[str, str]:
        if time.monotonic() < self._heartbeat_due:
            return {}
        heartbeat = compute_next_heartbeat(self._get_variable(HEARTBEAT), self._heartbeat)
        if not (faults := await self._write_values({HEARTBEAT: heartbeat})):
            self._heartbeat, self._heartbeat_due = heartbeat, time.monotonic() + _HEARTBEAT_SECONDS
        return faults

    async def _write_bad_quality(self) -> None:
        usable = self._nodes.keys() - find_write_faults(self._nodes, None).keys()
        await self._write_qualities(dict.fromkeys(usable & self._qualities.keys(), Quality.BAD))

    async def _write_final_quality(self) -> None:
        if self._in_flight:  # it may raise the quality, so it must finish first
            await asyncio.wait([self._in_flight])
        await self._write_bad_quality()

    async def _write_values(self, values: Mapping[str, Any]) -> dict[str, str]:
        """Write `values`, and return an error message for each key that the server rejects."""
        faults = {}
        for keys in split_into_batches(list(values)):
            nodes = [self._get_variable(key) for key in keys]
            # Omit timestamps, which some servers reject.
            data_values = [
                ua.DataValue(to_variant(node, key, values[key]))
                for key, node in zip(keys, nodes, strict=True)
            ]
            write_request = self._client.uaclient.write_attributes(
                [node.id for node in nodes], data_values
            )
            # A write outlives this task's cancellation, and then nobody awaits its error.
            self._in_flight = asyncio.gather(write_request, return_exceptions=True)
            [statuses] = await asyncio.shield(self._in_flight)
            if isinstance(statuses, ua.UaStatusCodeError):
                return dict.fromkeys(keys, describe_error(statuses))
            if isinstance(statuses, BaseException):
                raise statuses
            for key, status in zip(keys, statuses, strict=True):
                # Some good codes say that the value was clamped, or is not yet written.
                if get_status_name(status) != "Good":
                    faults[key] = f"the server returned {get_status_name(status)}"
        return faults

    async def _refresh_node_attributes(self) -> None:
        self._nodes = await describe_nodes(self._client, self._node_ids)
        self._describe_due = time.monotonic() + _DESCRIBE_SECONDS
        if isinstance(heartbeat := self._nodes[HEARTBEAT], Variable):
            self._heartbeat = heartbeat.current_value.to_python()

    def _get_variable(self, key: str) -> Variable:
        node = self._nodes[key]
        assert isinstance(node, Variable), "the caller must check for node errors first"
        return node
