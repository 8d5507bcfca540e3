"""A `Grid` over a CSV or other delimited text file."""

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import TYPE_CHECKING, TextIO

import chardet
import numpy as np
import polars as pl
from clevercsv import Detector

from tapcast.errors import BadInputError
from tapcast.tables.option_names import OptionError, format_option
from tapcast.tables.options import FileOptions
from tapcast.tables.parsing.columns import Column
from tapcast.tables.parsing.grid import Body, Row

if TYPE_CHECKING:
    from _csv import Reader

# A header is too little text to tell more code pages apart. The user can name any other.
_ENCODINGS = [
    "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "gb18030", "cp1252",
]  # fmt: skip
_SEPARATORS = [",", ";", "\t", "|"]  # text with none of these is space-separated
# The size of the sample used to detect the separator.
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 200, 10_000
# Characters per block. Each parsing step copies its input, so blocks bound peak memory.
_TOP_BLOCK_SIZE, _BODY_BLOCK_SIZE = 2**16, 2**21
_MIN_BLOCK_SIZE_PER_COLUMN = 2**13  # as each column of each block has a fixed cost


class TextGrid:
    """Reads the file as records: a line each, or more where a quoted cell has a line break."""

    def __init__(self, data: bytes, source: str, options: FileOptions) -> None:
        self.source, self.assumptions, self._data = source, [], data
        self._encoding = options.encoding or _detect_encoding(data, source)
        if not options.encoding and not self._encoding.startswith(("utf", "ascii")):
            advice = f"if names look wrong, give {format_option('encoding')}"
            self.assumptions.append(f"the text is {self._encoding}; {advice}")
        with self._open() as stream:
            top = [
                line
                for line in _split_lines("".join(islice(stream, _SAMPLE_LINES)))
                if line.strip()
            ]
        if "".join(top[:1]).lstrip().lower().startswith(("<html", "<!doctype", "<?xml", "<table")):
            raise BadInputError(f"{source} is HTML or XML; open it in Excel and save it as .xlsx")
        self._separator = _parse_separator_option(options) or _detect_separator(top, source)

    def read_top_rows(self, count: int) -> list[Row]:
        records = (
            record for block in self._iter_records(_TOP_BLOCK_SIZE) for record in block.iter_rows()
        )
        rows = ((line, self._split_record(line, text)) for line, text in records)
        return list(islice((row for row in rows if any(row[1])), count))

    def read_body(self, first_line: int, width: int) -> Body:
        header = pl.Series([self._separator.join(f"c{index}" for index in range(width))])
        frames, lines, widths = [], [], []
        for block in self._iter_records(max(_BODY_BLOCK_SIZE, _MIN_BLOCK_SIZE_PER_COLUMN * width)):
            numbers, records = block.slice(block["line"].search_sorted(first_line))
            text = pl.concat([header, records, pl.Series([""])]).str.join("\n").cast(pl.Binary)[0]
            frame = pl.read_csv(
                text,
                separator=self._separator,
                infer_schema=False,
                null_values="",
                truncate_ragged_lines=True,
            )
            lines.append(numbers)
            widths.append(self._count_cells(records, frame))
            if self._needs_stripping(text, len(records)):
                frame = frame.select(pl.all().str.strip_chars().replace("", None))
            frames.append(frame)
        columns = [Column(cells.to_frame("text")) for cells in pl.concat(frames)]
        return Body(columns, pl.concat(lines).to_numpy(), pl.concat(widths).to_numpy())

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        try:
            yield io.TextIOWrapper(io.BytesIO(self._data), self._encoding)
        except (LookupError, UnicodeError) as error:
            message = f"cannot read {self.source}: {error}"
            raise OptionError("encoding", message) from None

    def _iter_records(self, size: int) -> Iterator[pl.DataFrame]:
        """Yield frames of each record's `line` and `text`, about `size` characters at a time."""
        with self._open() as stream:
            first = 1
            for lines in self._iter_line_blocks(stream, size):
                following_lines = (block.item() for block in self._iter_line_blocks(stream, 0))
                records = self._normalize_quoting(lines, first, following_lines)
                numbers = pl.int_range(first, first + len(records), eager=True)
                yield pl.DataFrame({"line": numbers, "text": records}).drop_nulls()
                first += len(records)

    def _iter_line_blocks(self, stream: TextIO, size: int) -> Iterator[pl.Series]:
        """Yield blocks of whole lines, of about `size` characters each."""
        while len(lines := _split_lines(stream.read(size) + stream.readline())):
            if self._separator == " ":
                lines = lines.str.strip_chars(" ").str.replace_all("  +", " ")
            yield lines

    def _needs_stripping(self, text: bytes, record_count: int) -> bool:
        """Return True if a cell may need stripping. One scan is faster than stripping every
        cell.
        """
        codes = np.frombuffer(text, np.int8)  # signed, so all past ASCII sort before the space
        spaces = np.flatnonzero(codes <= ord(" "))
        if np.count_nonzero(codes[spaces] == ord("\n")) > record_count + 1:  # some are within cells
            return True
        edges = list(f'{self._separator}"\n'.encode())
        spaces = spaces[~np.isin(codes[spaces], edges)]
        return bool(np.isin(codes[np.r_[spaces - 1, spaces + 1]], edges).any())

    def _count_cells(self, records: pl.Series, cells: pl.DataFrame) -> pl.Series:
        def count_separators(texts: pl.Series) -> pl.Series:
            return texts.str.count_matches(self._separator, literal=True).cast(pl.Int64)

        widths = count_separators(records) + 1
        if records.str.contains('"', literal=True).any():
            quoted = pl.all().str.count_matches(self._separator, literal=True)
            widths -= cells.select(pl.sum_horizontal(quoted)).to_series()
        long = (widths > cells.width).arg_true()
        unquoted = records.gather(long).str.replace_all('""', "").str.replace_all('"[^"]*"', "x")
        filled = count_separators(unquoted.str.strip_chars_end(self._separator + " \t")) + 1
        return widths.scatter(long, filled.clip(cells.width))

    def _normalize_quoting(
        self, lines: pl.Series, first: int, following_lines: Iterator[str]
    ) -> pl.Series:
        """Return each record, quoted for Polars, at its first line, and null at continuation lines.

        Polars treats any quote as opening a cell, even in `12" pipe`, and does not report line
        numbers, so lines with such quotes are rewritten. The last record may continue into
        `following_lines`.
        """
        separator = pl.escape_regex(self._separator)
        cell = f'(?:"(?:[^"]|"")*"|[^"{separator}]*)'
        quoted = lines.str.contains('"', literal=True).arg_true()
        irregular_rows = quoted.filter(
            ~lines[quoted].str.contains(f"^{cell}(?:{separator}{cell})*$")
        )
        if not len(irregular_rows):
            return lines
        records: list[str | None] = lines.to_list()
        for start in (start for start in irregular_rows if records[start] is not None):
            rest = chain((records[index] for index in range(start, len(records))), following_lines)
            reader = self._create_csv_reader(f"{line}\n" for line in rest)
            with self._translate_quote_errors(first + start):
                cells = ('"' + cell.replace('"', '""') + '"' for cell in next(reader))
            records[start] = self._separator.join(cells)
            records[start + 1 : start + reader.line_num] = [None] * (reader.line_num - 1)
        return pl.Series(records, dtype=pl.String)

    def _split_record(self, line: int, record: str) -> list[str]:
        with self._translate_quote_errors(line):
            return [cell.strip() for cell in next(self._create_csv_reader(iter([record])))]

    def _create_csv_reader(self, lines: Iterator[str]) -> Reader:
        # Strict, or an unclosed quote would silently swallow the rows below it.
        return csv.reader(lines, delimiter=self._separator, skipinitialspace=True, strict=True)

    @contextmanager
    def _translate_quote_errors(self, line: int) -> Iterator[None]:
        try:
            yield
        except csv.Error as error:
            message = f"a quote is out of place ({error})"
            raise BadInputError(f"{self.source}, line {line}: {message}") from None


