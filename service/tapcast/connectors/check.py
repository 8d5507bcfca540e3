"""`tapcast connect --check`: test each connection once, without writing any data."""

import asyncio
from pathlib import Path

from tapcast.client import Client, Json
from tapcast.connectors.check_report import CheckReport
from tapcast.connectors.config import Config
from tapcast.connectors.state import prepare_state_directory
lazy from tapcast.connectors.opcua.check import check_server
lazy from tapcast.connectors.sql.check import check_query

_TIMEOUT_SECONDS = 30.0


def check_connections(config: Config, url: str | None, state_directory: Path) -> bool:
    """Print a line for each check, and return True if none found a fault."""
    report = CheckReport()
    with report.check_subject(f"state directory {state_directory}"):
        prepare_state_directory(state_directory)
        report.print_ok("can be written")
    with Client(url, config.tapcast_token, retry_seconds=0, timeout=_TIMEOUT_SECONDS) as client:
        sensors: list[Json] | None = None
        with report.check_subject(f"Tapcast at {client.url}"):
            sensors = client.sensors()
            if config.sql or any(server.read for server in config.opcua):
                client.send_tags("check", [])  # needs the write token, and stores nothing
            report.print_ok(
                f"sensors: {', '.join(sensor['name'] for sensor in sensors[:20]) or 'none'}"
            )
        for server in config.opcua:
            with report.check_subject(server.endpoint):
                server_configs = config.list_server_configs(server)
                asyncio.run(
                    check_server(server, server_configs, client, sensors, state_directory, report)
                )
        for number, source in enumerate(config.sql, 1):
            with report.check_subject(f"[[sql]] {number}, for {source.sensor}"):
                check_query(source, sensors, report)
    fault_count = report.fault_count
    print(f"{fault_count} fault{'s' * (fault_count > 1)}." if fault_count else "No faults.")
    return not fault_count
