"""`tapcast.SoftSensor`: the service's engine, with no server and no store."""

import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, Self, Unpack, overload

import numpy as np
from pydantic_core import to_jsonable_python

from tapcast.atomic_file import write_atomically
from tapcast.audit.records import KINDS, to_row
from tapcast.errors import BadInputError
from tapcast.library.frame_prediction import QueryFrame, continue_row_numbers, predict_readings
from tapcast.runtime import archive
from tapcast.schema.batch import NO_TIME, Batch, Rejection
from tapcast.schema.events import SpecChanged
from tapcast.schema.items import check_items
from tapcast.schema.prediction import Query
from tapcast.schema.sensor_names import check_name
from tapcast.schema.spec import parse_spec
from tapcast.schema.times import EARLIEST, parse_time
from tapcast.sensor.predictor.tuning import run_tuning
from tapcast.sensor.sensor import Sensor
from tapcast.store.base import Row
from tapcast.tables.arguments import FilePath, TableArguments, Tables
from tapcast.tables.frame_upload import FrameUpload, Json
from tapcast.tables.option_values import to_text
from tapcast_solvers.linalg.threads import limit_blas_threads

_DEFAULT_NAME = "sensor"
_MAX_TUNING_RUNS = 4  # per write: a search and a replay, each for champion and challenger


