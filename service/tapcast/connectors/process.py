"""Run all components of a connector until it receives a stop signal."""

import asyncio
import signal
from collections.abc import Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any

from tapcast.client import Client
from tapcast.connectors.config import Config
from tapcast.connectors.forwarder import Forwarder
from tapcast.connectors.monitoring import Monitor
from tapcast.connectors.spool import Spool
from tapcast.connectors.state import prepare_state_directory
lazy from tapcast.connectors.opcua.link import create_links
lazy from tapcast.connectors.sql.poller import Poller

_SEND_SECONDS = 60.0  # for Tapcast to store a batch
_PREDICTION_SECONDS = 3.0  # after this, bad quality is written

Component = Callable[[], Coroutine[Any, Any, None]]


def run_connector(
    config: Config, url: str | None, state_directory: Path, metrics_address: str | None
) -> None:
    prepare_state_directory(state_directory)
    monitor, components = Monitor(), list[Component]()
    client = Client(url, config.tapcast_token, retry_seconds=0, timeout=_SEND_SECONDS)
    if config.sql:
        components += [
            Poller(sql_config, client, state_directory, monitor).run for sql_config in config.sql
        ]
    if config.opcua:
        spool = Spool(state_directory / "spool.db", config.spool_mb << 20, monitor)
        tags = dict.fromkeys(tag for server in config.opcua for tag in server.read)
        forwarder = Forwarder(client, spool, tags, monitor)
        prediction_client = Client(
            url, config.tapcast_token, retry_seconds=0, timeout=_PREDICTION_SECONDS
        )
        components += [
            link.run
            for link in create_links(config, forwarder, prediction_client, state_directory, monitor)
        ]
        components.append(forwarder.run)
    if metrics_address:
        monitor.serve_metrics(metrics_address)
    with suppress(asyncio.CancelledError, KeyboardInterrupt):
        asyncio.run(_run_components(components))


async def _run_components(components: list[Component]) -> None:
    loop, main_task = asyncio.get_running_loop(), asyncio.current_task()
    assert main_task is not None

    def stop() -> None:
        # A second signal must not interrupt the write of bad quality.
        if not main_task.cancelling():
            main_task.cancel()

    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):
        if (signal_number := getattr(signal, name, None)) and signal.getsignal(
            signal_number
        ) != signal.SIG_IGN:
            signal.signal(signal_number, lambda *_: loop.call_soon_threadsafe(stop))
    async with asyncio.TaskGroup() as group:
        for component in components:
            group.create_task(component())
