"""Seeded fuzzing: each file gives a valid dataset or a descriptive error, never a crash."""

import io
import os
import random
import zipfile
from datetime import datetime, timedelta

import numpy as np
import openpyxl
import pytest

from tapcast.errors import BadInputError
from tests.support.tables import format_times, read_file, write_file

pytestmark = pytest.mark.slow

ROUNDS = int(os.environ.get("TAPCAST_FUZZ_ROUNDS", "60"))
FRAGMENTS = [
    *',;\t"\n\r |.-:/\0<%eT',
    *(
        "",
        "time",
        "si",
        "^a.*$",
        "*",
        "1e999",
        "-200",
        "٣",
        "时间",
        "Total",
        "Z",
        "+99:99",
        "9" * 30,
    ),
    *("31/12/99", "0000-00-00", "2026-10-25 02:30", "9999-12-31", "24:00", "1,234", "line", "$x$"),
]
WIDE = "date;time;tap;temp;temp quality;si\n" + "".join(
    f"{13 + row // 4}.03.2026;{row % 4 * 6}:30;{row};11{row * 7 % 10},5;Good;0,4{row}\n"
    for row in range(8)
)
LONG = "tag,time,value,q\n" + "".join(
    f"{tag},2026-10-25T0{row}:00:00,{row}.5,192\n" for row in (0, 1, 3) for tag in ("temp", "si")
)
SEEDS = {
    "wide": (WIDE, {}),
    "ids": (WIDE, {"id": "tap", "time": "date,time", "where": ("temp quality=Good",)}),
    "long": (LONG, {"long": "tag,value,q", "timezone": "Europe/Berlin"}),
    "tiny": ("a,si\n1,2\n5,3\n", {}),
}


def corrupt_text(text, rng):
    for _ in range(rng.randint(1, 4)):
        start, piece = rng.randrange(len(text) + 1), rng.choice(FRAGMENTS)
        cut = text[start : start + rng.choice([0, 1, 1, 4, 12])]
        everywhere = cut and rng.random() < 0.4
        text = (
            text.replace(cut, piece)
            if everywhere
            else text[:start] + piece + text[start + len(cut) :]
        )
    return text


def assert_valid_or_rejected(path, **options):
    try:
        history = read_file(path, **options)
    except BadInputError:
        return
    assert np.isfinite(history.results.values).all()
    assert "Targets: si" in str(history.summary)
    for batch in (history.readings, history.results):
        assert (np.diff(batch.times) >= 0).all()
        assert len(set(zip(format_times(batch), batch.ids, strict=True))) == len(batch)


@pytest.mark.parametrize("seed", SEEDS)
def test_corrupt_text(tmp_path, seed):
    (text, options), rng = SEEDS[seed], random.Random(seed)
    for _ in range(ROUNDS):
        assert_valid_or_rejected(write_file(tmp_path, corrupt_text(text, rng)), **options)


def test_random_bytes(tmp_path):
    rng, path = random.Random(1), tmp_path / "log.csv"
    for _ in range(ROUNDS):
        start = rng.choice([b"", b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\xff\xfe", b"a,si\n1,2\n"])
        path.write_bytes(start + rng.randbytes(rng.choice([3, 40, 900])))
        assert_valid_or_rejected(path)


def test_corrupt_workbook(tmp_path):
    book, saved, rng = openpyxl.Workbook(), io.BytesIO(), random.Random(2)
    for row in [["time", "temp", "si"], *([datetime(2026, 3, d), d * d, d / 7] for d in (1, 2, 3))]:
        book.active.append(row)
    book.save(saved)
    with zipfile.ZipFile(saved) as whole:
        parts = {name: whole.read(name).decode() for name in whole.namelist()}
    for _ in range(ROUNDS):
        with zipfile.ZipFile(tmp_path / "log.xlsx", "w") as archive:
            for name, text in parts.items():
                archive.writestr(name, corrupt_text(text, rng) if "sheet1" in name else text)
        assert_valid_or_rejected(tmp_path / "log.xlsx")


def test_random_tables_round_trip(tmp_path):
    rng = random.Random(3)
    dates = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d-%b-%y", "%b %d %Y", "%Y%m%d"]
    for _ in range(ROUNDS):
        separator, mark = rng.choice([",.", ";.", ";,", "\t.", "\t,", "|.", "|,"])
        between = rng.choice([" ", separator])
        form = rng.choice(dates) + between + rng.choice(["%H:%M:%S", "%I:%M:%S %p"])
        start = datetime(2026, 3, 13) + timedelta(seconds=rng.randrange(86400))
        timestamps = [start + timedelta(hours=7 * row) for row in range(rng.randint(8, 30))]
        width, digits = rng.randint(2, 6), rng.choice([1, 2, 4])
        values = [[round(rng.uniform(-9, 900), digits) for _ in range(width)] for _ in timestamps]
        names = [f"date{between}time", *(f"x{at}" for at in range(1, width)), "si"]
        rows = [
            [timestamp.strftime(form), *(str(value).replace(".", mark) for value in row)]
            for timestamp, row in zip(timestamps, values, strict=True)
        ]
        rng.shuffle(rows)
        text = "\n".join(separator.join(row) for row in [names, *rows])
        history = read_file(write_file(tmp_path, text))
        assert format_times(history.readings) == [
            f"{timestamp.isoformat()}Z" for timestamp in timestamps
        ], text
        assert np.c_[history.readings.values, history.results.values].tolist() == values, text
