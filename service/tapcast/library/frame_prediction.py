"""Predictions for the rows of a frame as a series of readings, made on a copy of the sensor."""

import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tapcast.errors import BadInputError
from tapcast.schema.batch import BAD, Batch
from tapcast.schema.events import ReadingsArrived
from tapcast.schema.items import check_items
from tapcast.schema.prediction import Prediction, Query
from tapcast.schema.spec import Spec
from tapcast.schema.times import SECOND, format_time, parse_time
from tapcast.sensor.checks.check_names import Check
from tapcast.sensor.modes import select_mode
from tapcast.sensor.sensor import Sensor
from tapcast.sensor.timeseries.sources import DIRECT_SOURCE
from tapcast.tables.arguments import Tables
from tapcast.tables.frame_upload import Json, to_input_overrides
from tapcast.tables.names import normalize_name
from tapcast.tables.parsing.columns import Column
from tapcast.tables.readers.frames import FrameGrid
from tapcast.tables.summary import format_truncated_list

_TIME_NAMES = ("time", "timestamp")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


@dataclass(frozen=True)
class QueryFrame:
    """A frame that was passed to `SoftSensor.predict`, with its columns matched to a spec."""

    spec: Spec
    columns: dict[str, Column]
    rows: list[Json]  # by column name; None for an empty cell
    input_columns: dict[str, str]  # by measured input
    time_column: str | None

    @classmethod
    def from_native(cls, frame: Tables, spec: Spec, time_column: str | None) -> Self:
        """Convert `frame`. If `time_column` is None, detect it."""
        columns = FrameGrid.from_native(frame, "values").columns
        by_key = {normalize_name(name): name for name in columns} | {name: name for name in columns}
        input_columns = {}
        for name, input_spec in spec.inputs.items():
            keys = (name, input_spec.tag, normalize_name(name))
            if not input_spec.formula and (key := next((k for k in keys if k in by_key), None)):
                input_columns[name] = by_key[key]
        if time_column is None:
            others = {name: columns[name] for name in columns if name not in input_columns.values()}
            time_column = _find_time_column(others)
        elif time_column not in columns:
            raise BadInputError(
                f"time: no column {time_column!r} among {format_truncated_list(columns)}"
            )
        return cls(spec, columns, to_input_overrides(frame), input_columns, time_column)

    def resembles_readings(self) -> bool:
        """Return True if the rows may be a time series: all inputs are given, and several vary."""
        measured_count = sum(not input_spec.formula for input_spec in self.spec.inputs.values())
        varying_count = sum(
            self.columns[name].labels.n_unique() > 1 for name in self.input_columns.values()
        )
        is_complete = len(self.input_columns) == measured_count
        return is_complete and varying_count > 1 and _has_forward_fill(self.spec)

    def parse_times(self) -> tuple[list[int], bool]:
        """Return each row's time, and whether any lacks a zone and was read as UTC."""
        assert self.time_column is not None
        times, lacks_zone = [], False
        for index, text in enumerate(self.columns[self.time_column].labels):
            if text is None:
                raise BadInputError(f"values: line {index} has no time in {self.time_column}")
            try:
                times.append(parse_time(text, self.spec.timezone))
            except BadInputError:
                times.append(parse_time(text, self.spec.timezone or "UTC"))
                lacks_zone = True
        return times, lacks_zone

    def to_batch(self, times: list[int]) -> Batch:
        """Return one reading per row, at `times`. A row with no input value is all NaN."""
        if not self.input_columns:
            raise BadInputError(
                f"values: no column holds a value of {format_truncated_list(self.spec.inputs)}"
            )
        items, item_rows = [], []
        for index, (time, row) in enumerate(zip(times, self.rows, strict=True)):
            cells = {name: row[column] for name, column in self.input_columns.items()}
            if values := {name: cell for name, cell in cells.items() if cell is not None}:
                items.append({"time": format_time(time), "values": values})
                item_rows.append(index)
        checked, rejected = check_items(items, self.spec, lab=False)
        if rejected:
            line = item_rows[rejected[0].index]
            raise BadInputError(f"values: line {line}: {rejected[0].reason}")
        names = tuple(self.input_columns)
        matrix = np.full((len(times), len(names)), np.nan if _has_forward_fill(self.spec) else BAD)
        present = checked.select_columns(names)
        matrix[item_rows] = np.where(np.isnan(present), matrix[item_rows], present)
        has_ids = "id" in self.columns and "id" not in (*self.spec.inputs, *self.spec.targets)
        ids = self.columns["id"].labels.fill_null("").to_list() if has_ids else None
        batch = Batch.from_arrays(names, np.array(times, np.int64), matrix, ids)
        return replace(batch, force=np.ones(len(batch), np.bool_), labels=checked.labels)


def continue_row_numbers(sensor: Sensor, row_count: int) -> list[int]:
    """Return the times of `row_count` untimed rows that follow the rows that `sensor` holds."""
    readings = sensor.history.readings
    if readings.latest_time is None or not readings.is_row_numbered:
        raise BadInputError(
            "values: what_if=False needs a time column, unless the sensor learnt from a table "
            "with no times; name the column with time="
        )
    return [readings.latest_time + row * SECOND for row in range(1, row_count + 1)]


def predict_readings(sensor: Sensor, batch: Batch, *, explain: bool) -> list[Prediction]:
    """Return a prediction for each reading of `batch`, in time order. `sensor` is not changed."""
    copy, predictions = Sensor.restore(sensor.to_snapshot()), []
    for row in np.argsort(batch.times, kind="stable").tolist():
        reading, time = batch[row : row + 1], int(batch.times[row])
        if not np.isnan(reading.values).all():
            copy.apply(ReadingsArrived(reading, DIRECT_SOURCE, time))
            copy.drain_changes()
        predictions.append(copy.predict(Query(explain=explain, time=time, id=batch.ids[row])))
    return predictions


def _has_forward_fill(spec: Spec) -> bool:
    """Return True if a reading's values stay in effect until they are stale."""
    return Check.STALENESS in select_mode(spec).checks


def _find_time_column(columns: dict[str, Column]) -> str | None:
    named = [name for name in columns if normalize_name(name) in _TIME_NAMES]
    candidates = named or [
        name
        for name, cells in columns.items()
        if any(map(_ISO_DATE.match, cells.labels.drop_nulls().head(1)))
    ]
    if len(candidates) > 1:
        raise BadInputError(
            f"values: {format_truncated_list(candidates)} all hold times; choose one with time="
        )
    return next(iter(candidates), None)