class SoftSensor:
    """A sensor in this process. It learns from frames, predicts, and can be moved to a service.

    Methods return plain dicts in the HTTP API's format. It is not thread-safe.

    Parameters
    ----------
    spec
        What `PUT /v1/sensors/NAME` takes. It needs `inputs` and `targets`. Give `lab_delay`, so
        that the model is tuned for results as late as yours, and `timezone` if times have none.
    name
        Its name in a service. With none, it takes that of the file that it is saved to.

    Examples
    --------
    >>> import tapcast
    >>> from tapcast.simulator import FURNACE, table
    >>> history = table(FURNACE, 300)
    >>> sensor = tapcast.SoftSensor({"inputs": ["blast_temp", "coal_rate"], "targets": ["si"]})
    >>> sensor.add_readings(history.drop("si"))["accepted"]
    300
    >>> sensor.add_lab_results(history.select("time", "si"))["accepted"]
    50
    >>> silicon = sensor.predict()["targets"]["si"]
    >>> silicon["lower"] < silicon["value"] < silicon["upper"]
    True
    >>> sensor.save("bf1.jsonl")
    >>> tapcast.SoftSensor.load("bf1.jsonl").predict()["sensor"]
    'bf1'
    """

    def __init__(self, spec: Mapping[str, Any], name: str | None = None) -> None:
        if name is not None:
            check_name(name)
        sensor = Sensor(name or _DEFAULT_NAME)
        sensor.apply_command(
            SpecChanged(parse_spec(to_jsonable_python(spec, fallback=list)), _get_current_time())
        )
        self._initialize(sensor, name, [])

    def _initialize(self, sensor: Sensor, name: str | None, rows: Iterable[Row]) -> None:
        self._sensor, self._name = sensor, name
        self._rows = {(row.kind, row.time, row.key): row for row in rows}
        self._lacks_zone: bool | None = None  # of the times added so far
        self._store_audit_records()

    @classmethod
    def load(cls, file: FilePath) -> Self:
        """Load the sensor in `file`, written by `save` or by `tapcast export`."""
        rows: list[Row] = []
        reader = archive.ExportReader(rows.extend)
        try:
            with Path(file).open("rb") as content:
                for chunk in iter(partial(content.read, 1 << 20), b""):
                    reader.feed(chunk)
        except OSError as error:
            raise BadInputError(f"cannot read {file}: {error.strerror}") from None
        sensor, _ = reader.finish()
        loaded = cls.__new__(cls)
        loaded._initialize(sensor, sensor.name, rows)
        return loaded

    @property
    def spec(self) -> Json:
        """The sensor's spec, with the defaults filled in."""
        return self._sensor.spec.to_json()

    def add_readings(self, readings: Tables, **options: Unpack[TableArguments]) -> Json:
        """Add readings, and any lab results beside them. Adding them again changes nothing.

        Parameters
        ----------
        readings
            A frame or a file's path, or a list of them. Columns that the spec does not name are
            left out, but for the time and `id`. An empty cell leaves its input as it was.
            Or a list of items as the HTTP API takes them, which is far quicker for live data.
        **options
            How to read it, as in `backtest`: `time`, `timezone`, `id`, `long`, `shift` and so on.

        Returns
        -------
        The counts `accepted`, `corrected`, `duplicates` and `waiting`; what was `rejected`, and
        why; and the `prediction` for the newest reading. It tunes first, if that is due.
        """
        return self._add_data(readings, options, lab=False)

    def add_lab_results(self, results: Tables, **options: Unpack[TableArguments]) -> Json:
        """Add lab results, each at the time of its sample, or with the `id` of its reading.

        `results`, `options` and the return value are as in `add_readings`. Another value for
        the same sample is a correction.
        """
        return self._add_data(results, options, lab=True)

    @overload
    def predict(
        self,
        values: Mapping[str, Any] | None = None,
        *,
        explain: bool = False,
        now: str | datetime | None = None,
    ) -> Json: ...
    @overload
    def predict(
        self,
        values: Tables,
        *,
        explain: bool = False,
        now: str | datetime | None = None,
        what_if: bool | None = None,
        time: str | None = None,
    ) -> Any: ...
    def predict(
        self,
        values: Tables = None,
        *,
        explain: bool = False,
        now: str | datetime | None = None,
        what_if: bool | None = None,
        time: str | None = None,
    ) -> Any:
        """Return the value, 90% interval and status of each target. The sensor is not changed.

        Parameters
        ----------
        values
            With none, the prediction is for the newest reading. A dict of inputs is a what-if,
            which overrides the newest values. A frame gives a list, with a prediction for each row.
            Rows with times are readings, and are predicted in time order; lab results among them
            are not used. Rows with no times are what-ifs, all at the newest reading's time.
            With `values`, each prediction's `what_if` says which kind it is.
        explain
            Also say how far each input moves the value, and which samples count most.
        now
            The time by which readings are judged stale, as a service does by its clock. With
            none, it is the newest reading's own time, so give it when you run live.
        what_if
            Whether a frame's rows are what-ifs or readings. It is required if the frame has no
            times, holds every input and varies several, as a test set does.
        time
            The frame's time column, if it cannot be detected.
        """
        if values is not None and not isinstance(values, Mapping):
            frame = QueryFrame.from_native(values, self._sensor.spec, time)
            return self._predict_frame(frame, explain=explain, now=now, what_if=what_if)
        if time is not None or what_if not in (None, values is not None):
            raise BadInputError(f"{what_if=} and {time=} need a frame as values")
        clock = None if now is None else parse_time(to_text(now), self._sensor.spec.timezone)
        overrides = (
            None
            if values is None
            else {name: _to_python_scalar(entry) for name, entry in values.items()}
        )
        with limit_blas_threads():
            prediction = to_jsonable_python(self._sensor.predict(Query(clock, overrides, explain)))
        return prediction if values is None else prediction | {"what_if": True}

    def _predict_frame(
        self, frame: QueryFrame, *, explain: bool, now: str | datetime | None, what_if: bool | None
    ) -> list[Json]:
        if what_if is None and frame.time_column is None and frame.resembles_readings():
            raise BadInputError(
                "values: the rows have no times, and may be what-ifs at one instant or successive "
                "readings; give what_if=True for what-ifs, or else a time column (what_if=False "
                "if the sensor learnt from a table with no times)"
            )
        if what_if or (what_if is None and frame.time_column is None):
            rows = ({n: v for n, v in row.items() if n != frame.time_column} for row in frame.rows)
            return [self.predict(row, explain=explain, now=now) for row in rows]
        if now is not None:
            raise BadInputError("now: not allowed with readings, as each is judged at its own time")
        if frame.time_column is None:
            times = continue_row_numbers(self._sensor, len(frame.rows))
        else:
            times, lacks_zone = frame.parse_times()
            self._validate_zone(lacks_zone=lacks_zone)
        with limit_blas_threads():
            predictions = predict_readings(self._sensor, frame.to_batch(times), explain=explain)
        return [to_jsonable_python(prediction) | {"what_if": False} for prediction in predictions]

    def describe(self) -> Json:
        """Return the spec, counts, skill and health, as of the latest reading."""
        with limit_blas_threads():
            summary = self._sensor.describe(self._sensor.history.readings.latest_time or EARLIEST)
        return dict(to_jsonable_python(summary))

    def save(self, file: FilePath) -> None:
        """Write the sensor, its data and its audit record to `file`, for `load` or `tapcast
        restore`.
        """
        path, sensor = Path(file), self._sensor
        name = self._name or _derive_sensor_name(path)
        if self._lacks_zone:
            warnings.warn(
                "the times had no zone, and are saved as UTC; unless they are, give the spec a "
                "timezone, or a service will not line them up with live readings",
                stacklevel=2,
            )
        rows = sorted(self._rows.values(), key=lambda row: (KINDS.index(row.kind), row.row_key))
        records = ([archive.with_sensor_name(row, name)] for row in rows)
        write_atomically(
            path,
            archive.encode_export(
                name, sensor.spec, sensor.to_snapshot(name), records, _get_current_time()
            ),
        )

    def __repr__(self) -> str:
        spec = self._sensor.spec
        named = f" {self._name}" if self._name else ""
        return f"<SoftSensor{named}: {', '.join(spec.targets)} from {len(spec.inputs)} inputs>"

    def _add_data(self, tables: Tables, options: Mapping[str, Any], *, lab: bool) -> Json:
        send = self._prepare_write(tables, options, lab=lab)
        with limit_blas_threads():
            write_result = send()
            self._tune()
        latest_prediction = self._sensor.get_latest_prediction(
            self._sensor.history.readings.latest_time or EARLIEST
        )
        return write_result | {"prediction": to_jsonable_python(latest_prediction)}

    def _prepare_write(
        self, tables: Tables, options: Mapping[str, Any], *, lab: bool
    ) -> Callable[[], Json]:
        if not options and _are_items(tables):
            items = to_jsonable_python([*map(_format_item_time, tables)], fallback=_to_json_scalar)
            batch, rejected = check_items(items, self._sensor.write_spec, lab=lab)
            if len(batch) and not (lab and (batch.times == NO_TIME).all()):
                self._check_zone_consistency(lacks_zone=False)
            return partial(self._write, batch, rejected)
        upload = FrameUpload.from_tables(
            tables, options, self.describe(), lab=lab, needs_zone=False
        )
        if not upload.dataset.row_numbered:
            self._check_zone_consistency(lacks_zone=upload.dataset.lacks_zone)
        return partial(upload.send, self._write_items)

    def _check_zone_consistency(self, *, lacks_zone: bool) -> None:
        self._validate_zone(lacks_zone=lacks_zone)
        self._lacks_zone = lacks_zone

    def _validate_zone(self, *, lacks_zone: bool) -> None:
        if self._lacks_zone not in (None, lacks_zone):
            raise BadInputError(
                "times with a zone and times with none cannot be lined up; give the spec a timezone"
            )

    def _write_items(self, items: list[Any]) -> Json:
        return self._write(*check_items(items, self._sensor.write_spec, lab=False))

    def _write(self, batch: Batch, rejected: list[Rejection]) -> Json:
        write_result = self._sensor.write(batch, _get_current_time())
        self._store_audit_records()
        return dict(
            to_jsonable_python(replace(write_result, rejected=rejected + write_result.rejected))
        )

    def _tune(self) -> None:
        for _ in range(_MAX_TUNING_RUNS):
            if not (jobs := self._sensor.create_tuning_jobs(_get_current_time())):
                break
            for outcome in run_tuning(jobs):
                self._sensor.apply_command(outcome)
        self._store_audit_records()

    def _store_audit_records(self) -> None:
        now = _get_current_time()
        for row in (to_row(record, now) for record in self._sensor.drain_changes().records):
            self._rows[row.kind, row.time, row.key] = row


def _get_current_time() -> int:
    return time.time_ns() // 1000


def _are_items(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(entry, dict) for entry in value)


def _format_item_time(item: Json) -> Json:
    """Return `item` with a datetime `time` as text.

    Pydantic fails on a pandas NaT, and may serialise a NumPy time as a number.
    """
    timestamp = item.get("time")
    is_time = isinstance(timestamp, datetime | np.datetime64)
    return item | {"time": to_text(timestamp)} if is_time else item


def _to_json_scalar(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else str(value)


def _to_python_scalar(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and np.isnan(value) else value


def _derive_sensor_name(path: Path) -> str:
    try:
        check_name(path.stem)
    except BadInputError:
        return _DEFAULT_NAME
    return path.stem