def _detect_encoding(data: bytes, source: str) -> str:
    detection = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)
    if detection["encoding"] is None:
        raise BadInputError(
            f"{source} is not an Excel workbook, or text in a usual encoding; "
            f"give {format_option('encoding')}"
        )
    return detection["encoding"].lower()


def _split_lines(text: str) -> pl.Series:
    # Concatenated exports each have a byte order mark. The leading newline stops Polars from
    # mistaking the text for a compressed file.
    return pl.read_lines(("\n" + text.replace("\ufeff", "")).encode()).to_series().slice(1)


def _parse_separator_option(options: FileOptions) -> str | None:
    separator = {"tab": "\t", "space": " "}.get(options.separator or "", options.separator)
    if separator is not None and separator not in [*_SEPARATORS, " "]:
        raise BadInputError(f"{format_option('separator')} takes one of , ; | tab space")
    return separator


def _detect_separator(top: list[str], source: str) -> str:
    """Detect the separator from the last two thirds of `top`, to skip punctuation in titles."""
    sample = "\n".join(top[len(top) // 3 :]).replace("\0", "") + "\n"
    whole_lines = sample[: sample.find("\n", _SAMPLE_CHARACTERS) + 1 or None]
    dialect = Detector().detect(whole_lines[: 2 * _SAMPLE_CHARACTERS], delimiters=_SEPARATORS)
    if dialect is None:
        raise BadInputError(f"{source} shows no one separator; give {format_option('separator')}")
    return dialect.delimiter or " "
