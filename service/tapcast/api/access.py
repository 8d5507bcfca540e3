"""Authentication and authorization. With no tokens set, only local clients are allowed."""

import base64
import functools
import hashlib
import hmac
import ipaddress
import re
from enum import IntEnum

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

from tapcast.api.tokens import InvalidTokenError

_SAFE_METHODS = ("GET", "HEAD")
_HOST = re.compile(r"(?:\[(.*)\]|([^:]*))(?::[0-9]*)?")


class Role(IntEnum):
    """Access levels. Each includes the permissions of the lower ones."""

    ANYONE = 0
    READ = 1
    WRITE = 2
    ADMIN = 3


# The first matching rule applies. A request that matches none requires ADMIN.
_SENSOR = "/v1/sensors/[^/]+"
_RULES = [
    (re.compile(pattern), role)
    for pattern, role in {
        r"(GET|HEAD) /(healthz|readyz)\Z": Role.ANYONE,
        f"(GET|HEAD) {_SENSOR}/export": Role.ADMIN,
        f"GET |HEAD |POST {_SENSOR}/predict": Role.READ,
        f"(POST|DELETE) {_SENSOR}/(readings|lab-results|exclusions)": Role.WRITE,
        "POST /v1/alarms/": Role.WRITE,
        "(POST|PUT) /(v1/gateways/|api/v2/write)": Role.WRITE,
    }.items()
]


def get_required_role(method: str, path: str) -> Role:
    request_line = f"{method} {path}"
    return next((role for pattern, role in _RULES if pattern.match(request_line)), Role.ADMIN)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class AccessControl:
    """Checks a request's token against the role that its method and path require."""

    def __init__(self, tokens: dict[Role, str]) -> None:
        self._digests = {role: _hash_token(token.encode()) for role, token in tokens.items()}

    def authorize(self, method: str, path: str, headers: Headers) -> None:
        """Raise HTTPException with status 401 or 403 unless the request is allowed."""
        required_role = get_required_role(method, path)
        if required_role and self._authenticate(method, headers) < required_role:
            raise HTTPException(
                403, f"this call needs the token in TAPCAST_{required_role.name}_TOKEN"
            )

    def _authenticate(self, method: str, headers: Headers) -> Role:
        if not self._digests:
            _reject_nonlocal_request(method, headers)
            return Role.ADMIN
        scheme, _, credentials = headers.get("authorization", "").partition(" ")
        scheme = scheme.lower()
        request_digest = _hash_token(_extract_token(scheme, credentials.strip()))
        roles = [
            role
            for role, digest in self._digests.items()
            if hmac.compare_digest(digest, request_digest)
        ]
        if not roles and scheme == "bearer" and "referer" in headers:
            # The token was typed into a page. A 401 would make the browser discard the Basic
            # credentials that opened that page.
            raise InvalidTokenError(403, "the token is not valid")
        if not roles:
            error_class = InvalidTokenError if credentials else HTTPException
            raise error_class(401, "give a valid token, as Bearer, Token or the Basic password")
        # CSRF protection: browsers attach cached Basic credentials to cross-site requests.
        if scheme == "basic" and method not in _SAFE_METHODS and _is_cross_site(headers):
            raise HTTPException(403, "a page from another origin may not write here")
        return max(roles)


def _hash_token(token: bytes) -> bytes:
    """Hash `token`, so that comparison time does not reveal even its length."""
    return hashlib.sha256(token).digest()


def _extract_token(scheme: str, credentials: str) -> bytes:
    if scheme in ("bearer", "token"):
        return credentials.encode("latin-1")
    try:
        return base64.b64decode(credentials).partition(b":")[2] if scheme == "basic" else b""
    except ValueError:
        return b""


def _reject_nonlocal_request(method: str, headers: Headers) -> None:
    # A remote web page can reach loopback, including through DNS rebinding.
    if not _is_loopback_host_header(headers.get("host", "localhost")):
        raise HTTPException(
            403, "with no token set, the Host must be localhost; set TAPCAST_ADMIN_TOKEN"
        )
    if _has_foreign_origin(headers) or (method not in _SAFE_METHODS and _is_cross_site(headers)):
        raise HTTPException(403, "with no token set, a page from another Origin is refused")


@functools.lru_cache(16)
def _is_loopback_host_header(host_header: str) -> bool:
    host = _HOST.fullmatch(host_header)
    return host is not None and is_loopback(host[1] or host[2] or "")


def _is_cross_site(headers: Headers) -> bool:
    site = headers.get("sec-fetch-site")  # browsers leave it out over plain HTTP
    return site not in ("same-origin", "none") if site else _has_foreign_origin(headers)


def _has_foreign_origin(headers: Headers) -> bool:
    origin = headers.get("origin")
    service_hosts = (headers.get("host"), headers.get("x-forwarded-host"))
    return origin is not None and origin.partition("://")[2] not in service_hosts
