"""Maintain a session with one OPC UA server, for its reader and its writers."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from asyncua import Client

from tapcast import client as tapcast
from tapcast.connectors.config import Config, OpcUaConfig
from tapcast.connectors.forwarder import Forwarder
from tapcast.connectors.monitoring import ComponentHealth, Monitor
from tapcast.connectors.opcua.nodes import check_node_ids
from tapcast.connectors.opcua.reader import TagReader
from tapcast.connectors.opcua.session import check_running, open_session
from tapcast.connectors.opcua.write_plan import Quality
from tapcast.connectors.opcua.writer import PredictionWriter
from tapcast.errors import BadInputError

_RETRY_SECONDS = 1.0
_REJECTED_RETRY_SECONDS = 5.0  # after an error that needs manual action
_STATE_POLL_SECONDS = 1.0  # between reads of the server's state


@dataclass(frozen=True)
class Uplink:
    """The path from all servers' readers to Tapcast."""

    readers: Sequence[TagReader]
    forwarder: Forwarder

    def get_max_quality(self, sensor: str) -> Quality:
        """Return the best quality that the state of `sensor`'s data feed allows.

        The connector detects an outage sooner than Tapcast, which waits for an input's `max_age`.
        """
        if not self.forwarder.has_tag_uses:
            return Quality.BAD
        live = [reader.is_live for reader in self.readers if reader.has_input_for(sensor)]
        if live and not (any(live) and self.forwarder.is_up_to_date(sensor)):
            return Quality.BAD
        return Quality.GOOD if all(live) else Quality.UNCERTAIN


@dataclass(frozen=True)
class ServerLink:
    """Runs one [[opcua]] table, reconnecting after each failure."""

    config: OpcUaConfig
    server_configs: Sequence[OpcUaConfig]  # the tables for the same server, this one included
    reader: TagReader | None
    uplink: Uplink
    service: tapcast.Client
    state_directory: Path
    monitor: Monitor

    async def run(self) -> None:
        health = self.monitor.register_component(self.config.endpoint)
        writer_health = {
            sensor: self.monitor.register_component(f"write {sensor} to {self.config.endpoint}")
            for sensor in self.config.write
        }
        while True:
            try:
                async with open_session(self.config, self.state_directory) as client:
                    await check_running(client)
                    check_node_ids(self.server_configs, await client.get_namespace_array())
                    health.mark_up()
                    await self._run_session(client, writer_health)
            except Exception as error:
                if (task := asyncio.current_task()) and task.cancelling():
                    return  # the session failed while it was being closed
                health.mark_failing(error)
                is_rejected = isinstance(error, BadInputError)
                await asyncio.sleep(_REJECTED_RETRY_SECONDS if is_rejected else _RETRY_SECONDS)

    async def _run_session(
        self, client: Client, writer_health: Mapping[str, ComponentHealth]
    ) -> None:
        """Run the reader and writers until one fails. Writers then try to write bad quality."""
        jobs = [_watch_server_state(client), *([self.reader.run(client)] if self.reader else [])]
        for sensor, nodes in self.config.write.items():
            get_max_quality = partial(self.uplink.get_max_quality, sensor)
            monitors = writer_health[sensor], self.monitor.quality.labels(sensor)
            writer = PredictionWriter(
                sensor, nodes, client, self.service, get_max_quality, *monitors
            )
            jobs.append(writer.run())
        tasks = list(map(asyncio.create_task, jobs))
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)


def create_links(
    config: Config,
    forwarder: Forwarder,
    service: tapcast.Client,
    state_directory: Path,
    monitor: Monitor,
) -> list[ServerLink]:
    readers = [
        TagReader(server_config, forwarder, monitor) if server_config.read else None
        for server_config in config.opcua
    ]
    uplink = Uplink(list(filter(None, readers)), forwarder)
    return [
        ServerLink(
            server,
            config.list_server_configs(server),
            reader,
            uplink,
            service,
            state_directory,
            monitor,
        )
        for server, reader in zip(config.opcua, readers, strict=True)
    ]


async def _watch_server_state(client: Client) -> None:
    while True:
        await asyncio.sleep(_STATE_POLL_SECONDS)
        await check_running(client)
