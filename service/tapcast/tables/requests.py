"""Splitting of a dataset into HTTP write requests."""

from collections.abc import Iterator
from math import ceil, isnan
from typing import Any

import numpy as np

from tapcast.schema.batch import BAD, Batch
from tapcast.schema.censoring import format_result_value
from tapcast.schema.labels import encode_label
from tapcast.schema.times import format_time
from tapcast.tables.dataset import Dataset

_VALUES_PER_REQUEST = 60_000  # keeps a body to a few MB
# Well below the number of raw readings that a sensor retains, so that lab results arrive before
# their readings are downsampled.
_ITEMS_PER_REQUEST = 8_000


def split_into_requests(dataset: Dataset) -> Iterator[list[Any]]:
    """Yield lists of reading and lab result items in time order, of about equal size."""
    readings, results = dataset.readings, dataset.results
    order = np.argsort(np.concatenate([readings.times, results.times]), kind="stable")
    values = sum(int(np.sum(~np.isnan(batch.values))) for batch in (readings, results))
    count = ceil(max(values / _VALUES_PER_REQUEST, len(order) / _ITEMS_PER_REQUEST, 1))
    label_by_code = {encode_label(text): text for text in readings.labels}
    for request_rows in np.array_split(order, count):
        yield [
            _build_item(readings, row, label_by_code)
            if row < len(readings)
            else _build_item(results, row - len(readings), {})
            for row in request_rows.tolist()
        ]


def _build_item(batch: Batch, row: int, label_by_code: dict[float, str]) -> dict[str, Any]:
    cells = zip(batch.names, batch.values[row].tolist(), strict=True)
    values = {
        name: None
        if cell == BAD
        else label_by_code.get(cell, format_result_value(cell, batch.get_qualifier(row, name)))
        for name, cell in cells
        if not isnan(cell)
    }
    item = {"time": format_time(batch.times[row]), "values": values}
    return item | {"id": batch.ids[row]} if batch.ids[row] else item
