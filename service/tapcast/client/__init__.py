"""A client for a running service, with a method for each HTTP call."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, Literal, NotRequired, Self, TypedDict, Unpack, cast
from urllib.parse import quote

import httpx
from pydantic_core import from_json

from tapcast import errors
from tapcast.client.transport import File, Json, Transport
lazy from tapcast.tables.arguments import TableArguments
lazy from tapcast.tables.frame_upload import FrameUpload, to_input_overrides

__all__ = ["Client", "Item", "Json"]

Time = str | datetime | None
IfMatch = str | Sequence[str] | None  # etags
Frame = Any  # of pandas or Polars

_GATEWAYS = {
    "kepware": "/v1/gateways/kepware",
    "telegraf": "/v1/gateways/telegraf",
    "line-protocol": "/api/v2/write",
}


class Item(TypedDict):
    """A reading or a lab result."""

    values: Mapping[str, float | str | None]
    time: NotRequired[str | datetime]
    id: NotRequired[str | int]
    force: NotRequired[bool]


class Client:
    """Calls the HTTP API, and returns responses as plain dicts, as docs/api.md shows them.

    It raises the errors of `tapcast.errors`. In every method, `name` is the sensor's; `start` is
    included and `end` is not; and `note` says why, for the audit record. A change with
    `if_match`, the `etag` of a sensor, challenger or lab result, raises `ConflictError` if that
    has changed since it was read.

    Parameters
    ----------
    url, token
        By default, TAPCAST_URL or else http://127.0.0.1:8000; and TAPCAST_TOKEN.
    retry_seconds
        How long to retry an unavailable service, unless that could store an item twice.
    timeout
        The time to wait for a response, in seconds.
    by
        Who makes the changes, for the audit record.

    Examples
    --------
    >>> import tapcast
    >>> from tapcast.simulator import FURNACE, table
    >>> with tapcast.Client(by="A. Engineer") as client:
    ...     new = client.put_sensor("example", {"inputs": ["coal_rate"], "targets": ["si"]})
    ...     client.send_readings("example", table(FURNACE, 60))["accepted"]
    70
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        retry_seconds: float = 60.0,
        timeout: float = 300.0,
        by: str = "",
    ) -> None:
        self._http, self._by = Transport(url, token, retry_seconds, timeout), by
        self.url = self._http.url

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def put_sensor(
        self, name: str, spec: Mapping[str, Any], *, note: str = "", if_match: IfMatch = None
    ) -> bool:
        """Create a sensor or change its spec. Return True if it was created."""
        return (
            self._http.send("PUT", self._build_audited_path(note, if_match, name), spec).status_code
            == httpx.codes.CREATED
        )

    def sensor(self, name: str) -> Json:
        """Return the sensor's spec, counts, skill and health."""
        return self._http.request_json("GET", _build_sensor_path(name))

    def sensors(self) -> list[Json]:
        return list(self._http.request_json("GET", "/v1/sensors")["sensors"])

    def delete_sensor(self, name: str, *, note: str = "", if_match: IfMatch = None) -> None:
        self._http.send("DELETE", self._build_audited_path(note, if_match, name), retryable=False)

    def send_readings(
        self,
        name: str,
        items: Sequence[Item] | Frame,
        *,
        note: str = "",
        if_match: IfMatch = None,
        **options: Unpack[TableArguments],
    ) -> Json:
        """Send `items`: a list, or a frame of any size, read as by `SoftSensor.add_readings`."""
        return self._write_items_or_frame(name, items, note, if_match, options, lab=False)

    def send_lab_results(
        self,
        name: str,
        items: Sequence[Item] | Frame,
        *,
        note: str = "",
        if_match: IfMatch = None,
        **options: Unpack[TableArguments],
    ) -> Json:
        """Send `items`: a list, or a frame of any size, read as by `SoftSensor.add_lab_results`."""
        return self._write_items_or_frame(name, items, note, if_match, options, lab=True)

    def check_lab_result(self, name: str, item: Item) -> Json:
        """Return what `item` would replace or repeat, and whether it is suspect. Store nothing."""
        return self._http.request_json(
            "POST", _build_sensor_path(name, "lab-results", "check"), item
        )

    def send_tags(self, source: str, values: Iterable[tuple[str, int, float | str | None]]) -> Json:
        """Send `values` as gateway `source`: (tag, Unix microseconds, value or None if bad)."""
        rows = [{"id": tag, "t": time, "v": value} for tag, time, value in values]
        query = httpx.QueryParams(source=source, precision="us")
        return self._http.request_json("POST", f"/v1/gateways/kepware?{query}", {"values": rows})

    def send_message(
        self,
        gateway: Literal["kepware", "telegraf", "line-protocol"],
        message: str | Json,
        *,
        quality: str = "",
        precision: str = "",
        source: str = "",
    ) -> Json | None:
        """Send `message` in a gateway's format. Return None if the response has no body."""
        query = _build_query(quality=quality, precision=precision, source=source, by=self._by)
        body = message.encode() if isinstance(message, str) else message
        response = self._http.send("POST", _GATEWAYS[gateway] + query, body, retryable=False)
        return cast(Json, from_json(response.content)) if response.content else None

    def unknown_tags(self) -> list[Json]:
        """Return the tags that gateways sent and no sensor uses, likely typos first."""
        return list(self._http.request_json("GET", "/v1/gateways/unknown-tags")["unknown_tags"])

    def withdraw(
        self,
        name: str,
        id_or_time: str | int | datetime,
        *,
        target: str = "",
        id: str | int | None = None,
        note: str = "",
        if_match: IfMatch = None,
    ) -> None:
        """Withdraw a lab result, for all targets or for one `target`.

        With a time, `id` selects one result; an empty `id` selects the result without an id.
        """
        path = self._build_audited_path(
            note, if_match, name, "lab-results", _to_text(id_or_time), target=target
        )
        if id is not None:
            path += f"{'&' if '?' in path else '?'}{httpx.QueryParams(id=id)}"
        self._http.send("DELETE", path, retryable=False)

    def exclude(
        self,
        name: str,
        start: Time,
        end: Time = None,
        *,
        input: str | None = None,
        note: str = "",
        if_match: IfMatch = None,
    ) -> Json:
        """Exclude a period, or one `input` in it, from training. Return the exclusion with its
        `id`.
        """
        body = {"input": input, "from": start, "to": end, "note": note or None}
        return self._http.request_json(
            "POST", self._build_audited_path("", if_match, name, "exclusions"), body
        )

    def exclusions(self, name: str) -> list[Json]:
        """Return the active exclusions."""
        return list(
            self._http.request_json("GET", _build_sensor_path(name, "exclusions"))["exclusions"]
        )

    def lift_exclusion(
        self, name: str, exclusion_id: str, *, note: str = "", if_match: IfMatch = None
    ) -> None:
        self._http.send(
            "DELETE",
            self._build_audited_path(note, if_match, name, "exclusions", exclusion_id),
            retryable=False,
        )

    def prediction(self, name: str) -> Json:
        """Return the prediction for the latest reading."""
        return self._http.request_json("GET", _build_sensor_path(name, "prediction"))

    def flat_prediction(self, name: str) -> Json:
        """Return the latest prediction as a flat dict, for gateways."""
        return self._http.request_json("GET", _build_sensor_path(name, "prediction", "flat"))

    def predict(
        self, name: str, values: Mapping[str, Any] | Frame = None, *, explain: bool = False
    ) -> Any:
        """Predict with the inputs overridden by `values`. A list or a frame returns a list."""
        path = _build_sensor_path(name, "predict")
        if values is None or isinstance(values, Mapping):
            return self._http.request_json("POST", path, {"values": values, "explain": explain})
        if not isinstance(values, list | tuple):
            values = to_input_overrides(values)
        return self._http.request_json(
            "POST", path, [{"values": row, "explain": explain} for row in values]
        )

    def history(
        self,
        name: str,
        start: Time = None,
        end: Time = None,
        *,
        horizon: str = "",
        average: str = "",
        origin: str = "",
        order: Literal["asc", "desc"] = "asc",
    ) -> Iterator[Json]:
        """Yield the issued predictions and their results, or means over `average` from `origin`."""
        path = _build_sensor_path(name, "history")
        return self._iter_records(
            path, start, end, horizon=horizon, order=order, average=average, origin=origin
        )

    def history_csv(
        self,
        name: str,
        file: File,
        start: Time = None,
        end: Time = None,
        *,
        horizon: str = "",
        average: str = "",
        origin: str = "",
        timezone: str = "",
    ) -> None:
        """Save the history to `file` as CSV, with its times in `timezone`."""
        query = _build_query(
            start,
            end,
            format="csv",
            horizon=horizon,
            timezone=timezone,
            average=average,
            origin=origin,
        )
        self._http.download(_build_sensor_path(name, "history") + query, file)

    def trend(
        self, name: str, start: Time, end: Time, *, target: str = "", limit: int | None = None
    ) -> Json:
        """Return up to `limit` predictions and lab results of one `target`, for plotting."""
        query = _build_query(start, end, target=target, limit=limit)
        return self._http.request_json("GET", _build_sensor_path(name, "trend") + query)

    def lab_results(
        self,
        name: str,
        start: Time = None,
        end: Time = None,
        *,
        id: str | int | None = None,
        target: str = "",
        received_from: Time = None,
        order: Literal["asc", "desc"] = "asc",
    ) -> Iterator[Json]:
        """Yield the lab results by sample time, including withdrawn ones.

        `received_from` selects the results changed since that time.
        """
        filters = {"id": id, "target": target, "received_from": received_from, "order": order}
        return self._iter_records(_build_sensor_path(name, "lab-results"), start, end, **filters)

    def changes(
        self,
        name: str,
        start: Time = None,
        end: Time = None,
        *,
        order: Literal["asc", "desc"] = "asc",
    ) -> Iterator[Json]:
        """Yield the spec changes, corrections, withdrawals, exclusions and tuning results."""
        return self._iter_records(_build_sensor_path(name, "changes"), start, end, order=order)

    def report(
        self, name: str, start: Time = None, end: Time = None, *, runs: Sequence[str | int] = ()
    ) -> Json:
        """Return a period's statistics. `runs` are the ids or times of the reference results."""
        return self._http.request_json("GET", _build_report_path(name, start, end, runs, "json"))

    def save_report(
        self,
        name: str,
        file: File,
        start: Time = None,
        end: Time = None,
        *,
        runs: Sequence[str | int] = (),
    ) -> None:
        """Save the period report to `file` as HTML, or as JSON if its name ends in .json."""
        report_format = "json" if Path(file).suffix.lower() == ".json" else "html"
        self._http.download(_build_report_path(name, start, end, runs, report_format), file)

    def tune(self, name: str, *, note: str = "", if_match: IfMatch = None) -> None:
        """Start tuning; `sensor(name)["tuning"]` is true until it ends."""
        self._http.send("POST", self._build_audited_path(note, if_match, name, "tune"))

    def confirm(self, name: str, *, note: str = "", if_match: IfMatch = None) -> None:
        """Accept the model that an upgrade has given a frozen sensor."""
        self._http.send("POST", self._build_audited_path(note, if_match, name, "confirm"))

    def models(self, name: str, start: Time = None, end: Time = None) -> list[Json]:
        """Return the model versions, newest first, with their active periods and live scores."""
        return list(
            self._http.request_json(
                "GET", _build_sensor_path(name, "models") + _build_query(start, end)
            )["items"]
        )

    def model(self, name: str, version: str) -> Json:
        """Return the spec and parameters of model `version`."""
        return self._http.request_json("GET", _build_sensor_path(name, "models", version))

    def activate(
        self, name: str, version: str, *, note: str = "", if_match: IfMatch = None
    ) -> None:
        """Restore the spec and parameters of model `version`."""
        self._http.send(
            "POST", self._build_audited_path(note, if_match, name, "models", version, "activate")
        )

    def put_challenger(
        self, name: str, changes: Mapping[str, Any], *, note: str = "", if_match: IfMatch = None
    ) -> None:
        """Start a challenger from the spec keys that differ."""
        self._http.send(
            "PUT", self._build_audited_path(note, if_match, name, "challenger"), changes
        )

    def challenger(self, name: str) -> Json:
        """Return the challenger's paired scores, gain and verdict against the live model."""
        return self._http.request_json("GET", _build_sensor_path(name, "challenger"))

    def delete_challenger(self, name: str, *, note: str = "", if_match: IfMatch = None) -> None:
        self._http.send(
            "DELETE", self._build_audited_path(note, if_match, name, "challenger"), retryable=False
        )

    def promote(self, name: str, *, note: str = "", if_match: IfMatch = None) -> None:
        """Make the challenger the live model."""
        self._http.send(
            "POST",
            self._build_audited_path(note, if_match, name, "challenger", "promote"),
            retryable=False,
        )

    def alarms(self, sensor: str = "", *, state: str = "", limit: int | None = None) -> list[Json]:
        """Return the active alarms and up to `limit` recently cleared ones, or those in `state`."""
        query = _build_query(sensor=sensor, state=state, limit=limit)
        return list(self._http.request_json("GET", f"/v1/alarms{query}")["alarms"])

    def acknowledge(
        self, alarm_id: str, *, by: str = "", note: str = "", if_match: IfMatch = None
    ) -> Json:
        """Acknowledge an alarm. An author is required: `by`, or else the client's `by`."""
        query = httpx.QueryParams(by=by or self._by, note=note)
        if etags := _join_etags(if_match):
            query = query.set("if_match", etags)
        return self._http.request_json(
            "POST", f"/v1/alarms/{_escape_segment(alarm_id)}/acknowledge?{query}"
        )

    def export(self, name: str, file: File, *, skip_damaged: bool = False) -> None:
        """Export the sensor to `file`, atomically and with owner-only permissions."""
        self._http.download(
            _build_sensor_path(name, "export") + _build_query(skip_damaged=skip_damaged), file
        )

    def restore(self, file: File, *, name: str | None = None, note: str = "") -> str:
        """Create a sensor from the export `file`, as `name` if given. Return its name."""
        # Send an empty name too, so that the service rejects it.
        query = httpx.QueryParams(_build_query(by=self._by, note=note)[1:])
        query = query if name is None else query.set("name", name)
        return str(self._http.upload(f"/v1/restore?{query}", file)["name"])

    def alive(self) -> bool:
        """Return True if the service's liveness probe succeeds."""
        return self._probe("/healthz")

    def ready(self) -> bool:
        """Return True if the service can store a write now."""
        return self._probe("/readyz")

    def metrics(self) -> str:
        """Return the metrics in the Prometheus text format."""
        return self._http.send("GET", "/metrics").text

    def _probe(self, path: str) -> bool:
        try:
            return self._http.send("GET", path, retryable=False).is_success
        except errors.UnavailableError:
            return False

    def _iter_records(self, path: str, start: Time, end: Time, **filters: object) -> Iterator[Json]:
        cursor = ""
        while cursor is not None:
            page = self._http.request_json(
                "GET", path + _build_query(start, end, cursor=cursor, **filters)
            )
            yield from page["items"]
            cursor = page["next"]

    def _build_audited_path(
        self, note: str, if_match: IfMatch, *parts: str, **extra_parameters: object
    ) -> str:
        return _build_sensor_path(*parts) + _build_query(
            None, None, by=self._by, note=note, if_match=_join_etags(if_match), **extra_parameters
        )

    def _write_items_or_frame(
        self,
        name: str,
        items: Sequence[Item] | Frame,
        note: str,
        if_match: IfMatch,
        options: Mapping[str, Any],
        *,
        lab: bool,
    ) -> Json:
        if isinstance(items, list | tuple) and not options:
            return self._write(
                self._build_audited_path(
                    note, if_match, name, "lab-results" if lab else "readings"
                ),
                items,
            )

        upload = FrameUpload.from_tables(
            items, options, self.sensor(name), lab=lab, needs_zone=True
        )
        # Post to `readings`, which accepts results too, because a lab table may hold a category.
        return upload.send(
            partial(self._write, self._build_audited_path(note, if_match, name, "readings"))
        )

    def _write(self, path: str, items: Sequence[Item]) -> Json:
        # An item with neither id nor time cannot be deduplicated, so it must not be retried.
        is_idempotent = all(item.get("time") or item.get("id") is not None for item in items)
        return self._http.request_json("POST", path, items, retryable=is_idempotent)


