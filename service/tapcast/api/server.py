"""Run the app under uvicorn until SIGINT or SIGTERM."""

import asyncio
import gc
import signal
import socket
import ssl
import sys
from collections.abc import Callable

import structlog
import uvicorn
from fastapi import FastAPI

from tapcast.api.access import is_loopback
from tapcast.api.app import create_app
from tapcast.api.listener import open_listener
from tapcast.api.settings import Settings
from tapcast.api.tokens import STRONG_TOKEN_HINT, is_weak
from tapcast.errors import BadInputError
from tapcast.logs import configure_logs

_KEEP_ALIVE_SECONDS = 75  # longer than gateways' flushes and proxies' own idle limits
# The event loop waits this long for the GIL after each system call while a sensor is busy.
_SWITCH_SECONDS = 0.0002

log = structlog.get_logger()


def run_server(
    settings: Settings, listen: Callable[[str, int], socket.socket] = open_listener
) -> None:
    """Serve until SIGINT or SIGTERM. Must be called from the main thread."""
    if not settings.tokens and not is_loopback(settings.host):
        raise BadInputError(
            f"refusing to listen on {settings.host} with no token: set TAPCAST_ADMIN_TOKEN"
        )
    weak_token_warnings = [
        f"TAPCAST_{role.name}_TOKEN is too easy to guess: use {STRONG_TOKEN_HINT}"
        for role, token in settings.tokens.items()
        if is_weak(token)
    ]
    if weak_token_warnings and not is_loopback(settings.host):
        raise BadInputError(f"refusing to listen on {settings.host}, as {weak_token_warnings[0]}")
    tls = _create_tls_context(settings)
    configure_logs(settings.log_level)
    for warning in weak_token_warnings:
        log.warning(warning)
    sys.setswitchinterval(_SWITCH_SECONDS)
    # Windows's default loop closes the listener for good if a client resets (cpython#93821).
    with (
        listen(settings.host, settings.port) as listener,
        asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner,
    ):
        runner.run(_serve_app(create_app(settings), settings, listener, tls))


async def _serve_app(
    app: FastAPI, settings: Settings, listener: socket.socket, tls: ssl.SSLContext | None
) -> None:
    config = uvicorn.Config(
        app,
        http="h11",  # httptools drops the body of a POST that offers an upgrade to h2c
        ws="none",
        lifespan="off",  # run below, so that its errors reach the user as one line
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=settings.shutdown_seconds // 2,
        ssl_context_factory=(lambda *_: tls) if tls else None,
    )
    server = uvicorn.Server(config)
    # uvicorn raises the signal again when it has stopped, which would skip closing the store.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, server.handle_exit)
    async with app.router.lifespan_context(app):
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        log.info(
            "serving",
            url=f"{'https' if tls else 'http'}://{host}:{listener.getsockname()[1]}",
            store=app.state.runtime.store.address,
            tokens=[role.name.lower() for role in settings.tokens],
        )
        # Otherwise each large body triggers GC scans of all imported objects, holding the GIL.
        gc.freeze()
        await server.serve([listener])
    log.info("stopped")


def _create_tls_context(settings: Settings) -> ssl.SSLContext | None:
    if settings.tls_cert is None:
        if settings.tls_key or settings.tls_client_ca:
            raise BadInputError("--tls-key and --tls-client-ca need --tls-cert")
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
        if settings.tls_client_ca:
            context.load_verify_locations(settings.tls_client_ca)
            context.verify_mode = ssl.CERT_REQUIRED
    except OSError as error:
        raise BadInputError(
            f"TLS needs PEM certificates and a matching key with no password: {error}"
        ) from None
    return context
