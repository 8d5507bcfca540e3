"""Open OPC UA sessions, and convert their failures to error messages."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from asyncua import Client, ua
from asyncua.crypto import security_policies, uacrypto

from tapcast.connectors.clock import from_datetime
from tapcast.connectors.config import OpcUaConfig
from tapcast.connectors.opcua.certificates import CertificateStore, Identity, compute_thumbprint
from tapcast.errors import BadInputError, UnavailableError

RESPONSE_TIMEOUT_SECONDS = 10.0
_CLOSE_SECONDS = 2.0
_SESSION_MILLISECONDS = 30_000  # a PLC has few sessions, and a killed connector's must soon end
_MODES = {
    "sign-and-encrypt": ua.MessageSecurityMode.SignAndEncrypt,
    "sign": ua.MessageSecurityMode.Sign,
    "none": ua.MessageSecurityMode.None_,
}
_POLICIES = (  # the strongest first; those that OPC UA has deprecated are left out
    security_policies.SecurityPolicyAes256Sha256RsaPss,
    security_policies.SecurityPolicyBasic256Sha256,
    security_policies.SecurityPolicyAes128Sha256RsaOaep,
)
_LOGIN_ERRORS = ("BadUserAccessDenied", "BadIdentityToken")
_NO_CHANNEL = "the server refused a channel"
_CERTIFICATE_ERRORS = (_NO_CHANNEL, "BadSecurityChecksFailed", "BadCertificate")

SESSION_ERRORS = (OSError, ua.UaError)


def get_status_name(status: ua.StatusCode) -> str:
    return str(ua.StatusCode(status.value & 0xFFFF0000).name)  # the low bits are flags


def is_good(status: ua.StatusCode | None) -> bool:
    return status is None or status.value >> 30 == 0


def describe_error(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return "the server is not responding"
    if isinstance(error, ua.UaStatusCodeError):
        return f"the server returned {get_status_name(ua.StatusCode(error.code))}"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, ConnectionRefusedError):
        return "the connection was refused; check the address, and that the server runs"
    if isinstance(error, OSError) and error.errno:
        return f"no connection: {os.strerror(error.errno) if error.errno > 0 else error.strerror}"
    return "the connection was lost" if isinstance(error, ConnectionError) else str(error)


@asynccontextmanager
async def open_session(config: OpcUaConfig, state_directory: Path) -> AsyncIterator[Client]:
    """Yield a connected client. It is never reused, as one that lost its connection can hang."""
    client = Client(
        config.endpoint, RESPONSE_TIMEOUT_SECONDS, watchdog_intervall=RESPONSE_TIMEOUT_SECONDS
    )
    client.name = client.description = "Tapcast connect"
    client.application_uri = client.product_uri = "urn:tapcast:connect"
    client.session_timeout = _SESSION_MILLISECONDS
    if config.username:
        client.set_user(config.username)
    if config.password:
        client.set_password(config.password.get_secret_value())
    try:
        await _connect(client, config, await _configure_security(client, config, state_directory))
        yield client
    except SESSION_ERRORS as error:
        raise UnavailableError(describe_error(error)) from None
    finally:
        with suppress(TimeoutError):
            await asyncio.wait_for(client.disconnect(), _CLOSE_SECONDS)
        client.disconnect_socket()


async def check_running(client: Client) -> None:
    """Raise UnavailableError unless the server is running.

    A suspended or stopping server may still serve its last values with good quality.
    """
    if (state := await client.nodes.server_state.read_value()) != ua.ServerState.Running:
        raise UnavailableError(f"the server's state is {ua.ServerState(state).name}, not Running")


async def read_server_time(client: Client) -> int:
    clock = client.get_node(ua.NodeIds.Server_ServerStatus_CurrentTime)
    return from_datetime(await clock.read_value())


async def _configure_security(
    client: Client, config: OpcUaConfig, state_directory: Path
) -> Identity | None:
    endpoints = await client.connect_and_get_server_endpoints()
    mode = _MODES[config.security]
    offered = {
        candidate.SecurityPolicyUri: candidate
        for candidate in endpoints
        if candidate.SecurityMode == mode
    }
    if offered and config.security == "none":
        return None
    policy = next((candidate for candidate in _POLICIES if candidate.URI in offered), None)
    if policy is None:
        names = {mode: name for name, mode in _MODES.items()}
        offers = {
            f'"{names.get(candidate.SecurityMode)}" '
            f"({str(candidate.SecurityPolicyUri).rpartition('#')[2]})"
            for candidate in endpoints
        }
        raise BadInputError(
            f'the server does not offer security = "{config.security}" with a current policy, '
            f"but only {', '.join(sorted(offers))}"
        )
    store = CertificateStore(state_directory)
    identity = store.load_identity(config)
    try:
        certificate = uacrypto.x509_from_der(offered[policy.URI].ServerCertificate)
    except ValueError:
        certificate = None
    if certificate is None:
        raise BadInputError("the server's certificate cannot be read")
    # The channel is bound to this certificate, so only the holder of its key can answer.
    store.require_trust(certificate)
    client.application_uri = identity.uri
    client.security_policy = policy(certificate, identity.certificate, identity.key, mode)
    client.uaclient.set_security(client.security_policy)
    return identity


async def _connect(client: Client, config: OpcUaConfig, identity: Identity | None) -> None:
    try:
        await client.connect()
    except (*SESSION_ERRORS, AssertionError) as error:
        # asyncua asserts that a request for a channel was granted.
        message = _NO_CHANNEL if isinstance(error, AssertionError) else describe_error(error)
        if any(name in message for name in _LOGIN_ERRORS):
            advice = "check username and password" if config.username else "it needs a username"
            raise BadInputError(f"{message}: {advice}") from None
        # Some servers close the connection on an unknown certificate, without an error.
        was_closed = isinstance(error, ConnectionError) and not error.errno
        if identity and (was_closed or any(name in message for name in _CERTIFICATE_ERRORS)):
            raise BadInputError(
                f"{message}. Have the server trust the connector's certificate, {identity.path}, "
                f"with the thumbprint {compute_thumbprint(identity.certificate)}"
            ) from None
        raise UnavailableError(message) from None