def _build_sensor_path(name: str, *parts: str) -> str:
    return "/".join(["/v1/sensors", *map(_escape_segment, (name, *parts))])


def _build_query(start: Time = None, end: Time = None, /, **extra_parameters: object) -> str:
    parameters = {"from": start, "to": end, **extra_parameters}
    texts = {
        key: text
        for key, value in parameters.items()
        if value is not None and (text := _to_text(value))
    }
    return f"?{httpx.QueryParams(texts)}" if texts else ""


def _build_report_path(
    name: str, start: Time, end: Time, runs: Sequence[str | int], report_format: str
) -> str:
    listed = runs if isinstance(runs, str) else ",".join(map(_to_text, runs))
    return _build_sensor_path(name, "report") + _build_query(
        start, end, runs=listed, format=report_format
    )


def _join_etags(if_match: IfMatch) -> str | None:
    if if_match is None:
        return None
    if not (etags := if_match if isinstance(if_match, str) else ",".join(if_match)):
        raise errors.BadInputError(
            f"if_match: must be one or more etags, or None, got {if_match!r}"
        )
    return etags


def _to_text(value: object) -> str:
    return value.isoformat() if isinstance(value, datetime) else str(value)


def _escape_segment(part: str) -> str:
    # Dots are escaped too, or an id such as ".." would turn a withdrawal into a deletion.
    return quote(part, safe="").replace(".", "%2E")
