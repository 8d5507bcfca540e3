"""The connector's own certificate, and the servers' certificates that it trusts."""

import os
import socket
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from shlex import quote

from asyncua.crypto import cert_gen
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.x509.oid import ExtendedKeyUsageOID

from tapcast.connectors.config import OpcUaConfig
from tapcast.errors import BadInputError

_VALID_DAYS = 3653  # a certificate that expires stops the feed until every server trusts a new one
_PEM = b"-----BEGIN"


@dataclass(frozen=True)
class Identity:
    """The certificate and key that the connector presents to a server."""

    path: Path
    certificate: x509.Certificate
    key: RSAPrivateKey
    uri: str  # servers require the application URI to match the certificate's


def compute_thumbprint(certificate: x509.Certificate) -> str:
    """Return the SHA-1 thumbprint in upper-case hex, as OPC UA servers display it."""
    return certificate.fingerprint(hashes.SHA1()).hex().upper()


class CertificateStore:
    """The `pki` directory. It is read at each connection, so changes need no restart."""

    def __init__(self, state_directory: Path) -> None:
        self._identity_directory, self._trusted_directory, self._rejected_directory = (
            directories
        ) = [state_directory / "pki" / name for name in ("own", "trusted", "rejected")]
        for directory in directories:
            directory.mkdir(parents=True, exist_ok=True)

    def load_identity(self, config: OpcUaConfig) -> Identity:
        path = config.certificate or self._identity_directory / "tapcast-connect.der"
        key_path = config.private_key or self._identity_directory / "tapcast-connect.pem"
        if not config.certificate and not path.exists():
            _create_identity(path, key_path)
        certificate, key = _read_certificate(path), _read_key(key_path)
        if key.public_key() != certificate.public_key():
            raise BadInputError(f"{key_path} is not the key of {path}")
        _check_dates(certificate, str(path))
        uris = [
            uri
            for extension in certificate.extensions
            if isinstance(extension.value, x509.SubjectAlternativeName)
            for uri in extension.value.get_values_for_type(x509.UniformResourceIdentifier)
        ]
        if not uris:
            raise BadInputError(f"{path}: OPC UA needs a URI among its subject alternative names")
        return Identity(path, certificate, key, uris[0])

    def require_trust(self, certificate: x509.Certificate) -> None:
        _check_dates(certificate, "the server's certificate")
        files = (path for path in sorted(self._trusted_directory.glob("[!.]*")) if path.is_file())
        if certificate in map(_read_certificate, files):
            return
        path = self._rejected_directory / f"{compute_thumbprint(certificate)}.der"
        if not path.exists():
            path.write_bytes(certificate.public_bytes(serialization.Encoding.DER))
        raise BadInputError(
            f"the server's certificate is not trusted. If its thumbprint, "
            f"{compute_thumbprint(certificate)}, is the one that the server itself shows, trust it "
            "with: "
            f"mv {quote(str(path))} {quote(str(self._trusted_directory))}"
        )


def _create_identity(path: Path, key_path: Path) -> None:
    host, key = socket.gethostname(), cert_gen.generate_private_key()
    certificate = cert_gen.generate_self_signed_app_certificate(
        key,
        "Tapcast connect",
        {"organizationName": "Tapcast"},
        [x509.UniformResourceIdentifier(f"urn:{host}:tapcast:connect"), x509.DNSName(host)],
        [ExtendedKeyUsageOID.CLIENT_AUTH],
        _VALID_DAYS,
    )
    with open(key_path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(cert_gen.dump_private_key_as_pem(key))
    path.write_bytes(certificate.public_bytes(serialization.Encoding.DER))


def _read_certificate(path: Path) -> x509.Certificate:
    content = path.read_bytes()
    load = x509.load_pem_x509_certificate if _PEM in content else x509.load_der_x509_certificate
    try:
        return load(content)
    except ValueError:
        raise BadInputError(f"{path} is not a certificate in DER or PEM form") from None


def _read_key(path: Path) -> RSAPrivateKey:
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), None)
    except ValueError, TypeError:
        key = None
    if not isinstance(key, RSAPrivateKey):
        raise BadInputError(f"{path} is not an RSA key in PEM form, with no password")
    return key


def _check_dates(certificate: x509.Certificate, name: str) -> None:
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    if not start <= datetime.now(UTC) <= end:
        raise BadInputError(
            f"{name} is valid only from {start:%F %R} to {end:%F %R} UTC; "
            "renew it, or check this machine's clock"
        )
