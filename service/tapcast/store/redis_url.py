"""Parse a Redis store URL, and create a client with automatic retries disabled."""

from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote, urlsplit

from redis import Redis, RedisCluster, Sentinel
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode
from redis.connection import parse_url
from redis.retry import Retry

from tapcast.errors import BadInputError
from tapcast.store.base import TIMEOUT

_PORTS = {"": 6379, "cluster": 6379, "sentinel": 26379}
_TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_check_hostname")
_SENTINEL_OPTIONS = ("sentinel_username", "sentinel_password")
_SENTINEL_TIMEOUT = 0.5  # seconds; short, because there are others to ask


@dataclass(frozen=True)
class RedisUrl:
    """A parsed and validated Redis store URL."""

    address: str  # the URL without its credentials or options
    mode: str
    hosts: list[tuple[str, int]]
    service: str
    options: dict[str, Any] = field(repr=False)
    min_replicas: int | None  # that must confirm a write; None for one, if the server has any
    appendonly: bool  # whether the server must keep an append-only file

    @classmethod
    def parse(cls, url: str) -> RedisUrl:
        try:
            return cls._parse(url)
        except ValueError:
            # Neither the URL nor the parser's message is shown: either may hold the password.
            raise BadInputError(
                "the store's URL cannot be read. Write redis://[USER:PASSWORD@]HOST[:PORT][/DB], "
                "redis+sentinel://HOST:PORT,HOST:PORT/MASTER[/DB] or "
                "redis+cluster://HOST:PORT,HOST:PORT, with the password percent-encoded. "
                "Options are min_replicas=NUMBER, appendonly=no, "
                f"{', '.join(_TLS_OPTIONS)} with rediss, and "
                f"{', '.join(_SENTINEL_OPTIONS)}"
            ) from None

    @classmethod
    def _parse(cls, url: str) -> RedisUrl:
        scheme, _, rest = url.partition("://")
        transport, _, mode = scheme.partition("+")
        location, _, query = rest.partition("?")
        authority, _, path = location.partition("/")
        credentials, separator, host_list = authority.rpartition("@")
        if mode not in _PORTS or "@" in path + query or "#" in url:
            raise ValueError
        addresses = [urlsplit(f"//{host_address}") for host_address in host_list.split(",")]
        hosts = [
            (host_address.hostname or "", host_address.port or _PORTS[mode])
            for host_address in addresses
        ]
        service, _, db = path.partition("/") if mode == "sentinel" else ("", "", path)
        options = parse_url(f"redis://{credentials}{separator}?{query}")  # type: ignore[no-untyped-call]
        if number := int(db.rstrip("/") or options.pop("db", 0)):
            options["db"] = number
        appendonly = options.pop("appendonly", "yes")
        replicas = options.pop("min_replicas", "1" if mode == "sentinel" else None)
        if appendonly == "no" and replicas is None:
            replicas = "1"
        allowed = {"username", "password"}
        allowed.update(["db"] if mode != "cluster" else [])
        allowed.update(_TLS_OPTIONS if transport == "rediss" else [])
        allowed.update(_SENTINEL_OPTIONS if mode == "sentinel" else [])
        if (
            options.keys() - allowed
            or appendonly not in ("yes", "no")
            or not (replicas is None or replicas.isdecimal())
            or not all(host for host, _ in hosts)
            or (not mode and len(hosts) > 1)
            or (mode == "sentinel" and not service)
        ):
            raise ValueError
        if transport == "rediss":
            options["ssl"] = True
        address = f"{scheme}://{host_list}/{path}".rstrip("/")
        min_replicas = None if replicas is None else int(replicas)
        return cls(
            address, mode, hosts, unquote(service), options, min_replicas, appendonly == "yes"
        )

    def connect(self) -> Redis | RedisCluster:
        # With RESP3 a server can ask the client to extend its timeouts.
        options = {**_build_timeout_options(TIMEOUT), "protocol": 2, **self.options}
        if self.mode == "cluster":
            nodes = [ClusterNode(host, port) for host, port in self.hosts]  # type: ignore[no-untyped-call]
            return RedisCluster(startup_nodes=nodes, **options)
        if self.mode == "sentinel":
            sentinel_options = {
                **_build_timeout_options(_SENTINEL_TIMEOUT),
                **{key: value for key, value in options.items() if key.startswith("ssl")},
                "protocol": 2,
                "username": options.pop("sentinel_username", None),
                "password": options.pop("sentinel_password", None),
            }
            master: Redis = Sentinel(self.hosts, sentinel_kwargs=sentinel_options).master_for(
                self.service, **options
            )
            return master
        return Redis(*self.hosts[0], **options)


def _build_timeout_options(seconds: float) -> dict[str, Any]:
    no_retry = Retry(NoBackoff(), 0)
    return {"socket_timeout": seconds, "socket_connect_timeout": seconds, "retry": no_retry}
