"""`tapcast serve`."""

from pathlib import Path
from typing import Annotated

from typer import Option

lazy from tapcast.api.server import run_server
lazy from tapcast.api.settings import read_settings


def run_command(
    host: Annotated[
        str | None, Option(help="Address to listen on. Beyond 127.0.0.1 it needs a token.")
    ] = None,
    port: Annotated[int | None, Option(help="Default 8000.")] = None,
    store: Annotated[
        str | None,
        Option(
            metavar="URL",
            help="sqlite:///FILE, redis://, rediss://, redis+sentinel:// or redis+cluster://. "
            "Default: SQLite in your data directory.",
        ),
    ] = None,
    config: Annotated[Path | None, Option(help="A TOML file that declares sensors.")] = None,
    tls_cert: Annotated[Path | None, Option(help="Serve HTTPS with this PEM certificate.")] = None,
    tls_key: Annotated[Path | None, Option(help="Its key, if in a file of its own.")] = None,
    tls_client_ca: Annotated[
        Path | None, Option(help="Admit only clients with a certificate from this authority.")
    ] = None,
    log_level: Annotated[
        str | None, Option(help="debug (every request), info, warning or error.")
    ] = None,
) -> None:
    """Run the service.

    Each option is also a variable, such as TAPCAST_PORT. Tokens are variables only:
    TAPCAST_ADMIN_TOKEN, TAPCAST_WRITE_TOKEN and TAPCAST_READ_TOKEN.
    """

    run_server(
        read_settings(
            host=host,
            port=port,
            store=store,
            config=config,
            tls_cert=tls_cert,
            tls_key=tls_key,
            tls_client_ca=tls_client_ca,
            log_level=log_level,
        )
    )
