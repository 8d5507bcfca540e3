"""Small files written by a test, read back as plain lists."""

import numpy as np
import openpyxl

from tapcast.schema.times import format_time
from tapcast.tables.dataset import read_dataset
from tapcast.tables.options import FileOptions
from tests.support.data import ROOT

FAULTS = ROOT / "tests" / "tables" / "faults"  # simulated files in the shapes of real exports


def write_file(directory, text, name="log.csv", encoding="utf-8"):
    path = directory / name
    path.write_bytes(text.encode(encoding))
    return path


def read_file(path, **options):
    return read_dataset(FileOptions(path, **{"targets": ("si",), **options}))


def format_times(batch):
    return [format_time(time) for time in batch.times]


def get_column(batch, name):
    return batch.select_columns((name,))[:, 0].tolist()


def format_clock_times(batch):
    return [time[11:16] for time in format_times(batch)]


def make_minute_times(count):
    """Return `count` timestamps a minute apart, as text."""
    return (np.datetime64("2026-03-14T00:00") + np.arange(count) * np.timedelta64(1, "m")).astype(
        str
    )


def format_csv(**columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def write_workbook(directory, name="log.xlsx", /, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(directory / name)
    return directory / name
