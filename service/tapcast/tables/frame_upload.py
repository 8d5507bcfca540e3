"""Conversion of a frame to write requests for an existing local or remote sensor."""

import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from tapcast.errors import BadInputError
from tapcast.schema.spec import Spec, parse_spec
from tapcast.schema.times import SECOND, parse_time
from tapcast.tables.arguments import (
    TableArguments,
    Tables,
    build_file_options,
    check_argument_names,
)
from tapcast.tables.dataset import Dataset, read_dataset
from tapcast.tables.option_names import use_python_option_names
from tapcast.tables.options import FileOptions
from tapcast.tables.readers.frames import FrameGrid
from tapcast.tables.requests import split_into_requests
from tapcast.tables.summary import format_truncated_list
from tapcast.tables.transform.selection import ABSENT_INPUTS_WARNING

Json = dict[str, Any]
_COUNTS = ("accepted", "corrected", "duplicates", "waiting", "collapsed")


@dataclass(frozen=True)
class FrameUpload:
    """The data of a frame, parsed against one sensor's spec and ready to send."""

    dataset: Dataset
    by_id: bool  # lab results have ids but no times, so they are joined to readings by id
    warnings: list[str]

    @classmethod
    def from_tables(
        cls,
        tables: Tables,
        arguments: Mapping[str, Any],
        description: Json,
        *,
        lab: bool,
        needs_zone: bool,
    ) -> Self:
        """Parse `tables` for the sensor whose HTTP API representation is `description`."""
        check_argument_names(arguments, TableArguments)
        spec = parse_spec(description["spec"])
        with use_python_option_names():
            options = build_file_options(tables, arguments, "results" if lab else "readings")
            if lab and not options.lab_shift:
                options = replace(options, lab_shift=options.shift)
            options = _prepare_frame_options(options, spec)
            dataset = read_dataset(options, spec, needs_zone=needs_zone)
        if lab and not len(dataset.results):
            raise BadInputError(
                f"results: no column holds a value of {format_truncated_list(spec.targets)}"
            )
        untimed = not any(table.time_columns for table in dataset.summary.tables)
        by_id = untimed and lab and not len(dataset.readings) and all(dataset.results.ids)
        if untimed and not by_id:
            _reject_reused_row_numbers(dataset, description["health"])
        parse_warnings = dataset.summary.warnings
        return cls(
            dataset,
            by_id,
            [t for t in parse_warnings if not (lab and t.startswith(ABSENT_INPUTS_WARNING))],
        )

    def send(self, write: Callable[[list[Any]], Json]) -> Json:
        """Call `write` for each request, and return the combined write result.

        Parsing warnings and rejected items are also reported through `warnings.warn`.
        """
        counts, rejected, write_result = Counter[str](), [], Json()
        for items in split_into_requests(self.dataset):
            for item in items if self.by_id else ():
                del item["time"]
            write_result = write(items)
            counts.update({key: write_result[key] for key in _COUNTS})
            for rejection in write_result["rejected"]:
                item_key = {key: items[rejection["index"]].get(key) for key in ("time", "id")}
                rejected.append(
                    item_key | {"code": rejection["code"], "reason": rejection["reason"]}
                )
        rejection_warnings = [
            f"{len(rejected):,} rejected; the first: {r['reason']}" for r in rejected[:1]
        ]
        for text in (*self.warnings, *rejection_warnings):
            warnings.warn(text, stacklevel=4)
        return write_result | dict(counts) | {"rejected": rejected}


def to_input_overrides(frame: Tables) -> list[Json]:
    """Return one dict of input overrides per row of `frame`. An empty cell becomes None (a bad
    value).
    """
    columns = {
        name: [
            text if number is None else number
            for number, text in zip(cells.get_cells_of_type("number"), cells.labels, strict=True)
        ]
        for name, cells in FrameGrid.from_native(frame, "values").columns.items()
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _prepare_frame_options(options: FileOptions, spec: Spec) -> FileOptions:
    """Drop empty frame columns in place, and use a column named `id` as the sample id.

    A column may be empty because a short frame need not contain a lab result.
    """
    frames = [source for source in options.files if isinstance(source, FrameGrid)]
    for frame in frames:
        frame.columns = {name: cells for name, cells in frame.columns.items() if cells.count}
        if not frame.columns:
            raise BadInputError(f"{frame.source} has no rows of data")
    has_id = any("id" in frame.columns for frame in frames)
    if has_id and not options.id and "id" not in (*spec.inputs, *spec.targets):
        return replace(options, id="id")
    return options


def _reject_reused_row_numbers(dataset: Dataset, health: Json) -> None:
    """Raise BadInputError if row-numbered data would overwrite stored rows.

    Every table without times starts at row 1, so a second upload collides with the first.
    """
    results = (health["targets"][name]["last_result_time"] for name in dataset.results.names)
    latest_reading_time = health["last_reading_time"]
    for batch, stored_time in [
        (dataset.readings, latest_reading_time),
        *((dataset.results, t) for t in results),
    ]:
        if stored_time and len(batch) and batch.times[0] <= parse_time(stored_time):
            row = parse_time(latest_reading_time or stored_time) // SECOND
            raise BadInputError(
                "the rows have no times, and would replace others that the sensor holds; give "
                f"them times, or say which row they follow, as in shift={row}, lab_shift={row}"
            )
