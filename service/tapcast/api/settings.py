"""Service settings. Each field can also be set by a TAPCAST_* environment variable."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    FilePath,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from tapcast.api.access import Role
from tapcast.errors import BadInputError
from tapcast.runtime.limits import Limits
from tapcast.schema.times import DAY

MIB = 1 << 20

LogLevel = Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)]


class Settings(BaseModel):
    """The options of `tapcast serve`, which docs/operations.md explains."""

    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    store: str | None = Field(default=None, repr=False)
    config: Path | None = None

    admin_token: SecretStr | None = None
    write_token: SecretStr | None = None
    read_token: SecretStr | None = None
    tls_cert: FilePath | None = None
    tls_key: FilePath | None = None
    tls_client_ca: FilePath | None = None

    log_level: LogLevel = "info"
    shutdown_seconds: Annotated[int, Field(ge=2)] = 10
    max_body_mb: PositiveInt = 16
    memory_mb: PositiveInt = Limits.memory_bytes // MIB
    max_sensors: PositiveInt = Limits.max_sensors
    max_queued: PositiveInt = Limits.max_queued
    idle_seconds: PositiveFloat = Limits.idle_seconds
    tuning_seconds: PositiveFloat = Limits.tuning_seconds
    retention_days: Annotated[int, Field(ge=1, le=36_500)] = Limits.retention // DAY

    @property
    def tokens(self) -> dict[Role, str]:
        secrets = {
            Role.READ: self.read_token,
            Role.WRITE: self.write_token,
            Role.ADMIN: self.admin_token,
        }
        # A token read from a file often ends in a newline, which no header can carry.
        texts = {role: token.get_secret_value().strip() for role, token in secrets.items() if token}
        return {role: text for role, text in texts.items() if text}

    @property
    def limits(self) -> Limits:
        return Limits(
            memory_bytes=self.memory_mb * MIB,
            max_sensors=self.max_sensors,
            max_queued=self.max_queued,
            idle_seconds=self.idle_seconds,
            retention=self.retention_days * DAY,
            tuning_seconds=self.tuning_seconds,
        )


class _EnvironmentSettings(BaseSettings, Settings):
    model_config = SettingsConfigDict(env_prefix="TAPCAST_", env_ignore_empty=True)


def read_settings(**options: Any) -> Settings:
    """Read settings from the environment, overridden by the `options` that are not None."""
    try:
        return _EnvironmentSettings(
            **{key: value for key, value in options.items() if value is not None}
        )
    except ValidationError as error:
        fault = error.errors()[0]  # its value is left out, as it may be a secret
        name = str(fault["loc"][0])
        is_option = options.get(name) is not None
        setting_name = f"--{name.replace('_', '-')}" if is_option else f"TAPCAST_{name.upper()}"
        raise BadInputError(f"{setting_name}: {fault['msg']}") from None
