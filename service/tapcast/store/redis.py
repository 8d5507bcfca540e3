"""The store in Redis or Valkey: standalone, behind Sentinel, or a Cluster."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from math import inf
from typing import Any

import redis
import structlog
from redis.exceptions import AskError, OutOfMemoryError, RedisClusterException
from redis.sentinel import MasterNotFoundError

from tapcast.errors import CorruptDataError, TapcastError, UnavailableError
from tapcast.schema.packing import FORMAT
from tapcast.store import redis_layout as layout
from tapcast.store import redis_scripts as scripts
from tapcast.store.base import (
    TIMEOUT,
    LogEntry,
    LogPosition,
    LogTail,
    Row,
    RowKey,
    StorageUsage,
    Store,
    UnconfirmedError,
    WriteRejectedError,
    generate_token,
)
from tapcast.store.redis_layout import METADATA_KEY, NAMES_KEY
from tapcast.store.redis_replication import Replication
from tapcast.store.redis_url import RedisUrl

_STAGED_SECONDS = 3600  # expiry of the rows that an interrupted restore leaves
_LEASE_POLL_SECONDS = 0.002  # between tries for a lease that another replica holds
_QUICK_FAILURE_SECONDS = 0.4  # a connection that fails sooner was stale, and is tried again
_CORRUPTION_MESSAGES = ("WRONGTYPE", "equal or smaller than the target stream top item")
_DEMOTION_MESSAGES = ("read only replica", "with replica instances", "MASTER is down", "UNBLOCKED")

log = structlog.get_logger()


class RedisStore(Store):
    """The store that replicas share."""

    is_shared = True

    def __init__(self, url: str) -> None:
        parsed = RedisUrl.parse(url)
        super().__init__(parsed.address)
        self._clustered = parsed.mode == "cluster"
        self._replica_id = generate_token()
        self._staged_counts: dict[str, int] = {}
        self._guard_script = scripts.REQUIRE_APPEND_ONLY if parsed.appendonly else ""
        self._replication = Replication(self.address, parsed.min_replicas, self._get_node)
        # an explicit `min_replicas` is not stored
        self._is_replication_recorded = parsed.min_replicas is not None
        with self.track_operation("open"):
            self._client: Any = parsed.connect()
        try:
            # A full server can still be read, compacted and expired.
            with suppress(WriteRejectedError):
                self.probe()
            stored_format = int(self._execute_command("open", "HGET", METADATA_KEY, "format") or 0)
            if stored_format < FORMAT:
                # Older releases then reject the store, instead of reporting corrupt sensors.
                stored_format = self._execute_command(
                    "open", "EVAL", scripts.RAISE_FORMAT, 1, METADATA_KEY, FORMAT
                )
            self._require_format(stored_format)
        except TapcastError:
            self.close()
            raise
        if parsed.appendonly:
            self._warn_if_fsync_deferred()

    @property
    def is_confirming(self) -> bool:
        return self._replication.is_confirming

    def read_catalog(self) -> dict[str, bytes]:
        names = [name.decode() for name in self._execute_command("catalog", "SMEMBERS", NAMES_KEY)]
        with self.track_operation("catalog"), self._client.pipeline(transaction=False) as pipeline:
            for name in names:
                pipeline.hget(layout.get_sensor_key(name, "head"), "spec")
            specs = dict(zip(names, pipeline.execute(raise_on_error=False), strict=True))
            for spec in specs.values():
                if isinstance(spec, Exception) and not _is_corruption_error(spec):
                    raise spec
        # A name is listed just before its sensor is created.
        return {
            name: spec if isinstance(spec, bytes) else b"" for name, spec in specs.items() if spec
        }

    def get_catalog_version(self) -> str:
        return str(self._execute_command("catalog", "HGET", METADATA_KEY, "version"))

    def count_sensors(self) -> int:
        return int(self._execute_command("catalog", "SCARD", NAMES_KEY))

    def get_head(self, name: str) -> LogPosition | None:
        reply = self._execute_command(
            "read", "HMGET", layout.get_sensor_key(name, "head"), "creation", "sequence", "token"
        )
        with layout.translate_decode_errors("the head of the log"):
            return layout.decode_position(*reply) if reply[0] else None

    def read_log(self, name: str, after: int, limit: int) -> LogTail | None:
        keys = layout.get_sensor_key(name, "head"), layout.get_sensor_key(name, "log")
        reply = self._execute_command("read", "EVAL", scripts.READ, 2, *keys, after + 1, limit)
        if not reply:
            return None
        with layout.translate_decode_errors("the log"):
            head = layout.decode_position(*reply[0])
            return LogTail(
                head, [layout.decode_entry(head.creation_id, *entry) for entry in reply[1]]
            )

    def append(
        self, name: str, entry: LogEntry, rows: Sequence[Row] = (), spec: bytes | None = None
    ) -> bool:
        _, sequence, token = entry.position
        arguments = (self._replica_id, *entry.after, sequence, token, entry.payload, spec or b"")
        if not entry.after.sequence:
            self._add_to_catalog(name)
        stored = self._write_confirmed(
            "append",
            (
                *_build_eval_command(self._guard_script + scripts.APPEND, name),
                *arguments,
                *layout.encode_rows(rows),
            ),
        )
        if stored and spec is not None:
            self._add_to_catalog(name)
        return bool(stored)

    def require_confirming(self, name: str) -> None:
        if not self.is_confirming:
            with self.track_operation("append"):
                self._replication.require_confirming(layout.get_sensor_key(name, "head"))

    def confirm(self, name: str, position: LogPosition) -> None:
        if self.is_confirming and not self._replication.min_replicas:
            return
        if not self._write_confirmed(
            "append", (*_build_eval_command(scripts.CONFIRM, name), *position)
        ):
            raise UnavailableError(f"the log of {name!r} changed concurrently; retry the request")

    def put_with_ttl(self, values: Mapping[str, bytes], seconds: float) -> None:
        with self.track_operation("note"), self._client.pipeline(transaction=False) as pipeline:
            for name, value in values.items():
                pipeline.set(layout.get_sensor_key(name, "note"), value, px=round(seconds * 1000))
            pipeline.execute(raise_on_error=False)

    def get_shared_value(self, name: str) -> bytes | None:
        reply: bytes | None = self._execute_command(
            "note", "GET", layout.get_sensor_key(name, "note")
        )
        return reply

    @contextmanager
    def acquire_lease(self, name: str, seconds: float) -> Iterator[None]:
        lease_command = (
            "SET",
            layout.get_sensor_key(name, "turn"),
            self._replica_id,
            "NX",
            "PX",
            round(seconds * 1000),
        )
        deadline = time.monotonic() + TIMEOUT
        while not self._execute_command("lease", *lease_command):
            if time.monotonic() > deadline:
                raise UnavailableError(f"another replica is writing to {name!r}; retry the request")
            time.sleep(_LEASE_POLL_SECONDS)
        started = time.monotonic()
        try:
            yield
        finally:
            if self.failed_at < started:  # otherwise the lease runs out by itself
                with suppress(UnavailableError):
                    self._run_script("lease", scripts.END_LEASE, name, self._replica_id)

    def list_snapshots(self, name: str) -> list[LogPosition]:
        creation_id, fields = self._run_script("load", scripts.SNAPSHOTS, name)
        with layout.translate_decode_errors("the list of snapshots"):
            positions = [
                layout.decode_position(creation_id, *field.split(b":"))
                for field in fields
                if creation_id
            ]
        return sorted(positions, reverse=True)

    def load_snapshot(self, name: str, position: LogPosition) -> bytes | None:
        reply: bytes | None = self._execute_command(
            "load", "HGET", *layout.locate_snapshot(name, position)
        )
        return reply

    def save_snapshot(self, name: str, position: LogPosition, payload: bytes) -> bool:
        return bool(self._run_script("snapshot", scripts.SAVE_SNAPSHOT, name, *position, payload))

    def drop_snapshot(self, name: str, position: LogPosition) -> None:
        self._execute_command("snapshot", "HDEL", *layout.locate_snapshot(name, position))

    def read_rows(self, name: str, kind: str, start: RowKey, end: int, limit: int) -> list[Row]:
        bounds = (
            b"[" + layout.encode_row_id(kind, *start),
            b"(" + layout.encode_row_id(kind, end, ""),
        )
        return self._query_rows(name, kind, "ZRANGEBYLEX", *bounds, limit)

    def read_last_rows(
        self, name: str, kind: str, start: int, end: RowKey, limit: int
    ) -> list[Row]:
        bounds = (
            b"(" + layout.encode_row_id(kind, *end),
            b"[" + layout.encode_row_id(kind, start, ""),
        )
        return self._query_rows(name, kind, "ZREVRANGEBYLEX", *bounds, limit)

    def _query_rows(self, name: str, kind: str, *query: object) -> list[Row]:
        reply = self._run_script("records", scripts.ROWS, name, *query)
        with layout.translate_decode_errors(f"a {kind} record"):
            return [
                layout.decode_row(kind, *pair) for pair in zip(reply[::2], reply[1::2], strict=True)
            ]

    def swap_rows(self, name: str, old: Sequence[Row], new: Sequence[Row]) -> bool:
        rows = layout.encode_rows([*old, *new])
        return bool(self._run_script("pack", scripts.SWAP_ROWS, name, len(old), *rows))

    def store_staged_rows(self, name: str, creation_id: str, rows: Sequence[Row]) -> None:
        arguments = (
            self._staged_counts.get(creation_id, 0),
            _STAGED_SECONDS,
            *layout.encode_rows(rows),
        )
        self._staged_counts[creation_id] = self._execute_command(
            "restore",
            *_build_eval_command(scripts.STAGE, name, layout.get_staging_keys(name, creation_id)),
            *arguments,
        )

    def install_sensor(
        self, name: str, position: LogPosition, snapshot: bytes, spec: bytes
    ) -> bool:
        arguments = self._staged_counts.get(position.creation_id, 0), *position, snapshot, spec
        staging = layout.get_staging_keys(name, position.creation_id)
        self._add_to_catalog(name)
        installed = self._write_confirmed(
            "restore",
            (*_build_eval_command(self._guard_script + scripts.INSTALL, name, staging), *arguments),
        )
        self._add_to_catalog(name)
        return bool(installed)

    def discard_staged_rows(self, name: str, creation_id: str) -> None:
        self._staged_counts.pop(creation_id, None)
        self._execute_command("restore", "UNLINK", *layout.get_staging_keys(name, creation_id))

    def delete_sensor(self, name: str) -> bool:
        existed = self._write_confirmed(
            "delete",
            _build_eval_command(scripts.DELETE, name, [layout.get_sensor_key(name, "note")]),
        )
        self._write_confirmed(
            "delete", ("EVAL", scripts.UNLIST, 2, NAMES_KEY, METADATA_KEY, name, generate_token())
        )
        # In a Cluster the catalog is on another node, so a re-creation can come between the two.
        if self._execute_command("delete", "EXISTS", layout.get_sensor_key(name, "head")):
            self._add_to_catalog(name)
        return bool(existed)

    def probe(self) -> StorageUsage:
        self._sync_replication_flag()
        usages = []
        for key in self._list_probe_keys():
            with suppress(UnconfirmedError):
                probe = self._guard_script + scripts.PROBE
                usages.append(
                    StorageUsage(
                        *self._execute_command("probe", "EVAL", probe, 1, key, self._replica_id)
                    )
                )
            with suppress(UnconfirmedError):
                self._write_confirmed("probe", ("EVAL", scripts.TOUCH, 1, f"{key}:touch"))
        return max(
            usages,
            key=lambda usage: usage.used / (usage.capacity or inf),
            default=StorageUsage(0, 0),
        )

    def close(self) -> None:
        self._replication.close()
        self._client.close()

    def _sync_replication_flag(self) -> None:
        """Share through the store that it has had replicas, as a failover may leave none."""
        if self._is_replication_recorded:
            return
        if self._replication.min_replicas:
            with suppress(WriteRejectedError):
                self._is_replication_recorded = (
                    self._execute_command("probe", "HSET", METADATA_KEY, "replicated", 1) >= 0
                )
        elif self._execute_command("probe", "HGET", METADATA_KEY, "replicated"):
            self._replication.min_replicas, self._is_replication_recorded = 1, True

    def _get_node(self, key: str) -> Any:
        if not self._clustered:
            return self._client
        return self._client.get_redis_connection(self._client.get_node_from_key(key))

    def _list_probe_keys(self) -> list[str]:
        """Return one probe key for each primary node."""
        if not self._clustered:
            return ["tapcast:probe:{0}"]
        keys: dict[str, str] = {}
        with self.track_operation("probe"):
            for key in (f"tapcast:probe:{{{number}}}" for number in range(1000)):
                keys.setdefault(self._client.get_node_from_key(key).name, key)
                if len(keys) == len(self._client.get_primaries()):
                    break
        return list(keys.values())

    def _warn_if_fsync_deferred(self) -> None:
        # Hosted servers often forbid CONFIG, and INFO does not tell.
        with suppress(redis.RedisError, RedisClusterException):
            setting = self._client.config_get("appendfsync").get("appendfsync", "always")
            if setting != "always":
                log.warning(
                    'a crash of Redis can lose acknowledged writes: set "appendfsync always"',
                    store=self.address,
                    appendfsync=setting,
                )

    def _add_to_catalog(self, name: str) -> None:
        self._write_confirmed(
            "catalog",
            ("EVAL", scripts.LIST, 2, METADATA_KEY, NAMES_KEY, FORMAT, name, generate_token()),
        )

    def _run_script(self, operation: str, script: str, name: str, *arguments: object) -> Any:
        return self._execute_command(operation, *_build_eval_command(script, name), *arguments)

    def _execute_command(self, operation: str, *command: object) -> Any:
        with self.track_operation(operation):
            return self._send_with_retry(lambda: self._client.execute_command(*command))

    def _write_confirmed(self, operation: str, command: tuple[Any, ...]) -> Any:
        """Run a script and wait for replicas to confirm it, as for any acknowledged write."""
        key = command[3]
        with self.track_operation(operation):
            reply = self._send_with_retry(lambda: self._replication.write(key, *command), key)
        if self._replication.min_replicas:
            self._sync_replication_flag()
        return reply

    def _send_with_retry(self, send: Callable[[], Any], key: str | None = None) -> Any:
        """Call `send`, retrying once on a stale connection. All commands here are idempotent."""
        started = time.monotonic()
        try:
            return send()
        except (redis.ConnectionError, redis.ResponseError) as error:
            demoted = any(fragment in str(error) for fragment in _DEMOTION_MESSAGES)
            if demoted and not self._clustered:
                # The address may lead to the new master by now, but only for new connections.
                self._client.connection_pool.disconnect(inuse_connections=False)
            if not (demoted or isinstance(error, redis.ConnectionError | AskError)):
                raise
            if time.monotonic() - started > _QUICK_FAILURE_SECONDS:
                raise
        if key and self._clustered:
            self._client.exists(key)  # follows the key to its new node
        return send()

    def _translate_error(self, error: Exception) -> TapcastError | None:
        if not isinstance(error, redis.RedisError | RedisClusterException | OSError):
            return None
        message = str(error).partition(" script: ")[0].removeprefix("UNSAFE ")
        if _is_corruption_error(error):
            return CorruptDataError(f"a key in {self.address} is corrupt: {message}")
        if isinstance(error, MasterNotFoundError):
            message = "no Sentinel reports a reachable master with that name"
        if "NOREPLICAS" in message:
            return UnconfirmedError(f"{self.address} has too few replicas for a write")
        if isinstance(error, OutOfMemoryError) or "used memory > 'maxmemory'" in message:
            return WriteRejectedError(
                f"{self.address} is full: raise its maxmemory, or shorten TAPCAST_RETENTION_DAYS"
            )
        return UnavailableError(f"{self.address} cannot be used: {message}")


def _build_eval_command(script: str, name: str, extra_keys: Sequence[str] = ()) -> tuple[Any, ...]:
    """Return the EVAL command for `script` on a sensor's keys, without its arguments."""
    # EVALSHA would save a kilobyte, but a restart or a failover empties the script cache.
    keys = [*(layout.get_sensor_key(name, suffix) for suffix in scripts.KEYS), *extra_keys]
    return ("EVAL", script, len(keys), *keys)


def _is_corruption_error(error: Exception) -> bool:
    matches = (fragment in str(error) for fragment in _CORRUPTION_MESSAGES)
    return isinstance(error, redis.ResponseError) and any(matches)
