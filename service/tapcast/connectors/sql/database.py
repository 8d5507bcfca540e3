"""Run the user's SQL query. Passwords are removed from all errors raised here."""

from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import sqlalchemy
from sqlalchemy.exc import ArgumentError, NoSuchModuleError

from tapcast.background.threads import submit_to_thread
from tapcast.connectors.clock import to_datetime
from tapcast.connectors.config import SqlConfig, format_install_command
from tapcast.errors import BadInputError, UnavailableError

_QUERY_SECONDS = 120
_CONNECT_SECONDS = 10
_RECYCLE_SECONDS = 240  # below the idle limit of most firewalls
_LIBPQ_OPTIONS = {
    "connect_timeout": _CONNECT_SECONDS,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "application_name": "tapcast connect",
}

Table = tuple[list[str], list[tuple[Any, ...]]]


class Database:
    """One query on one database, in transactions that are never committed."""

    def __init__(self, config: SqlConfig) -> None:
        url = _read_url(config)
        public_url = sqlalchemy.URL.create(
            url.drivername, None, None, url.host, url.port, url.database
        )
        self.name = public_url.render_as_string()
        secrets = [url.password, *(text for key, text in url.query.items() if _is_secret(key))]
        self._secrets = [str(secret) for secret in secrets if secret]
        since = sqlalchemy.bindparam("since", type_=sqlalchemy.DateTime)
        self._query = sqlalchemy.text(config.query).bindparams(since)
        self._engine = _create_engine(url)

    def fetch_rows(self, since: int, zone: str | None) -> Table:
        """Return the column names and rows, with `:since` bound as a local time in `zone`."""
        local_since = to_datetime(since).astimezone(ZoneInfo(zone or "UTC")).replace(tzinfo=None)
        try:
            # Not every driver has a time limit, and a dropped connection can hang for ever.
            return submit_to_thread(lambda: self._execute_query(local_since, zone or "UTC")).result(
                _QUERY_SECONDS
            )
        except Exception as error:
            self._engine.dispose()
            message = " ".join(str(getattr(error, "orig", None) or error).split())
            for secret in self._secrets:
                message = message.replace(secret, "***")
            raise UnavailableError(
                message[:500] or f"the query timed out after {_QUERY_SECONDS} s"
            ) from None

    def close(self) -> None:
        self._engine.dispose()

    def _execute_query(self, since: datetime, zone: str) -> Table:
        with self._engine.connect() as connection:
            match self._engine.dialect.name:
                case "postgresql":
                    connection.exec_driver_sql("set transaction read only")
                    connection.exec_driver_sql(f"set local statement_timeout = '{_QUERY_SECONDS}s'")
                    # So that :since means the same beside columns with and without a zone.
                    setting = sqlalchemy.text("select set_config('TimeZone', :zone, true)")
                    connection.execute(setting, {"zone": zone})
                case "oracle" | "mysql" | "mariadb":
                    connection.exec_driver_sql("set transaction read only")
                case "sqlite":
                    connection.exec_driver_sql("pragma query_only = on")
            result = connection.execute(self._query, {"since": since})
            return list(result.keys()), [tuple(row) for row in result]


def _is_secret(option: str) -> bool:
    return any(word in option.lower() for word in ("pass", "pwd", "odbc_connect"))


def _read_url(config: SqlConfig) -> sqlalchemy.URL:
    text = config.url.get_secret_value().strip()
    try:
        url = sqlalchemy.make_url(text)
    except ArgumentError, ValueError:
        raise BadInputError("url: must have the form postgresql+psycopg://USER@HOST/NAME") from None
    if text.count("@") > 1:  # the rest of the password would be parsed and logged as the host
        raise BadInputError("url: write an @ in the user or password as %40, or use `password`")
    return url.set(password=config.password.get_secret_value()) if config.password else url


def _create_engine(url: sqlalchemy.URL) -> sqlalchemy.Engine:
    try:
        libpq = url.get_driver_name().startswith("psycopg")
        options = {key: value for key, value in _LIBPQ_OPTIONS.items() if key not in url.query}
        return sqlalchemy.create_engine(
            url, pool_recycle=_RECYCLE_SECONDS, connect_args=options if libpq else {}
        )
    except NoSuchModuleError:
        raise BadInputError(f"url: SQLAlchemy has no dialect {url.drivername!r}") from None
    except ImportError:
        driver = url.get_driver_name()
        command = (
            format_install_command("postgresql") if driver == "psycopg" else f"pip install {driver}"
        )
        raise BadInputError(f"url: its driver is not installed: run {command}") from None
    except ArgumentError, ValueError, TypeError:
        raise BadInputError("url: its driver cannot use it; check its form and options") from None
