"""Restriction of a dataset to the time range in the `start` and `end` options."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tapcast.errors import BadInputError
from tapcast.schema.batch import Batch
from tapcast.schema.times import EARLIEST, LATEST, SECOND, format_time, parse_duration, parse_time
from tapcast.tables.option_names import OptionError, attribute_errors_to, format_option
from tapcast.tables.options import FileOptions
from tapcast.tables.summary import TableSummary, format_count


def parse_time_option(text: str, field: str, zone: str | None, *, row_numbered: bool) -> int:
    """Parse option `field` to microseconds. `text` is a row number if `row_numbered`."""
    if row_numbered:
        if not text.strip().isdecimal():
            raise OptionError(field, "the table has no times, so give a row's number")
        with attribute_errors_to(field):
            return parse_duration(text)
    try:
        return parse_time(text.strip(), zone or "UTC")
    except BadInputError as error:
        message = str(error).removeprefix("time: ")
        raise OptionError(field, f"{message}, such as 2026-03-01 08:00") from None


def format_row_time(time: int, *, row_numbered: bool) -> str:
    return f"row {time // SECOND}" if row_numbered else format_time(time)


@dataclass(frozen=True)
class TimeRange:
    """The half-open range [start, end), applied after any shift."""

    start: int | None
    end: int | None
    row_numbered: bool

    @classmethod
    def from_options(cls, options: FileOptions, *, row_numbered: bool) -> Self:
        start, end = (
            None
            if text is None
            else parse_time_option(text, field, options.timezone, row_numbered=row_numbered)
            for field, text in (("start", options.start), ("end", options.end))
        )
        if start is not None and end is not None and start >= end:
            raise BadInputError(f"{format_option('start')} must be before {format_option('end')}")
        return cls(start, end, row_numbered)

    def filter_batches(
        self, readings: Batch, results: Batch, summary: TableSummary
    ) -> tuple[Batch, Batch]:
        bounds = {"from": self.start, "before": self.end}
        description = " and ".join(
            f"{word} {self._format_time(time)}" for word, time in bounds.items() if time is not None
        )
        if not description:
            return readings, results
        filtered = self._slice_batch(readings), self._slice_batch(results)
        for noun, original, sliced in zip(
            ("reading", "lab result"), (readings, results), filtered, strict=True
        ):
            if len(original) and not len(sliced):
                raise BadInputError(
                    f"{format_option('start')} and {format_option('end')}: no {noun} is "
                    f"{description}; they run from "
                    f"{self._format_time(original.times[0])} to "
                    f"{self._format_time(original.times[-1])}"
                )
        summary.assumptions.append(
            f"only what is {description} is used: {format_count(len(filtered[0]), 'reading')} of "
            f"{len(readings):,}"
        )
        return filtered

    def _format_time(self, time: int) -> str:
        return format_row_time(time, row_numbered=self.row_numbered)

    def _slice_batch(self, batch: Batch) -> Batch:
        bounds = (
            EARLIEST if self.start is None else self.start,
            LATEST if self.end is None else self.end,
        )
        sliced = batch[slice(*batch.times.searchsorted(bounds))]
        return replace(sliced, indices=np.arange(len(sliced), dtype=np.int64))
