"""The tables in the configuration file of `tapcast connect`."""

import re
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit
from zoneinfo import available_timezones

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationInfo,
    model_validator,
)

from tapcast.connectors.flat_keys import check_write_keys
from tapcast.errors import BadInputError
from tapcast.schema.secrets import Secret
from tapcast.schema.spec import Duration, Name
from tapcast.schema.suggestions import format_suggestion
from tapcast.schema.times import DAY, SECOND, parse_time

_OPC_UA_PORT = 4840


def format_install_command(extra: str) -> str:
    return f'pip install ".[{extra}]" in Tapcast\'s checkout'


def _resolve_config_path(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("directory", ""), path)


def _parse_config_time(raw_value: object) -> int:
    try:
        return parse_time(raw_value.isoformat() if isinstance(raw_value, date) else str(raw_value))
    except BadInputError:
        raise ValueError("must be a time with its offset, as 2026-03-01T00:00:00+08:00") from None


def _normalize_endpoint(text: str) -> str:
    if "@" in text:  # the endpoint is logged
        raise ValueError("give the user in the keys username and password, not in the address")
    try:
        parts = urlsplit(text.strip())
        port = parts.port
    except ValueError:
        raise ValueError("the host or port cannot be read") from None
    if parts.scheme != "opc.tcp" or not parts.hostname:
        raise ValueError("must have the form opc.tcp://10.0.0.5:4840")
    return parts._replace(netloc=parts.netloc + ("" if port else f":{_OPC_UA_PORT}")).geturl()


def _validate_timezone(name: str) -> str:
    if name not in (zones := available_timezones()):
        raise ValueError(f"{name!r} is not an IANA zone{format_suggestion(name, zones)}")
    return name


def _validate_query(text: str) -> str:
    if not re.search(r"(?<![:\w]):since(?![:\w])", text):
        raise ValueError(
            "must use :since, as in `where updated_at >= :since`; to cast it, write "
            "cast(:since as timestamp)"
        )
    return text


File = Annotated[Path, AfterValidator(_resolve_config_path)]
Time = Annotated[int, PlainValidator(_parse_config_time)]
WriteNodes = Annotated[dict[Name, str], AfterValidator(check_write_keys)]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, raw_value: Any) -> Any:
        for key in raw_value if isinstance(raw_value, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(
                    f"unknown key {key!r:.60}{format_suggestion(key, cls.model_fields)}"
                )
        return raw_value


class OpcUaConfig(_Table):
    """One [[opcua]] table. Durations and times are in microseconds."""

    endpoint: Annotated[str, AfterValidator(_normalize_endpoint)]
    security: Literal["sign-and-encrypt", "sign", "none"] = "sign-and-encrypt"
    certificate: File | None = None
    private_key: File | None = None
    username: str | None = None
    password: Secret | None = None
    read: dict[Name, str] = {}  # nodes by tag
    write: dict[Name, WriteNodes] = {}  # by sensor, nodes by key of its flat prediction
    sampling: Duration = 0
    renew: Duration = 10 * SECOND  # a third of the shortest automatic `max_age`
    start: Time | None = None

    @model_validator(mode="before")
    @classmethod
    def _restore_dotted_tags(cls, raw_value: Any) -> Any:
        """Restore tags with dots, as TOML parses `BF1.Temp = "…"` into nested tables."""
        if isinstance(raw_value, dict) and isinstance(raw_value.get("read"), dict):
            return raw_value | {"read": _flatten_table(raw_value["read"])}
        return raw_value

    @model_validator(mode="after")
    def _check_required_keys(self) -> Self:
        if not self.read and not self.write:
            raise ValueError("has nothing to read or write")
        if (self.certificate is None) != (self.private_key is None):
            raise ValueError("certificate and private_key must be given together")
        if self.password and not self.username:
            raise ValueError("a password needs a username")
        return self

    @property
    def address(self) -> str:
        """The normalized host and port."""
        parts = urlsplit(self.endpoint)
        return f"{'127.0.0.1' if parts.hostname == 'localhost' else parts.hostname}:{parts.port}"


def _flatten_table(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        name = prefix + key
        flat |= _flatten_table(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat


class SqlConfig(_Table):
    """One [[sql]] table: a query for one sensor's lab results. Times are in microseconds."""

    url: Secret
    password: Secret | None = None
    sensor: Name
    query: Annotated[str, AfterValidator(_validate_query)]
    timezone: Annotated[str, AfterValidator(_validate_timezone)] | None = None
    every: Annotated[Duration, AfterValidator(lambda duration: max(duration, SECOND // 10))] = (
        10 * SECOND
    )
    overlap: Duration = 2 * DAY  # longer than any time zone error
    start: Time = 0


class Config(_Table):
    """The complete configuration of one connector process."""

    opcua: list[OpcUaConfig] = []
    sql: list[SqlConfig] = []
    token: Secret | None = None
    spool_mb: Annotated[int, Field(strict=True, ge=1)] = 1024

    def list_server_configs(self, server: OpcUaConfig) -> list[OpcUaConfig]:
        """Return the [[opcua]] tables with the same address as `server`, including it."""
        return [other for other in self.opcua if other.address == server.address]

    @property
    def tapcast_token(self) -> str | None:
        return self.token.get_secret_value() if self.token else None
